"""Tell a live run from a killed one, which Dagster would show as running forever.

A run claims the store by tagging itself with its own id for as long as it holds the store's lock.
If it is killed, the lock is freed but the tag stays. A re-executed run inherits the tag, but has a
new id, so it makes no claim.
"""

import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import dagster as dg

from pretok_assets.orchestration.pipeline import Pipeline
from pretok_assets.store.lock import is_locked

BUSY = "A run is active on this store."
_UNDER_WAY = [
    dg.DagsterRunStatus.STARTING,
    dg.DagsterRunStatus.STARTED,
    dg.DagsterRunStatus.CANCELING,
]
_BACKFILLING = {"REQUESTED", "CANCELING", "FAILING"}
_SECONDS_TO_TAKE_THE_LOCK = 300
_RECENT_BACKFILLS = 50


@contextmanager
def claim(instance: dg.DagsterInstance, pipeline: Pipeline, run_id: str) -> Iterator[None]:
    """Claim the store for a run, and fail the killed runs. The caller must hold the lock."""
    _fail(instance, _claimants(instance, pipeline) - {run_id})
    instance.add_run_tags(run_id, {pipeline.store_tag: run_id})
    try:
        yield
    finally:
        instance.add_run_tags(run_id, {pipeline.store_tag: "released"})


def is_busy(instance: dg.DagsterInstance, pipeline: Pipeline) -> bool:
    """Whether a run is writing to the store, or is about to."""
    claimants = _claimants(instance, pipeline)
    if is_locked(pipeline.store):
        return True
    # A run is dead only if its claim stood both before and after the lock was seen to be free.
    _fail(instance, claimants & _claimants(instance, pipeline))
    return _has_run_coming(instance, pipeline) or _has_backfill(instance, pipeline)


def _claimants(instance: dg.DagsterInstance, pipeline: Pipeline) -> set[str]:
    runs = (r.dagster_run for r in instance.get_run_records(dg.RunsFilter(statuses=_UNDER_WAY)))
    return {run.run_id for run in runs if run.tags.get(pipeline.store_tag) == run.run_id}


def _fail(instance: dg.DagsterInstance, run_ids: Iterable[str]) -> None:
    for run in filter(None, map(instance.get_run_by_id, run_ids)):
        instance.report_run_failed(run, "This run was killed. Its finished work is kept.")


def _has_run_coming(instance: dg.DagsterInstance, pipeline: Pipeline) -> bool:
    """Whether a run is queued, or was launched so recently that it may yet take the lock.

    A run that was killed before it took the lock left no claim, so only its age rules it out.
    """
    since, queued = time.time() - _SECONDS_TO_TAKE_THE_LOCK, dg.DagsterRunStatus.QUEUED
    statuses = [dg.DagsterRunStatus.NOT_STARTED, queued, *_UNDER_WAY]
    coming = (
        record.dagster_run
        for record in instance.get_run_records(dg.RunsFilter(statuses=statuses))
        if record.dagster_run.status == queued or record.update_timestamp.timestamp() > since
    )
    return any(_is_ours(pipeline, run.job_name, run.asset_selection) for run in coming)


def _has_backfill(instance: dg.DagsterInstance, pipeline: Pipeline) -> bool:
    """Whether a backfill of assets or of a job is under way. It holds no lock between its runs."""
    return any(
        backfill.status.name in _BACKFILLING
        and _is_ours(pipeline, backfill.job_name, backfill.asset_selection)
        for backfill in instance.get_backfills(limit=_RECENT_BACKFILLS)
    )


def _is_ours(pipeline: Pipeline, job: str | None, assets: Iterable[dg.AssetKey] | None) -> bool:
    jobs = set(map(pipeline.name, pipeline.jobs))
    return job in jobs or not set(pipeline.keys).isdisjoint(assets or ())
