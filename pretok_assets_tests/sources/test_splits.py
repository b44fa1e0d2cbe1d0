"""A dataset's held-out splits and stale files are never read by accident."""

import datasets
import pytest

from pretok_assets.errors import RecipeError
from pretok_assets_tests.sources.corpus import COMPRESS, jsonl, listed, names, texts, write
from pretok_assets_tests.sources.test_listing import folder


def dataset(text, loaded_as="train"):
    return datasets.Dataset.from_dict({"text": [text]}, split=loaded_as)


def require_split(path, splits):
    with pytest.raises(RecipeError, match=rf"\.split: .* several splits \({splits}\)"):
        listed(path)


@pytest.mark.parametrize("other", ["test", "holdout"])
@pytest.mark.parametrize("loaded_as", ["train", "test"])
def test_a_folders_name_beats_the_split_that_it_records(tmp_path, other, loaded_as):
    dataset("seen").save_to_disk(tmp_path / "train")
    dataset("held", loaded_as).save_to_disk(tmp_path / other)
    assert texts(tmp_path, split="train") == ["seen"]
    assert texts(tmp_path, split=other) == texts(tmp_path / other, split=other) == ["held"]
    require_split(tmp_path, r"\w+, train")


def test_a_saved_test_folder_is_not_the_train_split(tmp_path):
    datasets.DatasetDict(train=dataset("seen"), test=dataset("held")).save_to_disk(tmp_path)
    assert texts(tmp_path / "test", split="test") == ["held"]
    with pytest.raises(RecipeError, match=r'no split "train" \(it has: test\)'):
        listed(tmp_path / "test", split="train")


def test_the_recorded_split_counts_where_names_say_nothing(tmp_path):
    for name, loaded_as in [("books", "train"), ("data", "train"), ("quiz", "test")]:
        dataset(name, loaded_as).save_to_disk(tmp_path / name)
    assert texts(tmp_path, split="train") == ["books", "data"]
    assert texts(tmp_path / "data", split="train") == ["data"]


def test_a_saved_split_does_not_excuse_the_files_beside_it(tmp_path):
    datasets.DatasetDict(train=dataset("seen")).save_to_disk(tmp_path / "saved")
    assert texts(folder(tmp_path, "test.txt", "train.txt"), split="train") == ["seen", "train.txt"]


def test_of_two_splits_in_a_path_the_plainer_name_counts(tmp_path):
    train = ["train/unit-test.txt", "train_test/a-train.txt"]
    folder(tmp_path, *train, "train_test/test/a.txt", "train_test/a-test.txt")
    assert names(tmp_path, split="train") == train


def test_a_glob_over_saved_splits_needs_a_split(tmp_path):
    datasets.DatasetDict(fit=dataset("seen"), held=dataset("held")).save_to_disk(tmp_path)
    require_split(tmp_path / "*", "fit, held")
    require_split(tmp_path / "**/*.arrow", "fit, held")
    assert texts(tmp_path / "*", split="fit") == texts(tmp_path / "f*") == ["seen"]
    assert texts([tmp_path / "fit", tmp_path / "held"]) == ["seen", "held"]


@pytest.mark.parametrize("entry", ["", "data", "data/*.txt"])
def test_a_folder_in_the_hubs_layout_needs_a_split(tmp_path, entry):
    train = "data/train-00000-of-00001.txt"
    folder(tmp_path, train, "data/test-00000-of-00001.txt", "data/notes.txt")
    require_split(tmp_path / entry, "test, train")
    assert texts(tmp_path / entry, split="train") == texts(tmp_path / "data/train-*") == [train]


def test_a_folder_of_nothing_but_splits_needs_a_split(tmp_path):
    require_split(folder(tmp_path, "wiki.train.txt", "wiki.valid.txt"), "train, validation")


@pytest.mark.parametrize(
    "paths",
    [
        ["a.txt", "contest.txt", "test/b.txt", "unit-test.txt"],
        ["a.txt", "dev.md", "testing.md", "train.txt"],
        ["test-0.txt", "test-1.txt"],
        ["dev/a.txt", "test/b.txt"],
        ["train_and_test.txt"],
        ["data/books-00000-of-00001.txt", "data/wiki-00000-of-00001.txt"],
    ],
)
def test_an_ordinary_corpus_needs_no_split(tmp_path, paths):
    assert names(folder(tmp_path, *paths)) == paths


def test_the_pile_as_published_needs_a_split_and_its_checksums_are_no_text(tmp_path):
    for name in ("train/00", "train/01", "val", "test"):
        write(tmp_path / f"{name}.jsonl.zst", COMPRESS[".zst"](jsonl(name)))
    write(tmp_path / "SHA256SUMS.txt", f"{'0123' * 16}  val.jsonl.zst")
    require_split(tmp_path, "test, train, validation")
    assert texts(tmp_path, split="train") == ["train/00", "train/01"]
    assert texts(tmp_path, split="validation") == texts(tmp_path / "val.jsonl.zst") == ["val"]


@pytest.mark.parametrize(
    "held",
    [
        "test.txt",
        "valid-03.txt",
        "more/dev.txt",
        "eval/00.txt",
        "test-0-of-1.txt",
        "Test.txt",
        "val/part-0.txt",
    ],
)
def test_one_held_out_file_among_unnamed_ones_needs_a_split_and_train_is_the_rest(tmp_path, held):
    folder(data := tmp_path / "data", "00.txt", "books/a.txt", held)
    require_split(data, r"(test, )?train(, validation)?")
    require_split(data / "**/*.txt", r"(test, )?train(, validation)?")
    assert names(data, split="train") == ["00.txt", "books/a.txt"]


def test_a_list_of_addresses_with_a_held_out_file_needs_a_split(tmp_path):
    urls = write(folder(tmp_path, "00.txt", "val.txt") / "list", "00.txt\nval.txt")
    with pytest.raises(RecipeError, match=r"several splits \(train, validation\)"):
        listed(urls=urls)
    assert names(urls=urls, split="train") == ["00.txt"]


def test_a_stray_file_does_not_hide_folders_of_splits(tmp_path):
    require_split(folder(tmp_path, "train/a.txt", "test/a.txt", "notes.txt"), "test, train")


@pytest.mark.parametrize("name", ["SHA256SUMS", "md5.txt", "pile_checksums.txt", "a.txt.sha256"])
@pytest.mark.parametrize("line", ["{}  a.txt", "# made on Monday\nSHA256 (a.txt) = {}"])
def test_a_checksum_file_is_passed_over_and_a_text_about_checksums_is_not(tmp_path, name, line):
    folder(tmp_path, *(corpus := ["Checksum.txt", "a.txt", "md5sum.c", "sha256/b.txt"]))
    write(tmp_path / name, line.format("0123abcd" * 8))
    assert names(tmp_path, format="text") == corpus


def test_a_datasets_cache_is_read_by_split_without_what_map_left(tmp_path):
    files = {name: str(write(tmp_path / f"{name}.jsonl", jsonl(name))) for name in ("fit", "held")}
    loaded = datasets.DatasetDict.from_json(files, cache_dir=str(tmp_path / "cache"))
    loaded.map(lambda row: {"text": "mapped"})
    assert list(tmp_path.rglob("cache-*.arrow"))
    require_split(tmp_path / "cache", "fit, held")
    assert texts(tmp_path / "cache", split="fit") == ["fit"]


def test_the_bookkeeping_of_a_saved_dataset_is_not_reported(tmp_path):
    datasets.DatasetDict(train=dataset("seen"), test=dataset("held")).save_to_disk(tmp_path)
    assert listed(tmp_path, split="train").passed_over == ("web: test/",)


@pytest.mark.parametrize("split", [None, "train"])
def test_a_dataset_saved_over_a_dataset_dict_is_refused(tmp_path, split):
    datasets.DatasetDict(train=dataset("old"), test=dataset("old")).save_to_disk(tmp_path)
    dataset("new").save_to_disk(tmp_path)
    with pytest.raises(RecipeError, match="it holds both a saved Dataset and a saved DatasetDict"):
        listed(tmp_path, split=split)


@pytest.mark.parametrize(
    ("log", "kind"),
    [
        ("_delta_log/0.json", "a Delta"),
        ("metadata/v2.metadata.json", "an Iceberg"),
        ("metadata/00001-9a3c-41f0.gz.metadata.json", "an Iceberg"),
        (".hoodie/hoodie.properties", "a Hudi"),
    ],
)
def test_a_table_that_keeps_removed_files_is_refused_from_above_and_within(tmp_path, log, kind):
    file = "table/data/day=1/old.parquet"
    folder(tmp_path, "a.txt", f"table/{log}", file)
    (tmp_path / "link").symlink_to(tmp_path / "table/data")
    within = dict.fromkeys(["table/data", "table/data/day=1/*.parquet", "link"], "it lies inside")
    for entry, subject in ({"table": "it is", "t*/**/*.parquet": "table is"} | within).items():
        with pytest.raises(RecipeError, match=f": {subject} {kind} table"):
            listed(tmp_path / entry)
    assert names(tmp_path / "*.txt") == ["a.txt"]
    assert names(urls=write(tmp_path / "list", file)) == names(tmp_path / file) == ["old.parquet"]


def test_notes_on_documents_make_no_iceberg_table(tmp_path):
    folder(tmp_path, "doc1.txt", "metadata/doc1.metadata.json")
    assert names(tmp_path, exclude=["metadata"]) == ["doc1.txt"]


def test_a_list_of_nothing_but_splits_needs_a_split(tmp_path):
    paths = ["train_sft.txt", "test_sft.txt"]
    with pytest.raises(RecipeError, match=r"several splits \(test, train\)"):
        listed(urls=write(folder(tmp_path, *paths) / "list", "\n".join(paths)))
