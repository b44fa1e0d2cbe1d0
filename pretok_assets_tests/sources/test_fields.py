"""`where` and `template` work alike in every format, and reach nothing but the record."""

import csv
import io
import json
from datetime import date
from decimal import Decimal

import pyarrow as pa
import pytest
from pydantic import ValidationError

from pretok_assets.errors import PretokError
from pretok_assets.sources.expressions import Expression
from pretok_assets.sources.fields import Cell, named_fields
from pretok_assets_tests.sources.corpus import (
    arrow,
    parquet,
    recipe,
    records,
    sliced_records,
    write,
)
from pretok_assets_tests.sources.test_archives import tar

ROWS = [
    {"text": "a", "title": "A", "score": 4, "rank": 0.65, "meta": {"language": "en"}},
    {"text": "b", "title": "1984", "score": 10, "rank": 0.25, "meta": {"language": "de"}},
    {
        "text": "c",
        "title": "{{ text }} <&>",
        "score": None,
        "rank": 0.9,
        "meta": {"language": "en"},
    },
    {"text": "d", "title": "D", "score": 2, "rank": 0.7, "meta": {"language": None}},
]
SCHEMA = pa.Table.from_pylist(ROWS).schema.set(3, pa.field("rank", pa.float32()))


def lines(*rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def as_csv(delimiter):
    out = io.StringIO()
    rows = [[*list(row.values())[:-1], row["meta"]["language"]] for row in ROWS]
    header = ["text", "title", "score", "rank", "meta.language"]
    csv.writer(out, delimiter=delimiter).writerows([header, *rows])
    return out.getvalue()


FILES = {
    "a.jsonl": lines(*ROWS),
    "a.json": json.dumps(ROWS, indent=1),
    "a.parquet": parquet(pa.Table.from_pylist(ROWS, SCHEMA)),
    "a.arrow": arrow(pa.Table.from_pylist(ROWS, SCHEMA)),
    "a.csv": as_csv(";"),
    "a.tsv": as_csv("\t"),
}


def outcomes(path, **settings):
    return [
        "-" if r.dropped_as else f"<{r.problem.reason}>" if r.problem else r.text.decode()
        for r in records(path, **settings)
    ]


@pytest.mark.parametrize("name", FILES)
def test_where_keeps_the_same_records_in_every_format(tmp_path, name):
    kept = {
        "score >= 3 AND meta.language = 'en'": "a---",
        "meta['language'] <> 'de'": "a-c-",
        "score IS NULL OR title LIKE '19%' AND score > 9": "-bc-",
        "rank >= 0.65 AND rank <= 0.7 -- as written": "a--d",
        "NOT (score > rank * 10)": "a--d",
        "text.upper() IN ('A', 'D')": "a--d",
        "coalesce(absent, 0) = 1": "----",
    }
    path = write(tmp_path / name, FILES[name])
    assert {where: "".join(outcomes(path, where=where)) for where in kept} == kept


@pytest.mark.parametrize("name", FILES)
def test_a_template_joins_fields_whose_values_stay_text(tmp_path, name):
    path = write(tmp_path / name, FILES[name])
    expected = ["A: a 0.65\n", "-", "{{ text }} <&>: c 0.9\n", "D: d 0.7\n"]
    template = "{{ title }}: {{ text }} {{ rank }}\n"
    assert outcomes(path, template=template, where="rank > 0.5") == expected


def test_a_verdict_does_not_depend_on_the_records_around_it(tmp_path):
    values = [3, 2.5, "7", None, float("nan"), 2**64 - 1, [1], {"a": 1}, True, [1, "x"]]
    rows = [{"text": "t", "n": value} for value in values] + [{"text": "t"}, {"n": 1}, {"n": 5}]
    where = "try_cast(n AS DOUBLE) >= 3"
    together = outcomes(write(tmp_path / "all.jsonl", lines(*rows)), where=where)
    assert together[:6] + together[-3:] == [*"t-t--t--", "<missing_field>"]
    for row, outcome in zip(rows, together, strict=True):
        assert (
            outcomes(write(tmp_path / "one.jsonl", lines(row, {"n": None})), where=where)[0]
            == outcome
        )


def verdicts(where, *values):
    """For each value of `x`: kept, filtered or bad. Each gets the same alone as with the others."""
    together = Expression(where).results([Expression(where).values_in({"x": x}) for x in values])
    shown = "".join("k" if v is True else "-" if v is False else "!" for v in together)
    if values[1:]:
        assert shown == "".join(verdicts(where, x) for x in values)
    return shown


@pytest.mark.parametrize(
    ("where", "values", "expected"),
    [
        ("x = 0", ["0", "0.3", "0.49", "0.9", "0.0", 0.3, False], "k!!-k-k"),
        ("x NOT IN (0, 1)", ["0.3", "1", "2"], "!-k"),
        ("x = 0.5", ["0.49", "0.50"], "!k"),
        ("x BETWEEN '1.5' AND '2.4'", [1, 2, 2.4], "-!k"),
        ("CASE x WHEN 0 THEN true END OR nullif(x, 1) IS NULL", ["0.3", "0.9", "1"], "!!k"),
        ("(x->'a') = 0", ['{"a": 0.3}', '{"a": 0}'], "!k"),
        ("len(list_filter(x, lambda n: n = 0)) > 0", [["0.3"], ["0"]], "!k"),
        ("x = 1e18", [10**18, 10**18 + 1], "k!"),
        ("x::DOUBLE = 0", ["0", "0.3"], "k-"),
        ("x::VARCHAR = '1.5'", [Decimal("1.5"), Decimal("1.25"), 1.5, 1.25], "k-k-"),
        ("x % 2 = 0", [2**70, 2**70 + 1, 10**37 + 1, 10**40 + 1], "k--!"),
        ("x // 10 % 2 = 0", [10**19 + 10, 10**19 + 20], "-k"),
        ("x >= '2021-03-01'", ["2021/02/15", Cell("44242"), 44242, "15.02.2021"], "!!!!"),
        ("x < '2021-03-01'", ["2021-02-15T10:00+01:00", "2020", "", date(2021, 3, 2)], "kk--"),
        ("left(x, 10) IN ('2021-02-15')", ["2021/02/15", "2021-02-15 10:00"], "!k"),
        ("x > '2021-03-01 12:00'", ["2021-03-01T08:00", "2021-03-01 13:00Z"], "!k"),
        ("x > '2021/03'", ["2021/04/01", "2021-04-01"], "k!"),
        ("x > '01/03/2021'", ["15/02/2021"], "!"),
        ("x >= '2021'", ["3/1/2020", "2021-04-01", "2020", 2022], "!k-k"),
        ("x >= '20210301'", ["2021-04-01", "20210401120000"], "!k"),
        ("x IN ('2023.1.2', '03/01/2021')", ["2023.1.2", "03/01/2021", "9.1"], "kk-"),
        ("x != '2021-03-01'", ["unknown", "", "2021-03-01", "2021/03/01"], "kk-!"),
        ("x = '2021-04'", ["2021-04", "other"], "k-"),
        ("x::DATE >= '2021-3-1'", ["2021/02/15", "2021/03/15"], "-k"),
    ],
)
def test_no_comparison_rounds_or_orders_dates_by_their_letters(where, values, expected):
    assert verdicts(where, *values) == expected


def test_a_comparison_that_would_be_wrong_says_why(tmp_path):
    path = write(tmp_path / "a.jsonl", lines({"text": "t", "x": "0.3"}))
    assert "would round a number" in records(path, where="x = 0")[0].problem.detail
    assert "dates as text" in records(path, where="x > '2021-03-01'")[0].problem.detail


@pytest.mark.parametrize("first", [1234567890123456789, 2**63 + 1, 10**30 + 1])
def test_long_ids_in_a_csv_are_whole_numbers(tmp_path, first):
    path = write(tmp_path / "a.csv", "id,text\n" + "".join(f"{first + n},t\n" for n in range(4)))
    assert "".join(outcomes(path, where="id % 2 = 0")) == "-t-t"


@pytest.mark.parametrize("name", FILES)
def test_a_file_without_a_field_of_where_is_named(tmp_path, name):
    path = write(tmp_path / name, FILES[name])
    for where in ("grade >= 3", "score > 3 OR grade >= 3"):
        with pytest.raises(PretokError, match=f'web: {name} has no record with the field "grade"'):
            records(path, where=where)
    assert "".join(outcomes(path, where="grade IS NULL OR grade >= 3")) == "abcd"


def test_a_field_may_be_in_any_slice_but_must_be_in_each_member(tmp_path):
    without, last = lines(*[{"text": "a"}] * 50), lines({"text": "b", "n": 1})
    path = write(tmp_path / "a.jsonl", without + last)
    parts, found = sliced_records(path, 100, where="n = 1")
    assert (len(parts) > 2, [record.text for record in found if record.text]) == (True, [b"b"])
    with pytest.raises(PretokError, match='no record with the field "n"'):
        sliced_records(write(path, without), 100, where="n = 1")
    archive = write(
        tmp_path / "a.tar", tar({"a.jsonl": last.encode(), "b.jsonl": without.encode()})
    )
    with pytest.raises(PretokError, match=r"a\.tar/b\.jsonl has no record"):
        records(archive, where="n = 1")


@pytest.mark.parametrize("name", ["a.jsonl", "a.csv", "a.parquet"])
def test_a_template_names_any_field(tmp_path, name):
    row = {"Best Answer": "a", "field": "b"}
    content = [lines(row), "Best Answer,field\na,b", parquet(pa.Table.from_pylist([row]))]
    path = write(tmp_path / name, content[["a.jsonl", "a.csv", "a.parquet"].index(name)])
    template = "{{ field('Best Answer') }} {{ field }} {{ field('No Such') | default('c') }}"
    assert outcomes(path, template=template) == ["a b c"]
    assert outcomes(path, template='{{ field }}{{ field("No Such") }}') == ["<missing_field>"]


@pytest.mark.parametrize(
    "huge",
    ['"-" * n', "n * [0]", "9 ** (9 ** 9)", "2 ** n", '"-".ljust(n)', '"-" | center(width=n)'],
)
def test_a_huge_value_is_refused_before_it_is_made(tmp_path, huge):
    path = write(tmp_path / "a.jsonl", lines({"n": 10**12}, {"n": 2}))
    assert outcomes(path, template=f"{{{{ n }}}}{{{{ {huge} }}}}")[0] == "<template_failed>"
    assert outcomes(path, template='{{ "-" * (n % 9) ** 2 }}') == ["-", "----"]


@pytest.mark.parametrize(
    ("key", "text"),
    [
        *(("template", "{% if a %}" * n + "{% endif %}" * n) for n in (120, 300)),
        ("template", "{% for a in a %}" * 30 + "{% endfor %}" * 30),
        ("where", "abs(" * 400 + "a" + ")" * 400),
        ("where", "a" + " + 1" * 400),
    ],
    ids=range(5),
)
def test_deep_nesting_is_refused(key, text):
    with pytest.raises(ValidationError, match="less deeply nested"):
        recipe("unread", **{key: text})


def test_a_record_on_which_where_fails_is_bad_and_says_why(tmp_path):
    path = write(tmp_path / "a.jsonl", lines(*({"text": "t", "n": n} for n in (5, "5", "x"))))
    assert outcomes(path, where="n > 3") == ["t", "<where_failed>", "<where_failed>"]
    assert outcomes(path, where="n::INT > 3") == ["t", "t", "<where_failed>"]
    assert "Could not convert string 'x'" in records(path, where="n::INT > 3")[2].problem.detail


def test_where_reaches_lists_whole_objects_json_strings_and_plain_text(tmp_path):
    first = {"absent": None, "text": "a", "tags": [{"k": "x"}], "meta": {"n": 1}, "raw": '{"n": 2}'}
    path = write(tmp_path / "a.jsonl", lines(first, {"text": "b", "tags": [], "meta": {"m": 1}}))
    for where in (
        "len(list_filter(tags, lambda tag: tag.k = 'x')) > 0",
        "meta IS NOT NULL AND meta.n = 1",
        "(raw->>'n') = '2'",
        "tags[1].k = 'x' OR absent[1].k = 'x'",
    ):
        assert outcomes(path, where=where) == ["a", "-"]
    text = write(tmp_path / "a.txt", "short\n\nsomewhat longer")
    assert outcomes(text, separator="\n\n", where="length(text) > 5") == ["-", "somewhat longer"]


def test_a_cell_that_is_compared_with_a_string_is_text(tmp_path):
    path = write(tmp_path / "a.csv", "text,v,up,down\na,1.10,10,9\nb,1.1,9,10\nc,007,nan,1\n")
    kept = {"v = '1.10'": "a--", "v <> '7'": "abc", "v::TEXT LIKE '00%'": "--c", "v = 1.1": "ab-"}
    kept["up > down AND v LIKE '1%'"] = "a--"
    assert {where: "".join(outcomes(path, where=where)) for where in kept} == kept


@pytest.mark.parametrize(
    ("where", "kept"),
    [
        ("v > 2", "-b-"),
        ("v IS NULL", "a-c"),
        ("v <> '' AND try_cast(v AS DOUBLE) > 2", "-b-"),
        ("v <> 'n/a' AND trim(v)::DOUBLE > 2", "-b-"),
        ("v IN ('nan', '9')", "a--"),
        ("v IN ['nan', 'en']", "a--"),
        ("v LIKE 'na%'", "a--"),
        ("lower(v) <> 'en'", "ab-"),
        ("regexp_matches(v, '^n')", "a--"),
        ("(v = 'nan') IS TRUE", "a--"),
        ("(v = 'nan')::INT + (v LIKE 'n%')::INT = 2", "a--"),
        ("v || '_x' = 'nan_x'", "a--"),
        ("concat(v, '_x') = 'nan_x'", "a--"),
        ("v & 1 = 1", "-b-"),
        ("v <> '' AND v::INT > 2", "-b-"),
        ("v <> '' AND split_part(v, '/', 1)::REAL > 2", "-b-"),
    ],
)
def test_a_cell_with_nan_is_null_as_a_number_and_itself_as_text(tmp_path, where, kept):
    path = write(tmp_path / "a.csv", "text,v\na,nan\nb,3\nc,\n")
    assert "".join(outcomes(path, where=where)) == kept


def test_the_advice_for_a_list_with_nulls_leaves_out_only_them(tmp_path):
    path = write(tmp_path / "a.jsonl", lines({"choices": [0, "", None, 2]}))
    assert outcomes(path, template='{{ choices | select("defined") | list }}') == ["[0, '', 2]"]


def test_a_null_has_no_fields_and_a_templates_own_variable_is_none(tmp_path):
    path = write(tmp_path / "a.jsonl", lines({"md": None, "q": "a", "all": ["a", None]}))
    template = "{% if q %}{% set own = 1 %}{% endif %}{{ own }}"
    assert named_fields(recipe(path, template=template).sources[0]) == ["q"]
    assert "md.x" not in records(path, where="md.x IS NULL")[0].noted
    for printed in ("{{ all | join }}", "{{ all }}"):
        assert outcomes(path, template=printed) == ["<missing_field>"]


def test_of_parquet_only_the_named_columns_are_read(tmp_path, monkeypatch):
    import pyarrow.parquet as pq

    asked, original = set(), pq.ParquetFile.iter_batches

    def watched(file, size, groups=None, columns=None, **options):
        asked.update(columns if groups else ())
        return original(file, size, groups, columns, **options)

    monkeypatch.setattr(pq.ParquetFile, "iter_batches", watched)
    outcomes(write(tmp_path / "a.parquet", FILES["a.parquet"]), where="meta.language = 'en'")
    assert asked == {"text", "meta.language"}


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ("score >", "should be a DuckDB expression"),
        ("id IN (FROM 'ids.csv')", "cannot hold a subquery"),
        ("a = 1; COPY record TO 'out.csv'", "should be a DuckDB expression"),
        ("a = 1; SELECT 2", "one expression over one record"),
        ("a FROM 'ids.csv'", "one expression over one record"),
        ("a) OR (true", "should be a DuckDB expression"),
        ("read_text(a) IS NULL", "one expression over one record"),
        ("random() < score", "one expression over one record"),
        ("score > avg(score)", "one expression over one record"),
        ("date < now()", "cannot hold `now`"),
        ("date < current_date", "cannot hold `current_date`"),
        ("COLUMNS(*) > 1", "cannot hold `*`"),
        ("1 = 1", "should name a field"),
    ],
)
def test_where_is_refused_unless_it_is_a_condition_on_the_record_alone(where, message):
    with pytest.raises(ValidationError) as caught:
        records("unread", where=where)
    assert message in str(caught.value)


def test_a_template_loops_and_a_missing_or_null_field_makes_a_bad_record(tmp_path):
    choices = {"items": ["x", "y"]}
    rows = [{"q": "Why?", "choices": choices, "namespace": 0}, {"choices": choices}, {"q": None}]
    path = write(tmp_path / "a.jsonl", lines(*rows))
    loop = "{{ q }}{% for c in choices.items %} {{ loop.index }}. {{ c }}{% endfor %}"
    assert outcomes(path, template=loop) == ["Why? 1. x 2. y", *["<missing_field>"] * 2]
    assert outcomes(path, template="{{ namespace }}") == ["0", *["<missing_field>"] * 2]
    optional = "{% if q %}{{ q }}{% endif %}{{ hint | default('.') }}"
    assert outcomes(path, template=optional) == ["Why?.", ".", "."]
    assert (
        "'q' is undefined (it has: choices.items)" in records(path, template=loop)[1].problem.detail
    )


def test_a_template_stays_in_its_sandbox_and_within_the_size_limit(tmp_path):
    path = write(tmp_path / "a.jsonl", lines({"a": "x", "list": [1]}))
    for template in (
        "{{ a.__class__.__name__ }}",
        "{{ list.append(2) }}",
        "{{ a }}{% include 'a' %}",
    ):
        assert outcomes(path, template=template) == ["<template_failed>"]
    endless = (
        "{% for i in range(99999) %}{% for j in range(99999) %}{{ a }}{% endfor %}{% endfor %}"
    )
    assert records(path, 1000, template=endless)[0].problem.reason == "too_large"
    for template, message in (("{{ a", "should be Jinja"), ("{{ list | random }}", "random")):
        with pytest.raises(ValidationError, match=message):
            records(path, template=template)
    with pytest.raises(ValidationError, match="`template` or `text_field`, not both"):
        records(path, template="{{ a }}", text_field="a")
