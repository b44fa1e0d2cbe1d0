"""Files that decode to far more than they store are read a little at a time, or refused."""

import io
import json
import resource

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pretok_assets import sources
from pretok_assets.errors import PretokError
from pretok_assets.sources import faults, memory
from pretok_assets.sources.fields import fields_to_read, find
from pretok_assets.sources.formats import json_records, rows
from pretok_assets.sources.unpacking import zstd
from pretok_assets_tests import toys
from pretok_assets_tests.sources import corpus
from pretok_assets_tests.sources.corpus import LIMIT, recipe, texts, write

LONG = "long text " * 1000
COPIES = ["short"] * 500 + [LONG] * 100
SHARED = pa.array(COPIES).dictionary_encode()


def feather(table, writer=pa.ipc.new_file, chunksize=None, **options):
    out = io.BytesIO()
    with writer(out, table.schema, options=pa.ipc.IpcWriteOptions(**options)) as batches:
        batches.write_table(table, chunksize)
    return out.getvalue()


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


@pytest.mark.parametrize("name", ["a.parquet", "a.arrow"])
def test_long_texts_are_copied_a_few_at_once(tmp_path, monkeypatch, name):
    monkeypatch.setattr(rows, "BATCH_BYTES", 50_000)
    copied, utf8 = [], rows._utf8
    monkeypatch.setattr(rows, "_utf8", lambda *args: copied.append(utf8(*args)) or copied[-1])
    table = corpus.table(documents := [f"{n} {LONG}" for n in range(100)])
    content = feather(table) if name == "a.arrow" else corpus.parquet(table, row_group_size=100)
    assert texts(write(tmp_path / name, content)) == documents
    assert 40_000 < max(array.nbytes for array in copied) < 51_000


def swelling(name):
    """A small file that takes gigabytes in memory, and the settings under which it does."""
    if name == "a.jsonl":
        return '{"text": "a"}', {"template": "{{ '%8000000000s' % text }}"}
    if name == "a.txt.zst":
        packer = zstd.ZstdCompressor(options={zstd.CompressionParameter.window_log: 31})
        return packer.compress(b"a b") + packer.flush(), {}
    table = pa.table({"text": pa.DictionaryArray.from_arrays([0] * 1024, ["a " * 16_000_000])})
    return corpus.parquet(table, row_group_size=1024, store_schema=False), {}


@pytest.mark.parametrize("name", ["a.jsonl", "a.txt.zst", "a.parquet"])
def test_a_file_that_needs_too_much_memory_is_named_and_never_skipped(
    tmp_path, monkeypatch, run, name
):
    monkeypatch.setattr(memory, "DEFAULT_MB", 500)
    content, own = swelling(name)
    write(tmp_path / name, content)
    source = {"name": "web", "path": name, "on_bad_record": "skip", "on_bad_file": "skip"}
    path, before = toys.write_recipe(tmp_path, sources=[source | own]), data_limit()
    refused = pytest.raises(PretokError, match=f"web: {name} cannot be read within 500 MB")
    with refused, toys.session_on(path) as session:
        toys.run_stages(session, until="sampled_subset")
    assert "PRETOK_READ_LIMIT_MB" in run("plan", path).err
    assert data_limit() == before


def data_limit():
    return resource.getrlimit(resource.RLIMIT_DATA)


def test_the_limit_can_be_raised(monkeypatch):
    monkeypatch.setattr(memory, "DEFAULT_MB", 50)
    with memory.memory_limit(), pytest.raises(MemoryError):
        bytes(500_000_000)
    monkeypatch.setenv("PRETOK_READ_LIMIT_MB", "600")
    with memory.memory_limit():
        assert len(bytes(500_000_000)) == 500_000_000
    monkeypatch.setenv("PRETOK_READ_LIMIT_MB", "2GB")
    with pytest.raises(PretokError, match="_MB: should be a whole number"), memory.memory_limit():
        pass


def test_ordinary_parquet_keeps_its_large_batches(tmp_path, decoded):
    content = corpus.parquet(corpus.table(["a"] * 2048), row_group_size=2048)
    (file,) = corpus.listed(path := write(tmp_path / "a.parquet", content)).files
    assert len(list(sources.read(file, recipe(path).sources[0], LIMIT))) == 2048
    assert len(decoded) == 8


def test_of_a_long_json_line_only_the_named_fields_are_kept():
    record = {"a": {"numbers": [1.5] * 3_000_000, "b": "short"}, "id": 7, "n": [1]}
    source = recipe("unused", text_field="a.b", where="id = 7").sources[0]
    found = json_records.parser(source, LIMIT)(1, json.dumps(record).encode())
    assert found.fields == {"a": {"numbers": "", "b": "short"}, "id": 7, "n": ""}


def test_a_long_json_line_must_be_utf8_even_in_a_field_that_is_skipped(monkeypatch):
    monkeypatch.setattr(json_records, "WHOLE_BYTES", -1)
    with pytest.raises(faults.EncodingFault):
        json_records.parser(recipe("unused").sources[0], LIMIT)(1, b'{"text": "a", "b": "\xe9"}')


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


def test_objects_inside_a_long_record_are_not_taken_for_records(tmp_path):
    record = {"text": "short", "spans": [{"start": n} for n in range(30_000)]}
    assert texts(write(tmp_path / "a.jsonl", json.dumps(record))) == ["short"]


@pytest.mark.parametrize(("name", "layout"), [("a.jsonl", "{}\n{}"), ("a.json", "[\n{},\n{}]")])
def test_a_sample_grows_to_hold_a_long_first_record_and_no_more(tmp_path, name, layout):
    first = json.dumps({"text": "first", "numbers": [0] * 10_000})
    rest = ("\n" if name == "a.jsonl" else ",").join([json.dumps({"text": LONG})] * 100)
    (file,) = corpus.listed(path := write(tmp_path / name, layout.format(first, rest))).files
    head, share = sources.read_head(file, recipe(path).sources[0], LIMIT, 10_000)
    assert ([record.text for record in head], share) == ([b"first"], 40_000 / file.size)
