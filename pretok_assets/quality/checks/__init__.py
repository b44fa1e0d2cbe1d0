"""Every check, one module per asset. Which ones a recipe has does not depend on its data."""

from pretok_assets.quality.check import Check
from pretok_assets.quality.checks import (
    packed,
    sampled_subset,
    shuffled_shards,
    tokenized,
    train_test_split,
)
from pretok_assets.recipe import Recipe

_MODULES = {
    "sampled_subset": sampled_subset,
    "tokenized": tokenized,
    "packed": packed,
    "shuffled_shards": shuffled_shards,
    "train_test_split": train_test_split,
}


def checks_of(recipe: Recipe, asset: str) -> list[Check]:
    return list(_MODULES[asset].checks(recipe))
