"""The settings of sources and benchmarks, which say where text is and how to read it."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from pretok_assets.recipe.sandbox import record_template
from pretok_assets.recipe.section import Encoding, Location, Section, Text, listed, since_format_2
from pretok_assets.recipe.where import paths_in

FormatName = Literal["jsonl", "json", "parquet", "arrow", "csv", "tsv", "text", "wet"]


def _whole_double_stars(pattern: str) -> str:
    if any("**" in part and part != "**" for part in pattern.split("/")):
        raise ValueError("should have `**` only as a whole part of a path")
    return pattern


_Glob = Annotated[Text, AfterValidator(_whole_double_stars)]
_Where = Annotated[Text, AfterValidator(lambda text: paths_in(text) and text)]
_Template = Annotated[Text, AfterValidator(lambda text: record_template(text) and text)]


class _Reading(Section):
    name: Text
    """The name by which the ledger, the report and error messages refer to it."""
    path: Annotated[tuple[Location, ...], BeforeValidator(listed)] = ()
    """A file, folder, glob or URL, or a list of them."""
    exclude: Annotated[tuple[_Glob, ...], BeforeValidator(listed)] = since_format_2(())
    """Globs of the files, folders and archive members to leave out, at any depth."""
    format: FormatName | None = None
    """Overrides extensions: `jsonl`, `json`, `parquet`, `arrow`, `csv`, `tsv`, `text`, `wet`."""
    split: Text | None = None
    """The split to read, such as `train`, if the files hold several."""
    separator: Text | None = None
    """The text between documents in a plain text file. Without it, each file is one document."""
    where: _Where | None = since_format_2(None)
    """A DuckDB expression over a record's fields. Only records that make it true are kept."""
    text_field: Text = "text"
    """The field or column that holds the text. Write `a.b` for a nested one."""
    template: _Template | None = since_format_2(None)
    """Replaces `text_field`: a Jinja template that builds the text from the record's fields."""
    id_field: Text = "id"
    """The field that holds a record's id, if it has one. `pretok trace` shows the id."""
    encoding: Encoding = "utf-8"
    """The character encoding of the files. It does not apply to Parquet or Arrow."""

    @model_validator(mode="after")
    def _has_its_text_one_way(self) -> Self:
        ways = [key for key in ("template", "chat") if getattr(self, key, None)]
        if (ways := ways + ["text_field"] * (self.text_field != "text"))[1:]:
            raise ValueError(f"takes `{ways[0]}` or `{ways[1]}`, not both")
        return self


class Source(_Reading):
    urls: Location | None = None
    """Replaces `path`: a file, local or remote, with one URL on each line."""
    chat: Text | None = since_format_2(None)
    """Replaces `text_field`: a field of messages to put through the tokenizer's chat template."""
    repeat: float = Field(default=1.0, gt=0, le=100)
    """How many times each document is used, on average. 0.5 keeps half of the documents."""
    on_bad_record: Literal["fail", "skip"] = "fail"
    """`fail` stops the build at a bad record. `skip` counts it in the ledger and goes on."""
    on_bad_file: Literal["fail", "skip"] = since_format_2("fail")
    """`fail` stops the build at a bad file. `skip` leaves the whole file out, and lists it."""
    file_fraction: float = since_format_2(1.0, gt=0, le=1)
    """The share of the files to read, rounded up. A smaller share is a subset of a larger one."""
    role: Literal["train", "validation"] = since_format_2("train")
    """`validation` holds out the whole source as a validation set, and does not train on it."""
    max_epochs: float = since_format_2(4.0, gt=0, le=1000)
    """A `mix` that needs more passes over this source is refused."""

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if bool(self.path) == bool(self.urls):
            raise ValueError("needs either `path` or `urls`")
        if self.role == "validation" and self.repeat != 1:
            raise ValueError("is held out whole and once, so it takes no `repeat`")
        return self


class Benchmark(_Reading):
    action: Literal["drop", "block"] = "drop"
    """`drop` removes training documents that contain an item. `block` fails the build instead."""

    @model_validator(mode="after")
    def _has_a_path(self) -> Self:
        if not self.path:
            raise ValueError("needs a `path`")
        return self


def as_source(benchmark: Benchmark) -> Source:
    return Source(**{key: getattr(benchmark, key) for key in _Reading.model_fields})


def as_read(source: Source) -> Source:
    """Reset the keys that do not affect how a file is read, so they stay out of fingerprints."""
    aside = ("path", "urls", "file_fraction", "max_epochs")
    return source.model_copy(update={key: Source.model_fields[key].default for key in aside})
