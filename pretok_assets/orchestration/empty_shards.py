"""Spare a command the records of shards that hold nothing.

Dagster stores an event for each partition of a run, at some 7 ms each. With a thousand shards that
is most of a small build's time. The sensor reports these shards, as it does whatever is current and
shows as missing. A run that Dagster launches records them all, since a backfill waits for each.
"""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

import dagster as dg

from pretok_assets.engine.state import StageState
from pretok_assets.orchestration.metadata import DATA_VERSION
from pretok_assets.orchestration.pipeline import Pipeline

_RECORDED_ANYWAY = 32


def needless_shards(
    instance: dg.DagsterInstance, pipeline: Pipeline, asset: str, stage: StageState
) -> set[int]:
    """The empty ones, unless Dagster shows something of them that may no longer be true. The last
    shard is always recorded, so that the stage has an event."""
    key, partitions, final = pipeline.key(asset), pipeline.partitions, pipeline.recipe.shards - 1
    empty = {number for number, shard in stage.current.items() if not shard.manifests} - {final}
    if len(empty) <= _RECORDED_ANYWAY:
        return set()
    event = instance.get_latest_materialization_event(key)
    if not (last := event and event.asset_materialization):
        return empty
    if (last.partition, (last.tags or {}).get(DATA_VERSION)) == (str(final), stage.data_version()):
        return empty
    shown = instance.get_status_by_partition(key, partitions.get_partition_keys(), partitions) or {}
    return {number for number in empty if not shown.get(str(number))}


@contextmanager
def unrecorded(log: logging.Logger, shards: set[int]) -> Iterator[None]:
    """A step's events reach the instance through its logger, and so a filter holds them back."""
    partitions = set(map(str, shards))

    def is_wanted(record: logging.LogRecord) -> bool:
        event = getattr(record, "dagster_event", None)
        return not (event and event.is_step_materialization and event.partition in partitions)

    log.addFilter(is_wanted)
    try:
        yield
    finally:
        log.removeFilter(is_wanted)
