"""Number the shuffled rows: which belong to each split, and which to each file."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from itertools import pairwise

from pretok_assets.recipe import Recipe
from pretok_assets.recipe.model import VALIDATION, Output, Split
from pretok_assets.recipe.sides import split_of


@dataclass(frozen=True)
class NumberedSplit:
    name: str
    sides: tuple[str, ...]
    """The sides that supply its rows, in order. A test split by row is cut from train's sides."""
    skip: int
    """How many rows of those sides come before the split's `idx` 0."""
    edges: list[int]
    """The first `idx` of each file, then the number of rows."""

    def files(self, shards: int) -> Iterator[tuple[int, int, int, int]]:
        """Each file's shard, number, first `idx` and the `idx` after its last."""
        for number, (start, stop) in enumerate(pairwise(self.edges)):
            yield number * shards // (len(self.edges) - 1), number, start, stop


def _count_rows(split: Split, rows: dict[str, int]) -> tuple[int, int]:
    """Return the number of train rows, before `train_rows` is applied, and of test rows."""
    train = sum(count for side, count in rows.items() if split_of(side) == "train")
    if split.by == "document":
        return train, rows["test"]
    # Use the decimal as it was written: in floating point, 0.07 * 100 is more than 7.
    test = math.ceil(Fraction(str(split.test_fraction)) * train)
    return train - test, test


def explain_refusal(recipe: Recipe, rows: dict[str, int], documents: int) -> str | None:
    """Explain why these rows cannot satisfy the recipe, or return None if they can.

    `documents` sets the margin for chance in a suggested `sample.fraction`.
    """
    output, (train, test) = recipe.output, _count_rows(recipe.split, rows)
    if not train:
        return (
            f"The test split takes all {test:,} rows. "
            "Lower `split.test_fraction` or `pack.length`, or add text."
        )
    if output.train_rows and output.train_rows > train:
        return _explain_shortfall(recipe, output.train_rows, train, documents)
    if output.files and output.files > train:
        return (
            f"`output.files` asks for {output.files:,} files, but there are only {train:,} train "
            "rows. Ask for fewer files, or lower `pack.length`."
        )
    return None


def number_rows(split: Split, output: Output, rows: dict[str, int]) -> list[NumberedSplit]:
    """Lay out the files of each non-empty split. `rows` has each side's row count, in order."""
    train, test = _count_rows(split, rows)
    train, skip = output.train_rows or train, test if split.by == "row" else 0
    per_file = -(-train // output.files) if output.files else output.rows_per_file
    train_edges = [*range(0, train, per_file), train]
    if output.files:
        train_edges = [train * number // output.files for number in range(output.files + 1)]
    trained = tuple(side for side in rows if split_of(side) == "train")
    others = [("test", trained if split.by == "row" else ("test",), test)]
    others += [
        (side, (side,), count) for side, count in rows.items() if side.startswith(VALIDATION)
    ]
    return [NumberedSplit("train", trained, skip, train_edges)] + [
        NumberedSplit(name, sides, 0, [*range(0, count, per_file), count])
        for name, sides, count in others
        if count
    ]


def _explain_shortfall(recipe: Recipe, wanted: int, found: int, documents: int) -> str:
    needed = recipe.sample.fraction * wanted / found
    problem = f"`output.train_rows` asks for {wanted:,} rows, but the corpus gave {found:,}.\n"
    if needed > 1:
        return (
            f"{problem}That would take a `sample.fraction` of {needed:.3g}, and 1 is the most: "
            "add text, raise a source's `repeat`, or ask for fewer rows."
        )
    with_margin = needed * (1.002 + 4 / math.sqrt(max(documents, 1)))
    digits = 2 - math.floor(math.log10(with_margin))
    suggested = min(1.0, math.ceil(with_margin * 10**digits) / 10**digits)
    return f"{problem}Set `sample.fraction: {suggested:g}`, which leaves a margin for chance."
