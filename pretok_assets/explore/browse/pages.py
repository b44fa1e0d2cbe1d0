"""What each page shows, given the fields of its address."""

import codecs
import random
import threading
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from urllib.parse import urlencode

from pretok_assets.dataset.accounts import train_shares
from pretok_assets.dataset.trace import RUN_TOKENS, Tracer
from pretok_assets.engine.pool import Pool
from pretok_assets.engine.state import State
from pretok_assets.errors import RecipeError
from pretok_assets.explore.dropped import examples_of, list_rules
from pretok_assets.explore.finding import find
from pretok_assets.explore.patterns import ExactText
from pretok_assets.tokenizer.spelling import spellings

_MAX_STEP_TOKENS = 2**27
_WINDOW_ROWS, _WINDOWS = 256, 400


class Page(NamedTuple):
    template: str
    values: dict[str, Any]


class ShownToken(NamedTuple):
    """A token, or the several that make up one character."""

    text: str
    ids: list[int]
    is_masked: bool


@dataclass(frozen=True)
class Form:
    given: Mapping[str, str]

    def text(self, name: str, default: str = "") -> str:
        if not (value := self.given.get(name) or default):
            raise RecipeError(f"Give the {name.replace('_', ' ')}.")
        return value

    def number(self, name: str, least: int = 0) -> int:
        digits = self.text(name).replace(",", "").strip()
        if not (digits.isdecimal() and len(digits) < 19 and int(digits) >= least):
            raise RecipeError(
                f"The {name.replace('_', ' ')} should be a whole number from {least}."
            )
        return int(digits)


@dataclass(frozen=True)
class Site:
    tracer: Tracer
    stages: tuple[State, Pool] | None = None
    """What a search needs. A dataset alone has none."""
    _searching: threading.Lock = field(default_factory=threading.Lock)

    def home(self, form: Form) -> Page:
        return Page("home", {"shares": train_shares(self.tracer.manifest.ledger)})

    def row(self, form: Form) -> Page:
        split = form.text("split", "train")
        rows = self.tracer.rows_of(split, form.number("row"))
        (row,) = self.tracer.trace(split, rows)
        ((ids, labels),) = self.tracer.tokens(split, rows)
        owns = (slice(span.start, span.start + span.length) for span in row.spans)
        return Page(
            "row", {"row": row, "tokens": [[*self._shown(ids[s], labels[s])] for s in owns]}
        )

    def step(self, form: Form) -> Page:
        split = form.text("split", "train")
        step, size = form.number("step"), form.number("batch_size", 1)
        if size * self.tracer.manifest.row_length > _MAX_STEP_TOKENS:
            raise RecipeError(f"A step may have up to {_MAX_STEP_TOKENS:,} tokens.")
        summary = self.tracer.summarise(split, self.tracer.rows_of(split, step, size))
        values = {"split": split, "step": step, "size": size, "run_tokens": RUN_TOKENS}
        return Page("step", values | {"summary": summary})

    def random(self, form: Form) -> str:
        """Look at random windows of the provenance, in the phases that have the source."""
        manifest, name = self.tracer.manifest, form.text("source")
        tokens = manifest.ledger.sources[name].tokens if name in manifest.ledger.sources else {}
        if not (split := next((each for each in manifest.splits if tokens.get(each)), None)):
            raise RecipeError(f"No row holds text of {name}.")
        rows = range(manifest.splits[split].rows)
        if split == "train" and (own := [p for p in manifest.phases if name in p.sources]):
            (phase,) = random.choices(own, [each.sources[name].tokens for each in own])
            rows = rows[phase.first_idx :][: phase.rows]
        starts = range(0, len(rows), _WINDOW_ROWS)
        for start in random.sample(starts, min(len(starts), _WINDOWS)):
            window = rows[start:][:_WINDOW_ROWS]
            described = zip(window, self.tracer.column(split, window, "spans"), strict=True)
            if found := [
                idx for idx, spans in described if any(s["source"] == name for s in spans)
            ]:
                return "/row?" + urlencode(
                    {"split": split, "row": random.choice(found), "source": name}
                )
        raise RecipeError(
            f"None of {_WINDOWS * _WINDOW_ROWS:,} rows held text of {name}. Try again."
        )

    def find(self, form: Form) -> Page:
        state, pool = self._require_stages()
        size = form.number("batch_size", 1) if form.given.get("batch_size") else None
        pattern = ExactText.of(form.text("text"), state.context)
        with self._searching:
            found = find(state, self.tracer.manifest, pool, pattern, size)
        return Page("find", {"found": found, "size": size})

    def dropped(self, form: Form) -> Page:
        state, _ = self._require_stages()
        if not form.given.get("reason"):
            return Page("rules", {"rules": list_rules(state)})
        return Page(
            "examples", {"examples": examples_of(state, form.text("source"), form.text("reason"))}
        )

    def _require_stages(self) -> tuple[State, Pool]:
        if not self.stages:
            raise RecipeError("This needs the stages. Give `pretok browse` the recipe.")
        return self.stages

    def _shown(self, ids: list[int], labels: list[int]) -> Iterator[ShownToken]:
        decoder, held = codecs.getincrementaldecoder("utf-8")("backslashreplace"), []
        pieces = spellings(self.tracer.tokenizer).take(ids).to_pylist()
        for count, (id_, label, piece) in enumerate(zip(ids, labels, pieces, strict=True), 1):
            held.append(id_)
            if text := decoder.decode(piece, final=count == len(ids)):
                yield ShownToken(text, held, label < 0)
                held = []
