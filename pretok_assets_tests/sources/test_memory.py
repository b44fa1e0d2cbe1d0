"""Files that decode to far more than they store are read a little at a time, or refused."""

import io
import json
import random
from dataclasses import replace

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pretok_assets import sources
from pretok_assets.checks import plain_readers
from pretok_assets.errors import InputError, PretokError
from pretok_assets.sources import faults
from pretok_assets.sources.fields import fields_to_read, find
from pretok_assets.sources.formats import (
    arrow,
    json_records,
    parquet,
    row_sizes,
    rows,
)
from pretok_assets_tests.sources import corpus
from pretok_assets_tests.sources.corpus import LIMIT, recipe, records, texts, write

LONG = "long text " * 1000
COPIES = ["short"] * 500 + [LONG] * 100
SHARED = pa.array(COPIES).dictionary_encode()


def feather(table, writer=pa.ipc.new_file, chunksize=None, **options):
    out = io.BytesIO()
    with writer(out, table.schema, options=pa.ipc.IpcWriteOptions(**options)) as batches:
        batches.write_table(table, chunksize)
    return out.getvalue()


def lower(monkeypatch, module, name, size):
    monkeypatch.setattr(module, name, replace(getattr(module, name), default_bytes=size))


@pytest.fixture
def decoded(monkeypatch):
    """The size of each batch that pyarrow decodes."""
    sizes, iter_batches = [], pq.ParquetFile.iter_batches

    def watched(*arguments, **options):
        for batch in iter_batches(*arguments, **options):
            sizes.append(batch.nbytes)
            yield batch

    monkeypatch.setattr(pq.ParquetFile, "iter_batches", watched)
    return sizes


@pytest.mark.parametrize("version", ["1.0", "2.0"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"use_dictionary": False, "column_encoding": "DELTA_BYTE_ARRAY"},
        {"use_dictionary": False, "write_batch_size": 1, "data_page_size": 1000},
    ],
    ids=["dictionary", "shared prefixes", "long rows after short ones"],
)
def test_parquet_decodes_few_rows_at_once_where_they_may_be_long(
    tmp_path, monkeypatch, decoded, options, version
):
    monkeypatch.setattr(parquet, "DECODED_BYTES", 50_000)
    options = {**options, "row_group_size": 1000, "data_page_version": version}
    content = corpus.parquet(pa.table({"text": COPIES}), **options)
    assert texts(write(tmp_path / "a.parquet", content)) == COPIES
    assert len(LONG) < max(decoded) < 51_000


@pytest.mark.parametrize("items", [[LONG] * 2, [7] * 2500], ids=["strings", "a run of numbers"])
def test_parquet_decodes_few_lists_at_once(tmp_path, monkeypatch, decoded, items):
    monkeypatch.setattr(parquet, "DECODED_BYTES", 50_000)
    table = pa.table({"text": ["a"] * 20, "meta": [{"items": items}] * 20})
    path = write(tmp_path / "a.parquet", corpus.parquet(table, row_group_size=100))
    assert texts(path, template="{{ meta['items'] | length }}") == [str(len(items))] * 20
    assert 20_000 < max(decoded) < 50_000


def test_ordinary_parquet_keeps_its_large_batches(tmp_path, decoded):
    content = corpus.parquet(corpus.table(["a"] * 2048), row_group_size=2048)
    (file,) = corpus.listed(path := write(tmp_path / "a.parquet", content)).files
    assert len(list(sources.read(file, recipe(path).sources[0], LIMIT))) == 2048
    assert len(decoded) == 2


@pytest.mark.parametrize(
    "column",
    [SHARED, pa.array(COPIES, pa.string_view()), pa.array(COPIES)],
    ids=lambda a: a.type.id,
)
def test_arrow_copies_few_texts_at_once(tmp_path, monkeypatch, column):
    monkeypatch.setattr(rows, "BATCH_BYTES", 50_000)
    copied, utf8 = [], rows._utf8
    monkeypatch.setattr(rows, "_utf8", lambda *args: copied.append(utf8(*args)) or copied[-1])
    assert texts(write(tmp_path / "a.arrow", feather(pa.table({"text": column})))) == COPIES
    assert 40_000 < max(array.nbytes for array in copied) < 51_000


WORDS = ["skipped", "ab", None, "a string of 20 bytes"]
LISTS = [["skipped"], ["ab", "c"], None, []]


@pytest.mark.parametrize(
    ("array", "sizes"),
    [
        (pa.array(WORDS), [102, 100, 120]),
        (pa.array(WORDS, pa.binary_view()), [102, 100, 120]),
        (pa.array(WORDS).dictionary_encode(), [102, 100, 120]),
        (pa.RunEndEncodedArray.from_arrays([1, 3, 4], ["skipped", "ab", "c"]), [102, 102, 101]),
        (pa.array(LISTS), [303, 100, 100]),
        (pa.array(LISTS, pa.list_view(pa.string())), [303, 100, 100]),
        (pa.array([[0], [1, 2, 3], [4]]), [400, 200]),
        (pa.array([["skipped"], ["ab"]], pa.list_(pa.string(), 1)), [202]),
        (pa.array([[], [("k", "abc")]], pa.map_(pa.string(), pa.string())), [404]),
        (pa.array([None, {"a": "ab", "b": [1]}]), [402]),
        (pa.array(["1", "[]"], pa.json_()), [102]),
    ],
)
def test_a_row_counts_its_bytes_and_100_for_each_value(array, sizes):
    assert row_sizes.row_bytes(array[1:]).tolist() == sizes


def test_books_and_articles_as_pyarrow_writes_them_are_within_the_limits(tmp_path, monkeypatch):
    """At a hundredth of the size: a page of books of 600 KB, and a batch of articles of 14 KB."""
    for module, name in ((parquet, "PAGE"), (arrow, "BATCH")):
        lower(monkeypatch, module, name, getattr(module, name).default_bytes // 100)
    books = [random.Random(n).randbytes(3000).hex() for n in range(1024)]
    content = corpus.parquet(corpus.table(books), row_group_size=None)
    assert texts(write(tmp_path / "a.parquet", content)) == books
    articles = [random.Random(n).randbytes(7000).hex() for n in range(655)]
    content = feather(corpus.table(articles), compression="lz4")
    assert texts(write(tmp_path / "a.arrow", content)) == articles


def test_a_page_over_the_limit_stops_the_build_until_the_limit_is_raised(tmp_path, monkeypatch):
    lower(monkeypatch, parquet, "PAGE", 500_000)
    options = {"use_dictionary": False, "compression": "zstd", "row_group_size": 1000}
    path = write(tmp_path / "a.parquet", corpus.parquet(corpus.table(COPIES), **options))
    with pytest.raises(
        PretokError, match=r"(?s)a.parquet, row group 0 has pages.*PRETOK_READ_LIMIT_MB to 2 or"
    ) as e:
        records(path)
    assert not isinstance(e.value, InputError)  # which `on_bad_file: skip` would pass over
    monkeypatch.setenv("PRETOK_READ_LIMIT_MB", "2")
    assert texts(path) == COPIES
    assert texts(path, max_bytes=1000) == COPIES[:500] + ["<too_large>"] * 100
    monkeypatch.setenv("PRETOK_READ_LIMIT_MB", "2GB")
    with pytest.raises(PretokError, match="PRETOK_READ_LIMIT_MB: should be a whole number"):
        records(path)


@pytest.mark.parametrize("writer", [pa.ipc.new_file, pa.ipc.new_stream])
@pytest.mark.parametrize("codec", ["zstd", "lz4"])
def test_a_compressed_arrow_batch_over_the_limit_is_refused(tmp_path, monkeypatch, writer, codec):
    lower(monkeypatch, arrow, "BATCH", 5_000_000)
    table = corpus.table(documents := ["short"] * 600 + [LONG] * 600)
    path = write(tmp_path / "a.arrow", feather(table, writer, 600, compression=codec))
    with pytest.raises(PretokError, match=r"a.arrow, a batch takes 7 MB .* limit of 5 MB"):
        records(path)
    with pytest.raises(PretokError, match="a batch takes"):
        corpus.sliced_records(path, 100)
    assert texts(write(path, feather(table, writer, 400, compression=codec))) == documents
    assert texts(write(path, feather(table, writer))) == documents


@pytest.mark.parametrize("name", ["a.parquet", "a.arrow", "a.jsonl", "a.json"])
def test_only_the_named_fields_count_towards_their_limit(tmp_path, monkeypatch, name):
    for module in (rows, json_records):
        lower(monkeypatch, module, "FIELDS", 1000 * faults.VALUE_BYTES)
    monkeypatch.setattr(json_records, "WHOLE_BYTES", 2000)
    both = [{"text": "a", "meta": {"numbers": [0] * n, "lang": "en"}} for n in (900, 1100)]
    lines, table = list(map(json.dumps, both)), pa.Table.from_pylist(both)
    content = {
        "a.parquet": corpus.parquet(table),
        "a.arrow": feather(table),
        "a.jsonl": "\n".join(lines),
        "a.json": "[" + ",\n".join(lines) + "]",
    }
    path = write(tmp_path / name, content[name])
    assert texts(path, where="meta.lang = 'en'") == ["a", "a"]
    with pytest.raises(PretokError, match=r"(row|line) 2 has fields that take"):
        records(path, where="len(meta.numbers) > 0")
    monkeypatch.setenv("PRETOK_READ_LIMIT_MB", "1")
    assert texts(path, where="len(meta.numbers) > 1000") == ["", "a"]


def test_of_a_long_json_line_only_the_named_fields_are_kept():
    record = {"a": {"numbers": [1.5] * 3_000_000, "b": "short"}, "id": 7, "n": [1]}
    source = recipe("unused", text_field="a.b", where="id = 7").sources[0]
    found = json_records.parser(source, LIMIT)(1, json.dumps(record).encode())
    assert found.fields == {"a": {"numbers": "", "b": "short"}, "id": 7, "n": ""}


KEYS = st.sampled_from(["text", "id", "a", "b", "a.b", '",]'])
SCALARS = st.none() | st.floats() | st.integers() | st.text('a"\\,[}é😀\ud800\n', max_size=20)
VALUES = st.recursive(SCALARS, lambda inner: st.lists(inner) | st.dictionaries(KEYS, inner))
SOURCES = [
    recipe("unused", **each).sources[0]
    for each in ({}, {"text_field": "a.b"}, {"template": "{{ a }} {{ b.a }}"}, {"id_field": "a.b"})
]


@settings(max_examples=150)
@given(st.dictionaries(KEYS, VALUES) | VALUES, st.booleans(), st.data())
def test_a_long_json_line_gives_what_a_short_one_does(value, is_ascii, data):
    line = json.dumps(value, ensure_ascii=is_ascii).encode(errors="replace")
    at = data.draw(st.integers(0, len(line)))
    typo = data.draw(st.sampled_from([b"", b",", b'"', b"]", b"{", b"\\"]))

    def outcome(source, line):
        try:
            record = json_records.parser(source, LIMIT)(1, line)
        except faults.EncodingFault:
            return "not UTF-8"
        fields = [find(record.fields or {}, name) for name in fields_to_read(source)]
        return repr((record.text, record.id, record.problem and record.problem.reason, fields))

    lines = line, line[:at] + typo + line[at:], line[:at] + typo + line[at + 1 :]
    whole = [outcome(source, each) for source in SOURCES for each in lines]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(json_records, "WHOLE_BYTES", -1)
        assert [outcome(source, each) for source in SOURCES for each in lines] == whole


@pytest.mark.parametrize("kind", ["parquet", "arrow"])
def test_the_check_holds_few_rows_and_says_how_far_they_reach(monkeypatch, kind):
    monkeypatch.setattr(plain_readers, "_HELD_BYTES", 25_000)
    table = pa.table({"text": SHARED})
    stream = io.BytesIO(feather(table) if kind == "arrow" else corpus.parquet(table))
    found, covered = plain_readers.read_rows(stream, kind, SOURCES[0], set(range(499, 550)))
    assert (found, covered) == ([{"text": text} for text in COPIES[499:503]], 503)


def test_the_check_takes_no_objects_inside_a_long_record_for_records(tmp_path):
    record = {"text": "short", "spans": [{"start": n} for n in range(30_000)]}
    assert texts(write(tmp_path / "a.jsonl", json.dumps(record))) == ["short"]


@pytest.mark.parametrize(("name", "layout"), [("a.jsonl", "{}\n{}"), ("a.json", "[\n{},\n{}]")])
def test_a_sample_grows_to_hold_a_long_first_record_and_no_more(tmp_path, name, layout):
    first = json.dumps({"text": "first", "numbers": [0] * 10_000})
    rest = ("\n" if name == "a.jsonl" else ",").join([json.dumps({"text": LONG})] * 100)
    (file,) = corpus.listed(path := write(tmp_path / name, layout.format(first, rest))).files
    head, share = sources.read_head(file, recipe(path).sources[0], LIMIT, 10_000)
    assert ([record.text for record in head], share) == ([b"first"], 40_000 / file.size)
