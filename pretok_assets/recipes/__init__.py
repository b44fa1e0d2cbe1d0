"""The recipes that ship with pretok, and the demo."""

import json
import sys
import sysconfig
from importlib.resources import files
from pathlib import Path

import yaml

from pretok_assets.errors import RecipeError
from pretok_assets.store.files import Store
from pretok_assets.tokenizer.published import cache_folder

DEMO_STORE = "builds/demo"
_DEMO_PACKAGES = (
    "asyncio",
    "email",
    "http",
    "importlib",
    "json",
    "logging",
    "multiprocessing",
    "unittest",
)


def shipped_recipe(name: str) -> str:
    found = {
        f.name.removesuffix(".yaml"): f
        for f in files(__name__).iterdir()
        if f.name.endswith(".yaml")
    }
    if name not in found:
        raise RecipeError(
            f"--from: there is no recipe {name!r}. There are: {', '.join(sorted(found))}."
        )
    return found[name].read_text(encoding="utf-8")


def write_demo() -> Path:
    """A recipe over this Python's own source and help texts. Returns its path."""
    from pydoc_data.topics import topics

    library = Path(sysconfig.get_path("stdlib"))
    # With the wildcard in it, a package's name is part of its files' names.
    code = [library / "*.py", *(library / f"{name}*" / "*.py" for name in _DEMO_PACKAGES)]
    recipe = {
        "name": "demo",
        "sources": [
            {"name": "code", "path": [str(pattern) for pattern in code], "format": "text"},
            {"name": "help", "path": "help.jsonl"},
        ],
        "tokenize": {"tokenizer": "openai-community/gpt2"},
        "mix": [
            {"name": "main", "tokens": "2M", "weights": {"code": 90, "help": 10}},
            {"name": "anneal", "tokens": "250k", "weights": {"code": 50, "help": 50}},
        ],
        "pack": {"length": 257},
        "split": {"validation_documents": 8},
        "output": {"files": 8},
        "card": {"pretty_name": "The Python standard library", "language": ["en", "code"]},
    }
    lines = [json.dumps({"id": topic, "text": text}) for topic, text in topics.items()]
    contents = {
        "help.jsonl": "\n".join(lines),
        "recipe.yaml": yaml.safe_dump(recipe, sort_keys=False),
    }
    folder = Store.at(cache_folder() / "demo-{}.{}.{}".format(*sys.version_info))
    for name, text in contents.items():
        if folder.read_if_present(name) != text.encode():
            folder.write(name, text.encode())
    return Path(folder.path("recipe.yaml"))
