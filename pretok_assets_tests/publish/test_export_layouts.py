"""Each format, held to bytes worked out by hand and to the naive version of the job."""

import csv
import gzip
import json
from collections import Counter
from itertools import accumulate, pairwise

import numpy as np
import pytest
import yaml

from pretok_assets.engine.context import RunOptions
from pretok_assets.engine.pool import Silent
from pretok_assets.publish.export import FORMATS, export
from pretok_assets.publish.export.megatron import index_sections
from pretok_assets.publish.export.nanotron import short_count
from pretok_assets.recipe import Recipe
from pretok_assets.store.sizes import Sizes
from pretok_assets_tests import naive, toys
from pretok_assets_tests.toys import EOS, TINY

pytestmark = pytest.mark.usefixtures("without_checks")
MIXED = {
    "sources": [{"name": "web", "path": "data", "repeat": 2.5}],
    "sample": {"dedup": True},
    "split": {"test_fraction": 0.2},
    "output": {"rows_per_file": 11},
}
MIXED_TEXTS = toys.words(50) + toys.words(20)
"""Twenty of them twice, and in different blocks."""
PHASED = {
    "mix": [
        {"name": name, "tokens": tokens, "weights": {"web": 1}}
        for name, tokens in (("main", 400), ("anneal", 320))
    ],
    "split": {"validation_documents": 4},
}
PHASED_FOLDERS = ["train/1-main", "train/2-anneal", "validation_web"]


def run_export(recipe, name, to, *, out=None, sizes=None, workers=1):
    options = RunOptions(out, workers, sizes=sizes or Sizes())
    return export(Recipe.load(recipe), options, Silent(), name, to)


def naive_documents(path, texts):
    """{split: documents}, in shuffled order, under the toy tokenizer."""

    def encode(text):
        return [ord(word) - 96 for word in text.split()] + [EOS]

    recipe, splits = Recipe.load(path), {"train": [], "test": []}
    sampled = list(naive.documents(recipe, {"web": {"part": texts}}, encode))
    for (split, _), tokens in naive.sides_of(recipe, sampled).items():
        for parts in naive.buckets_of_side(recipe, tokens, TINY.geometry, 1) if tokens else ():
            splits.setdefault(split, []).extend(parts)
    return splits


def megatron_documents(folder):
    documents = []
    for path in sorted(folder.glob("*.idx")):
        index = path.read_bytes()
        lengths = np.frombuffer(index, "<i4", int.from_bytes(index[18:26], "little"), 34)
        tokens = np.fromfile(path.with_suffix(".bin"), {8: "<u2", 4: "<i4"}[index[17]])
        documents += [part.tolist() for part in np.split(tokens, np.cumsum(lengths)[:-1])]
    return documents


def olmo_lines(path):
    return list(csv.reader(gzip.decompress(path.read_bytes()).decode().split("\n")[:-1]))


def olmo_documents(folder, dtype="u1"):
    return [
        np.fromfile(path, dtype)[int(start) : int(end)].tolist()
        for path in sorted(folder.glob("*.npy"))
        for start, end, *_ in olmo_lines(path.with_suffix(".csv.gz"))
    ]


def nanotron_rows(folder, dtype="<u2", length=8):
    files = sorted(folder.glob("*.ds"))
    return [row for path in files for row in np.fromfile(path, dtype).reshape(-1, length).tolist()]


def load_from_disk(folder):
    import datasets

    return datasets.load_from_disk(str(folder))


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    """`1 2 E` and then `3 E`, which fill one row."""
    recipe = toys.write_recipe(tmp_path_factory.mktemp("pair"), ["a b", "c"], pack={"length": 5})
    assert toys.rows_of(toys.quick_build(recipe)) == [[1, 2, EOS, 3, EOS]]
    return recipe


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    recipe = toys.write_recipe(tmp_path_factory.mktemp("mixed"), MIXED_TEXTS, **MIXED)
    return recipe, toys.quick_build(recipe, sizes=TINY)


def test_megatron_bytes(pair, tmp_path):
    run_export(pair, "megatron", tmp_path)
    files = toys.contents_of(tmp_path)
    assert files["train/000000.bin"] == bytes.fromhex("0100 0200 1b00 0300 1b00")
    assert files["train/000000.idx"] == b"MMIDIDX\0\0" + bytes.fromhex(
        "0100000000000000 08 0200000000000000 0300000000000000"
        "03000000 02000000"
        "0000000000000000 0600000000000000"
        "0000000000000000 0100000000000000 0200000000000000"
    )
    blend = {"train": ["5", f"{tmp_path}/train/000000"], "valid": None, "test": None}
    assert json.loads(files["blend.json"]) == blend


def test_nanotron_bytes(pair, tmp_path):
    run_export(pair, "nanotron", tmp_path)
    assert toys.contents_of(tmp_path / "train") == {
        "000000.ds": bytes.fromhex("0100 0200 1b00 0300 1b00"),
        "000000.ds.index": bytes.fromhex("0300000000000000 0500000000000000"),
        "000000.ds.metadata": f"{tmp_path}/tokenizer|2\n5\n5.00 T".encode(),
    }


def test_olmo_bytes(pair, tmp_path):
    run_export(pair, "olmo", tmp_path)
    files = toys.contents_of(tmp_path / "train")
    assert files.pop("000000.npy") == bytes.fromhex("01 02 1b 03 1b")
    table = gzip.decompress(files.pop("000000.csv.gz"))
    assert table == b"0,3,part-0,part.jsonl,1\n3,5,part-1,part.jsonl,2\n"
    assert not files


def test_megatron_offsets_pass_32_bits():
    *_, offsets, _ = index_sections(np.array([2**30, 2**30, 1], np.int32), "<u2")
    assert np.frombuffer(offsets, "<i8").tolist() == [0, 2**31, 2**32]


def test_short_counts_have_three_digits():
    counts = [short_count(n) for n in (25, 999, 1500, 999_999, 419_635_200_000, 15 * 10**12)]
    assert counts == ["25.0 T", "999 T", "1.50 kT", "1.00 MT", "420 GT", "15.0 TT"]


@pytest.mark.parametrize(
    ("id_", "megatron", "nanotron", "olmo"),
    [(256, "<u2", "<u2", "<u2"), (65535, "<i4", "<u2", "<u2"), (70000, "<i4", "<u4", "<u4")],
)
def test_a_large_id_reads_back(tmp_path, id_, megatron, nanotron, olmo):
    toys.write_tokenizer(
        tmp_path / "toy.json", more_words={"?": id_}
    )  # which any long word becomes
    recipe = toys.write_recipe(tmp_path, ["a big"], pack={"length": 3})
    toys.quick_build(recipe)
    for name in ("datasets", "megatron", "nanotron", "olmo"):
        run_export(recipe, name, tmp_path / name)
    expected = [[1, id_, EOS]]
    assert np.fromfile(tmp_path / "megatron/train/000000.bin", megatron).tolist() == expected[0]
    assert megatron_documents(tmp_path / "megatron/train") == expected
    assert nanotron_rows(tmp_path / "nanotron/train", nanotron, 3) == expected
    assert olmo_documents(tmp_path / "olmo/train", olmo) == expected
    assert load_from_disk(tmp_path / "datasets")["train"].to_dict()["input_ids"] == expected


@pytest.mark.parametrize(
    ("name", "read"), [("megatron", megatron_documents), ("olmo", olmo_documents)]
)
def test_documents_are_whole_and_shuffled_after_dedup_and_repeats(mixed, tmp_path, name, read):
    done = run_export(mixed[0], name, tmp_path, sizes=TINY)
    for split, documents in naive_documents(mixed[0], MIXED_TEXTS).items():
        assert read(tmp_path / split) == documents
        assert done.tokens[split] == sum(map(len, documents)) > 0


def test_nanotron_gets_the_final_rows_and_where_documents_end_in_them(mixed, tmp_path):
    recipe, folder = mixed
    run_export(recipe, "nanotron", tmp_path, sizes=TINY)
    for split in ("train", "test"):
        assert nanotron_rows(tmp_path / split) == toys.rows_of(folder, split)
        indexes = sorted((tmp_path / split).glob("*.index"))
        ends = [[0, *np.fromfile(path, "<u8").tolist()] for path in indexes]
        lengths = [end - start for in_file in ends for start, end in pairwise(in_file)]
        spans = [span["length"] for row in toys.spans_of(folder, split) for span in row]
        assert len(indexes) > 1
        assert list(accumulate(lengths)) == list(accumulate(spans))


def test_load_from_disk_opens_every_column_of_padded_rows_split_by_row(tmp_path):
    recipe = toys.write_recipe(
        tmp_path,
        toys.words(40),
        pack={"mode": "best_fit"},
        split={"test_fraction": 0.2, "by": "row"},
        output={"columns": ["labels", "segment_ids"], "train_rows": 40, "files": 3},
    )
    folder = toys.quick_build(recipe, sizes=TINY)
    run_export(recipe, "datasets", tmp_path / "to", sizes=TINY)
    loaded, columns = load_from_disk(tmp_path / "to"), toys.manifest_of(folder)["columns"]
    assert list(loaded) == ["train", "test"]
    for split, rows in loaded.items():
        assert rows.to_dict() == {name: toys.rows_of(folder, split, name) for name in columns}
        assert rows.features["input_ids"].feature.dtype == "int32"


def test_transformers_loads_the_exported_tokenizer(pair, tmp_path):
    from transformers import AutoTokenizer

    run_export(pair, "megatron", tmp_path)
    tokenizer = AutoTokenizer.from_pretrained(tmp_path / "tokenizer")
    assert (tokenizer("a b").input_ids, tokenizer.eos_token_id) == ([1, 2], EOS)


def test_an_id_with_a_comma_or_a_line_break_stays_on_its_line(tmp_path):
    recipe = toys.write_recipe(tmp_path, [], pack={"length": 3})
    (tmp_path / "data/part.jsonl").write_text(json.dumps({"id": 'x,"y"\r\nz', "text": "a b"}))
    toys.quick_build(recipe)
    run_export(recipe, "olmo", tmp_path / "to")
    (line,) = olmo_lines(tmp_path / "to/train/000000.csv.gz")
    assert line[:3] == ["0", "3", r'x,"y"\r\nz']


def test_no_file_name_or_id_reaches_an_export_without_source_names(tmp_path):
    toys.write_jsonl(tmp_path / "data/confidential.jsonl", toys.words(10))
    recipe = toys.write_recipe(tmp_path, output={"source_names": False})
    toys.quick_build(recipe)
    for name in FORMATS:
        run_export(recipe, name, tmp_path / name)
        for path, content in toys.contents_of(tmp_path / name).items():
            plain = gzip.decompress(content) if path.endswith(".gz") else content
            assert b"confidential" not in plain, path
    assert len(olmo_documents(tmp_path / "olmo/train")) == 10


def test_buckets_with_no_document_make_no_file(tmp_path):
    recipe = toys.write_recipe(tmp_path, toys.words(1, shortest=400, longest=400))
    toys.quick_build(recipe, sizes=TINY)
    for name in ("megatron", "olmo"):
        done = run_export(recipe, name, tmp_path / name, sizes=TINY)
        assert len(toys.contents_of(tmp_path / name / "train")) == 2
        assert all((tmp_path / name / file).stat().st_size for file in done.files)


@pytest.fixture(scope="module")
def phased(tmp_path_factory):
    """The recipe, and the rows of each folder that an export of it has."""
    recipe = toys.write_recipe(tmp_path_factory.mktemp("phased"), toys.words(50), **PHASED)
    train = toys.rows_of(built := toys.quick_build(recipe, sizes=TINY))
    rows = train[:50], train[50:], toys.rows_of(built, "validation_web")
    return recipe, dict(zip(PHASED_FOLDERS, rows, strict=True))


def test_rows_are_exported_with_the_phases_apart_and_in_order(phased, tmp_path):
    recipe, rows = phased
    printed = run_export(recipe, "nanotron", tmp_path / "a", sizes=TINY).configuration
    assert {folder: nanotron_rows(tmp_path / "a" / folder) for folder in rows} == rows
    assert [
        (stage["start_training_step"], stage["data"]["dataset"]["dataset_folder"])
        for stage in yaml.safe_load(printed)["data_stages"]
    ] == [
        (1, f"{tmp_path}/a/train/1-main"),
        ("1 + 50 / GLOBAL_BATCH_SIZE", f"{tmp_path}/a/train/2-anneal"),
    ]
    assert run_export(recipe, "datasets", tmp_path / "b", sizes=TINY).tokens["train"] == 720
    loaded = load_from_disk(tmp_path / "b")
    assert loaded["train"]["input_ids"][:] == rows["train/1-main"] + rows["train/2-anneal"]
    assert loaded["validation_web"]["input_ids"][:] == rows["validation_web"]


@pytest.mark.parametrize("name", ["megatron", "olmo"])
def test_the_documents_of_a_phase_are_whole_but_for_the_cut_at_its_end(phased, tmp_path, name):
    (recipe, rows), read = phased, megatron_documents if name == "megatron" else olmo_documents
    printed = run_export(recipe, name, tmp_path, sizes=TINY).configuration
    texts = [[ord(word) - 96 for word in text.split()] + [EOS] for text in toys.words(50)]
    found = {folder: read(tmp_path / folder) for folder in rows}
    for folder in PHASED_FOLDERS[:2]:
        assert Counter(sum(found[folder], [])) == Counter(sum(rows[folder], []))  # noqa: RUF017
    assert [sum(ids not in texts for ids in own) for own in found.values()] == [1, 2, 0]
    assert len(found["validation_web"]) == 4
    assert 0 < printed.index("1-main") < printed.index("2-anneal")
    if name == "megatron":
        blend = json.loads((tmp_path / "blend-2-anneal.json").read_text())
        assert (sum(map(int, blend["train"][::2])), "validation_web" in blend["valid"][0]) == (
            320,
            True,
        )
