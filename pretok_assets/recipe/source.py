"""The settings of sources and benchmarks, which say where text is and how to read it."""

from contextlib import suppress
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    Field,
    JsonValue,
    TypeAdapter,
    model_validator,
)

from pretok_assets.recipe.repeat import MAX_REPEAT, quoted, repeat_of
from pretok_assets.recipe.sandbox import record_template
from pretok_assets.recipe.section import (
    Encoding,
    Location,
    Section,
    Text,
    listed,
    with_booleans,
)
from pretok_assets.recipe.where import paths_in

FormatName = Literal["jsonl", "json", "parquet", "arrow", "csv", "tsv", "text", "wet"]


def _whole_double_stars(pattern: str) -> str:
    if any("**" in part and part != "**" for part in pattern.split("/")):
        raise ValueError("should have `**` only as a whole part of a path")
    return pattern


def _distinct(names: tuple[str, ...]) -> tuple[str, ...]:
    if len(set(names)) < len(names):
        raise ValueError("should not have the same entry twice")
    return names


def _text_or_false(value: object) -> object:
    if (switch := with_booleans(value)) is not False and not isinstance(switch, str | None):
        raise ValueError("should be the text between documents, or `false`")
    return switch


def _one_or_several(kind: Any) -> BeforeValidator:
    """Check a text, or a list of texts. A union's own errors would name each of its types."""
    one = TypeAdapter(kind)
    several = TypeAdapter(
        Annotated[tuple[kind, ...], Field(min_length=1), AfterValidator(_distinct)]
    )
    return BeforeValidator(
        lambda value: (several if isinstance(value, list | tuple) else one).validate_python(value)
    )


def _number_or_expression(value: object) -> object:
    if isinstance(value, str) and value.strip():
        with suppress(ValueError):
            value = float(value)
        if isinstance(value, str):
            return repeat_of(value) and value
    return _RATE.validate_python(value)


_RATE = TypeAdapter[float](Annotated[float, Field(gt=0, le=MAX_REPEAT)])
_Glob = Annotated[Text, AfterValidator(_whole_double_stars)]
_Where = Annotated[Text, AfterValidator(lambda text: paths_in(text) and text)]
_Template = Annotated[Text, AfterValidator(lambda text: record_template(text) and text)]
_Names = Annotated[tuple[Text, ...], BeforeValidator(listed), AfterValidator(_distinct)]


_Locations = Annotated[tuple[Location, ...], BeforeValidator(listed)]


class Step(Section):
    model_config = ConfigDict(serialize_by_alias=True)

    name: str = Field(pattern=r"^[A-Za-z0-9_][A-Za-z0-9_.-]*$", max_length=64)
    """Names the step in the ledger and in errors: letters, digits, `.`, `_` and `-`."""
    where: _Where | None = None
    """A DuckDB expression. The step drops each record that does not make it true."""
    map: str | None = Field(default=None, pattern=r"^(.+\.py|\w+(\.\w+)*):\w+$")
    """Replaces `where`: a function or class, written as `file.py:name` or `module:name`."""
    arguments: dict[Text, JsonValue] = Field(default={}, alias="with")
    """The keyword arguments for the function, or for making the class."""
    batched: bool = False
    """Whether `map` takes an Arrow batch of records and returns columns."""
    files: _Locations = ()
    """The local files and folders that `map` reads. The step runs again when they change."""
    folder: Location = "."
    """The folder in which `map` runs, and at which its paths start."""
    hash: Text | None = None
    """Only in a published recipe, where it stands for the step's code, `with` and `files`."""

    @model_validator(mode="after")
    def _is_of_one_kind(self) -> Self:
        if bool(self.where) == bool(self.map) and (self.map or not self.hash):
            raise ValueError("needs either `where` or `map`")
        if self.where and (self.arguments or self.batched or self.files):
            raise ValueError("takes `with`, `batched` and `files` only with `map`")
        return self

    @property
    def ledger_item(self) -> str:
        """What counts the records that a `where` drops."""
        return f"filtered_{self.name}" if self.name else "filtered"


class _Reading(Section):
    name: Text
    """The name by which the ledger, the report and error messages refer to it."""
    path: _Locations = ()
    """A file, folder, glob or URL, or a list of them."""
    exclude: Annotated[tuple[_Glob, ...], BeforeValidator(listed)] = ()
    """Globs of the files, folders and archive members to leave out, at any depth."""
    format: FormatName | None = None
    """Overrides extensions: `jsonl`, `json`, `parquet`, `arrow`, `csv`, `tsv`, `text`, `wet`."""
    split: Text | None = None
    """The split to read, such as `train`, if the files hold several."""
    separator: Annotated[Text | Literal[False] | None, BeforeValidator(_text_or_false)] = None
    """The text between documents in a text file. With `false`, each file is always one document."""
    columns: _Names = ()
    """The names of the columns of CSV or TSV files that have no header."""
    quoting: bool | None = None
    """Whether cells are quoted with `"`. Unset, a TSV that reads both ways is refused."""
    where: _Where | None = None
    """A DuckDB expression over a record's fields. Only records that make it true are kept."""
    id_field: Text = "id"
    """The field that holds a record's id, if it has one. `pretok trace` shows the id."""
    encoding: Encoding = "utf-8"
    """The character encoding of the files. It does not apply to Parquet or Arrow."""

    @model_validator(mode="after")
    def _has_its_text_one_way(self) -> Self:
        unset = {"template": None, "chat": None, "text_field": "text"}
        if (ways := [key for key, value in unset.items() if getattr(self, key, value) != value])[
            1:
        ]:
            raise ValueError(f"takes `{ways[0]}` or `{ways[1]}`, not both")
        return self


class Source(_Reading):
    text_field: Text = "text"
    """The field or column that holds the text. Write `a.b` for a nested one."""
    template: _Template | None = None
    """Replaces `text_field`: a Jinja template that builds the text from the record's fields."""
    urls: Location | None = None
    """Replaces `path`: a file, local or remote, with one URL on each line."""
    chat: Text | None = None
    """Replaces `text_field`: a field of messages to put through the tokenizer's chat template."""
    loss: Literal["all", "assistant"] = "all"
    """With `chat`, `assistant` masks all but the assistant's turns in the column `labels`."""
    attributes: _Locations = ()
    """Folders whose files mirror the source's, record for record, and add fields to them."""
    steps: tuple[Step, ...] = ()
    """Your own code and named filters. They run in order, after `where` and before `template`."""
    repeat: Annotated[float | str, BeforeValidator(_number_or_expression)] = 1.0
    """How many times each document is used, on average: a number, or a DuckDB expression."""
    on_bad_record: Literal["fail", "skip"] = "fail"
    """`fail` stops the build at a bad record. `skip` counts it in the ledger and goes on."""
    on_bad_file: Literal["fail", "skip"] = "fail"
    """`fail` stops the build at a bad file. `skip` leaves the whole file out, and lists it."""
    file_fraction: float = Field(default=1.0, gt=0, le=1)
    """The share of the files to read, rounded up. A smaller share is a subset of a larger one."""
    role: Literal["train", "validation"] = "train"
    """`validation` holds out the whole source as a validation set, and does not train on it."""
    max_epochs: float = Field(default=4.0, gt=0, le=1000)
    """A `mix` that needs more passes over this source is refused."""

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if bool(self.path) == bool(self.urls):
            raise ValueError("needs either `path` or `urls`")
        if self.loss != "all" and not self.chat:
            raise ValueError("takes `loss: assistant` only with `chat`")
        if self.role == "validation" and self.repeat != 1:
            raise ValueError("is held out whole and once, so it takes no `repeat`")
        if len({step.name for step in self.steps}) < len(self.steps):
            raise ValueError("should not have two steps of the same name")
        return self

    @property
    def reads_every_field(self) -> bool:
        return any(not step.where for step in self.steps)

    @property
    def has_fim(self) -> bool:
        return bool(self.template and record_template(self.template).has_fim)

    @property
    def fixed_repeat(self) -> float:
        """How many times each document is used, apart from what an expression makes of it."""
        return 1.0 if isinstance(self.repeat, str) else self.repeat


class Benchmark(_Reading):
    text_field: Annotated[Text | tuple[Text, ...], _one_or_several(Text)] = "text"
    """The field or column that holds the text, or a list of them, each looked for on its own."""
    template: Annotated[Text | tuple[Text, ...], _one_or_several(_Template)] | None = None
    """Replaces `text_field`: a Jinja template, or a list of them, each looked for on its own."""
    action: Literal["drop", "block"] = "drop"
    """`drop` removes training documents that contain an item. `block` fails the build instead."""

    @model_validator(mode="after")
    def _has_a_path(self) -> Self:
        if not self.path:
            raise ValueError("needs a `path`")
        return self


class Removal(Section):
    name: Text
    """The name by which the card refers to the list. The card never shows an id."""
    path: Annotated[_Locations, Field(min_length=1)]
    """A file, folder, glob or URL, or a list of them. A text file has one id on each line."""
    id_field: Text = "id"
    """The field or column that holds the ids, in any other format."""
    format: FormatName | None = None
    """Overrides extensions, as for a source."""
    encoding: Encoding = "utf-8"
    """The character encoding of the files."""

    @property
    def as_source(self) -> Source:
        """No text is made of its records, so `chat` only names the field that has to be read."""
        return Source(**dict(self), chat=self.id_field)


def as_sources(benchmark: Benchmark) -> list[Source]:
    """A source for each field or template of a benchmark. They all have the same files."""
    key = "template" if benchmark.template else "text_field"
    shared = {name: getattr(benchmark, name) for name in _Reading.model_fields}
    parts = getattr(benchmark, key)
    return [
        Source.model_validate(shared | {key: part})
        for part in ([parts] if isinstance(parts, str) else parts)
    ]


def steps_of(source: Source) -> tuple[Step, ...]:
    """The source's own `where` is its first step, and has no name."""
    first = [Step.model_construct(name="", where=source.where)] if source.where else []
    return (*first, *source.steps)


def as_read(source: Source) -> Source:
    """Reset the keys that do not affect how a file is read, so they stay out of fingerprints."""
    aside = ("path", "urls", "attributes", "file_fraction", "max_epochs", "repeat", "role")
    update = {key: Source.model_fields[key].default for key in aside}
    update["steps"] = tuple(step.model_copy(update={"folder": "."}) for step in source.steps)
    if isinstance(source.repeat, str) and (fields := repeat_of(source.repeat).fields):
        # Reading only saves the fields, so any expression over the same ones will do.
        update["repeat"] = f"hash({', '.join(sorted(map(quoted, fields)))})"
    return source.model_copy(update=update)
