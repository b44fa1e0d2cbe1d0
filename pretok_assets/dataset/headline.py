"""What a reader must know before training, even if every check passed."""

from collections import Counter
from collections.abc import Iterator

from pretok_assets.dataset.accounts import ledger_entries
from pretok_assets.dataset.figures import MANY_TIMES, Figures
from pretok_assets.engine.wording import counted, number, percent, spelled
from pretok_assets.mix.lineups import NOT_MIXED
from pretok_assets.recipe import Recipe, Source
from pretok_assets.recipe.model import Checks
from pretok_assets.store.ledger import Ledger, Quantity
from pretok_assets.store.sealed import DatasetManifest, LedgerRecord

_NOTABLE_SHARE = 0.01
_NO_RULE = {NOT_MIXED, "seen", "truncated", "tail"}
"""What a mix or an earlier run left aside is not lost, and the others count apart."""


def verdict(recipe: Recipe, manifest: DatasetManifest, figures: Figures) -> str:
    warnings = len(manifest.warnings()) + len([*cautions(recipe, manifest, figures)])
    if not warnings:
        return f"Ready to train on: all {counted(len(manifest.checks), 'check')} passed."
    which = "this warning" if warnings == 1 else f"these {warnings} warnings"
    return f"Every blocking check passed. Read {which} before you train."


def cautions(recipe: Recipe, manifest: DatasetManifest, figures: Figures) -> Iterator[str]:
    """The warnings that come from no check."""
    repeats, most = figures.repeats, number(figures.repeats.most_times)
    if (share := repeats.tokens_of_frequent / manifest.ledger.tokens["train"]) >= _NOTABLE_SHARE:
        yield (
            f"{percent(share)} of train is {counted(repeats.frequent_texts, 'text')} that the "
            f"model sees more than {MANY_TIMES} times, and up to {most} times."
        )
    if loosened := list(_loosened_limits(recipe)):
        yield f"The recipe allows more than pretok would: {'; '.join(loosened)}."


def _loosened_limits(recipe: Recipe) -> Iterator[str]:
    usual = dict(Checks()) | {"max_skipped_share": Checks().skipped_limit[0]}
    for key, value in recipe.checks:
        sign = {"max": 1, "min": -1}.get(key[:3])
        if sign and value is not None and sign * value > sign * usual[key]:
            yield f"`checks.{key}` is {number(value)}, not {number(usual[key])}"
    most = Source.model_fields["max_epochs"].default
    for source in (each for each in recipe.sources if each.max_epochs > most):
        yield f"`max_epochs` of {spelled(source.name)} is {number(source.max_epochs)}, not {most:g}"


def epochs_of(ledger: LedgerRecord, mixed: Ledger) -> dict[str, float]:
    """Each source's tokens in train, over those of one copy of each of its training documents."""
    return {
        name: source.tokens["train"] / mixed.items("tokens", source=name)["one_copy"]
        for name, source in ledger.sources.items()
        if "train" in source.tokens
    }


def lost_shares(recipe: Recipe, ledger: LedgerRecord, mixed: Ledger) -> tuple[float, float]:
    """The shares of the documents and of the tokens that a rule or the packing took out.

    Sampling and repeats come between them, so each loss is measured against what reached it.
    """

    def share(quantity: Quantity, first: str) -> float:
        counts, own = Counter(getattr(ledger, quantity)), mixed.items(quantity)
        left, after_rules = counts[first], 1.0
        for name, amount in counts.items():
            if name not in _NO_RULE and ledger_entries(recipe, {name: amount})[0].flow == "drops":
                after_rules *= 1 if name == "not_sampled" else 1 - amount / left
                left -= amount
        after_truncation = own["available"] / (own["available"] + own["truncated"])
        in_packing = counts["truncated"] - own["truncated"] + counts["tail"]
        return 1 - after_rules * after_truncation * (1 - in_packing / max(own["mixed"], 1))

    return share("documents", "read"), share("tokens", "encoded")
