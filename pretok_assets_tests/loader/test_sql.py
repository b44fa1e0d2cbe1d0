"""`pretok sql` on a dataset without its store, and `detokenize`."""

import json
import threading
from functools import partial

import pytest

from pretok_assets.errors import PretokError
from pretok_assets.store.files import Store
from pretok_assets_tests import toys
from pretok_assets_tests.loader.test_faults import ON_HUB, hub  # noqa: F401
from pretok_assets_tests.sources.servers import Server


@pytest.fixture
def sql(run):
    def sql(target, query):
        result = run("sql", target, query, "--json")
        assert result.code == 0, result.err
        return json.loads(result.out)

    return sql


def test_a_copy_of_the_folder_gives_the_same_views_as_the_store(sealed, folder, sql):
    names = [row["name"] for row in sql(folder, "SHOW TABLES")]
    assert names == ["history", "ledger", "spans", "train_test_split"]
    recipe = sealed.parents[2] / "recipe.yaml"
    for view in names[2:]:
        stored = toys.sql(recipe, f"SELECT t::VARCHAR FROM {view} t ORDER BY 1", sizes=toys.TINY)
        found = sql(folder, f"SELECT t::VARCHAR AS t FROM {view} t ORDER BY 1")
        assert [(row["t"],) for row in found] == stored != []
    tokens = sql(folder, "SELECT item, amount FROM ledger WHERE quantity = 'tokens'")
    assert {r["item"]: r["amount"] for r in tokens} == toys.manifest_of(folder)["ledger"]["tokens"]


def test_a_view_that_needs_the_store_says_so(sealed, folder, run):
    result = run("sql", folder, "FROM documents")
    assert (result.code, "give the recipe" in result.err) == (2, True)
    assert "This is a store" in run("sql", sealed.parent, "FROM spans").err


def test_a_dataset_is_queried_wherever_it_is(sealed, sql, s3_prefix, hub):  # noqa: F811
    files, server = toys.contents_of(sealed), Server()
    for name, content in files.items():
        Store(s3_prefix).write(name, content)
        server.files[f"/{name}"] = content
    threading.Thread(target=partial(server.serve_forever, 0.01), daemon=True).start()
    query = "SELECT input_ids FROM train_test_split WHERE split = 'train' ORDER BY idx"
    for url in (s3_prefix, ON_HUB, server.url):
        assert [row["input_ids"] for row in sql(url, query)] == toys.rows_of(sealed), url
    server.shutdown()


def test_a_file_that_cannot_be_read_is_named_and_no_more(sealed, folder, run, hub):  # noqa: F811
    (lost := toys.files_of(folder)[1]).unlink()
    hub.repos["ada/toy"].push({str(lost.relative_to(folder)): None})
    for dataset in (folder, ON_HUB):
        result = run("sql", dataset, "SELECT max(idx) FROM train_test_split")
        assert result.code
        assert lost.name in result.err
        assert len(result.err.splitlines()) <= 2


@pytest.fixture(scope="module")
def story(tmp_path_factory):
    texts = ["The needle — 針 — is here.\n" + "And more. " * 20, *toys.words(30)]
    settings = {"tokenize": {"tokenizer": toys.GPT2}, "pack": {"length": 128, "mode": "chunk"}}
    recipe = toys.write_recipe(
        tmp_path_factory.mktemp("story"), texts, output={"columns": ["labels"]}, **settings
    )
    return recipe, toys.quick_build(recipe), texts[0]


def test_detokenize_finds_the_rows_that_hold_a_string(story, sql, run):
    recipe, folder, text = story
    query = """SELECT detokenize(labels) AS text FROM train_test_split
               WHERE DETOKENIZE(input_ids) LIKE '%— 針 —%'"""
    assert sql(folder, query) == sql(recipe, query) == [{"text": f"{text}<|endoftext|>"}]
    assert "`--full` prints them whole" in run("sql", folder, query).err
    assert run("sql", folder, query, "--full").out == f"=== 1\ntext: {text}<|endoftext|>\n"


def test_detokenize_takes_any_list_but_not_an_id_that_is_none(story, sql, run):
    query = "SELECT detokenize(NULL) AS a, detokenize([]) AS b, detokenize([64, NULL, 65]) AS c"
    assert sql(story[1], query) == [{"a": None, "b": "", "c": "ab"}]
    result = run("sql", story[1], "SELECT detokenize([60000])")
    assert (result.code, "ids 0 to 50,256, and no 60,000" in result.err) == (2, True)


def test_a_recipes_own_check_may_detokenize(tmp_path):
    query = "SELECT idx FROM train_test_split WHERE detokenize(input_ids) LIKE '%z z z%'"
    checks = {"sql": [{"name": "no_snoring", "query": query}]}
    recipe = toys.write_recipe(tmp_path, ["z z z z z z z z", *toys.words(20)], checks=checks)
    with pytest.raises(PretokError, match="no_snoring"):
        toys.quick_build(recipe)
