"""The layouts of llm.c and nanoGPT, held to bytes worked out by hand and to the naive job."""

import glob
import json
import shlex
from pathlib import Path

import numpy as np
import pytest

from pretok_assets.errors import RecipeError
from pretok_assets.publish.export import llmc
from pretok_assets_tests import toys
from pretok_assets_tests.publish.test_export_layouts import (  # noqa: F401
    MIXED_TEXTS,
    megatron_documents,
    mixed,
    naive_documents,
    pair,
    phased,
    run_export,
)
from pretok_assets_tests.toys import BOS, EOS, TINY

# ruff: noqa: F811
pytestmark = pytest.mark.usefixtures("without_checks")


def shards(configuration, flag):
    words = shlex.split(configuration.replace("\\\n", ""), comments=True)
    found = []
    for path in sorted(glob.glob(words[words.index(flag) + 1])):
        found.append(np.fromfile(path, "<u2", offset=1024).tolist())
        assert np.fromfile(path, "<i4", 3).tolist() == [20240520, 1, len(found[-1])]
    return found


def joined(lists):
    return [item for each in lists for item in each]


def test_llmc_bytes(pair, tmp_path):
    printed = run_export(pair, "llmc", tmp_path).configuration
    for number, (count, tokens) in enumerate([("03", "1b00 0100 0200"), ("02", "1b00 0300")]):
        header = bytes.fromhex(f"88d83401 01000000 {count}000000").ljust(1024, b"\0")
        content = (tmp_path / f"toy_train_00000{number}.bin").read_bytes()
        assert content == header + bytes.fromhex(tokens)
    assert "under 2 tokens" in printed
    assert "Nothing is held out" in printed


def test_nanogpt_bytes(pair, tmp_path):
    done = run_export(pair, "nanogpt", tmp_path)
    assert (tmp_path / "train.bin").read_bytes() == bytes.fromhex("0100 0200 1b00 0300 1b00")
    assert done.configuration.startswith(f'dataset = "{tmp_path}"\n# Nothing is held out')
    assert [name for name in done.files if name.endswith(".bin")] == ["train.bin"]


def test_both_hold_every_document_in_shuffled_order(mixed, tmp_path, monkeypatch):
    monkeypatch.setattr(llmc, "_FILE_TOKENS", 400)
    sharded = run_export(mixed[0], "llmc", tmp_path / "[a] b", sizes=TINY)
    whole = run_export(mixed[0], "nanogpt", tmp_path / "c", sizes=TINY)
    documents = naive_documents(mixed[0], MIXED_TEXTS)
    for split, flag, name in (
        ("train", "--input_bin", "train"),
        ("test", "--input_val_bin", "val"),
    ):
        files, tokens = shards(sharded.configuration, flag), joined(documents[split])
        assert joined(files) == joined([EOS, *ids[:-1]] for ids in documents[split])
        assert len(files) == -(-len(tokens) // 400)
        assert np.fromfile(tmp_path / f"c/{name}.bin", "<u2").tolist() == tokens
        assert sharded.tokens[split] == whole.tokens[split] == len(tokens)


def test_a_small_train_split_is_halved_between_documents_for_modded_nanogpt(mixed, tmp_path):
    files = shards(run_export(mixed[0], "llmc", tmp_path, sizes=TINY).configuration, "--input_bin")
    documents = naive_documents(mixed[0], MIXED_TEXTS)["train"]
    assert joined(files) == joined([EOS, *ids[:-1]] for ids in documents)
    assert [file[0] for file in files] == [EOS, EOS]
    assert abs(len(files[0]) - len(files[1])) <= 2 * max(map(len, documents))


def test_the_test_split_is_kept_apart_if_there_is_a_validation_set(tmp_path):
    split = {"test_fraction": 0.2, "validation_documents": 4}
    toys.quick_build(recipe := toys.write_recipe(tmp_path, toys.words(50), split=split))
    printed = {
        name: run_export(recipe, name, tmp_path / name).configuration
        for name in ("megatron", "llmc", "nanogpt")
    }
    blend = json.loads((tmp_path / "megatron/blend.json").read_text())
    assert {Path(stem).parent.name for stem in blend["valid"]} == {"validation_web"}
    assert {Path(stem).parent.name for stem in blend["test"][1::2]} == {"test"}
    valid, test = (
        joined(megatron_documents(tmp_path / "megatron" / f)) for f in ("validation_web", "test")
    )
    assert np.fromfile(tmp_path / "nanogpt/val.bin", "<u2").tolist() == valid
    assert np.fromfile(tmp_path / "nanogpt/test.bin", "<u2").tolist() == test
    assert shards(printed["llmc"], "--input_val_bin") == [[EOS, *valid[:-1]]]
    assert shards(f"--test {tmp_path}/llmc/toy_test_*.bin", "--test") == [[EOS, *test[:-1]]]


def test_the_test_split_validates_if_no_source_is_large_enough_for_a_set(tmp_path):
    split = {"test_fraction": 0.4, "validation_documents": 4}
    recipe = toys.write_recipe(tmp_path, toys.words(9, shortest=12), split=split)
    assert list(toys.manifest_of(toys.quick_build(recipe))["splits"]) == ["train", "test"]
    assert "val.bin" in run_export(recipe, "nanogpt", tmp_path / "to").files


def test_megatrons_lines_name_a_validation_file_that_is_too_short_for_a_row(tmp_path):
    settings = {"split": {"validation_documents": 1}, "pack": {"mode": "best_fit"}}
    toys.quick_build(recipe := toys.write_recipe(tmp_path, toys.words(50, 0, 5, 5), **settings))
    assert "must be under 6," in run_export(recipe, "megatron", tmp_path / "to").configuration


def test_phases_come_in_order(phased, tmp_path):
    recipe, rows = phased
    printed = {
        name: run_export(recipe, name, tmp_path / name, sizes=TINY).configuration
        for name in ("megatron", "llmc", "nanogpt")
    }
    main, anneal, held = (joined(megatron_documents(tmp_path / "megatron" / f)) for f in rows)
    assert np.fromfile(tmp_path / "nanogpt/train.bin", "<u2").tolist() == main + anneal
    assert np.fromfile(tmp_path / "nanogpt/val.bin", "<u2").tolist() == held
    expected = [[EOS, *ids[:-1]] if ids[-1] == EOS else ids for ids in (main, anneal)]
    assert shards(printed["llmc"], "--input_bin") == expected
    assert Path(printed["llmc"].split()[-1].strip("'")).name == "toy_train_2-anneal_*.bin"


def test_a_bos_alone_marks_documents_for_llmc_and_no_mark_is_refused(tmp_path):
    recipe = toys.write_recipe(tmp_path, ["a b"], pack={"length": 2}, tokenize={"eos": "none"})
    with pytest.raises(RecipeError, match="neither EOS nor BOS"):
        run_export(recipe, "llmc", tmp_path / "to")
    toys.write_recipe(tmp_path, pack={"length": 2}, tokenize={"eos": "none", "bos": "<s>"})
    toys.quick_build(recipe)
    printed = run_export(recipe, "llmc", tmp_path / "to").configuration
    assert shards(printed, "--input_bin") == [[BOS, 1, 2]]


@pytest.mark.parametrize("id_", [65535, 65536])
def test_an_id_is_never_cut_to_16_bits(tmp_path, id_):
    toys.write_tokenizer(tmp_path / "toy.json", more_words={"?": id_})
    toys.quick_build(recipe := toys.write_recipe(tmp_path, ["a big"], pack={"length": 3}))
    printed = run_export(recipe, "llmc", tmp_path / "llmc").configuration
    if id_ < 2**16:
        assert shards(printed, "--input_bin") == [[EOS, 1, id_]]
        assert "at least 65536" in run_export(recipe, "nanogpt", tmp_path / "to").configuration
        assert np.fromfile(tmp_path / "to/train.bin", "<u2").tolist() == [1, id_, EOS]
        return
    values = np.fromfile(tmp_path / "llmc/toy_train_000000.bin", "<u4").tolist()
    assert values == [20240801, 7, 3, *[0] * 253, EOS, 1, id_]
    with pytest.raises(RecipeError, match="16 bits, and this tokenizer's go up to 65,536"):
        run_export(recipe, "nanogpt", tmp_path / "to")
    assert not (tmp_path / "to").exists()


@pytest.mark.parametrize(
    "settings",
    [
        {"sources": [{"name": "web", "path": "data", "repeat": 4}]},
        {"mix": [{"name": "all", "tokens": 4 * 60 * 8, "weights": {"web": 1}}]},
    ],
    ids=["repeat", "mix"],
)
def test_a_documents_epochs_are_spread_through_the_run(tmp_path, settings):
    recipe = toys.write_recipe(tmp_path, toys.words(60, shortest=7, longest=7), **settings)
    toys.quick_build(recipe, sizes=toys.ROOMY)
    printed = run_export(recipe, "llmc", tmp_path / "to", sizes=toys.ROOMY).configuration
    documents = np.reshape(joined(shards(printed, "--input_bin")), (240, 8))
    _, which = np.unique(documents, axis=0, return_inverse=True)
    copies = np.argsort(which, kind="stable").reshape(60, 4) / 240
    assert 0.2 < np.diff(copies).min() <= np.diff(copies).max() < 0.3


def test_a_source_of_one_document_may_come_anywhere_in_the_run(tmp_path):
    names, positions = "abcdefghijkl", []
    for name in names:
        toys.write_jsonl(tmp_path / f"{name}.jsonl", [f"{name} " * 7])
    sources = [{"name": name, "path": f"{name}.jsonl"} for name in names]
    for seed in (0, 1):
        settings = {"seed": seed, "sources": [*sources, {"name": "web", "path": "data"}]}
        recipe = toys.write_recipe(tmp_path, toys.words(60, shortest=7, longest=7), **settings)
        toys.quick_build(recipe, sizes=toys.ROOMY)
        printed = run_export(recipe, "llmc", tmp_path / "to", sizes=toys.ROOMY).configuration
        documents = np.reshape(joined(shards(printed, "--input_bin")), (72, 8))[:, 1:]
        positions.append(np.flatnonzero(np.ptp(documents, axis=1) == 0).tolist())
        assert positions[-1][0] < 24 < 48 < positions[-1][-1]
    assert positions[0] != positions[1]
