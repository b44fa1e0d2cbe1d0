"""Make a context and a selection from a dataset folder's manifest, without its store."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from functools import partial
from itertools import accumulate

from pydantic import ValidationError

from pretok_assets.checking.database import connect
from pretok_assets.checking.dividing import Divider
from pretok_assets.checking.selection import SelectedShard, Selection
from pretok_assets.engine.check import Query
from pretok_assets.engine.context import Context
from pretok_assets.errors import PretokError
from pretok_assets.graph import graph_of
from pretok_assets.recipe import Recipe
from pretok_assets.store import prefixes
from pretok_assets.store.dataset import FOLDER, MANIFEST
from pretok_assets.store.fetching import fetch
from pretok_assets.store.files import Store, StoredFile
from pretok_assets.store.ledger import FLOWING, Entry, Ledger
from pretok_assets.store.manifests import Manifest, Table
from pretok_assets.store.sealed import DatasetManifest, RowFile
from pretok_assets.store.shards import Shard
from pretok_assets.store.sizes import Sizes
from pretok_assets.tokenizer.reference import Reference, load_reference
from pretok_assets.tokenizer.resolve import Vocabulary


def recipe_of(manifest: DatasetManifest) -> Recipe:
    try:
        return Recipe.model_validate(manifest.recipe)
    except ValidationError as error:
        problem = error.errors()[0]["msg"]
        raise PretokError(f"{MANIFEST} holds no valid recipe: {problem}.") from None


def context_of(manifest: DatasetManifest, store: Store) -> Context:
    recipe = recipe_of(manifest)
    t = manifest.tokenizer
    vocabulary = Vocabulary(t.sha256, t.vocab_size, t.eos_id, t.bos_id, t.pad_id)
    return Context(recipe, graph_of(recipe), store, vocabulary, Sizes())


def shipped_tokenizer(folder: Store, manifest: DatasetManifest) -> Reference:
    path = manifest.tokenizer_path
    definition = fetch(folder, path) or b""
    if hashlib.sha256(definition).hexdigest() != manifest.tokenizer.sha256:
        raise PretokError(f"{path} is missing or altered.")
    return load_reference(definition)


def row_files(manifest: DatasetManifest) -> Iterator[tuple[RowFile, str, str, int]]:
    """Yield each Parquet file, with its kind, its split and its first `idx`."""
    yield from ((file, "history", "", 0) for file in manifest.history)
    for name, split in manifest.splits.items():
        for kind, files in (("data", split.files), ("provenance", split.provenance)):
            firsts = accumulate((file.rows for file in files), initial=0)
            yield from ((file, kind, name, idx) for file, idx in zip(files, firsts, strict=False))


def select_published(manifest: DatasetManifest, stage: str) -> Selection:
    """Select the published files, for a context whose store is the dataset folder itself."""
    by_shard = defaultdict(list)
    for file, kind, split, first_idx in row_files(manifest):
        stored = StoredFile(file.path, file.size, "sha256", file.sha256)
        table = Table(kind, stored, file.rows, split, first_idx)
        by_shard[file.shard].append(Manifest("", tables=(table,)))
    ledger, entries = manifest.ledger, []
    for quantity in FLOWING:
        of_sources = {name: getattr(source, quantity) for name, source in ledger.sources.items()}
        rest = Counter(getattr(ledger, quantity)) - sum(
            map(Counter, of_sources.values()), Counter()
        )
        for name, counts in {**of_sources, "": rest}.items():
            entries += [Entry(name, "", quantity, *count) for count in counts.items()]
    entries += [Entry("", "", "rows", *count) for count in ledger.rows.items()]
    return Selection(shards_of(stage, by_shard), {FOLDER: Ledger.of(entries)})


def shards_of(stage: str, manifests: Mapping[int, list[Manifest]]) -> list[SelectedShard]:
    return [
        SelectedShard(stage, number, Shard.of(tuple(own)))
        for number, own in sorted(manifests.items())
    ]


def prefixes_to_list(manifest: DatasetManifest) -> dict[str, list[int]]:
    starts = [phase.first_idx for phase in manifest.phases]
    return {
        name: prefixes.listed_prefixes(split.rows, starts if name == "train" else [])
        for name, split in manifest.splits.items()
    }


def hash_prefixes(divider: Divider, wanted: dict[str, list[int]]) -> dict[str, dict[int, str]]:
    parts = divider.selections(Query(divides="provenance"))
    found = divider.run([partial(_hash_part, divider.context, part, wanted) for part in parts])
    return {
        split: {rows: prefixes.add(part[split][rows] for part in found) for rows in lengths}
        for split, lengths in wanted.items()
    }


def _hash_part(
    context: Context, selection: Selection, wanted: dict[str, list[int]]
) -> dict[str, dict[int, str]]:
    query = f"SELECT {', '.join(prefixes.COLUMNS)} FROM _provenance WHERE split = $split"
    with connect(context, selection) as database:
        return {
            split: prefixes.hash_prefixes(database.batches(query, {"split": split}), lengths)
            for split, lengths in wanted.items()
        }
