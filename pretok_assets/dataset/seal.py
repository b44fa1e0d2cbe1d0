"""Seal the dataset: write its report, manifest and card, once every blocking check has passed.

Until then the folder loads as the build before. That build stays, unless `keep_versions` says not.
"""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from importlib.metadata import version

from pretok_assets.checking.dividing import Divider
from pretok_assets.checking.results import Result, records_of
from pretok_assets.checking.selection import select_all
from pretok_assets.checking.verdicts import named_files, require_upstream_checks
from pretok_assets.dataset.accounts import (
    balances,
    close_ledger,
    describe_continuation,
    list_benchmarks,
    list_phases,
    list_removals,
)
from pretok_assets.dataset.figures import Figures, measure_figures
from pretok_assets.dataset.moved import warn_of_moved_texts
from pretok_assets.dataset.published import hash_prefixes, prefixes_to_list
from pretok_assets.dataset.report import render_report
from pretok_assets.dataset.switch import as_listed, switch_to
from pretok_assets.dataset.trace import Tracer
from pretok_assets.dataset.versions import tidy_builds
from pretok_assets.engine.context import Context
from pretok_assets.engine.session import Session
from pretok_assets.engine.state import State
from pretok_assets.errors import PretokError
from pretok_assets.pack.columns import dataset_schema
from pretok_assets.recipe.public import public_location, public_recipe
from pretok_assets.recipe.sides import splits_of
from pretok_assets.store import dataset
from pretok_assets.store.files import Store, StoredFile
from pretok_assets.store.ledger import Ledger
from pretok_assets.store.records import content_fingerprint, fingerprint, load_record, save_record
from pretok_assets.store.sealed import (
    DatasetManifest,
    RowFile,
    SplitFiles,
    TokenizerRecord,
    read_manifest,
)
from pretok_assets.store.stamps import Stamps

RECORD = ".pretok-seal.json"
"""Outside the stages, since it outlasts them."""
_ROWS_SHOWN = 3


@dataclass(frozen=True)
class Seal:
    """The store's own record of the dataset folder, against which a release compares it."""

    fingerprint: str
    files: tuple[StoredFile, ...]
    shards: dict[str, int]
    """For each file of rows or provenance, the shard that made it."""
    figures: Figures
    origin: str = ""


def seal_dataset(session: Session, *, may_grow: bool = True) -> Seal:
    session.list_sources_again(may_grow=may_grow)  # a long run gives files time to change
    results, state = require_upstream_checks(session, "dataset"), session.state
    previous = dataset.build_in_card(dataset.read_card(session.context.folder))
    leaks = False
    if not (seal := current_seal(state, results)):
        seal = _write(session, results)
        leaks = warn_of_moved_texts(session, previous)
    session.lock_handle.confirm()
    if seal.origin != (now := origin(state)):
        save_record(state.context.store, RECORD, seal := replace(seal, origin=now))
    tidy_builds(session, previous, spares_previous=leaks)
    return seal


def origin(state: State) -> str:
    """A hash of the recipe, the tokenizer and the source files: all that a build starts from."""
    recipe, files = state.context.recipe, state.corpus.inputs() if state.corpus else []
    queried = [named_files(check.query) for check in recipe.checks.sql]
    settings = public_recipe(recipe), recipe.release, state.context.vocabulary, version("pretok")
    return content_fingerprint(settings, files, queried, _pin(state))


def _pin(state: State) -> tuple[str, int] | None:
    return (earlier.build, earlier.rows) if (earlier := state.context.earlier) else None


def last_seal(store: Store) -> Seal | None:
    return load_record(store, RECORD, Seal)


def is_intact(store: Store, seal: Seal) -> bool:
    return Stamps(store, dataset.FOLDER).are_intact(seal.files)


def current_seal(state: State, results: list[Result]) -> Seal | None:
    """The seal, if it is on the current data, recipe and verdicts, and its files are intact."""
    store, seal = state.context.store, last_seal(state.context.store)
    is_current = (
        seal and seal.fingerprint == _fingerprint(state, results) and is_intact(store, seal)
    )
    return seal if is_current else None


def holds_current_data(state: State) -> bool:
    """Whether the folder was sealed on this data and recipe, perhaps with another card."""
    sealed, now = read_manifest(state.context.folder), _manifest(state, [])
    return (sealed.recipe, sealed.ledger, sealed.splits) == (now.recipe, now.ledger, now.splits)


def is_sealed_for(context: Context) -> bool:
    """A quick guess that a build will find little to do."""
    with suppress(PretokError):
        return read_manifest(context.folder).recipe == public_recipe(context.recipe)
    return False


def _fingerprint(state: State, results: list[Result]) -> str:
    recipe = state.context.recipe
    return fingerprint(
        state[state.context.graph.last.name].data_version(),
        [stage.manifests.ledger for stage in state.stages.values()],
        records_of(results),
        (public_recipe(recipe), recipe.release and recipe.release.repo, version("pretok")),
        (_pin(state), recipe.continue_from),
        [table.file.checksum for _, table in select_all(state).tables("lists")],
    )


def _write(session: Session, results: list[Result]) -> Seal:
    state, context = session.state, session.context
    manifest, selection = _manifest(state, results), select_all(state)
    if not balances(context.recipe, manifest.ledger):
        raise PretokError(
            "The ledger does not balance, so nothing was sealed. This is a fault in pretok."
        )
    run = partial(session.run, "dataset")
    divider = Divider(context, selection, state.scratch, run)
    figures = measure_figures(divider, manifest.ledger)
    prefix_hashes = hash_prefixes(divider, prefixes_to_list(manifest))
    benchmarks = list_benchmarks(context.recipe, _whole_ledger(state), divider)
    removals = list_removals(context.recipe, divider)
    manifest = manifest.model_copy(update={"benchmarks": benchmarks, "removals": removals})
    firsts = [phase.first_idx for phase in manifest.phases if phase.rows]
    shown = firsts or range(min(_ROWS_SHOWN, manifest.splits["train"].rows))
    tracer = Tracer(context.folder, manifest, context.reference())
    rows = [row for idx in shown for row in tracer.trace("train", range(idx, idx + 1))]
    report = render_report(context.recipe, manifest, state["mixed"].manifests.ledger, figures, rows)

    session.lock_handle.confirm()
    # Otherwise a kill before the new record is written would look like tampering.
    context.store.remove([RECORD])
    manifest = manifest.model_copy(update={"prefix_hashes": prefix_hashes})
    written = switch_to(session, manifest, report.encode())

    made = [
        *selection.tables("data"),
        *selection.tables("provenance"),
        *selection.tables("history"),
    ]
    files = (*(table.file for _, table in made), *written)
    shards = {table.file.path: shard for shard, table in made}
    return Seal(_fingerprint(state, results), files, shards, figures)


def _whole_ledger(state: State) -> Ledger:
    return Ledger.of(e for stage in state.stages.values() for e in stage.manifests.ledger.entries)


def _manifest(state: State, results: list[Result]) -> DatasetManifest:
    recipe, vocabulary, selection = (
        state.context.recipe,
        state.context.vocabulary,
        select_all(state),
    )

    def files(kind: str, split: str) -> list[RowFile]:
        tables = [(shard, table) for shard, table in selection.tables(kind) if table.side == split]
        return [
            RowFile(**as_listed(t.file), rows=t.rows, shard=shard, row_groups=t.row_groups)
            for shard, t in tables
        ]

    splits = {
        name: SplitFiles(
            rows=sum(file.rows for file in data), files=data, provenance=files("provenance", name)
        )
        for name in splits_of(recipe)
        if (data := files("data", name))
    }
    ledger = _whole_ledger(state)
    checks, not_applicable = records_of(results)
    return DatasetManifest(
        format_version=dataset.FORMAT_VERSION,
        build=str(dataset.build_of(splits["train"].files[0].path)),
        versions={name: version(name) for name in ("pretok", "pyarrow", "tokenizers")},
        recipe=public_recipe(recipe),
        tokenizer=TokenizerRecord(
            name=public_location(recipe.tokenize.tokenizer),
            file=vocabulary.file,
            sha256=vocabulary.sha256,
            vocab_size=vocabulary.size,
            eos_id=vocabulary.eos_id,
            bos_id=vocabulary.bos_id,
            pad_id=vocabulary.pad_id,
            chat_template=vocabulary.chat_hash,
        ),
        row_length=recipe.pack.length,
        columns=dataset_schema(recipe).names,
        ledger=close_ledger(recipe, ledger),
        checks=checks,
        not_applicable=not_applicable,
        splits=splits,
        phases=list_phases(recipe, ledger),
        continue_from=describe_continuation(state, ledger),
        history=files("history", ""),
        other_files=[],
    )
