"""Take a sealed build through the gate, write it in parallel, and check it against the ledger.

An earlier export stays until the gate has passed. Cost: an export that is run again starts over.
"""

import json
import os
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

from pretok_assets.engine.context import Context, RunOptions
from pretok_assets.engine.pool import Observer, Pool, open_pool
from pretok_assets.engine.session import Session, open_session
from pretok_assets.errors import PretokError, RecipeError
from pretok_assets.graph import prepare
from pretok_assets.markers import STORE_MARKER
from pretok_assets.publish.export import dataset_dict, llmc, megatron, nanogpt, nanotron, olmo
from pretok_assets.publish.export.folder import Export, earlier_files, require_apart
from pretok_assets.publish.export.format import (
    TOKENIZER,
    ExportFormat,
    ExportPlan,
    Job,
    Written,
    split_in,
)
from pretok_assets.publish.gate import require_releasable
from pretok_assets.publish.seal import Seal, last_seal
from pretok_assets.quality.queries import require_valid_checks
from pretok_assets.recipe import Recipe
from pretok_assets.store import dataset
from pretok_assets.store.files import Store
from pretok_assets.store.lock import Hold, lock
from pretok_assets.store.read_only import ReadOnlyError, ReadOnlyStore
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
    if refusal := FORMATS[name].refusal(context):
        raise RecipeError(f"Cannot export as {name}: {refusal}")
    require_apart(target, context)
    earlier_files(target)  # refuse now, not after the gate has read the whole dataset
    if context.store.read_if_present(STORE_MARKER) is None:
        raise PretokError(f"{context.store.url} holds no build. Run `pretok build` first.")

    waiting = f"Another export is writing to {target.url}. Waiting for it to finish."
    require_valid_checks(context)
    with open_pool(options.workers, None, observer) as pool, _reading(context, pool) as session:
        seal = require_releasable(session, "export", with_card=False)
        with lock(target, partial(observer.note, waiting)) as hold:
            guarded = replace(session, pool=session.pool.guarded(hold.require))
            return _replace(guarded, name, target, partial(_confirm, session, seal, hold))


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


def _confirm(session: Session, seal: Seal, target: Hold) -> None:
    """Raise unless this export still holds the target, and the dataset is still the checked one."""
    target.confirm()
    if last_seal(store := session.context.store) != seal:
        raise PretokError(
            f"A build changed {store.url} during the export. Export again once it has finished."
        )


def _replace(session: Session, name: str, target: Store, confirm: Callable[[], None]) -> Export:
    format_ = FORMATS[name]
    job = Job(session.context, target, read_manifest(session.context.folder).build)
    plan, earlier = format_.plan(session.state), earlier_files(target)
    record = Export(format=name, build=job.build, folder=target.url, files=[])

    def files_of(stems: list[str]) -> list[str]:
        return [stem + suffix for stem in stems for suffix in format_.suffixes]

    planned = files_of([part.stem for part in plan.parts])
    confirm()
    record.announce(target, earlier + planned)
    target.remove(earlier)
    written = _write_parts(session, job, format_, plan)
    confirm()
    if mismatch := _mismatch(written, plan):
        target.remove(planned)
        raise PretokError(f"{mismatch}, so its files were removed. This is a fault in pretok.")

    small = _tokenizer_files(session, job)
    for path, listing in format_.listings(job, written).items():
        small[path] = json.dumps(listing, indent=1).encode()
    stems = dict.fromkeys(stem for of_folder in written.values() for stem in of_folder)
    files = [*files_of(list(stems)), *small]
    record.announce(target, files)
    for path, content in small.items():
        target.write(path, content)

    tokens = sum((Counter({split_in(f): n}) for f, n in plan.tokens.items()), Counter[str]())
    outcome = {"tokens": dict(tokens), "configuration": format_.configuration(job, written)}
    record = record.model_copy(update={"finished": True, "files": files, **outcome})
    record.save(target)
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


def _mismatch(written: Written, plan: ExportPlan[Any]) -> str | None:
    found = Counter({folder: sum(stems.values()) for folder, stems in written.items()})
    for folder in plan.tokens | found:
        if found[folder] != plan.tokens[folder]:
            return (
                f"The export held {found[folder]:,} {folder} tokens where the ledger has "
                f"{plan.tokens[folder]:,}"
            )
    return None


def _tokenizer_files(session: Session, job: Job) -> dict[str, bytes]:
    return {
        f"{TOKENIZER}/{name}": session.context.folder.read(dataset.tokenizer_path(job.build, name))
        for name in (job.context.vocabulary.file, SETTINGS_FILE)
    }
