"""Join a file's records with those of its attribute files, which mirror it record for record."""

from collections.abc import Iterator
from itertools import zip_longest
from typing import Any

from pretok_assets.recipe import Source
from pretok_assets.sources.faults import FileFault
from pretok_assets.sources.fields import names_in, size_of
from pretok_assets.sources.model import Record

_ADVICE = "An attribute file must have one record for each of its source file's, in the same order."


class Attributes(Source):
    """How a source's attribute files are read."""

    @property
    def reads_every_field(self) -> bool:
        return True

    @classmethod
    def of(cls, source: Source) -> Source:
        shared = ("name", "id_field", "text_field", "where", "steps", "template", "repeat")
        return cls.model_construct(**{key: getattr(source, key) for key in shared})


def joined(
    records: Iterator[Record], attributes: Iterator[Record], name: str, source: Source
) -> Iterator[Record]:
    for record, more in zip_longest(records, attributes):
        if not record:
            raise FileFault(f"ends before {name}, which goes on at line {more.line}.\n{_ADVICE}")
        if not more:
            raise FileFault(f"goes on at line {record.line}, after {name} has ended.\n{_ADVICE}")
        if more.problem:
            detail = more.problem.detail.partition("\n")[0]
            raise FileFault(f"cannot be joined with {name}, whose line {more.line} {detail}")
        if record.id and more.id and record.id != more.id:
            raise FileFault(
                f'has the id "{record.id[:100]}" on line {record.line}, but {name} has '
                f'"{more.id[:100]}" on line {more.line}.\n{_ADVICE}'
            )
        if record.fields is not None:
            added = {k: v for k, v in (more.fields or {}).items() if k != source.text_field}
            record = record._replace(
                fields=_merged(record.fields, added),
                columns=record.columns and (*record.columns, *names_in(added)),
                size=size_of(record) + size_of(more),
            )
        yield record


def _merged(own: Any, added: Any) -> Any:
    if type(own) is type(added) is dict:
        return own | {key: _merged(own.get(key), value) for key, value in added.items()}
    return own if added is None else added
