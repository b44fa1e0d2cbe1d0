"""`remove`: listed documents and their copies are in no split."""

import gzip
import hashlib

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from pretok_assets import PretokError
from pretok_assets_tests.plain.runs import hash_of, held_out_in, texts_in
from pretok_assets_tests.toys import (
    TINY,
    Watcher,
    manifest_of,
    newest_of,
    quick_build,
    spans_of,
    sql,
    words,
    write_jsonl,
    write_recipe,
    write_records,
)

TEXTS = words(80, shortest=6)
WHOLE = {"mode": "best_fit", "length": 32}


def removing(path="gone.txt"):
    return [{"name": "takedowns", "path": path}]


def everywhere(folder):
    return texts_in(folder).union(*held_out_in(folder).values())


def test_the_documents_and_their_copies_leave_every_split_and_nothing_is_encoded(tmp_path):
    write_jsonl(tmp_path / "data/copies.jsonl", TEXTS[::2])
    settings = {"pack": WHOLE, "split": {"test_fraction": 0.2, "validation_documents": 5}}
    settings["sample"] = {"dedup": True}
    folder = quick_build(write_recipe(tmp_path, TEXTS, **settings))
    held, before = held_out_in(folder), everywhere(folder)
    spans = [spans_of(folder, split)[0][0] for split in ("train", "test", "validation_web")]
    ids = [*(span["id"] for span in spans), "part-78", "part-78", "no-such-id"]
    gone = {span["text_hash"] for span in spans} | {hash_of(TEXTS[78])}
    (tmp_path / "gone.txt").write_text(listed := "".join(f"{id_}\n" for id_ in ids))

    recipe, watcher = write_recipe(tmp_path, remove=removing(), **settings), Watcher()
    quick_build(recipe, watcher=watcher)
    assert everywhere(folder) == before - gone
    assert held_out_in(folder) == {split: texts - gone for split, texts in held.items()}
    assert not {"sampled_subset", "tokenized"} & watcher.stage_tasks.keys()
    manifest, sha256 = manifest_of(folder), hashlib.sha256(listed.encode()).hexdigest()
    assert manifest["removals"] == [
        {"name": "takedowns", "ids": 5, "ids_unmatched": 1, "sha256": sha256}
    ]
    copies = sum(hash_of(text) in gone for text in TEXTS + TEXTS[::2])
    assert manifest["ledger"]["documents"]["removed"] == copies
    assert len(sql(recipe, "FROM dropped WHERE reason = 'removed'")) == copies
    assert sql(recipe, "SELECT id FROM removals WHERE text_hash IS NULL") == [("no-such-id",)]
    files = newest_of(folder)
    assert f"| takedowns | 5 | 1 | {sha256} |" in files["README.md"].decode()
    assert not [
        name
        for name in files
        for id_ in ids
        if f"{id_}".encode() in files[name] and ".parquet" not in name
    ]

    (tmp_path / "gone.txt").write_text(listed + "another\n")
    assert manifest_of(quick_build(recipe))["removals"][0]["ids"] == 6


@pytest.mark.usefixtures("without_checks")
def test_a_sampled_copy_of_a_document_that_was_not_sampled_is_removed(tmp_path):
    write_jsonl(tmp_path / "data/copies.jsonl", TEXTS)
    (tmp_path / "gone.txt").write_text("".join(f"part-{n}\n" for n in range(40)))
    settings = {"pack": WHOLE, "sample": {"fraction": 0.4}}
    before = texts_in(quick_build(write_recipe(tmp_path, TEXTS, **settings), sizes=TINY))
    recipe, watcher = write_recipe(tmp_path, remove=removing(), **settings), Watcher()
    folder = quick_build(recipe, sizes=TINY, watcher=watcher)
    assert texts_in(folder) == before - set(map(hash_of, TEXTS[:40]))
    assert manifest_of(folder)["removals"][0]["ids_unmatched"] == 0
    assert "tokenized" not in watcher.stage_tasks


LISTS = {
    "notepad": "3\r\n10".encode("utf-16"),
    "windows.txt": "\ufeff3\r\n\r\n 10 \r\n".encode(),
    "mac.txt": b"3\r10",
    "packed.txt.gz": gzip.compress(b"3\n10\n"),
    "table.csv": b"key,why\n3,asked\n10,asked\n",
    "column.csv": b"key\n3\n10\n",
    "lines.jsonl": b'{"key": 3}\n{"key": "10", "text": "why"}\n',
    "array.json": b'[{"key": 3}, {"key": 10}]',
    "table.parquet": None,
}


@pytest.mark.usefixtures("without_checks")
def test_a_list_is_read_however_it_was_saved(tmp_path):
    write_records(tmp_path / "data/a.jsonl", ({"id": n, "text": t} for n, t in enumerate(TEXTS)))
    for name, content in LISTS.items():
        (tmp_path / name).write_bytes(content or b"")
    pq.write_table(pa.table({"key": [3, 10]}), tmp_path / "table.parquet")
    lists = [{"name": name, "path": name, "id_field": "key"} for name in LISTS]
    lists[0] |= {"format": "text", "encoding": "utf-16"}
    folder = quick_build(write_recipe(tmp_path, remove=lists, pack=WHOLE))
    found = {"ids": 2, "ids_unmatched": 0, "sha256": hashlib.sha256(b"3\n10\n").hexdigest()}
    assert manifest_of(folder)["removals"] == [{"name": name} | found for name in LISTS]
    assert set(map(hash_of, TEXTS)) - texts_in(folder) == {hash_of(TEXTS[3]), hash_of(TEXTS[10])}


@pytest.mark.usefixtures("without_checks")
@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", '{"id": 1}\n{"url": 2}', 'a.jsonl, line 2 has no "id" \\(it has: url\\)'),
        ("a.jsonl", '{"id": 1}\n{"id": ', "a.jsonl, line 2 is"),
        ("a.csv", "part-1\npart-2\n", 'a.csv.* no .*"id".*\nA list is'),
        ("a.txt", None, r"remove\[0\].path: cannot use a.txt"),
    ],
)
def test_a_list_that_cannot_be_read_whole_stops_the_build(tmp_path, name, content, message):
    if content:
        (tmp_path / name).write_text(content)
    with pytest.raises(PretokError, match=message):
        quick_build(write_recipe(tmp_path, TEXTS, remove=removing(name)))


@pytest.mark.parametrize("content", ["", "nothing\n"])
def test_a_list_that_matches_nothing_changes_no_row_and_warns_unless_empty(tmp_path, content):
    build = manifest_of(quick_build(write_recipe(tmp_path, TEXTS)))["build"]
    (tmp_path / "gone.txt").write_text(content)
    manifest = manifest_of(quick_build(write_recipe(tmp_path, remove=removing())))
    (check,) = (check for check in manifest["checks"] if check["name"] == "ids_matched")
    assert (manifest["build"], check["passed"]) == (build, not content)


@pytest.mark.usefixtures("without_checks")
def test_a_document_without_an_id_goes_by_its_files_name(tmp_path):
    recipe = write_recipe(tmp_path, TEXTS, remove=removing(), pack=WHOLE)
    (tmp_path / "data/book.txt").write_text(TEXTS[0])
    (tmp_path / "gone.txt").write_text("book.txt\npart.jsonl")
    assert texts_in(quick_build(recipe)) == set(map(hash_of, TEXTS[1:]))
