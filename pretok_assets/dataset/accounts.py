"""Add the stages' ledgers up into the one that is published, by the items that they declare."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from pydantic import BaseModel

from pretok_assets.checking.dividing import Divider
from pretok_assets.curate.contamination.checks import BY_BENCHMARK
from pretok_assets.curate.removals.checks import BY_LIST
from pretok_assets.engine.earlier import hash_of
from pretok_assets.engine.state import State
from pretok_assets.engine.wording import percent
from pretok_assets.graph import graph_of
from pretok_assets.mix.allotting import passes_in
from pretok_assets.mix.drops import HISTORY_STAGE
from pretok_assets.recipe import Recipe
from pretok_assets.recipe.sides import PHASE, splits_of
from pretok_assets.store.ledger import FLOWING, Ledger, LedgerItem, Quantity, named
from pretok_assets.store.sealed import (
    BenchmarkRecord,
    ContinuedRecord,
    ContinuedSource,
    DatasetManifest,
    LedgerRecord,
    PhaseRecord,
    PhaseSource,
    RemovalRecord,
    SourceLedger,
)

PACKING = {
    "concat": "joined end to end and cut into full rows, so a document may span rows",
    "chunk": "each cut into rows of its own, padded on the right",
    "truncate": "each cut to one row, padded on the right",
    "best_fit": "fitted into rows best first, cutting only those longer than a row",
}
"""What each mode does with the documents."""


def _published_items(recipe: Recipe) -> list[LedgerItem]:
    """In the order in which they are shown. What one stage hands to the next is left out."""
    items = [item for stage in graph_of(recipe) for item in stage.ledger if item.label]
    asides = [item for item in items if item.flow == "aside" and item.quantities == FLOWING]
    # A split has no reasons: `validation_web_2` is not a part of `validation_web`.
    splits = [
        LedgerItem(name, "drops", f"in {name}", (*FLOWING, "rows"), has_reasons=False)
        for name in splits_of(recipe)
    ]
    return [*(item for item in items if item not in asides), *splits, *reversed(asides)]


def close_ledger(recipe: Recipe, whole: Ledger) -> LedgerRecord:
    last = {item.flow: item.name for item in graph_of(recipe).last.ledger}
    published = _published_items(recipe)

    def items(quantity: Quantity, source: str | None = None) -> dict[str, int]:
        own = Ledger(tuple(entry for entry in whole.entries if source in (None, entry.source)))
        counts = own.items(quantity)
        counts[last["leaves"]] = counts[last["receives"]] - counts[last["passes"]]
        for split in splits_of(recipe):
            counts[split] = own.items(quantity, side=split)[last["passes"]]
        shown = (item for item in published if quantity in item.quantities)
        return {n: counts[n] for item in shown for n in sorted(+counts) if item.covers(n)}

    written, tokens = whole.items("tokens")[last["passes"]], items("tokens")
    # `packed` also counted the padding of the rows beyond `train_rows`.
    tokens.pop("padding", None)
    if padding := whole.items("rows")[last["passes"]] * recipe.pack.length - written:
        tokens["padding"] = padding
    sources = {
        source.name: SourceLedger(
            documents=items("documents", source.name),
            tokens=items("tokens", source.name),
            share=whole.items("tokens", source=source.name)[last["passes"]] / written,
        )
        for source in recipe.sources
    }
    return LedgerRecord(
        documents=items("documents"), tokens=tokens, rows=items("rows"), sources=sources
    )


def train_shares(ledger: LedgerRecord) -> dict[str, float]:
    """Each source's share of the train tokens. The ledger's own `share` is of all splits."""
    train = ledger.tokens["train"]
    return {name: source.tokens.get("train", 0) / train for name, source in ledger.sources.items()}


def list_phases(recipe: Recipe, whole: Ledger) -> list[PhaseRecord]:
    phases, first_idx = [], 0
    for phase in recipe.mix:
        side, sources = PHASE + phase.name, {}
        for name in phase.weights:
            tokens = whole.items("tokens", source=name, side=side)["shuffled"]
            sources[name] = PhaseSource(
                tokens=tokens,
                share=tokens / whole.items("tokens", side=side)["shuffled"],
                epochs=tokens
                and tokens / whole.items("tokens", source=name, side="train")["available"],
            )
        rows = whole.items("rows", side=side)["shuffled"]
        phases.append(PhaseRecord(name=phase.name, first_idx=first_idx, rows=rows, sources=sources))
        first_idx += rows
    return phases


BENCHMARK_HEADER = (
    "benchmark",
    "items looked for",
    "items not looked for",
    "items found",
    "documents dropped",
)


def list_benchmarks(recipe: Recipe, whole: Ledger, divider: Divider) -> list[BenchmarkRecord]:
    counts, rows = whole.items("items"), divider.rows(BY_BENCHMARK) if recipe.decontaminate else []
    leaks = {row.pop("benchmark"): row for row in rows}
    return [
        BenchmarkRecord(
            name=each.name,
            items_indexed=counts["indexed" + named(each.name)],
            items_too_short=counts["too_short" + named(each.name)],
            **leaks.get(each.name, {"items_found": 0, "documents_dropped": 0}),
        )
        for each in recipe.decontaminate
    ]


def list_removals(recipe: Recipe, divider: Divider) -> list[RemovalRecord]:
    lists = {row["name"]: row for row in divider.rows(BY_LIST)} if recipe.remove else {}
    return [RemovalRecord(**lists[each.name]) for each in recipe.remove]


def describe_continuation(state: State, whole: Ledger) -> ContinuedRecord | None:
    if not ((earlier := state.context.earlier) and (key := state.context.recipe.continue_from)):
        return None
    sources = {}
    for name in (each.name for each in state.context.recipe.sources if each.role == "train"):
        tokens = whole.items("tokens", source=name)
        now, passes = whole.items("tokens", source=name, side="train")["written"], passes_in(tokens)
        sources[name] = ContinuedSource(
            seen_before=tokens["seen"],
            seen_now=now,
            still_unseen=max(0, passes[0] - now),
            trained_before=tokens["trained"],
            passes=passes,
        )
    files = len(state[HISTORY_STAGE].manifests)
    return ContinuedRecord(
        build=earlier.build, rows=earlier.rows, setting=hash_of(key), files=files, sources=sources
    )


def balances(recipe: Recipe, ledger: LedgerRecord) -> bool:
    """Whether all that came in went out, in each source and in their sum."""
    items = _published_items(recipe)

    def sign(name: str) -> int:
        flow = next((item.flow for item in items if item.covers(name)), "drops")
        return {"adds": 1, "aside": 0}.get(flow, -1)

    for quantity in FLOWING:
        parts = [Counter(getattr(source, quantity)) for source in ledger.sources.values()]
        unowned = Counter(getattr(ledger, quantity))
        unowned.subtract(sum(parts, Counter()))
        if any(amount and sign(item) for item, amount in unowned.items()):
            return False
        if any(sum(sign(item) * n for item, n in part.items()) for part in parts):
            return False
    return True


class LedgerEntry(NamedTuple):
    label: str
    flow: str
    """An item's flow, or `begins` for what was first counted, or `ends` for a split."""
    amounts: tuple[int, ...]


def ledger_entries(recipe: Recipe, *columns: Mapping[str, int]) -> list[LedgerEntry]:
    """What became of the documents, tokens or rows, in the order in which it happened."""
    flows = dict.fromkeys(("read", "encoded"), "begins") | dict.fromkeys(splits_of(recipe), "ends")
    counted, entries = {name for column in columns for name in column}, {}
    for item in _published_items(recipe):
        for name in sorted(filter(item.covers, counted)):
            reason = name.removeprefix(item.name).replace("_", " ")
            label = item.label + (reason and f":{reason}")
            amounts = tuple(column.get(name, 0) for column in columns)
            entries[name] = LedgerEntry(label, flows.get(name, item.flow), amounts)
    return list(entries.values())


class TextTable(NamedTuple):
    header: tuple[str, ...]
    lines: list[tuple[str, ...]]


def tables_of(recipe: Recipe, manifest: DatasetManifest) -> dict[str, TextTable]:
    """The tables that this build has, by title, for the terminal, the card and Dagster alike."""
    tables = {
        "ledger": _ledger_table(recipe, manifest.ledger),
        "loss": _loss_table(manifest.ledger),
        "benchmarks": _record_table(BENCHMARK_HEADER, manifest.benchmarks),
        "removals": _record_table(("list", "ids", "ids unmatched", "SHA-256"), manifest.removals),
        "phases": _phase_table(manifest.phases),
        "continued": seen_table(manifest.continue_from.sources if manifest.continue_from else {}),
    }
    return {title: table for title, table in tables.items() if table.lines}


def _ledger_table(recipe: Recipe, ledger: LedgerRecord) -> TextTable:
    lines = [
        (entry.label, *(f"{amount:,}" if amount else "" for amount in entry.amounts))
        for entry in ledger_entries(recipe, ledger.documents, ledger.tokens, ledger.rows)
    ]
    return TextTable((" ", "documents", "tokens", "rows"), lines)


def _loss_table(ledger: LedgerRecord) -> TextTable:
    lines: list[tuple[str, ...]] = []
    for name, source in ledger.sources.items() if "masked" in ledger.tokens else ():
        train, masked = (source.tokens.get(item, 0) for item in ("train", "masked"))
        lines.append((name, f"{train:,}", f"{train - masked:,}"))
    return TextTable(("source", "train tokens", "tokens under loss"), lines)


def _record_table(header: tuple[str, ...], records: Sequence[BaseModel]) -> TextTable:
    values = (each.model_dump().values() for each in records)
    return TextTable(
        header, [tuple(v if type(v) is str else f"{v:,}" for v in own) for own in values]
    )


def seen_table(sources: Mapping[str, Any]) -> TextTable:
    """Of a build or of an estimate."""
    lines: list[tuple[str, ...]] = [
        (name, f"{of.seen_before:,}", f"{of.seen_now:,}", f"{of.still_unseen:,}")
        for name, of in sources.items()
    ]
    return TextTable(("source", "tokens seen before", "seen now", "still unseen"), lines)


def _phase_table(phases: list[PhaseRecord]) -> TextTable:
    """A line for each source in each phase."""
    lines: list[tuple[str, ...]] = []
    for phase in phases:
        lead = phase.name, f"{phase.first_idx:,} to {phase.first_idx + phase.rows - 1:,}"
        for name, of in phase.sources.items():
            lines.append((*lead, name, f"{of.tokens:,}", percent(of.share), f"{of.epochs:.3g}"))
            lead = "", ""
    return TextTable(("phase", "rows", "source", "tokens", "share", "epochs"), lines)
