"""Decide how many tokens each side takes of each lineup, and enter that in the ledger.

This is arithmetic on the lineups' totals. It reads only the documents in which a stretch ends.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from itertools import accumulate, pairwise

import pyarrow as pa

from pretok_assets.errors import InputError
from pretok_assets.mix.lineups import NOT_MIXED, Lineup
from pretok_assets.mix.quotas import ALL_SEEN, Quotas, shortages
from pretok_assets.mix.validation import Validation
from pretok_assets.recipe.model import Pack
from pretok_assets.recipe.sides import PHASE
from pretok_assets.store.files import Store
from pretok_assets.store.manifests import UnitWriter
from pretok_assets.store.paged import Paged
from pretok_assets.store.tables import HISTORY, ORIGIN, integers

CUT_PARTS = pa.schema([ORIGIN[-1], *integers("copy", "document_offset")])
"""The parts with which a phase continues a document that the phase before it cut."""
PASS = "pass"
"""The ledger item that gives the tokens of a whole pass, before the pass's number."""


@dataclass(frozen=True)
class Allotting:
    quotas: Quotas
    max_epochs: dict[str, float]
    rates: dict[str, float]
    """How many times each source is used if there is no mix."""
    validation: Validation
    pack: Pack
    masked: tuple[str, ...]
    """The sources whose documents are never cut."""

    def write(self, inputs: tuple[Paged[Lineup], dict[str, int]], writer: UnitWriter) -> None:
        lineups, chosen = inputs
        trained = {each.source: each for each in lineups if each.split == "train"}
        problems = [*self._shortages(trained)]
        if problems := problems or [*self._small_sets(lineups, chosen)]:
            raise InputError("\n".join(problems))
        cuts, empty = [], dict(self.quotas)
        for lineup in lineups:
            start = 0
            for side, tokens in self._shares(lineup, writer.store):
                if start and (first := lineup.document_at(writer.store, start))["key"] < start:
                    cuts.append(first | {"document_offset": first["offset"] + start - first["key"]})
                _count(writer, "mixed", lineup, range(start, start + tokens), side)
                start += tokens
                empty.pop(side, None)
            _count(writer, "repeated", lineup, range(lineup.unseen, start))
            _count(writer, NOT_MIXED, lineup, range(start, lineup.unseen))
            for number, each in enumerate(lineup.passes if lineup.split == "train" else ()):
                writer.count("tokens", f"{PASS}_{number}", each.tokens, lineup.source)
        if empty:
            name = next(iter(empty)).removeprefix(PHASE)
            raise InputError(
                f"The phase {name} has no room for a whole conversation.\nRaise its `tokens`."
            )
        writer.table("cut_parts", pa.Table.from_pylist(cuts, CUT_PARTS).to_batches())
        writer.table("validation_texts", self._validation_texts(lineups, writer.store))

    def _shortages(self, trained: dict[str, Lineup]) -> Iterator[str]:
        limits = {name: Fraction(str(most)) for name, most in self.max_epochs.items()}
        available = {name: lineup.available for name, lineup in trained.items()}
        left = {name: lineup.tokens_within(limits[name]) for name, lineup in trained.items()}
        yield from shortages(self.quotas, available, left, self.max_epochs)
        if trained and not (self.quotas or any(map(self._wanted, trained.values()))):
            yield ALL_SEEN

    def _wanted(self, lineup: Lineup) -> int:
        return lineup.tokens_within(Fraction(self.rates[lineup.source]))

    def _shares(self, lineup: Lineup, store: Store) -> list[tuple[str, int]]:
        """The sides that take from a lineup, in order, each with its tokens."""
        if lineup.split != "train":
            return [(lineup.split, lineup.available)]
        if self.quotas:
            ends = list(accumulate(quota.get(lineup.source, 0) for _, quota in self.quotas))
            if lineup.source in self.masked:
                ends = [end and _last_boundary(lineup, end, store) for end in ends]
            sizes = zip(self.quotas, pairwise([0, *ends]), strict=True)
            return [(side, stop - start) for (side, _), (start, stop) in sizes if stop > start]
        # A `repeat` cuts no document, and so ends at the nearest boundary between two.
        if (wanted := self._wanted(lineup)) and self.rates[lineup.source] % 1:
            last = lineup.document_at(store, wanted - 1)
            ends = [last["key"], last["key"] + last["length"]]
            wanted = min(ends, key=lambda end: abs(end - wanted))
        return [("train", wanted)]

    def _validation_texts(self, lineups: Paged[Lineup], store: Store) -> Iterator[pa.RecordBatch]:
        """List the chosen sets. The provenance will lack any text that falls into a set's tail."""
        chosen = {side for _, side, is_whole in self.validation.sets if not is_whole}
        for lineup in (each for each in lineups if each.split in chosen and not self.pack.pads):
            for batch in lineup.read(store, 0, lineup.available):
                split, zeros = pa.repeat(lineup.split, len(batch)), pa.repeat(0, len(batch))
                yield pa.record_batch(
                    [batch["text_hash"], split, batch["source"], zeros, zeros], HISTORY
                )

    def _small_sets(self, lineups: Paged[Lineup], chosen: dict[str, int]) -> Iterator[str]:
        held = {each.split: (each.passes[0].ranks[-1], each.available) for each in lineups}
        length, asked = self.pack.length, self.validation.documents
        for source, side, is_whole in self.validation.sets:
            documents, tokens = held.get(side, (0, 0))
            # A set that was cut to a tenth of its source is no mistake, and a check names it.
            is_cut = not is_whole and chosen[source] < asked
            if is_cut or tokens >= (1 if self.pack.pads else length):
                continue
            remedy = "Raise `split.validation_documents`"
            if is_whole:
                remedy = f"Give {source} more text"
            if tokens:
                remedy += f", use `pack.mode: best_fit`, or lower `pack.length` to {tokens:,}"
            yield (
                f"{side} has {documents:,} documents and {tokens:,} tokens, too few for one row of "
                f"{length:,}.\n{remedy}."
            )


def _last_boundary(lineup: Lineup, offset: int, store: Store) -> int:
    """Where the last document that is whole by this offset ends."""
    last = lineup.document_at(store, offset - 1)
    return offset if last["key"] + last["length"] == offset else int(last["key"])


def passes_in(tokens: Counter[str]) -> list[int]:
    """The tokens of each pass, from a source's ledger items. The ledger omits an empty pass."""
    numbers = (int(item.removeprefix(f"{PASS}_")) for item in tokens if item.startswith(f"{PASS}_"))
    return [tokens[f"{PASS}_{number}"] for number in range(max(numbers, default=0) + 1)]


def _count(writer: UnitWriter, item: str, lineup: Lineup, offsets: range, side: str = "") -> None:
    """Count a range of a lineup. A document counts where it begins."""

    def documents_before(offset: int) -> int:
        return offset and int(lineup.document_at(writer.store, offset - 1)["rank"])

    if offsets:
        documents = documents_before(offsets.stop) - documents_before(offsets.start)
        writer.count("documents", item, documents, lineup.source, side)
        writer.count("tokens", item, len(offsets), lineup.source, side)
