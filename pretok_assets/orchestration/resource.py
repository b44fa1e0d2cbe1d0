"""The one resource: a run's session, which holds the store's lock and the workers."""

import time
from collections.abc import Iterator
from contextlib import ExitStack

import dagster as dg

from pretok_assets.errors import PretokError
from pretok_assets.orchestration.activity import claim
from pretok_assets.orchestration.failures import explained
from pretok_assets.orchestration.pipeline import Pipeline
from pretok_assets.orchestration.work import Work
from pretok_assets.quality.queries import require_valid_checks
from pretok_assets.quality.text import printable
from pretok_assets.stages.session import Session, open_session

_SECONDS_BETWEEN_LINES = 10


def session_resource(pipeline: Pipeline, opened: Work | None) -> dg.ResourceDefinition:
    @dg.resource(description="Holds the store's lock and the workers for the length of a run.")
    def session(context: dg.InitResourceContext) -> Iterator[Work]:
        if not (context.instance and context.run and context.log):
            raise PretokError("pretok's assets work only inside a Dagster run.")
        with ExitStack() as stack:
            held = opened or Work(_open(stack, pipeline, _Log(context.log)))
            stack.enter_context(claim(context.instance, pipeline, context.run.run_id))
            yield held

    return session


def _open(stack: ExitStack, pipeline: Pipeline, log: "_Log") -> Session:
    with explained():
        session = stack.enter_context(open_session(pipeline.recipe, pipeline.placement, log))
        require_valid_checks(session.context)
        return session


class _Log:
    def __init__(self, log: dg.DagsterLogManager) -> None:
        self._log, self._last = log, time.monotonic()

    def progress(self, label: str, done: int, total: int) -> None:
        if done == total or time.monotonic() - self._last > _SECONDS_BETWEEN_LINES:
            self._last = time.monotonic()
            self._log.info(f"{label}: {done:,} of {total:,} tasks done")

    def note(self, message: str) -> None:
        self._log.warning(printable(message))
