"""A whole build or release from one call. The workers do not wait for Dagster to load."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING

from pretok_assets import sources
from pretok_assets.errors import explaining_os_errors
from pretok_assets.orchestration.work import Work
from pretok_assets.publish.gate import require_untouched
from pretok_assets.publish.release import release_dataset, release_settings
from pretok_assets.quality.queries import require_valid_checks
from pretok_assets.quality.verdicts import load_tools
from pretok_assets.recipe import Recipe
from pretok_assets.stages.pool import Observer
from pretok_assets.stages.session import Placement, Session, open_session

if TYPE_CHECKING:
    from pretok_assets.publish.hub import Publication


@contextmanager
def checked_session(recipe: Recipe, placement: Placement, observer: Observer) -> Iterator[Session]:
    """A session on a recipe whose sources, tokenizer, checks and schedule all make sense."""
    if recipe.schedule:  # only Dagster can say whether its cron line does
        from pretok_assets.orchestration.location import build_definitions

        build_definitions(recipe)
    with explaining_os_errors():
        listing = sources.list_sources(recipe)
        with open_session(recipe, placement, observer, listing) as session:
            require_valid_checks(session.context)
            yield session


def run(session: Session, placement: Placement, job: str) -> Work:
    session.pin_corpus()
    if session.survey.missing("tokenized"):
        session.pool.begin([partial(load_tools, session.context)] * session.pool.processes)
    session.begin("sampled_subset")
    from pretok_assets.orchestration.runs import run_job

    run_job(work := Work(session, is_command=True), placement, job)
    return work


def build(recipe: Recipe, placement: Placement, observer: Observer) -> str:
    with checked_session(recipe, placement, observer) as session:
        run(session, placement, "build")
        return session.folder.url


def release(
    recipe: Recipe, placement: Placement, observer: Observer, *, dry_run: bool
) -> "Publication":
    from pretok_assets.publish.hub import require_access

    settings = release_settings(recipe)
    if not dry_run:
        require_access(settings)
    with checked_session(recipe, placement, observer) as session:
        require_untouched(session)
        work = run(session, placement, "build" if dry_run else "release")
        return work.publication or release_dataset(session, dry_run=True)
