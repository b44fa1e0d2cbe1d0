"""`loss: assistant`, from the records to the labels that a trainer gets."""

import json
import re
from collections import Counter

import numpy as np
import pytest
from transformers import AutoTokenizer

from pretok_assets import Loader, PretokError, Recipe
from pretok_assets_tests import chats
from pretok_assets_tests.chats import CHATML, conversations, labelled, reply, under_loss, user
from pretok_assets_tests.publish.test_export_layouts import run_export
from pretok_assets_tests.toys import (
    ROOMY,
    SMOL,
    TINY,
    manifest_of,
    published,
    quick_build,
    report_of,
    rows_of,
    spans_of,
    sql,
    write_jsonl,
    write_recipe,
)

RECORDS = list(conversations(60))
LONG = {"id": "long", "messages": [user(), reply("rises " * 300)]}
PROSE = [{"name": "prose", "path": "prose.jsonl"}]
MIX = [{"name": name, "tokens": 6000, "weights": {"talk": 2, "prose": 1}} for name in "ab"]


def with_prose(folder, records=(*RECORDS, LONG), **settings):
    write_jsonl(folder / "prose.jsonl", chats.texts(40, longest=200))
    return chats.write_chat_recipe(folder, records, more=PROSE, **settings)


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    recipe = with_prose(tmp_path_factory.mktemp("mixed"), mix=MIX, split={"test_fraction": 0.1})
    return recipe, quick_build(recipe, sizes=ROOMY)


def test_only_replies_are_under_loss_no_conversation_is_cut_and_prose_is_whole(mixed):
    tokenizer, seen = chats.tokenizer_of(mixed[1]), Counter()
    for split in ("train", "test"):
        for span, ids, labels in labelled(mixed[1], split):
            seen[span["source"], span["length"] == span["document_tokens"]] += 1
            if span["source"] == "prose":
                assert labels == ids
            else:
                assert under_loss(tokenizer, labels) == RECORDS[int(span["id"])]["trained"]
    assert seen.keys() == {("talk", True), ("prose", True), ("prose", False)}
    for phase in manifest_of(mixed[1])["phases"]:
        assert phase["sources"]["prose"]["tokens"] == 2000
        assert 0 < abs(phase["sources"]["talk"]["tokens"] - 4000) < 256


def test_a_conversation_longer_than_a_row_is_dropped_and_named(mixed):
    manifest = manifest_of(mixed[1])
    assert manifest["ledger"]["sources"]["talk"]["documents"]["too_long"] == 1
    assert sql(mixed[0], "SELECT id, reason FROM dropped", sizes=ROOMY) == [("long", "too_long")]
    assert "too_long_share" in [c["name"] for c in manifest["checks"] if not c["passed"]]


def test_the_card_the_report_and_the_plan_give_the_tokens_under_loss(mixed, run):
    (recipe, dataset), trained = mixed, Counter()
    for span, _, labels in labelled(dataset):
        trained[span["source"]] += sum(label != -100 for label in labels)
    card = (dataset / "README.md").read_text()
    planned = json.loads(run("plan", recipe, "--json").out)
    for name, tokens in trained.items():
        assert re.search(rf"\| {name} \| [\d,]+ \| {tokens:,} \|", card)
        assert f">{tokens:,}<" in report_of(dataset).partition('id="loss"')[2]
        assert planned["tokens_under_loss"][name] == pytest.approx(tokens, rel=0.05)
    assert f"{trained.total():,} under loss" in report_of(dataset)
    assert re.search(r"<mark>[^<>]+&lt;\|im_end\|&gt;</mark>", report_of(dataset))
    assert "embedding needs at least 332 rows" in card
    assert "1 of the 61 conversations sampled are longer than a row" in str(planned["warnings"])


def test_trace_shows_the_mask_and_the_loader_and_verify_carry_it(mixed, run):
    dataset = mixed[1]
    idx, span = next(
        (n, s) for n, spans in enumerate(spans_of(dataset)) for s in spans if s["source"] == "talk"
    )
    shown = run("trace", dataset, "--idx", idx).out
    assert all(f"⟦{text}⟧" in shown for text in RECORDS[int(span["id"])]["trained"])
    labels = [row for batch in Loader(dataset, 1) for row in batch["labels"].tolist()]
    assert labels == rows_of(dataset, column="labels")
    verified = run("verify", dataset, "--workers", 1, "--json")
    assert (verified.code, "loss_masks" in verified.out) == (0, True)


def test_olmo_gets_a_mask_for_each_token_and_other_formats_refuse(mixed, tmp_path):
    (recipe, dataset), found = mixed, Counter()
    done = run_export(recipe, "olmo", tmp_path / "olmo", sizes=ROOMY)
    folder = tmp_path / "olmo"
    assert {str(p.relative_to(folder)) for p in folder.rglob("*.npy")} <= set(done.files)
    for path in folder.glob("train/*/*.npy"):
        mask = np.fromfile(path.parent / f"masks/labels_mask_part_{path.name}", bool)
        found.update(np.fromfile(path, np.uint16)[mask].tolist())
    assert found == Counter(i for row in rows_of(dataset, column="labels") for i in row if i >= 0)
    for name in ("llmc", "megatron", "nanogpt", "nanotron"):
        with pytest.raises(
            PretokError, match=r"loss mask of talk\.\nExport as `datasets` or `olmo`"
        ):
            run_export(recipe, name, tmp_path / name)


def test_the_masks_do_not_depend_on_how_the_work_is_divided(mixed, tmp_path, without_checks):
    assert published(quick_build(mixed[0], tmp_path, sizes=TINY)) == published(mixed[1])


def test_the_same_ids_without_the_mask_are_another_build(tmp_path, without_checks):
    builds = []
    for loss in ("assistant", "all"):
        settings = {"talk": {"loss": loss}, "output": {"columns": ["labels"]}}
        dataset = quick_build(chats.write_chat_recipe(tmp_path, RECORDS[:9], **settings))
        builds.append((manifest_of(dataset)["build"], rows_of(dataset)))
    assert builds[0][0] != builds[1][0]
    assert builds[0][1] == builds[1][1]


MARKED = """{{ bos_token if messages[0].content < '5' }}{% for m in messages %}
<|im_start|>{{ m.role }}: {% if m.role == 'assistant' %}{% generation %}{{ m.content }}<|im_end|>
{% endgeneration %}{% else %}{{ m.content }}{{ eos_token }}{% endif %}{% endfor %}"""


@pytest.mark.parametrize(
    "tokenizer",
    [{}, {"bos": True}, {"style": "spaces"}, SMOL],
    ids=["plain", "bos", "spaces", "hub"],
)
def test_the_shipped_tokenizer_gives_the_ids_and_the_mask_in_transformers(tmp_path, tokenizer):
    """The accents are not composed, so a normalizer changes the length of some conversations."""
    records = [r for r in RECORDS[:30] if "tools" not in r]
    records += [{"id": "nfd", "messages": [user("Ko\u0308ln \u0958"), reply("e\u0301te\u0301")]}]
    if tokenizer != SMOL:
        chats.write_tokenizer(tmp_path / "toy.json", **tokenizer)
    write_jsonl(tmp_path / "prose.jsonl", ["a"])
    settings = {"tokenize": {"tokenizer": SMOL}} if tokenizer == SMOL else {}
    dataset = quick_build(
        chats.write_chat_recipe(tmp_path, records, MARKED, more=PROSE, **settings)
    )
    auto = AutoTokenizer.from_pretrained(next(dataset.glob("data/*/tokenizer")))
    found = {s["id"]: both for s, *both in labelled(dataset) if s["source"] == "talk"}
    for record in records:
        theirs = auto.apply_chat_template(record["messages"], return_assistant_tokens_mask=True)
        pairs = zip(theirs["input_ids"], theirs["assistant_masks"], strict=True)
        ids, labels = theirs["input_ids"], [id_ if is_on else -100 for id_, is_on in pairs]
        if tokenizer == {"bos": True} and ids[0] != 1:
            ids, labels = [1, *ids], [-100, *labels]
        if tokenizer != SMOL:  # whose EOS ends a turn
            ids, labels = [*ids, 0], [*labels, -100]
        assert found[record["id"]] == [ids, labels]


def test_the_eos_that_is_added_ends_a_reply_that_nothing_else_does(tmp_path):
    template = "{% for m in messages %}<|im_start|>{{ m.role }}:{{ m.content }}{% endfor %}"
    messages = [user("Q"), reply("Köln"), user("R"), reply("日本語")]
    dataset = quick_build(chats.write_chat_recipe(tmp_path, [{"messages": messages}], template))
    ((_, _, labels),) = labelled(dataset)
    trained = under_loss(chats.tokenizer_of(dataset), labels)
    assert trained == ["Köln<|im_start|>", "日本語<|endoftext|>"]


def test_reasoning_tags_may_be_added_and_equal_texts_may_have_other_masks(tmp_path):
    template = CHATML.replace("{{ m.content }}", "{{ m.content.split('</think>')[-1] }}")
    records = [{"messages": [user(), reply(text)]} for text in ("A", "<think></think>A")]
    tokens = {"add_tokens": [*chats.TOKENS, "<think>", "</think>"]}
    dataset = quick_build(chats.write_chat_recipe(tmp_path, records, template, tokenize=tokens))
    tokenizer = chats.tokenizer_of(dataset)
    found = {span["line"]: under_loss(tokenizer, labels) for span, _, labels in labelled(dataset)}
    assert found == {1: ["A<|im_end|>"], 2: ["<think>\n\n</think>\n\nA<|im_end|>"]}


def test_a_continuation_may_change_the_template_and_tokens_that_it_brought(
    tmp_path, without_checks
):
    first = write_recipe(tmp_path, chats.texts(30))
    chats.write_tokenizer(tmp_path / "toy.json")
    settings = {"continue_from": {"dataset": str(quick_build(first, tmp_path / "first"))}}
    quick_build(chats.write_chat_recipe(tmp_path, RECORDS[:3], **settings))
    settings["tokenize"] = {"add_tokens": chats.TOKENS[::-1]}
    dataset = quick_build(chats.write_chat_recipe(tmp_path, RECORDS[:3], "Hi" + CHATML, **settings))
    assert chats.tokenizer_of(dataset).decode(rows_of(dataset)[0]).startswith("Hi")


def test_a_run_goes_on_with_more_tokens_and_takes_no_half_seen_conversation(tmp_path):
    earlier = {"talk": {"loss": "all"}, "pack": {"mode": "concat", "length": 64}}
    first = quick_build(chats.write_chat_recipe(tmp_path, RECORDS, **earlier), tmp_path / "first")
    seen = {span["id"] for spans in spans_of(first)[:30] for span in spans}
    settings = {"continue_from": {"dataset": str(first), "rows": 30}}
    tokens = {"add_tokens": [*chats.TOKENS, "<new>"]}
    dataset = quick_build(chats.write_chat_recipe(tmp_path, RECORDS, tokenize=tokens, **settings))
    found = [span["id"] for span, *_ in labelled(dataset)]
    assert sorted(found) == sorted({record["id"] for record in RECORDS} - seen)
    with pytest.raises(PretokError, match="has talk with another template"):
        quick_build(
            chats.write_chat_recipe(tmp_path, RECORDS, "Hi" + CHATML, tokenize=tokens, **settings)
        )
    tokens = {"add_tokens": ["<new>", *chats.TOKENS]}
    with pytest.raises(PretokError, match="only with the same ids"):
        quick_build(chats.write_chat_recipe(tmp_path, RECORDS, tokenize=tokens, **settings))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (
            {"pack": {"mode": "concat"}},
            r"would cut the conversations of talk.*`pack.mode: best_fit`",
        ),
        ({"talk": {"chat": None}}, "`loss: assistant` only with `chat`"),
        ({"tokenize": {"add_tokens": ["<a>", "<a>"]}}, "<a> is used twice"),
        ({"tokenize": {"add_tokens": ["sun", "a"]}}, "'a' would get the id .* not after the last"),
        ({"tokenize": {"chat_template": "no.jinja"}}, "chat_template: cannot read it"),
        (
            {"tokenize": {"add_tokens": []}},
            r"line 1 cannot have `loss: assistant`(.|\n)*add_tokens",
        ),
        ({"mix": [{"name": "a", "tokens": 9, "weights": {"talk": 1}}]}, "phase a has no room"),
    ],
)
def test_what_cannot_be_masked_is_refused(tmp_path, without_checks, settings, message):
    with pytest.raises(PretokError, match=message):
        quick_build(chats.write_chat_recipe(tmp_path, RECORDS[:3], **settings))


def test_a_template_is_found_from_the_recipe_that_names_it_and_may_have_a_bom(tmp_path, run):
    base = chats.write_chat_recipe(tmp_path / "base", RECORDS[:3])
    windows = "\ufeff" + CHATML.replace("\n", "\r\n")
    (tmp_path / "variant.yaml").write_text("extends: base/recipe.yaml\nname: variant")
    assert Recipe.load(tmp_path / "variant.yaml").tokenize.chat_template == "base/chat.jinja"
    plain = run("plan", base, "--json").out
    (base.parent / "chat.jinja").write_bytes(windows.encode())
    assert run("plan", tmp_path / "variant.yaml", "--json").out == plain
