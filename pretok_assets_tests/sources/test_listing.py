"""Which files are the corpus, and what each is called."""

import os
import subprocess
import sys

import datasets
import pytest

from pretok_assets import sources
from pretok_assets.errors import RecipeError
from pretok_assets.recipe import Recipe
from pretok_assets_tests.sources.corpus import listed, names, texts, write


def folder(root, *paths):
    for path in paths:
        write(root / path, path)
    return root


def test_what_is_not_corpus_is_passed_over_and_reported(tmp_path):
    aside = [".DS_Store", "LICENSE", "README.md", "dataset_info.json", "logo.png"]
    folder(tmp_path, *aside, "B.JSONL.GZ", "a/readme-of-mine.txt", "state.json", ".git/a.txt")
    folder(tmp_path, "builds/x/.pretok-store", "builds/x/dataset/a.parquet", "__MACOSX/a.txt")
    listing = listed(tmp_path)
    assert [(file.name, file.format, file.compression) for file in listing.files] == [
        ("B.JSONL.GZ", "jsonl", "gzip"),
        ("a/readme-of-mine.txt", "text", None),
        ("state.json", "json", None),
    ]
    reported = sorted([*aside, ".git/", "builds/x/", "__MACOSX/"])
    assert listing.passed_over == tuple(f"web: {name}" for name in reported)
    assert "logo.png" in names(tmp_path, format="text")
    assert names(tmp_path / "README.md") == names(tmp_path / "READ*") == ["README.md"]


def test_a_place_survives_recompressing_and_stays_distinct(tmp_path):
    folder(tmp_path, "in/a.jsonl.gz", "in/b.csv", "in/b.txt", "in/c/d.v2.parquet", "b.txt")
    files = listed([tmp_path / "in", tmp_path / "b.txt"]).files
    assert [(file.name, file.stable_name) for file in files] == [
        ("a.jsonl.gz", "0/a"),
        ("b.csv", "0/b.csv"),
        ("b.txt", "0/b.txt"),
        ("b.txt (entry 1)", "1/"),
        ("c/d.v2.parquet", "0/c/d.v2"),
    ]


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("*.txt", ["[a].txt", "a.txt"]),
        ("**/*.txt", ["[a].txt", "a.txt", "x1/b.txt", "x1/y/c.txt"]),
        ("x?", ["x1/b.txt", "x1/y/c.txt", "x2/d.csv"]),
        ("x1/*/c.txt", ["y/c.txt"]),
        ("x[2-9]/*", ["x2/d.csv"]),
        ("[a].txt", ["[a].txt"]),
    ],
)
def test_globs_start_below_their_fixed_folder(tmp_path, pattern, expected):
    root = tmp_path / "it's [v2] 100%"
    folder(root, "a.txt", "[a].txt", "x1/b.txt", "x1/y/c.txt", "x2/d.csv", ".x/e.txt")
    assert names(root / pattern) == expected


def test_a_file_matched_twice_is_read_once(tmp_path):
    folder(tmp_path, "in/a.txt", "b.txt")
    (tmp_path / "in/link.txt").symlink_to("a.txt")
    (tmp_path / "in/loop").symlink_to(".")
    write(
        tmp_path / "recipe.yaml",
        "{name: x, tokenize: {tokenizer: x},"
        " sources: [{name: one, path: [in, in/a.txt]}, {name: two, path: .}]}",
    )
    listing = sources.list_sources(Recipe.load(tmp_path / "recipe.yaml"))
    assert [(f.source, f.name) for f in listing.files] == [("one", "a.txt"), ("two", "b.txt")]
    assert {"one: link.txt", "one: loop/", "two: in/a.txt"} <= set(listing.passed_over)


def listed_together(*entries):
    named = [{"name": f"s{number}", **entry} for number, entry in enumerate(entries)]
    return sources.list_sources(Recipe(name="x", sources=named, tokenize={"tokenizer": "x"}))


def test_a_source_left_with_no_file_names_the_one_that_took_them(tmp_path):
    folder(tmp_path, "a.txt", "wiki/b.txt")
    whole, wiki = {"path": tmp_path}, {"path": tmp_path / "wiki"}
    for second in (whole, wiki, wiki | {"text_field": "unused"}):
        with pytest.raises(RecipeError, match=r'sources\[1\]\.path: "s1" would be empty.* by "s0"'):
            listed_together(whole, second)
    assert [file.name for file in listed_together(wiki, whole).files] == ["b.txt", "a.txt"]


def test_another_field_of_the_same_file_is_no_duplicate(tmp_path):
    path = write(tmp_path / "a.csv", "question,answer\n")
    listing = listed_together(*({"path": path, "text_field": f} for f in ("question", "answer")))
    assert [(file.source, file.name) for file in listing.files] == [
        ("s0", "a.csv"),
        ("s1", "a.csv"),
    ]


def test_a_separator_is_never_ignored(tmp_path):
    with pytest.raises(RecipeError, match=r"sources\[0\]\.separator: it is only for text files"):
        listed(folder(tmp_path, "a.jsonl"), separator="|")
    assert names(folder(tmp_path, "b.txt"), separator="|") == ["a.jsonl", "b.txt"]


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("nothing", "no such file or folder"),
        ("*.parquet", "matches no files"),
        ("code", r"only a\.py\. For other extensions, set `format`"),
        ("code/a.py", "names no format"),
        ("links", r"a\.txt is a broken link"),
    ],
)
def test_an_entry_that_cannot_be_read_names_its_key(tmp_path, entry, message):
    folder(tmp_path, "a.txt", "code/a.py", "links/b.txt")
    (tmp_path / "links/a.txt").symlink_to("nowhere")
    with pytest.raises(RecipeError, match=rf"sources\[0\]\.path\[1\]: .*{message}"):
        listed([tmp_path / "a.txt", tmp_path / entry])


def test_names_are_the_same_in_an_ascii_locale(tmp_path):
    folder(tmp_path / "данные", "語.txt")
    write(tmp_path / "данные" / os.fsdecode(b"caf\xe9.txt"), "latin")
    script = (
        "import sys; from pretok_assets_tests.sources.corpus import names, texts;"
        f"path = {str(tmp_path / 'данные')!a}; print(ascii([names(path), texts(path)]))"
    )
    locale = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    printed = subprocess.check_output([sys.executable, "-c", script], env=os.environ | locale)
    assert printed.decode().strip() == ascii([["caf\\xe9.txt", "語.txt"], ["latin", "語.txt"]])


def test_save_to_disk_is_read_by_its_state_and_split(tmp_path):
    train = datasets.Dataset.from_dict({"text": ["a", "b", "c"], "label": [1, 2, 3]})
    saved = datasets.DatasetDict(train=train, test=train.select([1]))
    saved.save_to_disk(tmp_path, num_shards={"train": 3, "test": 1})
    saved.save_to_disk(tmp_path)
    assert texts(tmp_path, split="train") == texts(tmp_path / "train") == ["a", "b", "c"]
    assert texts(tmp_path, split="test") == ["b"]
    with pytest.raises(
        RecipeError, match=r"sources\[0\]\.split: .* several splits \(test, train\)"
    ):
        listed(tmp_path)
    with pytest.raises(RecipeError, match=r'no split "dev" \(it has: test, train\)'):
        listed(tmp_path, split="dev")
    (tmp_path / "test/data-00000-of-00001.arrow").unlink()
    with pytest.raises(RecipeError, match="has lost data-00000-of-00001"):
        listed(tmp_path, split="test")


def test_a_split_is_never_ignored(tmp_path):
    with pytest.raises(RecipeError, match=r'\.split: .* no split "train" \(it has: none\)'):
        listed(folder(tmp_path, "a.txt"), split="train")
    assert names(folder(tmp_path, "train-0.txt", "test-0.txt"), split="train") == ["train-0.txt"]


def test_a_local_list_may_name_files_beside_it(tmp_path):
    folder(tmp_path, "x/a.txt", "y/a.txt", "b 1.txt")
    write(tmp_path / "list", "\ufeff# corpus\r\nx/a.txt\r\n\r\ny/a.txt\nb 1.txt\nx/a.txt")
    assert names(urls=tmp_path / "list") == ["b 1.txt", "x/a.txt", "y/a.txt"]
