"""Each figure that people see is compared with a count made from the published Parquet files."""

import re
import statistics
from collections import Counter

import pytest

from pretok_assets.dataset.seal import last_seal
from pretok_assets.store.files import Store
from pretok_assets_tests.toys import (
    EOS,
    IN_PARTS,
    manifest_of,
    quick_build,
    report_of,
    rows_of,
    spans_of,
    words,
    write_jsonl,
    write_recipe,
)

pytestmark = pytest.mark.usefixtures("without_checks")


def figures_of(folder):
    return last_seal(Store.at(folder.parent)).figures


def report_text(folder):
    page = report_of(folder)
    return " ".join(re.sub(r"<[^>]*>", " ", page).split())


def unpadded_rows(folder):
    manifest = manifest_of(folder)
    for split in manifest["splits"]:
        rows = rows_of(folder, split)
        if "attention_mask" in manifest["columns"]:
            masks = rows_of(folder, split, "attention_mask")
            rows = [row[: sum(mask)] for row, mask in zip(rows, masks, strict=True)]
        yield from rows


def test_lengths_leave_out_the_duplicates_that_were_dropped(tmp_path):
    short = list(dict.fromkeys(words(900, seed=9, shortest=3, longest=3)))[:600]
    for n in range(4):
        write_jsonl(tmp_path / "data" / f"{n}.jsonl", words(250, n, 40, 70) + short)
    pack = {"mode": "chunk", "length": 100}  # so that each row is one whole document
    recipe = write_recipe(tmp_path, sample={"dedup": True}, pack=pack)
    folder = quick_build(recipe, sizes=IN_PARTS)

    lengths = sorted(map(len, unpadded_rows(folder)))
    (shown,) = figures_of(folder).lengths
    assert shown["documents"] == len(lengths) == 1600
    assert (shown["shortest"], shown["longest"]) == (lengths[0], lengths[-1])
    assert dict(shown["histogram"]) == Counter(n.bit_length() - 1 for n in lengths)
    assert f"median {statistics.median_low(lengths)} tokens, in 1,600 documents" in report_text(
        folder
    )


@pytest.mark.parametrize(
    "settings",
    [
        {"output": {"train_rows": 100, "rows_per_file": 30}},
        {"pack": {"mode": "chunk"}, "split": {"test_fraction": 0.2}},
        {"pack": {"mode": "best_fit", "pad": "<|endoftext|>"}},
        {
            "pack": {"mode": "truncate", "length": 30, "pad": "<|endoftext|>"},
            "split": {"test_fraction": 0.1, "by": "row"},
            "output": {"train_rows": 100, "rows_per_file": 30},
        },
    ],
    ids=["train_rows", "padding", "padding with EOS", "all at once"],
)
def test_token_counts_are_of_the_published_rows_without_padding(tmp_path, settings):
    folder = quick_build(write_recipe(tmp_path, words(400), **settings), sizes=IN_PARTS)
    rows, figures, manifest = list(unpadded_rows(folder)), figures_of(folder), manifest_of(folder)

    counts = Counter(id_ for row in rows for id_ in row)
    commonest = sorted(counts.items(), key=lambda each: (-each[1], each[0]))[:20]
    assert [(token.id, token.amount) for token in figures.top_tokens] == commonest
    assert dict(figures.eos_per_row) == Counter(str(row.count(EOS)) for row in rows)
    padding = len(rows) * manifest["row_length"] - counts.total()
    assert manifest["ledger"]["tokens"].get("padding", 0) == padding


def test_shares_along_the_training_order_are_of_train_alone(tmp_path, run):
    letters = {"web": "a", "books": "b"}
    for name, letter in letters.items():
        texts = [" ".join(letter * (n % 15 + 1)) + " " * n for n in range(300)]
        write_jsonl(tmp_path / name / "part.jsonl", texts)
    recipe = write_recipe(
        tmp_path,
        sources=[{"name": "web", "path": "web", "repeat": 5}, {"name": "books", "path": "books"}],
        tokenize={"eos": "none"},
        split={"test_fraction": 0.3},
        output={"train_rows": 100},
    )
    printed, folder = run("build", recipe, "--workers", 1).out, tmp_path / "builds/toy/dataset"

    def share_of_web(rows):
        return sum(row.count(1) for row in rows) / (8 * len(rows))

    train = rows_of(folder)
    share = share_of_web(train)
    assert share > share_of_web(train + rows_of(folder, "test")) + 0.1
    along = [share_of_web(train[n : n + 5]) for n in range(0, 100, 5)]
    assert figures_of(folder).shares_of("web") == pytest.approx(along)
    assert f"web {100 * share:.3g}% of train" in report_text(folder)
    assert f"Share of train tokens: web {100 * share:.3g}%" in printed
    begun = sum(s["source"] == "web" and not s["offset"] for row in spans_of(folder) for s in row)
    assert f"| 300 | 5 | {begun} | {100 * share:.3g}% |" in (folder / "README.md").read_text()


def test_a_validation_set_is_not_taken_for_a_part_of_one_with_a_shorter_name(tmp_path):
    for seed, name in enumerate(["web_2", "web"]):
        write_jsonl(tmp_path / name / "part.jsonl", words(40, seed, shortest=10))
    sources = [{"name": name, "path": name} for name in ("web_2", "web")]
    folder = quick_build(write_recipe(tmp_path, sources=sources, split={"validation_documents": 3}))
    for split in ("validation_web", "validation_web_2"):
        tokens = sum(map(len, rows_of(folder, split)))
        assert re.search(rf"\| in {split} \| \d \| {tokens} \|", (folder / "README.md").read_text())
