"""Masks on the templates that publishers wrote, against transformers on TRL's marked forms.

`make test-interop` installs TRL's templates. The masks are compared character by character, so one
tokenizer without merges stands in for the models' own, and each template's tags count as special.
"""

import os
import re
from collections import defaultdict
from pathlib import Path

import pytest
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast

from pretok_assets.errors import BadRecord
from pretok_assets.tokenizer.chat import ChatTemplate
from pretok_assets.tokenizer.conversation import Conversation
from pretok_assets_tests.chats import reply, user
from pretok_assets_tests.pages import ROOT

pytestmark = pytest.mark.interop
TAGS = r"<[|｜][^<>\s{]*>|<[a-z_]+\|>|\[/?[A-Z_]+\]|<(?:start|end)_of_\w+>|</?(?:assistant|user)>"
NAMED = {"bos_token": "<s>", "eos_token": "</s>"}
SCHEMA = {"type": "object", "properties": {"at": {"type": "string", "description": "A town"}}}
TOOLS = [
    {"type": "function", "function": {"name": "sky", "description": "A", "parameters": SCHEMA}}
]
CALL = {
    "type": "function",
    "id": "abcdefghi",
    "function": {"name": "sky", "arguments": {"at": "Ulm"}},
}
RESULT = {"role": "tool", "name": "sky", "tool_call_id": "abcdefghi", "content": "Result"}
CASES = [
    {"messages": [user("Ask"), reply("Say")]},
    {"messages": [{"role": "system", "content": "Rule"}, *[user("Ask"), reply("Say")] * 3]},
    {"messages": [user("Ask"), reply("Say", reasoning="Muse")]},
    {"messages": [user("Ask"), reply("", tool_calls=[CALL]), RESULT, reply("Say")], "tools": TOOLS},
]
OWN_MARKS = "template has marks of its own, and both follow them"
EMPTY = r"\s*(<think>\s*)?</think>\s*"
# What TRL's mask may have beyond pretok's, and the reverse, by the name that the manual gives it.
ONLY_TRL = {
    "the line end after a turn": r"\n",
    "an empty thought": EMPTY,
    "a last EOS": r"\n?</s>",
    "a last `<|user|>`": r"<\|user\|>",
}
ONLY_PRETOK = {"reasoning": r"(<think>)?\s*Muse\s*</think>\s*"}


def by_transformers(template, case):
    """The text, and whether each of its characters is under loss."""
    alphabet = {letter: n for n, letter in enumerate(pre_tokenizers.ByteLevel.alphabet())}
    tokenizer = Tokenizer(models.BPE(alphabet, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    auto = PreTrainedTokenizerFast(tokenizer_object=tokenizer, chat_template=template, **NAMED)
    given = {"conversation": Conversation.of(case).messages, "tools": case.get("tools")}
    text = auto.apply_chat_template(**given, tokenize=False, date_string="26 Jul 2024")
    encoded = auto.apply_chat_template(
        **given, return_assistant_tokens_mask=True, date_string="26 Jul 2024"
    )
    mask = [False] * len(text)
    for (start, stop), is_on in zip(
        encoded.encodings[0].offsets, encoded["assistant_masks"], strict=True
    ):
        mask[start:stop] = [bool(is_on)] * (stop - start)
    return text, mask


def by_pretok(template, case):
    special = (*re.findall(TAGS, template), *NAMED.values())
    made = ChatTemplate(template, NAMED, special, masks=True).compose(case, 10**6)
    edges = list(zip(made.loss_at[::2], made.loss_at[1::2], strict=True))
    return made.text, [any(i <= n < j for i, j in edges) for n in range(len(made.text))]


def stretches(text, mask):
    shown = "".join(c if is_on else "\0" for c, is_on in zip(text, mask, strict=True))
    return [each for each in shown.split("\0") if each]


def differences(ours, theirs):
    """Name what each list of stretches has beyond the other. Raises if nothing explains it."""
    if theirs[-1] == "</s>" and len(theirs) > len(ours):
        theirs = [*theirs[:-2], theirs[-2] + theirs[-1]]
    for own, other in zip(ours, theirs, strict=True):
        (short, long), kinds = sorted((own, other), key=len), ONLY_TRL
        if own.removesuffix("\n") not in other:
            short, long, kinds = other.removesuffix("\n"), own, ONLY_PRETOK
        before, found, after = long.partition(short)
        assert found, (own, other)
        for extra in filter(None, (before, after)):
            (name, *_) = (n for n, pattern in kinds.items() if re.fullmatch(pattern, extra))
            yield name


def compare(stock, marked):
    """The differences in each case that the publisher's template renders whole."""
    for case in CASES:
        try:
            published = by_transformers(stock, case)
        except Exception:  # the template takes no such conversation
            continue
        try:
            text, mask = by_pretok(stock, case)
        except BadRecord as error:
            assert "leaves out" in str(error)  # noqa: PT017
            continue
        assert text.partition("Ask")[2] == published[0].partition("Ask")[2]  # after any date
        if any(published[1]):
            assert stretches(text, mask) == stretches(*published)
            yield {OWN_MARKS}
            continue
        ours, theirs = stretches(text, mask), stretches(*by_transformers(marked, case))
        assert stretches(*by_pretok(marked, case)) == theirs
        if ours[-1].endswith("</s>") and theirs[-1].endswith("<|im_end|>\n"):
            ours[-1] = ours[-1].replace("</s>", "<|im_end|>")  # TRL's OLMo 3 has another last token
        yield set(differences(ours, theirs))


def test_the_manual_has_every_difference_from_trl():
    folder = Path(os.environ["INTEROP_VENVS"]) / "trl/trl/chat_templates"
    families = defaultdict(list)
    for path in sorted(folder.glob("*_training.jinja")):
        name = path.name.removesuffix("_training.jinja")
        stock = path.with_name(f"{name}.jinja").read_text()
        cases = list(compare(stock, path.read_text()))
        kinds = [kind for kind in (*ONLY_TRL, *ONLY_PRETOK) if any(kind in case for case in cases)]
        if not cases or OWN_MARKS in cases[0]:
            kinds = [OWN_MARKS if cases else "template takes no plain text, and was not compared"]
        families[_described(kinds)].append(name)
    lines = [f"| {_listed(names)} | {described} |" for described, names in families.items()]
    manual = (ROOT / "docs/reference/masks.md").read_text()
    assert [line for line in lines if line not in manual] == [], "\n".join(lines)


def _described(kinds):
    sides = {"TRL also trains on": ONLY_TRL, "TRL masks": ONLY_PRETOK}
    found = {lead: [kind for kind in kinds if kind in side] for lead, side in sides.items()}
    parts = [f"{lead} {' and '.join(own)}." for lead, own in found.items() if own]
    return " ".join(parts).replace("|", r"\|") or f"The {kinds[0] if kinds else 'masks are equal'}."


def _listed(names):
    """A family's revisions, such as `gemma4_v3`, go by its name."""
    return ", ".join(dict.fromkeys(re.sub(r"_v\d+$", "", name) for name in names))
