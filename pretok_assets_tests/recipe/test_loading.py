import pytest
from pydantic import ValidationError

from pretok_assets import PretokError, Recipe
from pretok_assets.recipe.model import locate
from pretok_assets.recipe.public import public_location

MINIMAL = "name: x\nsources:\n  - name: web\n    path: data\ntokenize:\n  tokenizer: t.json\n"
BOMB = "a: &a [x, x, x, x, x, x, x, x, x]\n" + "".join(
    f"{b}: &{b} [{', '.join(['*' + a] * 9)}]\n" for a, b in zip("abcdefgh", "bcdefghi", strict=True)
)


def separated(separator):
    return MINIMAL.replace("data", f"data\n    separator: {separator}")


def load(tmp_path, content):
    (tmp_path / "recipe.yaml").write_bytes(
        content.encode() if isinstance(content, str) else content
    )
    return Recipe.load(tmp_path / "recipe.yaml")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (MINIMAL + "pack: {lenght: 5}", "pack.lenght: unknown key. Did you mean `length`?"),
        (MINIMAL + "fraction: 0.5", "fraction: unknown key. Did you mean `sample.fraction`?"),
        (MINIMAL.replace("path:", "paht:"), "sources[0].paht: unknown key. Did you mean `path`?"),
        (
            MINIMAL + "split: {zzz: 1}",
            "The keys here are: test_fraction, by, validation_documents, seed.",
        ),
        (MINIMAL + "sample: {fraction: 30}", "sample.fraction: should be less than or equal to 1"),
        (MINIMAL + "sample: {fraction: nan}", "sample.fraction: should be a finite number"),
        (MINIMAL + "pack: {length: 0}", "pack.length: should be greater than or equal to 1"),
        (MINIMAL + "pack: {length: 2.5}", "pack.length: should be a valid integer"),
        (MINIMAL + "pack: {mode: bestfit}", "'best_fit', but is 'bestfit'"),
        (MINIMAL + "pack: 2049", "pack: should hold `key: value` lines"),
        (MINIMAL + "  eos:", "tokenize.eos: should be a valid string"),
        (MINIMAL + "  bos: null", "`auto` (only if the tokenizer adds one), `none`, or a token's"),
        (separated(r"'\n\n'"), r"line 5: YAML reads `\n` as an escape only in double quotes"),
        (separated(r"\n---\n"), r'Write separator: "\n---\n"'),
        (separated(r"'\x1e'"), r'Write separator: "\x1e"'),
        (MINIMAL + r"  eos: '\n'", r'Write eos: "\n"'),
        (MINIMAL + "output: {files: 4, rows_per_file: 9}", "output: takes `files` or"),
        (MINIMAL + "schedule: {cron: x, release: true}", "schedule.release: needs a `release`"),
        (MINIMAL + "name: y", "line 7 repeats `name`"),
        (MINIMAL.replace("    path: data\n", ""), "sources[0]: needs either `path` or `urls`"),
        (MINIMAL.replace("data", "data\n    encoding: klingon"), "sources[0].encoding: is not"),
        (MINIMAL.replace("data", "data\n  - {name: web, path: b}"), "the name web is used twice"),
        (MINIMAL.replace("name: x", "name: ../x"), "name: cannot be '../x'. Names the dataset"),
        (MINIMAL.replace("  - name", "    name"), "sources: should be a list"),
        ("name: x", "sources: is required"),
        ("", "`pretok init` prints an example"),
        ("name: [", "line 1"),
        ("name: !!python/object/apply:os.getcwd []", "could not determine a constructor"),
        (b"name: caf\xe9", "is not UTF-8"),
        pytest.param(BOMB, "aliases expanded", id="aliases"),
        pytest.param("a: &a [*a]", "nested too deeply", id="cycle"),
        pytest.param("a: " + "[" * 100_000, "nested too deeply", id="deep"),
        pytest.param(MINIMAL + "#" * 1_000_000, "larger than 1 MB", id="large"),
    ],
)
def test_a_mistake_names_its_key_and_exits_with_2(tmp_path, content, message):
    with pytest.raises(PretokError) as caught:
        load(tmp_path, content)
    assert message in str(caught.value)
    assert caught.value.exit_code == 2


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_recipe_saved_on_windows_is_the_same_recipe(tmp_path, encoding):
    saved = MINIMAL.replace("\n", "\r\n").encode(encoding)
    assert load(tmp_path, saved) == load(tmp_path, MINIMAL)


def test_values_mean_what_their_key_expects(tmp_path):
    recipe = load(
        tmp_path,
        MINIMAL + "  revision: 1.10\npack:\nsample: {fraction: 1e-3, dedup: yes}\n"
        "output: {train_rows: 204_800_000}\ncard: {language: no}\nseed: 010",
    )
    assert (recipe.tokenize.revision, recipe.card.language) == ("1.10", ("no",))
    assert (recipe.sample.fraction, recipe.sample.dedup) == (0.001, True)
    assert (recipe.pack.length, recipe.output.train_rows, recipe.seed) == (2049, 204_800_000, 10)


@pytest.mark.parametrize(
    ("written", "meant"), [(r'"\n\n"', "\n\n"), (r'"\\n"', r"\n"), (r"\end", r"\end")]
)
def test_a_separator_can_hold_line_ends_or_backslashes(tmp_path, written, meant):
    assert load(tmp_path, separated(written)).sources[0].separator == meant


def test_the_constructor_raises_as_any_pydantic_model_does():
    with pytest.raises(ValidationError) as caught:
        Recipe(name="a b", sources=[])
    assert [e["loc"] for e in caught.value.errors()] == [("name",), ("sources",), ("tokenize",)]


def test_relative_paths_start_at_the_recipe(tmp_path):
    assert locate(load(tmp_path, MINIMAL), "data") == str(tmp_path / "data")


@pytest.mark.parametrize(
    ("location", "shown"),
    [
        ("data/web", "data/web"),
        ("/home/someone/web", ".../web"),
        ("~/web", ".../web"),
        ("file:///home/someone/web", ".../web"),
        ("https://user:secret@host/a.gz?token=secret#x", "https://host/a.gz"),
        ("hf://datasets/owner/name@main/*.gz", "hf://datasets/owner/name@main/*.gz"),
    ],
)
def test_a_published_location_holds_nothing_private(location, shown):
    assert public_location(location) == shown
