"""Run the user's own SQL: `pretok sql`, and the trial of `checks.sql` before a build."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import duckdb

from pretok_assets.checking.database import Database, connect
from pretok_assets.checking.selection import Selection, select_all
from pretok_assets.checking.views import public_views
from pretok_assets.dataset.published import context_of, select_published, shipped_tokenizer
from pretok_assets.engine.check import UP_TO_DATE
from pretok_assets.engine.context import Context
from pretok_assets.engine.machine import usable_cores
from pretok_assets.engine.state import State, pinned_corpus, read_state
from pretok_assets.errors import BadFile, RecipeError
from pretok_assets.store import dataset
from pretok_assets.store.listed import as_listed
from pretok_assets.store.sealed import read_manifest

_READS_CATALOG = re.compile(
    r"^\s*desc(ribe)?\W*$|\b(show|pragma|information_schema|duckdb_|sqlite_|pg_)", re.IGNORECASE
)


@contextmanager
def query(state: State, sql: str) -> Iterator[Any]:
    """A cursor over the result. The views hold the shards that are current."""
    context = state.context
    if state.corpus is None:
        raise RecipeError(_explain_absence(context))
    with _result(context, select_all(state), list(public_views(context.graph)), sql) as cursor:
        yield cursor


@contextmanager
def query_dataset(location: str, sql: str) -> Iterator[Any]:
    """Query a dataset folder alone, which has only the views that need no stage's files."""
    folder, build = dataset.locate(location)
    manifest = read_manifest(folder, build)
    tokenizer = shipped_tokenizer(folder, manifest)
    with as_listed(folder, manifest) as store:
        context = replace(context_of(manifest, store), resolved=tokenizer)
        stage = context.graph.last
        views = [*(name for name in public_views(context.graph) if name in stage.views), "ledger"]
        with _result(context, select_published(manifest, stage.name), views, sql) as cursor:
            yield cursor


@contextmanager
def _result(context: Context, selection: Selection, views: list[str], sql: str) -> Iterator[Any]:
    with connect(context, selection, threads=usable_cores()) as database:
        try:
            if not duckdb.extract_statements(sql):
                raise RecipeError("The query is empty. `SHOW TABLES` lists the views.")
            database.define_public_names(sql, views)
            if _READS_CATALOG.search(sql):
                _list_other_views(database, views)
            yield database.execute(sql)
        except duckdb.Error as error:
            raise RecipeError(_explain(error, context, views)) from None


def skipped_files(context: Context) -> list[BadFile]:
    if all(source.on_bad_file == "fail" for source in context.recipe.sources):
        return []
    state = read_state(context, pinned_corpus(context))
    with query(state, "SELECT source, file, problem FROM skipped_files ORDER BY ALL") as cursor:
        return [BadFile(*row) for row in cursor.fetchall()]


def _list_other_views(database: Database, views: list[str]) -> None:
    """Add empty stand-ins for the views that the query does not name, so the catalog lists them.

    The real views would open the store's files, and put the internal views in the catalog too.
    """
    defined = {row["name"] for row in database.rows("SHOW TABLES")}
    with connect(database.context, Selection()) as empty:
        for name in set(views) - defined:
            empty.define_public_names(name)
            columns = ", ".join(
                f'NULL::{column["column_type"]} AS "{column["column_name"]}"'
                for column in empty.rows(f"DESCRIBE {name}")
            )
            database.connection.execute(f"CREATE TEMP VIEW {name} AS SELECT {columns} LIMIT 0")


def _explain_absence(context: Context) -> str:
    store = context.store.url
    if context.folder.read_if_present(dataset.MANIFEST) is None:
        return f"{store} holds no build of this recipe yet. Run `pretok build`, or give `--out`."
    return (
        f"{store} holds a dataset, but not this recipe's stages, which the views read: "
        "`pretok clean --all` removed them, or `sources` has changed.\n"
        "Run `pretok build` to make them again."
    )


def require_valid_checks(context: Context) -> None:
    """Try each of the recipe's own checks on empty views."""
    checks = context.graph.checks_of(context.graph.last.name, context.recipe)
    built_in = {check.name for check in checks if not check.is_own} | {UP_TO_DATE}
    for number, check in enumerate(check for check in checks if check.is_own):
        if check.name in built_in:
            raise RecipeError(f"checks.sql[{number}].name: {check.name} is a built-in check.")
        with connect(context, Selection()) as database:
            try:
                if len(duckdb.extract_statements(check.query)) != 1:
                    raise RecipeError(f"checks.sql[{number}].query: should be one SELECT.")
                database.define_public_names(check.query)
                database.execute(f"DESCRIBE {check.query}")
            except duckdb.Error as error:
                problem = _explain(error, context, list(public_views(context.graph)))
                raise RecipeError(f"checks.sql[{number}].query: {problem}") from None


def _explain(error: duckdb.Error, context: Context, views: list[str]) -> str:
    if "getvariable(" in str(error):  # the error is in pretok's own SQL that reads the files
        return f"{str(error).splitlines()[0]}\nA file is missing or damaged: run `pretok verify`."
    if not isinstance(error, duckdb.CatalogException):
        return str(error)
    text = f"{str(error).splitlines()[0]}\nThe views are: {', '.join(views)}."
    if len(views) < len(public_views(context.graph)):
        text += " The others need the store: give the recipe in place of the dataset."
    return text
