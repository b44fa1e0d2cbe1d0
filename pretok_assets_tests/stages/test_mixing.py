"""A mix gives each phase its tokens, unseen text first, and validation sets stay out of train."""

import json
from collections import Counter

import pytest

from pretok_assets import PretokError, Recipe, verify
from pretok_assets.mix.quotas import quotas_of
from pretok_assets_tests.toys import (
    GPT2,
    ROOMY,
    TINY,
    Watcher,
    manifest_of,
    published,
    quick_build,
    rows_of,
    spans_of,
    words,
    write_jsonl,
    write_recipe,
)

pytestmark = pytest.mark.usefixtures("without_checks")
MAIN = {"name": "main", "tokens": 2001, "weights": {"web": 70, "code": 20, "wiki": 10}}
ANNEAL = {"name": "anneal", "tokens": "1k", "weights": {"web": 3, "code": 5, "wiki": 2}}
SIZES = {"web": 300, "code": 60, "wiki": 20}
SOURCES = [{"name": name, "path": name} for name in SIZES]


def write_mix(folder, **settings):
    for seed, (name, size) in enumerate(SIZES.items()):
        if not (folder / name).exists():
            write_jsonl(folder / name / "part.jsonl", words(size, seed, shortest=6))
    return write_recipe(folder, **{"sources": SOURCES, "mix": [MAIN, ANNEAL]} | settings)


def spans_by_phase(folder):
    rows = spans_of(folder)
    return {
        phase["name"]: [s for row in rows[phase["first_idx"] :][: phase["rows"]] for s in row]
        for phase in manifest_of(folder)["phases"]
    }


def tokens_by_source(spans):
    return sum((Counter({span["source"]: span["length"]}) for span in spans), Counter())


def ids_in(folder, split):
    return {(span["source"], span["id"]) for row in spans_of(folder, split) for span in row}


@pytest.mark.parametrize("mode", ["concat", "chunk", "truncate", "best_fit"])
def test_each_phase_has_its_tokens_and_each_source_its_share(tmp_path, mode):
    folder = quick_build(write_mix(tmp_path, pack={"mode": mode}), sizes=ROOMY)
    phases, listed = spans_by_phase(folder), manifest_of(folder)["phases"]
    main = {"web": 1405, "code": 402, "wiki": 201}  # of 251 rows of 8
    assert tokens_by_source(phases["main"]) == (
        main if mode == "concat" else {"web": 1401, "code": 400, "wiki": 200}
    )
    assert tokens_by_source(phases["anneal"]) == {"web": 300, "code": 500, "wiki": 200}
    assert sum(phase["rows"] for phase in listed) == len(rows_of(folder))
    if mode == "concat":
        wiki = sum(len(text.split()) + 1 for text in words(20, 2, shortest=6))
        assert [(p["first_idx"], p["rows"]) for p in listed] == [(0, 251), (251, 125)]
        assert listed[1]["sources"]["wiki"] == {"tokens": 200, "share": 0.2, "epochs": 200 / wiki}


def test_no_token_comes_again_before_all_of_its_source_has_come(tmp_path):
    folder, seen = quick_build(write_mix(tmp_path), sizes=TINY), Counter()
    everything = {
        name: [(name, n, at) for n, text in enumerate(texts) for at in range(len(text.split()) + 1)]
        for seed, (name, size) in enumerate(SIZES.items())
        if (texts := words(size, seed, shortest=6))
    }
    for spans in spans_by_phase(folder).values():
        for s in spans:
            seen.update((s["source"], s["ordinal"], s["offset"] + n) for n in range(s["length"]))
        times = {name: {seen[token] for token in own} for name, own in everything.items()}
        assert all(max(each) - min(each) <= 1 for each in times.values())
    assert times == {"web": {0, 1}, "code": {1, 2}, "wiki": {1, 2}}


def test_the_shape_of_smollm3_passes_every_check(tmp_path, without_checks):
    without_checks.undo()
    names = [f"source-{n}" for n in range(56)]
    for seed, name in enumerate(names):
        write_jsonl(tmp_path / name / "part.jsonl", words(100, seed, shortest=10))
    mix = [
        {"name": f"stage{n}", "tokens": "40k", "weights": dict.fromkeys(names[:n], 0.997 / (n - 1))}
        for n in (41, 46, 56)
    ]
    for phase in mix:
        phase["weights"][names[0]] = 0.00005
    sources = [{"name": name, "path": name} for name in names]
    folder = quick_build(write_recipe(tmp_path, sources=sources, mix=mix, pack={"length": 64}))
    for phase, spans in zip(mix, spans_by_phase(folder).values(), strict=True):
        found, whole = tokens_by_source(spans), sum(phase["weights"].values())
        assert (found[names[0]], found.total()) == (2, 40_000)
        assert all(abs(found[n] - 40_000 * w / whole) < 1 for n, w in phase["weights"].items())
    verify(folder, workers=1)


@pytest.mark.parametrize("mode", ["concat", "best_fit"])
def test_a_later_phase_changes_no_earlier_row_and_nothing_is_encoded(tmp_path, mode):
    settings = {"pack": {"mode": mode}, "sample": {"dedup": True}}
    before = rows_of(quick_build(write_mix(tmp_path, mix=[MAIN], **settings), sizes=ROOMY))
    longer = ANNEAL | {"tokens": 1500, "weights": {"web": 1}}
    for later in ([ANNEAL], [longer, ANNEAL | {"name": "last", "tokens": 9}]):
        recipe = write_mix(tmp_path, mix=[MAIN, *later], **settings)
        folder = quick_build(recipe, sizes=ROOMY, watcher=(watcher := Watcher()))
        assert rows_of(folder)[: len(before)] == before
        assert not watcher.stage_tasks.keys() & {"sampled_subset", "tokenized"}
    write_jsonl(tmp_path / "math/part.jsonl", words(30, 9))
    sources = [*SOURCES, {"name": "math", "path": "math"}]
    mix = [MAIN, {"name": "math", "tokens": 8, "weights": {"math": 1}}]
    recipe = write_mix(tmp_path, sources=sources, mix=mix, **settings)
    folder = quick_build(recipe, sizes=ROOMY, watcher=(watcher := Watcher()))
    assert rows_of(folder)[: len(before)] == before
    assert watcher.tasks["packed"] == watcher.tasks["shuffled_shards"] == 1


def test_a_plain_store_takes_a_mix_without_encoding_and_the_phases_order_names_the_build(tmp_path):
    quick_build(write_mix(tmp_path, mix=[]))
    apart = [{"name": name, "tokens": 80, "weights": {name: 1}} for name in ("web", "code")]
    sources, builds = [source | {"max_epochs": 2} for source in SOURCES], set()
    for mix in (apart, apart[::-1]):
        folder = quick_build(
            write_mix(tmp_path, sources=sources, mix=mix), watcher=(w := Watcher())
        )
        assert not w.stage_tasks.keys() & {"sampled_subset", "tokenized"}
        assert spans_of(folder)[0][0]["source"] == mix[0]["name"]
        builds.add(manifest_of(folder)["build"])
    assert len(builds) == 2


def test_the_bytes_do_not_depend_on_the_sizes_of_runs(tmp_path):
    recipe = write_mix(tmp_path, sample={"dedup": True}, split={"validation_documents": 2})
    write_jsonl(tmp_path / "web/again.jsonl", words(100, 0, shortest=6) * 2)
    small, other = quick_build(recipe, sizes=TINY), quick_build(recipe, tmp_path / "b", sizes=ROOMY)
    assert sorted(published(small).values()) == sorted(published(other).values())
    for key in ("phases", "ledger"):
        assert manifest_of(small)[key] == manifest_of(other)[key]


def test_sources_that_overlap_each_get_their_whole_set(tmp_path):
    write_jsonl(tmp_path / "other/part.jsonl", (texts := words(500, shortest=6))[100:])
    sources = [{"name": "web", "path": "data"}, {"name": "other", "path": "other"}]
    settings = {"split": {"validation_documents": 20}, "pack": {"mode": "best_fit"}}
    recipe = write_recipe(
        tmp_path, texts[:400], sources=sources, sample={"dedup": True}, **settings
    )
    folder = quick_build(recipe)
    assert [len(ids_in(folder, f"validation_{s['name']}")) for s in sources] == [20, 20]
    verify(folder, workers=1)


def test_plan_gives_a_row_to_a_small_set_in_a_mode_that_pads(tmp_path, run):
    settings = {"split": {"validation_documents": 1}, "pack": {"mode": "best_fit", "length": 128}}
    planned = run("plan", write_recipe(tmp_path, words(100), **settings), "--json")
    assert (planned.code, json.loads(planned.out)["rows"]["validation_web"]) == (0, 1)


def test_too_many_epochs_are_refused_with_both_numbers_and_plan_foresees_it(tmp_path, run):
    recipe = write_mix(tmp_path, sources=[*SOURCES[:2], SOURCES[2] | {"max_epochs": 1.25}])
    wiki = sum(len(text.split()) + 1 for text in words(20, 2, shortest=6))
    expected = f"needs 401 tokens of wiki, and {wiki} are available"
    with pytest.raises(PretokError, match=f"{expected}.*`max_epochs` is 1.25"):
        quick_build(recipe)
    planned = run("plan", recipe, "--json")
    assert (planned.code, expected in planned.out) == (1, True)
    budget = json.loads(planned.out)["mix"]["wiki"]
    assert budget == {"available": wiki, "needed": 401, "epochs": 401 / wiki}
    quick_build(write_mix(tmp_path), watcher=(watcher := Watcher()))
    assert "tokenized" not in watcher.tasks


def test_the_plan_has_the_rows_of_a_mix_and_says_what_would_be_wasted(tmp_path, run):
    for number in range(40):
        write_jsonl(tmp_path / f"web/{number}.jsonl", words(100, number))
    recipe = write_mix(tmp_path, split={"validation_documents": 5}, pack={"length": 7})
    planned, folder = json.loads(run("plan", recipe, "--json").out), quick_build(recipe)
    assert planned["rows"].keys() == manifest_of(folder)["splits"].keys()
    assert planned["rows"]["train"] == len(rows_of(folder)) == 286 + 143
    (warning,) = planned["warnings"]
    assert warning.startswith("web: far more would be encoded than used")
    assert "`file_fraction: 0.075`" in warning
    sources = [SOURCES[0] | {"file_fraction": 0.075}, *SOURCES[1:]]
    assert (
        json.loads(run("plan", write_mix(tmp_path, sources=sources), "--json").out)["warnings"]
        == []
    )


def test_a_smaller_file_fraction_lies_inside_a_larger_and_other_files_are_not_opened(tmp_path):
    for number in range(30):
        write_jsonl(tmp_path / f"data/{number}.jsonl", words(5, number, shortest=8))
    chosen = []
    for fraction in (0.5, 0.1, 0.001):
        sources = [{"name": "web", "path": "data", "file_fraction": fraction}]
        folder = quick_build(write_recipe(tmp_path, sources=sources, seed=len(chosen)))
        chosen.append({span["file"] for row in spans_of(folder) for span in row})
        for path in (tmp_path / "data").iterdir():
            if path.name not in chosen[-1]:
                path.write_text("{ broken")
    assert list(map(len, chosen)) == [15, 3, 1]


def test_validation_texts_are_the_same_under_any_tokenizer_seed_mix_and_packing(tmp_path):
    settings = {
        "split": {"validation_documents": 5, "test_fraction": 0.1},
        "pack": {"mode": "chunk"},
    }
    variants = [
        {"mix": []},
        {"seed": 7},
        {"tokenize": {"tokenizer": GPT2}, "pack": {"mode": "best_fit", "length": 9}},
        {"split": settings["split"] | {"seed": 1}},
    ]
    found = []
    for variant in variants:
        folder = quick_build(write_mix(tmp_path, **settings | variant))
        found.append({name: ids_in(folder, f"validation_{name}") for name in SIZES})
        held = set().union(*found[-1].values())
        assert not held & (ids_in(folder, "train") | ids_in(folder, "test"))
    assert found[0] == found[1] == found[2] != found[3]
    assert {name: [s for s, _ in ids] for name, ids in found[0].items()} == {
        "web": ["web"] * 5,
        "code": ["code"] * 5,
        "wiki": ["wiki"] * 2,  # a tenth of it
    }


def test_the_seed_of_the_split_keeps_the_test_documents_under_a_new_seed(tmp_path):
    def test_documents(seed, /, **split):
        settings = {
            "seed": seed,
            "split": {"test_fraction": 0.2, **split},
            "pack": {"mode": "chunk"},
        }
        return ids_in(quick_build(write_recipe(tmp_path, words(100), **settings)), "test")

    assert test_documents(3) == test_documents(4, seed=3) != test_documents(4)


@pytest.mark.parametrize("dedup", [False, True])
def test_a_validation_source_is_held_out_whole_and_its_texts_leave_train(tmp_path, dedup):
    texts = words(100, shortest=6)
    write_jsonl(tmp_path / "mine.jsonl", texts[:10] + words(5, 1, shortest=6))
    sources = [
        {"name": "web", "path": "data", "repeat": 2},
        {"name": "my set", "path": "mine.jsonl", "role": "validation"},
    ]
    settings = {"sample": {"fraction": 0.5, "dedup": dedup}, "pack": {"mode": "chunk"}}
    folder = quick_build(write_recipe(tmp_path, texts, sources=sources, **settings))
    assert len(ids_in(folder, "validation_my_set")) == 15
    assert ids_in(folder, "train") == {("web", f"part-{n}") for n in range(10, 100)}
    ledger = manifest_of(folder)["ledger"]["documents"]
    assert ledger == {"read": 115, "held_out": 10, "train": 90, "validation_my_set": 15}


@pytest.mark.parametrize("documents", [9, 25])
def test_a_source_too_small_for_a_set_has_none_and_the_build_says_so(
    tmp_path, run, without_checks, documents
):
    without_checks.undo()
    write_jsonl(tmp_path / "tiny.jsonl", words(documents, 7))
    sources = [{"name": "web", "path": "data"}, {"name": "tiny", "path": "tiny.jsonl"}]
    settings = {"split": {"validation_documents": 20}, "pack": {"length": 64}}
    recipe = write_recipe(tmp_path, words(300), sources=sources, **settings)
    planned, built = run("plan", recipe), run("build", recipe, "--workers", 1)
    assert (planned.code, "tiny is too small for a validation set" in planned.out) == (0, True)
    assert (built.code, "tiny: it has no validation set" in built.out + built.err) == (0, True)
    assert list(manifest_of(folder := tmp_path / "builds/toy/dataset")["splits"]) == [
        "train",
        "validation_web",
    ]
    assert run("verify", folder, "--workers", 1).code == 0
    for name in ("megatron", "datasets"):
        assert (
            run("export", recipe, "--format", name, "--to", tmp_path / name, "--workers", 1).code
            == 0
        )


def test_a_large_source_whose_chosen_texts_are_dropped_does_not_pass_for_a_small_one(tmp_path):
    texts = [*words(300, longest=3), *words(5, 1, shortest=40, longest=40)]
    settings = {"split": {"validation_documents": 2}, "tokenize": {"min_tokens": 20}}
    with pytest.raises(PretokError, match=r"validation_\w+ has 0 documents"):
        quick_build(write_recipe(tmp_path, texts, **settings))


def test_a_set_too_small_for_a_row_is_refused_with_a_remedy_that_works(tmp_path, run):
    settings = {"split": {"validation_documents": 1}, "pack": {"length": 100}}
    remedy = "Raise `split.validation_documents`"
    with pytest.raises(PretokError, match=f"(?s)validation_wiki has .* one row of 100.*{remedy}"):
        quick_build(recipe := write_mix(tmp_path, **settings))
    assert run("plan", recipe).code == 1
    settings["pack"]["mode"] = "best_fit"
    assert rows_of(quick_build(write_mix(tmp_path, **settings)), "validation_wiki")


def test_every_split_and_phase_reaches_its_readers(tmp_path, run, load_dataset, without_checks):
    without_checks.undo()
    recipe = write_mix(tmp_path, split={"validation_documents": 3, "test_fraction": 0.1})
    built = run("build", recipe, "--workers", 1)
    folder = tmp_path / "builds/toy/dataset"
    assert (built.code, "anneal  251 to 375  code" in built.out) == (0, True), built.err
    splits = ["train", "test", "validation_web", "validation_code", "validation_wiki"]
    loaded = load_dataset(str(folder))
    assert {name: loaded[name]["input_ids"][:] for name in loaded} == {
        name: rows_of(folder, name) for name in splits
    }
    assert manifest_of(folder)["format_version"] == 2
    assert "| anneal | 251 to 375 | code | 500 | 50% |" in (folder / "README.md").read_text()
    assert "source code" in run("trace", folder, "--idx", 0, "--split", "validation_code").out
    assert "validation_wiki" in run("trace", folder, "--idx", 0, "--split", "validation").err

    def ask(query):
        return dict(map(dict.values, json.loads(run("sql", recipe, query, "--json").out)))

    rows = ask("SELECT side, count(*) FROM packed GROUP BY side")
    assert (rows["phase_main"], rows["validation_web"]) == (251, len(loaded["validation_web"]))
    assert ask("SELECT side, sum(length) FROM mixed GROUP BY side")["phase_anneal"] == 1000
    left = ask("SELECT reason, sum(length) FROM left_out GROUP BY reason")
    assert left == {"not_mixed": manifest_of(folder)["ledger"]["tokens"]["not_mixed"]}

    assert run("verify", folder, "--workers", 1).code == 0
    sealed = manifest_of(folder)
    for path, change in [
        (("phases", 1, "first_idx"), 250),
        (("phases", 0, "sources", "web", "epochs"), 0.9),
        (("recipe", "mix", 0, "weights", "web"), 71),
        (("recipe", "sources", 2, "max_epochs"), 1),
    ]:
        forged = inner = json.loads(json.dumps(sealed))
        for key in path[:-1]:
            inner = inner[key]
        inner[path[-1]] = change
        (folder / "manifest.json").write_text(json.dumps(forged))
        assert run("verify", folder, "--workers", 1).code == 1, path


@pytest.mark.parametrize(
    ("written", "tokens"),
    [
        ("400k", 400_000),
        ("10M", 10**7),
        ("1.5B", 15 * 10**8),
        ("2T", 2 * 10**12),
        (4096, 4096),
        ("1e9", 10**9),
        (1e9, 10**9),
        ("1_000", 1000),
        ("1,500,000", 1_500_000),
        ("8.2 b", 82 * 10**8),
    ],
)
def test_tokens_are_read_as_people_write_them(tmp_path, written, tokens):
    recipe = Recipe.load(
        write_mix(tmp_path, mix=[MAIN | {"tokens": written}], pack={"mode": "chunk"})
    )
    assert recipe.mix[0].tokens == sum(quotas_of(recipe)[0][1].values()) == tokens


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        *(({"mix": [MAIN | {"tokens": t}]}, r"mix\[0\].tokens") for t in ("1,5B", "10GB", 0, 1.5)),
        ({"mix": [MAIN | {"weights": {"wbe": 1}}]}, "wbe is no source. There are: web"),
        ({"mix": [MAIN | {"weights": {"web": 0}}]}, "weight above 0"),
        ({"mix": [MAIN | {"weights": {"web": -1}}]}, r"mix\[0\].weights.web"),
        ({"mix": [MAIN, MAIN]}, "main is used twice"),
        ({"mix": [MAIN | {"name": "../up"}]}, r"mix\[0\].name"),
        ({"output": {"train_rows": 5}}, "remove `output.train_rows`"),
        ({"split": {"by": "row", "test_fraction": 0.1}}, "split.by: document"),
        ({"sources": [SOURCES[0] | {"repeat": 2}, *SOURCES[1:]]}, "take `repeat` off web"),
        ({"sources": [SOURCES[0] | {"role": "validation"}, *SOURCES[1:]]}, "web has `role"),
        ({"sources": [SOURCES[0] | {"role": "validation"}], "mix": []}, "nothing is left to train"),
        (
            {
                "sources": [*SOURCES, {"name": "a-b", "path": "a"}, {"name": "a.b", "path": "b"}],
                "split": {"validation_documents": 1},
            },
            "a-b and a.b would both give the split validation_a_b",
        ),
    ],
)
def test_a_wrong_mix_is_refused_before_any_work(tmp_path, settings, message):
    with pytest.raises(PretokError, match=message):
        Recipe.load(write_mix(tmp_path, **settings))
