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
from pretok_assets.engine.context import Context
from pretok_assets.engine.session import Session
from pretok_assets.engine.wording import counted
from pretok_assets.errors import PretokError, redacted
from pretok_assets.recipe.model import locate
from pretok_assets.store.sealed import DatasetManifest, read_manifest

_MOVED = Query(
    summaries=(SPANS_BY_TEXT,),
    divides=SPANS_BY_TEXT.name,
    query="""
        SELECT count(DISTINCT text_hash) AS texts FROM _spans_by_text WHERE split = 'train'
            AND text_hash IN (SELECT text_hash FROM _spans_by_text WHERE split <> 'train')""",
)


def warn_of_moved_texts(session: Session, previous: str | None) -> bool:
    """Return whether there are any. The new build is sealed, whatever is wrong with the old one."""
    context = session.context
    if not previous or (context.earlier and context.earlier.build == previous):
        return False
    with suppress(PretokError, OSError, duckdb.Error):
        before, now = read_manifest(context.folder, previous), read_manifest(context.folder)
        if now.build != previous and (moved := _count_moved(session, before, now)):
            session.pool.observer.note(
                f"Warning: train now has {counted(moved, 'text')} that the build {previous} held "
                f"out, so their losses cannot be compared.\n{_advice(context, before, now)}"
            )
            return True
    return False


def _count_moved(session: Session, before: DatasetManifest, now: DatasetManifest) -> int:
    if not (held_out := {name: before.splits[name] for name in before.splits_held_out_by_text()}):
        return 0
    context = replace(session.context, store=session.context.folder)
    both = now.model_copy(update={"splits": held_out | {"train": now.splits["train"]}})
    selection, run = (
        select_published(both, context.graph.last.name),
        partial(session.run, "dataset"),
    )
    divider = Divider(context, selection, session.state.scratch, run)
    return sum(row["texts"] for row in divider.rows(_MOVED))


def _advice(context: Context, before: DatasetManifest, now: DatasetManifest) -> str:
    folder, split = context.folder.url, context.recipe.split
    if context.folder.is_local:
        folder = os.path.relpath(folder, locate(context.recipe, "."))
    needs = ["that build's tokenizer"] * (before.tokenizer.sha256 != now.tokenizer.sha256)
    needs += ["`split.by: document`"] * (split.by == "row" and split.test_fraction > 0)
    return (
        "To keep that build's held-out sets, build again with "
        f"{''.join(f'{each} and ' for each in needs)}this in the recipe:\n"
        f"  continue_from: {{dataset: {json.dumps(redacted(f'{folder}@{before.build}'))}, rows: 0}}"
    )
