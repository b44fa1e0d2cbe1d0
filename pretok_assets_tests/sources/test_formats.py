"""An ordinary file reads like a clean one, and a broken record says where and why."""

import csv
import json

import duckdb
import pandas as pd
import pyarrow as pa
import pytest

from pretok_assets.errors import PretokError
from pretok_assets_tests.sources import corpus
from pretok_assets_tests.sources.corpus import records, sliced_records, texts, write


def test_a_lone_surrogate_is_replaced_and_a_pair_is_kept(tmp_path):
    lone, pair = records(write(tmp_path / "a.jsonl", corpus.jsonl("a\ud800b", "😀")))
    assert (lone.text.decode(), lone.repaired) == ("a\ufffdb", True)
    assert (pair.text.decode(), pair.repaired) == ("😀", False)


def test_whatever_python_and_pandas_write_is_read(tmp_path):
    rows = [
        {"score": float("inf"), "text": "a", "id": 7},
        {"text": "b", "score": 10**40, "id": "\udc80"},
        {"text": float("nan"), "id": None},
        {"text": None, "id": [1]},
    ]
    frame = pd.DataFrame({"text": ["c/d", None]}).to_json(orient="records", lines=True)
    path = write(tmp_path / "a.jsonl", "\n".join([*map(json.dumps, rows), "\ufeff" + frame]))
    assert texts(path) == ["a", "b", "", "", "c/d", ""]
    assert [record.id for record in records(path)] == ["7", "\ufffd", "", "[1]", "", ""]


@pytest.mark.parametrize(
    ("line", "reason", "detail"),
    [
        ('{"text": "a', "invalid_json", "is not valid JSON (Unterminated string"),
        ('"a"', "not_an_object", "is a string, not an object"),
        ('{"text": ["a"]}', "not_text", 'has an array in the field "text"'),
        ("[" * 100_000, "too_deep", "is nested too deeply"),
        (
            '{"id": 1, "content": "a", "url": ""}',
            "missing_field",
            'has no field "text" (it has: id, content, url).\nSet `text_field: content` on',
        ),
    ],
    ids=lambda value: value[:16],
)
def test_a_broken_line_is_one_record_among_the_good(tmp_path, line, reason, detail):
    path = write(tmp_path / "a.jsonl", f'{{"text": "a"}}\n\n{line}\n{{"text": "b"}}')
    assert texts(path) == ["a", f"<{reason}>", "b"]
    broken = records(path)[1]
    assert broken.line == 3
    assert broken.problem.detail.startswith(detail)


def test_values_of_an_array_know_their_lines(tmp_path):
    path = write(tmp_path / "a.json", '[\n{"text": "a"},\n\n7, {"text":\n"b"}, {"text": x}\n]\n')
    assert texts(path) == ["a", "<not_an_object>", "b", "<invalid_json>"]
    assert [record.line for record in records(path)] == [2, 4, 4, 5]


@pytest.mark.parametrize("name", ["a.jsonl", "a.parquet", "a.arrow"])
def test_fields_may_be_nested(tmp_path, name):
    rows = [{"doc": {"body": "a", "key": 1, "rest": [2]}}, {"doc": None}]
    content = {
        "a.jsonl": "\n".join(map(json.dumps, rows)),
        "a.parquet": corpus.parquet(pa.Table.from_pylist(rows)),
        "a.arrow": corpus.arrow(pa.Table.from_pylist(rows)),
    }
    found = records(
        write(tmp_path / name, content[name]), text_field="doc.body", id_field="doc.key"
    )
    assert [(r.text, r.id, r.problem) for r in found] == [(b"a", "1", None), (b"", "", None)]


@pytest.mark.parametrize(
    ("name", "save"), [("a.parquet", corpus.parquet), ("a.arrow", corpus.arrow)]
)
@pytest.mark.parametrize(
    "kind",
    [
        *(pa.string(), pa.large_string(), pa.string_view(), pa.json_()),
        *(pa.binary(), pa.large_binary(), pa.binary_view(), pa.dictionary(pa.int8(), pa.string())),
    ],
    ids=str,
)
def test_every_string_type_is_text(tmp_path, name, save, kind):
    column = pa.array(["é", None, "", "more than twelve bytes"]).cast(kind)
    path = write(tmp_path / name, save(pa.table({"text": column})))
    assert texts(path) == ["é", "", "", "more than twelve bytes"]


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        (
            {"id": [1], "body": ["a"]},
            r'no column "text" \(it has: id, body\).\nSet `text_field: body`',
        ),
        ({"text": [1]}, 'int64 in the column "text"'),
        ({"text": [b"\xff"]}, "text that is not UTF-8"),
    ],
)
def test_a_column_that_is_not_text_fails_the_file(tmp_path, columns, message):
    with pytest.raises(PretokError, match=f"web: a.parquet has {message}"):
        records(write(tmp_path / "a.parquet", corpus.parquet(pa.table(columns))))


@pytest.mark.parametrize(
    "content",
    [
        '\ufeffid,text\r\n1,"a, b"\r\n\r\n  \r\n2,c',
        "My export, 2026\n\nID;Text\n1;a, b\n2;c;;\n",
        "sep=\t\nid\t TEXT \tx\n1\ta, b\t\n2\tc\n",
        '"id", "text"\n1, "a, b"\n2, c\n',
    ],
)
def test_csv_is_read_as_spreadsheets_save_it(tmp_path, content):
    found = records(write(tmp_path / "A.CSV", content))
    assert [(record.id, record.text) for record in found] == [("1", b"a, b"), ("2", b"c")]


def test_a_csv_row_that_does_not_fit_its_header_is_not_cut_silently(tmp_path):
    path = write(tmp_path / "a.csv", 'text\n"a\nb"\nc, d\n"e" f\n5" disk\n' + "g" * 300_000)
    assert texts(path) == ["a\nb", "<invalid_csv>", "<invalid_csv>", '5" disk', "g" * 300_000]
    assert [record.line for record in records(path)] == [2, 4, 5, 6, 7]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('text\n"a\nb\nc\n', "a quote on line 2"),
        ("Title\nid;body\n1;a;b\n", r'no column "text" \(it has: id, body\)'),
    ],
)
def test_a_csv_whose_rows_cannot_be_told_fails(tmp_path, content, message):
    with pytest.raises(PretokError, match=f"web: a.csv has {message}"):
        records(write(tmp_path / "a.csv", content))


@pytest.mark.parametrize(
    ("content", "columns"),
    [
        ("question,answer\nwhy?,because\nwhich format?,text\nhow?,so\n", "question, answer"),
        ("id,type,content\n0,text,a\n1,text,b\n", "id, type, content"),
        ("id,type,content\r\r\n0,Text,a\r\r\n", "id, type, content"),
        (",answer\n0,text\n1,a\n", ", answer"),
        ("sentence\na\ntext\nb\n", "sentence"),
        ("id,body\n1,a;text;b\n2,c\n", "id, body"),
        ('id,body\n1,"a\n\nb, text, c\nd"\n', "id, body"),
    ],
)
def test_a_row_of_data_is_not_taken_for_the_header(tmp_path, content, columns):
    with pytest.raises(PretokError, match=rf'has no column "text" \(it has: {columns}\)'):
        records(write(tmp_path / "a.csv", content))


@pytest.mark.parametrize(
    "top",
    [
        "Export\nid,text\n1,",
        '"Export, 2026",\nid,text\n1,',
        '5" disks\nid,text\n1,',
        "Exported,2026\n,\nid,text\n1,",
        "Export\n\ntext\n",
        '"Two\nlines"\nid,text\n1,',
    ],
)
def test_a_title_is_narrower_than_the_header_or_set_off_from_it(tmp_path, top):
    assert texts(write(tmp_path / "a.csv", f"{top}a\n")) == ["a"]


def test_an_empty_last_cell_does_not_hide_an_unquoted_comma(tmp_path):
    path = write(tmp_path / "a.csv", "id,text,label\n1,Hello, world,\n2,a,x\n3,b,,,\n4,c\n")
    assert texts(path) == ["<invalid_csv>", "a", "b", "c"]
    assert texts(write(path, "id,text,label,,\n1,a,x,,\n")) == ["a"]


@pytest.mark.parametrize("delimiter", "\t|")
@pytest.mark.parametrize(
    "sentences",
    [['"Hello', "a", 'it was 5"', "b"], ["a", '"Hello"'], ['"x = ""', 'y"']],
    ids=["joined", "stripped", "doubled"],
)
def test_a_table_that_reads_both_ways_needs_quoting(tmp_path, delimiter, sentences):
    rows = [("id", "lang", "text"), *zip("1234", ["eng", "deu"] * 2, sentences, strict=False)]
    path = write(tmp_path / "a.tsv", "".join(delimiter.join(row) + "\n" for row in rows))
    with pytest.raises(PretokError, match=r"a\.tsv, line [23] .*\n.*`quoting: false`"):
        texts(path, on_bad_record="skip")
    assert texts(path, quoting=False) == sentences


@pytest.mark.parametrize(
    ("header", "between"), [('size (")', ""), ("id", "2\tb\t\n"), ("id", " \n")]
)
def test_an_untidy_line_does_not_let_quotes_join_rows(tmp_path, header, between):
    path = write(tmp_path / "a.tsv", f'{header}\ttext\n1\t"Open\n{between}3\tclose"\n')
    with pytest.raises(PretokError, match="`quoting: false`"):
        texts(path)


def test_wrong_columns_do_not_cut_a_tsv_at_its_commas(tmp_path):
    path = write(tmp_path / "a.tsv", "Id\tText\n1\teng\tHello, world\n2\teng\tYes, please\n")
    details = [record.problem.detail for record in records(path, columns=["id", "text"])]
    assert [detail.partition("\n")[0] for detail in details] == [
        "has 3 cells, but `columns` has 2."
    ] * 2


def test_a_marker_that_begins_each_line_needs_a_separator(tmp_path):
    with pytest.raises(PretokError, match="Set `separator"):
        texts(write(tmp_path / "a.txt", "<|endoftext|>a b c\n" * 3))


def test_without_quoting_a_quote_is_text(tmp_path):
    sentences = ['"Why?" she asked', '"', "x" * 2_000_000, "a"]
    path = write(tmp_path / "a.tsv", "text\n" + "\n".join(sentences))
    assert texts(path, quoting=False) == sentences
    assert texts(path, quoting=False, max_bytes=99) == [*sentences[:2], "<too_large>", "a"]
    assert "`quoting: false`" in records(write(path, f"text\n{sentences[0]}"))[0].problem.detail


def test_a_tsv_that_is_plainly_quoted_needs_no_setting(tmp_path):
    plain, doubtful = ['say "hi"', '"a"', "a\nb", "a\tb", ""], ["if a:\n\tb"]
    path = write(tmp_path / "a.tsv", corpus.delimited(plain, delimiter="\t"))
    assert texts(path) == plain
    write(path, corpus.delimited(doubtful, delimiter="\t"))
    assert texts(path, quoting=True) == doubtful
    write(path, corpus.delimited(["a", *doubtful], delimiter="\t", quoting=csv.QUOTE_ALL))
    assert texts(path) == ["a", *doubtful]


@pytest.mark.parametrize(("name", "delimiter"), [("a.csv", ","), ("a.csv", ";"), ("a.tsv", "\t")])
def test_columns_name_the_cells_of_a_file_without_a_header(tmp_path, name, delimiter):
    rows = [["Why,\nand how?", "text", "A"], ["When?", "a; b", "B"], ["What?", "c", "C"]]
    pd.DataFrame(rows).to_csv(path := tmp_path / name, sep=delimiter, header=False, index=False)
    named = {"columns": ["question", "choice", "id"], "text_field": "question"}
    with pytest.raises(PretokError, match="name its columns in `columns`"):
        texts(path, text_field="question")
    assert [(r.text.decode(), r.id) for r in records(path, **named)] == [(q, a) for q, _, a in rows]
    write(path, f"{delimiter.join(named['columns'])}\n{path.read_text()}too few\n")
    assert texts(path, **named) == [*(row[0] for row in rows), "<invalid_csv>"]
    with pytest.raises(PretokError, match=r'no column "text" \(it has: question, choice, id\)'):
        texts(path, columns=named["columns"])
    with pytest.raises(PretokError, match="columns: it is only for csv and tsv files"):
        texts(write(tmp_path / "a.jsonl", "{}"), **named)


def test_nulls_of_a_one_column_csv_are_counted(tmp_path):
    path = tmp_path / "a.csv"
    duckdb.sql("from (values ('a'), (null), ('b'), (null)) t(text)").write_csv(str(path))
    assert texts(path) == ["a", "", "b", ""]
    assert texts(write(path, "text\r\r\na\r\r\n\r\r\nb\r\r\n")) == ["a", "", "b"]


@pytest.mark.parametrize("name", ["a.parquet.gzip", "a.parquet.gz"])
def test_parquet_may_be_named_for_its_codec(tmp_path, name):
    pd.DataFrame({"text": ["a", "b"]}).to_parquet(tmp_path / name, compression="gzip")
    assert texts(tmp_path) == ["a", "b"]


@pytest.mark.parametrize(
    ("kind", "shown"), [("timestamp", "2026-01-02 00:00:00"), ("date", "2026-01-02")]
)
def test_an_id_beyond_the_calendar_is_left_out(tmp_path, kind, shown):
    rows = f"('infinity'::{kind}, 'a'), ('2026-01-02', 'b'), ('-infinity', 'c')"
    duckdb.sql(f"from (values {rows}) t(id, text)").write_parquet(str(tmp_path / "a.parquet"))
    assert [(r.id, r.text) for r in records(tmp_path)] == [("", b"a"), (shown, b"b"), ("", b"c")]


def test_paragraphs_know_their_lines_and_keep_their_text(tmp_path):
    found = records(write(tmp_path / "a.txt", " a\r\nb \r\n\r\n\r\nc\n"), separator="\n\n")
    assert [(record.line, record.text) for record in found] == [(1, b" a\r\nb "), (5, b"c")]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-be"])
@pytest.mark.parametrize(
    ("name", "content"),
    [("a.txt", "café"), ("a.jsonl", '{"text": "café"}'), ("a.csv", "text\ncafé")],
)
def test_the_stated_encoding_is_used_and_never_guessed(tmp_path, name, content, encoding):
    path = write(tmp_path / name, content.encode(encoding))
    assert texts(path, encoding=encoding) == ["café"]
    with pytest.raises(PretokError, match=f"web: {name} has bytes.* not utf-8.\nSet `encoding`"):
        records(path)


def test_only_files_that_can_be_entered_in_the_middle_are_sliced(tmp_path):
    docs = [f"document {n}" for n in range(30)]
    lines = corpus.jsonl(*docs)
    for name, content, is_sliced in [
        ("a.json", lines, True),
        ("a.parquet", corpus.parquet(corpus.table(docs)), True),
        ("a.arrow", corpus.arrow(corpus.table(docs)), True),
        ("a.jsonl.gz", corpus.COMPRESS[".gz"](lines), False),
        ("array.json", json.dumps([{"text": text} for text in docs]), False),
        ("a.csv", corpus.delimited(docs), False),
    ]:
        parts, found = sliced_records(write(tmp_path / name, content), 50)
        assert (len(parts) > 1, len(found)) == (is_sliced, 30 * is_sliced), name
    wide = write(tmp_path / "wide.jsonl", lines.decode().encode("utf-16"))
    assert sliced_records(wide, 50, encoding="utf-16") == ([], [])


@pytest.mark.parametrize("padding", [0, 5_000_000])
def test_an_integer_beyond_64_bits_keeps_its_digits(tmp_path, padding):
    record = {"id": 2**100, "text": "a", "n": [{"m": -(2**70)}], "x": 1e30, "pad": "a" * padding}
    path = write(tmp_path / "a.jsonl", json.dumps(record))
    assert records(path)[0].id == str(2**100)
    assert texts(path, template="{{ n[0].m }} {{ x }}", id_field="text") == [f"{-(2**70)} 1e+30"]
