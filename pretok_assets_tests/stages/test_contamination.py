"""Leaks go, and each accident that other tools have had does not happen."""

import html
import json
import random
import textwrap
from itertools import permutations, product

import pytest

from pretok_assets import PretokError, Recipe, verify
from pretok_assets.checking.database import connect
from pretok_assets.checking.selection import select_all
from pretok_assets.engine.context import RunOptions
from pretok_assets.graph import prepare
from pretok_assets.publish.status import read_status
from pretok_assets_tests.plain.leaks import leaked_by
from pretok_assets_tests.toys import (
    TINY,
    Watcher,
    contents_of,
    edited,
    manifest_of,
    quick_build,
    session_on,
    spans_of,
    sql,
    words,
    write_jsonl,
    write_recipe,
    write_records,
)

FILLER, ITEMS = words(30, 1, 20, 40), words(30, 2, 32, 32)
QUIZ = {"name": "quiz", "path": "quiz/test.jsonl"}


def write_quiz(folder, items, texts, **settings):
    write_jsonl(folder / QUIZ["path"], items)
    return write_recipe(folder, texts + FILLER, **{"decontaminate": [QUIZ]} | settings)


def leaks(folder, items, texts, **options):
    """The score of each text and item that it leaks, which plain Python must find too."""
    quick_build(recipe := write_quiz(folder, items, texts), **options)
    query = "SELECT (line - 1, item_line - 1), score FROM contamination WHERE dropped"
    found = dict(sql(recipe, query, **options))
    with (
        session_on(recipe, **options) as session,
        connect(session.context, select_all(session.state)) as database,
    ):
        plain = enumerate(leaked_by(database, texts))
    assert found == {(n, item[2]): score for n, own in plain for item, score in own.items()}
    return found


def first(text, count):
    return " ".join(text.split()[:count])


@pytest.mark.usefixtures("without_checks")
class TestTheRule:
    def test_half_of_an_items_ngrams_is_a_leak_and_one_fewer_is_not(self, tmp_path):
        texts = [first(ITEMS[0], 22), first(ITEMS[1], 21), f"{first(ITEMS[2], 13)} 0 " * 20]
        assert leaks(tmp_path, ITEMS, texts) == {(0, 0): 0.5}

    def test_wrapping_case_and_filler_hide_nothing(self, tmp_path):
        wrapped = textwrap.fill(ITEMS[0].upper().replace(" ", ", "), 9)
        (filler,) = words(1, 3, 9000, 9000)
        found = leaks(tmp_path, ITEMS, [wrapped, f"{filler} {ITEMS[1]} {filler}"])
        assert found == {(0, 0): 1, (1, 1): 1}

    def test_a_short_item_must_match_whole_and_a_stub_is_only_counted(self, tmp_path):
        items = [first(ITEMS[0], 8), first(ITEMS[1], 12), first(ITEMS[2], 7), "...", ""]
        texts = [
            f"a {items[0]} b",
            items[1],
            first(items[1], 11),
            items[2],
            "...",
            first(items[0], 4),
        ]
        assert leaks(tmp_path, items, [*texts, items[0][8:]]) == {(0, 0): 1, (1, 1): 1}
        assert manifest_of(tmp_path / "builds/toy/dataset")["benchmarks"] == [
            {"name": "quiz", "items_indexed": 2, "items_too_short": 3}
            | {"items_found": 2, "documents_dropped": 2}
        ]

    @pytest.mark.parametrize("count", [3, 30])
    def test_an_instruction_that_items_share_is_no_leak_and_dilutes_none(self, tmp_path, count):
        (instruction,) = words(1, 4, 80, 80)
        items = [f"{instruction} {item}" for item in ITEMS[:count]]
        assert list(leaks(tmp_path, items, [instruction, ITEMS[1]])) == [(1, 1)]

    @pytest.mark.parametrize(
        "escape",
        [
            json.dumps,
            lambda code: json.dumps(json.dumps({"source": code.splitlines(True)}, indent=1)),
            lambda code: html.escape(html.escape(code)),
            lambda code: repr(code + '"'),
        ],
        ids=["json", "notebook in json", "html", "python"],
    )
    def test_escapes_are_not_words(self, tmp_path, escape):
        code = "def f(a):\n\t'It\u2019s café \\theta'\r\n>>> don't(\U0001d465 < 1)\n"
        code += 'return 日本 "\\n"\n'
        assert leaks(tmp_path, [code, *ITEMS], [escape(code)]) == {(0, 0): 1}

    @pytest.mark.parametrize(
        "form",
        [
            "Solve: {}",
            "Solve the following problem, and show all your steps before you answer it.\n{}",
            "You are good at sums. {} Think step by step, and put your final answer in a box.",
        ],
    )
    def test_under_an_instruction_only_the_same_problem_leaks(self, tmp_path, form):
        asked = [
            "What is the exact value of {} {} {}?",
            "Tom has {} {} {} plums. How many is that?",
        ]
        asked += [
            "A jar holds {} beans, and every day that goes by the count changes by {}{} beans."
        ]
        problems = [q.format(*v) for q in asked for v in product(range(24), "+-", range(12))]
        random.Random(0).shuffle(problems)
        items, others = problems[::2], problems[1::2]
        texts = [*map(form.format, items[:40]), *items[40:80], *map(form.format, others[:400])]
        assert set(leaks(tmp_path, list(map(form.format, items)), texts)) == {
            (n, n) for n in range(80)
        }

    def test_an_instruction_for_each_task_hides_no_short_question(self, tmp_path):
        asked, instructions = words(120, 5, 9, 9), words(8, 6, 15, 15)
        items = [f"{instructions[n % 8]} {question}" for n, question in enumerate(asked[:96])]
        others = [f"{instructions[0]} {question}" for question in asked[96:]]
        assert set(leaks(tmp_path, items, asked[:96] + others)) == {(n, n) for n in range(96)}

    def test_an_item_that_is_there_many_times_is_not_thereby_shared(self, tmp_path):
        assert len(leaks(tmp_path, ITEMS[:1] * 12, ITEMS[:1])) == 12

    def test_items_that_differ_in_word_order_are_different_items(self, tmp_path):
        items = [f"{ITEMS[0]} {' '.join(order)} {ITEMS[1]}" for order in permutations("wxyz")]
        assert list(leaks(tmp_path, items, [ITEMS[0], items[5]])) == [(1, 5)]

    def test_a_benchmark_without_items_is_an_error(self, tmp_path):
        with pytest.raises(PretokError, match="quiz: the benchmark has no item"):
            leaks(tmp_path, [], [])

    def test_any_texts_leak_what_plain_python_finds(self, tmp_path):
        rng, (common,) = random.Random(0), words(1, 5, 120, 120)

        def stretch(longest):
            return first(common[2 * rng.randrange(100) :], rng.randint(5, longest))

        texts = [f"{stretch(60)} {stretch(30)}" for _ in range(40)]
        found = leaks(tmp_path, [stretch(40) for _ in range(60)], texts, sizes=TINY)
        assert len(found) > 50


def test_only_training_documents_go_and_no_item_is_published(tmp_path):
    items = [f"Qzx{n} " * 4 + item for n, item in enumerate(ITEMS)]
    sources = [{"name": "web", "path": "data"}, QUIZ | {"role": "validation"}]
    settings = {"sources": sources, "split": {"test_fraction": 0.5}, "pack": {"mode": "best_fit"}}
    folder = quick_build(recipe := write_quiz(tmp_path, items, ITEMS, **settings))
    tested = {span["line"] for row in spans_of(folder, "test") for span in row}
    dropped = dict(sql(recipe, "SELECT line, dropped FROM contamination WHERE source = 'web'"))
    assert dropped == {line: line not in tested for line in range(1, 31)}
    assert set(dropped.values()) == {False, True}
    manifest, count = manifest_of(folder), sum(dropped.values())
    assert manifest["ledger"]["documents"]["contaminated"] == count
    assert manifest["ledger"]["documents"]["validation_quiz"] == 30
    warned = {check["name"]: check for check in manifest["checks"] if not check["passed"]}
    assert "contaminated_share" in warned
    assert warned["held_out_leaks"]["summary"].count("holds benchmark items")
    assert sql(recipe, "SELECT count(*) FROM contamination WHERE source = 'quiz'") == [(30,)]
    assert f"| quiz | 30 | 0 | 30 | {count} |" in (folder / "README.md").read_text()
    assert not any(b"Qzx" in content for content in contents_of(folder).values())
    verify(folder, workers=1)


@pytest.mark.parametrize(
    "parts",
    [{"text_field": ["q", "Best Answer"]}, {"template": ["{{ q }}", '{{ field("Best Answer") }}']}],
)
def test_each_field_or_template_is_looked_for_on_its_own(tmp_path, parts):
    answers = words(30, 3, 90, 90)
    rows = [{"q": q, "Best Answer": a} for q, a in zip(ITEMS, answers, strict=True)]
    write_records(tmp_path / QUIZ["path"], rows)
    recipe = write_recipe(tmp_path, [ITEMS[0], answers[1], *FILLER], decontaminate=[QUIZ | parts])
    folder, (fields,) = quick_build(recipe), parts.values()
    found = sql(recipe, "SELECT line, item_line, item_field FROM contamination ORDER BY line")
    assert found == [(1, 1, fields[0]), (2, 2, fields[1])]
    assert "| quiz | 60 | 0 | 2 | 2 |" in (folder / "README.md").read_text()
    verify(folder, workers=1)


def test_block_fails_the_build_and_drop_then_scans_nothing_again(tmp_path):
    recipe = write_quiz(tmp_path, ITEMS, ITEMS[4:5], decontaminate=[QUIZ | {"action": "block"}])
    with pytest.raises(PretokError, match=r"line 1: leaks quiz \(test.jsonl, line 5\)"):
        quick_build(recipe)
    assert not (tmp_path / "builds/toy/dataset/manifest.json").exists()
    quick_build(write_recipe(tmp_path, decontaminate=[QUIZ]), watcher=(watcher := Watcher()))
    assert next(iter(watcher.stage_tasks)) == "packed"


def test_a_changed_benchmark_is_a_changed_input(tmp_path, without_checks):
    quick_build(recipe := write_quiz(tmp_path, ITEMS[1:], ITEMS[:1]))
    write_jsonl(tmp_path / QUIZ["path"], ITEMS)
    assert read_status(prepare(Recipe.load(recipe), RunOptions())).seal is None
    folder = quick_build(recipe, watcher=(watcher := Watcher()))
    assert list(watcher.stage_tasks)[:3] == ["benchmarks", "contamination", "mixed"]
    assert manifest_of(folder)["ledger"]["documents"]["contaminated"] == 1


def test_a_benchmark_that_cannot_be_read_stops_the_plan_and_the_build(
    tmp_path, run, without_checks
):
    recipe = write_quiz(tmp_path, ITEMS, [], decontaminate=[QUIZ | {"text_field": "question"}])
    assert run("plan", recipe).code == 1
    with pytest.raises(PretokError, match=r'quiz: test\.jsonl, line 1 has no field "question"'):
        quick_build(recipe)
    with pytest.raises(PretokError, match=r"decontaminate\[0\].path: cannot use nowhere"):
        quick_build(write_recipe(tmp_path, decontaminate=[QUIZ | {"path": "nowhere"}]))


def test_the_view_dropped_has_each_document_once_with_its_reason(tmp_path, without_checks):
    texts, item = words(20, shortest=60, longest=60), words(1, 5, 30, 30)[0]
    write_jsonl(tmp_path / "quiz.jsonl", [item])
    write_jsonl(tmp_path / "held.jsonl", texts[2:3])
    more = [texts[0], edited(texts[1], 1), f"{item} a", f"{item} b", "a"]
    settings = {
        "sources": [
            {"name": "web", "path": "data"},
            {"name": "held", "path": "held.jsonl", "role": "validation"},
        ],
        "sample": {"dedup": True, "near_dedup": 0.8},
        "decontaminate": [{"name": "quiz", "path": "quiz.jsonl"}],
        "tokenize": {"min_tokens": 3},
    }
    folder = quick_build(recipe := write_recipe(tmp_path, texts + more, **settings))
    found = sql(recipe, "SELECT reason, text, evidence FROM dropped ORDER BY line")
    reasons = ["held_out", "duplicate", "near_duplicate", *["contaminated"] * 2, "too_short"]
    assert [row[:2] for row in found] == list(zip(reasons, [texts[2], *more], strict=True))
    for row, named in zip(found, ["validation_held", "line 1", "line 2", "quiz"], strict=False):
        assert named in row[2]
    counted = manifest_of(folder)["ledger"]["documents"]
    assert [counted[reason] for reason in reasons] == list(map(reasons.count, reasons))
