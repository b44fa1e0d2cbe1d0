"""A recipe, resolved: its graph, its store and its tokenizer."""

import os
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from pretok_assets.engine.stage import Graph
from pretok_assets.recipe import Recipe
from pretok_assets.recipe.model import locate
from pretok_assets.store import dataset
from pretok_assets.store.files import Store, StoredFile
from pretok_assets.store.manifests import STAGES
from pretok_assets.store.sizes import Sizes
from pretok_assets.tokenizer.reference import Reference, load_reference
from pretok_assets.tokenizer.resolve import Vocabulary, resolve_tokenizer


@dataclass(frozen=True)
class RunOptions:
    """Where and how fast a recipe runs. None of it can change the dataset."""

    out: str | os.PathLike[str] | None = None
    workers: int | None = None
    cluster: str | None = None
    sizes: Sizes = field(default_factory=Sizes)

    def store(self, recipe: Recipe) -> Store:
        return Store.at(self.out or locate(recipe, f"builds/{recipe.name}"))


@dataclass(frozen=True)
class Context:
    """What the driver and the checks work from. A stage's tasks never see it."""

    recipe: Recipe
    graph: Graph
    store: Store
    vocabulary: Vocabulary
    sizes: Sizes
    resolved: Reference | None = None

    @classmethod
    def of(cls, recipe: Recipe, graph: Graph, options: RunOptions) -> "Context":
        vocabulary, reference = resolve_tokenizer(recipe)
        return cls(recipe, graph, options.store(recipe), vocabulary, options.sizes, reference)

    def __getstate__(self) -> dict[str, Any]:
        """The tokenizer is large, so a worker fetches it from the store."""
        return vars(self) | {"resolved": None}

    @property
    def folder(self) -> Store:
        """The dataset folder."""
        return self.store.child(dataset.FOLDER)

    def reference(self) -> Reference:
        splits_special = self.recipe.tokenize.special_tokens_in_text == "text"
        file = tokenizer_file(self.vocabulary)
        return self.resolved or stored_reference(self.store, file, splits_special)


def tokenizer_file(vocabulary: Vocabulary) -> StoredFile:
    sha256, extension = vocabulary.sha256, vocabulary.file.rpartition(".")[2]
    return StoredFile(f"{STAGES}/tokenizer/{sha256}.{extension}", 0, "sha256", sha256)


@lru_cache(maxsize=1)
def stored_reference(store: Store, file: StoredFile, split_special: bool) -> Reference:
    return load_reference(store.read_intact(file), split_special=split_special)
