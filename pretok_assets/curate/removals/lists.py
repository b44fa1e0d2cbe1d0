"""Read a list of ids, with the readers of the sources."""

from collections.abc import Iterator

from pretok_assets import sources
from pretok_assets.recipe import Source
from pretok_assets.sources import SourceFile
from pretok_assets.sources.faults import shown_names
from pretok_assets.sources.fields import names_in
from pretok_assets.store.sizes import MB


def read_ids(listed: Source, files: tuple[SourceFile, ...]) -> Iterator[str]:
    """A bad record is always an error, because its document could not be taken out."""
    by_line = listed.model_copy(update={"separator": "\n"})
    for file in files:
        sources.require_unchanged(file)
        for record in sources.read_unshaped(file, by_line, 64 * MB):
            if record.problem or not (record.id or record.text):
                has = shown_names(record.columns or names_in(record.fields or {}))
                lack = f'has no "{listed.id_field}" (it has: {has}).\nSet `id_field` on this list.'
                problem = record.problem.detail if record.problem else lack
                raise sources.bad_file(
                    file, f"{record.file or file.name}, line {record.line} {problem}"
                )
            if id_ := (record.id or record.text.decode()).strip():
                yield id_
        sources.require_unchanged(file)
