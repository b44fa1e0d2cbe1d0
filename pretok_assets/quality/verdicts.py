"""Keep each shard's findings under a fingerprint of its data and of the checks themselves.

So a verdict is only ever about the bytes that are there now, and a changed threshold reruns
checks and no stage. Dagster's blocking checks guard just their own run: `require_sound` is what
guards the others.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from pretok_assets.errors import PretokError
from pretok_assets.quality.check import Check, Finding, parameters
from pretok_assets.quality.checks import checks_of
from pretok_assets.quality.database import bound, connect
from pretok_assets.quality.examine import examine
from pretok_assets.quality.results import Result, name_shards
from pretok_assets.quality.scope import Scope
from pretok_assets.stages.context import Context
from pretok_assets.stages.session import Session
from pretok_assets.stages.survey import READS_ALL_SHARDS, SHARDED, before
from pretok_assets.store.files import DamagedFileError
from pretok_assets.store.manifests import STAGES, total
from pretok_assets.store.records import fingerprint, load_record, save_record

Findings = dict[str, Finding]
RUN_FIRST = "Materialize that first, or run `pretok build`."


@dataclass(frozen=True)
class Hearing:
    """Some checks, and the part of the store that they judge."""

    fingerprint: str
    checks: list[Check]
    scope: Scope

    @property
    def name(self) -> str:
        return f"{STAGES}/checks/{self.fingerprint}.json"

    @property
    def is_across(self) -> bool:
        return self.checks[0].scope == "all"

    def narrowed(self) -> "Hearing":
        names = {name for check in self.checks for name in check.reads}
        return replace(self, scope=self.scope.narrowed(names)) if self.is_across else self


def judge(session: Session, stage: str, *, run_missing: bool = True) -> list[Result]:
    """Each check's result over all current shards, from stored verdicts where there are any."""
    context, store, hearings = session.context, session.context.store, plan_hearings(session, stage)
    stored = store.each(lambda hearing: load_record(store, hearing.name, Findings), hearings)
    missing = [hearing for hearing, found in zip(hearings, stored, strict=True) if found is None]
    unchecked = session.survey.missing(stage)
    if run_missing:
        tasks = [partial(_hear, context, hearing.narrowed()) for hearing in missing]
        heard = iter(session.run(f"{stage} checks", tasks))
        stored = [next(heard) if found is None else found for found in stored]
    elif missing:
        unchecked = list(range(context.recipe.shards))
    verdicts = [found for found in stored if found is not None]
    return [
        Result(check, [found[check.name] for found in verdicts if check.name in found], unchecked)
        for check in checks_of(context.recipe, stage)
    ]


def plan_hearings(session: Session, stage: str) -> list[Hearing]:
    context, survey = session.context, session.survey
    checks, current = checks_of(context.recipe, stage), survey[stage].current
    across = [check for check in checks if check.scope == "all"]
    within = [check for check in checks if check.scope == "shard"]
    hearings = []
    if across and not survey.missing(stage):
        hearings.append(_hearing(context, stage, across, whole_scope(session, stage)))

    # Only the first two stages can be current in some shards and unplanned in others.
    owners = survey["sampled_subset" if stage == "tokenized" else stage].units
    share = 1 / max(1, sum(map(bool, owners.values())))
    previous = before(stage)[-1:]
    totals = {
        name: total(survey[name].manifests()) for name in previous if stage in READS_ALL_SHARDS
    }
    sampled = survey["sampled_subset"].current
    for shard, manifests in current.items():
        if manifests:
            seen = {stage: {shard: manifests}}
            if stage == "tokenized":
                seen["sampled_subset"] = {shard: sampled[shard]}
            hearings.append(_hearing(context, stage, within, Scope(seen, totals, share=share)))
    return hearings


def whole_scope(session: Session, stage: str = SHARDED[-1]) -> Scope:
    """The current shards of this stage and of those before it."""
    survey = session.survey
    manifests = {name: survey[name].current for name in (*before(stage), stage)}
    queried = session.context.recipe.checks.sql and stage == SHARDED[-1]
    return Scope(manifests, files=tuple(survey.corpus.files() if survey.corpus and queried else ()))


def _hearing(context: Context, stage: str, checks: list[Check], scope: Scope) -> Hearing:
    values = parameters(context)
    asked = [(c.name, c.query, c.at_least, c.at_most, bound(c.query, values)) for c in checks]
    data = [
        (name, shard, manifest.fingerprint, manifest.ledger, [f.checksum for f in manifest.files()])
        for name, shards in scope.manifests.items()
        for shard, manifests in shards.items()
        for manifest in manifests
    ]
    budget = scope.share if any(check.evidence for check in checks) else None
    return Hearing(fingerprint(stage, asked, data, scope.totals, budget), checks, scope)


def load_tools(context: Context) -> None:
    """What a worker would otherwise load when the first tasks and the first checks reach it."""
    context.encoder()
    with connect(context, Scope({})) as database:
        database.rows("FROM _sources")


def _hear(context: Context, hearing: Hearing) -> Findings:
    """DuckDB reads tables unchecked, so each is hashed in its own shard's hearing. Across shards
    they are hashed only before a failure is believed."""
    if not hearing.is_across:
        _require_intact(context, hearing.scope)
    try:
        findings = examine(context, hearing.scope, hearing.checks)
    except PretokError:
        _require_intact(context, hearing.scope)
        raise
    if any(check.blocking and findings[check.name].offending for check in hearing.checks):
        _require_intact(context, hearing.scope)
    save_record(context.store, hearing.name, findings)
    return findings


def _require_intact(context: Context, scope: Scope) -> None:
    for _, table in scope.all_tables():
        if not context.store.is_intact(table.file):
            raise DamagedFileError(table.file.path)


def require_sound(
    session: Session, asset: str, shards: Sequence[int] | None = None
) -> list[Result]:
    """Refuse while an input of these shards is missing or stale, or failed a blocking check."""
    if session.survey.corpus is None:
        raise PretokError(f"{asset} cannot run: raw_corpus is missing or stale. {RUN_FIRST}")
    results = []
    for stage in before(asset):
        if refusal := session.survey[stage].refusal:
            raise PretokError(refusal)
        if missing := session.survey.missing(stage, shards if asset == "tokenized" else None):
            raise PretokError(
                f"{asset} cannot run: {stage} is missing or stale in {name_shards(missing)}. "
                + RUN_FIRST
            )
        results += judge(session, stage)
        require_passed(results)
    return results


def require_passed(results: Sequence[Result]) -> None:
    if failed := [result for result in results if result.blocks]:
        raise PretokError("\n".join(result.explain() for result in failed))
