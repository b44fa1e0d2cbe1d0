"""Estimate what the run in `continue_from` has seen of each source, from its manifest alone.

Cost: a source is known by its name here, where a build matches the texts.
"""

from dataclasses import dataclass
from typing import NamedTuple

from pretok_assets.engine.earlier import Earlier
from pretok_assets.store.sealed import DatasetManifest


@dataclass(frozen=True)
class SeenTokens:
    seen_before: int
    seen_now: int
    still_unseen: int


class Trained(NamedTuple):
    distinct: float = 0
    total: float = 0

    def passes_left(self, passes: float, available: float) -> float:
        """How much of this many passes over a source is left, as a number of whole passes."""
        share = min(1, self.distinct / available) if available else 0
        return passes - share * min(passes, self.total / (self.distinct or 1))


def trained_on(earlier: Earlier | None, source: str) -> Trained:
    if not earlier or source not in (manifest := earlier.manifest).ledger.sources:
        return Trained()
    own = manifest.continue_from and manifest.continue_from.sources.get(source)
    before = Trained(own.seen_before, own.trained_before) if own else Trained()
    if earlier.is_carried:
        return before
    counts = manifest.ledger.sources[source].tokens
    unseen = sum(counts.get(item, 0) for item in ("train", "not_mixed", "beyond_train_rows"))
    tokens = _in_first_rows(manifest, source, earlier.rows)
    distinct = min(tokens, max(0, unseen - counts.get("repeated", 0)))
    return Trained(before.distinct + distinct, before.total + tokens)


def _in_first_rows(manifest: DatasetManifest, source: str, rows: int) -> float:
    phases = [
        (p.first_idx, p.rows, p.sources[source].tokens)
        for p in manifest.phases
        if source in p.sources
    ]
    if not manifest.phases:
        phases = [
            (
                0,
                manifest.splits["train"].rows,
                manifest.ledger.sources[source].tokens.get("train", 0),
            )
        ]
    return sum(tokens * min(max(rows - first, 0) / count, 1) for first, count, tokens in phases)
