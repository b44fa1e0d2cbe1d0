"""The tokenizer as a dataset folder holds it, and the lines that load it."""

import json
from typing import Any

from pretok_assets.tokenizer.chat import ChatTemplate
from pretok_assets.tokenizer.reference import JSON_FILE, Reference
from pretok_assets.tokenizer.resolve import Vocabulary

SETTINGS_FILE = "tokenizer_config.json"


def shipped_files(vocabulary: Vocabulary, reference: Reference) -> dict[str, bytes]:
    """The definition, and the settings that make `AutoTokenizer` load it unchanged."""
    settings: dict[str, Any] = {"tokenizer_class": "PreTrainedTokenizerFast"}
    if reference.file != JSON_FILE:
        settings = {
            "tokenizer_class": "SentencePieceBackend",
            "special_tokens_pattern": "none" if vocabulary.bos_id is None else "bos",
            "split_special_tokens": True,  # leave it to the model to match special tokens in text
        }
    ids = {"eos": vocabulary.eos_id, "bos": vocabulary.bos_id, "pad": vocabulary.pad_id}
    settings |= {f"{k}_token": reference.name_of(id_) for k, id_ in ids.items() if id_ is not None}
    if chat := vocabulary.chat:
        settings["chat_template"] = _shipped_templates(chat, settings)
    return {
        reference.file: reference.definition,
        SETTINGS_FILE: json.dumps(settings, indent=2).encode(),
    }


def _shipped_templates(chat: ChatTemplate, settings: dict[str, Any]) -> Any:
    """A template may know another token as `eos_token`, say, than the one that ends documents."""
    texts = {}
    for name, text in {"default": chat.text, "tool_use": chat.text_with_tools}.items():
        for key in (k for k in {**settings, **chat.tokens} if k.endswith("_token")):
            if text and key in text and (own := chat.tokens.get(key, "")) != settings.get(key, ""):
                text = f"{{% set {key} = {json.dumps(own, ensure_ascii=False)} +%}}{text}"
        texts[name] = text
    listed = [{"name": name, "template": text} for name, text in texts.items()]
    return listed if chat.text_with_tools else texts["default"]


def encoding_example(
    path: str, bos_id: int | None, eos_id: int | None, splits_special: bool
) -> str:
    """Python that turns `text` into a document's `ids`, with the definition at `path`."""
    if path.endswith(JSON_FILE):
        lines = [
            "from tokenizers import Tokenizer\n",
            f'tokenizer = Tokenizer.from_file("{path}")',
            "tokenizer.no_truncation()\ntokenizer.no_padding()",
            f"tokenizer.encode_special_tokens = {splits_special}",
        ]
        call = "*tokenizer.encode(text, add_special_tokens=False).ids"
    else:
        lines = [
            "from sentencepiece import SentencePieceProcessor\n",
            f'tokenizer = SentencePieceProcessor(model_file="{path}")',
        ]
        call = "*tokenizer.encode(text)"
    parts = (str(part) for part in (bos_id, call, eos_id) if part is not None)
    return "\n".join([*lines, f"ids = [{', '.join(parts)}]"])
