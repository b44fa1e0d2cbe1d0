"""List every source's files, and give each the name and the place that identify it.

Nothing here depends on the order in which a folder is listed, or on where the corpus is kept.
"""

import errno
from collections import Counter
from collections.abc import Container, Iterator
from concurrent.futures import ThreadPoolExecutor
from operator import attrgetter

from pretok_assets.errors import PretokError, RecipeError
from pretok_assets.recipe import Recipe, Source
from pretok_assets.recipe.model import locate
from pretok_assets.recipe.public import public_location
from pretok_assets.sources.entries import THREADS, Expander
from pretok_assets.sources.formats import file_type
from pretok_assets.sources.model import Listing, SourceFile
from pretok_assets.sources.splits import SplitError
from pretok_assets.sources.walking import Walk


def list_sources(recipe: Recipe) -> Listing:
    """The files in source order, then by name. One that is matched twice is listed once."""
    files: list[SourceFile] = []
    passed_over: list[str] = []
    seen: set[str] = set()
    expander = Expander()
    for number, source in enumerate(recipe.sources):
        named: dict[str, SourceFile] = {}
        aside: set[str] = set()
        for entry, walk in enumerate(_expand(recipe, number, expander)):
            aside.update(walk.passed_over, _drop_seen(walk, seen))
            named |= {file.name: file for file in _identify(walk, entry, taken=named)}
        files += sorted(named.values(), key=attrgetter("name"))
        passed_over += [f"{source.name}: {name}" for name in sorted(aside - named.keys())]
    return Listing(tuple(files), tuple(passed_over))


def _expand(recipe: Recipe, number: int, expander: Expander) -> list[Walk]:
    source = recipe.sources[number]

    def expand(key: str, location: str) -> Walk:
        shown = public_location(location) if "://" in location else location
        find = expander.urls if source.urls else expander.path
        try:
            walk = find(source, locate(recipe, location))
            _require_readable(walk, source)
        except SplitError as error:
            raise RecipeError(f"sources[{number}].split: {shown} {error}.") from None
        except (OSError, ValueError) as error:
            reason = _reason(error, location)
            kind = PretokError if getattr(error, "errno", 0) == errno.EAGAIN else RecipeError
            raise kind(f"sources[{number}].{key}: cannot use {shown}: {reason}.") from None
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
            f"{', ...' * (len(walk.passed_over) > 5)}. For other extensions, set `format`"
        )
    if not walk.files:
        raise ValueError("it matches no files")
    for path, node in walk.files.items():
        _, known, compression = file_type(node.name)
        name, kind = path or node.name, source.format or known
        if node.kind != "file":
            raise ValueError(f"{name} is a {node.kind}, not a regular file")
        if not kind:
            raise ValueError(f"the extension of {name} names no format. Set `format`")
        if compression and kind in ("parquet", "arrow"):
            raise ValueError(f"{name} is {kind} inside {compression}. Unpack it first")


def _drop_seen(walk: Walk, seen: set[str]) -> list[str]:
    repeated = []
    for path, node in sorted(walk.files.items()):
        if node.identity in seen:
            repeated.append(path or node.name)
            del walk.files[path]
        seen.add(node.identity)
    return repeated


def _identify(walk: Walk, entry: int, taken: Container[str]) -> Iterator[SourceFile]:
    types = {path: file_type(path or node.name) for path, node in walk.files.items()}
    stems = Counter(kind.stem for kind in types.values())
    for path, node in walk.files.items():
        stem, known, compression = types[path]
        name = path or node.name
        is_shared = stems[stem] > 1 or (stem != path and stem in types)
        yield SourceFile(
            source=walk.source.name,
            name=f"{name} (entry {entry})" if name in taken else name,
            place=f"{entry}/{path if is_shared or not path else stem}",
            url=node.url,
            size=node.size,
            version=node.version,
            format=walk.source.format or str(known),
            compression=compression,
        )
