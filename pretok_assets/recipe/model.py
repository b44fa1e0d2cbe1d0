"""Every setting, declared once. `docs/recipe.md` is held to these declarations by a test."""

import codecs
import os
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_origin

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PrivateAttr,
    model_validator,
)

from pretok_assets.recipe.loading import load_model


def _listed(value: object) -> object:
    return [value] if isinstance(value, str | Path) else value


def _path_as_text(value: object) -> object:
    return str(value) if isinstance(value, Path) else value


def _known_encoding(name: str) -> str:
    try:
        "".encode(name)
        return codecs.lookup(name).name
    except LookupError:
        raise ValueError("is not a text encoding that Python knows") from None


def _require_distinct(key: str, names: Iterable[str]) -> None:
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"{key}: the name {repeated[0]} is used twice")


Text = Annotated[str, Field(min_length=1)]
Location = Annotated[Text, BeforeValidator(_path_as_text)]
Share = Annotated[float, Field(ge=0, le=1)]
FormatName = Literal["jsonl", "json", "parquet", "arrow", "csv", "tsv", "text"]
Column = Literal["attention_mask", "labels", "position_ids", "segment_ids"]


class Section(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True
    )

    @model_validator(mode="before")
    @classmethod
    def _skip_empty_sections(cls, data: Any) -> Any:
        """A heading whose lines are all commented out reads as null, and means the defaults."""
        if not isinstance(data, dict):
            return data
        headings = {
            name
            for name, field in cls.model_fields.items()
            if isinstance(field.default, Section) or get_origin(field.annotation) is tuple
        }
        return {k: v for k, v in data.items() if v is not None or k not in headings}


class Source(Section):
    name: Text
    """Names the source in the ledger, the provenance and error messages."""
    path: Annotated[tuple[Location, ...], BeforeValidator(_listed)] = ()
    """A file, folder, glob or URL, or a list of them."""
    urls: Location | None = None
    """Instead of `path`: a file, local or remote, with one URL a line."""
    format: FormatName | None = None
    """`jsonl`, `json`, `parquet`, `arrow`, `csv`, `tsv` or `text`. Unset, extensions decide."""
    split: Text | None = None
    """The split to read, where the files hold several."""
    separator: Text | None = None
    """Cuts a text file into documents. Without it, a text file is one document."""
    text_field: Text = "text"
    """The field or column that holds the text; `a.b` reaches into a nested one."""
    id_field: Text = "id"
    """Recorded in the provenance where a record has it."""
    encoding: Annotated[str, AfterValidator(_known_encoding)] = "utf-8"
    """The encoding of text formats."""
    repeat: float = Field(default=1.0, gt=0, le=100)
    """Passes over this source: 0.5 is half of it, 2.5 two copies and half a chance of a third."""
    on_bad_record: Literal["fail", "skip"] = "fail"
    """`skip` counts a broken record in the ledger and goes on."""

    @model_validator(mode="after")
    def _has_one_location(self) -> Self:
        if bool(self.path) == bool(self.urls):
            raise ValueError("needs either `path` or `urls`")
        return self


class Sample(Section):
    fraction: float = Field(default=1.0, gt=0, le=1)
    """The share of documents to keep. A smaller sample lies inside a larger one."""
    dedup: bool = False
    """Drops exact duplicates across the whole corpus. The first source listed wins."""
    max_document_mb: float = Field(default=64.0, gt=0, le=1000)
    """A larger document is a bad record."""

    @property
    def max_document_bytes(self) -> int:
        return int(self.max_document_mb * 1_000_000)


class Tokenize(Section):
    tokenizer: Location
    """A Hub name, a folder, a `tokenizer.json` or a SentencePiece model."""
    revision: Text | None = None
    """The branch, tag or commit of a Hub tokenizer."""
    eos: Text = "auto"
    """Ends each document: `auto` (the tokenizer's own), `none`, or a token's text."""
    bos: Text = "auto"
    """Starts each document: `auto` (only if the tokenizer adds one), `none`, or a token's text."""
    min_tokens: int = Field(default=1, ge=1)
    """Shorter documents are dropped. BOS and EOS count."""
    special_tokens_in_text: Literal["text", "token"] = "text"
    """What a special token spelled out in a document becomes: ordinary `text`, or the `token`."""

    @property
    def splits_special(self) -> bool:
        return self.special_tokens_in_text == "text"


class Pack(Section):
    length: int = Field(default=2049, ge=1, le=2**24)
    """Tokens in a row."""
    mode: Literal["concat", "chunk", "truncate", "best_fit"] = "concat"
    """How documents become rows: `concat`, `chunk`, `truncate` or `best_fit`."""
    pad: Text = "auto"
    """Fills short rows: `auto` (the pad token, else EOS), or a token's text."""

    @property
    def pads(self) -> bool:
        return self.mode != "concat"


class Split(Section):
    test_fraction: float = Field(default=0.0, ge=0, lt=1)
    """The share of documents or rows held out."""
    by: Literal["document", "row"] = "document"
    """`document` keeps every text on one side. With `row`, a document can straddle the split."""

    @property
    def document_fraction(self) -> float:
        return self.test_fraction if self.by == "document" else 0.0


class Output(Section):
    rows_per_file: int = Field(default=20480, ge=1)
    """Rows in each Parquet file but a split's last."""
    files: int | None = Field(default=None, ge=1)
    """Instead of `rows_per_file`: this many train files, within a row of equal."""
    train_rows: int | None = Field(default=None, ge=1)
    """Keeps exactly this many train rows: the first of the shuffled order."""
    columns: Annotated[tuple[Column, ...], BeforeValidator(_listed)] = ()
    """More columns: any of `attention_mask`, `labels`, `position_ids` and `segment_ids`."""
    source_names: bool = True
    """`false` keeps file names and document ids out of the dataset folder."""

    @model_validator(mode="after")
    def _is_sized_one_way(self) -> Self:
        if self.files and self.rows_per_file != Output.model_fields["rows_per_file"].default:
            raise ValueError("takes `files` or `rows_per_file`, not both")
        if self.files and self.train_rows and self.files > self.train_rows:
            raise ValueError("has more `files` than `train_rows`")
        return self


class SqlCheck(Section):
    name: str = Field(pattern=r"^[A-Za-z0-9_]+$")
    """The check's name: letters, digits and underscores."""
    query: Text
    """One `SELECT` over the views. Every row that it returns offends."""
    blocking: bool = True
    """`false` only warns."""


class Checks(Section):
    max_skipped_share: Share | None = None
    """Blocks above this share of bad records. Unset, it is 1%, and any 10 are let through."""
    max_duplicate_share: Share = 0.1
    """Warns above this share of exact duplicates."""
    min_median_tokens: float = Field(default=4.0, ge=0)
    """Warns when a source's median document is shorter."""
    max_median_tokens: float = Field(default=100_000.0, ge=0)
    """Warns when a source's median document is longer."""
    max_shard_median_ratio: float = Field(default=4.0, ge=1)
    """Warns when a shard's median length is off its source's by more than this factor."""
    min_bytes_per_token: float = Field(default=1.2, ge=0)
    """Warns below this: the tokenizer does not fit the text."""
    max_bytes_per_token: float = Field(default=8.0, ge=0)
    """Warns above this: text is vanishing, or is very repetitive."""
    max_unknown_share: Share = 0.001
    """Warns above this share of unknown tokens."""
    max_special_share: Share = 0.0
    """Warns above this share of documents with a special id inside their text."""
    max_padding_share: Share = 0.1
    """Warns above this share of padding."""
    max_lost_share: Share = 0.01
    """Warns when packing loses more than this share of tokens."""
    max_one_token_row_share: Share = 0.001
    """Warns above this share of rows that repeat a single token."""
    sql: tuple[SqlCheck, ...] = ()
    """Your own checks."""

    @property
    def skipped_limit(self) -> tuple[float, int]:
        """The share of bad records that blocks, and how many are let through at any share."""
        return (0.01, 10) if self.max_skipped_share is None else (self.max_skipped_share, 0)


class Schedule(Section):
    cron: Text
    """When to look for new or changed sources, in UTC."""
    release: bool = False
    """Publishes after each scheduled build."""


class Card(Section):
    license: Text | None = None
    """A licence identifier that the Hub knows, such as `odc-by`."""
    language: Annotated[tuple[Text, ...], BeforeValidator(_listed)] = ()
    """Language codes."""
    pretty_name: Text | None = None
    """The card's title."""
    description: Text | None = None
    """The card's opening paragraph, in Markdown."""


class Release(Section):
    repo: str = Field(pattern=r"^[\w.-]+/[\w.-]+$")
    """The Hub dataset repository, as `owner/name`."""
    private: bool = True
    """Whether a new repository starts private."""


class Recipe(Section):
    """What a dataset contains. Relative paths start at the folder that it was loaded from."""

    name: str = Field(pattern=r"^\w[\w.-]*$", max_length=96)
    """Names the dataset and its default store: letters, digits, `.`, `_` and `-`."""
    seed: int = Field(default=0, ge=0, lt=2**64)
    """Decides the sample, the split and both shuffles."""
    shards: int = Field(default=8, ge=1, le=4096)
    """Dagster partitions of each stage."""
    sources: tuple[Source, ...] = Field(min_length=1)
    """Where the text is."""
    sample: Sample = Sample()
    tokenize: Tokenize
    pack: Pack = Pack()
    split: Split = Split()
    output: Output = Output()
    checks: Checks = Checks()
    schedule: Schedule | None = None
    card: Card = Card()
    release: Release | None = None

    _folder: Path = PrivateAttr(default_factory=Path.cwd)

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        _require_distinct("sources", (source.name for source in self.sources))
        _require_distinct("checks.sql", (check.name for check in self.checks.sql))
        if self.schedule and self.schedule.release and not self.release:
            raise ValueError("schedule.release: needs a `release` section that names the repo")
        return self

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read a YAML recipe, or raise a `PretokError` that names each wrong key."""
        recipe = load_model(cls, Path(path))
        recipe._folder = Path(path).absolute().parent
        return recipe


def locate(recipe: Recipe, location: str) -> str:
    """A URL as it is; a path made absolute from the recipe's folder."""
    if "://" in location:
        return location
    return os.path.normpath(recipe._folder / os.path.expanduser(location))


def source_named(recipe: Recipe, name: str) -> Source:
    return next(source for source in recipe.sources if source.name == name)
