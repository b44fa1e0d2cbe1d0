"""Whether a run trained on a text, and when: the rows of each match, or why it is in none."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import groupby

from pretok_assets.checking.dividing import Divider
from pretok_assets.checking.selection import select_all
from pretok_assets.engine.check import Query, Row
from pretok_assets.engine.context import Context
from pretok_assets.engine.pool import Pool
from pretok_assets.engine.state import State, pinned_corpus, read_state
from pretok_assets.engine.wording import counted
from pretok_assets.errors import RecipeError
from pretok_assets.explore.patterns import Pattern
from pretok_assets.explore.scanning import WHOLE, Match, scan
from pretok_assets.store import dataset
from pretok_assets.store.sealed import DatasetManifest, read_manifest
from pretok_assets.store.split import count_steps

_OF_MATCHES = "WHERE text_hash IN (SELECT unnest($hashes::BLOB[]))"
_SPANS = f"""
    SELECT split, idx, source, file, ordinal, text_hash, copy, "offset", length
    FROM (SELECT split, idx, unnest(spans, recursive := true) FROM _provenance) {_OF_MATCHES}"""
_UNUSED = {"reason": "unused", "evidence": "the mix or the packing did not take this part of it"}


@dataclass(frozen=True)
class Sighting:
    """Where one copy of a document has the match. Each epoch makes a copy."""

    split: str
    copy: int
    rows: list[int]
    steps: list[int]


@dataclass(frozen=True)
class FoundDocument:
    source: str
    file: str
    line: int
    id: str
    item: str | None
    dropped: str | None
    evidence: str | None
    split: str | None
    rows: list[int]
    """Those of `split`, in every copy."""
    copies: list[Sighting]


@dataclass(frozen=True)
class Found:
    build: str
    documents: list[FoundDocument]
    """Those that are trained on earliest come first."""
    first_row: int | None
    first_step: int | None
    caveats: list[str]
    verdict: str


def finished_build(context: Context) -> tuple[State, DatasetManifest]:
    """The stages of a recipe as it is now, and the build that was sealed from them."""
    state = read_state(context, pinned_corpus(context))
    if stage := state.first_missing():
        raise RecipeError(
            f"This needs the recipe's stages, and {stage} is missing or stale in "
            f"{context.store.url}.\nRun `pretok build`, or give `--out`."
        )
    _, first = next(select_all(state).tables("data"))
    build = dataset.build_of(first.file.path.partition("/")[2])
    return state, read_manifest(context.folder, build)


def find(
    state: State, manifest: DatasetManifest, pool: Pool, pattern: Pattern, batch_size: int | None
) -> Found:
    matches = scan(state, pool, pattern)
    divider = Divider(state.context, select_all(state), state.scratch, partial(pool.run, "rows"))
    hashes = {"hashes": [match.origin["text_hash"] for match in matches]}

    def by_document(kind: str, query: str) -> defaultdict[object, list[Row]]:
        grouped = defaultdict[object, list[Row]](list)
        for row in divider.rows(Query(query=query, values=hashes, divides=kind)) if matches else ():
            grouped[row["source"], row["ordinal"], row["text_hash"]].append(row)
        return grouped

    spans = by_document("provenance", _SPANS)
    drops = by_document("dropped", f"FROM _dropped {_OF_MATCHES}")
    documents = [
        _placed(match, _holding(match, spans), _holding(match, drops), manifest, batch_size)
        for match in matches
    ]
    examples = divider.rows(Query(query="FROM _filtered ORDER BY source, file, line"))
    for number, item in pattern.holders([row["text"].encode() for row in examples]):
        match = Match(examples[number], pattern.name(item), WHOLE)
        documents.append(_placed(match, [], [examples[number]], manifest, None))
    documents.sort(
        key=lambda d: (d.split != "train", not d.rows, d.rows[:1], d.source, d.file, d.line)
    )
    row = next((each.rows[0] for each in documents if each.split == "train"), None)
    steps = _steps("train", [] if row is None else [row], manifest, batch_size)
    step = min(steps, default=None)
    verdict = _verdict(row, step, batch_size)
    caveats, placed = [*_caveats(manifest, pattern)], [m for m in matches if m.tokens != WHOLE]
    if vague := sum(m.tokens == WHOLE and bool(_holding(m, spans)) for m in matches):
        caveats.append(
            f"The tokens do not spell the match in {counted(vague, 'case')}, so all of that "
            "document's rows are given. The first row and step may be too early."
        )
    if any(drop["reason"] == "seen" for match in placed for drop in _holding(match, drops)):
        verdict = f"The earlier run trained on a match. In this dataset: {verdict}"
    elif manifest.continue_from:
        verdict = f"Search the earlier run's recipe too. In this dataset: {verdict}"
    elif step is not None:
        verdict += f" A checkpoint after at most {counted(step, 'step')} has not seen it."
    return Found(manifest.build, documents, row, step, caveats, verdict)


def _holding(match: Match, parts: defaultdict[object, list[Row]]) -> list[Row]:
    """The parts of the document that overlap a match. The provenance may have no file names."""
    origin = match.origin
    return [
        part
        for part in parts[origin["source"], origin["ordinal"], origin["text_hash"]]
        if part["file"] in ("", origin["file"])
        and any(i < part["offset"] + part["length"] and part["offset"] < j for i, j in match.tokens)
    ]


def _placed(
    match: Match,
    spans: list[Row],
    drops: list[Row],
    manifest: DatasetManifest,
    batch_size: int | None,
) -> FoundDocument:
    if any(drop["reason"] not in ("seen", "truncated") for drop in drops):
        spans = []  # without file names, those of an equal document look like its own
    places = sorted({(s["split"] != "train", s["split"], s["copy"], s["idx"]) for s in spans})
    copies = []
    for (split, copy), own in groupby(places, lambda place: place[1:3]):
        rows = [idx for *_, idx in own]
        copies.append(Sighting(split, copy, rows, _steps(split, rows, manifest, batch_size)))
    why = {} if copies else [*drops, _UNUSED][0]
    first = copies[0].split if copies else None
    return FoundDocument(
        **{name: match.origin[name] for name in ("source", "file", "line", "id")},
        item=match.item,
        dropped=why.get("reason"),
        evidence=why.get("evidence"),
        split=first,
        rows=sorted({idx for each in copies if each.split == first for idx in each.rows}),
        copies=copies,
    )


def _steps(split: str, rows: list[int], manifest: DatasetManifest, size: int | None) -> list[int]:
    if not (size and split == "train"):
        return []
    steps = count_steps(split, manifest.splits[split].rows, size)
    return sorted({idx // size for idx in rows if idx // size < steps})


def _caveats(manifest: DatasetManifest, pattern: Pattern) -> Iterator[str]:
    """What the search did not cover."""
    if pattern.caveat:
        yield pattern.caveat
    kinds = ("filtered", "skipped", "not_sampled")
    if unread := sum(n for item, n in manifest.ledger.documents.items() if item.startswith(kinds)):
        yield (
            f"The build filtered out, skipped or did not sample {counted(unread, 'record')}. Those "
            "are in no row, and only a few examples of them were stored and searched."
        )


def _verdict(row: int | None, step: int | None, batch_size: int | None) -> str:
    if row is None:
        return "No train row holds a match."
    first = f"The first train row with a match is row {row:,}"
    if not batch_size:
        return f"{first}. Give a batch size to see its step."
    if step is None:
        return f"{first}, which comes after the last full step, so the loader never gives it."
    return f"{first}, in step {step:,}."
