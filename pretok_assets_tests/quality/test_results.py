"""A result is a sentence with the right figures, and it is the same wherever it is shown."""

import json
import re
import shlex
import subprocess
from dataclasses import replace

import pytest

from pretok_assets import PretokError, Recipe
from pretok_assets.checking.own import own_checks
from pretok_assets.checking.results import Result
from pretok_assets.checking.verdicts import require_passed, run_checks, stored_results
from pretok_assets.engine import commands
from pretok_assets.engine.check import Check, Finding
from pretok_assets.engine.wording import UNKNOWN, Wording, fill
from pretok_assets.orchestration.evaluations import _of_check
from pretok_assets.read import checks as sampled_subset
from pretok_assets.store.files import Store
from pretok_assets.store.records import fingerprint
from pretok_assets.store.sealed import read_manifest
from pretok_assets_tests.toys import (
    quick_build,
    session_on,
    words,
    write_jsonl,
    write_recipe,
)


def results_until(recipe, last):
    """The results of one stage, by name. The stages before it are made, and not checked."""
    with session_on(recipe) as session:
        session.pin_corpus()
        for stage in session.state.stages:
            session.make(stage, range(session.context.recipe.shards))
            if stage == last:
                return {result.check.name: result for result in run_checks(session, stage)}
    raise AssertionError(f"there is no stage {last}")


@pytest.mark.parametrize(
    ("bad", "limits", "passes", "figure"),
    [(10, {}, True, 0.5), (11, {}, False, 0.55), (10, {"max_skipped_share": 0.4}, False, 0.5)],
)
def test_skipped_records_gives_the_true_share(tmp_path, bad, limits, passes, figure):
    sources = [{"name": "web", "path": "data", "on_bad_record": "skip"}]
    recipe = write_recipe(tmp_path, words(20 - bad), sources=sources, shards=1, checks=limits)
    with (tmp_path / "data/part.jsonl").open("a") as file:
        file.write("oops\n" * bad)
    record = results_until(recipe, "sampled_subset")["skipped_records"].record()
    assert (record.passed, record.figure) == (passes, figure)
    assert record.summary.startswith(
        f"web, shard 0: the build skipped {bad} of 20 records as bad ({figure:.0%}), above"
    )
    assert ("is let through because" in record.summary) == passes
    assert "part.jsonl" not in record.summary


def test_a_row_that_is_let_through_is_not_the_figure_of_a_failure(tmp_path):
    checks = sampled_subset.checks(Recipe.load(write_recipe(tmp_path, [])))
    (check,) = (check for check in checks if check.name == "skipped_records")
    assert Result(check, [Finding(1, 0, 0.9, 0.9), Finding(1, 1, 0.2, 0.2)]).figure == 0.2


def test_a_warning_names_the_worst_sources_and_says_what_to_do(tmp_path):
    lengths = {"books": 136_721, "papers": 100_001, "tags": 2, "titles": 3, "web": 50}
    for name, tokens in lengths.items():
        write_jsonl(tmp_path / f"{name}.jsonl", ["a " * (tokens - 1)])  # and an EOS
    sources = [{"name": name, "path": f"{name}.jsonl"} for name in lengths]
    recipe = write_recipe(tmp_path, sources=sources, sample={"dedup": True})
    result = results_until(recipe, "tokenized")["length_distribution"]
    assert result.summary == (
        "books: the median document has 136,721 tokens, above the limit of 100,000. "
        "papers: the median document has 100,001 tokens, above the limit of 100,000. "
        "If a file holds many documents, set `separator`. If the documents really are that long, "
        "raise `checks.max_median_tokens`. "
        "tags: the median document has 2 tokens, below the limit of 4. "
        "1 more source is affected too. "
        "See whether `text_field` names the text, and not a title or a label. If the documents "
        "really are that short, lower `checks.min_median_tokens`. "
        "The figures include documents that a later stage may still drop for `dedup`."
    )


def test_a_statistical_check_says_what_it_saw_and_what_it_expected(tmp_path):
    recipe = write_recipe(tmp_path, words(1001), shards=1, sample={"fraction": 0.5})
    summary = results_until(recipe, "sampled_subset")["kept_share"].summary
    with session_on(recipe) as session:
        session.pin_corpus()
        kept = session.state["sampled_subset"].manifests.ledger.items("documents")["sampled"]
    assert summary == (
        f"web, shard 0: sampling kept {kept} of 1,001 documents ({kept / 10.01:.3g}%) where 50% "
        "was asked for, which chance can explain."
    )


def test_a_check_of_packed_rows_says_that_it_covers_more_than_is_published(tmp_path):
    recipe = write_recipe(
        tmp_path, words(60), shards=1, pack={"mode": "chunk"}, output={"train_rows": 9}
    )
    summary = results_until(recipe, "packed")["padding_share"].summary
    assert summary.endswith("The figures cover all packed rows, even those beyond `train_rows`.")


def test_an_own_check_gives_its_rows_its_query_and_a_command_that_lists_them(tmp_path, run):
    (tmp_path / "wanted.csv").write_text("word\nz z z\n")
    query = (
        "-- it's a {comment}\nSELECT id, line FROM sampled_subset\n"
        f"WHERE text IN (FROM read_csv('{tmp_path}/wanted.csv', header = true));"
    )
    own = {"name": "mine", "query": query, "blocking": False}
    texts = words(1992, shortest=5) + ["z z z"] * 8
    recipe = write_recipe(tmp_path, texts, pack={"length": 512}, checks={"sql": [own]})
    store = tmp_path / "my store"
    built = run("build", recipe, "--out", store, "--workers", 1)

    record = read_manifest(Store.at(store / "dataset")).checks[-1]
    assert (record.figure, record.summary) == (
        8,
        "The query `SELECT id, line FROM sampled_subset WHERE text IN (FROM "
        "read_csv('.../wanted.csv', header = true))` should return no rows, and returned 8 rows. "
        "To list them all, run `pretok sql RECIPE --full QUERY` with the query as it stands in "
        "the recipe.",
    )
    assert f"Warning from mine: {record.summary}" in built.out
    for file in (store / "dataset").rglob("*"):
        assert file.is_dir() or str(tmp_path).encode() not in file.read_bytes(), file

    command = built.out.partition("To list all the rows of mine:\n")[2].partition(';"\n')[0] + ';"'
    listed = run(*shlex.split(command)[1:]).out
    assert sorted(line for line in listed.splitlines() if line.startswith("id: ")) == [
        f"id: part-{number}" for number in range(1992, 2000)
    ]
    with session_on(recipe, store) as session:
        session.pin_corpus()
        result = stored_results(session.state, "train_test_split")[-1]
    shown = _of_check(result)
    assert shown["description"] == record.summary
    assert shown["metadata"]["to list all its rows"] == command.strip()
    with pytest.raises(PretokError) as refusal:
        require_passed([replace(result, check=replace(result.check, blocking=True))])
    assert command.strip() in str(refusal.value)


@pytest.mark.parametrize("quoted", ["'a -- b'", '"a /* b */"', "$$a -- b$$", "$x$a $$ -- b$x$"])
def test_a_query_is_shown_without_its_comments_and_with_its_quoted_text(tmp_path, quoted):
    own = {"name": "mine", "query": f"SELECT -- why\n  {quoted}"}
    (check,) = own_checks(Recipe.load(write_recipe(tmp_path, [], checks={"sql": [own]})))
    assert f"`SELECT {quoted}`" in Result(check, [Finding(0, 0)]).summary


@pytest.mark.parametrize("query", ["SELECT 'a'", 'SELECT 1 AS "it\'s"', "SELECT '$HOME `id` \\'"])
def test_a_shell_hands_the_query_of_a_listing_command_over_unchanged(tmp_path, monkeypatch, query):
    recipe = write_recipe(tmp_path, [], checks={"sql": [{"name": "mine", "query": query}]})
    monkeypatch.setattr(commands, "program", lambda: "printf")
    command = commands.listing_command(Recipe.load(recipe), "my store", "mine")
    printed = subprocess.check_output(command.replace(" sql ", " '%s|' ", 1), shell=True, text=True)
    assert printed == f"{recipe}|--out|my store|--full|{query}|"


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """A recipe with warnings of both kinds, and the results that its checks gave when they ran."""
    own = {"name": "mine", "query": "SELECT tokens, line, id FROM documents", "blocking": False}
    recipe = write_recipe(tmp_path_factory.mktemp("built"), words(50) * 2, checks={"sql": [own]})
    fresh = results_until(recipe, "tokenized") | results_until(recipe, "train_test_split")
    quick_build(recipe)
    return recipe, fresh


def reused(recipe):
    with session_on(recipe) as session:
        session.pin_corpus()
        stages = session.state.stages
        return {r.check.name: r for stage in stages for r in stored_results(session.state, stage)}


def test_a_reused_verdict_keeps_its_columns_in_order_and_its_words(built):
    recipe, fresh = built
    stored = reused(recipe)
    assert list(stored["mine"].offenders[0]) == ["tokens", "line", "id"]
    table = _of_check(stored["length_distribution"])["metadata"]["measured"]
    assert re.findall(r"(\w+):", table.records[0].data["row"]) == [
        *("source", "documents", "shortest", "p1", "p25", "median", "p75", "p99", "longest"),
        "figure",
    ]
    assert {name: stored[name].summary for name in fresh} == {
        name: result.summary for name, result in fresh.items()
    }


def test_other_words_do_not_make_a_check_run_again(built, monkeypatch):
    monkeypatch.setattr(sampled_subset, "REPORT_A_BUG", "Other words.")
    assert not any(result.is_pending for result in reused(built[0]).values())


def test_a_verdict_that_older_code_stored_is_still_put_into_words(built):
    recipe, _ = built
    before = reused(recipe)
    for file in (recipe.parent / "builds/toy/stages/checks").glob("*.json"):
        envelope = json.loads(file.read_text())
        for finding in envelope["record"].values():
            del finding["columns"], finding["sources"]
        file.write_text(json.dumps(envelope | {"checksum": fingerprint(envelope["record"])}))
    for name, result in reused(recipe).items():
        assert result.summary == before[name].summary
    row = {"figure": 1e9}
    bare = Finding(1, 1, 1e9, 1e9, offenders=(row,), measurements=(row,))
    assert UNKNOWN in Result(before["length_distribution"].check, [bare]).summary


def test_a_check_cannot_be_made_without_its_sentences():
    with pytest.raises(TypeError, match="wording"):
        Check("any", "Anything.")
    with pytest.raises(ValueError, match="no sentence for when it passes"):
        Check("any", "Anything.", wording=Wording(unit="row", found="{some} failed"))


@pytest.mark.parametrize(
    ("template", "value", "shown"),
    [
        ("{x:token}", 1, "1 token"),
        ("{x:token}", 12_345_678_901, "12,345,678,901 tokens"),
        ("{x}", 4.0, "4"),
        ("{x:%}", 0.5, "50%"),
        ("{x:%}", 0.00000012, "0.000012%"),
        ("{x:%}", 0.9999, "99.99%"),
        ("{x:code}", "a`{b}", "`a\\x60{b}`"),
        ("{x:code}", "'  4' or\n5", "`'\\x20\\x204' or\\n5`"),
    ],
)
def test_figures_are_written_out_plainly(template, value, shown):
    assert fill(template, {"x": value}) == shown
