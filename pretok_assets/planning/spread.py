"""Spread the sampled documents over a recipe's sides, as a build is expected to."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from pretok_assets.engine import keys
from pretok_assets.engine.earlier import Earlier
from pretok_assets.mix.quotas import needs, quotas_of, shortages
from pretok_assets.planning.findings import Notice
from pretok_assets.planning.samples import FileHead
from pretok_assets.planning.seen import SeenTokens, trained_on
from pretok_assets.recipe import Recipe
from pretok_assets.recipe.model import validation_sides
from pretok_assets.recipe.sides import sides_of
from pretok_assets.sources import Listing

_LITTLE_USED = 0.25
_MARGIN = 1.5


@dataclass(frozen=True)
class Budget:
    """How many tokens a source has, and how many the mix needs of it."""

    available: int
    needed: int
    epochs: float | None


@dataclass(frozen=True)
class Spread:
    copies: NDArray[np.float64]
    """For each sample and side, how often each of the sample's documents is expected there."""
    usable: NDArray[np.float64]
    """Each sample's tokens, less any that `truncate` cuts off."""
    encoded: float
    """The tokens that `tokenized` will hold."""
    budgets: dict[str, Budget]
    small: set[str]
    """The sources that have under ten times `validation_documents`."""
    left: dict[str, int]
    """The tokens that `max_epochs` allows of each source."""
    seen: dict[str, SeenTokens]


def spread(recipe: Recipe, samples: list[FileHead], earlier: Earlier | None) -> Spread:
    sides, sets, test = sides_of(recipe), validation_sides(recipe), recipe.split.document_fraction
    longest = recipe.pack.length if recipe.pack.mode == "truncate" else None
    weight, documents, tokens, usable = np.array(
        [
            (s.weight, len(s.lengths), s.lengths.sum(), s.lengths.clip(0, longest).sum())
            for s in samples
        ]
    ).T
    copies, quotas = np.zeros((len(samples), len(sides))), quotas_of(recipe)
    encoded, budgets, needed, small = 0.0, {}, needs(quotas), set()
    left, seen = {}, {}
    for source in recipe.sources:
        of_source = weight * [sample.source.name == source.name for sample in samples]
        own = of_source * [not sample.is_copies for sample in samples]
        trained = of_source - own if isinstance(source.repeat, str) else own
        rate = keys.rate(recipe.sample, source)
        encoded += own @ tokens * (share := min(rate, 1))
        if source.name in sets:
            read = round(own @ documents)
            held = min(recipe.split.validation_documents, read // 10) / max(read, 1)
            if source.role == "train" and read // 10 < recipe.split.validation_documents:
                small.add(source.name)
            held = 1 if source.role == "validation" else held
            copies[:, sides.index(sets[source.name])] += own * held
            own, trained = own * (1 - held), trained * (1 - held)
        if source.role == "validation":
            continue
        copies[:, sides.index("test")] += own * test * share
        once, before = trained * (1 - test) * share, trained_on(earlier, source.name)
        passes_left = partial(before.passes_left, available=(own * (1 - test) * share) @ usable)
        available, need = round(once @ usable), needed[source.name]
        if quotas:
            budgets[source.name] = Budget(available, need, need / available if available else None)
            left[source.name] = int(passes_left(source.max_epochs) * available)
            for side, (_, by_source) in enumerate(quotas):
                copies[:, side] += once * by_source.get(source.name, 0) / (once @ usable or 1)
        else:
            copies[:, 0] += once * passes_left(max(rate, 1))
            need = round(available * passes_left(max(rate, 1)))
        if earlier:
            unseen = round(available * passes_left(1))
            seen[source.name] = SeenTokens(available - unseen, need, max(0, unseen - need))
    return Spread(copies, usable, encoded, budgets, small, left, seen)


def inspect_mix(recipe: Recipe, listing: Listing, expected: Spread) -> Iterator[Notice]:
    budgets = expected.budgets
    quotas, files = quotas_of(recipe), Counter(file.source for file in listing.files)
    available = {name: budget.available for name, budget in budgets.items()}
    max_epochs = {source.name: source.max_epochs for source in recipe.sources}
    for problem in shortages(quotas, available, expected.left, max_epochs):
        yield Notice(f"By this estimate the build would stop: {problem}", stops=True)
    for phase, (_, by_source) in zip(recipe.mix, quotas, strict=True):
        for name in (
            name for name, tokens in by_source.items() if phase.weights[name] > tokens == 0
        ):
            yield Notice(
                f"The share of {name} in {phase.name} rounds to nothing: raise its weight."
            )
    for source in (source for source in recipe.sources if source.name in budgets):
        budget, read = budgets[source.name], files[source.name]
        if budget.epochs is None or budget.epochs >= _LITTLE_USED or recipe.continue_from:
            continue
        enough = math.ceil(read * budget.epochs * _MARGIN)
        if not enough:
            advice = "Give it a weight, or take it out of `sources`."
        elif enough < read:
            fraction = _rounded_down(enough / (read + listing.unchosen.get(source.name, 0)))
            advice = (
                f"Set `file_fraction: {fraction}` on it, to read about {enough:,} of its files."
            )
        else:
            advice = (
                "It has too few files for `file_fraction`; `sample.fraction` thins all sources."
            )
        yield Notice(
            f"{source.name}: far more would be encoded than used, as the mix needs "
            f"{budget.needed:,} of its {budget.available:,} tokens.\n{advice}"
        )


def _rounded_down(share: float) -> str:
    """Round down to two significant digits, since `file_fraction` rounds its file count up."""
    digits = 1 - math.floor(math.log10(share))
    return f"{math.floor(round(share * 10**digits, 6)) / 10**digits:.{digits}f}".rstrip("0")
