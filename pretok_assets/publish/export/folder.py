"""The folder that an export goes to, where no trainer ever finds a part of one.

On disk, the files are written in a folder beside it, which then takes its place. A bucket cannot
rename, so there each export has a folder of its own, which is named only once it is whole, and
whose files never change. Cost: a disk holds two exports for a time, and a bucket keeps them all.
"""

import os
import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pydantic import BaseModel, ConfigDict, ValidationError

from pretok_assets.engine.context import Context
from pretok_assets.errors import RecipeError
from pretok_assets.io.markers import EXPORT_RECORD
from pretok_assets.recipe.model import locate
from pretok_assets.store import dataset
from pretok_assets.store.durable import DurableStore, sync
from pretok_assets.store.files import PARTIAL, Store
from pretok_assets.store.lock import LOCK, lock
from pretok_assets.store.manifests import STAGES

_FOLDER_IN_BUCKET = re.compile(rf"[a-z]+-{dataset.BUILD}-[0-9a-f]{{8}}/")


class Export(BaseModel):
    """What `pretok-export.json` holds. The `files` are in the `folder`."""

    model_config = ConfigDict(frozen=True)

    format: str
    build: str
    folder: str
    finished: bool = True
    """Scripts wait for this. The record is only ever written for a whole export."""
    tokens: dict[str, int]
    configuration: str
    files: list[str]

    def save(self, target: Store) -> None:
        target.write(EXPORT_RECORD, self.model_dump_json(indent=1).encode())


@contextmanager
def replacing(target: Store, on_wait: Callable[[], None]) -> Iterator[Store]:
    """Give a local folder to write in. It replaces the target if the block ends without error."""
    final = Path(target.url).resolve()
    work, lock_name = final.with_name(f".{final.name}{PARTIAL}"), f".{final.name}{LOCK}"
    new, old = work / "new", work / "old"

    def clear() -> None:
        if new.exists() and old.exists() and not final.exists():  # stopped between the renames
            old.rename(final)
        for folder in (new, work):
            shutil.rmtree(folder, ignore_errors=True)

    with lock(Store(str(final.parent)), on_wait, lock_name):
        try:
            clear()
            new.mkdir(parents=True)
            if final.exists():  # keep who may read it
                with suppress(PermissionError):
                    os.chown(new, -1, final.stat().st_gid)
                shutil.copystat(final, new)
            yield DurableStore(str(new))
            require_replaceable(target)
            with suppress(FileNotFoundError):
                final.rename(old)
            new.rename(final)
            sync(final.parent)
        finally:
            clear()
            final.with_name(lock_name).unlink(missing_ok=True)


def require_replaceable(target: Store) -> None:
    """Raise unless the target is new, or holds only what earlier exports wrote."""
    if target.is_local and (folder := Path(target.url).resolve()).exists():
        _require_movable(folder)
    # A bucket's console makes a folder as an empty object whose name ends in a slash.
    names = {name for name in target.listing("") if name.rpartition("/")[2]} - {LOCK}
    with suppress(ValidationError):
        earlier = Export.model_validate_json(target.read_if_present(EXPORT_RECORD) or b"")
        # A bucket cannot replace files all at once, so there only an export's own folder may stay.
        names -= {EXPORT_RECORD, *(earlier.files if target.is_local else ())}
    if not target.is_local:
        names = {name for name in names if not _FOLDER_IN_BUCKET.match(name)}
    if foreign := sorted(name for name in names if not name.endswith(PARTIAL)):
        more = f" and {len(foreign) - 1:,} more" if foreign[1:] else ""
        raise RecipeError(
            f"{target.url} holds {foreign[0]}{more}, which pretok did not export or cannot "
            "replace. Nothing was changed.\nGive `--to` a new or empty folder."
        )


def _require_movable(folder: Path) -> None:
    if folder.is_file():
        raise RecipeError(f"{folder} is a file. Give `--to` a new or empty folder.")
    obstacles = {
        "is a mount point": folder.is_mount(),
        "is the current folder": folder == Path.cwd(),
        "lies in a folder that you may not write to": not os.access(folder.parent, os.W_OK),
    }
    for obstacle, holds in obstacles.items():
        if holds:
            raise RecipeError(
                f"{folder} {obstacle}, so a finished export cannot take its place. Nothing was "
                f"changed.\nGive `--to` a new folder inside it, such as {folder / 'export'}."
            )


def require_apart(target: Store, context: Context) -> None:
    """Refuse a target inside the store's own folders, or where a source would read it."""
    recipe, store = context.recipe, context.store
    taken = {store.child(name).url: "which builds write to" for name in (dataset.FOLDER, STAGES)}
    if not _is_within(target, store.url):  # sources never read inside a store
        for source in recipe.sources:
            reason = f"which the source {source.name} reads"
            taken |= {locate(recipe, path).rstrip("/"): reason for path in source.path}
    for url, reason in taken.items():
        if _is_within(target, url):
            raise RecipeError(f"{target.url} is within {url}, {reason}. Choose another `--to`.")


def _is_within(target: Store, url: str) -> bool:
    return f"{target.url}/".startswith(f"{url}/")
