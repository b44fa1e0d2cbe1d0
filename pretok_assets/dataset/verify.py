"""Prove that a dataset folder's data, provenance, manifest and card agree. No store is needed.

No stored verdict is trusted: every file is hashed and scanned, and the checks are run again. The
manifest is treated as data only. Its SQL is never run, and its paths cannot leave the folder.
"""

import os
import shutil
import tempfile
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import pyarrow as pa
import pyarrow.parquet as pq

from pretok_assets.checking.dividing import Divider
from pretok_assets.checking.examine import examine
from pretok_assets.checking.results import Result
from pretok_assets.checking.selection import Selection
from pretok_assets.checking.verdicts import require_passed
from pretok_assets.dataset.accounts import balances, list_phases
from pretok_assets.dataset.published import context_of, hash_prefixes, row_files, shards_of
from pretok_assets.engine.context import Context
from pretok_assets.engine.pool import Observer, open_pool
from pretok_assets.errors import PretokError
from pretok_assets.mix.allotting import PASS
from pretok_assets.pack.checks.scan import scan
from pretok_assets.pack.columns import dataset_schema, extra_columns
from pretok_assets.recipe import Recipe
from pretok_assets.recipe.sides import PHASE, splits_of
from pretok_assets.store import dataset
from pretok_assets.store.dataset import CARD, MANIFEST
from pretok_assets.store.files import Store
from pretok_assets.store.ledger import Entry, Ledger
from pretok_assets.store.manifests import Manifest, Table, UnitWriter
from pretok_assets.store.paged import Scratch
from pretok_assets.store.pages import WRITER
from pretok_assets.store.ranges import RowReader
from pretok_assets.store.records import fingerprint
from pretok_assets.store.row_groups import ListedFile, list_row_groups
from pretok_assets.store.sealed import (
    DatasetFile,
    DatasetManifest,
    RowFile,
    card_patterns,
    read_manifest,
)


@dataclass(frozen=True)
class Verification:
    files: int
    results: list[Result]
    not_run: list[str]
    """The checks of the build that could not be run again, because they need its store."""


def verify(
    location: str | os.PathLike[str], workers: int | None, observer: Observer
) -> Verification:
    folder, build = dataset.locate(location)
    manifest = read_manifest(folder, build)
    with (
        tempfile.TemporaryDirectory(prefix="pretok-verify-") as scratch,
        open_pool(workers, None, observer) as pool,
    ):
        context = context_of(manifest, Store(scratch))
        recipe, others = context.recipe, [(file, "", "", 0) for file in manifest.other_files]
        _require_consistent(folder, manifest, recipe, with_card=not build)
        items = [*others, *row_files(manifest)]
        tasks = [partial(_inspect, folder, context, *item) for item in items]
        by_shard = defaultdict(list)
        for shard, inspected in pool.run("reading files", tasks):
            by_shard[shard].append(inspected)

        stage = context.graph.last
        checks = {
            check.name: check
            for check in context.graph.checks_of(stage.name, recipe)
            if not check.needs_store
        }
        reasons = {
            name: check.unless and check.unless(context.vocabulary)
            for name, check in checks.items()
        }
        across, within = (
            {
                name: check
                for name, check in checks.items()
                if check.scope == scope and not reasons[name]
            }
            for scope in ("all", "shard")
        )
        shards = shards_of(stage.name, by_shard)
        whole = Selection(shards, {stage.name: _stated_ledger(manifest, recipe)})
        run = partial(pool.run, "checks")
        divider = Divider(context, whole, Scratch(context.sizes), run)
        tasks_within = [partial(examine, context, Selection([shard]), within) for shard in shards]
        verdicts = divider.run([*divider.tasks_of(across), *tasks_within])
        listed = {split: sorted(hashes) for split, hashes in manifest.prefix_hashes.items()}
        prefix_hashes = hash_prefixes(divider, listed)
    results = [
        Result(
            check, [found[name] for found in verdicts if name in found], inapplicable=reasons[name]
        )
        for name, check in checks.items()
    ]
    require_passed(results)
    if prefix_hashes != manifest.prefix_hashes:
        raise PretokError(f"{MANIFEST} has prefix hashes that are not those of its rows.")
    ran = {(check.asset, check.name) for check in checks.values()}
    not_run = [f"{c.asset}/{c.name}" for c in manifest.checks if (c.asset, c.name) not in ran]
    return Verification(len(tasks), results, not_run)


def _inspect(
    folder: Store, context: Context, file: DatasetFile, kind: str, split: str, first_idx: int
) -> tuple[int, Manifest]:
    """Copy a file to the scratch folder once, so that the same bytes are hashed and scanned."""
    scratch, name = context.store, f"{dataset.FOLDER}/{file.path}"
    try:
        with folder.open(file.path) as original, scratch.create(name, "sha256") as copy:
            shutil.copyfileobj(original, copy, 1 << 22)
    except FileNotFoundError:
        raise PretokError(f"{file.path} is missing.") from None
    if (size := copy.stored.size) != file.size:
        how = "cut short" if size < file.size else "altered"
        raise PretokError(f"{file.path} was {how}: it has {size:,} bytes, not {file.size:,}.")
    if copy.stored.checksum != file.sha256:
        raise PretokError(f"{file.path} was altered: its SHA-256 is not the manifest's.")
    stage, recipe = context.graph.last, context.recipe
    writer = UnitWriter(
        scratch, context.sizes, stage.name, fingerprint(file.path), stage.tables, ()
    )
    if not isinstance(file, RowFile):
        return 0, writer.save(finished=True)
    writer.add(Table(kind, copy.stored, file.rows, split, first_idx))
    try:
        found = list_row_groups(partial(scratch.read, name), size)
        if file.row_groups not in ("", found):
            raise PretokError(f"{file.path} does not have the row groups that {MANIFEST} lists.")
        if kind == "data":
            ids = context.vocabulary.eos_id, context.vocabulary.bos_id
            with scratch.open(name) as fetched:
                writer.table(
                    "facts",
                    scan(
                        fetched, split, file.path, extra_columns(recipe), recipe.pack.length, *ids
                    ),
                )
            listed = ListedFile(name, size, file.sha256, file.rows, found)
            if not _reads_alike(scratch, listed, recipe.pack.length):
                raise PretokError(f"{file.path} gives the loader other rows than it gives Arrow.")
            scratch.remove([name])
        elif not pq.read_schema(scratch.path(name)).equals(stage.tables[kind]):
            raise PretokError(f"{file.path} does not have the columns of {kind}.")
    except (pa.ArrowException, OSError) as error:
        raise PretokError(f"{file.path} cannot be read as Parquet: {error}") from None
    return file.shard, writer.save(finished=True)


def _reads_alike(folder: Store, file: ListedFile, length: int) -> bool:
    """The loader finds pages by a table in the footer, which the scan does not use."""
    parquet = pq.ParquetFile(folder.path(file.path))
    if parquet.metadata.created_by != WRITER:
        return True
    reader, first = RowReader(folder, [file]), 0
    for batch in parquet.iter_batches(max(1, 2**20 // length), use_threads=False):
        found = pa.Table.from_batches(reader.read(range(first, first + len(batch))))
        first += len(batch)
        if not found.equals(pa.table(batch)):
            return False
    return True


def _stated_ledger(manifest: DatasetManifest, recipe: Recipe) -> Ledger:
    """The manifest's ledger, in the form in which the checks read a store's."""
    ledger = manifest.ledger
    outside_phases = ledger.rows.get("packed", 0) - sum(phase.rows for phase in manifest.phases)
    entries = [Entry("", "", "rows", "shuffled", outside_phases)]
    for phase in manifest.phases:
        side = PHASE + phase.name
        entries.append(Entry("", side, "rows", "shuffled", phase.rows))
        entries += [
            Entry(n, side, "tokens", "shuffled", s.tokens) for n, s in phase.sources.items()
        ]
    for name, source in ledger.sources.items():
        own = (phase.sources[name] for phase in manifest.phases if name in phase.sources)
        available = next((round(each.tokens / each.epochs) for each in own if each.epochs), 0)
        entries.append(Entry(name, "train", "tokens", "available", available))
        entries.append(Entry(name, "", "tokens", "not_mixed", source.tokens.get("not_mixed", 0)))
        entries.append(Entry(name, "train", "tokens", "masked", source.tokens.get("masked", 0)))
    for name, continued in manifest.continue_from.sources.items() if manifest.continue_from else ():
        passes = enumerate(continued.passes)
        entries += [Entry(name, "", "tokens", f"{PASS}_{n}", tokens) for n, tokens in passes]
    for split in dict.fromkeys([*splits_of(recipe), *manifest.splits]):
        entries.append(Entry("", split, "rows", "written", ledger.rows.get(split, 0)))
        for name, source in ledger.sources.items():
            entries.append(Entry(name, split, "tokens", "written", source.tokens.get(split, 0)))
            documents = source.documents.get(split, 0)
            entries.append(Entry(name, split, "documents", "written", documents))
    return Ledger.of(entries)


def _has_even_phases(manifest: DatasetManifest, recipe: Recipe) -> bool:
    with suppress(ArithmeticError):
        return manifest.phases == list_phases(recipe, _stated_ledger(manifest, recipe))
    return False


def _require_consistent(
    folder: Store, manifest: DatasetManifest, recipe: Recipe, *, with_card: bool
) -> None:
    """`load_dataset` follows the card and its globs, so they must lead to just these files. A build
    that is asked for by name need not be the card's."""
    build, splits = manifest.build, manifest.splits
    tokenizer = manifest.tokenizer_path, manifest.tokenizer.sha256
    expectations = {
        "has no train files": "train" in splits and all(s.files for s in splits.values()),
        "does not list its tokenizer": tokenizer
        in [(file.path, file.sha256) for file in manifest.other_files],
        "disagrees with its recipe about the rows": (manifest.row_length, manifest.columns)
        == (recipe.pack.length, dataset_schema(recipe).names),
        "gives a split more or fewer rows than its files": all(
            split.rows == sum(file.rows for file in split.files) for split in splits.values()
        ),
        "has a ledger that does not balance": balances(recipe, manifest.ledger),
        "has phases whose figures do not follow from their rows and tokens": _has_even_phases(
            manifest, recipe
        ),
    }
    for fault, holds in expectations.items():
        if not holds:
            raise PretokError(f"{MANIFEST} {fault}.")
    for name, split in splits.items():
        for number, file in enumerate(split.files):
            if file.path != (expected := dataset.data_path(build, name, number)):
                raise PretokError(f"{MANIFEST} lists {file.path} where {expected} belongs.")
    if with_card and card_patterns(folder) != {s: dataset.data_pattern(build, s) for s in splits}:
        raise PretokError(f"{CARD} is missing, or does not point at the files of {MANIFEST}.")
    if not folder.url.startswith("http"):  # a web server cannot be asked for its files
        listed = {file.path for file in manifest.listed_files()}
        for path in sorted(folder.listing(f"data/{build}").keys() - listed):
            if path.endswith(".parquet"):
                raise PretokError(f"{path} is not in {MANIFEST}, yet it lies among the data.")
