"""The asset graph. Each body calls one stage and reports its counts."""

import warnings
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any

import dagster as dg

from pretok_assets.errors import PretokError
from pretok_assets.orchestration import metadata
from pretok_assets.orchestration.columns import column_schema
from pretok_assets.orchestration.failures import explained
from pretok_assets.orchestration.pipeline import Pipeline
from pretok_assets.orchestration.work import Work
from pretok_assets.publish.release import release_dataset
from pretok_assets.publish.seal import seal_dataset
from pretok_assets.quality.checks import checks_of
from pretok_assets.quality.verdicts import judge, require_sound
from pretok_assets.stages.session import Session
from pretok_assets.stages.survey import READS_ALL_SHARDS, SHARDED

Events = Iterator[dg.MaterializeResult[Any] | dg.AssetCheckResult]
Body = Callable[[dg.AssetExecutionContext, Work], Events]

GRAPH = {
    "raw_corpus": "The pinned list of source files, divided into pieces. No text is copied.",
    "sampled_subset": "The documents that the sample keeps, in compressed blocks.",
    "tokenized": "Each document's token ids, with BOS and EOS, sorted for the document shuffle.",
    "packed": "Rows of equal length, packed from documents shuffled across the whole corpus.",
    "shuffled_shards": "The rows in their final order.",
    "train_test_split": "The published Parquet files of each split, and their provenance.",
    "dataset": "The card, manifest and report, written only once every blocking check passed.",
    "hub_release": "The dataset on the Hugging Face Hub, as one tagged commit.",
}
"""Each asset reads the one before it."""
_NEXT = dict(pairwise(SHARDED))


def _raw_corpus(context: dg.AssetExecutionContext, work: Work) -> Events:
    pinned = work.session.survey.corpus if work.is_command else None
    corpus = pinned or work.session.pin_corpus()
    yield dg.MaterializeResult(metadata=metadata.of_corpus(corpus))


def _sharded_stage(context: dg.AssetExecutionContext, work: Work) -> Events:
    session = work.session
    stage, shards = context.asset_key.path[-1], _chosen_shards(context, session)
    require_sound(session, stage, shards)
    worked = session.make(stage, shards)
    results = judge(session, stage)
    if work.is_command and stage in _NEXT and not any(result.blocks for result in results):
        session.begin(_NEXT[stage])
    for shard in shards:
        counts = metadata.of_shard(shard, session.survey[stage], results)
        counts["reused"] = shard not in worked
        context.add_asset_metadata(counts, partition_key=str(shard))
    yield dg.MaterializeResult()
    for result in results:
        yield dg.AssetCheckResult(check_name=result.check.name, **metadata.of_check(result))


def _chosen_shards(context: dg.AssetExecutionContext, session: Session) -> list[int]:
    if not (context.has_partition_key or context.has_partition_key_range):
        last = session.context.recipe.shards - 1
        raise PretokError(f"Choose the shards to run. `--partition-range 0...{last}` is all.")
    return [int(key) for key in context.partition_keys]


def _dataset(context: dg.AssetExecutionContext, work: Work) -> Events:
    session = work.session
    seal = seal_dataset(session)
    described = metadata.of_dataset(session.folder, seal, judge(session, "tokenized"))
    yield dg.MaterializeResult(metadata=described)


def _hub_release(context: dg.AssetExecutionContext, work: Work) -> Events:
    work.publication = release_dataset(work.session)
    yield dg.MaterializeResult(metadata=metadata.of_release(work.publication))


_BODIES: dict[str, Body] = {
    "raw_corpus": _raw_corpus,
    **dict.fromkeys(SHARDED, _sharded_stage),
    "dataset": _dataset,
    "hub_release": _hub_release,
}


def define_assets(pipeline: Pipeline) -> list[dg.AssetsDefinition]:
    names = pipeline.assets
    with warnings.catch_warnings(action="ignore", category=dg.BetaWarning):  # `backfill_policy`
        return [_define(pipeline, *pair) for pair in zip(names, [None, *names], strict=False)]


def _define(pipeline: Pipeline, name: str, parent: str | None) -> dg.AssetsDefinition:
    key, checks = pipeline.key(name), checks_of(pipeline.recipe, name) if name in SHARDED else []
    mapping = dg.AllPartitionMapping() if name in READS_ALL_SHARDS else None

    @dg.asset(
        key=key,
        description=GRAPH[name],
        deps=[dg.AssetDep(pipeline.key(parent), partition_mapping=mapping)] if parent else [],
        partitions_def=pipeline.partitions if name in SHARDED else None,
        backfill_policy=dg.BackfillPolicy.single_run(),
        group_name=pipeline.group,
        metadata={"dagster/column_schema": column_schema(pipeline.recipe, name)},
        required_resource_keys={pipeline.resource_key},
        check_specs=[
            dg.AssetCheckSpec(c.name, asset=key, description=c.description, blocking=c.blocking)
            for c in checks
        ],
    )
    def compute(context: dg.AssetExecutionContext) -> Events:
        work: Work = getattr(context.resources, pipeline.resource_key)
        with explained(work):
            yield from _BODIES[name](context, work)

    return compute
