"""Run a job in this process, as one recorded Dagster run of the assets that the UI shows."""

from sqlalchemy.exc import DatabaseError

from pretok_assets.errors import PretokError
from pretok_assets.orchestration.instance import open_instance
from pretok_assets.orchestration.location import define
from pretok_assets.orchestration.pipeline import Pipeline
from pretok_assets.orchestration.work import Work
from pretok_assets.quality.verdicts import require_sound
from pretok_assets.stages.session import Placement

_QUIET = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}


def run_job(work: Work, placement: Placement, name: str) -> None:
    """Raises whatever stopped the run."""
    session = work.session
    pipeline = Pipeline(session.context.recipe, placement)
    job = define(pipeline, work).resolve_job_def(name)
    try:
        with open_instance(session.context.store) as instance:
            result = job.execute_in_process(
                _QUIET, instance, tags=pipeline.all_shards(), raise_on_error=False
            )
    except DatabaseError as error:  # the disk that a stage filled is usually Dagster's too
        raise work.failure or PretokError(
            f"Dagster cannot record this run: {error.orig}. Is the disk full?\n"
            "Finished work is kept. Mend this, and run the same command again."
        ) from None
    if result.success:
        return
    if work.failure:
        raise work.failure
    if any("DagsterExecutionInterruptedError" in str(event) for event in result.all_events):
        raise KeyboardInterrupt
    require_sound(session, "dataset")
    raise PretokError(f"The run {result.run_id} failed. `pretok ui` shows its log.")
