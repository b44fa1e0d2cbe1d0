"""`where` and `template` work alike in every format, and reach nothing but the record."""

import csv
import io
import json

import pyarrow as pa
import pytest
from pydantic import ValidationError

from pretok_assets.sources.fields import named_fields
from pretok_assets_tests.sources.corpus import arrow, parquet, recipe, records, write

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
        "-" if r.is_filtered else f"<{r.problem.reason}>" if r.problem else r.text.decode()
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
        "absent = 1": "----",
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
        assert outcomes(write(tmp_path / "one.jsonl", lines(row)), where=where) == [outcome]


def test_a_record_on_which_where_fails_is_bad_and_says_why(tmp_path):
    path = write(tmp_path / "a.jsonl", lines(*({"text": "t", "n": n} for n in (5, "5", "x"))))
    assert outcomes(path, where="n > 3") == ["t", "<where_failed>", "<where_failed>"]
    assert outcomes(path, where="n::INT > 3") == ["t", "t", "<where_failed>"]
    assert "Could not convert string 'x'" in records(path, where="n::INT > 3")[2].problem.detail


def test_where_reaches_lists_whole_objects_json_strings_and_plain_text(tmp_path):
    first = {"text": "a", "tags": [{"k": "x"}], "meta": {"n": 1}, "raw": '{"n": 2}'}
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
    assert "md.x" not in records(path, where="md.x = 1")[0].names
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
        ("a = 1; SELECT 2", "one condition on one record"),
        ("a FROM 'ids.csv'", "one condition on one record"),
        ("a) OR (true", "should be a DuckDB expression"),
        ("read_text(a) IS NULL", "one condition on one record"),
        ("random() < score", "one condition on one record"),
        ("score > avg(score)", "one condition on one record"),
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
