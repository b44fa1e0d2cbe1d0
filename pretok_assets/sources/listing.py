"""List every source's files, and give each the name and the place that identify it.

Nothing here depends on the order in which a folder is listed, or on where the corpus is kept.
"""

import errno
import math
from collections import Counter
from collections.abc import Collection, Container, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from fractions import Fraction
from operator import attrgetter

import xxhash

from pretok_assets.errors import PretokError, RecipeError
from pretok_assets.recipe import Recipe, Source
from pretok_assets.recipe.model import locate
from pretok_assets.recipe.public import public_location
from pretok_assets.recipe.source import as_source
from pretok_assets.sources import places
from pretok_assets.sources.entries import THREADS, Expander
from pretok_assets.sources.formats import ARCHIVE, TABLES, file_type
from pretok_assets.sources.model import Listing, SourceFile
from pretok_assets.sources.places import Node
from pretok_assets.sources.splits import SplitError
from pretok_assets.sources.streams import table_format
from pretok_assets.sources.walking import Walk

_OTHER_EXTENSIONS = (
    "For other extensions, set `format`: with `format: text`, each file is one document"
)


def list_sources(recipe: Recipe) -> Listing:
    """List the files by source, then by name. A file that is matched twice is listed once."""
    listing = _list(recipe, {f"sources[{n}]": source for n, source in enumerate(recipe.sources)})
    # List each benchmark on its own, since it may share files with a source or another benchmark.
    for number, benchmark in enumerate(recipe.decontaminate):
        own = _list(recipe, {f"decontaminate[{number}]": as_source(benchmark)})
        listing = replace(
            listing,
            benchmarks=listing.benchmarks + own.files,
            passed_over=listing.passed_over + own.passed_over,
            open_ended=listing.open_ended + own.open_ended,
            idle_patterns=listing.idle_patterns + own.idle_patterns,
        )
    return listing


def _list(recipe: Recipe, sources: dict[str, Source]) -> Listing:
    """List some sources. They are keyed by their place in the recipe, which errors quote."""
    files: list[SourceFile] = []
    passed_over: list[str] = []
    idle_patterns: list[str] = []
    unsized: set[str] = set()
    unchosen: dict[str, int] = {}
    owners: dict[tuple[str, str], str] = {}
    expander = Expander()
    for at, source in sources.items():
        named: dict[str, SourceFile] = {}
        aside: set[str] = set()
        takers: set[str] = set()
        idle = set(source.exclude)
        for entry, walk in enumerate(_expand(recipe, at, source, expander)):
            repeated = _drop_seen(walk, owners)
            aside.update(walk.passed_over, repeated)
            takers.update(repeated.values())
            idle -= walk.excluded_by
            unsized.update(node.url for node in walk.files.values() if not node.has_size)
            named |= {file.name: file for file in _identify(walk, entry, taken=named)}
        _require_used(at, source, named.values(), takers)
        if all(file.format != ARCHIVE for file in named.values()):
            idle_patterns += [f"{source.name}: {pattern}" for pattern in sorted(idle)]
        chosen = _choose(named.values(), source.file_fraction)
        unchosen |= {source.name: len(named) - len(chosen)} if len(chosen) < len(named) else {}
        files += sorted(chosen, key=attrgetter("name"))
        passed_over += [f"{source.name}: {name}" for name in sorted(aside - named.keys())]
    open_ended = [f"{f.source}: {f.name}" for f in files if f.url in unsized and not f.compression]
    return Listing(
        tuple(files), tuple(passed_over), tuple(open_ended), unchosen, tuple(idle_patterns)
    )


def _choose(files: Collection[SourceFile], fraction: float) -> list[SourceFile]:
    """Choose the files that hash lowest, without the seed, so a recipe's variants agree."""
    ranked = sorted(files, key=lambda file: xxhash.xxh3_128_digest(file.place.encode()))
    return ranked[: math.ceil(Fraction(str(fraction)) * len(files))]


def _expand(recipe: Recipe, at: str, source: Source, expander: Expander) -> list[Walk]:
    def expand(key: str, location: str) -> Walk:
        shown = public_location(location) if "://" in location else location
        find = expander.urls if source.urls else expander.path
        try:
            walk = find(source, locate(recipe, location))
            _require_readable(walk, source)
        except SplitError as error:
            raise RecipeError(f"{at}.split: {shown} {error}.") from None
        except (OSError, ValueError) as error:
            reason = _reason(error, location)
            kind = PretokError if getattr(error, "errno", 0) == errno.EAGAIN else RecipeError
            raise kind(f"{at}.{key}: cannot use {shown}: {reason}.") from None
        return walk

    if source.urls:
        return [expand("urls", source.urls)]
    if len(source.path) == 1:
        return [expand("path", source.path[0])]
    with ThreadPoolExecutor(THREADS) as threads:
        keys = (f"path[{entry}]" for entry in range(len(source.path)))
        return list(threads.map(expand, keys, source.path))


def _reason(error: OSError | ValueError, location: str) -> str:
    if not isinstance(error, OSError):
        return str(error)
    reason = error.strerror or type(error).__name__
    if isinstance(error.filename, bytes):
        return f"{error.filename.decode(errors='backslashreplace')}: {reason}"
    if location.startswith("hf://") and "HTTP 4" in reason:
        return f"{reason}. Check its name and revision; for a private one, run `hf auth login`"
    return reason


def _require_readable(walk: Walk, source: Source) -> None:
    if not walk.files and walk.passed_over:
        raise ValueError(
            f"it holds no corpus files, only {', '.join(sorted(walk.passed_over)[:5])}"
            f"{', ...' * (len(walk.passed_over) > 5)}. {_OTHER_EXTENSIONS}"
        )
    if not walk.files and not walk.excluded_by:
        raise ValueError("it matches no files")
    for path, node in walk.files.items():
        _, known, compression = file_type(node.name)
        name, kind = path or node.name, _format_of(known, source)
        if node.kind != "file":
            raise ValueError(f"{name} is a {node.kind}, not a regular file")
        if not kind:
            raise ValueError(f"the extension of {name} names no format. {_OTHER_EXTENSIONS}")
        if compression and kind in TABLES and not _is_plain_table(node):
            raise ValueError(f"{name} is {kind} inside {compression}. Unpack it first")


def _format_of(known: str | None, source: Source) -> str | None:
    """A file's format. For an archive, the source's `format` applies to the members instead."""
    return known if known == ARCHIVE else source.format or known


def _is_plain_table(node: Node) -> bool:
    """Whether a file is a plain table despite its name, as pandas' `a.parquet.gzip` is."""
    with places.of(node.url).open(node.url, node.size, node.version) as file:
        places.expect(file, 8)
        return table_format(file.read(8)) is not None


def _require_used(at: str, source: Source, files: Collection[SourceFile], takers: set[str]) -> None:
    if not files and not takers:
        raise RecipeError(f'{at}.exclude: it leaves "{source.name}" no file.')
    if not files:
        earlier = " and ".join(f'"{name}"' for name in sorted(takers - {source.name}))
        raise RecipeError(
            f'{at}.{"urls" if source.urls else "path"}: "{source.name}" would be '
            f"empty, because all its files are already read by {earlier}.\n"
            "A file goes to the first source that matches it: list the narrower source first. "
            "To read files more than once, set `repeat`."
        )
    if source.separator and all(file.format not in ("text", ARCHIVE) for file in files):
        raise RecipeError(
            f'{at}.separator: it cuts only text files, and "{source.name}" has none.\n'
            "Remove it, or set `format: text` to read these files as plain text."
        )


def _drop_seen(walk: Walk, owners: dict[tuple[str, str], str]) -> dict[str, str]:
    """Drop the files that are already read in the same way, and return the source of each."""
    source, repeated = walk.source, {}
    for path, node in sorted(walk.files.items()):
        has_fields = (source.format or file_type(node.name).format) != "text"
        members = source.exclude if file_type(node.name).format == ARCHIVE else ()
        taken = source.text_field * has_fields, source.where, source.template, source.chat, members
        key = (node.identity, repr(taken))
        if key in owners:
            repeated[path or node.name] = owners[key]
            del walk.files[path]
        owners.setdefault(key, source.name)
    return repeated


def _identify(walk: Walk, entry: int, taken: Container[str]) -> Iterator[SourceFile]:
    types = {path: file_type(path or node.name) for path, node in walk.files.items()}
    stems = Counter(each.stem for each in types.values())
    for path, node in walk.files.items():
        stem, known, compression = types[path]
        name, kind = path or node.name, str(_format_of(known, walk.source))
        is_shared = stems[stem] > 1 or (stem != path and stem in types)
        yield SourceFile(
            source=walk.source.name,
            name=f"{name} (entry {entry})" if name in taken else name,
            place=f"{entry}/{path if is_shared or not path else stem}",
            url=node.url,
            size=node.size,
            version=node.version,
            format=kind,
            compression=None if kind in TABLES else compression,
        )
