import json
from importlib.metadata import version

import pytest

from pretok_assets import Recipe
from pretok_assets.checking.views import public_views
from pretok_assets.graph import graph_of
from pretok_assets_tests.toys import quick_build, words, write_recipe


@pytest.fixture(scope="module")
def recipe(tmp_path_factory):
    quick_build(recipe := write_recipe(tmp_path_factory.mktemp("usage"), words(30)))
    return recipe


@pytest.fixture
def sql(run, recipe):
    return lambda query: json.loads(run("sql", recipe, query, "--json").out)


def test_the_version_is_the_packages(run):
    result = run("--version")
    assert (result.code, result.out) == (0, f"pretok {version('pretok')}\n")


@pytest.mark.parametrize("command", [["verify"], ["trace", "--idx", 0]])
@pytest.mark.parametrize(
    ("given", "advice"),
    [
        ("recipe.yaml", "is not a folder. Give the dataset folder"),
        ("nowhere", "is not a folder. Give the dataset folder"),
        ("builds/toy", "Give its dataset folder: {}/builds/toy/dataset"),
    ],
)
def test_what_is_not_a_dataset_folder_leads_to_one(run, recipe, command, given, advice):
    result = run(*command, recipe.parent / given)
    assert result.code == 2
    assert advice.format(recipe.parent) in result.err


def test_a_file_is_not_a_store(run, recipe):
    result = run("build", recipe, "--out", recipe)
    assert (result.code, f"--out: {recipe} is a file" in result.err) == (2, True)


def test_sql_tells_stages_never_built_from_stages_removed(tmp_path, run):
    recipe = write_recipe(tmp_path, words(30))
    result = run("sql", recipe, "FROM ledger")
    assert (result.code, "no build of this recipe yet" in result.err) == (2, True)
    quick_build(recipe)
    run("clean", recipe, "--all")
    result = run("sql", recipe, "FROM ledger")
    assert (result.code, "`pretok clean --all` removed them" in result.err) == (2, True)


@pytest.mark.parametrize("query", ["", " ; ", "/* nothing */"])
def test_an_empty_query_is_bad_usage(run, recipe, query):
    result = run("sql", recipe, query)
    assert (result.code, "The query is empty" in result.err) == (2, True)


@pytest.mark.parametrize(
    "query",
    [
        "show tables",
        "SHOW ALL TABLES",
        "DESCRIBE;",
        "PRAGMA show_tables",
        "SELECT table_name AS name FROM information_schema.tables",
        "SELECT view_name AS name FROM duckdb_views() WHERE NOT internal",
    ],
)
def test_the_catalog_lists_the_public_views_and_no_others(recipe, sql, query):
    assert sorted(row["name"] for row in sql(query)) == sorted(
        public_views(graph_of(Recipe.load(recipe)))
    )


def test_the_catalog_gives_each_views_real_columns(sql):
    for view in sql("SHOW ALL TABLES"):
        columns = sql(f"DESCRIBE {view['name']}")
        assert view["column_names"] == [column["column_name"] for column in columns]
        assert view["column_types"] == [column["column_type"] for column in columns]
    assert sql("SELECT count(*) AS show FROM documents") == [{"show": 30}]


def test_json_is_strict_and_numbers_stay_numbers(sql):
    assert sql(
        "SELECT 'nan'::DOUBLE AS a, 1.5 AS b, [{'x': '-inf'::FLOAT, 'y': 0.25}] AS c, "
        "9007199254740993::DECIMAL(20, 0) AS d, MAP {DATE '2020-01-02': 'a'::BLOB} AS e"
    ) == [
        {
            "a": None,
            "b": 1.5,
            "c": [{"x": None, "y": 0.25}],
            "d": 9007199254740993,
            "e": {"2020-01-02": "61"},
        }
    ]


@pytest.mark.parametrize("name", ["a?b#c", "100%25 x"])
def test_a_store_builds_though_its_path_would_be_misread_in_a_url(tmp_path, run, recipe, name):
    result = run("build", recipe, "--out", tmp_path / name, "--workers", 1)
    assert result.code == 0, result.err
    assert [path.name for path in tmp_path.iterdir()] == [name]
    assert not (tmp_path / name / ".dagster").exists()
