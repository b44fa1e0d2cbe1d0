"""Find and hash the code of a `map` step, without running any of it.

The hash covers the step's module, the modules that it imports from its folder, its arguments and
its `files`. The modules' text goes with each task, so a worker runs exactly what was hashed.
"""

import ast
import hashlib
import json
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache, partial
from importlib.util import decode_source, find_spec, resolve_name
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple

import xxhash

PACKAGE = "__init__.py"


class Module(NamedTuple):
    path: str
    text: str


@dataclass(frozen=True)
class Code:
    identity: str
    """The hash. It does not depend on where the folder is."""
    folder: str
    module: str
    name: str
    is_batched: bool
    arguments: dict[str, Any] = field(compare=False, repr=False)
    modules: dict[str, Module] = field(compare=False, repr=False)
    files: dict[str, str] = field(compare=False)
    """The checksum of each file, by its path."""


def find_code(
    folder: Path, target: str, files: Sequence[str], arguments: dict[str, Any], *, is_batched: bool
) -> Code:
    """Raises `OSError`, `SyntaxError` or `ValueError`."""
    where, _, name = target.rpartition(":")
    module, path, locate = (_in_file if where.endswith(".py") else _in_package)(folder, where)
    modules, checksums, listed = _reachable(module, path, locate), {}, []
    for root in (folder / Path(each).expanduser() for each in files):
        for file in sorted(root.rglob("*")) if root.is_dir() else [root]:
            if not file.is_dir() and "__pycache__" not in file.parts:
                checksums[str(file.resolve())] = checksum_of(file)
                listed.append((str(file.relative_to(root.parent)), checksum_of(file)))
    texts = {key: each.text for key, each in modules.items()}
    hashed = json.dumps([module, name, is_batched, arguments, sorted(texts.items()), listed])
    identity = hashlib.sha256(hashed.encode()).hexdigest()
    return Code(identity, str(folder), module, name, is_batched, arguments, modules, checksums)


def checksum_of(path: Path) -> str:
    stat = path.stat()
    return _checksum(path, (stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns))


@lru_cache(maxsize=2**16)
def _checksum(path: Path, stamp: tuple[int, ...]) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, xxhash.xxh3_128).hexdigest()


def read_module(path: Path) -> Module:
    return Module(str(path), decode_source(path.read_bytes()))


_Locate = Callable[[str], Path | None]


def _in_file(folder: Path, where: str) -> tuple[str, Path, _Locate]:
    path = top = folder / Path(where).expanduser()
    while top.parent != folder and (top.parent / PACKAGE).is_file():
        top = top.parent
    module = ".".join(path.relative_to(top.parent).with_suffix("").parts)
    if module in sys.stdlib_module_names:  # or the step's libraries would import it by mistake
        module = f"step_{module}"
    return module, path, partial(_locate, [top.parent, folder])


def _in_package(folder: Path, module: str) -> tuple[str, Path, _Locate]:
    """An installed package's own modules count as the step's, and its dependencies do not."""
    top, roots = module.partition(".")[0], []
    if not _locate([folder], module) and (spec := find_spec(top)):
        roots = [
            Path(each).parent for each in spec.submodule_search_locations or [str(spec.origin)]
        ]

    def locate(name: str) -> Path | None:
        return _locate(roots if roots and name.partition(".")[0] == top else [folder], name)

    if not (path := locate(module)):
        raise ValueError(f"no Python file is installed as {module}. A file's name ends in .py")
    return module, path, locate


def _locate(roots: list[Path], name: str) -> Path | None:
    if name.partition(".")[0] in sys.stdlib_module_names:
        return None
    stem = name.replace(".", "/")
    paths = (root / form for root in roots for form in (f"{stem}/{PACKAGE}", f"{stem}.py"))
    return next(filter(Path.is_file, paths), None)


def _reachable(module: str, path: Path, locate: _Locate) -> dict[str, Module]:
    found, pending = dict[str, Module](), [(module, path)]
    while pending:
        name, path = pending.pop()
        if name not in found:
            found[name] = read_module(path)
            package = name if path.name == PACKAGE else name.rpartition(".")[0]
            named = {n for each in (name, *_imports(found[name], package)) for n in _lineage(each)}
            pending += [(n, own) for n in sorted(named) if (own := locate(n))]
    for name, each in list(found.items()):  # a folder is a package even without `__init__.py`
        folders = Path(each.path.removesuffix(PACKAGE)).parents
        for parent, folder in zip(_lineage(name)[-2::-1], folders, strict=False):
            found.setdefault(parent, Module(str(folder / PACKAGE), ""))
    return found


def _lineage(name: str) -> list[str]:
    return list(accumulate(name.split("."), "{}.{}".format))


def _imports(module: Module, package: str) -> Iterator[str]:
    for node in ast.walk(ast.parse(module.text, module.path)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            with suppress(ImportError):  # it is raised again if that line runs
                base = resolve_name("." * node.level + (node.module or ""), package)
                yield from (f"{base}.{alias.name}" for alias in node.names)
