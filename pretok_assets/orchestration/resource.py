"""The one resource: a run's session, which holds the store's lock and the workers."""

from collections.abc import Iterator
from contextlib import ExitStack

import dagster as dg

from pretok_assets.dataset.queries import require_valid_checks
from pretok_assets.dataset.text import printable
from pretok_assets.engine.pool import Lines, open_pool
from pretok_assets.engine.session import Session, open_session
from pretok_assets.errors import PretokError
from pretok_assets.graph import prepare
from pretok_assets.orchestration.activity import claim
from pretok_assets.orchestration.failures import explained
from pretok_assets.orchestration.pipeline import Pipeline


def session_resource(pipeline: Pipeline, opened: Session | None) -> dg.ResourceDefinition:
    @dg.resource(description="Holds the store's lock and the workers for the length of a run.")
    def session(context: dg.InitResourceContext) -> Iterator[Session]:
        if not (context.instance and context.run and context.log):
            raise PretokError("pretok's assets work only inside a Dagster run.")
        with ExitStack() as stack:
            with explained():
                own = opened or _open(stack, pipeline, context.log)
            stack.enter_context(claim(context.instance, pipeline, context.run.run_id))
            yield own

    return session


def _open(stack: ExitStack, pipeline: Pipeline, log: dg.DagsterLogManager) -> Session:
    context, options = prepare(pipeline.recipe, pipeline.options), pipeline.options
    require_valid_checks(context)
    observer = Lines(log.info, lambda message: log.warning(printable(message)))
    pool = stack.enter_context(open_pool(options.workers, options.cluster, observer))
    return stack.enter_context(open_session(context, pool))
