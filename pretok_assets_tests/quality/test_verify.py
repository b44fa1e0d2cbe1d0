import hashlib
import json
import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from pretok_assets import PretokError, verify
from pretok_assets_tests.toys import (
    EOS,
    files_of,
    manifest_of,
    quick_build,
    rows_of,
    words,
    write_recipe,
)

FIRST, SECOND = "train/000/000000.parquet", "train/000/000001.parquet"


@pytest.fixture(scope="module")
def sealed(tmp_path_factory):
    settings = {"split": {"test_fraction": 0.2}, "output": {"rows_per_file": 40}}
    return quick_build(write_recipe(tmp_path_factory.mktemp("sealed"), words(120), **settings))


@pytest.fixture
def folder(sealed, tmp_path):
    """A copy with no store around it."""
    return shutil.copytree(sealed, tmp_path / "downloaded")


def edit_manifest(folder, change):
    manifest = manifest_of(folder)
    change(manifest)
    (folder / "manifest.json").write_text(json.dumps(manifest))


def cover_tracks(folder):
    def rehash(manifest):
        for split in manifest["splits"].values():
            for file in split["files"] + split["provenance"]:
                content = (folder / file["path"]).read_bytes()
                file.update(size=len(content), sha256=hashlib.sha256(content).hexdigest())
                file.pop("row_groups", None)

    edit_manifest(folder, rehash)


def edit_rows(path, change):
    table = pq.read_table(path)
    rows = table.to_pylist()
    change(rows)
    pq.write_table(pa.Table.from_pylist(rows, table.schema), path)


def change_a_token(rows):
    rows[3]["input_ids"][0] = rows[3]["input_ids"][0] % 26 + 1


def replace_an_eos(rows):
    ids = next(row["input_ids"] for row in rows if EOS in row["input_ids"])
    ids[ids.index(EOS)] = 1


def take_out_an_eos(rows):
    next(row["input_ids"] for row in rows if EOS in row["input_ids"]).remove(EOS)


def swap_rows(rows):
    rows[0], rows[1] = rows[1], rows[0]


def swap_tokens(rows):
    rows[0]["input_ids"], rows[1]["input_ids"] = rows[1]["input_ids"], rows[0]["input_ids"]


def repeat_a_row(rows):
    rows[1]["input_ids"] = rows[0]["input_ids"]


def blank_a_row(rows):
    rows[1]["input_ids"] = None


def test_a_whole_dataset_verifies_and_the_same_one_less_a_file_does_not(folder):
    verify(folder, workers=1)
    files_of(folder)[1].unlink()
    with pytest.raises(PretokError, match=f"{SECOND} is missing"):
        verify(folder, workers=1)


@pytest.mark.parametrize(
    ("damage", "fault"),
    [(lambda b: b[:-9], "was cut short"), (lambda b: b[:50] + b"!" + b[51:], "was altered")],
)
def test_damaged_bytes_are_named(folder, damage, fault):
    path = files_of(folder)[0]
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(PretokError, match=f"{FIRST} {fault}"):
        verify(folder, workers=1)


@pytest.mark.parametrize(
    ("change", "fault"),
    [
        (change_a_token, "idx 3: has other tokens"),
        (replace_an_eos, "lacks the EOS"),
        (take_out_an_eos, "input_ids of length 7"),
        (swap_rows, "idx 0: has idx 1"),
        (swap_tokens, "has other tokens"),
        (repeat_a_row, "idx 1: has other tokens"),
        (blank_a_row, "has nulls"),
        (list.pop, "holds 39 rows, not 40"),
        (list.clear, "holds 0 rows, not 40"),
    ],
)
def test_changed_rows_are_found_though_the_checksums_were_updated(folder, change, fault):
    edit_rows(files_of(folder)[0], change)
    cover_tracks(folder)
    with pytest.raises(PretokError, match=f"{FIRST}.*{fault}"):
        verify(folder, workers=1)


@pytest.mark.parametrize(
    ("content", "fault"), [(None, "has idx 0"), (b"not Parquet at all", "cannot be read")]
)
def test_a_file_overwritten_with_another_is_found(folder, content, fault):
    first, second = files_of(folder)[:2]
    second.write_bytes(content or first.read_bytes())
    cover_tracks(folder)
    with pytest.raises(PretokError, match=f"{SECOND}.*{fault}"):
        verify(folder, workers=1)


def test_a_train_row_copied_into_test_is_found_even_with_its_provenance(folder):
    row = rows_of(folder)[0]
    edit_rows(files_of(folder, "test")[0], lambda rows: rows[0].update(input_ids=row))
    cover_tracks(folder)
    with pytest.raises(PretokError, match=r"test/000/000000.parquet, idx 0: has other tokens"):
        verify(folder, workers=1)

    traced = pq.read_table(files_of(folder, kind="provenance")[0]).to_pylist()[0]
    copied = {key: traced[key] for key in ("hash", "spans")}
    edit_rows(files_of(folder, "test", "provenance")[0], lambda rows: rows[0].update(copied))
    cover_tracks(folder)
    with pytest.raises(PretokError, match="is in the test split too"):
        verify(folder, workers=1)


def first_file(manifest):
    return manifest["splits"]["train"]["files"][0]


@pytest.mark.parametrize(
    ("change", "fault"),
    [
        (lambda m: first_file(m).update(path="../../secret"), "not valid at splits.train.files.0"),
        (lambda m: first_file(m).update(path=f"data/{m['build']}/../../x"), "not valid at"),
        (lambda m: first_file(m).update(path="/etc/hostname"), "not valid at"),
        (lambda m: m.update(format_version=3), "format version 3"),
        (lambda m: m.pop("format_version"), "not a pretok manifest"),
        (lambda m: m["splits"]["train"]["files"].reverse(), "belongs"),
        (lambda m: m["splits"]["train"].update(provenance=[]), "is not in manifest"),
        (lambda m: m["splits"].pop("test"), "does not point at"),
        (lambda m: m["ledger"]["tokens"].update(train=1), "does not balance"),
        (lambda m: m["ledger"]["rows"].update(train=1), "ledger says otherwise"),
        (lambda m: first_file(m).update(row_groups="9:0"), "does not have the row groups"),
        (lambda m: m["prefix_hashes"]["train"].update({"1": "0"}), "prefix hashes"),
        (lambda m: m["tokenizer"].update(eos_id=1), "lacks the EOS"),
        (lambda m: m["tokenizer"].update(sha256="0"), "does not list its tokenizer"),
    ],
)
def test_a_manifest_that_lies_is_found(folder, change, fault):
    edit_manifest(folder, change)
    with pytest.raises(PretokError, match=fault):
        verify(folder, workers=1)


def test_a_stray_file_that_load_dataset_would_read_is_found(folder):
    first = files_of(folder)[0]
    shutil.copy(first, first.with_name("000099.parquet"))
    with pytest.raises(PretokError, match=r"000099.parquet is not in manifest.json"):
        verify(folder, workers=1)


def test_a_manifests_sql_is_never_run(folder):
    own = [{"name": "trap", "query": "SELECT error('it ran')"}]
    edit_manifest(folder, lambda manifest: manifest["recipe"]["checks"].update(sql=own))
    assert verify(folder, workers=1) is None


def test_a_dataset_is_verified_over_http(folder):
    handler = partial(SimpleHTTPRequestHandler, directory=folder)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            verify(url := f"http://127.0.0.1:{server.server_port}", workers=1)
            edit_rows(files_of(folder)[0], change_a_token)
            with pytest.raises(PretokError, match=FIRST):
                verify(url, workers=1)
        finally:
            server.shutdown()
