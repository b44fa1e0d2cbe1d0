"""Turn raw text into a tokenized, shuffled and checked training dataset.

The names in `__all__` are public. Each is imported on first use, so that `pretok --help` and
the workers pay for none of them, and `Loader` works without the libraries that the others need.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pretok_assets.api import build, verify
    from pretok_assets.errors import PretokError
    from pretok_assets.orchestration.location import build_definitions
    from pretok_assets.reader.inputs import model_inputs
    from pretok_assets.reader.loader import Loader
    from pretok_assets.recipe import Recipe

__all__ = [
    "Loader",
    "PretokError",
    "Recipe",
    "build",
    "build_definitions",
    "model_inputs",
    "verify",
]

_HOMES = {
    "Loader": "reader.loader",
    "PretokError": "errors",
    "Recipe": "recipe",
    "build": "api",
    "build_definitions": "orchestration.location",
    "model_inputs": "reader.inputs",
    "verify": "api",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
