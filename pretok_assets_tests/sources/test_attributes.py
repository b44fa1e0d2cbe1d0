"""Attribute files, in the layouts of Dolma and RedPajama-V2."""

import gzip
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from pretok_assets import PretokError, sources
from pretok_assets.store.files import Store
from pretok_assets_tests.sources.corpus import LIMIT, recipe
from pretok_assets_tests.toys import (
    TINY,
    Watcher,
    quick_build,
    sql,
    words,
    write_recipe,
    write_records,
)

IDS = [{"id": n} for n in "abc"]


def write_gzip(path, records):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(gzip.compress("".join(json.dumps(r) + "\n" for r in records).encode()))


def texts(folder, *attributes, path="documents", **settings):
    own = recipe(folder / path, attributes=[folder / each for each in attributes], **settings)
    files = sources.list_sources(own).files
    return [
        r.text.decode() for f in files for r in sources.read(f, own.sources[0], LIMIT) if r.text
    ]


def test_dolmas_taggers_are_merged_under_attributes(tmp_path):
    for part in ("x/0", "y/0"):
        documents = [each | {"text": part + each["id"], "source": "web"} for each in IDS]
        write_gzip(tmp_path / f"documents/{part}.json.gz", documents)
        for name, scores in (("en", (0.9, 0.9, 0.1)), ("toxic", (0.8, 0.0, 0.0))):
            spans = ({"attributes": {name: [[0, 4, score]]}, "text": "no"} for score in scores)
            write_gzip(tmp_path / f"{name}/{part}.json.gz", map(dict.__or__, IDS, spans))
    where = "attributes.en[1][3] > 0.5 AND attributes.toxic[1][3] < 0.5 AND source = 'web'"
    assert texts(tmp_path, "en", "toxic", where=where) == ["x/0b", "y/0b"]
    assert texts(tmp_path, "en", template="{{ text }} {{ attributes.en[0][2] }}")[2] == "x/0c 0.1"


def test_redpajamas_signals_have_a_suffix_and_an_id_that_the_documents_lack(tmp_path):
    for name in ("en_head", "en_head.2", "de_head"):
        write_gzip(tmp_path / f"documents/0/{name}.json.gz", [{"raw_content": name}] * 2)
        signals = ({"id": f"{name}/{n}", "quality_signals": {"words": n}} for n in range(2))
        write_gzip(tmp_path / f"signals/0/{name}.signals.json.gz", signals)
        (tmp_path / "minhash/0").mkdir(parents=True, exist_ok=True)
        pq.write_table(pa.table({"band": [7, 8]}), tmp_path / f"minhash/0/{name}.minhash.parquet")
    settings = {"text_field": "raw_content", "where": "quality_signals.words = 1 AND band = 8"}
    assert texts(tmp_path, "signals", "minhash", **settings) == ["de_head", "en_head.2", "en_head"]


def test_one_table_takes_its_scores_from_one_spreadsheet(tmp_path):
    table = pa.table({"id": [1, 2], "text": ["a", "b"], "score": [9, 9]})
    pq.write_table(table, tmp_path / "a.parquet")
    (tmp_path / "scores.csv").write_bytes(b"\xef\xbb\xbfid;score\r\n1;0.2\r\n2;0.7\r\n")
    assert texts(tmp_path, "scores.csv", path="a.parquet", where="score > 0.5") == ["b"]


@pytest.mark.parametrize(
    ("name", "records", "said"),
    [
        ("b", IDS, r"attributes\[0\]: .* no file mirrors a.jsonl \(it has: b.jsonl\)"),
        ("a", IDS[:2], r"a.jsonl goes on at line 3, after attributes\[0\]/a.jsonl has ended"),
        ("a", IDS * 2, r"a.jsonl ends before attributes\[0\]/a.jsonl, which goes on at line 4"),
        ("a", IDS[::2], 'the id "b" on line 2, but .*a.jsonl has "c" on line 2'),
        ("a", [IDS[0], [], IDS[2]], "whose line 2 is an array"),
    ],
)
def test_files_that_are_out_of_step_are_an_error_that_names_the_line(tmp_path, name, records, said):
    write_records(tmp_path / "documents/a.jsonl", (each | {"text": "t"} for each in IDS))
    write_records(tmp_path / f"scores/{name}.jsonl", records)
    with pytest.raises(PretokError, match=said):
        texts(tmp_path, "scores", on_bad_record="skip")


def build_with(folder, scores, attributes="scores", **options):
    write_records(folder / "scores/part.jsonl", ({"score": score} for score in scores))
    source = {"name": "web", "path": "data", "attributes": attributes, "where": "score > 0"}
    quick_build(path := write_recipe(folder, sources=[source]), sizes=TINY, **options)
    return sql(path, "SELECT list(line ORDER BY line) FROM sampled_subset", sizes=TINY)[0][0]


def test_a_changed_attribute_file_is_read_again(tmp_path, without_checks, run):
    recipe = write_recipe(tmp_path, words(60))
    assert build_with(tmp_path, [0, 1] * 30) == list(range(2, 61, 2))
    assert build_with(tmp_path, [1, 0] * 30) == list(range(1, 60, 2))
    build_with(tmp_path, [2, 0] * 30, watcher=(watcher := Watcher()))
    assert list(watcher.stage_tasks) == ["sampled_subset"]
    assert json.loads(run("plan", recipe, "--json").out)["documents"] == 30


@pytest.mark.slow
def test_attributes_may_be_on_s3(tmp_path, s3_prefix):
    write_recipe(tmp_path, words(60))
    Store(s3_prefix).write("part.jsonl", b'{"score": 0}\n{"score": 1}\n' * 30)
    assert build_with(tmp_path, [], s3_prefix) == list(range(2, 61, 2))
