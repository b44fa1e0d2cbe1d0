"""A whole build or release from one call: one Dagster run, of the assets that the UI shows.

The workers begin while Dagster loads, and the run then takes over their session. A build that finds
nothing to do records no run. A fault in the sources or a stage fails the run, so Dagster shows it.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import NamedTuple

from pretok_assets import sources
from pretok_assets.checking.database import load_engine
from pretok_assets.checking.verdicts import stored_results
from pretok_assets.dataset.queries import require_valid_checks, skipped_files
from pretok_assets.dataset.seal import current_seal, is_sealed_for, seal_dataset
from pretok_assets.engine.context import RunOptions
from pretok_assets.engine.pool import Observer, open_pool
from pretok_assets.engine.session import Session, claim_store, open_session
from pretok_assets.errors import BadFile, PretokError, explaining_os_errors
from pretok_assets.graph import graph_of, prepare
from pretok_assets.io.markers import STORE_MARKER
from pretok_assets.publish.gate import require_untouched
from pretok_assets.publish.publication import Publication
from pretok_assets.publish.release import (
    last_publication,
    release_dataset,
    release_settings,
)
from pretok_assets.recipe import Recipe
from pretok_assets.tokenizer.engines import encoder_for
from pretok_assets.tokenizer.reference import load_reference


class Built(NamedTuple):
    folder: str
    units: dict[str, dict[str, int]]
    """For each stage, how many units were `made` and how many `reused`."""
    skipped: list[BadFile]


def build(recipe: Recipe, options: RunOptions, observer: Observer) -> Built:
    with _prepared(recipe, options, observer) as session:
        _pin_corpus(session)
        units = _units_if_done(session) or _run(session, options, "build")
        return Built(session.context.folder.url, units, skipped_files(session.context))


def release(
    recipe: Recipe, options: RunOptions, observer: Observer, *, dry_run: bool
) -> Publication:
    from pretok_assets.publish.hub import require_publishable

    settings = release_settings(recipe)
    if not dry_run:
        require_publishable(recipe, settings)
    with _prepared(recipe, options, observer) as session:
        require_untouched(session.context.store)
        _pin_corpus(session)
        _run(session, options, "build" if dry_run else "release")
        if dry_run:
            return release_dataset(session, options, dry_run=True)
        return last_publication(session.context.store)


@contextmanager
def _prepared(recipe: Recipe, options: RunOptions, observer: Observer) -> Iterator[Session]:
    """Start the workers, and lock the store. A mistake in the recipe leaves no store behind."""
    if recipe.schedule:  # only Dagster can validate the cron line
        from pretok_assets.orchestration.location import build_definitions

        build_definitions(recipe)
    with explaining_os_errors():
        if options.store(recipe).read_if_present(STORE_MARKER) is None:
            sources.list_sources(recipe)
        context = prepare(recipe, options)
        require_valid_checks(context)
        with open_pool(options.workers, options.cluster, observer) as pool, ExitStack() as stack:
            claim_store(context)
            if pool.processes and not is_sealed_for(context):
                # Pass the tokenizer as a file: it can be 30 MB, and all tasks go through one pipe.
                copy = stack.enter_context(NamedTemporaryFile(prefix="pretok-tokenizer-"))
                Path(copy.name).write_bytes(context.reference().definition)
                pool.warm_up(partial(_load_tools, recipe, Path(copy.name)))
            with open_session(context, pool) as session:
                yield session


def _pin_corpus(session: Session) -> None:
    try:
        session.pin_corpus()
    except PretokError as fault:
        session.listing_fault = fault


def _units_if_done(session: Session) -> dict[str, dict[str, int]] | None:
    if (state := session.state).first_missing() or not session.has_listed_sources:
        return None
    with suppress(PretokError):
        results = [result for name in state.stages for result in stored_results(state, name)]
        if not any(result.is_pending for result in results) and current_seal(state, results):
            seal_dataset(session, may_grow=False)
            return {
                name: {"made": 0, "reused": sum(len(s.units) for s in stage.shards.values())}
                for name, stage in state.stages.items()
            }
    return None


def _load_tools(recipe: Recipe, tokenizer: Path) -> None:
    graph_of(recipe)
    definition = tokenizer.read_bytes()
    encoder_for(load_reference(definition, split_special=recipe.tokenize.splits_special))
    load_engine()


def _run(session: Session, options: RunOptions, job: str) -> dict[str, dict[str, int]]:
    session.begin_ready()
    from pretok_assets.orchestration.runs import run_job

    return run_job(session, options, job)
