"""The trainers' own readers get from an export what went into it. Run by `make test-interop`."""

import json
import textwrap
from pathlib import Path
from types import SimpleNamespace

import pytest
from tokenizers import Tokenizer, models

from pretok_assets_tests import chats, toys
from pretok_assets_tests.interop.environments import run_in
from pretok_assets_tests.publish.test_export_layouts import (
    MIXED,
    MIXED_TEXTS,
    PHASED,
    megatron_documents,
    naive_documents,
    run_export,
)
from pretok_assets_tests.publish.test_export_s3 import copy_as_printed

pytestmark = pytest.mark.interop
SPLITS = ("train", "test")


@pytest.fixture(scope="module")
def builds(tmp_path_factory):
    """One corpus in each width of token: `z` is id 26, 300 or 70000."""
    made = []
    for z in (26, 300, 70000):
        folder = tmp_path_factory.mktemp(f"z{z}")
        toys.write_tokenizer(folder / "toy.json", more_words={"z": z})
        recipe = toys.write_recipe(folder, MIXED_TEXTS, **MIXED)
        documents = {
            split: [[z if id_ == 26 else id_ for id_ in ids] for ids in listed]
            for split, listed in naive_documents(recipe, MIXED_TEXTS).items()
        }
        dataset = toys.quick_build(recipe, sizes=toys.TINY)
        made.append(SimpleNamespace(recipe=recipe, dataset=dataset, documents=documents))
    return made


@pytest.fixture
def read(builds, tmp_path):
    """Pairs each build with what the reader found, in a process of the readers' environment."""

    def run(reader, builds=builds, sizes=toys.TINY):
        folders = [build.dataset for build in builds]
        if reader != "streaming":
            folders = [tmp_path / str(number) for number in range(len(builds))]
            for build, folder in zip(builds, folders, strict=True):
                run_export(build.recipe, reader.partition("_")[0], folder, sizes=sizes)
        result, script = tmp_path / "result.json", Path(__file__).with_name("readers.py")
        run_in("readers", script, reader, result, *folders, folder=tmp_path)
        return zip(builds, json.loads(result.read_text()), strict=True)

    return run


def test_megatron_core_reads_the_documents_and_blends_them_past_one_epoch(read):
    for build, found in read("megatron"):
        assert {split: found[split] for split in SPLITS} == build.documents
        seen = {id_ for sample in found["samples"] for id_ in sample}
        assert seen == {id_ for ids in build.documents["train"] for id_ in ids}


def test_megatron_core_reads_an_export_on_s3_as_the_printed_lines_say(builds, tmp_path, s3_prefix):
    done = run_export(builds[0].recipe, "megatron", s3_prefix, sizes=toys.TINY)
    copy, script = copy_as_printed(done, tmp_path), Path(__file__).with_name("readers.py")
    run_in("readers", script, "megatron", "result.json", copy, folder=tmp_path)
    (found,) = json.loads((tmp_path / "result.json").read_text())
    assert {split: found[split] for split in SPLITS} == builds[0].documents
    assert len(found["samples"]) == 1000


def test_megatron_core_takes_nothing_from_the_cache_of_an_earlier_export(read, tmp_path):
    for texts in (toys.words(80), ["a " * n for n in range(1, 30)]):
        recipe = toys.write_recipe(tmp_path / "corpus", texts, split={"test_fraction": 0.2})
        build = SimpleNamespace(recipe=recipe, dataset=toys.quick_build(recipe))
        ((_, found),) = read("megatron", [build], None)
    assert {id_ for sample in found["samples"] for id_ in sample} == {1, toys.EOS}


def test_megatron_core_sees_each_phase_once_and_validates_on_no_test_text(read, tmp_path):
    words = {chr(0x4E00 + n): 30 + n for n in range(12_000)}
    tokenizer = Tokenizer(models.BPE(words | {"<|endoftext|>": toys.EOS}, []))
    tokenizer.add_special_tokens(["<|endoftext|>"])
    tokenizer.save(str(tmp_path / "toy.json"))
    texts = textwrap.wrap("".join(words), 15)  # so no token but EOS occurs twice
    mix = [
        {"name": name, "tokens": tokens, "weights": {"web": 1}}
        for name, tokens in (("warm", 1608), ("main", 6000), ("anneal", 2416))
    ]
    split = {"validation_documents": 20, "test_fraction": 0.05}
    recipe = toys.write_recipe(tmp_path, texts, mix=mix, split=split)
    build = SimpleNamespace(recipe=recipe, dataset=toys.quick_build(recipe, sizes=toys.IN_PARTS))

    def ids(rows):
        return [id_ for row in rows for id_ in row if id_ != toys.EOS]

    def exported(folder):
        return set(ids(megatron_documents(tmp_path / "0" / folder)))

    ((_, found),) = read("megatron_run", [build], toys.IN_PARTS)
    rows = toys.rows_of(build.dataset)
    for phase, (train, valid, test) in zip(
        toys.manifest_of(build.dataset)["phases"], found, strict=True
    ):
        own, seen = set(ids(rows[phase["first_idx"] :][: phase["rows"]])), ids(train)
        assert set(seen) <= own
        assert len(seen) - len(set(seen)) <= 2 * 8  # a sample for each of the two files
        assert len(own - set(seen)) < 4 * 8 + 2 * 8  # and what does not fill an iteration
        assert set(ids(valid)) <= exported("validation_web")
        assert len(ids(valid)) == len(set(ids(valid))) >= 20 * 15 - 2 * 8
        assert set(ids(test)) <= exported("test")


def test_datatrove_reads_the_rows_and_restarts_positions_at_each_document(read):
    for build, found in read("nanotron"):
        for split in SPLITS:
            spans = toys.spans_of(build.dataset, split)
            positions = [[n for span in row for n in range(span["length"])] for row in spans]
            assert [row["input_ids"] for row in found[split]] == toys.rows_of(build.dataset, split)
            assert [row["positions"] for row in found[split]] == positions


def test_olmo_core_finds_the_documents_by_eos_and_by_the_table(read):
    for build, found in read("olmo"):
        for split, documents in build.documents.items():
            assert found[split] == {
                "by_eos": documents,
                "by_table": documents,
                "first": [id_ for ids in documents for id_ in ids][:8],
                "assumes_the_dtype": True,
            }


@pytest.mark.parametrize("reader", ["datasets", "streaming"])
def test_datasets_3_1_opens_the_export_and_streams_the_parquet_files(read, reader):
    for build, found in read(reader):
        for split in SPLITS:
            rows = enumerate(toys.rows_of(build.dataset, split))
            assert found[split] == [{"input_ids": ids, "idx": idx} for idx, ids in rows]


def test_the_readers_take_each_phase_of_a_mix_in_turn(read, tmp_path):
    recipe = toys.write_recipe(tmp_path / "mix", toys.words(50), **PHASED)
    build = SimpleNamespace(recipe=recipe, dataset=toys.quick_build(recipe, sizes=toys.TINY))
    rows = toys.rows_of(build.dataset)
    ((_, found),) = read("datasets", [build])
    assert [row["input_ids"] for row in found["train"]] == rows
    for reader in ("olmo_phases", "nanotron_phases"):
        ((_, found),) = read(reader, [build])
        expected = [[id_ for row in own for id_ in row] for own in (rows[:50], rows[50:])]
        assert list(map(sorted, found)) == list(map(sorted, expected)), reader


def test_olmo_core_and_datasets_train_on_the_replies_of_whole_conversations(read, tmp_path):
    recipe = chats.write_chat_recipe(tmp_path / "talk", list(chats.conversations(60)))
    build = SimpleNamespace(recipe=recipe, dataset=toys.quick_build(recipe))
    ((_, instances),) = read("olmo_masks", [build], None)
    packed = [str([*zip(ids[1:], shifted, strict=False)]) for ids, shifted in instances]
    for _, ids, labels in chats.labelled(build.dataset):
        assert any(str([*zip(ids, labels, strict=True)][1:])[1:-1] in each for each in packed)
    labels = toys.rows_of(build.dataset, column="labels")
    assert sum(i >= 0 for _, row in instances for i in row) == sum(
        i >= 0 for r in labels for i in r
    )
    ((_, found),) = read("datasets", [build], None)
    assert [row["labels"] for row in found["train"]] == labels
