"""Find what a tokenizer's publisher shipped: its `tokenizer.json` and its special tokens.

`transformers` takes seconds to import, so it is asked only when there is more than a bare
`tokenizer.json`, and its answer is cached by the hash of the files. It never runs their code.
"""

import hashlib
import os
import re
import tempfile
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from pretok_assets.errors import RecipeError
from pretok_assets.recipe import Recipe
from pretok_assets.recipe.model import locate
from pretok_assets.tokenizer.engines import load_reference
from pretok_assets.tokenizer.probe import probe_texts

DEFINITION = "tokenizer.json"
_SETTINGS = ("tokenizer_config.json", "special_tokens_map.json", "added_tokens.json", "config.json")
_VOCABULARIES = ("vocab.json", "merges.txt", "vocab.txt", "tokenizer.model", "spiece.model")
_FILES = (DEFINITION, *_SETTINGS, *_VOCABULARIES, "sentencepiece.bpe.model", "spm.model")


class Published(BaseModel):
    definition: str
    """The text of `tokenizer.json`: the publisher's own, or else a conversion."""
    special_tokens: dict[str, str] = {}
    """By role: `eos`, `pad`, `unk`."""
    auto_disagreement: float | None = None
    """The share of probe texts that `AutoTokenizer` encodes otherwise, where it could be asked."""


def find_published(recipe: Recipe) -> Published:
    name = recipe.tokenize.tokenizer
    path = Path(locate(recipe, name))
    if path.is_file() and path.name != DEFINITION and path.suffix.lower() == ".json":
        return Published(definition=_read_definition(path))
    folder = path.parent if path.is_file() else path
    if not folder.is_dir():
        folder = _download(name, recipe.tokenize.revision, path)
    files = [folder / file for file in _FILES if (folder / file).is_file()]
    if not files or (path.is_file() and path not in files):
        raise RecipeError(
            f"tokenize.tokenizer: {name} is not a tokenizer. Expected {DEFINITION}, "
            "vocab.json with merges.txt, or a SentencePiece model."
        )
    if files == [folder / DEFINITION]:
        return Published(definition=_read_definition(files[0]))
    return _ask_once(folder, files)


def _read_definition(path: Path) -> str:
    try:
        return path.read_bytes().decode("utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise RecipeError(f"tokenize.tokenizer: cannot read {path.name}: {error}.") from None


def _download(name: str, revision: str | None, path: Path) -> Path:
    if not re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", name) or name.endswith(".json"):
        raise RecipeError(f"tokenize.tokenizer: there is no file or folder {path}.")
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils.tqdm import disable_progress_bars

    try:
        with disable_progress_bars():
            return Path(snapshot_download(name, revision=revision, allow_patterns=list(_FILES)))
    except Exception as error:  # HTTP, validation and offline errors share no base
        cause = str(error).strip().splitlines()[0]
        raise RecipeError(
            f"tokenize.tokenizer: {name} is not a local folder, and the Hub did not give it: "
            f"{cause}\nCheck the name and `revision`. A gated model needs `hf auth login`."
        ) from None


def _ask_once(folder: Path, files: list[Path]) -> Published:
    key = hashlib.sha256(f"{version('pretok')} {version('transformers')}".encode())
    for file in files:
        key.update(file.name.encode() + hashlib.sha256(file.read_bytes()).digest())
    cached = cache_folder() / "tokenizers" / f"{key.hexdigest()}.json"
    with suppress(OSError, ValidationError):
        return Published.model_validate_json(cached.read_bytes())
    published = _ask_transformers(folder)
    with suppress(OSError):  # a read-only home only costs time
        cached.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=cached.parent, delete=False) as partial:
            partial.write(published.model_dump_json().encode())
        os.replace(partial.name, cached)
    return published


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "pretok"


def _ask_transformers(folder: Path) -> Published:
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    try:
        auto = _load_auto(folder)
        ships = (folder / DEFINITION).is_file()
        text = _read_definition(folder / DEFINITION) if ships else auto.backend_tokenizer.to_str()
        reference = load_reference(text.encode())
    except Exception as error:  # whatever a tokenizer class makes of files that do not suit it
        raise RecipeError(f"tokenize.tokenizer: cannot load {folder}: {error}") from None
    differs = [
        auto.encode(probe, add_special_tokens=False)
        != reference.encode(probe, add_special_tokens=False).ids
        for probe in probe_texts(reference)
    ]
    roles = {role: getattr(auto, f"{role}_token") for role in ("eos", "pad", "unk")}
    return Published(
        definition=text,
        special_tokens={role: str(token) for role, token in roles.items() if token},
        auto_disagreement=sum(differs) / len(differs),
    )


def _load_auto(folder: Path) -> Any:
    import transformers

    names = {file.name for file in folder.iterdir()}
    if names.isdisjoint({"config.json", "tokenizer_config.json", DEFINITION}):
        if "merges.txt" not in names:
            raise ValueError("add the tokenizer_config.json that names its tokenizer class")
        return transformers.GPT2Tokenizer.from_pretrained(folder)
    try:
        return transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    except ValueError:  # its class is the publisher's own code, which `tokenizer.json` replaces
        if DEFINITION not in names:
            raise
        return transformers.PreTrainedTokenizerFast.from_pretrained(folder)
