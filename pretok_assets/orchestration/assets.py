"""The assets, which follow from the graph. Each body does its own work and reports its counts."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import dagster as dg

from pretok_assets.checking.verdicts import require_passed, require_upstream_checks, run_checks
from pretok_assets.dataset.seal import seal_dataset
from pretok_assets.engine.session import Session
from pretok_assets.errors import InputError, PretokError
from pretok_assets.orchestration import evaluations, metadata
from pretok_assets.orchestration.columns import column_schema
from pretok_assets.orchestration.empty_shards import unrecorded_shards
from pretok_assets.orchestration.failures import explained
from pretok_assets.orchestration.mirror import evaluations_of
from pretok_assets.orchestration.pipeline import DATASET, RELEASE, Pipeline
from pretok_assets.publish.release import release_dataset
from pretok_assets.publish.status import FAILURE, read_status, record_failure

Events = Iterator[dg.MaterializeResult[Any] | dg.AssetCheckResult]

_DESCRIPTIONS = {
    DATASET: "The card, manifest and report, written only once every blocking check passed. "
    "Under Checks, `ready_to_train` gives its warnings, or names the check that blocks it.",
    RELEASE: "The dataset on the Hugging Face Hub, as one tagged commit.",
}


@dataclass(frozen=True)
class _Step:
    asset: str
    context: dg.AssetExecutionContext
    session: Session
    pipeline: Pipeline
    is_command_run: bool
    """Whether a pretok command runs the step, and so every asset and shard, in this process."""

    def shards(self) -> list[int]:
        if self.is_command_run:
            return list(range(self.pipeline.recipe.shards))
        if not (self.context.has_partition_key or self.context.has_partition_key_range):
            last = self.pipeline.recipe.shards - 1
            raise PretokError(f"Choose the shards to run. `--partition-range 0...{last}` is all.")
        return [int(key) for key in self.context.partition_keys]

    def is_pinned_here(self) -> bool:
        """Whether this run listed the sources.

        If so, a file that was added since then can wait for the next run.
        """
        pinned = self.context.instance.get_latest_materialization_event(self.pipeline.keys[0])
        return pinned is not None and pinned.run_id == self.context.run.run_id

    def unrecorded_shards(self) -> set[int]:
        if not self.is_command_run:
            return set()
        stage = self.session.state[self.asset]
        return unrecorded_shards(self.context.instance, self.pipeline, self.asset, stage)

    def made_shard(self, shard: int, report: metadata.Report, counts: metadata.Metadata) -> None:
        """Record a shard. Dagster emits the event itself for a partition that the run names."""
        if str(shard) in self.context.partition_keys:
            self.context.add_asset_metadata(counts, partition_key=str(shard))
            return
        key, shown = self.pipeline.key(self.asset), report.metadata | counts
        tags = {metadata.DATA_VERSION: report.version, self.pipeline.store_tag: ""}
        self.context.log_event(
            dg.AssetMaterialization(key, metadata=shown, partition=str(shard), tags=tags)
        )

    def made(self, report: metadata.Report, found: evaluations.Evaluations | None = None) -> Events:
        version, tags = dg.DataVersion(report.version), {self.pipeline.store_tag: ""}
        yield dg.MaterializeResult(metadata=report.metadata, data_version=version, tags=tags)
        yield from self.checked(evaluations.of_checks(None, ()) | (found or {}))

    def checked(self, found: evaluations.Evaluations) -> Events:
        """A check that does not apply or waits for a shard gets no result, and shows as skipped."""
        key, selected = self.pipeline.key(self.asset), self.selected_checks()
        for name in (name for name in found if name in selected):
            yield dg.AssetCheckResult(asset_key=key, check_name=name, **found[name])

    def selected_checks(self) -> set[str]:
        return {key.name for key in self.context.selected_asset_check_keys}


def _root(step: _Step) -> Events:
    session = step.session
    session.context.store.remove([FAILURE])
    if session.listing_fault:
        raise session.listing_fault
    pinned = session.state.corpus if session.has_listed_sources else None  # as a command has
    yield from step.made(metadata.of_corpus(pinned or session.pin_corpus()))


def _stage(step: _Step) -> Events:
    session, shards = step.session, step.shards()
    if not session.has_listed_sources:
        session.list_sources_again(may_grow=step.is_pinned_here())
    require_upstream_checks(session, step.asset, shards)
    made = session.make(step.asset, shards)
    state, results = session.state[step.asset], run_checks(session, step.asset)
    if step.is_command_run and not any(result.blocks for result in results):
        session.passed.add(step.asset)
        session.begin_ready()  # so that the workers are busy while Dagster records this step
    report, needless = metadata.of_stage(state, results), step.unrecorded_shards()
    for shard in (shard for shard in shards if shard not in needless):
        step.made_shard(shard, report, metadata.of_shard(shard, state, results, made[shard]))
    missing = session.state.missing(step.asset)
    problem = evaluations.stale_shards(missing, step.pipeline.what_to_press()) if missing else None
    yield from step.made(report, evaluations.of_checks(problem, results))
    require_passed(results)


def _dataset(step: _Step) -> Events:
    seal = seal_dataset(
        step.session, may_grow=step.session.has_listed_sources or step.is_pinned_here()
    )
    verdict = evaluations.of_seal(step.session.context, seal)
    yield from step.made(metadata.of_dataset(step.session.state, seal), verdict)


def _release(step: _Step) -> Events:
    publication = release_dataset(step.session, step.pipeline.options)
    yield from step.made(metadata.of_release(publication))


def _checks_alone(step: _Step) -> Events:
    """Run only an asset's checks, as the Execute button in Dagster does. Nothing is made."""
    session = step.session
    results = run_checks(session, step.asset) if step.asset in session.state.stages else []
    status = read_status(session.context)
    yield from step.checked(evaluations_of(step.pipeline, status, step.asset, results))
    require_passed([result for result in results if result.check.name in step.selected_checks()])


def define_assets(pipeline: Pipeline, *, is_command_run: bool) -> list[dg.AssetsDefinition]:
    # Dagster warns that `backfill_policy` is in beta.
    with warnings.catch_warnings(action="ignore", category=dg.BetaWarning):
        return [_define(pipeline, name, is_command_run) for name in pipeline.assets]


def _define(pipeline: Pipeline, name: str, is_command_run: bool) -> dg.AssetsDefinition:
    key, graph = pipeline.key(name), pipeline.graph
    stage = graph.stages.get(name)
    bodies = {graph.root.name: _root, DATASET: _dataset, RELEASE: _release}
    deps = []
    for parent in pipeline.parents(name):
        is_whole = stage and parent in graph.stages and parent not in stage.same_shard_inputs
        mapping = dg.AllPartitionMapping() if is_whole else None
        deps.append(dg.AssetDep(pipeline.key(parent), partition_mapping=mapping))
    checks = [
        dg.AssetCheckSpec(check, asset=key, description=description, blocking=blocking)
        for check, (description, blocking) in pipeline.checks_of(name).items()
    ]

    spec = dg.AssetSpec(
        key,
        description=_DESCRIPTIONS.get(name) or (stage or graph.root).description,
        deps=deps,
        code_version=pipeline.code_version(name),
        partitions_def=pipeline.partitions if stage else None,
        group_name=pipeline.group,
        metadata={"dagster/column_schema": column_schema(pipeline.recipe, graph, name)},
    )

    @dg.multi_asset(
        name="__".join(key.path),
        specs=[spec],
        can_subset=True,  # so that a check can be run alone, or be skipped
        backfill_policy=dg.BackfillPolicy.single_run(),
        required_resource_keys={pipeline.resource_key},
        check_specs=checks,
    )
    def compute(context: dg.AssetExecutionContext) -> Events:
        session: Session = getattr(context.resources, pipeline.resource_key)
        body = bodies.get(name, _stage) if context.selected_asset_keys else _checks_alone
        with explained():
            try:
                yield from body(_Step(name, context, session, pipeline, is_command_run))
            except InputError as error:
                record_failure(session.state, str(error))
                raise

    return compute
