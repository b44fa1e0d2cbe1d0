"""`pretok find` names the very rows in which the published files hold a text."""

import json
import shutil
from functools import partial

import pytest
from huggingface_hub import hf_hub_download
from sentencepiece import SentencePieceProcessor
from tokenizers import Tokenizer

from pretok_assets import Loader
from pretok_assets.engine import context
from pretok_assets.explore import scanning
from pretok_assets.store.sizes import Sizes
from pretok_assets_tests.tokenizer.test_tokenizers import T5
from pretok_assets_tests.toys import (
    GPT2,
    edited,
    quick_build,
    rows_of,
    spans_of,
    words,
    write_jsonl,
    write_recipe,
    write_records,
)

pytestmark = pytest.mark.usefixtures("without_checks")
CANARY = " Zebras quarrel 漢字 beneath violet lantern"
"""None of its tokens is in any other text."""
ITEM = "Which planet spins best among seven rocky worlds near distant red dwarf stars tonight"


@pytest.fixture
def find(run):
    def find(recipe, *arguments):
        result = run("find", recipe, *arguments, "--workers", 1, "--json")
        assert result.code == 0, result.err
        return json.loads(result.out)

    return find


def rows_with(folder, ids):
    return [idx for idx, row in enumerate(rows_of(folder)) if set(ids) & set(row)]


def gpt2_ids(text):
    return Tokenizer.from_pretrained(GPT2).encode(text).ids


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"pack": {"mode": "best_fit"}, "tokenize": {"tokenizer": GPT2, "bos": "<|endoftext|>"}},
        {"output": {"source_names": False}},
    ],
)
def test_the_rows_are_those_that_hold_a_token_of_it_in_each_epoch(tmp_path, find, settings):
    fill = words(30, 1, 20, 40)
    texts = [*fill, f"é {fill[0]}{CANARY} {fill[1]}{CANARY}", f"{fill[2]}{CANARY} {fill[3]}"]
    sources = [{"name": "web", "path": "data", "repeat": 2}]
    settings = {"sources": sources, "tokenize": {"tokenizer": GPT2}} | settings
    folder = quick_build(recipe := write_recipe(tmp_path, texts, **settings))
    found, canary = find(recipe, CANARY, "--batch-size", 3), set(gpt2_ids(CANARY))
    assert sorted(idx for each in found["documents"] for idx in each["rows"]) == rows_with(
        folder, canary
    )
    assert sorted(each["line"] for each in found["documents"]) == [31, 32]
    for document in found["documents"]:
        assert (document["dropped"], document["split"]) == (None, "train")
        assert [copy["copy"] for copy in document["copies"]] == [0, 1]
        assert all(len(copy["rows"]) > 1 for copy in document["copies"])
    seen = [bool(canary & set(batch["input_ids"].ravel().tolist())) for batch in Loader(folder, 3)]
    assert found["first_step"] == seen.index(True)


def test_a_tokenizer_that_does_not_spell_its_text_gives_the_same_rows(tmp_path, find):
    fill = [text.replace("z", "a") for text in words(20, 1, 30, 40)]
    texts = [*fill, f"{fill[0]} z z z z z z z z z {fill[1]}"]
    recipe = write_recipe(tmp_path, texts, tokenize={"bos": "<s>"})
    folder = quick_build(recipe)
    (document,) = find(recipe, " ".join("z" * 9))["documents"]
    assert document["rows"] == rows_with(folder, [26])


@pytest.mark.parametrize("tokenizer", [T5, "spiece.model"])
def test_a_text_is_found_as_a_normalizing_tokenizer_gave_it_to_the_model(tmp_path, find, tokenizer):
    shutil.copy(model := hf_hub_download(T5, "spiece.model"), tmp_path)
    fill = words(9, 1, 60, 60)
    texts = [*fill, f"{fill[0]}\n</s> open\nthe  \N{LATIN SMALL LIGATURE FI}nal gate {fill[1]}"]
    tokenize, pack = {"tokenizer": tokenizer, "eos": "</s>"}, {"mode": "chunk"}
    folder = quick_build(recipe := write_recipe(tmp_path, texts, tokenize=tokenize, pack=pack))
    rows = rows_with(folder, SentencePieceProcessor(model).encode("open the final gate"))
    for text in ("open the final gate", "open\nthe  \N{LATIN SMALL LIGATURE FI}nal gate"):
        found = find(recipe, text)
        assert ([each["rows"] for each in found["documents"]], found["caveats"]) == ([rows], [])
    assert find(recipe, "the fin ")["documents"] == find(recipe, "unk")["documents"] == []
    assert "may be missed" in find(recipe, "漢")["caveats"][0]


def test_a_match_at_the_end_is_not_hidden_by_one_that_only_the_tokens_spell(tmp_path, find):
    text = f"gate\t{words(1, 1, 60, 60)[0]} gate\n"
    recipe = write_recipe(tmp_path, [text], tokenize={"tokenizer": T5}, pack={"mode": "chunk"})
    ids = Tokenizer.from_pretrained(T5).encode("gate", add_special_tokens=False).ids
    rows = rows_with(quick_build(recipe), ids)
    assert [each["rows"] for each in find(recipe, "gate\n")["documents"]] == [rows]
    assert len(rows) == 2


def test_a_match_that_fim_cut_stands_for_its_whole_document(tmp_path, find):
    (text,), added = words(1, 0, 60, 60), ["<fim_prefix>", "<fim_middle>", "<fim_suffix>"]
    sources = [{"name": "web", "path": "data", "template": "{{ text | fim(1) }}"}]
    settings = {"tokenize": {"tokenizer": GPT2, "add_tokens": added}, "pack": {"mode": "best_fit"}}
    folder = quick_build(recipe := write_recipe(tmp_path, [text], sources=sources, **settings))
    found = find(recipe, text)
    assert [each["rows"] for each in found["documents"]] == [list(range(len(rows_of(folder))))]
    assert "may be too early" in found["caveats"][0]


@pytest.mark.parametrize("tokenizer", [GPT2, T5])
def test_one_match_that_fim_left_whole_hides_none_that_it_cut(tmp_path, find, tokenizer):
    texts = [f"{'z ' * 20}{text.replace('z', 'a')} {'z ' * 20}" for text in words(12, 1, 30, 30)]
    sources = [{"name": "web", "path": "data", "template": "{{ text | fim(1) }}"}]
    added = ["<fim_prefix>", "<fim_middle>", "<fim_suffix>"]
    tokenize = {"tokenizer": tokenizer, "add_tokens": added}
    recipe = write_recipe(
        tmp_path, texts, sources=sources, tokenize=tokenize, pack={"mode": "chunk"}
    )
    folder, found = quick_build(recipe), find(recipe, " ".join("z" * 20))["documents"]
    z = Tokenizer.from_pretrained(tokenizer).encode(" z", add_special_tokens=False).ids[-1]
    assert {idx for each in found for idx in each["rows"]} >= set(rows_with(folder, [z])) > set()


def test_a_text_is_found_with_its_accents_apart_and_as_json(tmp_path, find):
    texts = [*words(9), "over Ko\u0308ln", json.dumps({"code": 'say("hi")\nend', "at": "café"})]
    quick_build(recipe := write_recipe(tmp_path, texts))
    for line, text in [(10, "over K\u00f6ln"), (11, '"hi")\nend'), (11, "café")]:
        assert [each["line"] for each in find(recipe, text)["documents"]] == [line]


def test_a_continued_run_is_never_called_clean(tmp_path, find):
    texts = words(30, 1, 20, 20)
    folder = quick_build(write_recipe(tmp_path, texts, pack={"mode": "best_fit", "length": 21}))
    first, last = (texts[spans_of(folder)[n][0]["line"] - 1] for n in (0, -1))
    recipe = write_recipe(tmp_path, name="next", continue_from={"dataset": str(folder), "rows": 5})
    quick_build(recipe)
    assert find(recipe, first)["verdict"].startswith("The earlier run trained on a match.")
    assert "has not seen it" not in find(recipe, last[:20], "--batch-size", 1)["verdict"]


def test_without_file_names_a_dropped_copy_is_not_taken_for_the_kept_one(tmp_path, find):
    for name in "ab":
        write_jsonl(tmp_path / f"data/{name}.jsonl", texts := words(9, 0, 20, 20))
    settings = {"sample": {"dedup": True}, "output": {"source_names": False}}
    quick_build(recipe := write_recipe(tmp_path, pack={"mode": "chunk"}, **settings))
    found = find(recipe, texts[0])["documents"]
    assert [(d["file"], d["dropped"]) for d in found] == [
        ("a.jsonl", None),
        ("b.jsonl", "duplicate"),
    ]


def test_a_document_that_is_in_no_train_row_has_its_reason_or_its_split(tmp_path, find, run):
    fill, mark = words(20, 1, 100, 100), "q q q q q q"
    own = [f"{mark} {text}" for text in words(3, 2, 60, 60)]
    texts = [own[0], own[0], edited(own[0], 1), own[1], own[2], f"{fill[0][2:]} a b c {mark}"]
    records = [{"text": text, "keep": text != own[1]} for text in (*texts, *fill[1:])]
    write_records(tmp_path / "data/part.jsonl", records)
    write_jsonl(tmp_path / "held.jsonl", own[2:])
    sources = [{"name": "web", "path": "data", "where": "keep"}]
    sources.append({"name": "held", "path": "held.jsonl", "role": "validation"})
    settings = {"sample": {"near_dedup": 0.8}, "pack": {"mode": "truncate", "length": 80}}
    quick_build(recipe := write_recipe(tmp_path, sources=sources, **settings))
    found = find(recipe, mark)
    outcomes = {(d["source"], d["line"]): d["dropped"] or d["split"] for d in found["documents"]}
    assert outcomes.pop(("web", 5)) in ("held_out", "near_duplicate")
    assert outcomes == {
        ("web", 1): "train",
        ("web", 2): "near_duplicate",
        ("web", 3): "near_duplicate",
        ("web", 4): "filtered",
        ("web", 6): "unused",
        ("held", 1): "validation_held",
    }
    printed = run("find", recipe, mark, "--batch-size", 1, "--workers", 1).out
    assert "dropped as filtered: does not meet keep" in printed
    assert f"in step {found['first_row']}." in printed.splitlines()[-1]
    assert find(recipe, "no such text")["documents"] == []


def test_items_are_found_by_the_rule_of_decontaminate_in_their_own_rows(tmp_path, find):
    fill = words(12, 1, 100, 100)
    leak, half = f" {ITEM.upper()}", " ".join(ITEM.split()[:6]).lower()
    texts = [
        *fill,
        f"{fill[0]}{leak.rpartition(' ')[0]} {fill[1]}{leak} {fill[2]}",
        f"{fill[3]} {half}",
    ]
    recipe = write_recipe(tmp_path, texts, tokenize={"tokenizer": GPT2}, pack={"mode": "chunk"})
    folder = quick_build(recipe)
    quiz = write_records(tmp_path / "quiz.jsonl", [{"q": "too short"}, {"q": ITEM}])
    found = find(recipe, "--items", quiz, "--field", "q")
    (document,) = found["documents"]
    assert (document["line"], document["item"]) == (13, "quiz.jsonl, line 2")
    assert document["rows"] == rows_with(folder, gpt2_ids(leak))
    assert found["caveats"] == ["1 of the 2 items are long enough to look for."]


def test_each_item_of_one_document_is_one_match_even_without_spaces(tmp_path, find, monkeypatch):
    monkeypatch.setattr(scanning, "MAX_MATCHES", 40)  # fewer than their n-grams
    items = ["".join(chr(0x4E00 + n * 30 + i) for i in range(30)) for n in range(2)]
    text = "龍" * 90 + items[0] + "龍" * 90 + items[1] + "龍" * 90
    recipe = write_recipe(tmp_path, [text], tokenize={"tokenizer": GPT2}, pack={"mode": "chunk"})
    spans = spans_of(quick_build(recipe))
    found = find(recipe, "--items", write_jsonl(tmp_path / "quiz.jsonl", items))["documents"]
    for each, item in zip(sorted(found, key=lambda each: each["item"]), items, strict=True):
        start = len(gpt2_ids(text.partition(item)[0]))
        chunks = {offset // 8 * 8 for offset in range(start, start + len(gpt2_ids(item)))}
        assert each["rows"] == [
            idx for idx, (span,) in enumerate(spans) if span["offset"] in chunks
        ]


def test_workers_find_the_same_across_many_blocks(tmp_path, run, monkeypatch):
    texts = words(40, 1, 5, 30)
    sizes = Sizes(block_documents=2, batch_documents=2)
    monkeypatch.setattr(context, "RunOptions", partial(context.RunOptions, sizes=sizes))
    recipe = write_recipe(tmp_path, texts, pack={"mode": "best_fit"})
    folder = quick_build(recipe, sizes=sizes)
    found = json.loads(run("find", recipe, "z", "--workers", 2, "--json").out)["documents"]
    assert {d["line"] for d in found} == {n for n, text in enumerate(texts, 1) if "z" in text}
    assert sorted({idx for each in found for idx in each["rows"]}) == rows_with(folder, [26])
    assert len(spans_of(folder)) > len(rows_with(folder, [26]))


def test_what_cannot_be_answered_is_refused(tmp_path, run, monkeypatch):
    recipe = write_recipe(tmp_path, words(30))
    assert "Run `pretok build`" in run("find", recipe, "a", "--workers", 1).err
    quick_build(recipe)
    assert run("find", recipe, "").code == run("find", recipe, "a", "--items", recipe).code == 2
    short = write_jsonl(tmp_path / "short.jsonl", ["a b c"])
    assert "no item has the 8 words" in run("find", recipe, "--items", short, "--workers", 1).err
    monkeypatch.setattr(scanning, "MAX_MATCHES", 3)
    assert "more than 3 matches" in run("find", recipe, " ", "--workers", 1).err
    write_recipe(tmp_path, pack={"length": 9})
    assert "is missing or stale" in run("find", recipe, "a", "--workers", 1).err
