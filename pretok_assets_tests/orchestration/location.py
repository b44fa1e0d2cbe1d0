"""A recipe's code location and a Dagster instance, driven in this process."""

import dagster as dg

from pretok_assets.engine.context import RunOptions
from pretok_assets.graph import prepare
from pretok_assets.orchestration.location import define
from pretok_assets.orchestration.pipeline import Pipeline
from pretok_assets.publish.status import read_status
from pretok_assets.recipe import Recipe
from pretok_assets.store.manifests import manifest_name
from pretok_assets_tests.toys import words, write_jsonl, write_recipe

QUIET = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}
EVERY_ROW_OFFENDS = {"sql": [{"name": "no_rows", "query": "SELECT 1 AS planted"}]}


def write_corpus(folder, files=6, **settings):
    """Write a recipe whose files are each one piece, and fill every one of two or three shards."""
    for number in range(files):
        write_jsonl(folder / "data" / f"{number}.jsonl", words(12, seed=number, shortest=5))
    return write_recipe(folder, **settings)


def shard_range(first, last):
    return {
        "dagster/asset_partition_range_start": str(first),
        "dagster/asset_partition_range_end": str(last),
    }


def units_made(store, stage):
    """Each manifest of the stage, with the time at which it was written."""
    pattern = manifest_name(stage, "*")
    return {(path.name, path.stat().st_mtime_ns) for path in store.glob(pattern)}


def shown_shards(instance, asset):
    return sorted(map(int, instance.get_materialized_partitions(dg.AssetKey(asset))))


def shown_metadata(instance, asset, shard=None):
    wanted = dg.AssetRecordsFilter(
        dg.AssetKey(asset), asset_partitions=None if shard is None else [str(shard)]
    )
    records = instance.fetch_materializations(wanted, limit=1).records
    return records[0].asset_materialization.metadata if records else None


def shown_check(instance, asset, name):
    key = dg.AssetCheckKey(dg.AssetKey(asset), name)
    record = instance.get_latest_asset_check_evaluation_record(key)
    return record and record.evaluation


def stale_assets(instance, assets):
    checks = {asset: shown_check(instance, asset, "up_to_date") for asset in assets}
    return [asset for asset, check in checks.items() if check and not check.passed]


def shown_version(instance, asset):
    event = instance.get_latest_materialization_event(dg.AssetKey(asset))
    return event.asset_materialization.tags["dagster/data_version"]


def failure_of(instance, run_id):
    failures = instance.all_logs(run_id, of_type=dg.DagsterEventType.STEP_FAILURE)
    return "".join(log.dagster_event.event_specific_data.error.message for log in failures)


def cells(table):
    return [[row.data[column.name] for column in table.schema.columns] for row in table.records]


class Location:
    def __init__(self, recipe, instance, out=None):
        self.recipe, self.instance = recipe, instance
        self.pipeline = Pipeline(Recipe.load(recipe), RunOptions(out, workers=1), path=recipe)
        self.definitions = define(self.pipeline)
        self.store = recipe.parent / "builds" / "toy"

    def run(self, *assets, tags=None, job="build"):
        """Like a launched run, it loads the recipe afresh."""
        pipeline = self.pipeline.reloaded()
        resolved = define(pipeline).resolve_job_def(job)
        return resolved.execute_in_process(
            QUIET,
            self.instance,
            asset_selection=list(map(dg.AssetKey, assets)) or None,
            tags=pipeline.all_shards() if tags is None else tags,
            raise_on_error=False,
        )

    def failure(self, *assets, **options):
        return failure_of(self.instance, self.run(*assets, **options).run_id)

    def status(self):
        return read_status(prepare(self.pipeline.recipe, self.pipeline.options))

    def tick(self):
        """The schedule's request for a run, or its reason to skip."""
        context = dg.build_schedule_context(
            self.instance, repository_def=self.definitions.get_repository_def()
        )
        outcome = self.definitions.resolve_schedule_def("backfill").evaluate_tick(context)
        return outcome.skip_message or outcome.run_requests[0]

    def mirror(self):
        """The sensor's request for a run, or what it reports."""
        context = dg.build_sensor_context(self.instance, definitions=self.definitions)
        outcome = self.definitions.resolve_sensor_def("mirror_store").evaluate_tick(context)
        return outcome.skip_message or outcome.run_requests[0]
