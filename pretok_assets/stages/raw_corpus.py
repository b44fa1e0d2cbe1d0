"""Pin the corpus: list its files, and divide them into pieces that are read and reused alone."""

from typing import Any

import pyarrow as pa

from pretok_assets import sources
from pretok_assets.engine.context import Context
from pretok_assets.engine.pool import Pool
from pretok_assets.engine.stage import Root
from pretok_assets.kernels.pieces import divide
from pretok_assets.recipe import Recipe
from pretok_assets.sources import Corpus
from pretok_assets.store.records import fingerprint


def _settings(recipe: Recipe) -> str:
    # These only say how a listed file is read. Any other key may change the list.
    reading = {"id_field", "repeat", "on_bad_record"}
    return fingerprint(
        [source.model_dump(exclude=reading, exclude_defaults=True) for source in recipe.sources]
    )


def _look(context: Context, previous: Corpus | None, pool: Pool | None) -> Corpus:
    """Without a pool new slices go uncounted: enough to tell what is stale, not to read it."""
    recipe = context.recipe
    listing = sources.list_sources(recipe)
    if pool:
        for warning in listing.warnings():
            pool.observer.note(warning)
    pieces = divide(recipe, listing.files, context.sizes, previous, pool)
    return Corpus(_settings(recipe), tuple(pieces), listing.passed_over)


def _columns(recipe: Recipe, dtype: Any) -> pa.Schema:
    return pa.schema({"source": "string", "file": "string", "bytes": "int64", "format": "string"})


ROOT = Root(
    name="raw_corpus",
    description="The pinned list of source files, divided into pieces. No text is copied.",
    settings=_settings,
    look=_look,
    columns=_columns,
    meanings={
        "source": "The source's name in the recipe.",
        "file": "The source file.",
        "bytes": "The file's size.",
        "format": "How the file is read.",
    },
    views={"raw_corpus": "FROM _corpus"},
)
