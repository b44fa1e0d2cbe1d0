"""List every source's files, and give each the two names that identify it.

Nothing here depends on the order in which a folder is listed, or on where the corpus is kept.
"""

import errno
import math
from collections import Counter, defaultdict
from collections.abc import Collection, Container, Iterator
from contextlib import contextmanager
from dataclasses import replace
from fractions import Fraction
from operator import attrgetter
from typing import NamedTuple

import xxhash

from pretok_assets.errors import PretokError, RecipeError
from pretok_assets.io.storage import Node
from pretok_assets.io.threads import map_ahead
from pretok_assets.recipe import Recipe, Source
from pretok_assets.recipe.model import locate
from pretok_assets.recipe.public import public_location
from pretok_assets.recipe.source import as_sources
from pretok_assets.sources.entries import Expander, confirmed
from pretok_assets.sources.faults import shown_names
from pretok_assets.sources.formats import ARCHIVE, TABLES, file_type
from pretok_assets.sources.model import Listing, SourceFile
from pretok_assets.sources.splits import SplitError
from pretok_assets.sources.walking import Walk

_THREADS = 8
_FORMATS_OF_KEY = {"separator": ("text",), "columns": ("csv", "tsv"), "quoting": ("csv", "tsv")}
_OTHER_EXTENSIONS = (
    "For other extensions, set `format`: with `format: text`, each file is one document"
)


class _Entry(NamedTuple):
    number: int
    key: str
    """Its key in the recipe, which errors quote."""
    location: str
    walk: Walk


class _Listed(NamedTuple):
    file: SourceFile
    node: Node
    entry: _Entry


def list_sources(recipe: Recipe) -> Listing:
    """List the files by source, then by name. A file that is matched twice is listed once."""
    sources = {f"sources[{n}]": source for n, source in enumerate(recipe.sources)}
    lists = {f"decontaminate[{n}]": as_sources(b)[0] for n, b in enumerate(recipe.decontaminate)}
    lists |= {f"remove[{n}]": each.as_source for n, each in enumerate(recipe.remove)}
    files: list[SourceFile] = []
    of_lists: list[SourceFile] = []
    passed_over: list[str] = []
    unmatched: list[str] = []
    unchosen: dict[str, int] = {}
    shared: dict[tuple[str, str], str] = {}
    expander = Expander()
    for at, source in (sources | lists).items():
        # A list has owners of its own, since it may share files with a source or with another.
        found, owners = (files, shared) if at in sources else (of_lists, {})
        named: dict[str, _Listed] = {}
        aside: set[str] = set()
        takers: set[str] = set()
        idle = set(source.exclude)
        for entry in _expand(recipe, at, source, expander):
            repeated = _drop_repeated(entry.walk, owners)
            aside.update(entry.walk.passed_over, repeated)
            takers.update(repeated.values())
            idle -= entry.walk.excluded_by
            named |= {each.file.name: each for each in _identify(entry, taken=named)}
        _require_used(at, source, formats := {each.file.format for each in named.values()}, takers)
        if ARCHIVE not in formats:
            unmatched += [f"{source.name}: {pattern}" for pattern in sorted(idle)]
        chosen = _confirm(_choose(named.values(), source.file_fraction))
        unchosen |= {source.name: len(named) - len(chosen)} if len(chosen) < len(named) else {}
        for number, location in enumerate(source.attributes):
            with _naming_entry(f"{at}.attributes[{number}]", location):
                walk = expander.attributes(source, locate(recipe, location))
                chosen = list(_with_attributes(chosen, _Entry(number, "", location, walk)))
        found += chosen
        passed_over += [f"{source.name}: {name}" for name in sorted(aside - named.keys())]
    return Listing(tuple(files), tuple(passed_over), unchosen, tuple(unmatched), tuple(of_lists))


def _with_attributes(files: list[SourceFile], entry: _Entry) -> Iterator[SourceFile]:
    """Give each file its mirror: the one with its path, apart from their extensions and one more
    suffix, as in `en_head.signals.json.gz`. A single file mirrors a single file of any name."""
    _require_readable(entry.walk, entry.walk.source)
    same, suffixed = defaultdict(list), defaultdict(list)
    for each in (listed := list(_identify(entry, taken=()))):
        same[stem := file_type(each.file.name).stem].append(each)
        suffixed[stem.rpartition(".")[0]].append(each)
    for file in files:
        stem, is_pair = file_type(file.name).stem, "" in entry.walk.files and len(files) == 1
        found = listed if is_pair else same[stem] or suffixed[stem]
        if len(found) != 1:
            names = shown_names(sorted(each.file.name for each in found or listed)[:3])
            raise ValueError(
                f"{'more than one' if found else 'no'} file mirrors {file.name} (it has: {names})"
            )
        mirror, node = found[0].file, confirmed(found[0].node, entry.walk)
        if ARCHIVE in (file.format, mirror.format):
            raise ValueError(f"{file.name} or its mirror is an archive. Unpack it first")
        name = f"attributes[{entry.number}]/{mirror.name}"
        mirror = replace(mirror, name=name, size=node.size, version=node.version)
        yield replace(file, attributes=(*file.attributes, mirror))


def _choose(files: Collection[_Listed], fraction: float) -> list[_Listed]:
    """Choose the files that hash lowest, without the seed, so a recipe's variants agree."""
    ranked = sorted(files, key=lambda each: xxhash.xxh3_128_digest(each.file.stable_name.encode()))
    return ranked[: math.ceil(Fraction(str(fraction)) * len(files))]


def _confirm(chosen: list[_Listed]) -> list[SourceFile]:
    """Give each file its size and version, and sort them by name."""

    def confirm(each: _Listed) -> SourceFile:
        file, node, entry = each
        with _naming_entry(entry.key, entry.location):
            node = confirmed(node, entry.walk)
        return replace(file, size=node.size, version=node.version)

    chosen = sorted(chosen, key=attrgetter("file.name"))
    is_remote = any(each.node.kind == "unconfirmed" for each in chosen)
    return list(map_ahead(confirm, chosen, _THREADS) if is_remote else map(confirm, chosen))


def _expand(recipe: Recipe, at: str, source: Source, expander: Expander) -> list[_Entry]:
    def expand(number: int, location: str) -> _Entry:
        key = f"{at}.urls" if source.urls else f"{at}.path" + f"[{number}]" * bool(source.path[1:])
        with _naming_entry(key, location):
            walk = (expander.urls if source.urls else expander.path)(
                source, locate(recipe, location)
            )
            _require_readable(walk, source)
        return _Entry(number, key, location, walk)

    if len(locations := [source.urls] if source.urls else source.path) == 1:
        return [expand(0, locations[0])]
    return list(map_ahead(lambda entry: expand(*entry), enumerate(locations), _THREADS))


@contextmanager
def _naming_entry(key: str, location: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:
        shown = public_location(location) if "://" in location else location
        if isinstance(error, SplitError):
            raise RecipeError(f"{key.partition('.')[0]}.split: {shown} {error}.") from None
        kind = PretokError if getattr(error, "errno", 0) == errno.EAGAIN else RecipeError
        raise kind(f"{key}: cannot use {shown}: {_reason(error, location)}.") from None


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
        if node.kind not in ("file", "unconfirmed"):
            raise ValueError(f"{path or node.name} is a {node.kind}, not a regular file")
        if not _format_of(file_type(node.name).format, source):
            raise ValueError(
                f"the extension of {path or node.name} names no format. {_OTHER_EXTENSIONS}"
            )


def _format_of(known: str | None, source: Source) -> str | None:
    """A file's format. For an archive, the source's `format` applies to the members instead."""
    return known if known == ARCHIVE else source.format or known


def _require_used(at: str, source: Source, formats: set[str], takers: set[str]) -> None:
    if not formats and not takers:
        raise RecipeError(f'{at}.exclude: it leaves "{source.name}" no file.')
    if not formats:
        earlier = " and ".join(f'"{name}"' for name in sorted(takers - {source.name}))
        raise RecipeError(
            f'{at}.{"urls" if source.urls else "path"}: "{source.name}" would be '
            f"empty, because all its files are already read by {earlier}.\n"
            "A file goes to the first source that matches it: list the narrower source first. "
            "To read files more than once, set `repeat`."
        )
    for key, kinds in _FORMATS_OF_KEY.items():
        if getattr(source, key) and formats.isdisjoint({*kinds, ARCHIVE}):
            raise RecipeError(
                f'{at}.{key}: it is only for {" and ".join(kinds)} files, and "{source.name}" has '
                f"none.\nRemove it, or set `format: {kinds[0]}` to read these files in that way."
            )


def _drop_repeated(walk: Walk, owners: dict[tuple[str, str], str]) -> dict[str, str]:
    """Drop the files that are already read in the same way, and return the source of each."""
    source, repeated = walk.source, {}
    for path, node in sorted(walk.files.items()):
        has_fields = (source.format or file_type(node.name).format) != "text"
        is_archive = file_type(node.name).format == ARCHIVE
        members = (source.exclude, source.split or "train") if is_archive else ()
        taken = source.text_field * has_fields, source.where, source.template, source.chat, members
        key = (node.identity, repr((taken, source.steps, source.attributes)))
        if key in owners:
            repeated[path or node.name] = owners[key]
            del walk.files[path]
        owners.setdefault(key, source.name)
    return repeated


def _identify(entry: _Entry, taken: Container[str]) -> Iterator[_Listed]:
    walk = entry.walk
    types = {path: file_type(path or node.name) for path, node in walk.files.items()}
    stems = Counter(each.stem for each in types.values())
    for path, node in walk.files.items():
        stem, known, compression = types[path]
        name, kind = path or node.name, str(_format_of(known, walk.source))
        is_shared = stems[stem] > 1 or (stem != path and stem in types)
        file = SourceFile(
            source=walk.source.name,
            name=f"{name} (entry {entry.number})" if name in taken else name,
            stable_name=f"{entry.number}/{path if is_shared or not path else stem}",
            url=node.url,
            size=node.size,
            version=node.version,
            format=kind,
            # pandas names a plain table for the codec inside it, as in `a.parquet.gzip`.
            compression=None if kind in TABLES else compression,
        )
        yield _Listed(file, node, entry)
