"""Find what a tokenizer's publisher shipped: its definition, and the settings beside it.

`transformers` takes seconds to import, so it is asked only when there are settings to read, and
its answer is cached by the hash of the files.
"""

import hashlib
import os
import re
import tempfile
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

from pydantic import ValidationError

from pretok_assets.errors import RecipeError
from pretok_assets.recipe import Recipe
from pretok_assets.recipe.model import locate
from pretok_assets.tokenizer.configured import Published, read_configured, read_definition
from pretok_assets.tokenizer.reference import JSON_FILE, MODEL_FILE, is_sentencepiece

_SETTINGS = ("tokenizer_config.json", "special_tokens_map.json", "added_tokens.json", "config.json")
_WORD_LISTS = ("vocab.json", "merges.txt", "vocab.txt")
_MODELS = (MODEL_FILE, "spiece.model", "sentencepiece.bpe.model", "spm.model", "tiktoken.model")
_CHAT_TEMPLATES = ("chat_template.jinja", "additional_chat_templates/tool_use.jinja")
_FILES = (JSON_FILE, *_SETTINGS, *_WORD_LISTS, *_MODELS, *_CHAT_TEMPLATES)
_TIKTOKEN = re.compile(rb'[A-Za-z0-9+/]+=* 0\r?\n|\s*\{\s*"config":\s*\{\s*"pattern"')
_CACHE_VERSION = 6
"""Raise this when a change to the code gives another answer for the same files."""


def find_published(recipe: Recipe) -> Published:
    """Find the recipe's tokenizer.

    A file is read with the settings beside it only if they clearly belong to it.
    """
    name = recipe.tokenize.tokenizer
    path = Path(locate(recipe, name))
    if path.is_file() and path.name not in _FILES and not _owns_settings(path):
        return Published(definition=read_definition(_require_usable(path, name)))
    folder = path.parent if path.is_file() else path
    if not folder.is_dir():
        folder = _download(name, recipe.tokenize.revision, path)
    files = [folder / file for file in _FILES if (folder / file).is_file()]
    main = path if path.is_file() and is_sentencepiece(_start(path)) else _main_file(folder, name)
    if main.name not in _WORD_LISTS and not any(file.name in _SETTINGS for file in files):
        return Published(definition=read_definition(main))
    return _read_once(main, files)


def _owns_settings(model: Path) -> bool:
    folder = model.parent
    is_alone = [*folder.glob("*.model"), *folder.glob(JSON_FILE)] == [model]
    return is_alone and (folder / _SETTINGS[0]).is_file()


def _main_file(folder: Path, name: str) -> Path:
    for usual in (JSON_FILE, *_MODELS, *_WORD_LISTS):
        if (folder / usual).is_file():
            return _require_usable(folder / usual, name)
    others = sorted(
        [*folder.glob("*.model"), *folder.glob("*.tiktoken"), *folder.glob("tekken.json")]
    )
    if others[1:]:
        found = ", ".join(file.name for file in others[:5])
        raise RecipeError(f"tokenize.tokenizer: {name} holds several models ({found}). Name one.")
    return _require_usable(others[0] if others else folder, name)


def _require_usable(path: Path, name: str) -> Path:
    start = _start(path) if path.is_file() else b""
    if _TIKTOKEN.match(start):
        raise RecipeError(
            f"tokenize.tokenizer: {path.name} is a tiktoken rank file, which pretok does not "
            f"read.\nUse the same model's {JSON_FILE} instead: give its Hub name, or a folder or "
            "a file that holds it."
        )
    if not (is_sentencepiece(start) or path.suffix.lower() == ".json" or path.name in _WORD_LISTS):
        raise RecipeError(
            f"tokenize.tokenizer: {name} is not a tokenizer. Expected {JSON_FILE}, "
            "vocab.json with merges.txt, or a SentencePiece model."
        )
    return path


def _start(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(256)


def _download(name: str, revision: str | None, path: Path) -> Path:
    if not re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", name) or name.endswith((".json", ".model")):
        raise RecipeError(f"tokenize.tokenizer: there is no file or folder {path}.")
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils.tqdm import disable_progress_bars

    try:
        with disable_progress_bars():
            wanted = [*_FILES, "*.tiktoken"]
            return Path(snapshot_download(name, revision=revision, allow_patterns=wanted))
    except Exception as error:  # HTTP, validation and offline errors share no base
        cause = str(error).strip().splitlines()[0]
        raise RecipeError(
            f"tokenize.tokenizer: {name} is not a local folder, and the Hub did not give it: "
            f"{cause}\nCheck the name and `revision`. A gated model needs `hf auth login`."
        ) from None


def _read_once(main: Path, files: list[Path]) -> Published:
    key = hashlib.sha256(f"{_CACHE_VERSION} {version('pretok')} {version('transformers')}".encode())
    for file in (main, *files):
        key.update(file.name.encode() + hashlib.sha256(file.read_bytes()).digest())
    cached = cache_folder() / "tokenizers" / f"{key.hexdigest()}.json"
    with suppress(OSError, ValidationError):
        return Published.model_validate_json(cached.read_bytes())
    published = read_configured(main)
    with suppress(OSError):  # without a writable cache, it is only slower
        cached.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=cached.parent, delete=False) as partial:
            partial.write(published.model_dump_json().encode())
        os.replace(partial.name, cached)
    return published


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "pretok"
