"""The one resource: a run's session, which holds the store's lock and the workers."""

from collections.abc import Iterator
from contextlib import ExitStack

import dagster as dg

from pretok_assets.dataset.queries import require_valid_checks
from pretok_assets.dataset.text import printable
from pretok_assets.engine.context import Context
from pretok_assets.engine.pool import Lines, Pool, open_pool
from pretok_assets.engine.session import Session, open_session
from pretok_assets.errors import PretokError
from pretok_assets.graph import prepare
from pretok_assets.orchestration.activity import claim
from pretok_assets.orchestration.failures import explained
from pretok_assets.orchestration.pipeline import Pipeline

Prepared = tuple[Context, Pool]
"""What a command has ready when it starts a run: the resolved recipe, and idle workers."""


def session_resource(pipeline: Pipeline, prepared: Prepared | None) -> dg.ResourceDefinition:
    @dg.resource(description="Holds the store's lock and the workers for the length of a run.")
    def session(context: dg.InitResourceContext) -> Iterator[Session]:
        if not (context.instance and context.run and context.log):
            raise PretokError("pretok's assets work only inside a Dagster run.")
        with ExitStack() as stack:
            with explained():
                ready = prepared or _prepare(stack, pipeline, context.log)
                opened = stack.enter_context(open_session(*ready))
            stack.enter_context(claim(context.instance, pipeline, context.run.run_id))
            yield opened

    return session


def _prepare(stack: ExitStack, pipeline: Pipeline, log: dg.DagsterLogManager) -> Prepared:
    context, options = prepare(pipeline.recipe, pipeline.options), pipeline.options
    require_valid_checks(context)
    observer = Lines(log.info, lambda message: log.warning(printable(message)))
    return context, stack.enter_context(open_pool(options.workers, options.cluster, observer))
