"""What the steps of a run share with each other, and with a command that started the run."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from pretok_assets.stages.session import Session

if TYPE_CHECKING:
    from pretok_assets.publish.hub import Publication


@dataclass
class Work:
    session: Session
    is_command: bool = False
    """A command has pinned the corpus, and its run covers every stage and shard. So the workers
    can go on to the next stage while Dagster records the last."""
    failure: Exception | None = None
    """What stopped a step, which Dagster does not hand back."""
    publication: "Publication | None" = None
