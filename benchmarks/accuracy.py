"""Precision and recall of `near_dedup` and `decontaminate` on real text: `make bench-accuracy`.

The truth comes from exact comparisons in plain Python, on the ASCII documents of up to 20 kB.
"""

import json
import random
import re
import tempfile
import textwrap
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from measure import PRETOK, build_command, corpus_parser, measure, print_row, write_recipe
from scaling import texts_of

THRESHOLD, COPIES, ITEMS = 0.8, 4000, 2000
BANDS = (0.95, 0.9, 0.85, 0.8)
LEAKS = {
    "as it is": lambda words: " ".join(words),
    "in capitals, wrapped, without punctuation": lambda words: textwrap.fill(
        " ".join(words_in(" ".join(words))).upper(), 20, break_long_words=False
    ),
    "with one word changed": lambda words: " ".join([*words[:30], "other", *words[31:]]),
    "its first three quarters": lambda words: " ".join(words[:45]),
    "its first third, which is no leak": lambda words: " ".join(words[:20]),
}
INSTRUCTIONS = {
    "none": "{0}",
    "three words before": "Solve this problem: {0}",
    "17 words before": "Solve the following mathematics problem step by step, and give the final "
    "answer on the last line.\n\n{0}",
    "before and after": "You are an expert in mathematics. Question: {0}\nPlease reason step by "
    "step, and put your final answer within a box.",
    "one of 50 before": "Course {1} sets the following problem, which you should solve: {0}",
}
rng = random.Random(0)


def words_in(text: str) -> list[str]:
    return re.findall("[a-z0-9]+", text.lower().replace("'", ""))


def signed_words_in(text: str) -> list[str]:
    text = re.sub(r"(?<=[a-z])-(?=[a-z])|!(?![a-z0-9=(])", " ", text.lower().replace("'", ""))
    pairs = re.findall("([^a-z0-9]*)([a-z0-9]+|$)", text)
    words = [re.sub("[^-+*/%^=<>!&|~]", "", before) + word for before, word in pairs]
    count = len(words_in(text))
    return [*words[: count - 1], "".join(words[count - 1 :])] if count else []


def ngrams(text: str, n: int) -> np.ndarray:
    """Near-duplicates are compared by 5-grams with their signs, and leaks without escapes."""
    words = signed_words_in(text) if n == 5 else words_in(re.sub(r"\\[nrt]", " ", text))
    runs = zip(*(words[step:] for step in range(n)), strict=False)
    return np.fromiter(set(map(hash, runs)), np.int64)


def jaccard(one: np.ndarray, other: np.ndarray) -> float:
    shared = len(np.intersect1d(one, other, assume_unique=True))
    return shared / (len(one) + len(other) - shared)


def similar_pairs(sets: list[np.ndarray]) -> Iterator[tuple[int, int, float]]:
    """Yield every pair at or above the threshold. Such sets share one of their rarest fifth."""
    values, counts = np.unique(np.concatenate(sets), return_counts=True)
    holders = defaultdict(list)
    for number, own in enumerate(sets):
        own = np.sort(own)
        frequency = counts[values.searchsorted(own)]
        rarest = np.argsort(frequency, kind="stable")[: int(len(own) * (1 - THRESHOLD)) + 2]
        shared = own[rarest[frequency[rarest] > 1]].tolist()
        for other in {other for value in shared for other in holders[value]}:
            sizes = sorted([len(own), len(sets[other])])
            if (
                sizes[0] >= THRESHOLD * sizes[1]
                and (found := jaccard(own, sets[other])) >= THRESHOLD
            ):
                yield other, number, found
        for value in shared:
            holders[value].append(number)


def built(work: Path, tokenizer: Path, texts: list[str], query: str, **settings: Any) -> list[Any]:
    lines = (json.dumps({"id": number, "text": text}) + "\n" for number, text in enumerate(texts))
    (work / "texts.jsonl").write_text("".join(lines))
    recipe = write_recipe(work, work / "texts.jsonl", tokenizer, **settings)
    measure(build_command(recipe, 2), work / "out")
    rows = json.loads(
        measure([*PRETOK, "sql", recipe, query, "--out", work / "out", "--json"]).printed
    )
    return [tuple(map(int, row.values())) for row in rows]


def near_duplicates(work: Path, tokenizer: Path, real: list[str]) -> None:
    copies = []
    for text in rng.sample(real, COPIES):
        rate = rng.uniform(0, 0.04)
        copies.append(" ".join(w if rng.random() > rate else "changed" for w in text.split()))
    for text in rng.sample([text for text in real if len(text.split()) > 1000], 5):
        own = text.split()
        for _ in range(200):  # a history of revisions
            own[rng.randrange(len(own))] = "revised"
            copies.append(" ".join(own))
    texts, query = real + copies, "SELECT id, kept_id FROM near_duplicates"
    dropped = dict(built(work, tokenizer, texts, query, sample={"near_dedup": THRESHOLD}))
    sets = [ngrams(text, 5) for text in texts]
    right = sum(
        jaccard(sets[a], sets[b]) >= THRESHOLD and b not in dropped for a, b in dropped.items()
    )
    print(
        f"{len(texts):,} documents; {right:,} of the {len(dropped):,} dropped are near a kept one"
    )
    pairs, found = Counter[tuple[float, bool]](), Counter[tuple[float, bool]]()
    for one, other, similarity in similar_pairs(sets):
        kind = next(band for band in BANDS if similarity >= band), other >= len(real)
        pairs[kind] += 1
        found[kind] += one in dropped or other in dropped
    print_row("Similarity from", "Planted", "Pairs", "Of which not both are kept")
    for kind, count in sorted(pairs.items(), reverse=True):
        print_row(*kind, f"{count:,}", f"{found[kind]:,} ({found[kind] / count:.2%})")


def leaks(work: Path, tokenizer: Path, real: list[str]) -> None:
    """An item is the last 60 words of a document that is left out of the corpus."""
    held_out, texts = [words_in(text)[-60:] for text in real[::10]], real[1::2]
    items = [words for words in held_out if len(words) == 60][:ITEMS]
    forms, hosts = (
        [list(LEAKS)[n % len(LEAKS)] for n in range(ITEMS)],
        rng.sample(range(len(texts)), ITEMS),
    )
    for words, form, host in zip(items, forms, hosts, strict=True):
        middle = len(texts[host]) // 2
        texts[host] = f"{texts[host][:middle]}\n{LEAKS[form](words)}\n{texts[host][middle:]}"
    lines = (json.dumps({"id": n, "text": " ".join(words)}) + "\n" for n, words in enumerate(items))
    (work / "items.jsonl").write_text("".join(lines))
    benchmarks = [{"name": "items", "path": str(work / "items.jsonl")}]
    query = "SELECT id, item_id FROM contamination WHERE dropped"
    found = set(built(work, tokenizer, texts, query, decontaminate=benchmarks))
    for form in LEAKS:
        planted = [(host, n) for n, host in enumerate(hosts) if forms[n] == form]
        print_row(form, len(planted), sum(pair in found for pair in planted))
    others = found - {(host, n) for n, host in enumerate(hosts)}
    held = (np.isin(ngrams(" ".join(items[n]), 13), ngrams(texts[d], 13)).mean() for d, n in others)
    print(f"{len(others):,} other matches in {len(texts):,} documents, of which", end=" ")
    print(f"{sum(share >= 0.5 for share in held):,} hold half of all the item's 13-grams")


def problems(work: Path, tokenizer: Path, asked: list[str]) -> None:
    """Half of the problems are the benchmark. The corpus has them all, and that half bare too."""
    asked = list(dict.fromkeys(asked))
    rng.shuffle(asked)
    half = len(asked) // 2
    print_row("Instruction", "Found with it", "Found bare, of 8 words or more", "Others dropped")
    for name, form in INSTRUCTIONS.items():
        posed = [form.format(problem, n % 50) for n, problem in enumerate(asked)]
        lines = (json.dumps({"id": n, "text": text}) + "\n" for n, text in enumerate(posed[:half]))
        (work / "items.jsonl").write_text("".join(lines))
        benchmarks = [{"name": "items", "path": str(work / "items.jsonl")}]
        query = "SELECT DISTINCT id FROM contamination WHERE dropped"
        found = built(work, tokenizer, posed + asked[:half], query, decontaminate=benchmarks)
        dropped, bare = {n for (n,) in found}, range(len(asked), len(asked) + half)
        bare = [n for n, problem in zip(bare, asked, strict=False) if len(words_in(problem)) >= 8]
        groups = range(half), bare, range(half, len(asked))
        print_row(name, *(f"{len(dropped.intersection(own)):,} of {len(own):,}" for own in groups))


def main() -> None:
    parser = corpus_parser(__doc__)
    parser.add_argument("--problems", type=Path, help="a file with a maths problem on each line")
    args = parser.parse_args()
    real = [text for text in texts_of(args.corpus) if 200 <= len(text) <= 20_000 and text.isascii()]
    with tempfile.TemporaryDirectory(prefix="pretok-bench-") as scratch:
        near_duplicates(Path(scratch), args.tokenizer, real)
        leaks(Path(scratch), args.tokenizer, real)
        if args.problems:
            problems(Path(scratch), args.tokenizer, args.problems.read_text().splitlines())


if __name__ == "__main__":
    main()
