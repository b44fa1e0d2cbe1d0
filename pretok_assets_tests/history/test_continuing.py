"""`continue_from`: the new dataset holds what comes next."""

import json
import random
import shutil
import zlib
from collections import Counter

import pytest

from pretok_assets import Loader, PretokError
from pretok_assets.store.sizes import Sizes
from pretok_assets_tests.plain.runs import hash_of, held_out_in, texts_in, tokens_in
from pretok_assets_tests.sources.servers import Server, serving
from pretok_assets_tests.store.test_earlier_releases import unpack
from pretok_assets_tests.toys import (
    ROOMY,
    TINY,
    Watcher,
    checks_left_out,
    contents_of,
    manifest_of,
    published,
    quick_build,
    report_of,
    rows_of,
    run_stages,
    session_on,
    spans_of,
    sql,
    words,
    write_jsonl,
    write_recipe,
    write_tokenizer,
)

TEXTS = words(60, shortest=6)
IN_TEST = "SELECT text_hash FROM mixed WHERE side = 'test'"
TWO = [{"name": name, "path": name} for name in ("a", "b")]


def phases(*tokens, weights=None):
    return [
        {"name": f"p{n}", "tokens": amount, "weights": weights or {"web": 1}}
        for n, amount in enumerate(tokens)
    ]


def continuing(folder, earlier, rows=None, name="next", **settings):
    return write_recipe(
        folder, name=name, continue_from={"dataset": str(earlier), "rows": rows}, **settings
    )


def tokens_of(texts):
    return {(hash_of(text), n) for text in texts for n in range(len(text.split()) + 1)}


@pytest.fixture
def base(tmp_path):
    with checks_left_out():
        return quick_build(write_recipe(tmp_path, TEXTS))


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.usefixtures("without_checks")
def test_along_any_chain_no_token_gets_two_sightings_ahead_of_another(tmp_path, seed):
    rng, corpus, seen, held, earlier = random.Random(seed), {"a": [], "b": []}, Counter(), set(), {}
    for link in range(3):
        for name, texts in corpus.items():
            if not link or rng.random() < 0.5:
                texts += (added := words(rng.randint(12, 20), rng.random(), 6, 30))
                write_jsonl(tmp_path / name / f"{link}.jsonl", added)
        weights = {name: rng.randint(1, 3) for name in corpus}
        recipe = write_recipe(
            tmp_path,
            name=f"link{link}",
            seed=rng.randrange(9),
            sources=[source | {"max_epochs": 9} for source in TWO],
            mix=phases(*rng.choices(range(40, 400), k=2), weights=weights),
            pack={"length": rng.choice([5, 8, 16]), "mode": rng.choice(["concat", "best_fit"])},
            split={"test_fraction": rng.choice([0, 0.15])},
            **earlier,
        )
        folder = quick_build(recipe, sizes=rng.choice([TINY, ROOMY]))
        rows, manifest = spans_of(folder), manifest_of(folder)
        assert not texts_in(folder) & held
        assert not texts_in(folder, "test") & {text for text, _ in seen}
        held |= texts_in(folder, "test")
        in_test = {hashed for (hashed,) in sql(recipe, IN_TEST, sizes=ROOMY)}
        counts = Counter(seen)
        for phase in manifest["phases"]:
            counts += (now := tokens_in(rows[phase["first_idx"] :][: phase["rows"]]))
            for texts in corpus.values():
                own = {token for token in tokens_of(texts) if token[0] not in held | in_test}
                assert max(counts[t] for t in own & now.keys()) <= min(counts[t] for t in own) + 1
        for name, texts in corpus.items() if link else ():
            own = {token for token in tokens_of(texts) if token[0] not in held | in_test}
            stated = manifest["continue_from"]["sources"][name]
            assert stated["seen_before"] == len(own & seen.keys())
            assert stated["still_unseen"] == len(own - counts.keys())
        trained = rng.randint(0, len(rows))
        seen += tokens_in(rows[:trained])
        earlier = {"continue_from": {"dataset": str(folder), "rows": trained}}


@pytest.mark.parametrize("mode", ["concat", "best_fit"])
def test_without_a_mix_it_holds_exactly_the_rest_and_passes_every_check(tmp_path, base, mode, run):
    pack = {"length": 16, "mode": mode}
    write_jsonl(tmp_path / "data/new.jsonl", added := words(10, seed=1, shortest=6))
    folder = quick_build(continuing(tmp_path, base, 40, pack=pack))
    before, now = tokens_in(spans_of(base)[:40]), tokens_in(spans_of(folder))
    assert set((before + now).values()) == {1}
    assert len(tokens_of(TEXTS + added) - (before + now).keys()) < (16 if mode == "concat" else 1)
    ids = {hash_of(t): [ord(word) - 96 for word in t.split()] + [27] for t in TEXTS + added}
    for row, spans in zip(rows_of(folder), spans_of(folder), strict=True):
        for s in spans:
            assert (
                row[s["start"] :][: s["length"]]
                == ids[s["text_hash"]][s["offset"] :][: s["length"]]
            )
    pin = manifest_of(folder)["continue_from"]
    assert (pin["build"], pin["rows"]) == (manifest_of(base)["build"], 40)
    assert f"<td>{len(before)}</td><td>{len(now)}</td>" in report_of(folder)
    shutil.rmtree(base)
    verified = json.loads(run("verify", folder, "--workers", 1, "--json").out)
    assert {"no_hidden_repeat", "held_out_kept"} <= {check["name"] for check in verified["checks"]}
    total = run("sql", folder, "SELECT sum(length) AS n FROM history", "--json")
    assert json.loads(total.out) == [{"n": 320}]


@pytest.mark.usefixtures("without_checks")
@pytest.mark.parametrize("repeat", [2, 2.5, "if(tokens > 14, 3, 0)"])
def test_repeat_counts_what_was_seen(tmp_path, base, repeat):
    sources = [{"name": "web", "path": "data", "repeat": repeat}]
    folder = quick_build(continuing(tmp_path, base, 50, sources=sources, pack={"mode": "chunk"}))
    before, now = tokens_in(spans_of(base)[:50]), tokens_in(spans_of(folder))
    counts = Counter((before + now)[token] for token in tokens_of(TEXTS))
    if isinstance(repeat, str):
        long = tokens_of(text for text in TEXTS if len(text.split()) >= 14)
        assert now == Counter({token: 3 - before[token] for token in long})
    else:
        assert counts.keys() == {2, round(repeat + 0.1)}
        assert counts[3] == pytest.approx(repeat % 1 * counts.total(), abs=11)


@pytest.mark.usefixtures("without_checks")
def test_truncate_takes_only_the_unseen_part_of_each_documents_start(tmp_path, base):
    folder = quick_build(continuing(tmp_path, base, 50, pack={"mode": "truncate", "length": 10}))
    starts = {token for token in tokens_of(TEXTS) if token[1] < 10}
    assert tokens_in(spans_of(folder)) == Counter(starts - tokens_in(spans_of(base)[:50]).keys())


@pytest.mark.usefixtures("without_checks")
def test_a_text_counts_as_seen_in_any_file_and_source(tmp_path, base):
    write_jsonl(tmp_path / "moved/other.jsonl", [*TEXTS[::-1], *TEXTS[:5], "z " * 20])
    sources = [{"name": "renamed", "path": "moved"}]
    folder = quick_build(continuing(tmp_path, base, sources=sources, pack={"mode": "chunk"}))
    now = tokens_in(spans_of(folder))
    assert now.keys() == tokens_of([*TEXTS, "z " * 20]) - tokens_in(spans_of(base)).keys()


@pytest.mark.usefixtures("without_checks")
def test_the_bytes_do_not_depend_on_how_the_work_is_divided(tmp_path):
    split = {"validation_documents": 4, "test_fraction": 0.1}
    base = quick_build(write_recipe(tmp_path, TEXTS, split=split), sizes=TINY)
    recipe = continuing(tmp_path, base, 30, split=split, mix=phases(300, 600))
    tiny, roomy = (quick_build(recipe, tmp_path / str(id(s)), sizes=s) for s in (TINY, ROOMY))
    assert published(tiny) == published(roomy)


@pytest.mark.usefixtures("without_checks")
def test_in_its_own_store_it_encodes_nothing_and_does_not_chase_its_tail(tmp_path, base):
    first, watcher = manifest_of(base)["build"], Watcher()
    recipe = continuing(tmp_path, "builds/toy/dataset", 30, name="toy", keep_versions=1)
    built = contents_of(quick_build(recipe, watcher=watcher))
    assert not {"sampled_subset", "tokenized"} & watcher.stage_tasks.keys()
    assert manifest_of(base)["continue_from"]["build"] == first
    assert not (base / "data" / first / "manifest.json").exists()

    assert contents_of(quick_build(recipe, watcher=(again := Watcher()))) == built
    assert not again.stage_tasks
    shutil.rmtree(base.parent / "stages")
    assert contents_of(quick_build(recipe)) == built
    assert (
        contents_of(quick_build(continuing(tmp_path, f"{base}@{first}", 30, name="toy"))).keys()
        == built.keys()
    )

    with pytest.raises(PretokError, match=f"itself continues {first}, so either could be meant"):
        quick_build(continuing(tmp_path, "builds/toy/dataset", 10, name="toy"))


@pytest.mark.usefixtures("without_checks")
def test_only_the_state_at_that_row_loads_and_it_leads_to_the_first_row(tmp_path, base):
    earlier, folder = Loader(base, 4), quick_build(continuing(tmp_path, base, 20))
    (loader := Loader(folder, 3)).load_state_dict(earlier.state_dict(5))
    batches = [batch["input_ids"].tolist() for batch in loader]
    assert [row for batch in batches for row in batch] == rows_of(folder)[: 3 * len(batches)]
    assert (loader.state_dict()["build"], loader.state_dict()["step"]) == (
        loader.build,
        len(batches),
    )
    for step in (0, 4, 6):
        with pytest.raises(PretokError, match=f"Build it with `rows: {4 * step}`"):
            loader.load_state_dict(earlier.state_dict(step))
    with pytest.raises(PretokError, match=f"DATASET@{loader.build}, rows: 6"):
        Loader(base, 3).load_state_dict(loader.state_dict(2))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"rows": 10**6}, r"it is 1,000,000, but the build \w+ has only \d+ train rows"),
        ({"tokenize": {"tokenizer": "other.json"}}, "tokenize.tokenizer: it is not that of"),
        ({"tokenize": {"bos": "<s>"}}, "tokenize.bos: .* which has none"),
        ({"tokenize": {"special_tokens_in_text": "token"}}, "which has text"),
        ({"earlier": "nowhere"}, "continue_from.dataset: .*nowhere is not a folder"),
        ({"split": {"by": "row", "test_fraction": 0.1}}, "Set `split.by: document`"),
    ],
)
def test_a_mistake_is_refused_before_any_work(tmp_path, base, settings, message):
    write_tokenizer(tmp_path / "other.json", more_words={"?": 30})
    with pytest.raises(PretokError, match=message) as refusal:
        quick_build(continuing(tmp_path, **{"earlier": base} | settings))
    assert refusal.value.exit_code == 2
    assert not (tmp_path / "builds/next").exists()


@pytest.mark.usefixtures("without_checks")
def test_the_build_and_the_plan_say_when_too_little_is_left(tmp_path, run):
    base = quick_build(write_recipe(tmp_path, TEXTS, pack={"mode": "best_fit"}))
    limited = [{"name": "web", "path": "data", "max_epochs": 1.5}]
    for settings, message in [
        ({}, "trained on all of the text already"),
        ({"sources": limited, "mix": phases(600)}, "epochs with the earlier run's"),
    ]:
        with pytest.raises(PretokError, match=message):
            quick_build(recipe := continuing(tmp_path, base, **settings))
        planned = run("plan", recipe)
        assert (planned.code, message in planned.out) == (1, True)


@pytest.mark.usefixtures("without_checks")
@pytest.mark.parametrize("mix", [[], phases(200)])
def test_the_plan_estimates_what_was_seen(tmp_path, base, mix, run):
    second = quick_build(continuing(tmp_path, base, 20, name="second", mix=phases(240)))
    recipe = continuing(tmp_path, second, 15, mix=mix)
    planned = json.loads(run("plan", recipe, "--json").out)["continue_from"]["web"]
    built = manifest_of(quick_build(recipe))["continue_from"]["sources"]["web"]
    assert planned["seen_before"] == built["seen_before"] == 35 * 8
    assert planned == pytest.approx({key: built[key] for key in planned}, abs=8)
    assert json.loads(run("plan", recipe, "--json").out)["continue_from"]["web"] == planned


def test_the_held_out_sets_stay_as_they_were_whatever_the_recipe_would_choose(tmp_path):
    split = {"validation_documents": 5, "test_fraction": 0.1}
    with checks_left_out():
        base = quick_build(write_recipe(tmp_path, TEXTS, split=split))
    write_jsonl(tmp_path / "data/new.jsonl", words(200, seed=1, shortest=6))
    folder = quick_build(
        continuing(
            tmp_path,
            base,
            40,
            split=split | {"seed": 7},
            sample={"near_dedup": 0.9},
            mix=phases(4000),
        )
    )
    assert rows_of(folder, "validation_web") == rows_of(base, "validation_web")
    assert not texts_in(folder) & set().union(*held_out_in(base).values())
    trained = {text for text, _ in tokens_in(spans_of(base)[:40])}
    assert not trained & texts_in(folder, "test")
    assert len(texts_in(base, "test") - texts_in(folder, "test")) <= 1  # one may be in the tail


@pytest.mark.usefixtures("without_checks")
def test_what_was_held_out_or_trained_on_is_dropped_if_it_has_no_place(tmp_path):
    pack = {"mode": "best_fit"}
    base = quick_build(write_recipe(tmp_path, TEXTS, pack=pack, split={"test_fraction": 0.2}))
    trained = [text for text in TEXTS if hash_of(text) in texts_in(base)]
    write_jsonl(tmp_path / "dev/dev.jsonl", [*trained[:3], "x y z"])
    sources = [
        {"name": "web", "path": "data", "repeat": 2},
        {"name": "dev", "path": "dev", "role": "validation"},
    ]
    folder = quick_build(continuing(tmp_path, base, pack=pack, sources=sources))
    assert held_out_in(folder) == {"validation_dev": {hash_of("x y z")}}
    assert texts_in(folder) == texts_in(base)
    ledger = manifest_of(folder)["ledger"]["sources"]
    assert ledger["web"]["documents"]["held_out"] == len(TEXTS) - len(trained)
    assert ledger["dev"]["documents"]["seen"] == 3


@pytest.mark.usefixtures("without_checks")
def test_the_texts_of_an_earlier_test_split_by_row_stay_out_of_train(tmp_path):
    base = quick_build(write_recipe(tmp_path, TEXTS, split={"by": "row", "test_fraction": 0.1}))
    assert not texts_in(quick_build(continuing(tmp_path, base, 20))) & texts_in(base, "test")


@pytest.mark.parametrize("release", ["077c359", "55f561a"])
def test_it_continues_a_dataset_of_an_earlier_release(tmp_path, release):
    recipe, base = unpack(release, tmp_path)
    before, held = tokens_in(spans_of(base)[:10]), held_out_in(base)
    (variant := tmp_path / "next.yaml").write_text(
        f"extends: {recipe.name}\nname: next\nmix: []\n"
        "sources: [{name: web, path: corpus/web}]\n"
        "continue_from: {dataset: builds/toy/dataset, rows: 10}"
    )
    folder = quick_build(variant)
    assert manifest_of(folder)["ledger"]["tokens"]["seen"] > 0
    assert not tokens_in(spans_of(folder)).keys() & before.keys()
    assert held
    assert not texts_in(folder) & set().union(*held.values())


@pytest.mark.usefixtures("without_checks")
def test_a_variant_does_not_inherit_the_rows_of_another_dataset(tmp_path, base):
    second = quick_build(continuing(tmp_path, base, 20, mix=phases(240)))
    variant = tmp_path / "third.yaml"
    variant.write_text(f"extends: recipe.yaml\nname: third\ncontinue_from: {{dataset: {second}}}")
    third = quick_build(variant)
    assert manifest_of(third)["continue_from"]["rows"] == 30

    built = contents_of(third)
    for store in (base.parent, second.parent, third.parent / "stages"):
        shutil.rmtree(store)
    assert contents_of(quick_build(variant)) == built
    variant.write_text(variant.read_text().replace("/next/", "/typo/"))
    with pytest.raises(PretokError, match="typo/dataset is not a folder"):
        quick_build(variant)


def test_it_reads_the_earlier_dataset_from_a_web_server_and_stores_no_password(tmp_path, base):
    with serving(Server()) as server:
        server.files |= {f"/{name}": content for name, content in contents_of(base).items()}
        recipe = continuing(tmp_path, server.url.replace("://", "://me:hunter2@"), 40)
        with session_on(recipe, sizes=Sizes(sent_list_bytes=0)) as session:
            run_stages(session, until="earlier_run")
            stored = contents_of(tmp_path / "builds/next")
            pages = [zlib.decompress(page) for name, page in stored.items() if "scratch" in name]
        folder = quick_build(recipe)
    assert manifest_of(folder)["continue_from"]["sources"]["web"]["seen_before"] == 320
    assert pages
    assert not [
        each for each in (*pages, *contents_of(folder.parent).values()) if b"hunter2" in each
    ]


@pytest.mark.slow
def test_on_s3_it_continues_its_own_store_as_it_does_on_disk(tmp_path, s3_prefix):
    (tmp_path / "gone.txt").write_text("part-3")
    builds = []
    for store in (s3_prefix, tmp_path / "store"):
        quick_build(write_recipe(tmp_path, TEXTS, split={"validation_documents": 3}), store)
        remove = [{"name": "gone", "path": "gone.txt"}]
        quick_build(continuing(tmp_path, f"{store}/dataset", 30, "toy", remove=remove), store)
        builds.append(Loader(f"{store}/dataset", 1).build)
    assert builds[0] == builds[1]


@pytest.mark.usefixtures("without_checks")
def test_a_rebuild_of_the_earlier_store_does_not_move_the_pin(tmp_path, base):
    built = contents_of(quick_build(continuing(tmp_path, base, 40)))
    quick_build(write_recipe(tmp_path, seed=1))
    assert contents_of(quick_build(continuing(tmp_path, base, 40))) == built


@pytest.mark.usefixtures("without_checks")
def test_a_list_of_removals_cannot_be_forgotten(tmp_path):
    (tmp_path / "gone.txt").write_text("part-3")
    base = quick_build(
        write_recipe(tmp_path, TEXTS, remove=[{"name": "asked", "path": "gone.txt"}])
    )
    with pytest.raises(PretokError, match="has the list asked, and this recipe does not"):
        quick_build(continuing(tmp_path, base, 10))


@pytest.mark.usefixtures("without_checks")
def test_a_new_validation_set_is_filled_from_what_was_neither_in_train_nor_in_test(tmp_path):
    settings = {"pack": {"mode": "best_fit", "length": 32}, "split": {"test_fraction": 0.3}}
    base = quick_build(write_recipe(tmp_path, TEXTS, **settings))
    write_jsonl(tmp_path / "data/new.jsonl", added := words(40, seed=1, shortest=6))
    settings["split"]["validation_documents"] = 6
    held = held_out_in(quick_build(continuing(tmp_path, base, **settings)))
    assert len(held["validation_web"] & set(map(hash_of, added))) == 6
    assert held["test"] >= texts_in(base, "test")


def test_no_near_copy_takes_the_place_of_a_text_of_the_earlier_run(tmp_path):
    long = words(40, shortest=100, longest=110)
    settings = {"sample": {"near_dedup": 0.7}, "pack": {"mode": "best_fit", "length": 128}}
    with checks_left_out():
        base = quick_build(write_recipe(tmp_path, long, split={"test_fraction": 0.3}, **settings))
    added = words(20, 1, 100, 110)
    write_jsonl(tmp_path / "data/a-new.jsonl", [*(f"{text} a" for text in long), *added])
    split = {"test_fraction": 0.3, "seed": 1, "validation_documents": 8}
    folder = quick_build(continuing(tmp_path, base, split=split, **settings))
    found = texts_in(folder).union(*held_out_in(folder).values())
    assert found == set(map(hash_of, added)) | texts_in(base, "test")
