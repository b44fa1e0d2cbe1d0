"""Run the checks, and store each finding under a fingerprint of the data and of the check.

A stored verdict is therefore always about the bytes that are there now, and a changed threshold
reruns one check and no stage. A recipe's own check may read any file, so each session reruns it.
Dagster's blocking checks stop only the run that they are in, so every stage calls
`require_upstream_checks`.
"""

import glob
import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from pretok_assets.checking.database import bound
from pretok_assets.checking.dividing import Divider
from pretok_assets.checking.examine import add_up, examine
from pretok_assets.checking.results import Result, name_shards
from pretok_assets.checking.selection import Selection, select_all, select_shards
from pretok_assets.engine.check import Check, Finding, Query
from pretok_assets.engine.commands import listing_command
from pretok_assets.engine.context import Context
from pretok_assets.engine.pool import Task
from pretok_assets.engine.session import Session
from pretok_assets.engine.software import software
from pretok_assets.engine.state import State
from pretok_assets.engine.stopping import WorkersError
from pretok_assets.errors import PretokError
from pretok_assets.store.files import DamagedFileError, Store
from pretok_assets.store.manifests import STAGES
from pretok_assets.store.records import fingerprint, load_record, save_record

Findings = dict[str, Finding]
"""Keyed by the fingerprint of the check."""
_Tasks = list[Task[Findings]]
_Runner = Callable[[_Tasks], list[Findings]]
RUN_FIRST = "Materialize that first, or run `pretok build`."
_QUOTED_FILE = re.compile(r"""(?<=['"])[^'"\n]*\.[\w*]+(?=['"])""")


@dataclass(frozen=True)
class CheckRun:
    """Some checks by their fingerprints, and the part of the store that they examine."""

    fingerprint: str
    checks: dict[str, Check]
    selection: Selection

    @property
    def name(self) -> str:
        return f"{STAGES}/checks/{self.fingerprint}.json"

    @property
    def is_across(self) -> bool:
        return all(check.scope == "all" for check in self.checks.values())


def plan_checks(state: State, stage: str) -> Iterator[CheckRun]:
    """One run across the shards once all are current, and one for each shard that has data."""
    context = state.context
    checks = {
        _fingerprint(context, check): check
        for check in context.graph.checks_of(stage, context.recipe)
        if not (check.unless and check.unless(context.vocabulary))
    }
    across = {key: check for key, check in checks.items() if check.scope == "all"}
    within = {key: check for key, check in checks.items() if check.scope == "shard"}
    runs = [(within, selection) for selection in select_shards(state, stage)] if within else []
    if across and not state.missing(stage):
        runs.insert(0, (across, select_all(state, [*context.graph.upstream(stage), stage])))
    for chosen, selection in runs:
        yield CheckRun(
            fingerprint(stage, chosen is across, selection.fingerprint()), chosen, selection
        )


def _fingerprint(context: Context, check: Check) -> str:
    values = bound(check.query, check.parameters(context.vocabulary))
    files = named_files(check.query) if check.is_own else ()
    # A check runs Python and views from all over pretok, so all of the software counts.
    asked = check.name, _queries(check), check.limit, check.values
    return fingerprint(asked, values, files, software())


def _queries(query: Query) -> list[object]:
    return [query.query, *((each.values, _queries(each)) for each in query.summaries)]


def named_files(query: str) -> list[tuple[str, int, int]]:
    """The local files that a query seems to read, so that the schedule notices when they change."""
    patterns = map(os.path.expanduser, _QUOTED_FILE.findall(query))
    paths = sorted({path for pattern in patterns for path in glob.glob(pattern, recursive=True)})
    return [(p, os.stat(p).st_size, os.stat(p).st_ctime_ns) for p in paths if os.path.isfile(p)]


def stored_results(state: State, stage: str) -> list[Result]:
    """Each check's result, from stored verdicts alone."""
    runs = list(plan_checks(state, stage))
    return _results(state, stage, runs, _load(state.context.store, runs))


def run_checks(session: Session, stage: str) -> list[Result]:
    """Each check's result over the current shards. Only what has no verdict yet is run."""
    runs = list(plan_checks(session.state, stage))
    _recall(session, [run for run in runs if run.name not in session.verdicts])
    due = []
    for run in runs:
        found = session.verdicts[run.name]
        if checks := {
            key: check
            for key, check in run.checks.items()
            if key not in found or (check.is_own and run.fingerprint + key not in session.checked)
        }:
            due.append(replace(run, checks=checks))
    for run, found in zip(due, _run(session, f"{stage} checks", due), strict=True):
        session.verdicts[run.name] |= found
        session.checked |= {run.fingerprint + key for key in found}
    return _results(session.state, stage, runs, [session.verdicts[run.name] for run in runs])


def _recall(session: Session, runs: list[CheckRun]) -> None:
    """Load this store's verdicts, and copy any that it lacks from the stores that it reuses."""
    store = session.context.store
    session.verdicts |= zip((run.name for run in runs), _load(store, runs), strict=True)
    for other in session.context.reuse:
        for run, theirs in zip(runs, _load(other, runs), strict=True):
            lacking = run.checks.keys() - (own := session.verdicts[run.name]).keys()
            if taken := {key: found for key, found in theirs.items() if key in lacking}:
                own |= taken
                save_record(store, run.name, own)


def _load(store: Store, runs: list[CheckRun]) -> list[Findings]:
    return list(store.each(lambda run: load_record(store, run.name, Findings) or {}, runs))


def _run(session: Session, label: str, runs: list[CheckRun]) -> list[Findings]:
    """DuckDB does not verify checksums, so each table is hashed when its own shard is checked. A
    check across shards hashes the tables only if it fails, in case a damaged file is the cause."""
    context, run_tasks = session.context, partial(session.run, label)
    across = next((run for run in runs if run.is_across), None)
    of_shards: _Tasks = [
        partial(_check_shard, context, run, session.verdicts[run.name])
        for run in runs
        if not run.is_across
    ]
    if not across:
        return run_tasks(of_shards)
    found = _run_across(session, run_tasks, across, of_shards)
    save_record(context.store, across.name, session.verdicts[across.name] | found[0])
    return found


def _run_across(
    session: Session, run_tasks: _Runner, across: CheckRun, others: _Tasks
) -> list[Findings]:
    """The findings of the run across shards, and then those of the `others`, which run with it."""
    context = session.context
    hashing: _Tasks = [
        partial(examine, context, Selection([shard]), {}, hashes=True)
        for shard in across.selection.shards
    ]
    try:
        divider = Divider(context, across.selection, session.state.scratch, run_tasks)
        tasks = divider.tasks_of(across.checks)
        found = run_tasks([*tasks, *others])
    except (WorkersError, DamagedFileError):
        raise
    except PretokError:
        run_tasks(hashing)
        raise
    total = add_up(found[: len(tasks)])
    if any(check.blocking and total[key].offending for key, check in across.checks.items()):
        run_tasks(hashing)
    return [total, *found[len(tasks) :]]


def _check_shard(context: Context, run: CheckRun, earlier: Findings) -> Findings:
    findings = examine(context, run.selection, run.checks, hashes=True)
    save_record(context.store, run.name, earlier | findings)
    return findings


def _results(
    state: State, stage: str, runs: list[CheckRun], verdicts: list[Findings]
) -> list[Result]:
    context, results = state.context, []
    for check in context.graph.checks_of(stage, context.recipe):
        found = [
            findings.get(key)
            for run, findings in zip(runs, verdicts, strict=True)
            for key, each in run.checks.items()
            if each.name == check.name
        ]
        reason = check.unless(context.vocabulary) if check.unless else None
        findings = [finding for finding in found if finding]
        command = None
        if check.is_own:
            command = listing_command(context.recipe, context.store.url, check.name)
        missing = state.missing(stage)
        results.append(Result(check, findings, missing, None in found, reason, command))
    return results


def require_upstream_checks(
    session: Session, asset: str, shards: Sequence[int] | None = None
) -> list[Result]:
    """Refuse while an input of these shards is missing or stale, or failed a blocking check."""
    graph, state, results = session.context.graph, session.state, []
    if state.corpus is None:
        raise PretokError(f"{asset} cannot run: {graph.root.name} is missing or stale. {RUN_FIRST}")
    upstream = graph.upstream(asset)
    readers = [graph.stages[name] for name in (*upstream, asset) if name in graph.stages]
    whole = {n for each in readers for n in each.inputs if n not in each.same_shard_inputs}
    whole |= {further for name in whole & set(upstream) for further in graph.upstream(name)}
    for stage in upstream:
        if refusal := state[stage].refusal:
            raise PretokError(refusal)
        if missing := state.missing(stage, None if stage in whole else shards):
            raise PretokError(
                f"{asset} cannot run: {stage} is missing or stale in {name_shards(missing)}. "
                + RUN_FIRST
            )
        results += run_checks(session, stage)
        require_passed(results)
    return results


def require_passed(results: Sequence[Result]) -> None:
    if failed := [result for result in results if result.blocks]:
        raise PretokError("\n".join(result.explain() for result in failed))
