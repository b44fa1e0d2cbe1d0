"""Take a sealed build through the gate, write it in parallel, and check it against the ledger.

An earlier export stays until this one is whole. Cost: an export that is run again starts over.
"""

import json
import os
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from typing import Any

from pretok_assets.dataset.queries import require_valid_checks
from pretok_assets.dataset.seal import Seal, last_seal
from pretok_assets.engine.context import Context, RunOptions
from pretok_assets.engine.pool import Observer, Pool, open_pool
from pretok_assets.engine.session import Session, open_session
from pretok_assets.errors import PretokError, RecipeError
from pretok_assets.graph import prepare
from pretok_assets.io.markers import STORE_MARKER
from pretok_assets.publish.export import dataset_dict, llmc, megatron, nanogpt, nanotron, olmo
from pretok_assets.publish.export.folder import (
    Export,
    replacing,
    require_apart,
    require_replaceable,
)
from pretok_assets.publish.export.format import (
    TOKENIZER,
    ExportFormat,
    ExportPlan,
    Job,
    Written,
    split_in,
)
from pretok_assets.publish.gate import require_releasable
from pretok_assets.recipe import Recipe
from pretok_assets.recipe.model import masked_sources
from pretok_assets.store import dataset
from pretok_assets.store.files import Store
from pretok_assets.store.read_only import ReadOnlyError, ReadOnlyStore
from pretok_assets.store.records import fingerprint
from pretok_assets.store.sealed import read_manifest
from pretok_assets.tokenizer.shipping import SETTINGS_FILE

FORMATS: dict[str, ExportFormat[Any]] = {
    "datasets": dataset_dict.FORMAT,
    "llmc": llmc.FORMAT,
    "megatron": megatron.FORMAT,
    "nanogpt": nanogpt.FORMAT,
    "nanotron": nanotron.FORMAT,
    "olmo": olmo.FORMAT,
}


def export(
    recipe: Recipe, options: RunOptions, observer: Observer, name: str, to: str | os.PathLike[str]
) -> Export:
    target, context = Store.at(to), prepare(recipe, options)
    if (masked := masked_sources(recipe)) and not FORMATS[name].mask_files:
        able = " or ".join(f"`{each}`" for each in FORMATS if FORMATS[each].mask_files)
        raise RecipeError(
            f"Cannot export as {name}: it has no place for the loss mask of {masked[0]}.\n"
            f"Export as {able}, or read the dataset with `Loader`."
        )
    if refusal := FORMATS[name].refusal(context):
        raise RecipeError(f"Cannot export as {name}: {refusal}")
    require_apart(target, context)
    require_replaceable(target)  # refuse now, not after the gate has read the whole dataset
    if context.store.read_if_present(STORE_MARKER) is None:
        raise PretokError(f"{context.store.url} holds no build. Run `pretok build` first.")

    waiting = f"Another export is writing to {target.url}. Waiting for it to finish."
    require_valid_checks(context)
    with open_pool(options.workers, None, observer) as pool, _reading(context, pool) as session:
        seal = require_releasable(session, "export", with_card=False)
        build = read_manifest(context.folder).build
        contents = recipe.name, session.state["tokenized"].data_version(), version("pretok")
        own_version = f"{build}-{fingerprint(contents)[:8]}"
        folder = target if target.is_local else target.child(f"{name}-{own_version}")
        job = Job(session.context, build, own_version, folder, folder)
        if target.is_local:
            with replacing(target, partial(observer.note, waiting)) as new:
                return _write(session, seal, name, replace(job, target=new))
        record = _write(session, seal, name, job)
        record.save(target)  # which now names this export as the newest
        return record


@contextmanager
def _reading(context: Context, pool: Pool) -> Iterator[Session]:
    """Open a session, without the lock if the store is read-only. It only keeps builds away."""
    with ExitStack() as stack:
        try:
            session = stack.enter_context(open_session(context, pool))
        except ReadOnlyError:
            unlocked = replace(context, store=ReadOnlyStore(context.store.url), reuse=())
            session = stack.enter_context(open_session(unlocked, pool))
        yield session


def _write(session: Session, seal: Seal, name: str, job: Job) -> Export:
    """Write the export's files and then the record that lists them."""
    format_ = FORMATS[name]
    written = _write_parts(session, job, format_, plan := format_.plan(session.state))
    if last_seal(store := session.context.store) != seal:  # a read-only store is not locked
        raise PretokError(
            f"A build changed {store.url} during the export. Export again once it has finished."
        )
    _require_ledger(written, plan)

    small = _tokenizer_files(session, job)
    for path, listing in format_.listings(job, written).items():
        small[path] = json.dumps(listing, indent=1).encode()
    for path, content in small.items():
        job.target.write(path, content)
    stems = dict.fromkeys(stem for of_folder in written.values() for stem in of_folder)
    files = [stem + suffix for stem in stems for suffix in format_.suffixes]
    if format_.mask_files and masked_sources(job.context.recipe):
        files += [path for stem in stems for path in format_.mask_files(stem)]
    record = Export(
        format=name,
        build=job.build,
        folder=job.folder.url,
        tokens=sum((Counter({split_in(f): n}) for f, n in plan.tokens.items()), Counter[str]()),
        configuration=format_.configuration(job, written),
        files=[*files, *small],
    )
    record.save(job.target)
    return record


def _write_parts(
    session: Session, job: Job, format_: ExportFormat[Any], plan: ExportPlan[Any]
) -> Written:
    counts = session.run("export", [partial(format_.write, job, part) for part in plan.parts])
    written: Written = {}
    for part, by_folder in zip(plan.parts, counts, strict=True):
        for folder, tokens in by_folder.items():
            written.setdefault(folder, {})[part.stem] = tokens
    return written


def _require_ledger(written: Written, plan: ExportPlan[Any]) -> None:
    found = Counter({folder: sum(stems.values()) for folder, stems in written.items()})
    for folder in plan.tokens | found:
        if found[folder] != plan.tokens[folder]:
            raise PretokError(
                f"The export held {found[folder]:,} {folder} tokens where the ledger has "
                f"{plan.tokens[folder]:,}, so it was given up. This is a fault in pretok."
            )


def _tokenizer_files(session: Session, job: Job) -> dict[str, bytes]:
    return {
        f"{TOKENIZER}/{name}": session.context.folder.read(dataset.tokenizer_path(job.build, name))
        for name in (job.context.vocabulary.file, SETTINGS_FILE)
    }
