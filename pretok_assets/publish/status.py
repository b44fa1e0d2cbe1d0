"""What a store holds for a recipe and its sources as they are now. Nothing is run or written."""

from dataclasses import dataclass

from pretok_assets.checking.results import Result
from pretok_assets.checking.verdicts import stored_results
from pretok_assets.dataset.seal import Seal, current_seal, is_intact, last_seal, origin
from pretok_assets.engine.context import Context
from pretok_assets.engine.state import State, corpus_record, list_corpus, pinned_corpus, read_state
from pretok_assets.publish.publication import Publication
from pretok_assets.publish.release import publication_of
from pretok_assets.store.manifests import STAGES
from pretok_assets.store.records import load_record, save_record

FAILURE = f"{STAGES}/dataset/failure.json"


@dataclass(frozen=True)
class Status:
    state: State
    """The state for the source files as they are now, and not as the last run listed them."""
    is_pinned: bool
    """Whether the source files are still those that the last run listed."""
    is_cleaned: bool
    """Whether the dataset is current although its stages were removed."""
    results: list[Result]
    """The checks' results, from stored verdicts alone."""
    seal: Seal | None
    """The dataset's seal, or `None` if there is no current one."""
    publication: Publication | None
    """The release of that sealed dataset, if there was one."""
    failure_reason: str | None
    """Why a run would fail as the last one did."""

    @property
    def blocker(self) -> Result | None:
        """The first blocking check that failed on the data as it is now."""
        return next((result for result in self.results if result.blocks), None)

    def results_of(self, asset: str) -> list[Result]:
        return [result for result in self.results if result.check.asset == asset]


def read_status(context: Context) -> Status:
    pinned = pinned_corpus(context)
    state = read_state(context, corpus := list_corpus(context, pinned))
    is_pinned = pinned is not None and not pinned.changes(corpus)
    results = [result for stage in state.stages for result in stored_results(state, stage)]
    seal = last_seal(context.store)
    is_listed = pinned or context.store.read_if_present(corpus_record(context)) is not None
    is_cleaned = bool(
        not is_listed and seal and seal.origin == origin(state) and is_intact(context.store, seal)
    )
    if not is_cleaned:
        is_checked = is_pinned and not any(result.is_pending for result in results)
        seal = current_seal(state, results) if is_checked else None
    failure_reason = _failure_reason(state, results) if is_pinned else None
    publication = publication_of(context, seal) if seal else None
    return Status(state, is_pinned, is_cleaned, results, seal, publication, failure_reason)


def record_failure(state: State, message: str) -> None:
    """Remember that these sources are at fault, so that the schedule waits for a change."""
    save_record(state.context.store, FAILURE, {origin(state): message})


def _failure_reason(state: State, results: list[Result]) -> str | None:
    for result in results:
        if result.blocks:
            return f"The check {result.check.name} of {result.check.asset} failed"
    if not (stage := state.first_missing()):
        return None
    failures = load_record(state.context.store, FAILURE, dict[str, str]) or {}
    reason = state[stage].refusal or failures.get(origin(state))
    return reason and f"The last run failed ({reason.splitlines()[0].rstrip('.')})"
