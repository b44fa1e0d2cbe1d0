"""Save a command the time of recording empty shards in Dagster.

Dagster stores events for each partition of a run, at about 7 ms each. With a thousand shards that
is most of a small build's time. So if there are many shards, a command's run names only the last,
and each step records the others that matter. The sensor later reports the rest, like anything else
that is current but shows as missing. A run that Dagster launches names every shard, because a
backfill waits for each.
"""

import dagster as dg

from pretok_assets.engine.state import StageState
from pretok_assets.orchestration.metadata import DATA_VERSION
from pretok_assets.orchestration.pipeline import Pipeline

_NAMED_AT_MOST, _RECORDED_ANYWAY = 16, 32


def tags_of_command(pipeline: Pipeline) -> dict[str, str]:
    """The tags for the partitions that a command's run names. It still makes every shard."""
    shards = pipeline.recipe.shards
    return pipeline.all_shards(first=0 if shards <= _NAMED_AT_MOST else shards - 1)


def unrecorded_shards(
    instance: dg.DagsterInstance, pipeline: Pipeline, asset: str, stage: StageState
) -> set[int]:
    """The empty shards that need no event, because Dagster shows nothing outdated for them.

    The last shard is always recorded, so that the stage has at least one event.
    """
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
