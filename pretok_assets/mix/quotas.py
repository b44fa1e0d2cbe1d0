"""The arithmetic of a mix: how many tokens each phase takes of each source."""

from collections import Counter
from collections.abc import Iterator, Mapping
from fractions import Fraction

from pretok_assets.recipe import Recipe
from pretok_assets.recipe.sides import PHASE

Quotas = list[tuple[str, dict[str, int]]]
"""Each phase's side in training order, with its tokens by source."""
ALL_SEEN = (
    "continue_from: the earlier run has trained on all of the text already.\n"
    "Add text, or ask for more passes with `repeat` or a `mix`."
)


def quotas_of(recipe: Recipe) -> Quotas:
    unit = 1 if recipe.pack.pads else recipe.pack.length
    return [
        (PHASE + phase.name, _apportion(-(-phase.tokens // unit) * unit, phase.weights))
        for phase in recipe.mix
    ]


def _apportion(tokens: int, weights: Mapping[str, float]) -> dict[str, int]:
    """Divide `tokens` by weight into whole numbers, by the largest remainder method."""
    exact = {name: Fraction(str(weight)) for name, weight in weights.items()}
    whole = sum(exact.values())
    shares = {name: tokens * weight / whole for name, weight in exact.items()}
    quotas = {name: int(share) for name, share in shares.items()}
    by_remainder = sorted(shares, key=lambda name: (quotas[name] - shares[name], name))
    for name in by_remainder[: tokens - sum(quotas.values())]:
        quotas[name] += 1
    return quotas


def needs(quotas: Quotas) -> Counter[str]:
    """Each source's tokens in all phases together."""
    return sum((Counter(by_source) for _, by_source in quotas), Counter())


def shortages(
    quotas: Quotas,
    available: Mapping[str, int],
    left: Mapping[str, int],
    max_epochs: Mapping[str, float],
) -> Iterator[str]:
    """`left` is what `max_epochs` allows of each source, less what an earlier run has used."""
    for source, needed in needs(quotas).items():
        there, most = available.get(source, 0), max_epochs[source]
        found = f"The mix needs {needed:,} tokens of {source}, and {there:,} are available"
        if not there:
            yield f"{found}.\nTake it out of the weights, or find out where its documents went."
        elif needed > left[source]:
            used = int(Fraction(str(most)) * there) - left[source]
            epochs, earlier = -(-100 * (needed + used) // there) / 100, " with the earlier run's"
            yield (
                f"{found}. That is {epochs:,} epochs{earlier * (used > 0)}, and its `max_epochs` "
                f"is {most:g}.\nLower its weight or the phases' `tokens`, add text, or raise "
                "`max_epochs`."
            )
