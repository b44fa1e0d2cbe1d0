"""Random documents come back from every format as they were written, wherever blocks end."""

import json
import re
from unittest.mock import patch

import pyarrow as pa
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from pretok_assets.sources import streams
from pretok_assets_tests.sources import corpus
from pretok_assets_tests.sources.corpus import COMPRESS, records, sliced_records, texts, write

seeded = settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=50,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
awkward = st.sampled_from([*'"\\,;[]{}\t\r\n \x00\x85\u2028\ufeff', "é", "😀"])
documents = st.lists(st.text(awkward | st.characters(codec="utf-8"), max_size=20), max_size=10)
block_sizes = st.integers(1, 40)
line_ends = st.sampled_from(["\n", "\r\n", "\r", "\n\n", "\r\n \r\n"])


def objects(docs):
    return [{"id": n, "nested": [{"x": "]"}], "text": text} for n, text in enumerate(docs)]


TEXT_FORMATS = {
    "lines.jsonl": lambda docs: corpus.jsonl(*docs),
    "lines.json": lambda docs: corpus.jsonl(*docs),
    "array.json": lambda docs: json.dumps(objects(docs)).encode(),
    "indented.json": lambda docs: json.dumps(objects(docs), indent=1, ensure_ascii=False).encode(),
    "joined.json": lambda docs: "".join(json.dumps(o, indent=1) for o in objects(docs)).encode(),
    "commas.csv": corpus.delimited,
    "semicolons.csv": lambda docs: corpus.delimited(docs, delimiter=";"),
    "tabs.tsv": lambda docs: corpus.delimited(docs, delimiter="\t"),
}
ROW_FORMATS = {
    "rows.parquet": corpus.parquet,
    "stream.arrow": corpus.arrow,
    "file.arrow": lambda rows: corpus.arrow(rows, pa.ipc.new_file),
}


@pytest.mark.parametrize("name", TEXT_FORMATS)
@seeded
@given(documents, st.sampled_from(list(COMPRESS)), st.integers(0, 80), block_sizes)
def test_text_formats_in_two_frames(tmp_path, name, docs, extension, frame, block):
    data, compress = TEXT_FORMATS[name](docs), COMPRESS[extension]
    path = write(tmp_path / (name + extension), compress(data[:frame]) + compress(data[frame:]))
    with patch.object(streams, "BLOCK_BYTES", block):
        assert texts(path) == docs


@pytest.mark.parametrize("name", ROW_FORMATS)
@seeded
@given(documents, st.integers(1, 600))
def test_row_formats_whole_and_sliced(tmp_path, name, docs, slice_bytes):
    path = write(tmp_path / name, ROW_FORMATS[name](corpus.table(docs)))
    whole = records(path)
    assert [(r.line, r.id, r.text.decode()) for r in whole] == [
        (n + 1, str(n), text) for n, text in enumerate(docs)
    ]
    parts, sliced = sliced_records(path, slice_bytes)
    assert sliced == (whole if parts else [])


@seeded
@given(documents, st.data(), st.integers(3, 60), block_sizes)
def test_slices_of_json_lines_hold_each_record_once(tmp_path, docs, data, slice_bytes, block):
    lines = [json.dumps({"text": text}, ensure_ascii=False) for text in docs] + ["broken"]
    content = "\ufeff" + "".join(data.draw(line_ends) + line for line in lines)
    path = write(tmp_path / "a.jsonl", content)
    with patch.object(streams, "BLOCK_BYTES", block):
        whole, (parts, sliced) = records(path), sliced_records(path, slice_bytes)
    assert [r.text.decode() for r in whole] == [*docs, ""]
    assert whole[-1].line == len(content.encode().splitlines())
    assert bool(parts) == (path.stat().st_size > slice_bytes)
    assert sliced == (whole if parts else [])


@seeded
@given(
    st.lists(st.sampled_from(["a", "é", "-", "\n", "\r\n", "\r"]), max_size=60).map("".join),
    st.sampled_from(["\n", "\n\n", "--", "\n-\n"]),
    block_sizes,
)
def test_a_separator_cuts_as_splitting_the_whole_file_would(tmp_path, content, separator, block):
    pieces = re.split(separator.replace("\n", r"(?:\r\n|\r(?!\n)|\n)"), content)
    kept = [piece if "-" in separator else piece.strip("\r\n") for piece in pieces]
    path = write(tmp_path / "a.txt", content)
    with patch.object(streams, "BLOCK_BYTES", block):
        assert texts(path, separator=separator) == [text for text in kept if text.strip("\r\n")]
        assert texts(path) == [content]
