"""Pin the corpus: list its files, and divide them into pieces that are read and reused alone.

A piece and its shard follow from names, so a new file moves no other file's work.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial

from pretok_assets import sources
from pretok_assets.errors import PretokError
from pretok_assets.recipe import Recipe
from pretok_assets.sources import Listing, Slice, SourceFile
from pretok_assets.stages.context import Context
from pretok_assets.stages.keys import name_hash
from pretok_assets.stages.pool import Pool
from pretok_assets.store.manifests import STAGES
from pretok_assets.store.records import fingerprint, load_record, save_record
from pretok_assets.store.sizes import Sizes

RECORD = f"{STAGES}/raw_corpus/corpus.json"
_FIRST_PREFIX_BITS = 6


@dataclass(frozen=True)
class Piece:
    source: str
    name: str
    files: tuple[SourceFile, ...]
    part: Slice | None = None

    def shard(self, shards: int) -> int:
        return name_hash(self.source, self.name) % shards


@dataclass(frozen=True)
class Corpus:
    settings: str
    """A fingerprint of the recipe keys that decide which files these are."""
    pieces: tuple[Piece, ...]
    passed_over: tuple[str, ...]

    def files(self) -> list[SourceFile]:
        return list(dict.fromkeys(file for piece in self.pieces for file in piece.files))


def pin(context: Context, listing: Listing, pool: Pool) -> Corpus:
    corpus = divide(context, listing, pool)
    save_record(context.store, RECORD, corpus)
    return corpus


def divide(context: Context, listing: Listing, pool: Pool | None) -> Corpus:
    """Without a pool new slices go uncounted: enough to tell what is stale, not to read it."""
    large = [file for file in listing.files if file.size >= context.sizes.small_file_bytes]
    pieces = list(_cut_large(context, large, pool))
    groups = defaultdict(list)
    for file in listing.files:
        if file.size < context.sizes.small_file_bytes:
            groups[file.source, _prefix(file, _FIRST_PREFIX_BITS)].append(file)
    for files in groups.values():
        pieces += _group_small(files, _FIRST_PREFIX_BITS, context.sizes)
    return Corpus(_settings(context.recipe), tuple(pieces), listing.passed_over)


def load(context: Context) -> Corpus | None:
    """The pinned corpus, unless the recipe has come to name other files."""
    corpus = load_record(context.store, RECORD, Corpus)
    return corpus if corpus and corpus.settings == _settings(context.recipe) else None


def identity(file: SourceFile) -> SourceFile:
    """The file apart from where it is read: a moved folder or a renewed URL changes nothing."""
    return replace(file, url="")


def changes(corpus: Corpus, listing: Listing) -> dict[str, list[str]]:
    """The files that were `added`, `removed` or `changed` since the corpus was pinned."""
    then = {f"{file.source}: {file.name}": identity(file) for file in corpus.files()}
    now = {f"{file.source}: {file.name}": identity(file) for file in listing.files}
    found = {
        "added": [name for name in now if name not in then],
        "removed": [name for name in then if name not in now],
        "changed": [name for name in then if name in now and then[name] != now[name]],
    }
    return {kind: names for kind, names in found.items() if names}


def require_unchanged(corpus: Corpus, listing: Listing, *, may_grow: bool) -> None:
    for kind, names in changes(corpus, listing).items():
        if kind != "added" or not may_grow:
            more = f" (and {len(names) - 1:,} more)" if len(names) > 1 else ""
            raise PretokError(
                f"{names[0]}{more} was {kind} after raw_corpus listed the sources.\n"
                "Build again from raw_corpus: only what changed is read."
            )


def _settings(recipe: Recipe) -> str:
    # These only say how a listed file is read. Any other key may change the list.
    reading = {"id_field", "repeat", "on_bad_record"}
    return fingerprint(
        [source.model_dump(exclude=reading, exclude_defaults=True) for source in recipe.sources]
    )


def _cut_large(context: Context, files: Sequence[SourceFile], pool: Pool | None) -> Iterator[Piece]:
    """A piece per file, or per slice of one. Slices are counted once per version of a file."""
    known: dict[SourceFile, list[Slice | None]] = defaultdict(list)
    for piece in previous.pieces if (previous := load(context)) else ():
        known[identity(piece.files[0])].append(piece.part)
    new = [file for file in files if identity(file) not in known]
    for file, parts in zip(new, _count_slices(context, new, pool), strict=True):
        known[identity(file)] = list(parts) or [None]
    for file in files:
        for number, part in enumerate(known[identity(file)]):
            yield Piece(file.source, f"{file.place}#{number}", (file,), part)


def _count_slices(
    context: Context, files: list[SourceFile], pool: Pool | None
) -> Iterator[list[Slice]]:
    def slice_file(file: SourceFile) -> list[Slice]:
        return sources.slices(file, context.source(file.source), context.sizes.slice_bytes)

    with ThreadPoolExecutor(16) as threads:
        sliced = list(threads.map(slice_file, files))
    tasks = [
        partial(sources.count, file, context.source(file.source), part)
        for file, parts in zip(files, sliced, strict=True)
        for part in parts[:-1]
    ]
    counts = iter(pool.run("raw_corpus", tasks) if pool else [(0, 0)] * len(tasks))
    for parts in sliced:
        numbered = parts[:1]
        for part in parts[1:]:
            records, lines = next(counts)
            ordinal, line = numbered[-1].first_ordinal + records, numbered[-1].first_line + lines
            numbered.append(replace(part, first_ordinal=ordinal, first_line=line))
        yield numbered


def _group_small(files: list[SourceFile], bits: int, sizes: Sizes) -> Iterator[Piece]:
    """Files that share a prefix of their hash, lengthened until each group is small enough."""
    fits = len(files) <= sizes.group_files and sum(f.size for f in files) <= sizes.group_bytes
    if fits or len(files) == 1 or bits == 64:
        yield Piece(files[0].source, f"small/{_prefix(files[0], bits)}", tuple(files))
        return
    for bit in "01":
        if half := [file for file in files if _prefix(file, bits + 1).endswith(bit)]:
            yield from _group_small(half, bits + 1, sizes)


def _prefix(file: SourceFile, bits: int) -> str:
    return f"{name_hash(file.source, file.place):064b}"[:bits]
