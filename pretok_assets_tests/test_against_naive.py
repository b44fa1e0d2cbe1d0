"""The pipeline gives the naive version's rows, in order, and healthy data passes every check."""

from contextlib import nullcontext
from dataclasses import replace

import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import Tokenizer

from pretok_assets import PretokError, Recipe, verify
from pretok_assets_tests import naive
from pretok_assets_tests.toys import (
    BOS,
    EOS,
    PAD,
    ROOMY,
    TINY,
    Watcher,
    checks_left_out,
    files_of,
    manifest_of,
    quick_build,
    words,
    write_jsonl,
    write_recipe,
    write_tokenizer,
)

EOS_TEXT = "<|endoftext|>"
AWKWARD = ["", " ", "a b", "a b", f"c {EOS_TEXT} d", EOS_TEXT, "<s> e <pad>", "z " * 40, "1984"]
COLUMNS = ["attention_mask", "labels", "position_ids", "segment_ids"]
SIZES = [ROOMY, ROOMY, ROOMY, replace(TINY, range_documents=20)]
"""They give the same rows. The last has many more tasks, and so takes much longer."""

texts = st.builds(
    lambda count, seed, odd: words(count, seed, longest=12) + odd,
    st.sampled_from([12, 25, 3, 0]),
    st.integers(0, 3),  # few seeds, so that files repeat each other's texts
    st.lists(st.sampled_from(AWKWARD), max_size=4),
)
files = st.dictionaries(st.sampled_from(["x", "y", "deep/z"]), texts, min_size=1)


@st.composite
def cases(draw, mode):
    def pick(*options):
        return draw(st.sampled_from(options))

    corpus = draw(st.dictionaries(st.sampled_from(["web", "code"]), files, min_size=1))
    sizing = pick({"rows_per_file": 7}, {"files": 3}, {}, {"train_rows": 5, "rows_per_file": 2})
    settings = {
        "seed": draw(st.integers(0, 2**64 - 1)),
        "shards": pick(2, 1, 5),
        "sources": [{"name": n, "path": n, "repeat": pick(1, 0.5, 2.5)} for n in corpus],
        "sample": {"fraction": pick(1, 0.7), "dedup": pick(False, True)},
        "tokenize": {
            "eos": pick("auto", "none"),
            "bos": pick("auto", "none", EOS_TEXT),
            "min_tokens": pick(1, 4),
            "special_tokens_in_text": pick("text", "token"),
        },
        "pack": {"length": pick(5, 1, 9), "mode": mode, "pad": pick("auto", EOS_TEXT)},
        "split": {"test_fraction": pick(0, 0.3), "by": pick("document", "row")},
        "output": {"columns": draw(st.lists(st.sampled_from(COLUMNS), unique=True)), **sizing},
    }
    return corpus, settings, pick(None, "<s> $A", f"<s> $A {EOS_TEXT}"), pick(*SIZES)


@st.composite
def mixed_cases(draw, mode):
    def pick(*options):
        return draw(st.sampled_from(options))

    corpus, chosen, *rest = draw(cases(mode))
    for seed, contents in enumerate(corpus.values()):
        contents["more"] = words(30, seed, longest=12)
    weights = st.fixed_dictionaries({name: st.sampled_from([1, 2.5, 0.01]) for name in corpus})
    phases = draw(st.lists(st.tuples(st.sampled_from([100, 333, 7]), weights), max_size=3))
    chosen["mix"] = [
        {"name": f"p{n}", "tokens": t, "weights": w} for n, (t, w) in enumerate(phases)
    ]
    chosen["split"] |= {"validation_documents": pick(0, 3, 1000)}
    if phases:
        chosen["sources"] = [{"name": n, "path": n, "max_epochs": pick(9, 2.5)} for n in corpus]
        chosen["split"] |= {"by": "document", "seed": pick(None, 5)}
        chosen["output"].pop("train_rows", None)
    if pick(False, True) or not phases:
        corpus["my-set"] = draw(files) | {"own": words(3, 9, shortest=9)}
        chosen["sources"].insert(
            pick(0, 2), {"name": "my-set", "path": "my-set", "role": "validation"}
        )
    return corpus, chosen, *rest


MODES = ["concat", "chunk", "truncate", "best_fit"]


@pytest.mark.parametrize("mode", MODES)
@settings(max_examples=20)
@given(data=st.data())
def test_pipeline_matches_the_naive_version(tmp_path_factory, mode, data):
    compare(tmp_path_factory.mktemp("case"), *data.draw(cases(mode)))


@pytest.mark.parametrize("mode", MODES)
@settings(max_examples=10)
@given(data=st.data())
def test_mixes_and_validation_sets_match_the_naive_version(tmp_path_factory, mode, data):
    compare(tmp_path_factory.mktemp("case"), *data.draw(mixed_cases(mode)))


@pytest.mark.slow
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("kind", [cases, mixed_cases], ids=["plain", "mixed"])
@settings(max_examples=7)
@given(data=st.data())
def test_healthy_data_passes_every_check(tmp_path_factory, kind, mode, data):
    compare(tmp_path_factory.mktemp("case"), *data.draw(kind(mode)), is_checked=True)


def compare(folder, corpus, chosen, template, sizes, *, is_checked=False):
    tokenizer = Tokenizer.from_file(str(write_tokenizer(folder / "toy.json", template)))
    for source, contents in corpus.items():
        for stem, documents in contents.items():
            write_jsonl(folder / source / f"{stem}.jsonl", documents)
    path = write_recipe(folder, **chosen)
    recipe = Recipe.load(path)

    tokenizer.encode_special_tokens = recipe.tokenize.special_tokens_in_text == "text"
    bos = {"auto": [BOS] if template else [], "none": [], EOS_TEXT: [EOS]}[recipe.tokenize.bos]
    eos = [EOS] if recipe.tokenize.eos == "auto" else []

    def encode(text):
        return bos + tokenizer.encode(text, add_special_tokens=False).ids + eos

    try:
        splits = naive.rows_by_split(recipe, corpus, encode, TINY.geometry)
    except naive.TooLittleTextError:
        with pytest.raises(PretokError, match=r"The mix needs|validation_\w+ has .* too few"):
            quick_build(path, sizes=sizes)
        return
    expected = naive.publish(recipe, splits, PAD if recipe.pack.pad == "auto" else EOS)

    enough = max(recipe.output.train_rows or 1, recipe.output.files or 1)
    if len(expected["train"]) < enough or (recipe.split.test_fraction and not expected["test"]):
        too_few = "too few for one row|asks for|takes all|test_not_empty"
        with pytest.raises(PretokError, match=too_few):
            quick_build(path, sizes=sizes)
        return
    with nullcontext() if is_checked else checks_left_out():
        built = quick_build(path, sizes=sizes, watcher=(watcher := Watcher()))
    assert watcher.notes == []  # or else the reference engine stepped in for the one that users get
    names = ["input_ids", "idx", *recipe.output.columns, *["attention_mask"] * recipe.pack.pads]
    for split, rows in expected.items():
        found = [row for file in files_of(built, split) for row in pq.read_table(file).to_pylist()]
        assert found == [{name: row[name] for name in names} for row in rows]
        tokens = sum(sum(row["attention_mask"]) for row in rows)
        assert manifest_of(built)["ledger"]["tokens"].get(split, 0) == tokens
    if is_checked:
        verify(built, workers=1)
