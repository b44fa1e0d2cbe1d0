"""A side is a set of documents that is packed and shuffled on its own, so no row mixes two sides.

Every side is a split of the dataset, except that the phases of a mix make up `train` together.
"""

from pretok_assets.recipe.model import Recipe, validation_sides

PHASE = "phase_"


def sides_of(recipe: Recipe) -> tuple[str, ...]:
    """The sides, in the dataset's order. `test` is always listed, though it may be empty."""
    phases = [PHASE + phase.name for phase in recipe.mix]
    return (*(phases or ["train"]), "test", *validation_sides(recipe).values())


def split_of(side: str) -> str:
    return "train" if side.startswith(PHASE) else side


def splits_of(recipe: Recipe) -> list[str]:
    return list(dict.fromkeys(map(split_of, sides_of(recipe))))
