"""Read a list of ids, with the readers of the sources."""

from collections.abc import Iterator

from pretok_assets import sources
from pretok_assets.errors import BadFile, InputError
from pretok_assets.recipe import Source
from pretok_assets.sources import SourceFile
from pretok_assets.sources.faults import shown_names
from pretok_assets.sources.fields import names_in
from pretok_assets.store.sizes import MB

_ADVICE = (
    "A list is a text file with one id on each line, or a table with the ids in `id_field`. It "
    "also takes `format` and `encoding`."
)


def read_ids(listed: Source, files: tuple[SourceFile, ...]) -> Iterator[str]:
    """A bad record is always an error, because its document could not be taken out."""
    by_line = listed.model_copy(update={"separator": "\n", "text_field": listed.id_field})
    for file in files:
        sources.require_unchanged(file)
        try:
            yield from _read(file, by_line)
        except InputError as error:  # its own advice names the keys of a source
            problem = f"{str(error).splitlines()[0]}\n{_ADVICE}"
            raise InputError.of([BadFile(file.source, file.name, problem)]) from None
        sources.require_unchanged(file)


def _read(file: SourceFile, listed: Source) -> Iterator[str]:
    for record in sources.read_unshaped(file, listed, 64 * MB):
        if record.problem or not (record.id or record.text):
            has = shown_names(record.columns or names_in(record.fields or {}))
            lack = f'has no "{listed.id_field}" (it has: {has}).'
            problem = record.problem.detail if record.problem else lack
            raise sources.bad_file(
                file, f"{record.file or file.name}, line {record.line} {problem}"
            )
        if id_ := (record.id or record.text.decode()).strip():
            yield id_
