"""A recipe, resolved: its graph, its store and its tokenizer."""

import os
import re
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

from pretok_assets.engine.earlier import Earlier, find_earlier
from pretok_assets.engine.stage import Graph
from pretok_assets.errors import RecipeError
from pretok_assets.io.markers import STORE_MARKER
from pretok_assets.recipe import Recipe
from pretok_assets.recipe.model import NAME, bases_of, codes_of, locate
from pretok_assets.store import dataset
from pretok_assets.store.files import Store, StoredFile
from pretok_assets.store.lock import require_lockable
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
    reuse: tuple[str | os.PathLike[str], ...] = ()
    overwrite_card: bool = False
    """Whether a release may replace a card that was edited on the Hub."""

    def store(self, recipe: Recipe) -> Store:
        store = Store.at(self.out or locate(recipe, f"builds/{recipe.name}"))
        require_lockable(store)
        if not self.out and (base := _stores_of_bases(recipe).get(store)):
            raise RecipeError(
                f"name: {recipe.name} is also the name of {base}, which this recipe extends, so it "
                "would replace that dataset.\nGive this recipe a `name` of its own."
            )
        return store

    def other_stores(self, recipe: Recipe) -> tuple[Store, ...]:
        """The other stores whose finished work may be reused."""
        named = [Store.at(location) for location in self.reuse]
        for store in named:
            if not store.fs.isfile(store.path(STORE_MARKER)):
                raise RecipeError(
                    f"--reuse: {store.url} is not a pretok store. Give the folder that holds "
                    f"`{STAGES}`, which by default is builds/NAME beside its recipe."
                )
        stores = dict.fromkeys([*named, *_stores_of_bases(recipe)])
        return tuple(store for store in stores if store != self.store(recipe))


def _stores_of_bases(recipe: Recipe) -> dict[Store, Path]:
    """The default store of each recipe that this one extends, and that recipe's file."""
    named = (base for base in bases_of(recipe) if re.fullmatch(NAME, str(base.name or "")))
    return {Store.at(base.path.parent / "builds" / str(base.name)): base.path for base in named}


@dataclass(frozen=True)
class Context:
    """What the driver and the checks work from. A stage's tasks never see it."""

    recipe: Recipe
    graph: Graph
    store: Store
    vocabulary: Vocabulary
    sizes: Sizes
    resolved: Reference | None = None
    reuse: tuple[Store, ...] = ()
    earlier: Earlier | None = None

    @classmethod
    def of(cls, recipe: Recipe, graph: Graph, options: RunOptions) -> "Context":
        store, others = options.store(recipe), options.other_stores(recipe)
        for source in recipe.sources:
            codes_of(recipe, source)  # refuse a missing file before the store is touched
        vocabulary, reference = resolve_tokenizer(recipe)
        earlier = find_earlier(recipe, store.child(dataset.FOLDER), vocabulary)
        return cls(recipe, graph, store, vocabulary, options.sizes, reference, others, earlier)

    def __getstate__(self) -> dict[str, Any]:
        """Leave out what is large. A worker loads the tokenizer from the store."""
        return vars(self) | {"resolved": None, "earlier": None}

    @property
    def folder(self) -> Store:
        """The dataset folder."""
        return self.store.child(dataset.FOLDER)

    def reference(self, *, splits_special: bool | None = None) -> Reference:
        """By default it treats a special token in a text as the recipe says."""
        if splits_special is not None:
            return load_reference(self.reference().definition, split_special=splits_special)
        file = tokenizer_file(self.vocabulary)
        return self.resolved or stored_reference(
            self.store, file, self.recipe.tokenize.splits_special
        )


def tokenizer_file(vocabulary: Vocabulary) -> StoredFile:
    sha256, extension = vocabulary.sha256, vocabulary.file.rpartition(".")[2]
    return StoredFile(f"{STAGES}/tokenizer/{sha256}.{extension}", 0, "sha256", sha256)


@lru_cache(maxsize=2)
def stored_reference(store: Store, file: StoredFile, split_special: bool) -> Reference:
    return load_reference(store.read_intact(file), split_special=split_special)
