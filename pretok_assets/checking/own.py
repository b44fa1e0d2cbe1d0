"""The recipe's own checks, from `checks.sql`. Each is a query that should return no rows."""

import re
from collections.abc import Iterator

from pretok_assets.engine.check import Check
from pretok_assets.engine.wording import Wording, code, literal
from pretok_assets.recipe import Recipe
from pretok_assets.recipe.public import public_recipe

_QUOTED_OR_GAP = re.compile(
    r"""('[^']*'|"[^"]*"|(\$\w*\$).*?\2)|(?:\s|--[^\n]*|/\*.*?\*/)+""", re.DOTALL
)


def own_checks(recipe: Recipe) -> Iterator[Check]:
    """A result shows the query as the manifest does, without local paths or credentials, and none
    of its rows, which may hold private text."""
    public = public_recipe(recipe)["checks"]["sql"] if recipe.checks.sql else []
    for own, published in zip(recipe.checks.sql, public, strict=True):
        query = literal(code(_body(_on_one_line(published["query"])).strip()))
        yield Check(
            name=own.name,
            description="The recipe's own query, from `checks.sql`, returns no rows.",
            wording=Wording(
                unit="row",
                found=f"The query {query} should return no rows, and returned {{offending:row}}",
                passed=f"The query {query} returned no rows",
                advice="To list them all, run `pretok sql RECIPE --full QUERY` with the query as "
                "it stands in the recipe.",
            ),
            blocking=own.blocking,
            scope="all",
            needs_store=True,
            is_own=True,
            query=f"SELECT 'returned by the query' AS fault, * FROM (\n{_body(own.query)}\n)",
        )


def _body(query: str) -> str:
    return query.strip().removesuffix(";")


def _on_one_line(query: str) -> str:
    """Comments are left out, since one would swallow the lines that are joined to it."""
    return _QUOTED_OR_GAP.sub(lambda found: found[1] or " ", query)
