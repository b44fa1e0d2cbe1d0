"""A damaged file fails by name, and a huge document is refused without being held."""

import gzip
import json
import os
import subprocess
import sys
import tracemalloc

import pyarrow as pa
import pytest

from pretok_assets import sources
from pretok_assets.errors import PretokError
from pretok_assets_tests.sources import corpus
from pretok_assets_tests.sources.corpus import COMPRESS, listed, records, texts, write

DOCS = [f"document {n}" for n in range(7)]
WHOLE = {
    **{f"a.jsonl{end}": pack(corpus.jsonl(*DOCS)) for end, pack in COMPRESS.items() if end},
    "a.parquet": corpus.parquet(corpus.table(DOCS)),
    "stream.arrow": corpus.arrow(corpus.table(DOCS)),
    "file.arrow": corpus.arrow(corpus.table(DOCS), pa.ipc.new_file),
}


@pytest.mark.parametrize("name", WHOLE)
def test_a_file_cut_anywhere_fails_even_with_skip(tmp_path, name):
    content = WHOLE[name]
    for size in range(0, len(content), 1 if len(content) < 300 else 8):
        with pytest.raises(PretokError, match=f"web: {name} is cut short"):
            records(write(tmp_path / name, content[:size]), on_bad_record="skip")


@pytest.mark.parametrize("name", [name for name in WHOLE if "jsonl" in name])
@pytest.mark.parametrize("at", [0, 2])
def test_a_damaged_later_frame_is_not_taken_for_the_end(tmp_path, name, at):
    damaged = bytearray(WHOLE[name])
    damaged[at] ^= 0xFF
    with pytest.raises(PretokError, match=f"web: {name} is cut short or is not valid"):
        records(write(tmp_path / name, WHOLE[name] + damaged))


def test_damage_is_not_hidden_by_another_encoding(tmp_path):
    content = gzip.compress(corpus.jsonl("?", *DOCS * 10_000), compresslevel=0)
    path = write(tmp_path / "a.jsonl.gz", content.replace(b'"?"', b'"\xff"', 1))
    with pytest.raises(PretokError, match="the file is damaged"):
        records(path)
    with pytest.raises(PretokError, match="is cut short or is not valid gzip"):
        records(path, encoding="cp1252")


def test_a_flipped_byte_in_parquet_never_loses_rows_silently(tmp_path):
    content = corpus.parquet(corpus.table(DOCS), write_page_checksum=True, store_schema=False)
    failures = 0
    for at in range(0, len(content), 4):
        damaged = bytearray(content)
        damaged[at] ^= 0x04
        try:
            assert len(records(write(tmp_path / "a.parquet", damaged))) == len(DOCS), at
        except PretokError:
            failures += 1
    assert failures > 100


@pytest.mark.parametrize("wrong", ["csv", "text", "jsonl"])
@pytest.mark.parametrize("name", ["a.parquet", "stream.arrow", "file.arrow"])
def test_a_table_read_in_another_format_says_what_it_is(tmp_path, name, wrong):
    kind = name.partition(".")[2]
    with pytest.raises(PretokError, match=f"is {kind.title()}, not {wrong}.\nSet `format: {kind}`"):
        records(write(tmp_path / name, WHOLE[name]), format=wrong)
    assert texts(write(tmp_path / "a.txt", "PAR1 is a receptor")) == ["PAR1 is a receptor"]


@pytest.mark.parametrize("name", ["a.jsonl", "a.jsonl.gz", "a.parquet", "a.arrow", "a.csv"])
@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n", "a Git LFS pointer"),
        ("\n<!DOCTYPE html><title>403</title>", "an HTML or XML page"),
    ],
)
def test_a_failed_download_is_recognized(tmp_path, name, content, message):
    with pytest.raises(PretokError, match=f"web: {name} is {message}"):
        records(write(tmp_path / name, content))


def test_a_web_page_is_a_fine_text_file(tmp_path):
    assert texts(write(tmp_path / "a.html", "<html>"), format="text") == ["<html>"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", WHOLE["a.jsonl.gz"], "is compressed, not plain jsonl"),
        ("a.parquet.gz", gzip.compress(WHOLE["a.parquet"]), "is compressed, not plain parquet"),
        ("a.arrow.gz", gzip.compress(WHOLE["file.arrow"]), "is compressed, not plain arrow"),
        ("a.json", '[{"text": "a"}, {"text": "b"}', "is cut short"),
        ("a.json", '[{"text": "a"}}]', "is not valid JSON"),
    ],
    ids=range(5),
)
def test_a_file_that_cannot_be_read_as_its_name_says_fails(tmp_path, name, content, message):
    with pytest.raises(PretokError, match=f"web: {name} {message}"):
        records(write(tmp_path / name, content))


SHAPES = {
    "a.jsonl": ('{"text": "a"}\n{"text": "', '"}\n{"text": "b"}'),
    "a.json": ('[{"text": "a"}, {"text": "', '"}, {"text": "b"}]'),
    "a.csv": ('text\na\n"\n', '\n"\nb\n'),
    "a.txt": ("a|", "|b"),
}


@pytest.mark.parametrize("name", SHAPES)
def test_a_huge_document_is_passed_without_being_held(tmp_path, name):
    before, after = (gzip.compress(part.encode()) for part in SHAPES[name])
    path = write(tmp_path / f"{name}.gz", before + gzip.compress(b"x" * 10**6) * 40 + after)
    tracemalloc.start()
    found = texts(path, max_bytes=1000, separator="|" if name == "a.txt" else None)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert found == ["a", "<too_large>", "b"]
    assert peak < 8_000_000


@pytest.mark.parametrize("name", SHAPES)
def test_a_huge_document_is_refused_before_its_end_is_read(tmp_path, name):
    content = gzip.compress(SHAPES[name][0].encode() + b"x" * 4 * 10**6)
    path = write(tmp_path / f"{name}.gz", content + b"never reached")
    source = corpus.recipe(path, separator="|").sources[0]
    found = sources.read(listed(path).files[0], source, 1000)
    assert (next(found).text, next(found).problem.reason) == (b"a", "too_large")


def test_the_limit_counts_the_text_and_not_its_escapes(tmp_path):
    docs = ["é" * 5, "é" * 5 + "x"]
    write(tmp_path / "a.jsonl", corpus.jsonl(*docs))
    write(tmp_path / "b.json", json.dumps([{"text": text} for text in docs]))
    write(tmp_path / "c.csv", corpus.delimited(docs))
    write(tmp_path / "d.parquet", corpus.parquet(corpus.table(docs)))
    write(tmp_path / "e.txt", docs[0])
    write(tmp_path / "f.txt", docs[1])
    assert texts(tmp_path, max_bytes=10) == [docs[0], "<too_large>"] * 5


def test_a_change_is_noticed_even_with_the_old_size_and_time(tmp_path):
    path = write(tmp_path / "a.txt", "a")
    (file,), before = listed(path).files, path.stat()
    sources.require_unchanged(file)
    while path.stat().st_ctime_ns == before.st_ctime_ns:
        path.write_text("b")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    with pytest.raises(PretokError, match=r"web: a\.txt was changed"):
        sources.require_unchanged(file)
    path.unlink()
    with pytest.raises(PretokError, match=r"web: a\.txt was changed or removed"):
        sources.require_unchanged(file)
    with pytest.raises(PretokError, match=r"web: a\.txt cannot be read: No such file"):
        list(sources.read(file, corpus.recipe(path).sources[0], 10))


def test_reading_imports_nothing_slow(tmp_path):
    for name, content in WHOLE.items():
        write(tmp_path / name, content)
    script = (
        "import sys; from pretok_assets_tests.sources.corpus import texts;"
        "slow = {'datasets', 'transformers', 'pandas', 'huggingface_hub', 'aiohttp', 'requests'};"
        "print(len(texts(sys.argv[1])), slow & set(sys.modules))"
    )
    printed = subprocess.check_output([sys.executable, "-c", script, tmp_path], text=True)
    assert printed == f"{len(WHOLE) * len(DOCS)} set()\n"


@pytest.mark.parametrize("name", ["a.txt", "a.jsonl", "a.csv"])
@pytest.mark.parametrize(
    ("saved_as", "encoding", "right"),
    [
        ("utf-8", "latin-1", "utf-8"),
        ("utf-8", "utf-16", "utf-8"),
        ("utf-16-le", "cp1252", "utf-16"),
        ("utf-16-be", "utf-16-le", "utf-16"),
        ("utf-32-le", "utf-16", "utf-32"),
    ],
)
def test_a_byte_order_mark_that_contradicts_the_encoding_is_an_error(
    tmp_path, name, saved_as, encoding, right
):
    content = {"a.txt": "caf\xe9", "a.jsonl": '{"text": "caf\xe9"}', "a.csv": "text\ncaf\xe9"}[name]
    path = write(tmp_path / name, f"\ufeff{content}".encode(saved_as))
    with pytest.raises(PretokError, match=rf"(?s)web: {name} starts with .*`encoding: {right}`"):
        texts(path, encoding=encoding)
    assert texts(path, encoding=right) == ["caf\xe9"]
