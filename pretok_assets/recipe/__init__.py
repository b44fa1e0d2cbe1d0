"""The recipe: everything that decides what a dataset contains."""

from pretok_assets.recipe.model import Checks, Recipe, Release, Source

__all__ = ["Checks", "Recipe", "Release", "Source"]
