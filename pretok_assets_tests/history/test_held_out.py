"""Validation sets hold still, and a build says when one did not."""

import re

import pytest
import yaml

from pretok_assets_tests.plain.runs import held_out_in, texts_in
from pretok_assets_tests.toys import (
    ROOMY,
    TINY,
    Watcher,
    edited,
    manifest_of,
    published,
    quick_build,
    rows_of,
    spans_of,
    words,
    write_jsonl,
    write_recipe,
    write_records,
)

TEXTS = words(200, shortest=6)
SPLIT = {"validation_documents": 12}


@pytest.mark.parametrize(
    "settings",
    [
        {"sample": {"fraction": 0.1}},
        {"sample": {"fraction": 0.3, "dedup": True, "near_dedup": 0.8}, "seed": 5},
        {"sources": [{"name": "web", "path": "data", "repeat": 0.2}]},
    ],
)
def test_a_sample_has_the_validation_rows_of_the_whole_and_passes_every_check(tmp_path, settings):
    whole = quick_build(write_recipe(tmp_path, TEXTS, name="whole", split=SPLIT))
    sample = quick_build(write_recipe(tmp_path, split=SPLIT, **settings))
    assert sorted(rows_of(sample, "validation_web")) == sorted(rows_of(whole, "validation_web"))
    assert not texts_in(sample) & texts_in(whole, "validation_web")


@pytest.mark.usefixtures("without_checks")
def test_texts_kept_for_validation_change_nothing_of_the_sample_in_train(tmp_path):
    long = words(60, shortest=60, longest=70)
    write_jsonl(tmp_path / "first/copies.jsonl", [*long, *(edited(text, 1) for text in long)])
    sources = [{"name": "first", "path": "first", "repeat": 0.3}, {"name": "web", "path": "data"}]
    settings = {"sources": sources, "pack": {"mode": "chunk", "length": 80}}
    settings["sample"] = {"dedup": True, "near_dedup": 0.8}
    plain = quick_build(write_recipe(tmp_path, long, name="plain", **settings))
    recipe = write_recipe(tmp_path, split={"validation_documents": 1}, **settings)
    tiny, roomy = (quick_build(recipe, tmp_path / str(id(s)), sizes=s) for s in (TINY, ROOMY))
    assert published(tiny) == published(roomy)
    assert len(texts_in(plain) - texts_in(tiny)) == 2
    assert texts_in(tiny) < texts_in(plain)


@pytest.mark.usefixtures("without_checks")
def test_another_size_of_set_encodes_only_what_is_kept_for_it(tmp_path):
    for documents in (3, 4):
        split, watcher = {"validation_documents": documents}, Watcher()
        recipe = write_recipe(
            tmp_path, None if documents > 3 else TEXTS, sample={"fraction": 0.5}, split=split
        )
        quick_build(recipe, watcher=watcher)
        assert watcher.stage_tasks["tokenized"] == (2 if documents == 3 else 1)


@pytest.mark.usefixtures("without_checks")
def test_conversations_are_held_out_alike_under_any_chat_template(tmp_path):
    chats = [{"id": n, "messages": [{"role": "user", "content": t}]} for n, t in enumerate(TEXTS)]
    write_records(tmp_path / "chats/chats.jsonl", chats)
    chosen = []
    for mark in "ab":
        recipe = write_recipe(
            tmp_path,
            name=mark,
            sources=[{"name": "web", "path": "chats", "chat": "messages"}],
            tokenize={"tokenizer": mark},
            pack={"mode": "best_fit", "length": 32},
            split=SPLIT,
        )
        (tmp_path / mark).mkdir()
        (tmp_path / mark / "tokenizer.json").write_bytes((tmp_path / "toy.json").read_bytes())
        (tmp_path / mark / "tokenizer_config.json").write_text("{}")
        (tmp_path / mark / "chat_template.jinja").write_text(mark + " {{ messages[0].content }}")
        rows = spans_of(quick_build(recipe), "validation_web")
        chosen.append({span["id"] for spans in rows for span in spans})
    assert chosen[0] == chosen[1]
    assert len(chosen[0]) == 12


@pytest.mark.usefixtures("without_checks")
def test_a_rebuild_that_trains_on_held_out_text_gives_the_line_that_mends_it(tmp_path):
    settings = {"split": SPLIT, "keep_versions": 1}
    folder = quick_build(write_recipe(tmp_path, TEXTS, **settings))
    held, rows = held_out_in(folder)["validation_web"], rows_of(folder, "validation_web")
    quick_build(write_recipe(tmp_path, seed=1, **settings), watcher=(quiet := Watcher()))
    assert not [note for note in quiet.notes if "Warning" in note]

    previous = manifest_of(folder)["build"]
    write_jsonl(tmp_path / "data/new.jsonl", words(200, seed=1, shortest=6))
    quick_build(write_recipe(tmp_path, **settings), sizes=TINY, watcher=(watcher := Watcher()))
    (note,) = watcher.notes
    assert re.match(
        f"Warning: train now has {len(held & texts_in(folder))} texts .*{previous}", note
    )

    quick_build(write_recipe(tmp_path, **settings, **yaml.safe_load(note.splitlines()[-1])))
    assert rows_of(folder, "validation_web") == rows
    assert not held & texts_in(folder)
