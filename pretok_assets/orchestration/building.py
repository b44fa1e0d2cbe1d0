"""A whole build or release from one call. Dagster is imported while the workers start."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from pretok_assets import sources
from pretok_assets.errors import explaining_os_errors
from pretok_assets.publish.gate import require_untouched
from pretok_assets.publish.release import release_dataset, release_settings
from pretok_assets.quality.queries import require_valid_checks
from pretok_assets.quality.verdicts import load_tools
from pretok_assets.recipe import Recipe
from pretok_assets.stages.pool import Observer
from pretok_assets.stages.session import Placement, Session, open_session


@contextmanager
def checked_session(recipe: Recipe, placement: Placement, observer: Observer) -> Iterator[Session]:
    """A session on a recipe whose sources, tokenizer and checks all make sense."""
    with explaining_os_errors():
        listing = sources.list_sources(recipe)
        with open_session(recipe, placement, observer, listing) as session:
            require_valid_checks(session.context)
            yield session


def run(session: Session, placement: Placement, job: str) -> None:
    if session.survey.missing("tokenized"):
        session.pool.warm_up(partial(load_tools, session.context))
    from pretok_assets.orchestration.runs import run_job

    run_job(session, placement, job)


def build(recipe: Recipe, placement: Placement, observer: Observer) -> str:
    with checked_session(recipe, placement, observer) as session:
        run(session, placement, "build")
        return session.folder.url


def release(
    recipe: Recipe, placement: Placement, observer: Observer, *, dry_run: bool
) -> dict[str, Any]:
    from pretok_assets.publish.hub import require_access

    settings = release_settings(recipe)
    if not dry_run:
        require_access(settings)
    with checked_session(recipe, placement, observer) as session:
        require_untouched(session)
        run(session, placement, "build" if dry_run else "release")
        if dry_run:
            release_dataset(session, dry_run=True)
        return session.released
