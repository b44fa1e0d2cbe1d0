"""The asset graph. Each body calls one stage and reports its counts."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import dagster as dg

from pretok_assets.errors import PretokError, explaining_os_errors
from pretok_assets.orchestration import metadata
from pretok_assets.orchestration.pipeline import Pipeline
from pretok_assets.publish.release import release_dataset
from pretok_assets.publish.seal import seal_dataset
from pretok_assets.quality.checks import checks_of
from pretok_assets.quality.text import printable
from pretok_assets.quality.verdicts import judge, require_sound
from pretok_assets.stages.session import Session
from pretok_assets.stages.survey import READS_ALL_SHARDS, SHARDED
from pretok_assets.store.dataset import read_manifest

Events = Iterator[dg.MaterializeResult[Any] | dg.AssetCheckResult]
Body = Callable[[dg.AssetExecutionContext, Session], Events]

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


def _raw_corpus(context: dg.AssetExecutionContext, session: Session) -> Events:
    corpus = session.pin_corpus()
    yield dg.MaterializeResult(metadata=metadata.of_corpus(corpus))


def _sharded_stage(context: dg.AssetExecutionContext, session: Session) -> Events:
    stage, shards = context.asset_key.path[-1], [int(key) for key in context.partition_keys]
    require_sound(session, stage, shards)
    worked = session.make(stage, shards)
    results = judge(session, stage)
    current = session.survey[stage].current
    for shard in shards:
        counts = metadata.of_shard(current[shard]) | {"reused": shard not in worked}
        context.add_asset_metadata(counts, partition_key=str(shard))
    yield dg.MaterializeResult(metadata=metadata.of_stage(results))
    yield from map(metadata.check_result, results)


def _dataset(context: dg.AssetExecutionContext, session: Session) -> Events:
    seal = seal_dataset(session)
    described = metadata.of_dataset(session.folder, read_manifest(session.folder), seal.figures)
    yield dg.MaterializeResult(metadata=described)


def _hub_release(context: dg.AssetExecutionContext, session: Session) -> Events:
    yield dg.MaterializeResult(metadata=metadata.of_release(release_dataset(session)))


_BODIES: dict[str, Body] = {
    "raw_corpus": _raw_corpus,
    **dict.fromkeys(SHARDED, _sharded_stage),
    "dataset": _dataset,
    "hub_release": _hub_release,
}


def asset_names(pipeline: Pipeline) -> list[str]:
    return [name for name in GRAPH if name != "hub_release" or pipeline.recipe.release]


def define_assets(pipeline: Pipeline) -> list[dg.AssetsDefinition]:
    names = asset_names(pipeline)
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
        metadata=metadata.of_definition(pipeline.recipe, name),
        required_resource_keys={pipeline.resource_key},
        check_specs=[
            dg.AssetCheckSpec(c.name, asset=key, description=c.description, blocking=c.blocking)
            for c in checks
        ],
    )
    def compute(context: dg.AssetExecutionContext) -> Events:
        session: Session = getattr(context.resources, pipeline.resource_key)
        with reported(session):
            yield from _BODIES[name](context, session)

    return compute


@contextmanager
def reported(session: Session) -> Iterator[None]:
    """Keep an error for the caller, and show one that the user can mend without its traceback."""
    try:
        with explaining_os_errors():
            yield
    except Exception as error:
        session.failure = error
        if isinstance(error, PretokError):
            raise dg.Failure(printable(str(error)), allow_retries=False) from None
        raise
