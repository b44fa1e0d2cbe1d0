"""The counts of documents, tokens and rows into and out of each stage."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, NamedTuple

Quantity = Literal["documents", "tokens", "rows", "bytes", "buckets", "fields", "files", "items"]
FLOWING: tuple[Quantity, ...] = ("documents", "tokens")


def named(name: str) -> str:
    """Prefix a name from the user, so that it cannot be mistaken for a stage's ledger item."""
    return ":" + name.encode(errors="replace").decode()


class LedgerItem(NamedTuple):
    """Something that a stage counts.

    For each stage and source, what it `receives` and `adds` equals what it `drops`, `leaves` and
    `passes`.
    """

    name: str
    flow: Literal["receives", "adds", "drops", "leaves", "passes", "aside"]
    """A stage `receives` what its input `passes`. `leaves` is the rest, which no task counts."""
    label: str = ""
    """The name shown to people. An item that is only received or passed on needs none."""
    quantities: tuple[Quantity, ...] = FLOWING
    has_reasons: bool = True
    """Whether a task may count it with a reason, as `<name>_<reason>`."""

    def covers(self, counted: str) -> bool:
        return counted == self.name or (self.has_reasons and counted.startswith(f"{self.name}_"))


class Entry(NamedTuple):
    source: str
    """Empty for counts that belong to no single source, such as rows and padding."""
    side: str
    quantity: Quantity
    item: str
    amount: int


@dataclass(frozen=True)
class Ledger:
    entries: tuple[Entry, ...] = ()

    @classmethod
    def of(cls, entries: Iterable[Entry]) -> "Ledger":
        sums: Counter[tuple[str, str, Quantity, str]] = Counter()
        for source, side, quantity, item, amount in entries:
            sums[source, side, quantity, item] += amount
        return cls(tuple(Entry(*key, amount) for key, amount in sorted(sums.items()) if amount))

    def items(
        self, quantity: Quantity, *, source: str | None = None, side: str | None = None
    ) -> Counter[str]:
        sums: Counter[str] = Counter()
        for entry in self.entries:
            if entry.quantity == quantity and source in (None, entry.source):
                sums[entry.item] += entry.amount if side in (None, entry.side) else 0
        return +sums
