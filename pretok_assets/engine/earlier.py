"""Settle, before any work, which build and rows `continue_from` means.

A store keeps the build that it first chose, until the key changes. Its dataset carries the history
of that run, so the earlier build is then not read again, and may be replaced or deleted.
"""

import hashlib
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from pretok_assets.errors import PretokError, RecipeError, redacted
from pretok_assets.recipe.model import ContinueFrom, Recipe, locate
from pretok_assets.store.dataset import parse_location
from pretok_assets.store.fetching import pinned
from pretok_assets.store.files import Store
from pretok_assets.store.records import fingerprint
from pretok_assets.store.sealed import DatasetManifest, RowFile, read_manifest
from pretok_assets.tokenizer.amendments import with_tokens
from pretok_assets.tokenizer.published import find_published
from pretok_assets.tokenizer.reference import load_reference
from pretok_assets.tokenizer.resolve import Vocabulary


@dataclass(frozen=True)
class EarlierRows:
    """Some rows of a file of provenance or of history. They become one file of the new history."""

    identity: str
    """It does not say where they are read from."""
    file: RowFile
    rows: range
    split: str | None
    """`None` in a file of history."""
    folder: Store | None = None
    """Added only when the task is sent, since its URL may hold a password."""


@dataclass(frozen=True)
class Earlier:
    build: str
    rows: int
    folder: Store
    manifest: DatasetManifest
    is_carried: bool
    """Whether the folder and the manifest are those of a build that continues these rows."""

    def parts(self, spans: int) -> Iterator[EarlierRows]:
        """Divide what has to be read into parts of about this many spans."""
        for number, part in enumerate(self._parts(spans)):
            yield EarlierRows(f"{self.build}/{self.rows}/{number}", *part)

    def _parts(self, spans: int) -> Iterator[tuple[RowFile, range, str | None]]:
        manifest, pin = self.manifest, self.manifest.continue_from if self.is_carried else None
        for file in manifest.history[: pin.files] if pin else manifest.history:
            yield file, range(file.rows), None
        for name, split in () if pin else manifest.splits.items():
            left = self.rows if name == "train" else split.rows
            documents = manifest.ledger.documents.get(name, 0)
            step = max(1, spans * split.rows // (split.rows + documents))
            for file in split.provenance:
                wanted, left = range(min(file.rows, left)), left - file.rows
                yield from ((file, wanted[n : n + step], name) for n in wanted[::step])


def find_earlier(recipe: Recipe, own: Store, vocabulary: Vocabulary) -> Earlier | None:
    """`own` is the recipe's dataset folder."""
    if not (setting := recipe.continue_from):
        return None
    folder, build = parse_location(locate(recipe, setting.dataset))
    newest = None
    with suppress(PretokError):
        newest = read_manifest(own)
    if newest and (pin := newest.continue_from):
        if pin.setting == hash_of(setting) or (build, setting.rows) == (pin.build, pin.rows):
            try:
                _require_same_ids(recipe, vocabulary, newest)
            except RecipeError:  # the difference may be only in what the newest build added
                earlier = newest
                with suppress(PretokError):
                    earlier = read_manifest(pinned(folder, pin.build), pin.build)
                _require_same_ids(recipe, vocabulary, earlier)
            return Earlier(pin.build, pin.rows, own, newest, is_carried=True)
        if not build and os.path.realpath(folder.url) == os.path.realpath(own.url):
            raise RecipeError(
                f"continue_from.dataset: its newest build, {newest.build}, itself continues "
                f"{pin.build}, so either could be meant.\nAdd `@` and the name of the build that "
                "the run has been reading."
            )
    try:
        manifest = read_manifest(folder := pinned(folder, build), build)
    except PretokError as error:
        raise type(error)(f"continue_from.dataset: {error}") from None
    _require_same_ids(recipe, vocabulary, manifest)
    _require_lists(recipe, manifest)
    return Earlier(manifest.build, _rows_of(setting, manifest), folder, manifest, is_carried=False)


def hash_of(setting: ContinueFrom) -> str:
    """The published recipe hides a path, and so cannot show whether this key has changed."""
    return fingerprint(redacted(setting.dataset), setting.rows)[:16]


def _rows_of(setting: ContinueFrom, earlier: DatasetManifest) -> int:
    if (setting.rows or 0) > (rows := earlier.splits["train"].rows):
        raise RecipeError(
            f"continue_from.rows: it is {setting.rows:,}, but the build {earlier.build} has only "
            f"{rows:,} train rows.\nGive the steps trained on it times the batch size."
        )
    return rows if setting.rows is None else setting.rows


def _require_lists(recipe: Recipe, earlier: DatasetManifest) -> None:
    """A dataset has no record of what it removed, which would therefore come back as unseen."""
    names = {each["name"] for each in earlier.recipe.get("remove", ())}
    if lacking := names - {each.name for each in recipe.remove}:
        raise RecipeError(
            f"remove: the dataset in `continue_from` has the list {min(lacking)}, and this recipe "
            "does not.\nAdd it. To train on those documents again, give that name to an empty list."
        )


def _require_same_conversations(
    recipe: Recipe, vocabulary: Vocabulary, earlier: DatasetManifest
) -> None:
    """Before version 0.3.0, a manifest had no hash, and a template could not be replaced."""
    then = earlier.tokenizer.chat_template
    is_other = vocabulary.chat_hash != then if then else recipe.tokenize.chat_template
    names = {each["name"] for each in earlier.recipe["sources"] if each.get("chat")}
    if is_other and (shared := names & {each.name for each in recipe.sources if each.chat}):
        raise RecipeError(
            f"tokenize.chat_template: the dataset in `continue_from` has {min(shared)} with "
            "another template, so what it held out would come back as new text.\nUse that "
            "template. If these are other conversations, give their source another name."
        )


def _require_same_ids(recipe: Recipe, vocabulary: Vocabulary, earlier: DatasetManifest) -> None:
    """Offsets in a text mean the same only if it is encoded to the same ids."""
    then, spelled = earlier.tokenizer, "special_tokens_in_text"
    sha256, count = vocabulary.sha256, len(earlier.recipe["tokenize"].get("add_tokens", ()))
    # Special tokens that are added later change no text's ids, unless a text may spell them.
    if recipe.tokenize.add_tokens[count:] and recipe.tokenize.splits_special:
        fewer = with_tokens(find_published(recipe).definition, recipe.tokenize.add_tokens[:count])
        sha256 = hashlib.sha256(load_reference(fewer).definition).hexdigest()
    compared = {
        "tokenizer": (sha256, then.sha256, f"the one in its {earlier.tokenizer_path}"),
        "eos": (vocabulary.eos_id, then.eos_id, f"the id {then.eos_id}"),
        "bos": (vocabulary.bos_id, then.bos_id, f"the id {then.bos_id}"),
        spelled: (getattr(recipe.tokenize, spelled), *[earlier.recipe["tokenize"][spelled]] * 2),
    }
    for key, (now, before, named) in compared.items():
        if now != before:
            raise RecipeError(
                f"tokenize.{key}: it is not that of the dataset in `continue_from`, which has "
                f"{'none' if before is None else named}.\nA run goes on only with the same ids."
            )
    _require_same_conversations(recipe, vocabulary, earlier)
