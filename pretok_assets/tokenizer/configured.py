"""Read a tokenizer together with its `tokenizer_config.json`. None of the publisher's code is run.

The settings are written into the definition, so that one file gives the dataset's ids.
`transformers` is asked which tokens the settings and the tokenizer's class name. It is not the
reference for encoding: its ids are only compared with the result.
"""

import codecs
import json
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict

from pretok_assets.errors import RecipeError
from pretok_assets.tokenizer.amendments import amend_json, amend_model
from pretok_assets.tokenizer.probe import Disagreement, narrowed, probe_texts
from pretok_assets.tokenizer.reference import JSON_FILE, Reference, is_sentencepiece, load_reference


class Published(BaseModel):
    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    definition: bytes
    roles: dict[str, str] = {}
    """The tokens that the settings name as `eos`, `pad` and `unk`."""
    opening: list[str] = []
    """The tokens to put before a text, for a definition that cannot express them itself."""
    auto_disagreement: Disagreement | None = None
    """`None` for a tokenizer without settings, which `AutoTokenizer` is not asked to load."""
    chat_templates: dict[str, str] = {}
    """By name. A tokenizer's only template is called `default`."""
    named_tokens: dict[str, str] = {}
    """The special tokens by the names that a chat template uses: `bos_token` and so on."""


def read_definition(path: Path) -> bytes:
    return path.read_bytes().removeprefix(codecs.BOM_UTF8)


def read_configured(main: Path) -> Published:
    import transformers

    verbosity = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity_error()
    try:
        return _read(main, transformers)
    except Exception as error:  # a tokenizer class may raise anything on files it cannot use
        raise RecipeError(f"tokenize.tokenizer: cannot load {main.parent}: {error}") from None
    finally:
        transformers.logging.set_verbosity(verbosity)


def _read(main: Path, transformers: Any) -> Published:
    settings, definition = (
        _read_json(main.with_name("tokenizer_config.json")),
        read_definition(main),
    )
    auto, generic = (
        _load_auto(main, transformers),
        transformers.PreTrainedTokenizerFast,
    )
    opening: list[str] = []
    if main.name == JSON_FILE:
        # The generic class adds no tokens of its own, so it shows just what the files state.
        stated = auto if type(auto) is generic else generic.from_pretrained(main.parent)
        definition = amend_json(definition, settings, auto, stated)
    elif is_sentencepiece(definition) and not _rewrites_text(auto):
        added = _read_json(main.with_name("added_tokens.json"))
        definition = amend_model(definition, settings, added, auto, type(auto) is not generic)
        wanted = settings.get("add_bos_token")
        opening = _opening(auto) if wanted is None else [str(auto.bos_token)] * bool(wanted)
    else:
        definition = auto.backend_tokenizer.to_str().encode()

    named = {role: getattr(auto, f"{role}_token") for role in ("eos", "pad", "unk")}
    chat = auto.chat_template
    return Published(
        definition=definition,
        chat_templates={"default": chat} if isinstance(chat, str) else chat or {},
        named_tokens={name: str(token) for name, token in auto.special_tokens_map.items()},
        roles={role: str(token) for role, token in named.items() if token},
        opening=opening,
        auto_disagreement=_compare(auto, load_reference(definition), opening),
    )


def _compare(auto: Any, reference: Reference, opening: list[str]) -> Disagreement:
    """The tokens that each puts before a text count as one more text of the probe."""

    def encoded(text: str) -> tuple[list[int], list[int]]:
        theirs = auto.encode(text, add_special_tokens=False, split_special_tokens=False)
        return theirs, reference.encode(text).tolist()

    def differs(text: str) -> bool:
        theirs, ours = encoded(text)
        return theirs != ours

    texts = probe_texts(list(dict.fromkeys([*reference.added, *auto.get_added_vocab()])))
    differing = list(filter(differs, texts))
    openings = _opening(auto), opening or [*map(reference.name_of, reference.template()[0])]
    counts = len(texts) + 1, len(differing) + (openings[0] != openings[1])
    if differing:
        text = narrowed(differing[0], differs)
        return Disagreement(*counts, ascii(text), *map(str, encoded(text)))
    if openings[0] != openings[1]:
        pairs = zip(map(auto.convert_tokens_to_ids, openings), encoded("a"), strict=True)
        return Disagreement(*counts, ascii("a"), *(str(before + ids) for before, ids in pairs))
    return Disagreement(*counts)


def _read_json(path: Path) -> dict[str, Any]:
    return dict(json.loads(path.read_bytes())) if path.is_file() else {}


def _opening(auto: Any) -> list[str]:
    encoded = auto("a", return_special_tokens_mask=True)
    before = [*encoded["special_tokens_mask"], 0].index(0)
    return list(auto.convert_ids_to_tokens(encoded["input_ids"][:before]))


def _rewrites_text(auto: Any) -> bool:
    """Whether the class strips case or accents, as ALBERT's does, which its model would not."""
    normalizer = getattr(getattr(auto, "backend_tokenizer", None), "normalizer", None)
    return any(step in repr(normalizer) for step in ("Lowercase", "StripAccents"))


def _load_auto(main: Path, transformers: Any) -> Any:
    folder = main.parent
    names = {file.name for file in folder.iterdir()}
    if "merges.txt" in names and names.isdisjoint(
        {"config.json", "tokenizer_config.json", JSON_FILE}
    ):
        return transformers.GPT2Tokenizer.from_pretrained(folder)
    model = {"vocab_file": str(main)} if main.suffix == ".model" else {}
    try:
        return transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False, **model)
    except ValueError:
        # The class is the publisher's own code, which is never run. Use the generic class.
        if main.name != JSON_FILE and not model:
            raise ValueError(
                "add a tokenizer_config.json that names a class of transformers"
            ) from None
        return transformers.PreTrainedTokenizerFast.from_pretrained(folder, **model)
