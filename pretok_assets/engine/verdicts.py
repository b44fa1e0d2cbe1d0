"""Keep each check's finding under a fingerprint of the data and of the check itself.

So a verdict is only ever about the bytes that are there now, and a changed threshold reruns one
check and no stage. A recipe's own check may read anything, so each session runs it afresh.
Dagster's blocking checks guard just their own run: `require_sound` is what guards the others.
"""

import glob
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from pretok_assets.engine.check import Check, Finding
from pretok_assets.engine.context import Context
from pretok_assets.engine.database import bound
from pretok_assets.engine.examine import examine
from pretok_assets.engine.results import Result, name_shards
from pretok_assets.engine.selection import Selection, select_all, select_shards
from pretok_assets.engine.session import Session
from pretok_assets.engine.state import State
from pretok_assets.engine.views import stored_in
from pretok_assets.errors import PretokError
from pretok_assets.store.files import DamagedFileError, Store
from pretok_assets.store.manifests import STAGES
from pretok_assets.store.records import fingerprint, load_record, save_record

Findings = dict[str, Finding]
"""By the fingerprint of the check."""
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


def plan_checks(state: State, stage: str) -> Iterator[CheckRun]:
    """One run across the shards once all are current, and one for each shard that has data."""
    context = state.context
    checks = {
        _fingerprint(context, check): check
        for check in context.graph.stages[stage].checks_of(context.recipe)
        if not (check.unless and check.unless(context.vocabulary))
    }
    across = {key: check for key, check in checks.items() if check.scope == "all"}
    within = {key: check for key, check in checks.items() if check.scope == "shard"}
    runs = [(within, selection) for selection in select_shards(state, stage)] if within else []
    if across and not state.missing(stage):
        runs.insert(0, (across, select_all(state, [*context.graph.upstream(stage), stage])))
    for chosen, selection in runs:
        yield CheckRun(fingerprint(stage, selection.fingerprint()), chosen, selection)


def _fingerprint(context: Context, check: Check) -> str:
    values = bound(check.query, check.parameters(context.vocabulary))
    files = named_files(check.query) if check.is_own else ()
    return fingerprint(check.name, check.query, check.limit, check.values, values, files)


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
    state, context = session.state, session.context
    runs = list(plan_checks(state, stage))
    verdicts, tasks = _load(context.store, runs), {}
    for other in context.reuse:
        for run, own, theirs in zip(runs, verdicts, _load(other, runs), strict=True):
            lacking = run.checks.keys() - own.keys()
            if taken := {key: found for key, found in theirs.items() if key in lacking}:
                own |= taken
                save_record(context.store, run.name, own)
    for number, (run, found) in enumerate(zip(runs, verdicts, strict=True)):
        due = {
            key: check
            for key, check in run.checks.items()
            if key not in found or (check.is_own and run.fingerprint + key not in session.checked)
        }
        if due:
            tasks[number] = partial(
                _run, context, for_worker(state, replace(run, checks=due)), found
            )
    for number, found in zip(tasks, session.run(f"{stage} checks", [*tasks.values()]), strict=True):
        verdicts[number] = found
        session.checked |= {runs[number].fingerprint + key for key in found}
    return _results(state, stage, runs, verdicts)


def _load(store: Store, runs: list[CheckRun]) -> list[Findings]:
    return store.each(lambda run: load_record(store, run.name, Findings) or {}, runs)


def _results(
    state: State, stage: str, runs: list[CheckRun], verdicts: list[Findings]
) -> list[Result]:
    context, results = state.context, []
    for check in context.graph.stages[stage].checks_of(context.recipe):
        found = [
            findings.get(key)
            for run, findings in zip(runs, verdicts, strict=True)
            for key, each in run.checks.items()
            if each.name == check.name
        ]
        reason = check.unless(context.vocabulary) if check.unless else None
        findings = [finding for finding in found if finding]
        results.append(Result(check, findings, state.missing(stage), None in found, reason))
    return results


def for_worker(state: State, run: CheckRun) -> CheckRun:
    """A run across shards, with only what its checks read: a corpus may have a million files."""
    checks, names = dict(run.checks), set[str]()
    for key, check in run.checks.items():
        if check.scope == "shard":
            return run
        names |= stored_in(state.context.graph, check) | set(check.evidence_reads)
        if check.choose and check.evidence:
            stage = state[check.asset]
            made = ((u, stage.done[f]) for units in stage.units.values() for f, u in units.items())
            checks[key] = replace(
                check, evidence=partial(check.evidence, chosen=check.choose(made))
            )
    return replace(run, checks=checks, selection=run.selection.narrowed(names))


def _run(context: Context, run: CheckRun, earlier: Findings) -> Findings:
    """DuckDB reads tables unchecked, so each is hashed when its own shard is checked. Across
    shards they are hashed only before a failure is believed."""
    if run.selection.only is None:
        _require_intact(context, run.selection)
    try:
        findings = examine(context, run.selection, run.checks)
    except PretokError:
        _require_intact(context, run.selection)
        raise
    if any(check.blocking and findings[key].offending for key, check in run.checks.items()):
        _require_intact(context, run.selection)
    save_record(context.store, run.name, earlier | findings)
    return earlier | findings


def _require_intact(context: Context, selection: Selection) -> None:
    for _, table in selection.all_tables():
        if not context.store.is_intact(table.file):
            raise DamagedFileError(table.file.path)


def require_sound(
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
