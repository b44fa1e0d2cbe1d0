"""What every task is given, and what a stage is made of."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

from pretok_assets.recipe import Recipe, Source
from pretok_assets.store.files import Store, StoredFile
from pretok_assets.store.manifests import STAGES, Output
from pretok_assets.store.sizes import Sizes
from pretok_assets.tokenizer.engines import Encoder
from pretok_assets.tokenizer.reference import Reference, load_reference
from pretok_assets.tokenizer.resolve import Vocabulary

Notes = tuple[str, ...]


@dataclass(frozen=True)
class Context:
    """Small and picklable: a worker fetches everything large from the store."""

    recipe: Recipe
    store: Store
    vocabulary: Vocabulary
    sizes: Sizes

    @property
    def tokenizer_file(self) -> StoredFile:
        sha256, extension = self.vocabulary.sha256, self.vocabulary.file.rpartition(".")[2]
        return StoredFile(f"{STAGES}/tokenizer/{sha256}.{extension}", 0, "sha256", sha256)

    def source(self, name: str) -> Source:
        return next(source for source in self.recipe.sources if source.name == name)

    def reference(self) -> Reference:
        return _reference(self.store, self.tokenizer_file, self.recipe.tokenize.splits_special)

    def encoder(self) -> Encoder:
        return _encoder(self.reference())


@lru_cache(maxsize=1)
def _reference(store: Store, file: StoredFile, split_special: bool) -> Reference:
    return load_reference(store.read_intact(file), split_special=split_special)


_encoder = lru_cache(maxsize=1)(Encoder)


@dataclass(frozen=True)
class Unit:
    """A piece of a stage that one task makes, and that is reused for as long as it is current."""

    shard: int
    fingerprint: str
    """Hashes the settings that `make` reads and the contents of its inputs."""
    make: Callable[[Context, Output], None]
    weight: int = 0
    """Its size, in any measure that its stage's units share. The heaviest start first, so that
    the last to finish does not keep the other workers waiting."""


def perform(context: Context, stage: str, unit: Unit) -> Notes:
    """Returns only its notes: the rest is read from the store."""
    output = Output(context.store, stage, unit.fingerprint)
    unit.make(context, output)
    return output.save(finished=True).notes
