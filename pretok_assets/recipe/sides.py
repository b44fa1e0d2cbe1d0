"""A side is a set of documents that is packed and shuffled on its own, so no row mixes two sides.

Every side is a split of the dataset, except that the phases of a mix make up `train` together.
"""

import re
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pretok_assets.recipe.model import Recipe

PHASE, VALIDATION = "phase_", "validation_"


def validation_sides(recipe: "Recipe") -> dict[str, str]:
    """Map each source that has a validation set to its split, named as `datasets` allows."""
    return {
        source.name: VALIDATION + re.sub(r"[^A-Za-z0-9_]", "_", source.name)
        for source in recipe.sources
        if source.role == "validation" or recipe.split.validation_documents
    }


def sides_of(recipe: "Recipe") -> tuple[str, ...]:
    """The sides, in the dataset's order. `test` is always listed, though it may be empty."""
    phases = [PHASE + phase.name for phase in recipe.mix]
    return (*(phases or ["train"]), "test", *validation_sides(recipe).values())


def split_of(side: str) -> str:
    return "train" if side.startswith(PHASE) else side


def splits_of(recipe: "Recipe") -> list[str]:
    return list(dict.fromkeys(map(split_of, sides_of(recipe))))
