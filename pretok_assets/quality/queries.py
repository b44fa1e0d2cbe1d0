"""The user's own SQL over the public views: `pretok sql`, and `checks.sql` before any work."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import duckdb

from pretok_assets.errors import PretokError, RecipeError
from pretok_assets.quality.checks import checks_of
from pretok_assets.quality.database import connect
from pretok_assets.quality.verdicts import whole_scope
from pretok_assets.quality.views import PUBLIC_VIEWS, Scope
from pretok_assets.stages.context import Context
from pretok_assets.stages.pool import usable_cores
from pretok_assets.stages.session import Session
from pretok_assets.stages.survey import SHARDED


@contextmanager
def query(session: Session, sql: str) -> Iterator[Any]:
    """A cursor over the result. The views hold the shards that are current."""
    if (corpus := session.survey.corpus) is None:
        raise PretokError(f"{session.context.store.url} holds no build of this recipe yet.")
    scope = replace(whole_scope(session), files=tuple(corpus.files()))
    with connect(session.context, scope, threads=usable_cores()) as database:
        try:
            database.define_public_views(sql)
            yield database.execute(sql)
        except duckdb.Error as error:
            raise RecipeError(_explain(error)) from None


def require_valid_checks(context: Context) -> None:
    """Try each of the recipe's own checks on empty views."""
    checks = checks_of(context.recipe, SHARDED[-1])
    built_in = {check.name for check in checks if not check.is_own}
    for number, check in enumerate(check for check in checks if check.is_own):
        if check.name in built_in:
            raise RecipeError(f"checks.sql[{number}].name: {check.name} is a built-in check.")
        with connect(context, Scope({})) as database:
            try:
                if len(duckdb.extract_statements(check.query)) != 1:
                    raise RecipeError(f"checks.sql[{number}].query: should be one SELECT.")
                database.define_public_views(check.query)
                database.execute(f"DESCRIBE {check.query}")
            except duckdb.Error as error:
                raise RecipeError(f"checks.sql[{number}].query: {_explain(error)}") from None


def _explain(error: duckdb.Error) -> str:
    if isinstance(error, duckdb.CatalogException):
        return f"{str(error).splitlines()[0]}\nThe views are: {', '.join(PUBLIC_VIEWS)}."
    return str(error)
