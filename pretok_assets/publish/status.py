"""What a store holds for a recipe and its sources as they are now. Nothing is run or written."""

from dataclasses import dataclass, replace

from pretok_assets import sources
from pretok_assets.publish.release import is_released
from pretok_assets.publish.seal import Seal, current_seal
from pretok_assets.quality.results import Result
from pretok_assets.quality.verdicts import judge
from pretok_assets.recipe import Recipe
from pretok_assets.stages import raw_corpus
from pretok_assets.stages.session import Placement, inspect_store
from pretok_assets.stages.survey import SHARDED, Survey
from pretok_assets.store.files import Store


@dataclass(frozen=True)
class Status:
    folder: Store
    survey: Survey
    """Of the sources as they are now, not as `raw_corpus` pinned them."""
    is_pinned: bool
    """Whether those are the same."""
    results: list[Result]
    """From stored verdicts alone."""
    seal: Seal | None
    """Only if it is current."""
    is_released: bool

    @property
    def failed(self) -> list[Result]:
        """Blocking checks that failed on data that has not changed since."""
        return [r for r in self.results if self.is_pinned and r.blocks]

    def results_of(self, asset: str) -> list[Result]:
        return [result for result in self.results if result.check.asset == asset]

    def is_current(self, asset: str) -> bool:
        if asset in SHARDED:
            return not self.survey.missing(asset)
        return {
            "raw_corpus": self.is_pinned,
            "dataset": self.seal is not None,
            "hub_release": self.is_released,
        }[asset]


def read_status(recipe: Recipe, placement: Placement) -> Status:
    session = inspect_store(recipe, placement)
    pinned, listing = session.survey.corpus, sources.list_sources(recipe)
    corpus = raw_corpus.divide(session.context, listing, None)
    session = replace(session, survey=Survey(session.context, may_write=False, corpus=corpus))
    is_pinned = pinned is not None and not raw_corpus.changes(pinned, listing)
    results = [result for stage in SHARDED for result in judge(session, stage, run_missing=False)]
    is_judged = is_pinned and not any(result.unchecked for result in results)
    seal = current_seal(session, results) if is_judged else None
    released = seal is not None and is_released(session, seal)
    return Status(session.folder, session.survey, is_pinned, results, seal, released)
