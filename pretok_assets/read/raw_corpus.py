"""Pin the corpus: list its files, and divide them into pieces, the units of reading and reuse."""

from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow as pa

from pretok_assets import sources
from pretok_assets.engine.pool import Pool
from pretok_assets.engine.stage import Root
from pretok_assets.read.pieces import divide
from pretok_assets.recipe.model import Recipe
from pretok_assets.recipe.source import Source, as_read, as_sources
from pretok_assets.sources import Corpus, Piece
from pretok_assets.store.records import fingerprint
from pretok_assets.store.sizes import Sizes

# These keys only affect the records of a listed file. Any other key may change the list of files.
_AFTER_LISTING = {"id_field", "repeat", "on_bad_record", "role", "max_epochs"}


def _settings(recipe: Recipe) -> str:
    benchmarks = [[_listing_keys(as_sources(each)[0])] for each in recipe.decontaminate]
    return fingerprint([*map(_listing_keys, recipe.sources), *benchmarks, *recipe.remove])


def _listing_keys(source: Source) -> dict[str, Any]:
    return {key: value for key, value in source if key not in _AFTER_LISTING}


def _look(
    recipe: Recipe,
    sizes: Sizes,
    previous: Corpus | None,
    stored: Iterable[Corpus],
    pool: Pool | None,
) -> Corpus:
    """List the sources and divide them into pieces.

    Without a pool, the records of new slices are not counted. The result then shows what is stale,
    but cannot be used for reading.
    """
    listing = sources.list_sources(recipe)
    slicing = {s.name: fingerprint(_listing_keys(as_read(s))) for s in recipe.sources}
    earlier = [previous.pieces] if previous else []
    if pool:
        for warning in listing.warnings():
            pool.observer.note(warning)
        earlier += _sliced_alike(recipe, stored, slicing)
    pieces = tuple(divide(recipe, listing.files, sizes, earlier, pool))
    return Corpus(_settings(recipe), pieces, listing.passed_over, slicing, listing.lists)


def _sliced_alike(
    recipe: Recipe, stored: Iterable[Corpus], slicing: dict[str, str]
) -> Iterator[tuple[Piece, ...]]:
    """Yield the pieces that this store or another has already cut with the same settings.

    Reusing them saves reading each large file again to count the records of its slices.
    """
    for corpus in stored:
        alike = {name for name, _ in slicing.items() & corpus.slicing.items()}
        yield tuple(piece for piece in corpus.pieces if piece.source in alike)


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
