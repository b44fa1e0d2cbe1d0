"""Each key that changes the data is ignored in turn. A check or a second reading finds that, or the
files show it."""

import json
from dataclasses import replace
from itertools import combinations

import pytest

from pretok_assets import PretokError, Recipe
from pretok_assets.checking.verdicts import run_checks
from pretok_assets.recipe.loading import declared_keys
from pretok_assets.tokenizer.resolve import resolve_tokenizer
from pretok_assets_tests import toys
from pretok_assets_tests.plain.rereading import misread
from pretok_assets_tests.toys import GPT2, SMOL, session_on, words, write_jsonl, write_recipe

TEXTS = words(300, shortest=1)
PADDED = ("chunk", "truncate", "best_fit")
CHUNK = {"pack": {"mode": "chunk"}}
SPLIT = {"split": {"test_fraction": 0.3}}
VALIDATED = {"split": {"validation_documents": 9}}
TWO_FILES = {"sources": {"path": ["data", "train.jsonl"]}}
COPIES = {"sources": {"path": "copies.jsonl"}}
MIX = {"mix": {}}
STEP = {"name": "more", "map": "pretok_assets_tests.plain.steps:extended"}
PHASE = {"name": "main", "tokens": 20_000, "weights": {"web": 9, "other": 1}}

# The key, what the recipe says, what is built instead (None leaves it out), and other settings.
IGNORED = [
    ("sources.format", "text", None, {}),
    ("sources.split", "train", None, {"sources": {"path": ["train.jsonl", "test.jsonl"]}}),
    ("sources.separator", "\n", None, {"sources": {"path": "lines.txt"}}),
    (
        "sources.columns",
        ["text", "other"],
        None,
        {"sources": {"path": "rows.tsv", "quoting": True}},
    ),
    ("sources.quoting", False, True, {"sources": {"path": "rows.tsv"}}),
    ("sources.text_field", "body", None, {}),
    ("sources.id_field", "url", None, {}),
    ("sources.encoding", "latin-1", None, {"sources": {"path": "lines.txt"}}),
    ("sources.repeat", 0.5, None, {}),
    ("sources.role", "validation", None, {"mix": None}),
    ("sources.max_epochs", 1, None, MIX),
    ("sources.where", "id % 2 = 0", None, {}),
    ("sources.template", "{{ text }} a", None, {}),
    ("sources.chat", "turns", None, {"tokenize": {"tokenizer": SMOL}}),
    ("sample.near_dedup", 0.5, 1, COPIES),
    ("sample.near_dedup", 1, 0.5, COPIES),
    ("decontaminate.action", "block", None, {}),
    ("decontaminate.exclude", "train.*", None, {"decontaminate": TWO_FILES["sources"]}),
    ("decontaminate.format", "text", None, {}),
    (
        "decontaminate.split",
        "train",
        None,
        {"decontaminate": {"path": ["train.jsonl", "test.jsonl"]}},
    ),
    ("decontaminate.separator", "\n", None, {"decontaminate": {"path": "lines.txt"}}),
    ("decontaminate.encoding", "latin-1", None, {"decontaminate": {"path": "lines.txt"}}),
    ("decontaminate.where", "id % 2 = 0", None, {}),
    ("decontaminate.text_field", "body", None, {}),
    ("decontaminate.text_field", ["text", "body"], None, {}),
    (
        "decontaminate.columns",
        ["text", "other"],
        None,
        {"decontaminate": {"path": "rows.tsv", "quoting": True}},
    ),
    ("decontaminate.quoting", False, True, {"decontaminate": {"path": "rows.tsv"}}),
    ("decontaminate.template", "{{ body }}", None, {}),
    ("decontaminate.id_field", "url", None, {}),
    ("mix", [PHASE], None, {"mix": None}),
    ("mix.tokens", 20_008, 20_000, MIX),
    ("mix.weights", {"web": 8, "other": 1}, PHASE["weights"], MIX),
    ("sample.fraction", 0.5, None, {}),
    ("sample.dedup", True, None, {}),
    ("tokenize.tokenizer", GPT2, "toy.json", {}),
    ("tokenize.eos", "<s>", None, {}),
    ("tokenize.eos", "none", None, {}),
    ("tokenize.bos", "<s>", None, {}),
    ("tokenize.special_tokens_in_text", "token", None, {"shards": 1}),
    ("tokenize.special_tokens_in_text", "text", "token", {"shards": 1}),
    ("pack.length", 9, 8, {}),
    *(("pack.mode", "concat", built, {}) for built in PADDED),
    ("split.test_fraction", 0.3, None, {}),
    ("split.by", "document", "row", SPLIT),
    ("split.validation_documents", 9, None, {}),
    ("output.rows_per_file", 50, None, {}),
    ("output.files", 3, None, {}),
    ("output.train_rows", 50, None, {}),
    ("output.source_names", False, None, {}),
    ("output.source_names", True, False, {}),
]
UNCHECKED = [
    ("seed", 1, None, {}),
    ("shards", 1, 2, {"pack": {"length": 1}}),
    ("sources.repeat", 3, None, {}),
    ("sources.repeat", 1.5, None, {}),
    ("sources.repeat", 1, 2, {}),
    ("sources.repeat", "id % 3", None, {}),
    ("sources.steps", [STEP], None, {}),
    ("sources.steps", [STEP | {"with": {"word": "b"}}], [STEP], {}),
    ("sources.steps", [{"name": "odd", "where": "id % 2 = 0"}], None, {}),
    ("sources.attributes", "bad.jsonl", None, {"sources": {"path": "train.jsonl"}}),
    ("sources.on_bad_record", "fail", "skip", {"sources": {"path": ["data", "bad.jsonl"]}}),
    ("sources.file_fraction", 0.5, None, TWO_FILES),
    ("sources.exclude", "train.*", None, TWO_FILES),
    ("sources.where", None, "id % 2 = 0", {}),
    ("sources.on_bad_file", "fail", "skip", {"sources": {"path": ["data", "bad.txt"]}}),
    ("sample.fraction", 0.5, None, {"sample": {"dedup": True}}),
    ("sample.dedup", False, True, {}),
    ("decontaminate", [{"name": "quiz", "path": "lines.txt", "separator": "\n"}], None, {}),
    ("sample.max_document_mb", 0.00003, None, {}),
    ("tokenize.min_tokens", 5, None, {}),
    ("pack.pad", "<s>", None, CHUNK),
    ("split.test_fraction", 0.3, 0.2, {"split": {"by": "row"}}),
    ("split.by", "row", None, SPLIT),
    ("split.validation_documents", 9, 8, {}),
    ("split.seed", 1, None, SPLIT),
    ("split.seed", 1, None, VALIDATED),
    ("output.columns", ["labels"], None, {}),
    ("tokenize.eos", "<s>", None, {}),
    ("tokenize.eos", "none", None, {}),
    ("tokenize.bos", "<s>", None, {}),
    *(("pack.mode", *pair, {}) for pair in combinations(PADDED, 2)),
]
"""Only a bug could make a build ignore these, so no check looks for that. `test_against_naive.py`
and the tests of each feature fix what they must do."""
NOT_DATA = ("name", "checks", "keep_versions", "schedule", "card", "release")
# These choose files, and have no default to fall back on. Another revision is another tokenizer.
CHOOSE_FILES = {"sources", "sources.name", "sources.path", "sources.urls", "tokenize.revision"}
CHOOSE_FILES |= {"decontaminate.name", "decontaminate.path"}
ONLY_NAMES = {"mix.name"}
WITH_OWN_TESTS = ("sources.steps.", "remove", "continue_from.")
WITH_OWN_TESTS += ("sources.loss", "tokenize.chat_template", "tokenize.add_tokens")


@pytest.fixture
def folder(tmp_path):
    texts = [*TEXTS, *words(900, seed=1), "a <|endoftext|> b", *TEXTS[:3]]
    records = [{"id": n, "url": f"/{n}", "text": t, "body": t[::-1]} for n, t in enumerate(texts)]
    records = [
        r | {"turns": [{"role": "user", "content": r["text"]}]} for r in records[:60]
    ] + records[60:]
    (tmp_path / "data").mkdir()
    (tmp_path / "bad.txt").write_bytes(b"caf\xe9")
    write_jsonl(
        tmp_path / "copies.jsonl", [t + end for t in words(9, 0, 90, 99) for end in ("", " a")]
    )
    (tmp_path / "data/part.jsonl").write_text("".join(json.dumps(r) + "\n" for r in records))
    (tmp_path / "lines.txt").write_text("caf\xe9\n" + "\n".join(TEXTS), encoding="utf-8")
    rows = (f'{n}\t"{text}"\n' for n, text in enumerate(TEXTS))
    (tmp_path / "rows.tsv").write_text("id\ttext\n" + "".join(rows))
    (tmp_path / "bad.jsonl").write_text("oops\n")
    for name in ("train", "test"):
        write_jsonl(tmp_path / f"{name}.jsonl", words(300, seed=2))
    return tmp_path


def recipe_with(folder, key, value, others):
    section, _, name = key.rpartition(".")
    own = {} if value is None else {name: value}
    settings = others | ({section: others.get(section, {}) | own} if section else own)
    settings["sources"] = [{"name": "web", "path": "data"} | settings.get("sources", {})]
    if "mix" in settings:
        settings["sources"].append({"name": "other", "path": "train.jsonl"})
    if isinstance(settings.get("mix"), dict):
        settings["mix"] = [PHASE | settings["mix"]]
    if isinstance(settings.get("decontaminate"), dict):
        settings["decontaminate"] = [{"name": "quiz", "path": "data"} | settings["decontaminate"]]
    return write_recipe(folder, **settings)


def blocking(folder, key, asked, built, others):
    """The stages run on one recipe, and their checks and a second reading on the other."""
    recipe = Recipe.load(recipe_with(folder, key, asked, others))
    with session_on(recipe_with(folder, key, built, others)) as session:
        session.pin_corpus()
        for stage in session.state.stages:
            session.make(stage, range(session.context.recipe.shards))
        vocabulary, reference = resolve_tokenizer(recipe)
        context = replace(session.context, recipe=recipe, resolved=reference, vocabulary=vocabulary)
        session.state = replace(session.state, context=context)
        results = (r for stage in session.state.stages for r in run_checks(session, stage))
        return misread(session) or next(([r.check.name] for r in results if r.blocks), [])


def outcome(recipe):
    try:
        with session_on(recipe) as session:
            toys.run_stages(session)
            files = [
                f for each in session.state["train_test_split"].manifests for f in each.files()
            ]
        return sorted(file.checksum for file in files if file.path.startswith("dataset/"))
    except PretokError as error:
        return str(error)


def name_of(case):
    return f"{case[0]}={case[1]!r}-{case[2]}"


@pytest.mark.parametrize("case", IGNORED, ids=name_of)
def test_a_key_that_the_stages_ignore_is_blocked(folder, case):
    assert blocking(folder, *case)


@pytest.mark.parametrize("case", UNCHECKED, ids=name_of)
def test_a_key_that_no_check_guards_changes_the_files(folder, case, without_checks):
    key, asked, built, others = case
    followed, ignored = (outcome(recipe_with(folder, key, v, others)) for v in (asked, built))
    assert isinstance(ignored, list)
    assert followed != ignored


@pytest.mark.parametrize("case", IGNORED[2:9], ids=name_of)
def test_the_same_build_passes_when_the_key_is_followed(folder, case):
    key, asked, _, others = case
    assert blocking(folder, key, asked, asked, others) == []


def test_every_key_that_changes_the_data_is_among_them():
    keys = {".".join(key) for key, field in declared_keys(Recipe).items() if field.description}
    changing = {key for key in keys if key.partition(".")[0] not in NOT_DATA}
    changing = {key for key in changing if not key.startswith(WITH_OWN_TESTS)}
    assert changing - CHOOSE_FILES - ONLY_NAMES == {key for key, *_ in IGNORED + UNCHECKED}
