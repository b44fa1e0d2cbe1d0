"""Run a job in this process, as one recorded Dagster run."""

from collections import Counter, defaultdict

import dagster as dg
from sqlalchemy.exc import DatabaseError

from pretok_assets.engine.context import RunOptions
from pretok_assets.engine.session import Session
from pretok_assets.errors import PretokError
from pretok_assets.orchestration.empty_shards import tags_of_command
from pretok_assets.orchestration.failures import error_behind
from pretok_assets.orchestration.instance import cheaper_events, dagster_home, open_instance
from pretok_assets.orchestration.location import define
from pretok_assets.orchestration.pipeline import Pipeline

_QUIET = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}


def run_job(session: Session, options: RunOptions, name: str) -> dict[str, dict[str, int]]:
    """Run a job, and return how many units each stage made and reused, or raise what stopped it."""
    context = session.context
    pipeline = Pipeline(context.recipe, options)
    job = define(pipeline, session).resolve_job_def(name)
    try:
        with (
            open_instance(context.store) as instance,
            cheaper_events(dagster_home(context.store)),
        ):
            result = job.execute_in_process(_QUIET, instance, tags=tags_of_command(pipeline))
    except dg.DagsterExecutionInterruptedError:
        raise KeyboardInterrupt from None
    except Exception as error:
        if explained := error_behind(error):
            raise explained from None
        if isinstance(error, DatabaseError):
            # When a stage fills the disk, Dagster's database is usually on that disk too.
            raise PretokError(
                f"Dagster cannot record this run: {error.orig}. Is the disk full?\n"
                "Finished work is kept. Mend this, and run the same command again."
            ) from None
        raise
    units: dict[str, Counter[str]] = defaultdict(Counter)
    for stage in pipeline.graph.stages:
        for shard in result.asset_materializations_for_node(stage):
            for how in ("made", "reused"):
                units[stage][how] += int(str(shard.metadata[f"units {how}"].value))
    return {stage: dict(counts) for stage, counts in units.items()}
