"""The sides of a recipe. Each is packed and shuffled alone, and so shares no row with another.

Every side is a split of the dataset, except that the phases of a mix make up `train` together.
"""

import re
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pretok_assets.recipe.model import Recipe

PLAIN_SIDES = ("train", "test")
PHASE, VALIDATION = "phase_", "validation_"


def validation_sides(recipe: "Recipe") -> dict[str, str]:
    """By source. `datasets` allows a split's name only these characters."""
    return {
        source.name: VALIDATION + re.sub(r"[^A-Za-z0-9_]", "_", source.name)
        for source in recipe.sources
        if source.role == "validation" or recipe.split.validation_documents
    }


def sides_of(recipe: "Recipe") -> tuple[str, ...]:
    """In the order of the dataset. `test` may be empty."""
    phases = [PHASE + phase.name for phase in recipe.mix]
    return (*(phases or ["train"]), "test", *validation_sides(recipe).values())


def split_of(side: str) -> str:
    return "train" if side.startswith(PHASE) else side


def splits_of(recipe: "Recipe") -> list[str]:
    return list(dict.fromkeys(map(split_of, sides_of(recipe))))


def is_mixed(recipe: "Recipe") -> bool:
    """Whether a document's fate depends on other documents, and not on its own hash alone."""
    drops = recipe.sample.near_dedup or recipe.decontaminate
    return bool(drops) or sides_of(recipe) != PLAIN_SIDES
