"""Seal the dataset: write its report, manifest and card, once every blocking check has passed.

The card goes last, and until then the folder loads as the build before. Only after that switch
do the older builds' files go.
"""

from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from typing import Any

from pretok_assets import sources
from pretok_assets.publish.accounts import close_ledger, ledger_lines
from pretok_assets.publish.card import render_card
from pretok_assets.quality.figures import FIGURES_READ, Figures, measure_figures
from pretok_assets.quality.report import render_report
from pretok_assets.quality.results import Result
from pretok_assets.quality.trace import trace_rows
from pretok_assets.quality.verdicts import require_sound, whole_scope
from pretok_assets.recipe.public import public_location, public_recipe
from pretok_assets.stages import raw_corpus
from pretok_assets.stages.columns import dataset_schema
from pretok_assets.stages.keys import SIDES
from pretok_assets.stages.session import Session
from pretok_assets.stages.survey import SHARDED, intact
from pretok_assets.stages.train_test_split import build_name
from pretok_assets.store import dataset
from pretok_assets.store.dataset import DatasetFile, DatasetManifest, RowFile, SplitFiles
from pretok_assets.store.files import Store, StoredFile
from pretok_assets.store.manifests import STAGES, total
from pretok_assets.store.records import fingerprint, load_record, save_record
from pretok_assets.tokenizer.shipping import shipped_files

RECORD = f"{STAGES}/dataset/seal.json"
_ROWS_SHOWN = 3


@dataclass(frozen=True)
class Seal:
    """The store's own record of the dataset folder, against which a release compares it."""

    fingerprint: str
    files: tuple[StoredFile, ...]
    shards: dict[str, int]
    """For each file of rows or provenance, the shard that made it."""
    figures: Figures


def seal_dataset(session: Session) -> Seal:
    results = require_still_sound(session, "dataset", may_grow=True)
    seal = current_seal(session, results) or _write(session, results)
    session.folder.remove(other_builds(session.folder))
    return seal


def require_still_sound(session: Session, asset: str, *, may_grow: bool) -> list[Result]:
    """Look at the sources and the store afresh: a long run gives files time to change."""
    session.survey.forget()
    if corpus := session.survey.corpus:
        listing = sources.list_sources(session.context.recipe)
        raw_corpus.require_unchanged(corpus, listing, may_grow=may_grow)
    return require_sound(session, asset)


def last_seal(store: Store) -> Seal | None:
    return load_record(store, RECORD, Seal)


def current_seal(session: Session, results: list[Result]) -> Seal | None:
    """The seal, if it is on the current data, recipe and verdicts, and its files are intact."""
    store, seal = session.context.store, last_seal(session.context.store)
    if seal is None or seal.fingerprint != _fingerprint(session, results):
        return None
    return seal if intact(store, seal.files, store.listing(dataset.FOLDER)) else None


def other_builds(folder: Store) -> list[str]:
    """The data files that neither the card nor the manifest leads to."""
    wanted = " ".join(dataset.card_patterns(folder).values())
    wanted += (folder.read_if_present(dataset.MANIFEST) or b"").decode(errors="replace")
    builds = {name: dataset.build_of(name) for name in folder.listing("data")}
    unwanted = {build for build in set(builds.values()) if build and f"data/{build}/" not in wanted}
    return [name for name, build in builds.items() if build in unwanted]


def _fingerprint(session: Session, results: list[Result]) -> str:
    recipe, manifests = session.context.recipe, session.survey[SHARDED[-1]].manifests()
    return fingerprint(
        [file.checksum for manifest in manifests for file in manifest.files()],
        [total(session.survey[stage].manifests()) for stage in SHARDED],
        [result.record() for result in results],
        (public_recipe(recipe), recipe.release and recipe.release.repo, version("pretok")),
    )


def _write(session: Session, results: list[Result]) -> Seal:
    context, folder, scope = session.context, session.folder, whole_scope(session)
    build = build_name(context, session.survey["shuffled_shards"].manifests())
    written: list[StoredFile] = []

    def write(path: str, content: bytes) -> StoredFile:
        written.append(context.store.write(f"{dataset.FOLDER}/{path}", content, "sha256"))
        return written[-1]

    # Otherwise a kill before the new record is written would look like tampering.
    context.store.remove([RECORD])
    for name, content in shipped_files(context.vocabulary, context.reference()).items():
        write(dataset.tokenizer_path(build, name), content)

    manifest = _manifest(session, build, results)
    measure = partial(measure_figures, context, scope.narrowed(FIGURES_READ))
    (figures,) = session.run("dataset", [measure])
    train = manifest.splits["train"]
    shown = range(min(_ROWS_SHOWN, train.rows))
    rows = trace_rows(folder, train, "train", shown, context.reference())
    report = render_report(manifest, ledger_lines(manifest.ledger), results, figures, rows)
    write(dataset.report_path(build), report.encode())

    other_files = [DatasetFile(**_listed(file)) for file in written]
    manifest = manifest.model_copy(update={"other_files": other_files})
    write(dataset.MANIFEST, manifest.model_dump_json(indent=1).encode())
    write(dataset.CARD, render_card(context.recipe, manifest).encode())

    made = scope.tables("data") + scope.tables("provenance")
    files = (*(table.file for _, table in made), *written)
    shards = {table.file.path: shard for shard, table in made}
    seal = Seal(_fingerprint(session, results), files, shards, figures)
    save_record(context.store, RECORD, seal)
    return seal


def _manifest(session: Session, build: str, results: list[Result]) -> DatasetManifest:
    recipe, vocabulary = session.context.recipe, session.context.vocabulary
    scope = whole_scope(session)

    def files(kind: str, split: str) -> list[RowFile]:
        tables = [(shard, table) for shard, table in scope.tables(kind) if table.side == split]
        return [RowFile(**_listed(t.file), rows=t.rows, shard=shard) for shard, t in tables]

    splits = {
        name: SplitFiles(
            rows=sum(file.rows for file in data), files=data, provenance=files("provenance", name)
        )
        for name in SIDES
        if (data := files("data", name))
    }
    ledgers = (total(session.survey[stage].manifests()) for stage in SHARDED)
    return DatasetManifest(
        build=build,
        versions={name: version(name) for name in ("pretok", "pyarrow", "tokenizers")},
        recipe=public_recipe(recipe),
        tokenizer=dataset.TokenizerRecord(
            name=public_location(recipe.tokenize.tokenizer),
            file=vocabulary.file,
            sha256=vocabulary.sha256,
            vocab_size=vocabulary.size,
            eos_id=vocabulary.eos_id,
            bos_id=vocabulary.bos_id,
            pad_id=vocabulary.pad_id,
        ),
        row_length=recipe.pack.length,
        columns=dataset_schema(recipe).names,
        ledger=close_ledger(recipe, ledgers),
        checks=[result.record() for result in results],
        splits=splits,
        other_files=[],
    )


def _listed(file: StoredFile) -> dict[str, Any]:
    path = file.path.removeprefix(f"{dataset.FOLDER}/")
    return {"path": path, "size": file.size, "sha256": file.checksum}
