"""Warn when a new build trains on text that the build before it held out.

This is no check, since the dataset folder must not depend on what the store held before.
"""

import json
import os
from contextlib import suppress
from dataclasses import replace
from functools import partial

import duckdb

from pretok_assets.checking.dividing import Divider
from pretok_assets.checking.summaries import SPANS_BY_TEXT
from pretok_assets.dataset.published import select_published
from pretok_assets.engine.check import Query
from pretok_assets.engine.session import Session
from pretok_assets.engine.wording import counted
from pretok_assets.errors import PretokError, redacted
from pretok_assets.recipe.model import locate
from pretok_assets.store.sealed import read_manifest

_MOVED = Query(
    summaries=(SPANS_BY_TEXT,),
    divides=SPANS_BY_TEXT.name,
    query="""
        SELECT count(DISTINCT text_hash) AS texts FROM _spans_by_text WHERE split = 'train'
            AND text_hash IN (SELECT text_hash FROM _spans_by_text WHERE split <> 'train')""",
)


def warn_of_moved_texts(session: Session, previous: str | None) -> bool:
    """Return whether there are any. The new build is sealed, whatever is wrong with the old one."""
    context, moved = session.context, 0
    if previous and not (context.earlier and context.earlier.build == previous):
        with suppress(PretokError, OSError, duckdb.Error):
            moved = _count_moved(session, previous)
    if moved:
        folder = context.folder
        shown = (
            os.path.relpath(folder.url, locate(context.recipe, "."))
            if folder.is_local
            else folder.url
        )
        session.pool.observer.note(
            f"Warning: train now has {counted(moved, 'text')} that the build {previous} held out, "
            "so their losses cannot be compared.\nTo keep that build's held-out sets, set this in "
            "the recipe and build again:\n"
            f"  continue_from: {{dataset: {json.dumps(redacted(f'{shown}@{previous}'))}, rows: 0}}"
        )
    return moved > 0


def _count_moved(session: Session, previous: str) -> int:
    context = session.context
    before, now = read_manifest(context.folder, previous), read_manifest(context.folder)
    held_out = {name: before.splits[name] for name in before.splits_held_out_by_text()}
    if not held_out or now.build == previous:
        return 0
    both = now.model_copy(update={"splits": held_out | {"train": now.splits["train"]}})
    selection = select_published(both, context.graph.last.name)
    run = partial(session.run, "dataset")
    divider = Divider(replace(context, store=context.folder), selection, session.state.scratch, run)
    return sum(row["texts"] for row in divider.rows(_MOVED))
