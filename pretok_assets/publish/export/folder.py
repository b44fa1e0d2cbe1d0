"""The folder that an export goes to, in which pretok removes only what it wrote.

The export's record lists each file before the file is written. So wherever an export is killed, the
next one can tell its leftovers from other files.
"""

from collections.abc import Iterable
from pathlib import Path

from pydantic import BaseModel, ConfigDict, ValidationError

from pretok_assets.engine.context import Context
from pretok_assets.errors import RecipeError
from pretok_assets.markers import EXPORT_RECORD
from pretok_assets.recipe.model import locate
from pretok_assets.store import dataset
from pretok_assets.store.files import PARTIAL, Store
from pretok_assets.store.lock import LOCK
from pretok_assets.store.manifests import STAGES


class Export(BaseModel):
    """What `pretok-export.json` holds."""

    model_config = ConfigDict(frozen=True)

    format: str
    build: str
    folder: str
    finished: bool = False
    tokens: dict[str, int] = {}
    configuration: str = ""
    files: list[str]

    def save(self, target: Store) -> None:
        target.write(EXPORT_RECORD, self.model_dump_json(indent=1).encode())

    def announce(self, target: Store, names: Iterable[str]) -> None:
        self.model_copy(update={"files": list(names)}).save(target)


def earlier_files(target: Store) -> list[str]:
    """List the files of an earlier export, finished or not. Raise if there are any others."""
    if target.is_local and Path(target.url).is_file():
        raise RecipeError(f"{target.url} is a file. Give `--to` a new or empty folder.")
    try:
        earlier = Export.model_validate_json(target.read_if_present(EXPORT_RECORD) or b"")
        ours = {EXPORT_RECORD, *earlier.files}
    except ValidationError:
        ours = set()
    # A bucket's console makes a folder as an empty object whose name ends in a slash.
    names = [name for name in target.listing("") if name.rpartition("/")[2] and name != LOCK]
    if foreign := sorted(n for n in names if n not in ours and not n.endswith(PARTIAL)):
        more = f" and {len(foreign) - 1:,} more" if foreign[1:] else ""
        raise RecipeError(
            f"{target.url} holds {foreign[0]}{more}, which pretok did not export. "
            "Nothing was changed.\nGive `--to` a new or empty folder."
        )
    return [name for name in names if name != EXPORT_RECORD]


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
