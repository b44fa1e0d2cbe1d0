"""Divide a corpus's files into pieces.

A piece and its shard are chosen by hashing names, so adding a file moves no other file's work.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby

from pretok_assets import sources
from pretok_assets.engine.keys import name_hash
from pretok_assets.engine.pool import Pool
from pretok_assets.io.threads import map_ahead
from pretok_assets.recipe import Recipe
from pretok_assets.recipe.model import source_named
from pretok_assets.sources import Piece, Slice, SourceFile
from pretok_assets.store.sizes import Sizes

_FIRST_PREFIX_BITS = 6
_THREADS = 16


def shard_of(piece: Piece, shards: int) -> int:
    return name_hash(piece.source, piece.name) % shards


def divide(
    recipe: Recipe,
    files: Sequence[SourceFile],
    sizes: Sizes,
    earlier: Iterable[Iterable[Piece]] = (),
    pool: Pool | None = None,
) -> Iterator[Piece]:
    """Slice large files and group small ones. An unchanged file keeps its `earlier` slices."""
    large = [file for file in files if file.size >= sizes.small_file_bytes]
    known: dict[SourceFile, list[Slice | None]] = {}
    for pieces in earlier:
        for file, own in groupby(pieces, lambda piece: piece.files[0].identity):
            known.setdefault(file, [piece.part for piece in own])
    new = [file for file in large if file.identity not in known]
    for file, parts in zip(new, _count_slices(recipe, new, sizes, pool), strict=True):
        known[file.identity] = list(parts) or [None]
    for file in large:
        for number, part in enumerate(known[file.identity]):
            yield Piece(file.source, f"{file.stable_name}#{number}", (file,), part)

    groups = defaultdict(list)
    for file in files:
        if file.size < sizes.small_file_bytes:
            groups[file.source, _prefix(file, _FIRST_PREFIX_BITS)].append(file)
    for group in groups.values():
        yield from _group_small(group, _FIRST_PREFIX_BITS, sizes)


def _count_slices(
    recipe: Recipe, files: list[SourceFile], sizes: Sizes, pool: Pool | None
) -> Iterator[list[Slice]]:
    def slice_file(file: SourceFile) -> list[Slice]:
        return sources.slices(file, source_named(recipe, file.source), sizes.slice_bytes)

    sliced = list(map_ahead(slice_file, files, _THREADS))
    tasks = [
        partial(sources.count, file, source_named(recipe, file.source), part)
        for file, parts in zip(files, sliced, strict=True)
        for part in _to_count(parts)
    ]
    counts = iter(pool.run("counting slices", tasks) if pool else [(0, 0)] * len(tasks))
    for parts in sliced:
        numbered = parts[:1] if _to_count(parts) else parts
        for part in parts[len(numbered) :]:
            records, lines = next(counts)
            ordinal, line = numbered[-1].first_ordinal + records, numbered[-1].first_line + lines
            numbered.append(replace(part, first_ordinal=ordinal, first_line=line))
        yield numbered


def _to_count(parts: list[Slice]) -> list[Slice]:
    """The slices whose records must be counted: none, if the format already numbered them."""
    return [] if any(part.first_ordinal for part in parts) else parts[:-1]


def _group_small(files: list[SourceFile], bits: int, sizes: Sizes) -> Iterator[Piece]:
    """Group files by a prefix of their hash, which is lengthened until each group is small."""
    fits = len(files) <= sizes.group_files and sum(f.size for f in files) <= sizes.group_bytes
    if fits or len(files) == 1 or bits == 64:
        yield Piece(files[0].source, f"small/{_prefix(files[0], bits)}", tuple(files))
        return
    for bit in "01":
        if half := [file for file in files if _prefix(file, bits + 1).endswith(bit)]:
            yield from _group_small(half, bits + 1, sizes)


def _prefix(file: SourceFile, bits: int) -> str:
    return f"{name_hash(file.source, file.stable_name):064b}"[:bits]
