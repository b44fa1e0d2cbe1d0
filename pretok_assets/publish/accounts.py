"""Add the stages' ledgers up into the one that is published."""

from collections.abc import Iterable

from pretok_assets.recipe import Recipe
from pretok_assets.stages.keys import SIDES
from pretok_assets.store.dataset import LedgerRecord, SourceLedger
from pretok_assets.store.ledger import Ledger, Quantity

MEANINGS = {
    "read": "read",
    "encoded": "encoded",
    "empty": "empty",
    "skipped": "skipped",
    "not_sampled": "not sampled",
    "too_short": "too short",
    "repeated": "added by repeat",
    "duplicate": "duplicates",
    "truncated": "truncated",
    "tail": "left in tails",
    "packed": "packed",
    "beyond_train_rows": "beyond train_rows",
    "train": "in train",
    "test": "in test",
    "padding": "padding",
    "repaired": "had a lone surrogate mended",
}
"""Every item of the published ledger, in the order in which it is shown."""


def close_ledger(recipe: Recipe, stages: Iterable[Ledger]) -> LedgerRecord:
    whole = Ledger.of(entry for ledger in stages for entry in ledger.entries)

    def items(quantity: Quantity, source: str | None = None) -> dict[str, int]:
        counts = whole.items(quantity, source=source)
        counts["beyond_train_rows"] = counts["shuffled"] - counts["written"]
        for split in SIDES:
            counts[split] = whole.items(quantity, source=source, side=split)["written"]
        passed_on = {"documents": ("encoded", "packed"), "tokens": ("packed",)}.get(quantity, ())
        shown = [item for item in counts if _kind(item) in MEANINGS and item not in passed_on]
        return {item: counts[item] for item in sorted(shown, key=_rank) if counts[item]}

    written = whole.items("tokens")["written"]
    sources = {
        source.name: SourceLedger(
            documents=items("documents", source.name),
            tokens=items("tokens", source.name),
            share=whole.items("tokens", source=source.name)["written"] / written,
        )
        for source in recipe.sources
    }
    return LedgerRecord(
        documents=items("documents"), tokens=items("tokens"), rows=items("rows"), sources=sources
    )


def ledger_lines(ledger: LedgerRecord) -> list[tuple[str, str, str, str]]:
    """The ledger as a table: what became of them, documents, tokens and rows."""
    columns = ledger.documents, ledger.tokens, ledger.rows
    lines = []
    for item in sorted({item for column in columns for item in column}, key=_rank):
        reason = item.removeprefix(_kind(item)).replace("_", " ")
        documents, tokens, rows = (f"{c[item]:,}" if item in c else "" for c in columns)
        lines.append((MEANINGS[_kind(item)] + (reason and f":{reason}"), documents, tokens, rows))
    return lines


def _kind(item: str) -> str:
    return "skipped" if item.startswith("skipped_") else item


def _rank(item: str) -> tuple[int, str]:
    return list(MEANINGS).index(_kind(item)), item
