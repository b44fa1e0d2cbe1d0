"""The settings that say where text is and how it is read: of sources, and of benchmarks."""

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
    """Names it in the ledger, the provenance and error messages."""
    path: Annotated[tuple[Location, ...], BeforeValidator(listed)] = ()
    """A file, folder, glob or URL, or a list of them."""
    exclude: Annotated[tuple[_Glob, ...], BeforeValidator(listed)] = since_format_2(())
    """Globs of the files, folders and archive members to leave out, at any depth."""
    format: FormatName | None = None
    """`jsonl`, `json`, `parquet`, `arrow`, `csv`, `tsv`, `text` or `wet`. Unset, names decide."""
    split: Text | None = None
    """The split to read, where the files hold several."""
    separator: Text | None = None
    """Cuts a text file into documents. Without it, a text file is one document."""
    where: _Where | None = since_format_2(None)
    """A DuckDB expression over a record's fields. Only records that make it true are kept."""
    text_field: Text = "text"
    """The field or column that holds the text; `a.b` reaches into a nested one."""
    template: _Template | None = since_format_2(None)
    """Instead of `text_field`: Jinja that makes the text from the record's fields."""
    id_field: Text = "id"
    """Recorded in the provenance where a record has it."""
    encoding: Encoding = "utf-8"
    """The encoding of text formats."""

    @model_validator(mode="after")
    def _has_its_text_one_way(self) -> Self:
        ways = [key for key in ("template", "chat") if getattr(self, key, None)]
        if (ways := ways + ["text_field"] * (self.text_field != "text"))[1:]:
            raise ValueError(f"takes `{ways[0]}` or `{ways[1]}`, not both")
        return self


class Source(_Reading):
    urls: Location | None = None
    """Instead of `path`: a file, local or remote, with one URL a line."""
    chat: Text | None = since_format_2(None)
    """Instead of `text_field`: a field of messages, for the tokenizer's chat template."""
    repeat: float = Field(default=1.0, gt=0, le=100)
    """Passes over this source: 0.5 is half of it, 2.5 two copies and half a chance of a third."""
    on_bad_record: Literal["fail", "skip"] = "fail"
    """`skip` counts a broken record in the ledger and goes on."""
    on_bad_file: Literal["fail", "skip"] = since_format_2("fail")
    """`skip` leaves out the whole of a broken file, lists it and goes on."""
    file_fraction: float = since_format_2(1.0, gt=0, le=1)
    """The share of the files to read, rounded up. A smaller choice lies inside a larger one."""
    role: Literal["train", "validation"] = since_format_2("train")
    """`validation` holds the whole source out, as a split of its own."""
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
    """`drop` removes the training documents that leak it, and `block` fails the build on any."""

    @model_validator(mode="after")
    def _has_a_path(self) -> Self:
        if not self.path:
            raise ValueError("needs a `path`")
        return self


def as_source(benchmark: Benchmark) -> Source:
    return Source(**{key: getattr(benchmark, key) for key in _Reading.model_fields})


def as_read(source: Source) -> Source:
    """Without the keys that say which files it has, or how much of it a mix may take."""
    aside = ("path", "urls", "file_fraction", "max_epochs")
    return source.model_copy(update={key: Source.model_fields[key].default for key in aside})
