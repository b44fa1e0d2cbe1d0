import gzip
import json
import re
from functools import cache

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from pretok_assets import Recipe, sources
from pretok_assets.planning import samples
from pretok_assets_tests.tokenizer.test_tokenizers import SMOL, T5
from pretok_assets_tests.toys import manifest_of, quick_build, words, write_jsonl, write_recipe

pytestmark = pytest.mark.usefixtures("without_checks")


@pytest.mark.parametrize("mode", ["concat", "chunk", "truncate", "best_fit"])
def test_the_plan_is_near_the_build_and_builds_nothing(tmp_path, run, monkeypatch, mode):
    monkeypatch.setattr(samples, "_STORED_BYTES", 0)
    monkeypatch.setattr(samples, "_HEAD_BYTES", 0)
    monkeypatch.setattr(samples, "_MIN_HEAD_BYTES", 20_000)
    for number in range(5):
        write_jsonl(tmp_path / "web" / f"{number}.jsonl", words(400 * (number + 1), number))
    write_jsonl(tmp_path / "books" / "0.jsonl", words(300, 9, 50, 90))
    recipe = write_recipe(
        tmp_path,
        sources=[{"name": "web", "path": "web"}, {"name": "books", "path": "books", "repeat": 2.5}],
        sample={"fraction": 0.8},
        pack={"mode": mode, "length": 32},
        split={"test_fraction": 0.1},
        output={"files": 4},
    )
    plan = json.loads(run("plan", recipe, "--json").out)
    assert not (tmp_path / "builds").exists()
    assert plan["sample_bytes"] < 40_000  # of 170,000

    ledger = manifest_of(quick_build(recipe))["ledger"]
    tokens = ledger["tokens"]
    assert plan["tokens"] == pytest.approx(tokens["encoded"] + tokens["repeated"], rel=0.1)
    assert plan["rows"]["train"] == pytest.approx(ledger["rows"]["train"], rel=0.1)
    assert plan["files"]["train"] == 4
    lost, padding = (tokens.get(item, 0) for item in ("truncated", "padding"))
    assert plan["lost_share"] == pytest.approx(lost / plan["tokens"], abs=0.03)
    assert plan["padding_share"] == pytest.approx(padding / ledger["rows"]["packed"] / 32, abs=0.03)
    assert plan["shares"]["web"] == pytest.approx(ledger["sources"]["web"]["share"], abs=0.05)


many_texts = cache(lambda: words(200_000))


@pytest.mark.parametrize("name", ["a.jsonl", "a.jsonl.gz", "a.csv", "a.json", "a.parquet"])
def test_the_head_of_a_file_knows_its_share(tmp_path, name):
    texts, path = many_texts(), tmp_path / name
    lines = "".join(json.dumps({"text": text}) + "\n" for text in texts).encode()
    if name == "a.parquet":
        pq.write_table(pa.table({"text": texts}), path)
    else:
        contents = {
            "a.csv": "\n".join(["text", *texts]).encode(),
            "a.json": json.dumps([{"text": text} for text in texts]).encode(),
            "a.jsonl.gz": gzip.compress(lines, 1),
        }
        path.write_bytes(contents.get(name, lines))
    recipe = Recipe.load(write_recipe(tmp_path, sources=[{"name": "web", "path": name}]))
    (file,) = sources.list_sources(recipe).files
    records, share = sources.read_head(file, recipe.sources[0], 10**6, 1_000_000)
    assert share < 0.6
    assert len(records) / share == pytest.approx(200_000, rel=0.1)


def test_the_plan_says_when_the_build_would_stop(tmp_path, run):
    recipe = write_recipe(tmp_path, words(100), output={"train_rows": 10**6})
    (tmp_path / "data" / "bad.jsonl").write_text('{"content": "a"}\n')
    printed = run("plan", recipe).out
    assert 'bad.jsonl, line 1 has no field "text"' in printed
    assert "asks for 1,000,000 rows" in printed
    assert "too few tokens" in run("plan", write_recipe(tmp_path, [""])).out


@pytest.mark.parametrize(
    ("tokenizer", "engine"), [(SMOL, "fastokens, with digits as added tokens"), (T5, "tokenizers")]
)
def test_the_plan_names_the_engine(tmp_path, run, tokenizer, engine):
    recipe = write_recipe(tmp_path, words(50), tokenize={"tokenizer": tokenizer})
    assert re.search(f"tokenizer engine +{engine} *\n", run("plan", recipe).out)
    assert json.loads(run("plan", recipe, "--json").out)["engine"] == engine
