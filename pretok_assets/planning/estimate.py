"""Estimate a build from the starts of a few files, in seconds and without writing anything.

Cost: a sample cannot show duplicates or leaks, so what is dropped for them is not estimated.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pretok_assets import sources
from pretok_assets.engine import keys
from pretok_assets.engine.context import Context, RunOptions
from pretok_assets.engine.stage import Volume
from pretok_assets.errors import PretokError
from pretok_assets.graph import prepare
from pretok_assets.mix.quotas import ALL_SEEN, quotas_of
from pretok_assets.pack.columns import extra_columns
from pretok_assets.pack.numbering import NumberedSplit, explain_refusal, number_rows
from pretok_assets.pack.packing import lay_out
from pretok_assets.planning.copies import copies_of
from pretok_assets.planning.findings import Notice, inspect_input
from pretok_assets.planning.samples import FileHead, take_samples
from pretok_assets.planning.seen import SeenTokens
from pretok_assets.planning.spread import Budget, Spread, inspect_mix, spread
from pretok_assets.recipe import Recipe
from pretok_assets.recipe.model import masked_sources, source_named, validation_sides
from pretok_assets.recipe.sides import sides_of, split_of
from pretok_assets.tokenizer.engines import encoder_for

_DOCUMENTS_PACKED = 50_000
_PROVENANCE_BYTES_PER_SPAN = 45


@dataclass(frozen=True)
class Token:
    id: int
    text: str


@dataclass(frozen=True)
class Estimate:
    sample_bytes: int
    documents: int
    tokens: int
    """The tokens that go into packing: sampled and repeated, with BOS and EOS."""
    lost_share: float
    padding_share: float
    rows: dict[str, int]
    files: dict[str, int]
    dataset_bytes: int
    stage_bytes: int
    shares: dict[str, float]
    tokens_under_loss: dict[str, int]
    """Each source's in train, if any source has `loss: assistant`."""
    mix: dict[str, Budget]
    continue_from: dict[str, SeenTokens]
    eos: Token | None
    bos: Token | None
    pad: Token | None
    engine: str
    """The name of the engine that will encode the text."""
    warnings: list[str]
    would_stop: bool


def estimate(recipe: Recipe, options: RunOptions) -> Estimate:
    listing = sources.list_sources(recipe)
    context = prepare(recipe, options)
    tokenizer, width = context.reference(), context.vocabulary.width
    heads = list(take_samples(context, listing.files))
    samples = [*heads, *copies_of(recipe, heads)]
    expected = spread(recipe, samples, context.earlier)
    weights = expected.copies
    tokens = weights * np.array([[sample.lengths.sum()] for sample in samples])
    documents = round(weights.sum(axis=1) @ [len(sample.lengths) for sample in samples])
    total, length = round(tokens.sum()), recipe.pack.length
    by_side, lost, padding = tokens.sum(axis=0), 0.0, 0.0
    if recipe.pack.pads:
        if total:
            lost, padding = _packing_shares(context, samples, weights.sum(axis=1), documents)
        packed = by_side * (1 - lost) / (1 - padding) / length
        counts = np.maximum(packed, by_side >= 1)  # with padding, even one token makes a row
    else:  # one tail for each side, and none for a phase
        counts = packed = np.floor(by_side / length + 1e-6)
        lost = max(0.0, 1 - packed.sum() * length / max(total, 1))
    rows = {side: round(count) for side, count in zip(sides_of(recipe), counts, strict=True)}
    if not recipe.pack.pads:
        rows |= {side: sum(quota.values()) // length for side, quota in quotas_of(recipe)}

    findings = [
        *inspect_input(context, listing, heads),
        *inspect_mix(recipe, listing, expected),
    ]
    findings += [
        Notice(f"{name} is too small for a validation set, and will have none.")
        for name, side in validation_sides(recipe).items()
        if name in expected.small and not rows[side]
    ]
    files: dict[str, int] = {}
    try:
        splits = _split(recipe, rows, documents, expected.small)
        rows = {split.name: split.edges[-1] for split in splits}
        files = {split.name: len(split.edges) - 1 for split in splits}
    except PretokError as error:
        findings.append(Notice(f"By this estimate the build would stop: {error}", stops=True))
        if any(s.filtered and s.weight > 1 for s in samples):
            caveat = (
                "But `where` may keep far more further on in the files, as when they are sorted."
            )
            findings[-1] = Notice(f"{findings[-1].message}\n{caveat}")

    by_sample = tokens.sum(axis=1)
    parquet = by_sample @ [s.parquet_bytes_per_token for s in samples] * (1 - lost)
    parquet *= 1 + ("labels" in extra_columns(recipe))
    parquet += (documents + packed.sum()) * _PROVENANCE_BYTES_PER_SPAN
    blocks = sum(
        s.weight
        * min(keys.rate(recipe.sample, s.source), 1)
        * s.text_bytes
        * s.block_bytes_per_byte
        for s in samples
    )
    volume = Volume(blocks, expected.encoded * width, packed.sum() * length * width)
    shares = dict.fromkeys((source.name for source in recipe.sources), 0.0)
    kept = weights.sum(axis=1) * expected.usable
    for sample, amount in zip(samples, kept.tolist(), strict=True):
        shares[sample.source.name] += amount / (kept.sum() or 1)
    eos, bos, pad = (
        None if id_ is None else Token(id_, tokenizer.decode([id_]))
        for id_ in (context.vocabulary.eos_id, context.vocabulary.bos_id, context.vocabulary.pad_id)
    )
    return Estimate(
        sample_bytes=sum(sample.text_bytes for sample in samples),
        documents=documents,
        tokens=total,
        lost_share=lost,
        padding_share=padding,
        rows=rows,
        files=files,
        dataset_bytes=round(parquet * sum(rows.values()) / max(packed.sum(), 1)),
        stage_bytes=round(sum(getattr(volume, s.stores) for s in context.graph if s.stores)),
        shares=shares,
        tokens_under_loss=_tokens_under_loss(recipe, samples, expected),
        mix=expected.budgets,
        continue_from=expected.seen,
        eos=eos,
        bos=bos,
        pad=pad,
        engine=encoder_for(tokenizer).engine,
        warnings=[finding.message for finding in findings],
        would_stop=any(finding.stops for finding in findings),
    )


def _tokens_under_loss(recipe: Recipe, samples: list[FileHead], expected: Spread) -> dict[str, int]:
    found = dict.fromkeys((source.name for source in recipe.sources), 0)
    in_train = expected.copies @ [split_of(side) == "train" for side in sides_of(recipe)]
    for sample, tokens in zip(samples, in_train * expected.usable, strict=True):
        found[sample.source.name] += round(tokens * sample.loss_share)
    return found if masked_sources(recipe) else {}


def _split(
    recipe: Recipe, rows: dict[str, int], documents: int, small: set[str]
) -> list[NumberedSplit]:
    if not (recipe.mix or rows["train"]):
        if recipe.continue_from:
            raise PretokError(ALL_SEEN)
        raise PretokError(f"That is too few tokens for one row of {recipe.pack.length:,}.")
    if recipe.split.test_fraction and recipe.split.by == "document" and not rows["test"]:
        raise PretokError("The test split gets no row. Raise `split.test_fraction`, or add text.")
    for name, side in validation_sides(recipe).items():
        if not (rows[side] or name in small):
            remedies = [
                "Raise `split.validation_documents`"
                if source_named(recipe, name).role == "train"
                else f"Give {name} more text"
            ]
            remedies += ["use `pack.mode: best_fit`"] * (not recipe.pack.pads)
            raise PretokError(f"{side} gets no row. {', or '.join(remedies)}.")
    if refusal := explain_refusal(recipe, rows, documents):
        raise PretokError(refusal)
    return number_rows(recipe.split, recipe.output, rows)


def _packing_shares(
    context: Context, samples: list[FileHead], weights: NDArray[np.float64], count: int
) -> tuple[float, float]:
    """The share of tokens lost, and the share of the rows that is padding, in a mode that pads."""
    recipe, geometry = context.recipe, context.sizes.geometry
    length = recipe.pack.length
    # Pack a miniature corpus, in which each sampled document is as common as it will be.
    reach = np.cumsum(np.repeat(weights, [len(sample.lengths) for sample in samples]))
    size = max(1, min(count, _DOCUMENTS_PACKED))
    steps = np.argsort(keys.draw(recipe.seed, "plan", np.arange(size, dtype=np.uint64))) + 0.5
    lengths = np.concatenate([s.lengths for s in samples])[
        reach.searchsorted(steps * reach[-1] / size)
    ]
    layout = lay_out(lengths, recipe.pack, geometry.window_documents)
    padding = 1 - layout.length.sum() / (layout.rows * length)
    return float(layout.lost.sum() / lengths.sum()), float(padding)
