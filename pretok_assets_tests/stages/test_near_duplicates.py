"""Near-copies go, and each accident that other tools have had does not happen."""

import random
import shutil
from dataclasses import replace
from itertools import combinations, pairwise

import duckdb
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pretok_assets import verify
from pretok_assets.curate.near_duplicates import components, crowds, minhash, pairing
from pretok_assets.curate.near_duplicates.checks.plain_words import (
    ngrams_in,
    shingles_in,
    signed_words_in,
)
from pretok_assets.curate.words import WordHashes
from pretok_assets_tests.plain.leaks import words_in
from pretok_assets_tests.toys import (
    ROOMY,
    SMOL,
    TINY,
    Watcher,
    edited,
    manifest_of,
    published,
    quick_build,
    spans_of,
    sql,
    words,
    write_jsonl,
    write_recipe,
    write_records,
)

pytestmark = pytest.mark.usefixtures("without_checks")
NEAR = {"sample": {"near_dedup": 0.8}, "pack": {"mode": "best_fit", "length": 512}}


def hashes(text):
    return WordHashes.of([text.encode()]).hashes.tolist()


def jaccard(one, other):
    one, other = (ngrams_in(text.split(), 5) for text in (one, other))
    return len(one & other) / len(one | other)


def dropped_from(folder, texts, **settings):
    """For each document that is dropped, the one that it gives way to."""
    quick_build(recipe := write_recipe(folder, texts, **NEAR | settings))
    return dict(sql(recipe, "SELECT line - 1, kept_line - 1 FROM near_duplicates"))


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("Don't stop,\r\nnow!", "dont STOP now"),
        ("Café “Straße” don’t", "cafe strasse dont"),
        ("cafe\u0301 ﬁne Ｗide soft\xadly", "café fine wide softly"),
        ("ПРИВЕТ, мир 🙂", "привет мир"),
        ("今日は\n晴れ。abc", "今 日 は 晴 れ abc"),
        ("\u1112\u1161\u11ab \u304b\u3099", "한 が"),
    ],
)
def test_words_are_blind_to_case_accents_punctuation_and_line_breaks(one, other):
    assert hashes(one) == hashes(other)
    assert len(hashes(one)) == len(other.split())


def test_words_that_differ_anywhere_differ():
    texts = ["a" * n + end for n in range(90) for end in "bc"] + ["कम", "काम", "か", "が"]
    assert len({tuple(hashes(text)) for text in texts}) == len(texts)


@given(st.lists(st.text(st.characters(exclude_categories=["Cs"]) | st.sampled_from("ab \n'"))))
def test_the_arrays_hold_the_words_that_plain_python_finds(texts):
    found, plain = WordHashes.of([text.encode() for text in texts]), list(map(words_in, texts))
    assert np.diff(found.edges).tolist() == list(map(len, plain))
    pairs = set(zip(found.hashes.tolist(), (w for each in plain for w in each), strict=True))
    assert len(pairs) == len(dict(pairs)) == len({word for _, word in pairs})
    for (start, stop), own in zip(pairwise(found.ngrams(2)[1]), plain, strict=True):
        assert len(set(found.ngrams(2)[0][start:stop].tolist())) == len(ngrams_in(own, 2))


@pytest.mark.parametrize(
    ("one", "other", "are_same"),
    [
        ("(-7) + (-2)", "7 - (-2)", False),
        ("a[i] == a[j]", "a[i] != a[j]", False),
        ("x -= y", "x = -y", False),
        ("if !(a)", "if (a)", False),
        ("i++", "i--", False),
        ("a \u2260 b", "a = b", False),
        ("a \u222a b", "a \u2229 b", False),
        ("x=\u22121", "x = -1", True),
        ("2018\u201319, well\u2011known", "2018-19, well-known", True),
        ("Well-known, yes!!", "well known. Yes", True),
    ],
)
def test_signs_and_operators_count_and_punctuation_does_not(one, other, are_same):
    texts = [f"so the answer is {text}" for text in (one, other)]
    assert (minhash.similarity(*(minhash.shingle_set(t.encode()) for t in texts)) == 1) == are_same
    assert (shingles_in(texts[0]) == shingles_in(texts[1])) == are_same


@given(st.lists(st.text("ab1 (-!=\u2264\u2212é日", max_size=14), max_size=6))
def test_the_signs_are_those_that_plain_python_finds(texts):
    found = WordHashes.of([text.encode() for text in texts])
    plain = [signed_words_in(text) for text in texts]
    signs = [word.partition(" ")[0] for own in plain for word in own[:-1]] + [
        own[-1] for own in plain
    ]
    pairs = set(zip([*found.signs.tolist(), *found.last_signs.tolist()], signs, strict=True))
    assert len(pairs) == len(dict(pairs)) == len(set(signs))


def test_the_size_of_a_piece_changes_no_hash(monkeypatch):
    texts = [b"a-b <= !c - - - - - - - d!", b"====", b"", b"-long+words/here--"]
    whole = WordHashes.of(texts).signed().hashes.tolist()
    for size in range(1, 9):
        monkeypatch.setattr("pretok_assets.curate.words._FITS_IN_CACHE", size)
        assert WordHashes.of(texts).signed().hashes.tolist() == whole


def test_a_long_text_has_the_words_of_its_parts():
    parts = [f"wörd{n} " * 9 for n in range(9000)]
    assert (
        hashes("".join(parts)) == WordHashes.of([part.encode() for part in parts]).hashes.tolist()
    )


@pytest.mark.parametrize("length", [12, 100, 400, 3000])
def test_signatures_agree_as_often_as_the_texts_are_similar(length):
    pairs = [(t, edited(t, 1 + length // 60)) for t in words(100, 0, length, length)]
    _, bins, _ = minhash.signatures(
        WordHashes.of([text.encode() for pair in pairs for text in pair])
    )
    errors = (bins[0::2] == bins[1::2]).mean(axis=1) - [jaccard(*pair) for pair in pairs]
    assert abs(errors.mean()) < 0.015
    assert errors.std() < 0.055


def test_the_signatures_are_those_of_every_earlier_release():
    """They decide which pairs near the threshold are found, and so which rows a recipe gives."""
    _, bins, _ = minhash.signatures(WordHashes.of([text.encode() for text in words(3, 0, 9, 2000)]))
    assert minhash.bands(bins, 8).sum(dtype=np.uint64) == 15963170360644583784


def test_pairs_at_nine_tenths_are_found_and_none_under_the_threshold_is_dropped(tmp_path):
    originals = words(1000, 0, 104, 104)
    copies = [edited(text, 1 if n < 500 else 3) for n, text in enumerate(originals)]
    assert all(0.9 <= jaccard(*pair) < 0.91 for pair in zip(originals[:500], copies, strict=False))
    dropped = dropped_from(tmp_path, originals + copies)
    assert len(dropped) >= 495
    assert all(kept == line - 1000 < 500 for line, kept in dropped.items())


def test_a_chain_of_small_edits_does_not_collapse_into_one(tmp_path):
    (long,) = words(1, 0, 900, 900)
    texts = [" ".join(long.split()[start : start + 200]) for start in range(0, 700, 8)]
    dropped = dropped_from(tmp_path, texts)
    assert len(texts) / 3 <= len(texts) - len(dropped) < len(texts) / 2
    for line, kept in dropped.items():
        assert kept not in dropped
        assert jaccard(texts[line], texts[kept]) >= 0.8


def test_of_many_revisions_no_two_that_are_near_both_stay(tmp_path):
    rng, own, texts = random.Random(0), words(1, 0, 600, 600)[0].split(), []
    for _ in range(200):
        own[rng.randrange(len(own))] = rng.choice("abcdefgh")
        texts.append(" ".join(own))
    dropped = dropped_from(tmp_path, texts, split={"test_fraction": 0.1})
    kept = [text for line, text in enumerate(texts) if line not in dropped]
    assert len(kept) > 5
    assert max(jaccard(*pair) for pair in combinations(kept, 2)) < 0.9


def test_a_shared_template_merges_nothing_and_hides_no_copy(tmp_path):
    (template,) = words(1, 1, 150, 150)
    texts = [f"{template} {own}" for own in words(300, 2, 40, 40)]
    assert dropped_from(tmp_path, [*texts, f"{texts[200]} a"]) == {300: 200}


def test_texts_too_short_for_a_5_gram_are_left_to_dedup(tmp_path):
    assert dropped_from(tmp_path, ["a b c d", "a b c d", "e", "...", "?!", "a b c d e"]) == {}


def test_many_copies_cost_a_comparison_each(tmp_path, monkeypatch):
    (text,), compared, similarity = words(1, 0, 200, 200), [], minhash.similarity
    monkeypatch.setattr(
        minhash, "similarity", lambda *sets: compared.append(1) or similarity(*sets)
    )
    near = [f"{text} {ending}" for ending in words(500, 1, 4, 4)]
    assert set(dropped_from(tmp_path, [text] * 3000 + near).items()) == {
        (line, 0) for line in range(1, 3500)
    }
    assert len(compared) <= len(near)


@pytest.mark.parametrize("dedup", [False, True])
def test_a_held_out_document_wins_and_then_the_first_source(tmp_path, dedup):
    texts = words(200, 0, 110, 120)
    write_jsonl(tmp_path / "later.jsonl", [*(edited(t, 1) for t in texts), *texts[:50]])
    write_jsonl(tmp_path / "held.jsonl", [f"{text} a" for text in texts[:10]])
    sources = [{"name": "web", "path": "data"}, {"name": "later", "path": "later.jsonl"}]
    sources.append({"name": "held", "path": "held.jsonl", "role": "validation"})
    settings = NEAR | {"sample": {"near_dedup": 0.8, "dedup": dedup}, "sources": sources}
    split = {"test_fraction": 0.2, "validation_documents": 5}
    folder = quick_build(recipe := write_recipe(tmp_path, texts, split=split, **settings))

    unfiltered = settings | {"sample": {}, "split": {"test_fraction": 0.2}, "sources": sources[:2]}
    other = write_recipe(tmp_path / "other", texts, **unfiltered)
    shutil.copy(tmp_path / "later.jsonl", other.parent)
    quick_build(other)
    sides = dict(sql(other, "SELECT (source, line), side FROM mixed"))
    placed = sql(recipe, "SELECT source, (line - 1) % 200, split FROM spans")
    assert sorted(set(range(200)) - {number for _, number, _ in placed}) == []
    held = {number for _, number, split in placed if split.startswith("validation")}
    assert len(held) > 15
    others = [row for row in placed if not row[2].startswith("validation")]
    assert sorted(number for _, number, _ in others) == sorted(set(range(200)) - held)
    for source, number, split in others:
        in_test = [name for name in ("web", "later") if sides[name, number + 1] == "test"]
        assert (source, split) == ((in_test[0], "test") if in_test else ("web", "train"))
    verify(folder, workers=1)


def test_workers_and_sizes_change_no_byte_and_the_work_is_shared(tmp_path):
    texts = words(15, 0, 60, 90)
    texts += [edited(text, count) for text in texts for count in (0, 1, 2)]
    random.Random(0).shuffle(texts)
    plain = write_recipe(tmp_path, texts, pack={"length": 64}, sample={"dedup": True})
    quick_build(plain, sizes=ROOMY)
    near = {"dedup": True, "near_dedup": 0.7}
    recipe = write_recipe(tmp_path, pack={"length": 64}, sample=near)
    folder = quick_build(recipe, sizes=ROOMY, watcher=(watcher := Watcher()))
    assert {"sampled_subset", "tokenized"}.isdisjoint(watcher.tasks)
    assert manifest_of(folder)["ledger"]["documents"]["near_duplicate"] > 15
    other = quick_build(recipe, tmp_path / "other", sizes=TINY, workers=2)
    assert sorted(published(other).values()) == sorted(published(folder).values())

    (variant := tmp_path / "v.yaml").write_text(
        "extends: recipe.yaml\nname: v\ntokenize: {eos: <s>}"
    )
    quick_build(variant, sizes=ROOMY, watcher=(watcher := Watcher()))
    assert next(iter(watcher.stage_tasks)) == "tokenized"
    assert "near_duplicates" not in watcher.tasks


@given(st.lists(st.lists(st.tuples(st.integers(0, 29), st.integers(0, 29)), max_size=12)))
def test_a_root_is_the_lowest_number_that_any_chain_of_links_reaches(batches):
    forest, lowest = components.Forest(np.zeros(30, np.int64)), list(range(30))
    for links in batches:
        forest.join(*np.array(links, np.int64).reshape(-1, 2).T)
        for link in links:
            ends = {lowest[end] for end in link}
            lowest = [min(ends) if each in ends else each for each in lowest]
    assert forest.roots(np.arange(30)).tolist() == lowest


def test_components_are_decided_apart_and_as_if_together(tmp_path, monkeypatch):
    monkeypatch.setattr(pairing, "_MET_IN_A_CROWD", 8)
    rng, texts = random.Random(0), []
    for form, values in zip(words(6, 0, 200, 200), words(6, 1, 200, 200), strict=True):
        for _ in range(40):
            own = form.split()
            for place in rng.sample(range(5, 200, 25), 3):
                own[place] = values.split()[place]
            texts.append(" ".join(own))
    rng.shuffle(texts)
    found, tasks = [], []
    for name, sizes in {"together": ROOMY, "apart": replace(ROOMY, range_documents=40)}.items():
        (tmp_path / name).mkdir()
        recipe = write_recipe(tmp_path / name, texts, **NEAR | {"sample": {"near_dedup": 0.9}})
        folder = quick_build(recipe, sizes=replace(sizes, block_documents=50)).parent
        manifests = (folder / "stages" / "near_duplicates").glob("*.json")
        tasks.append(sum('"dropped"' in path.read_text() for path in manifests))
        lists = (folder / "stages" / "near_duplicates").glob("*near_duplicates-*.parquet")
        found.append(
            sorted(duckdb.read_parquet([*map(str, lists)]).select("line, kept_line").fetchall())
        )
    assert tasks[0] < tasks[1] > 3
    assert found[0] == found[1]
    assert len(found[0]) > 50


def test_a_mix_is_solved_on_what_is_left(tmp_path):
    texts = words(40, 0, 110, 120)
    write_jsonl(tmp_path / "other.jsonl", words(40, 1, 110, 120))
    sources = [{"name": "web", "path": "data"}, {"name": "other", "path": "other.jsonl"}]
    mix = [{"name": "all", "tokens": 16_000, "weights": {"web": 1, "other": 1}}]
    recipe = write_recipe(
        tmp_path, texts + [edited(t, 1) for t in texts], sources=sources, mix=mix, **NEAR
    )
    web = manifest_of(folder := quick_build(recipe))["phases"][0]["sources"]["web"]
    assert (web["tokens"], web["epochs"]) == (8000, 8000 / sum(len(t.split()) + 1 for t in texts))
    assert max(span["line"] for row in spans_of(folder) for span in row) == 40


@pytest.mark.parametrize(("threshold", "fields"), [(0.9, 4), (0.95, 2)])
def test_a_crowd_of_filled_in_forms_hides_no_pair(tmp_path, threshold, fields):
    def filled_in(text, places, values):
        own = text.split()
        for place, value in zip(places, values, strict=True):
            own[place] = value
        return " ".join(own)

    (form,), places = words(1, 0, 300, 300), range(50, 300, 50)[:fields]
    values = ["".join(text.split()) for text in words(1300, 1, 6, 6)]
    crowd = [filled_in(form, places, values[n * 4 :][:fields]) for n in range(300)]
    twins = [
        filled_in(crowd[n], places[1:], values[1200 + n * 3 :][: fields - 1]) for n in range(30)
    ]
    assert jaccard(*crowd[:2]) < threshold <= jaccard(crowd[0], twins[0]) < threshold + 0.02
    dropped = dropped_from(tmp_path, crowd + twins, sample={"near_dedup": threshold})
    assert dropped == {300 + n: n for n in range(30)}


@pytest.mark.parametrize("threshold", [0.5, 0.8, 0.95, 1])
def test_a_crowd_rules_out_no_near_member_among_its_latest(threshold):
    crowd = crowds.Crowd(threshold, 40, lambda dtype, count: np.zeros(count, dtype))
    rng, sets, found = np.random.default_rng(0), [], 0
    for number in range(100):
        own = np.flatnonzero(rng.random(80) >= rng.uniform(0, 1.05 - threshold)).astype(np.uint64)
        latest = range(max(number - 40, 0), number)
        near = {other for other in latest if minhash.similarity(own, sets[other]) >= threshold}
        assert near == set(crowd.likeliest(own)[: len(near)].tolist()) <= set(latest)
        crowd.add(number, own)
        sets.append(own)
        found += len(near)
    assert found > 100


def test_the_same_words_are_found_in_a_crowd_of_texts_that_are_nearly_them(tmp_path):
    (form,) = words(1, 0, 600, 600)
    crowd = [f"{opening} {form}" for opening in words(200, 1, 6, 6)]
    twins = [text.replace(" ", "\n") for text in crowd[:20]]
    assert len(dropped_from(tmp_path, crowd + twins, sample={"near_dedup": 1})) == 20


@pytest.mark.parametrize("threshold", [0.9, 1])
def test_a_held_out_text_never_leaves_the_window(tmp_path, monkeypatch, threshold):
    monkeypatch.setattr(pairing, "_MET_IN_A_CROWD", 16)
    (form,), fields = words(1, 0, 300, 300), words(400, 1, 16, 16)
    forms = [f"{form[:300]} {own} {form[300:]}" for own in fields]
    twins = [text.upper() + " a" * (threshold < 1) for text in forms[:80]]
    write_jsonl(tmp_path / "held.jsonl", forms[:80])
    sources = [
        {"name": "web", "path": "data"},
        {"name": "held", "path": "held.jsonl", "role": "validation"},
    ]
    dropped = dropped_from(
        tmp_path, forms[80:] + twins, sources=sources, sample={"near_dedup": threshold}
    )
    assert dropped == {320 + number: number for number in range(80)}


@pytest.mark.parametrize("dedup", [False, True])
def test_a_text_gets_the_highest_rate_of_the_sources_that_have_it(tmp_path, without_checks, dedup):
    without_checks.undo()
    texts = words(30, 0, 110, 120)
    write_jsonl(
        tmp_path / "later.jsonl", [*texts[:10], *(f"{t} a" for t in texts[5:20]), *texts[:3]]
    )
    write_jsonl(tmp_path / "held.jsonl", [texts[0], f"{texts[19]} b"])
    sources = [
        {"name": "web", "path": "data"},
        {"name": "later", "path": "later.jsonl", "repeat": 3},
    ]
    sources.append({"name": "held", "path": "held.jsonl", "role": "validation"})
    settings = NEAR | {"sample": {"near_dedup": 0.8, "dedup": dedup}, "sources": sources}
    quick_build(recipe := write_recipe(tmp_path, texts, **settings))
    query = """SELECT text[:200], list(copy ORDER BY copy) FROM spans
        JOIN sampled_subset USING (source, line) WHERE split = 'train' GROUP BY ALL"""
    expected = {t[:200]: [0, 1, 2] for t in texts[1:19]} | {t[:200]: [0] for t in texts[20:]}
    assert dict(sql(recipe, query)) == expected


@pytest.mark.parametrize("key", ["chat", "template"])
def test_a_system_prompt_or_a_template_makes_no_near_duplicate(tmp_path, without_checks, key):
    without_checks.undo()
    (prompt,), asked = words(1, 0, 600, 600), words(40, 1, 12, 12)
    records = [
        {"q": q, "turns": [{"role": "system", "content": prompt}, {"role": "user", "content": q}]}
        for q in [*asked, asked[3].upper()]
    ]
    write_records(tmp_path / "data/part.jsonl", records)
    source = {"name": "web", "path": "data", key: "turns" if key == "chat" else prompt + " {{ q }}"}
    assert dropped_from(tmp_path, None, sources=[source], tokenize={"tokenizer": SMOL}) == {40: 3}


@pytest.mark.parametrize(("wording", "dropped"), [("The answer is:", 30), ("a b c d " * 20, 0)])
def test_a_short_wording_is_compared_and_a_long_one_fails_no_check(
    tmp_path, without_checks, wording, dropped
):
    without_checks.undo()
    asked = words(30, 1, 12, 12)
    write_records(tmp_path / "a.jsonl", [{"q": q} for q in asked])
    write_records(tmp_path / "b.jsonl", [{"text": f"{wording} {q}"} for q in asked])
    sources = [{"name": "a", "path": "a.jsonl", "template": wording + " {{ q }}"}]
    sources.append({"name": "b", "path": "b.jsonl"})
    built = quick_build(write_recipe(tmp_path, sources=sources, sample={"near_dedup": 0.9}))
    assert manifest_of(built)["ledger"]["documents"].get("near_duplicate", 0) == dropped
