"""Every setting, declared once. A test compares `docs/reference/recipe.md` with this model."""

import os
import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    JsonValue,
    PrivateAttr,
    field_validator,
    model_validator,
)

from pretok_assets.errors import RecipeError
from pretok_assets.recipe.extending import Base, read_extended
from pretok_assets.recipe.loading import validate
from pretok_assets.recipe.section import (
    Location,
    Section,
    Share,
    Text,
    TokenCount,
    listed,
    with_booleans,
)
from pretok_assets.recipe.source import Benchmark, Removal, Source
from pretok_assets.steps.code import Code, find_code

Column = Literal["attention_mask", "labels", "position_ids", "segment_ids"]
NAME = r"^\w[\w.-]*$"
VALIDATION = "validation_"
_MAX_SPLIT_NAME = 120
WRITTEN_METADATA = (
    *("pretty_name", "license", "language", "size_categories"),
    *("task_categories", "tags", "configs", "dataset_info"),
)
"""The keys of a card's header that pretok writes."""


class Sample(Section):
    fraction: float = Field(default=1.0, gt=0, le=1)
    """The share of documents to keep. A smaller sample is a subset of a larger one."""
    dedup: bool = False
    """Drops exact duplicates across the corpus. The most repeated source wins, then the first."""
    near_dedup: float | None = Field(default=None, ge=0.5, le=1)
    """Drops near-duplicates at or above this Jaccard similarity of word 5-grams (0.5 to 1)."""
    max_document_mb: float = Field(default=64.0, gt=0, le=1000)
    """A document with more MB of text than this is a bad record."""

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
    """Drops documents with fewer tokens than this, counting BOS and EOS."""
    special_tokens_in_text: Literal["text", "token"] = "text"
    """Whether a special token written in a document is encoded as `text` or as that `token`."""
    chat_template: Location | None = None
    """A local file with a Jinja chat template, which replaces the tokenizer's own."""
    add_tokens: Annotated[tuple[Text, ...], BeforeValidator(listed)] = ()
    """Special tokens to add, in this order, after the tokenizer's last id."""

    @property
    def splits_special(self) -> bool:
        return self.special_tokens_in_text == "text"


class Pack(Section):
    length: int = Field(default=2049, ge=1, le=2**24)
    """The number of tokens in each row."""
    mode: Literal["concat", "chunk", "truncate", "best_fit"] = "concat"
    """How documents become rows: `concat`, `chunk`, `truncate` or `best_fit`."""
    pad: Text = "auto"
    """Fills short rows: `auto` (the pad token, else EOS), or a token's text."""

    @property
    def pads(self) -> bool:
        return self.mode != "concat"


class Phase(Section):
    name: str = Field(pattern=r"^[A-Za-z0-9_][A-Za-z0-9_.-]*$", max_length=64)
    """Names the phase: letters, digits, `.`, `_` and `-`."""
    tokens: TokenCount
    """The phase's size in tokens: `400k`, `10M`, `1.5B`, `2T` or a number."""
    weights: dict[Text, Annotated[float, Field(ge=0)]]
    """Maps each source to its relative share of the tokens. A source left out gets none."""

    @model_validator(mode="after")
    def _has_a_weight(self) -> Self:
        if not any(self.weights.values()):
            raise ValueError("needs a source with a weight above 0")
        return self


class ContinueFrom(Section):
    dataset: Location
    """The folder or URL of the dataset that the run has read so far, with or without `@BUILD`."""
    rows: int | None = Field(default=None, ge=0, lt=2**63)
    """How many of its train rows were trained on. Unset, all were. `0` pins the held-out sets."""


class Split(Section):
    test_fraction: float = Field(default=0.0, ge=0, lt=1)
    """The share of documents or rows to hold out as the test split."""
    by: Literal["document", "row"] = "document"
    """`document` holds out whole texts. With `row`, a document can be in both train and test."""
    validation_documents: int = Field(default=0, ge=0, lt=2**63)
    """How many of each source's documents to hold out for validation, up to a tenth of them."""
    seed: int | None = Field(default=None, ge=0, lt=2**64)
    """Chooses the held-out documents. By default, test uses `seed` and validation uses 0."""

    @model_validator(mode="after")
    def _uses_its_seed(self) -> Self:
        is_by_row = self.by == "row" and self.test_fraction and not self.validation_documents
        if is_by_row and self.seed is not None:
            raise ValueError("takes no `seed` with `by: row`, since the recipe's orders the rows")
        return self

    @property
    def document_fraction(self) -> float:
        return self.test_fraction if self.by == "document" else 0.0


class Output(Section):
    rows_per_file: int = Field(default=20480, ge=1)
    """The number of rows in each Parquet file. A split's last file may have fewer."""
    files: int | None = Field(default=None, ge=1)
    """Replaces `rows_per_file`: writes this many train files, equal in size to within a row."""
    train_rows: int | None = Field(default=None, ge=1)
    """Keeps exactly this many train rows, from the start of the shuffled order."""
    columns: Annotated[tuple[Column, ...], BeforeValidator(listed)] = ()
    """Adds any of the columns `attention_mask`, `labels`, `position_ids` and `segment_ids`."""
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
    """One `SELECT` over the views. The check fails if it returns any rows."""
    blocking: bool = True
    """Whether a failure stops the build. With `false`, it only warns."""


class Checks(Section):
    max_skipped_share: Share | None = None
    """Fails the build above this share of skipped records. Unset, it allows 1% or 10 records."""
    max_duplicate_share: Share = 0.1
    """Warns when more than this share of the documents are exact duplicates."""
    max_contaminated_share: Share = 0.001
    """Warns when more than this share of a source's documents is dropped as leaks."""
    max_near_duplicate_share: Share = 0.3
    """Warns when more than this share of a source's documents is dropped as near-duplicates."""
    min_median_tokens: float = Field(default=4.0, ge=0)
    """Warns when a source's median document has fewer tokens than this."""
    max_median_tokens: float = Field(default=100_000.0, ge=0)
    """Warns when a source's median document has more tokens than this."""
    max_shard_median_ratio: float = Field(default=4.0, ge=1)
    """Warns when a source's median length in one shard is off by more than this factor."""
    min_bytes_per_token: float = Field(default=1.2, ge=0)
    """Warns when a source has fewer bytes per token, a sign that the tokenizer fits it badly."""
    max_bytes_per_token: float = Field(default=8.0, ge=0)
    """Warns when a source has more bytes per token, a sign of lost or very repetitive text."""
    max_unknown_share: Share = 0.001
    """Warns when more than this share of a source's tokens are the unknown token."""
    max_special_share: Share = 0.0
    """Warns when more than this share of a source's documents contain a special token."""
    max_padding_share: Share = 0.1
    """Warns when more than this share of the rows' tokens is padding."""
    max_lost_share: Share = 0.01
    """Warns when packing loses more than this share of tokens."""
    max_one_token_row_share: Share = 0.001
    """Warns when more than this share of the rows only repeat a single token."""
    sql: tuple[SqlCheck, ...] = ()
    """Your own checks, written in SQL."""

    @property
    def skipped_limit(self) -> tuple[float, int]:
        """The largest share of skipped records that passes, and a count that always passes."""
        return (0.01, 10) if self.max_skipped_share is None else (self.max_skipped_share, 0)


class Schedule(Section):
    cron: Text
    """A cron line, in UTC, that says when to look for new or changed sources."""
    release: bool = False
    """Whether to publish to the Hub after each scheduled build."""


class Card(Section):
    license: Text | None = None
    """A licence identifier that the Hub knows, such as `odc-by`."""
    language: Annotated[tuple[Text, ...], BeforeValidator(listed)] = ()
    """The codes of the dataset's languages, such as `en`."""
    pretty_name: Text | None = None
    """The card's title."""
    description: Text | None = None
    """The card's opening paragraph, in Markdown."""
    metadata: dict[Text, JsonValue] = Field(default={})
    """More keys for the card's header, such as `extra_gated_prompt`."""

    @field_validator("metadata")
    @classmethod
    def _adds_to_the_header(cls, metadata: dict[str, JsonValue]) -> dict[str, JsonValue]:
        if key := next((key for key in metadata if key in WRITTEN_METADATA), None):
            advice = f"Set `card.{key}` instead" if key in cls.model_fields else "Remove it"
            raise ValueError(f"cannot set `{key}`, which pretok writes itself. {advice}")
        return {key: with_booleans(value) for key, value in metadata.items() if value is not None}


class Release(Section):
    repo: str = Field(pattern=r"^[\w.-]+/[\w.-]+$")
    """The Hub dataset repository, as `owner/name`."""
    private: bool = True
    """Whether a new repository starts private. While this is true, a public one is refused."""
    gated: Annotated[Literal[False, "auto", "manual"], BeforeValidator(with_booleans)] = False
    """`auto` or `manual` makes users ask for access. A release never loosens a gate."""


class Recipe(Section):
    """What a dataset contains. Relative paths start at the folder that it was loaded from."""

    name: str = Field(pattern=NAME, max_length=96)
    """Names the dataset and its default store: letters, digits, `.`, `_` and `-`."""
    seed: int = Field(default=0, ge=0, lt=2**64)
    """The random seed for the sample, the test split and both shuffles."""
    shards: int = Field(default=8, ge=1, le=4096)
    """The number of Dagster partitions in each stage. Changing it can change the rows."""
    sources: tuple[Source, ...] = Field(min_length=1)
    """The list of sources, each of which says where some text is and how to read it."""
    sample: Sample = Sample()
    decontaminate: tuple[Benchmark, ...] = ()
    """The benchmarks to keep out of train. Each is read like a source."""
    remove: tuple[Removal, ...] = ()
    """Lists of the ids of documents to take out of every split, with all copies of their texts."""
    tokenize: Tokenize
    continue_from: ContinueFrom | None = None
    mix: tuple[Phase, ...] = ()
    """The phases of training, in order. Without it, all the text is used once."""
    pack: Pack = Pack()
    split: Split = Split()
    output: Output = Output()
    checks: Checks = Checks()
    keep_versions: int | None = Field(default=None, ge=1)
    """Each build deletes all but this many of the newest sealed builds. Unset, all are kept."""
    schedule: Schedule | None = None
    card: Card = Card()
    release: Release | None = None

    _folder: Path = PrivateAttr(default_factory=Path.cwd)
    _bases: tuple[Base, ...] = PrivateAttr(default=())
    _file: Path | None = PrivateAttr(default=None)

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        _require_distinct("sources", (source.name for source in self.sources))
        _require_distinct("decontaminate", (each.name for each in self.decontaminate))
        _require_distinct(
            "remove", [e.name for e in self.decontaminate] + [e.name for e in self.remove]
        )
        _require_distinct("checks.sql", (check.name for check in self.checks.sql))
        if self.schedule and self.schedule.release and not self.release:
            raise ValueError("schedule.release: needs a `release` section that names the repo")
        if all(source.role == "validation" for source in self.sources):
            raise ValueError("sources: all have `role: validation`, so nothing is left to train on")
        if self.continue_from and self.split.by == "row" and self.split.test_fraction:
            raise ValueError(
                "continue_from: a split by row could hold out text that was trained on. "
                "Set `split.by: document`"
            )
        if (masked := masked_sources(self)) and not self.pack.pads:
            raise ValueError(
                f"pack.mode: `concat` would cut the conversations of {masked[0]}, which has "
                "`loss: assistant`. Set `pack.mode: best_fit`"
            )
        _require_distinct("tokenize.add_tokens", self.tokenize.add_tokens)
        _require_split_names(self)
        if self.mix:
            _require_mixable(self)
        return self

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read a YAML recipe, or raise a `PretokError` that names each wrong key."""
        settings, bases = read_extended(cls, Path(path))
        try:
            recipe = validate(cls, settings, Path(path))
        except RecipeError as error:
            files = " or ".join(str(base.path) for base in bases)
            raise RecipeError(f"{error}\nThe key may be in {files}.") if bases else error from None
        recipe._folder, recipe._bases = Path(path).absolute().parent, bases
        recipe._file = Path(path).absolute()
        return recipe


def validation_sides(recipe: Recipe) -> dict[str, str]:
    """Map each source that has a validation set to its split, named as `datasets` allows."""
    return {
        source.name: VALIDATION + re.sub(r"[^A-Za-z0-9_]", "_", source.name)
        for source in recipe.sources
        if source.role == "validation" or recipe.split.validation_documents
    }


def masked_sources(recipe: Recipe) -> list[str]:
    return [source.name for source in recipe.sources if source.loss != "all"]


def _require_distinct(key: str, names: Iterable[str]) -> None:
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"{key}: the name {repeated[0]} is used twice")


def _require_split_names(recipe: Recipe) -> None:
    """Splits become folders, so their names must be short and differ in more than case."""
    owners: dict[str, str] = {}
    for source, split in validation_sides(recipe).items():
        if len(split) > _MAX_SPLIT_NAME:
            raise ValueError(f"sources: the name {source[:40]}... is too long to name a split")
        if (other := owners.setdefault(split.lower(), source)) != source:
            raise ValueError(f"sources: {other} and {source} would both give the split {split}")


def _require_mixable(recipe: Recipe) -> None:
    _require_distinct("mix", (phase.name for phase in recipe.mix))
    roles = {source.name: source.role for source in recipe.sources}
    for number, phase in enumerate(recipe.mix):
        for name in phase.weights:
            if name not in roles:
                known = ", ".join(roles)
                raise ValueError(f"mix[{number}].weights: {name} is no source. There are: {known}")
            if roles[name] != "train":
                raise ValueError(f"mix[{number}].weights: {name} has `role: validation`")
    if repeated := [source.name for source in recipe.sources if source.fixed_repeat != 1]:
        raise ValueError(f"mix: its weights set the passes, so take `repeat` off {repeated[0]}")
    if recipe.output.train_rows:
        raise ValueError("mix: its `tokens` set the size, so remove `output.train_rows`")
    if recipe.split.by == "row" and recipe.split.test_fraction:
        raise ValueError("mix: a split by row would take rows from it. Set `split.by: document`")


def locate(recipe: Recipe, location: str) -> str:
    """Make a path absolute, starting from the recipe's folder. A URL is returned as it is."""
    if "://" in location:
        return location
    return os.path.normpath(recipe._folder / os.path.expanduser(location))


def codes_of(recipe: Recipe, source: Source) -> dict[str, Code]:
    """The code of each `map` step as it is now, by the step's name. None of it is run."""
    codes = {}
    for step in (step for step in source.steps if not step.where):
        try:
            if not step.map:
                raise ValueError("a published recipe has only its hash. Give it a `map`")
            folder = Path(locate(recipe, step.folder))
            codes[step.name] = find_code(
                folder, step.map, step.files, step.arguments, is_batched=step.batched
            )
        except (OSError, SyntaxError, ValueError) as error:
            raise RecipeError(f"{source.name}: cannot use the step {step.name}: {error}.") from None
    return codes


def source_named(recipe: Recipe, name: str) -> Source:
    return next(source for source in recipe.sources if source.name == name)


def seed_of_test(recipe: Recipe) -> int:
    return recipe.seed if recipe.split.seed is None else recipe.split.seed


def file_of(recipe: Recipe) -> Path | None:
    """The file that the recipe was loaded from, if any."""
    return recipe._file


def bases_of(recipe: Recipe) -> tuple[Base, ...]:
    """The files that the recipe extends, nearest first."""
    return recipe._bases
