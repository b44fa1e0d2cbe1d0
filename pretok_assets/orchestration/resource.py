"""The one resource: a run's session, which holds the store's lock and the workers."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import dagster as dg

from pretok_assets.errors import PretokError, explaining_os_errors
from pretok_assets.orchestration.pipeline import Pipeline
from pretok_assets.quality.queries import require_valid_checks
from pretok_assets.quality.text import printable
from pretok_assets.stages.session import Session, open_session

WRITING_TAG = "pretok/writing"
"""Names the store for as long as the run holds its lock."""
_SECONDS_BETWEEN_LINES = 10


def session_resource(pipeline: Pipeline, opened: Session | None) -> dg.ResourceDefinition:
    @dg.resource(description="Holds the store's lock and the workers for the length of a run.")
    def session(context: dg.InitResourceContext) -> Iterator[Session]:
        if not (context.instance and context.run and context.log):
            raise PretokError("pretok's assets work only inside a Dagster run.")
        with ExitStack() as stack:
            held = opened or stack.enter_context(_open(pipeline, _Log(context.log)))
            stack.enter_context(_writing(context.instance, context.run.run_id, pipeline))
            yield held

    return session


@contextmanager
def _open(pipeline: Pipeline, log: "_Log") -> Iterator[Session]:
    with ExitStack() as stack:
        try:
            with explaining_os_errors():
                session = stack.enter_context(
                    open_session(pipeline.recipe, pipeline.placement, log)
                )
                require_valid_checks(session.context)
        except PretokError as error:
            raise dg.Failure(printable(str(error))) from None
        yield session


@contextmanager
def _writing(instance: dg.DagsterInstance, run_id: str, pipeline: Pipeline) -> Iterator[None]:
    fail_killed_runs(instance, pipeline)
    instance.add_run_tags(run_id, {WRITING_TAG: pipeline.store_id})
    try:
        yield
    finally:
        instance.add_run_tags(run_id, {WRITING_TAG: "no longer"})


def fail_killed_runs(instance: dg.DagsterInstance, pipeline: Pipeline) -> None:
    """Call with the lock in hand: any run that still claims it was killed, and never said so."""
    live = [dg.DagsterRunStatus.STARTED, dg.DagsterRunStatus.CANCELING]
    for run in instance.get_runs(
        dg.RunsFilter(statuses=live, tags={WRITING_TAG: pipeline.store_id})
    ):
        instance.report_run_failed(run, "This run was killed. Its finished work is kept.")


class _Log:
    def __init__(self, log: dg.DagsterLogManager) -> None:
        self._log, self._last = log, time.monotonic()

    def progress(self, label: str, done: int, total: int) -> None:
        if time.monotonic() - self._last > _SECONDS_BETWEEN_LINES:
            self._last = time.monotonic()
            self._log.info(f"{label}: {done:,} of {total:,} tasks done")

    def note(self, message: str) -> None:
        self._log.warning(printable(message))
