"""The recipe: everything that decides what a dataset contains."""

from pretok_assets.recipe.model import Checks, Recipe, Release
from pretok_assets.recipe.source import Source

__all__ = ["Checks", "Recipe", "Release", "Source"]
