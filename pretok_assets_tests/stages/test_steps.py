"""A source's `steps`: the user's own Python, and named filters."""

import datetime
import json
import re
import shutil
import sys
from decimal import Decimal
from functools import partial
from textwrap import dedent

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml

from pretok_assets import PretokError, Recipe, build_definitions, verify
from pretok_assets.dataset.clean import clean
from pretok_assets.engine.context import RunOptions
from pretok_assets.engine.pool import Silent
from pretok_assets.errors import RecipeError
from pretok_assets.recipe.model import codes_of
from pretok_assets.sources import shaping
from pretok_assets.store.sizes import Sizes
from pretok_assets_tests.dask_cluster import dask_cluster
from pretok_assets_tests.pages import ROOT
from pretok_assets_tests.toys import (
    ROOMY,
    TINY,
    Watcher,
    contents_of,
    manifest_of,
    pretok,
    published,
    quick_build,
    run_stages,
    session_on,
    sql,
    words,
    write_jsonl,
    write_recipe,
    write_records,
)

TEXTS = words(120, shortest=2)
STEPS = """
    def double(record, times=2):
        return {"text": " ".join([record["text"]] * times)}

    def in_place(record):
        record["meta"]["words"] = len(record["text"].split())
        return record

    def logged(record):
        with open("calls.log", "a") as log:
            print(record["id"], file=log)
        return {"score": len(record["text"])}

    class Lengths:
        def __init__(self, add):
            self.add = add

        def __call__(self, batch):
            import numpy as np

            return {"score": np.array([len(t) for t in batch["text"].to_pylist()]) + self.add}

    def renamed(record):
        return {"body": record["text"]}

    def same(record):
        return record
"""


def write_code(folder, text=STEPS, name="mine.py"):
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    (folder / name).write_text(dedent(text).lstrip("\n"))


def with_steps(folder, *steps, source=(), **settings):
    named = [{"name": f"s{number}"} | step for number, step in enumerate(steps)]
    web = {"name": "web", "path": "data", "steps": named} | dict(source)
    return write_recipe(folder, sources=[web], **settings)


def texts_of(recipe, **options):
    with session_on(recipe, **options) as session:
        run_stages(session, until="sampled_subset")
    query = "SELECT text FROM sampled_subset ORDER BY file, line"
    return [text for (text,) in sql(recipe, query, **options)]


def take_calls(folder):
    log = folder / "calls.log"
    calls = log.read_text().split() if log.exists() else []
    log.unlink(missing_ok=True)
    return calls


@pytest.fixture
def folder(tmp_path):
    records = ({"id": n, "text": text, "meta": {}} for n, text in enumerate(TEXTS))
    write_records(tmp_path / "data/part.jsonl", records)
    write_code(tmp_path)
    return tmp_path


@pytest.fixture
def unchecked(folder, without_checks):
    return folder


def test_steps_run_in_order_and_each_is_counted_and_traced(folder):
    recipe = with_steps(
        folder,
        {"name": "short", "where": "length(text) > 6"},
        {"name": "twice", "map": "mine.py:double"},
        {"map": "mine.py:in_place"},
        {"map": "mine.py:Lengths", "batched": True, "with": {"add": 1000}},
        {"name": "long", "where": "score < 1060 AND meta.words > 0"},
        source={"where": "id >= 10", "template": "{{ text }} z"},
    )
    dataset, late = quick_build(recipe), list(enumerate(TEXTS, 1))[10:]
    kept = [(line, f"{t} {t} z") for line, t in late if len(t) > 6 and 2 * len(t) + 1 < 60]
    assert sql(recipe, "SELECT line, text FROM sampled_subset ORDER BY line") == kept
    short = sum(len(text) <= 6 for _, text in late)
    documents = manifest_of(dataset)["ledger"]["documents"]
    assert {item: n for item, n in documents.items() if re.match("filtered|changed", item)} == {
        "filtered": 10,
        "filtered_short": short,
        "filtered_long": 110 - short - len(kept),
        "changed_twice": 110 - short,
    }
    checks = {check["name"]: check["passed"] for check in manifest_of(dataset)["checks"]}
    assert checks["steps_repeatable"]
    verify(dataset, workers=1)


def test_a_dataset_has_each_steps_name_and_hash_and_opens_without_its_code(unchecked, run):
    write_code(unchecked, "def f(record, key):\n    return {}  # trade secret")
    recipe = with_steps(unchecked, {"map": "mine.py:f", "with": {"key": "hunter2"}})
    (code,) = codes_of(loaded := Recipe.load(recipe), loaded.sources[0]).values()
    dataset = quick_build(recipe)
    shown = manifest_of(dataset)["recipe"]["sources"][0]["steps"]
    assert shown == [{"name": "s0", "hash": code.identity}]
    assert not re.search(b"hunter2|trade secret|mine.py", b"".join(contents_of(dataset).values()))

    write_code(unchecked, "open('imported', 'w').close()\nraise SystemExit")
    for command in (
        ["sql", recipe, "FROM dropped"],
        ["clean", recipe],
        ["trace", dataset, "--idx", 0],
    ):
        assert run(*command).code == 0
    assert not (unchecked / "imported").exists()
    (unchecked / "recipe.yaml").write_text(yaml.safe_dump(manifest_of(dataset)["recipe"]))
    assert "has only its hash" in run("plan", recipe).err


@pytest.mark.parametrize("sizes", [TINY, ROOMY])
def test_a_step_is_called_once_for_each_record_whatever_changes_after_it(unchecked, sizes):
    def calls(*later, **settings):
        texts_of(with_steps(unchecked, {"map": "mine.py:logged"}, *later, **settings), sizes=sizes)
        return take_calls(unchecked)

    assert sorted(map(int, calls({"where": "score > 5"}))) == list(range(len(TEXTS)))
    assert not calls({"where": "score > 9"}, {"map": "mine.py:double"}, seed=1)
    assert not calls(source={"template": "{{ text }} a", "repeat": "score / 9"}, shards=3)
    assert not calls(sample={"fraction": 0.5}, tokenize={"eos": "<s>"})
    assert not calls({"map": "mine.py:renamed"}, source={"text_field": "body"})
    clean(
        Recipe.load(unchecked / "recipe.yaml"), RunOptions(sizes=sizes), Silent(), everything=False
    )
    assert not calls({"where": "score > 20"})
    assert texts_of(unchecked / "recipe.yaml", sizes=sizes) == [t for t in TEXTS if len(t) > 20]


def test_a_variant_in_another_folder_shares_the_results(unchecked):
    steps = [{"name": "score", "map": "mine.py:logged"}, {"name": "low", "where": "score > 5"}]
    quick_build(with_steps(unchecked, *steps))
    take_calls(unchecked)
    (elsewhere := unchecked / "other").mkdir()
    (elsewhere / "v.yaml").write_text("extends: ../recipe.yaml\nname: v\nsample: {fraction: 0.5}")
    quick_build(elsewhere / "v.yaml")
    steps[1]["where"] = "score > 20"
    sources = [{"name": "web", "path": "data", "steps": steps}]
    variant = {"extends": "recipe.yaml", "name": "w", "sources": sources}
    (unchecked / "w.yaml").write_text(yaml.safe_dump(variant))
    assert texts_of(unchecked / "w.yaml") == [text for text in TEXTS if len(text) > 20]
    assert not take_calls(unchecked) + take_calls(elsewhere)


def test_results_outlast_a_failure_and_damaged_ones_are_made_again(unchecked, monkeypatch):
    monkeypatch.setattr(shaping, "_CALL_RECORDS", 8)
    write_code(unchecked, "def f(record):\n    return {'n': 1 / (record['id'] - 70)}", "later.py")
    steps, sizes = ({"map": "mine.py:logged"}, {"map": "later.py:f"}), Sizes(block_bytes=500)
    with pytest.raises(PretokError, match="line 71: the step s1 fails"):
        texts_of(with_steps(unchecked, *steps), sizes=sizes)
    before, skips = take_calls(unchecked), {"on_bad_record": "skip"}
    found = texts_of(with_steps(unchecked, *steps, source=skips), sizes=sizes)
    assert found == TEXTS[:70] + TEXTS[71:]
    assert before + take_calls(unchecked) == list(map(str, range(len(TEXTS))))

    for run in (unchecked / "builds/toy/stages/sampled_subset").glob("*.run-0.arrow"):
        run.write_bytes(run.read_bytes()[:-9] + b"123456789")
    assert texts_of(unchecked / "recipe.yaml", sizes=sizes) == found
    assert len(take_calls(unchecked)) == len(TEXTS)


def test_results_go_only_to_the_records_that_they_were_made_for(unchecked):
    write_code(unchecked, "def f(r):\n    return {'text': r.get('text') or r['body']}")
    shutil.rmtree(data := unchecked / "data")
    data.mkdir()
    for number in range(80):  # a file of one column is readable only if the recipe names it
        (data / f"{number:02}.csv").write_text(f"{'body' if number % 2 else 'text'}\n{number}\n")
    first, skips = {"map": "mine.py:f"}, {"on_bad_file": "skip"}
    assert texts_of(with_steps(unchecked, first, source=skips)) == [*map(str, range(0, 80, 2))]
    recipe = with_steps(unchecked, first, {"where": "body IS NULL OR true"}, source=skips)
    assert texts_of(recipe) == [*map(str, range(80))]


def test_a_failure_that_has_passed_is_tried_again_once_it_is_not_skipped(unchecked):
    code = "import os\ndef f(r):\n    assert r['id'] != 50 or os.path.exists('well')\n    return {}"
    write_code(unchecked, code)
    skipping = partial(
        with_steps, unchecked, {"map": "mine.py:f"}, source={"on_bad_record": "skip"}
    )
    assert len(texts_of(skipping())) == len(TEXTS) - 1
    (unchecked / "well").touch()
    assert texts_of(with_steps(unchecked, {"map": "mine.py:f"})) == TEXTS
    assert texts_of(skipping(seed=1)) == TEXTS


IMPORTS = {
    "plain": ("mine.py:f", "import helper", "helper.py"),
    "in a function": ("mine.py:f", "", "helper.py"),
    "beside the file": ("code/mine.py:f", "import helper", "code/helper.py"),
    "from the recipe's folder": ("code/mine.py:f", "from lib import helper", "lib/helper.py"),
    "relative": ("pkg/mine.py:f", "from . import helper", "pkg/helper.py"),
    "by module": ("pkg.mine:f", "from pkg import helper", "pkg/helper.py"),
    "installed": ("far.mine:f", "from far import helper", "site/far/helper.py"),
    "named as in the library": ("string.py:f", "import string, helper\nstring.digits", "helper.py"),
}


@pytest.mark.parametrize(("target", "line", "helper"), IMPORTS.values(), ids=IMPORTS)
def test_an_edit_of_an_imported_module_runs_the_step_again(
    unchecked, monkeypatch, target, line, helper
):
    for package in ("pkg", "site/far"):
        write_code(unchecked, "", f"{package}/__init__.py")
    monkeypatch.syspath_prepend(unchecked / "site")
    name = target.partition(":")[0].removesuffix(".py").replace(".", "/").replace("far", "site/far")
    inner = "pass" if line else "import helper"
    body = f"{line}\ndef f(record):\n    {inner}\n    return {{'text': helper.WORD}}"
    write_code(unchecked, body, f"{name}.py")
    for word in "ab":
        write_code(unchecked, f"WORD = '{word}'", helper)
        assert set(texts_of(with_steps(unchecked, {"map": target}))) == {word}
    assert not {"helper", "mine", "pkg", "far", "lib"} & sys.modules.keys()


def test_with_and_files_are_hashed_and_paths_start_at_the_recipes_folder(unchecked):
    code = "def f(record, more):\n    return {'text': open('model/w.txt').read() + more}"
    write_code(unchecked, code)
    for word, more in (("a", " b"), ("c", " b"), ("c", " d")):
        write_code(unchecked, word, "model/w.txt")
        step = {"map": "mine.py:f", "with": {"more": more}, "files": ["model"]}
        assert set(texts_of(with_steps(unchecked, step))) == {word + more}


def test_a_hidden_import_from_the_folder_must_be_named_in_files(unchecked):
    code = """
        from importlib import import_module

        def f(record):
            return {"text": import_module("helper").WORD}
    """
    write_code(unchecked, code)
    write_code(unchecked, "WORD = 'a'", "helper.py")
    with pytest.raises(PretokError, match="Name it, or its folder, in the step's `files`"):
        texts_of(with_steps(unchecked, {"map": "mine.py:f"}, source={"on_bad_record": "skip"}))
    for word in "ab":
        write_code(unchecked, f"WORD = '{word}'", "helper.py")
        step = {"map": "mine.py:f", "files": "helper.py"}
        assert set(texts_of(with_steps(unchecked, step))) == {word}


def test_two_steps_may_each_have_a_module_of_one_name(unchecked):
    code = "def f(record):\n    import helper\n    return {'text': record['text'] + helper.WORD}"
    for word in "ab":
        write_code(unchecked, code, f"{word}/mine.py")
        write_code(unchecked, f"WORD = ' {word}'", f"{word}/helper.py")
    recipe = with_steps(unchecked, {"map": "a/mine.py:f"}, {"map": "b/mine.py:f"})
    assert texts_of(recipe) == [f"{text} a b" for text in TEXTS]


def test_arguments_are_typed_as_in_json(tmp_path):
    step = "{name: s, map: 'a.py:f', with: {a: 20, b: [1e-3, -0.5, true], c: '7', d: no, e: 007}}"
    sources = f"sources: [{{name: web, path: data, steps: [{step}]}}]"
    (tmp_path / "r.yaml").write_text(f"name: r\n{sources}\ntokenize: {{tokenizer: t}}")
    arguments = Recipe.load(tmp_path / "r.yaml").sources[0].steps[0].arguments
    assert json.dumps(arguments) == json.dumps(
        {"a": 20, "b": [0.001, -0.5, True], "c": "7", "d": "no", "e": "007"}
    )


@pytest.mark.parametrize("value", ["hash(record['text'])", "open('unlisted.txt').read()"])
def test_a_step_that_follows_from_more_than_it_declares_is_blocked(folder, value):
    write_code(folder, f"def f(record):\n    return {{'x': {value}}}")
    write_code(folder, "before", "unlisted.txt")
    texts_of(with_steps(folder, {"map": "mine.py:f"}))
    write_code(folder, "after", "unlisted.txt")
    with pytest.raises(PretokError, match="steps_repeatable"):
        quick_build(with_steps(folder, {"map": "mine.py:f"}, {"where": "x IS NOT NULL"}))


def test_the_check_gives_a_step_the_very_values_and_batch_that_it_had(tmp_path):
    day = datetime.datetime(2020, 1, 2)
    more = {"when": day, "day": day.date(), "price": Decimal("1.50"), "raw": b"\xff", "nan": 1e999}
    (tmp_path / "data").mkdir()
    table = pa.Table.from_pylist([{"text": text, "v": {"a": [1, 2]}} | more for text in TEXTS])
    counts = pa.array([[(1, "x")]] * len(TEXTS), pa.map_(pa.int32(), pa.string()))
    pq.write_table(table.append_column("counts", counts), tmp_path / "data/a.parquet")
    code = """
        def one(record):
            print("noise")
            arrays = {"a": __import__("numpy").array([1, 2])}
            return {"seen": repr(record), "nan": float("nan"), "counts": None, "v": arrays}

        def many(batch):
            return {"size": [len(batch)] * len(batch), "types": [str(batch.schema)] * len(batch)}
    """
    write_code(tmp_path, code)
    steps = {"map": "mine.py:one"}, {"map": "mine.py:many", "batched": True}
    checks = manifest_of(quick_build(with_steps(tmp_path, *steps)))["checks"]
    (check,) = (check for check in checks if check["name"] == "steps_repeatable")
    assert "both steps" in check["summary"]


RAISING = """
    def one(record):
        return {"n": inverse(record["id"])}

    def many(batch):
        return {"n": [inverse(n) for n in batch["id"].to_pylist()]}

    def inverse(n):
        return 1 / (n % 50 - 40)
"""


@pytest.mark.parametrize("step", [{"map": "mine.py:one"}, {"map": "mine.py:many", "batched": True}])
def test_an_exception_names_the_step_the_record_and_the_users_line(unchecked, step):
    write_code(unchecked, RAISING)
    said = r"web: part.jsonl, line 41: the step s0 fails \(mine.py, line 8: ZeroDivisionError"
    with pytest.raises(PretokError, match=said):
        texts_of(with_steps(unchecked, step))
    recipe = with_steps(unchecked, step, source={"on_bad_record": "skip"})
    assert texts_of(recipe) == [text for n, text in enumerate(TEXTS) if n % 50 != 40]
    assert sql(recipe, "SELECT line, reason FROM skipped") == [(41, "s0_failed"), (91, "s0_failed")]
    with pytest.raises(PretokError, match=said):
        texts_of(with_steps(unchecked, step))


@pytest.mark.parametrize(
    ("body", "batched", "said"),
    [
        ("return None", False, "line 1: the step s0 returns None.*test it in a `where` step"),
        ("return x['text']", False, "returns a value of the type str"),
        ("return {'a': object()}", False, "cannot be stored .it holds a value of the type object"),
        ("return {1: 2}", False, "a field's name is not a string"),
        ("return [1]", True, "returns a value of the type list.*dict of columns"),
        ("return {'a': [1]}", True, "returns 1 values as 'a', for a batch of 32"),
        ("return {'a': 'b' * 32}", True, "returns a value of the type str as 'a'"),
        ("return {'a': 1}", True, "returns a value of the type int as 'a'"),
        ("return {'a': (open('gone') for _ in x['id'])}", True, "line 2: FileNotFoundError"),
        ("assert len(x) == 1; return {}", True, "on none of its records alone"),
        ("import no_such_library", False, "mine.py, line 2: ModuleNotFoundError"),
        ("open('no-such-model')", True, "mine.py, line 2: FileNotFoundError"),
        ("pass\nraise SystemExit(3)", False, "s0 cannot start .mine.py, line 3: SystemExit"),
        ("pass\nf = lambda x, least: {}", False, "missing a required argument: 'least'"),
        ("pass\ndel f", False, "has no attribute 'f'"),
        ("return (", False, "cannot use the step s0: .*mine.py, line 2"),
    ],
)
def test_a_fault_of_the_step_itself_is_never_skipped(unchecked, body, batched, said):
    write_code(unchecked, f"def f(x):\n    {body}")
    step = {"map": "mine.py:f", "batched": batched}
    with pytest.raises(PretokError, match=f"(?s){said}"):
        texts_of(with_steps(unchecked, step, source={"on_bad_record": "skip"}))


@pytest.mark.parametrize(
    ("step", "said"),
    [
        ({}, "needs either `where` or `map`"),
        ({"map": "mine.py:same", "where": "a"}, "needs either"),
        ({"where": "a", "with": {"b": 1}}, "only with `map`"),
        ({"map": "mine.py"}, "file.py:name"),
        ({"map": "gone.py:f"}, "No such file.*gone.py"),
        ({"map": "mine.py:same", "files": "gone.bin"}, "No such file.*gone.bin"),
        ({"map": "gone:f"}, "no Python file is installed as gone"),
        ({"map": "mine.py:same", "wiht": {}}, "Did you mean `with`"),
    ],
)
def test_a_wrong_step_is_refused_before_any_work(unchecked, step, said):
    with pytest.raises(RecipeError, match=said):
        texts_of(with_steps(unchecked, step))
    assert not (unchecked / "builds").exists()


def test_a_step_sees_every_field_in_every_format_and_may_make_the_text(unchecked):
    code = "def f(r):\n    return {'text': r.get('body') or r['text'], 'id': r.get('url', 'own')}"
    write_code(unchecked, code)
    shutil.rmtree(data := unchecked / "data")
    write_records(data / "a.jsonl", [{"id": 1, "body": "a \ud800", "url": "u", "big": 2**70}])
    (data / "b.csv").write_text("A title\nbody;url\nb;v\n")
    pq.write_table(pa.table({"body": [b"c"], "url": ["w"]}), data / "c.parquet")
    (data / "d.txt").write_text("d")
    recipe = with_steps(unchecked, {"map": "mine.py:f"}, {"map": "mine.py:f"})
    assert texts_of(recipe) == ["a \ufffd", "b", "c", "d"]
    assert sql(recipe, "SELECT list(id ORDER BY file) FROM sampled_subset") == [([*"uvw", "own"],)]


def test_batches_span_small_files_and_are_divided_where_types_differ(unchecked):
    write_code(unchecked, "def f(batch):\n    return {'text': [f'{len(batch)}'] * len(batch)}")
    shutil.rmtree(data := unchecked / "data")
    for number in range(200):
        write_records(data / f"{number}.jsonl", [{"id": number}])
    recipe = with_steps(unchecked, {"map": "mine.py:f", "batched": True})
    assert max(map(int, texts_of(recipe))) > 3
    shutil.rmtree(data)
    write_records(data / "a.jsonl", [{"id": 1}, {"id": 2}, {"id": "c"}, {"other": 4}])
    assert texts_of(recipe) == ["2"] * 4


def test_the_view_has_the_same_sample_of_each_rule_however_the_work_is_divided(unchecked):
    write_jsonl(unchecked / "data/part.jsonl", texts := [*words(420), "a " * 5000])
    steps = {"name": "short", "where": "length(text) > 20"}, {"where": "length(text) < 38"}
    recipe, samples = with_steps(unchecked, *steps), []
    for sizes in (ROOMY, Sizes(small_file_bytes=0, slice_bytes=5000)):
        quick_build(recipe, out := unchecked / str(len(samples)), sizes=sizes)
        query = "SELECT reason, line, text, evidence FROM dropped ORDER BY line"
        samples.append(sql(recipe, query, out=out, sizes=sizes))
    assert samples[0] == samples[1]
    short = [row for row in samples[0] if row[0] == "filtered_short"]
    assert (len(short), short[0][3]) == (100, "does not meet length(text) > 20")
    assert len(samples[0]) - 100 == sum(len(text) >= 38 for text in texts)
    assert all(text == texts[line - 1][:8000] for _, line, text, _ in samples[0])
    assert short[-1][1] > 350


def test_the_plan_runs_the_steps_on_a_few_records(unchecked, run):
    write_jsonl(unchecked / "data/part.jsonl", words(5000))
    steps = {"map": "mine.py:logged"}, {"where": "score > 20"}, {"map": "mine.py:double"}
    plan = json.loads(run("plan", recipe := with_steps(unchecked, *steps), "--json").out)
    assert len(take_calls(unchecked)) <= 1000
    tokens = manifest_of(quick_build(recipe))["ledger"]["tokens"]["encoded"]
    assert plan["tokens"] == pytest.approx(tokens, rel=0.1)


def test_a_step_that_changes_nothing_changes_no_row_and_encodes_nothing(unchecked):
    plain, watcher = published(quick_build(with_steps(unchecked))), Watcher()
    steps = {"map": "mine.py:same"}, {"map": "mine.py:same", "batched": True}
    assert published(quick_build(with_steps(unchecked, *steps), watcher=watcher)) == plain
    assert list(watcher.stage_tasks) == ["sampled_subset"]


def test_dagster_loads_no_step_and_sees_an_edit_as_a_new_code_version(folder):
    def versions(code):
        write_code(folder, code)
        assets = build_definitions(with_steps(folder, {"map": "mine.py:f"})).assets
        return {spec.key.path[-1]: spec.code_version for each in assets for spec in each.specs}

    first, second = versions("raise SystemExit(1)"), versions("raise SystemExit(2)")
    assert [name for name in first if first[name] != second[name]] == ["sampled_subset", "dataset"]


def test_the_examples_keep_english_and_mask_addresses(tmp_path, without_checks):
    shutil.copytree(ROOT / "examples/steps", tmp_path, dirs_exist_ok=True)
    english = "If you have any questions about your order, please write to {} before Friday."
    others = [
        "Wenn Sie Fragen zu Ihrer Bestellung haben, schreiben Sie uns bitte vor Freitag.",
        "Si vous avez des questions sur votre commande, écrivez-nous avant vendredi.",
    ]
    write_jsonl(tmp_path / "data/a.jsonl", [*others, english.format("a.b+c@mail.shop.org")])
    assert texts_of(tmp_path / "recipe.yaml") == [english.format("email@example.com")]
    assert sql(tmp_path / "recipe.yaml", "SELECT list(text ORDER BY line) FROM dropped") == [
        (others,)
    ]


@pytest.mark.slow
def test_workers_and_a_cluster_give_the_bytes_of_one_process(folder):
    for number in range(6):
        write_jsonl(folder / f"data/{number}.jsonl", words(100, number))
    write_code(folder, "from mine import Lengths, double", "again.py")
    steps = (
        {"map": "again.py:double"},
        {"map": "again.py:Lengths", "batched": True, "with": {"add": 1}},
    )
    recipe = with_steps(folder, *steps, source={"repeat": "3 * percentile(score)"})
    with dask_cluster(folder) as cluster:
        cluster.add_workers(2)
        for edit in (STEPS, STEPS.replace("times=2", "times=3")):
            write_code(folder, edit)
            expected = published(quick_build(recipe))
            for out, flags in {"a": ["--cluster", cluster.address], "b": ["--workers", 2]}.items():
                ran = pretok("build", recipe, "--out", folder / out, *flags)
                assert ran.returncode == 0, ran.stderr
                assert published(folder / out / "dataset") == expected
