"""Import a step's modules from the text that was hashed, once in each process.

They are in `sys.modules` only while the step runs. So two steps may each have a `helpers.py`, and
a worker that outlives an edit never runs the old code.
"""

import inspect
import os
import re
import sys
import threading
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import chdir, contextmanager, redirect_stdout
from functools import cached_property, lru_cache, partial
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import spec_from_file_location
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from pretok_assets.errors import PretokError
from pretok_assets.steps.code import Code, Module, checksum_of, read_module

_INSTALLED = re.compile(r"/(\.|(site|dist)-packages/)")
_one_at_a_time = threading.Lock()


class _TextLoader(SourceFileLoader):
    def __init__(self, name: str, module: Module) -> None:
        super().__init__(name, module.path)
        self._text = module.text

    def get_code(self, fullname: str | None) -> CodeType:
        return compile(self._text, self.path, "exec", dont_inherit=True)


class Imported:
    def __init__(self, code: Code) -> None:
        self._code, self._modules = code, dict(code.modules)
        self._loaded: dict[str, ModuleType] = {}

    @contextmanager
    def running(self) -> Iterator[Callable[[Any], Any]]:
        """Give the function. Meanwhile the step's folder is the current one, if it is there."""
        folder = self._code.folder if os.path.isdir(self._code.folder) else os.curdir
        with _one_at_a_time, chdir(folder), redirect_stdout(sys.stderr):
            hidden = self._take_out()
            sys.modules.update(self._loaded)
            sys.meta_path.insert(0, self)
            try:
                yield self._function
            finally:
                sys.meta_path.remove(self)
                self._loaded = self._take_out()
                sys.modules.update(hidden)

    def describe(self, error: BaseException) -> str:
        """The exception, and the last line of the user's own that it passed through."""
        own = {module.path for module in self._modules.values()}
        frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename in own]
        places = [
            f"{os.path.relpath(f.filename, self._code.folder)}, line {f.lineno}" for f in frames
        ]
        return ": ".join(filter(None, [*places[-1:], type(error).__name__, str(error)[:300]]))

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in self._modules and (file := self._in_folder(name, path)):
            if str(file) not in self._code.files:
                raise PretokError(
                    f"A step imports {file} by no plain `import` line, so an edit of it would go "
                    "unnoticed.\nName it, or its folder, in the step's `files`."
                )
            self._modules[name] = read_module(file)
        if module := self._modules.get(name):
            return spec_from_file_location(name, module.path, loader=_TextLoader(name, module))
        return None

    def _in_folder(self, name: str, path: Sequence[str] | None) -> Path | None:
        """The file of a module in the step's folder, unless it is part of an environment there."""
        folder = Path(self._code.folder).resolve()
        spec = PathFinder.find_spec(name, path or [*sys.path, str(folder)])
        if name in sys.stdlib_module_names or not (spec and str(spec.origin).endswith(".py")):
            return None
        file = Path(str(spec.origin)).resolve()
        is_own = file.is_relative_to(folder) and not file.is_relative_to(sys.base_prefix)
        return file if is_own and not _INSTALLED.search(f"/{file.relative_to(folder)}") else None

    def _take_out(self) -> dict[str, ModuleType]:
        return {name: sys.modules.pop(name) for name in self._modules if name in sys.modules}

    @cached_property
    def _function(self) -> Callable[[Any], Any]:
        code = self._code
        try:
            if changed := [p for p, hashed in code.files.items() if checksum_of(Path(p)) != hashed]:
                raise OSError(f"{changed[0]} is not the file that the build hashed")
            function, arguments = getattr(import_module(code.module), code.name), code.arguments
            if isinstance(function, type):
                function, arguments = function(**arguments), {}
            inspect.signature(function).bind(None, **arguments)
        except PretokError:
            raise
        except (Exception, SystemExit) as error:
            raise CannotStart(self.describe(error)) from None
        return partial(function, **arguments)


class CannotStart(Exception):
    pass


@lru_cache(maxsize=32)
def imported(code: Code) -> Imported:
    return Imported(code)
