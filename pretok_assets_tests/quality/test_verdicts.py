import math
import re
import shutil
from pathlib import Path
from pydoc_data.topics import topics

import pytest

from pretok_assets import PretokError, build
from pretok_assets.checking import encoding
from pretok_assets.checking.database import connect
from pretok_assets.checking.selection import Selection
from pretok_assets.checking.verdicts import require_upstream_checks, run_checks
from pretok_assets.checking.views import public_views
from pretok_assets.dataset.queries import query, require_valid_checks
from pretok_assets.dataset.seal import seal_dataset
from pretok_assets.engine.check import Check
from pretok_assets.engine.wording import Wording
from pretok_assets.tokenizer.reference import JsonReference
from pretok_assets_tests.tokenizer.test_publishers import train
from pretok_assets_tests.toys import (
    GPT2,
    Watcher,
    manifest_of,
    pretok,
    quick_build,
    report_of,
    rows_of,
    run_stages,
    session_on,
    words,
    write_jsonl,
    write_recipe,
)

SKIPPING = [{"name": "web", "path": "data", "on_bad_record": "skip"}]


def test_a_changed_threshold_reruns_checks_and_no_stage(tmp_path):
    quick_build(write_recipe(tmp_path, words(50)))
    watcher = Watcher()
    folder = quick_build(write_recipe(tmp_path, checks={"max_median_tokens": 5}), watcher=watcher)
    assert watcher.tasks == {"tokenized checks": 1, "dataset": 1}
    failed = [check["name"] for check in manifest_of(folder)["checks"] if not check["passed"]]
    assert "length_distribution" in failed


def test_a_change_to_the_python_of_a_check_runs_it_again(tmp_path):
    quick_build(recipe := write_recipe(tmp_path, words(9), shards=1))
    edited = shutil.copytree(Path(encoding.__file__).parents[1], tmp_path / "edited/pretok_assets")
    code = (module := edited / "checking/encoding.py").read_text()
    module.write_text(code + "\n_differs = lambda *_: True\n")
    rebuilt = pretok("build", recipe, "--workers", 1, cwd=edited.parent)
    assert (rebuilt.returncode, "matches_reference" in rebuilt.stderr) == (1, True)


def test_a_failed_check_stops_the_next_stage_and_the_seal(tmp_path):
    recipe = write_recipe(tmp_path, words(50), sources=SKIPPING)
    (tmp_path / "data" / "bad.jsonl").write_text("oops\n")
    before = manifest_of(quick_build(recipe))
    with session_on(write_recipe(tmp_path, sources=SKIPPING, checks={"max_skipped_share": 0})) as s:
        for attempt in (
            lambda: require_upstream_checks(s, "tokenized", [0]),
            lambda: seal_dataset(s),
        ):
            with pytest.raises(
                PretokError, match=r"(?s)skipped_records.*shard \d.*bad.jsonl, line 1"
            ):
                attempt()
    assert manifest_of(tmp_path / "builds" / "toy" / "dataset") == before


def test_a_check_is_not_green_until_it_has_seen_every_shard(tmp_path):
    for number in range(8):
        write_jsonl(tmp_path / "data" / f"{number}.jsonl", words(10, number))
    with session_on(write_recipe(tmp_path)) as session:
        session.pin_corpus()
        session.make("sampled_subset", [0])
        results = run_checks(session, "sampled_subset")
        assert [(r.passed, r.failed, r.unchecked) for r in results] == [(False, False, [1])] * 3
        with pytest.raises(PretokError, match="sampled_subset is missing or stale in shard 1"):
            require_upstream_checks(session, "tokenized", [1])
        session.make("sampled_subset", [1])
        assert all(result.passed for result in run_checks(session, "sampled_subset"))


def test_with_dedup_the_kept_share_only_warns(tmp_path):
    texts = [text for text in words(20, shortest=9) for _ in range(300)] + words(50, 1)
    recipe = write_recipe(tmp_path, texts, sample={"fraction": 0.33, "dedup": True})
    kept_share = manifest_of(quick_build(recipe))["checks"][0]
    assert (kept_share["name"], kept_share["blocking"]) == ("kept_share", False)


def test_duplicates_do_not_make_a_fractional_repeat_look_wrong(tmp_path):
    sources = [{"name": "web", "path": "data", "repeat": 2.5}]
    assert manifest_of(quick_build(write_recipe(tmp_path, words(300) * 4, sources=sources)))


def test_equal_texts_of_a_validation_source_are_shuffled_apart(tmp_path):
    texts = words(1000, seed=5, shortest=5)
    write_jsonl(tmp_path / "held.jsonl", sorted(texts + texts[:50]))
    held = {"name": "held", "path": "held.jsonl", "role": "validation"}
    settings = {"sources": [{"name": "web", "path": "data"}, held], "pack": {"length": 256}}
    assert manifest_of(quick_build(write_recipe(tmp_path, words(200), **settings)))


def test_surprise_never_overstates_how_unlikely_a_count_is(tmp_path):
    with session_on(write_recipe(tmp_path, [])) as s, connect(s.context, Selection()) as database:
        for n, k, p in [
            (10, 10, 0.5),
            (60, 0, 0.3),
            (400, 300, 0.5),
            (400, 200, 0.5),
            (99, 9, 0.01),
        ]:
            tail = range(k, n + 1) if k >= n * p else range(k + 1)
            exact = -math.log10(sum(math.comb(n, i) * p**i * (1 - p) ** (n - i) for i in tail))
            ((bound,),) = database.execute(f"SELECT surprise({n}, {k} / {n}, {p})").fetchall()
            assert exact - 1.5 <= bound <= exact + 1e-9


def test_the_reference_engine_gets_a_bounded_sample_and_no_large_text(tmp_path, monkeypatch):
    monkeypatch.setattr(encoding, "BUDGET_BYTES", 20_000)
    monkeypatch.setattr(encoding, "MAX_DOCUMENT_BYTES", 1000)
    with session_on(write_recipe(tmp_path, words(200, longest=2000))) as session:
        run_stages(session, until="tokenized")
        seen, original = [], JsonReference.encode
        monkeypatch.setattr(JsonReference, "encode", lambda r, t: seen.append(t) or original(r, t))
        run_checks(session, "tokenized")
    assert 15_000 < sum(map(len, seen)) <= 21_000
    assert max(map(len, seen)) <= 1000


@pytest.mark.parametrize("tokenizer", [GPT2, "google-t5/t5-small", "my.model"])
def test_stretches_of_healthy_books_agree_with_the_whole(tmp_path, monkeypatch, tokenizer):
    monkeypatch.setattr(encoding, "MAX_DOCUMENT_BYTES", 900)
    train(tmp_path / "my.model")
    odd = "".join(f"{'=' * n}\n{' ' * n}{7**n}  caf\xe9 " for n in range(150))
    books = [
        odd,
        "the\u3002sum\uff0c" * 500,
        *(text for text in topics.values() if 2000 < len(text) < 9000),
    ]
    recipe = write_recipe(tmp_path, books, tokenize={"tokenizer": tokenizer}, pack={"length": 99})
    checks = {check["name"]: check for check in manifest_of(quick_build(recipe))["checks"]}
    assert checks["matches_reference"]["summary"].endswith(f"all {len(books)} documents sampled.")
    assert checks["matches_source_text"]["passed"]


def test_a_check_that_examined_nothing_is_a_warning(tmp_path):
    recipe = write_recipe(
        tmp_path,
        ["ab" * 60_000],
        tokenize={"tokenizer": "google-t5/t5-small"},
        pack={"length": 999},
    )
    checks = {check["name"]: check for check in manifest_of(quick_build(recipe))["checks"]}
    assert [checks["matches_reference"][key] for key in ("passed", "blocking")] == [False, False]
    assert "found nothing that it could examine" in checks["matches_reference"]["summary"]


def test_a_check_that_does_not_apply_is_shown_so_and_not_as_passed(tmp_path, run):
    folder = quick_build(write_recipe(tmp_path, words(50), tokenize={"eos": "none"}))
    manifest, card = manifest_of(folder), (folder / "README.md").read_text()
    names = {check["name"] for check in manifest["not_applicable"]}
    assert {"eos_per_document", "eos_positions"} < names
    assert names.isdisjoint(check["name"] for check in manifest["checks"])
    assert "- eos_per_document: This check does not apply, because" in card
    passed, _, exempt = report_of(folder).partition("Not applicable")
    assert ("<small>eos_positions," in passed, "<small>eos_positions," in exempt) == (False, True)
    assert re.search("eos_positions +does not apply", run("verify", folder, "--workers", 1).out)


@pytest.mark.parametrize(
    ("limits", "allowed", "shown"),
    [
        ({"at_least": 2}, [2, 9], "at least 2"),
        ({"at_most": 2}, [-1, 0, 2], "at most 2"),
        ({"at_least": 0, "at_most": 2}, [0, 2], "0 to 2"),
    ],
)
def test_a_check_may_have_either_limit_or_both(limits, allowed, shown):
    check = Check("any", "", wording=Wording(unit="row", found="{figure}"), **limits)
    assert (list(filter(check.allows, [-1, 0, 2, 9])), check.limit) == (allowed, shown)


@pytest.mark.parametrize("spelling", ["'{}'", "'{}' || ''", "replace('{}#', '#', '')"])
def test_an_own_check_is_judged_on_todays_files(tmp_path, run, spelling):
    benchmark = write_jsonl(tmp_path / "benchmark.jsonl", ["z z z z"])
    leaks = f"FROM sampled_subset SEMI JOIN read_json({spelling.format(benchmark)}) USING (text)"
    recipe = write_recipe(tmp_path, words(50), checks={"sql": [{"name": "leak", "query": leaks}]})
    quick_build(recipe)
    write_jsonl(benchmark, ["z z z z", words(50)[7]])
    exported = run("export", recipe, "--format", "olmo", "--to", tmp_path / "to", "--workers", 1)
    assert (exported.code, "the check leak failed" in exported.err) == (1, True)
    with pytest.raises(PretokError, match="the check leak failed"):
        quick_build(recipe)


@pytest.mark.parametrize("name", ["source_names", "up_to_date"])
def test_an_own_check_cannot_take_a_built_in_ones_name(tmp_path, name):
    own = [{"name": name, "query": "FROM skipped"}]
    with pytest.raises(PretokError, match=f"{name} is a built-in check"):
        build(write_recipe(tmp_path, words(50), checks={"sql": own}), workers=1)


def test_an_own_check_may_detokenize(tmp_path):
    query = "SELECT idx FROM train_test_split WHERE detokenize(input_ids) LIKE '%{}%'"
    own = [{"name": n, "query": query.format(n), "blocking": False} for n in ("a", "absent")]
    folder = build(write_recipe(tmp_path, words(50), checks={"sql": own}), workers=1)
    assert [check["passed"] for check in manifest_of(folder)["checks"][-2:]] == [False, True]


def test_own_sql_checks_block_or_warn(tmp_path):
    long = {"name": "long", "query": "SELECT id FROM documents WHERE tokens > 4 -- $eos\n;"}
    texts = ["a b c", "a b c d e f g h"]
    with pytest.raises(PretokError, match=r"(?s)the check long failed.*id part-1"):
        quick_build(write_recipe(tmp_path, texts, checks={"sql": [long]}))
    folder = quick_build(write_recipe(tmp_path, checks={"sql": [long | {"blocking": False}]}))
    assert [manifest_of(folder)["checks"][-1][key] for key in ("passed", "figure")] == [False, 1]


@pytest.mark.parametrize(
    ("name", "sql", "message"),
    [
        ("mine", "SELECT * FROM docs", "The views are: raw_corpus"),
        ("mine", "SELECT nope FROM documents", "nope"),
        ("mine", "DROP VIEW documents", "checks.sql\\[0\\].query"),
        ("mine", "SELECT 1); SELECT (1", "checks.sql\\[0\\].query"),
        ("schema", "SELECT 1", "built-in"),
    ],
)
def test_a_wrong_sql_check_is_found_before_any_work(tmp_path, name, sql, message):
    recipe = write_recipe(tmp_path, [], checks={"sql": [{"name": name, "query": sql}]})
    with session_on(recipe) as session, pytest.raises(PretokError, match=message):
        require_valid_checks(session.context)


def test_every_view_holds_its_stage_wherever_the_store_is(tmp_path):
    texts = ["a b c d e f g", "", "h i j k l m n o p q r s t u v"]
    recipe = write_recipe(tmp_path, texts, sources=SKIPPING)
    (tmp_path / "data" / "it's.jsonl").write_text("oops\n")
    out = tmp_path / "it's [a] k=v *store"
    folder = quick_build(recipe, out)

    def ask(sql):
        with query(session.state, sql) as cursor:
            return cursor.fetchall()

    with session_on(recipe, out) as session:
        run_stages(session)
        counts = {
            view: ask(f"SELECT count(*) FROM {view}")[0][0]
            for view in public_views(session.context.graph)
        }
        assert counts.pop("ledger") > 0
        assert counts == {
            **dict.fromkeys(["raw_corpus", "sampled_subset", "tokenized", "documents"], 2),
            **dict.fromkeys(["packed", "shuffled_shards", "train_test_split", "spans"], 3),
            "mixed": 2,
            "skipped": 1,
            **dict.fromkeys(["skipped_files", "left_out", "dropped", "history"], 0),
        }
        assert ask("SELECT text FROM sampled_subset ORDER BY line") == [(texts[0],), (texts[2],)]
        assert ask("SELECT file, line, reason FROM skipped") == [("it's.jsonl", 1, "invalid_json")]
        final = ask("SELECT input_ids FROM train_test_split WHERE split = 'train' ORDER BY idx")
        assert [ids for (ids,) in final] == rows_of(folder)
