"""What a store holds for a recipe and its sources as they are now. Nothing is run or written."""

from dataclasses import dataclass, replace

from pretok_assets import sources
from pretok_assets.publish.release import is_released
from pretok_assets.publish.seal import current_seal
from pretok_assets.quality.results import Result
from pretok_assets.quality.verdicts import judge
from pretok_assets.stages import raw_corpus
from pretok_assets.stages.session import Session
from pretok_assets.stages.survey import SHARDED, Survey


@dataclass(frozen=True)
class Status:
    session: Session
    """Its survey is of the sources as they are now, not as `raw_corpus` pinned them."""
    current: dict[str, bool]
    """For each asset without shards."""
    failed: list[Result]
    """Blocking checks that failed on data that has not changed since."""


def read_status(session: Session) -> Status:
    context, pinned = session.context, session.survey.corpus
    listing = sources.list_sources(context.recipe)
    corpus = raw_corpus.divide(context, listing, None)
    session = replace(session, survey=Survey(context, may_write=False, corpus=corpus))
    is_pinned = pinned is not None and not raw_corpus.changes(pinned, listing)
    results = [result for stage in SHARDED for result in judge(session, stage, run_missing=False)]
    is_judged = is_pinned and not any(result.unchecked for result in results)
    seal = current_seal(session, results) if is_judged else None
    current = {
        "raw_corpus": is_pinned,
        "dataset": seal is not None,
        "hub_release": seal is not None and is_released(session, seal),
    }
    failed = [result for result in results if is_pinned and result.check.blocking and result.failed]
    return Status(session, current, failed)
