"""What a sample shows of the input: what would be left out, and what would stop the build."""

from collections.abc import Iterator
from dataclasses import dataclass

from pretok_assets.engine.context import Context
from pretok_assets.planning.samples import FileHead
from pretok_assets.recipe import Recipe, Source
from pretok_assets.recipe.source import as_sources
from pretok_assets.sources import Listing, read_head, shape_head
from pretok_assets.sources.faults import shown_names
from pretok_assets.sources.fields import named_fields
from pretok_assets.store.sizes import MB


@dataclass(frozen=True)
class Notice:
    message: str
    stops: bool = False


def inspect_input(context: Context, listing: Listing, samples: list[FileHead]) -> Iterator[Notice]:
    yield from map(Notice, listing.warnings())
    for source in context.recipe.sources:
        own = [sample for sample in samples if sample.source.name == source.name]
        yield from _inspect_files(source, own, sum(f.source == source.name for f in listing.files))
        if too_long := sum(sample.too_long for sample in own):
            yield Notice(
                f"{source.name}: about {too_long:,} of the {sum(s.records for s in own):,} "
                "conversations sampled are longer than a row, and would be dropped."
            )
        if not (first := next((sample.problem for sample in own if sample.problem), None)):
            continue
        bad, read = sum(s.bad_records for s in own), sum(s.records for s in own)
        found = f"{source.name}: {bad:,} of the {read:,} records sampled would be skipped"
        if source.on_bad_record == "fail":
            yield Notice(f"The build would stop: {source.name}: {first}", stops=True)
        elif _skips_too_many(context.recipe, own):
            yield Notice(
                f"The build would stop at the check skipped_records: {found}, which is more than "
                f"`checks.max_skipped_share` allows.\nThe first: {first}",
                stops=True,
            )
        else:
            yield Notice(f"{found}.\nThe first: {first}")
    recipe = context.recipe
    unseen = ["exact duplicates"] if recipe.sample.dedup else []
    if any(source.role == "validation" for source in recipe.sources):
        unseen.append("copies of a validation text")
    unseen += [stage.drops.label for stage in context.graph if stage.drops]
    if unseen:
        yield Notice(f"A sample cannot show what will be dropped as: {', '.join(unseen)}.")
    for benchmark in (part for each in recipe.decontaminate for part in as_sources(each)):
        file = next(file for file in listing.lists if file.source == benchmark.name)
        head, _ = read_head(file, benchmark, max_bytes := recipe.sample.max_document_bytes, MB)
        records = shape_head(file, head, benchmark, None, max_bytes, {})
        for line, problem in [(r.line, r.problem) for r in records if r.problem][:1]:
            where = f"{benchmark.name}: {file.name}, line {line}"
            yield Notice(f"The build would stop: {where} {problem.detail}", stops=True)


def _inspect_files(source: Source, samples: list[FileHead], files: int) -> Iterator[Notice]:
    if faults := [sample.fault for sample in samples if sample.fault]:
        yield Notice(
            f"{source.name}: {len(faults):,} of the {len(samples):,} files sampled would be "
            f"skipped.\nThe first: {faults[0]}",
            stops=len(faults) == files,
        )
    if (read := sum(s.records for s in samples)) and read == sum(s.filtered for s in samples):
        yield Notice(f"{source.name}: `where` keeps none of the {read:,} records sampled.")
    seen = dict.fromkeys(name for sample in samples for name in sample.names)
    is_all = len(samples) == files and all(sample.weight == 1 for sample in samples)
    for field in (field for field in named_fields(source) if field not in seen):
        yield Notice(
            f'{source.name}: no record sampled has the field "{field}" (they have: '
            f"{shown_names(seen)}). If no other has it either, the build stops.",
            stops=is_all,
        )


def _skips_too_many(recipe: Recipe, samples: list[FileHead]) -> bool:
    """Whether the check `skipped_records`, which judges each shard alone, is likely to fail."""
    share, allowance = recipe.checks.skipped_limit
    if sum(sample.bad_records for sample in samples) <= allowance:
        return False
    bad = [sample.bad_records * sample.weight for sample in samples]
    read = sum(sample.records * sample.weight for sample in samples)
    in_one_shard = max(*bad, sum(bad) / recipe.shards)
    return in_one_shard > allowance and sum(bad) / read > share
