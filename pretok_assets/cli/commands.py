"""The commands: each parses its arguments, makes one call, and prints the result."""

import os
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer
from typer import Argument, Option

from pretok_assets.cli.options import (
    BatchSize,
    Cluster,
    Dataset,
    Json,
    Out,
    RecipePath,
    Reuse,
    Target,
    Workers,
)
from pretok_assets.errors import InputError, RecipeError

if TYPE_CHECKING:
    from pretok_assets.engine.context import RunOptions
    from pretok_assets.recipe import Recipe

ExportName = Literal["datasets", "llmc", "megatron", "nanogpt", "nanotron", "olmo"]

app = typer.Typer(
    help="Turn raw text into a tokenized, shuffled and checked training dataset.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"pretok {version('pretok')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    pass


def _load(
    path: Path,
    out: str | None,
    workers: int | None = None,
    cluster: str | None = None,
    reuse: list[str] | None = None,
) -> tuple["Recipe", "RunOptions"]:
    from pretok_assets.recipe import Recipe

    recipe = Recipe.load(path)
    from pretok_assets.engine.context import RunOptions

    return recipe, RunOptions(out, workers, cluster, reuse=tuple(reuse or ()))


def _is_dataset(target: str, out: str | None) -> bool:
    from pretok_assets.store.dataset import parse_location

    if "://" in target or os.path.isdir(parse_location(target)[0].url):
        if out:
            raise RecipeError("--out names a recipe's store, and a dataset is read without one.")
        return True
    if not os.path.exists(os.path.expanduser(target)):
        raise RecipeError(f"{target} is neither a recipe nor a dataset folder: it does not exist.")
    return False


@app.command()
def demo(out: Out = None, workers: Workers = None, json: Json = False) -> None:
    """Build a dataset from Python's own source and help texts."""
    from pretok_assets.cli import output
    from pretok_assets.recipes import DEMO_STORE, write_demo

    recipe, store = write_demo(), out or DEMO_STORE
    build(recipe, store, workers, json=json)
    if not json:
        output.show_next_steps(recipe, store)


@app.command()
def init(
    name: Annotated[
        str,
        Option(
            "--from",
            metavar="NAME",
            help="The recipe to print: starter, two-phase-mix, mid-training, olmo3-quality, "
            "apertus-top-tenth, pico-dolma, gpt2-clm or maxtext-chunk.",
        ),
    ] = "starter",
) -> None:
    """Print a commented recipe."""
    from pretok_assets.recipes import shipped_recipe

    print(shipped_recipe(name), end="")


@app.command()
def plan(recipe: RecipePath, json: Json = False) -> None:
    """Estimate a build from a small sample. Exits 1 if it would stop."""
    from pretok_assets.cli import output
    from pretok_assets.planning.estimate import estimate

    estimated = estimate(*_load(recipe, None))
    output.show_estimate(estimated, json)
    if estimated.would_stop:
        raise typer.Exit(1)


@app.command()
def build(
    recipe: RecipePath,
    out: Out = None,
    workers: Workers = None,
    cluster: Cluster = None,
    reuse: Reuse = None,
    json: Json = False,
) -> None:
    """Build whatever is missing or stale. Never uploads."""
    loaded = _load(recipe, out, workers, cluster, reuse)
    from pretok_assets.cli import output, progress
    from pretok_assets.orchestration import building

    try:
        with progress.watch() as observer:
            built = building.build(*loaded, observer)
    except InputError as error:
        if json:
            output.show_bad_files(error)
        raise
    output.show_dataset(loaded[0], built, json)


@app.command()
def ui(
    recipe: RecipePath,
    out: Out = None,
    port: Annotated[int, Option(min=1, max=65535, help="The port to serve the UI on.")] = 3000,
    workers: Workers = None,
    cluster: Cluster = None,
) -> None:
    """Start Dagster's UI and daemon on 127.0.0.1."""
    _, options = _load(recipe, out, workers, cluster)
    from pretok_assets.orchestration.ui import serve

    serve(recipe, options, port)


@app.command()
def release(
    recipe: RecipePath,
    out: Out = None,
    workers: Workers = None,
    cluster: Cluster = None,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Build, and list what would change on the Hub.")
    ] = False,
    overwrite_card: Annotated[
        bool, Option("--overwrite-card", help="Replace a card that was edited on the Hub.")
    ] = False,
    json: Json = False,
) -> None:
    """Build what is missing, then publish to the Hugging Face Hub."""
    loaded, options = _load(recipe, out, workers, cluster)
    options = replace(options, overwrite_card=overwrite_card)
    from pretok_assets.cli import output, progress
    from pretok_assets.orchestration import building

    with progress.watch() as observer:
        published = building.release(loaded, options, observer, dry_run=dry_run)
    output.show_release(published, dry_run, json)


@app.command()
def export(
    recipe: RecipePath,
    name: Annotated[ExportName, Option("--format", help="The layout to write.")],
    to: Annotated[
        str,
        Option(
            metavar="DIR",
            help="The folder or s3:// prefix to write. It must be empty or hold an earlier export.",
        ),
    ],
    out: Out = None,
    workers: Workers = None,
    json: Json = False,
) -> None:
    """Write a checked build in the form that a trainer reads. Never builds."""
    loaded = _load(recipe, out, workers)
    from pretok_assets.cli import output, progress
    from pretok_assets.publish.export import export

    with progress.watch() as observer:
        exported = export(*loaded, observer, name, to)
    output.show_export(exported, json)


@app.command()
def versions(dataset: Dataset, json: Json = False) -> None:
    """List a dataset's sealed builds, newest first."""
    from pretok_assets.cli import output
    from pretok_assets.dataset.versions import list_versions

    output.show_versions(list_versions(dataset), json)


@app.command()
def diff(
    a: Annotated[str, Argument(metavar="A", help="A dataset's folder or URL, or DATASET@BUILD.")],
    b: Annotated[str, Argument(metavar="B", help="The one to compare it with.")],
    json: Json = False,
) -> None:
    """Compare two datasets, or two builds of one. Reads no tokens."""
    from pretok_assets.cli import output
    from pretok_assets.dataset.diff import diff

    output.show_difference(diff(a, b), json)


@app.command()
def verify(dataset: Dataset, workers: Workers = None, json: Json = False) -> None:
    """Recompute a dataset's checks from its files alone."""
    from pretok_assets.cli import output, progress
    from pretok_assets.dataset.verify import verify

    with progress.watch() as observer:
        verification = verify(dataset, workers, observer)
    output.show_verification(verification, json)


@app.command()
def trace(
    dataset: Dataset,
    idx: Annotated[int | None, Option(min=0, help="The number of the row to show.")] = None,
    step: Annotated[
        int | None,
        Option(min=0, help="Show the rows of this training step instead. Steps count from 0."),
    ] = None,
    batch_size: BatchSize = None,
    split: Annotated[str, Option(help="The split: train, test or validation_SOURCE.")] = "train",
    json: Json = False,
) -> None:
    """Show a row's text and the documents that it came from."""
    if (idx is None) == (step is None) or (step is None) != (batch_size is None):
        raise RecipeError("Give either `--idx`, or `--step` with `--batch-size`.")
    from pretok_assets.cli import looking
    from pretok_assets.dataset.trace import Tracer

    tracer = Tracer.at(dataset)
    rows = tracer.rows_of(split, idx or step or 0, batch_size or 1)
    if batch_size and not json:
        looking.show_step(step or 0, tracer.summarise(split, rows))
    looking.show_trace(tracer.trace(split, rows), json)


@app.command()
def find(
    recipe: RecipePath,
    text: Annotated[str | None, Argument(help="The exact text to look for.")] = None,
    items: Annotated[
        str | None,
        Option(metavar="FILE", help="Look for this benchmark's items, as `decontaminate` would."),
    ] = None,
    field: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="The field of an item's text. May be repeated. Default: text."),
    ] = None,
    batch_size: BatchSize = None,
    out: Out = None,
    workers: Workers = None,
    json: Json = False,
) -> None:
    """Show which rows and steps hold a text, or which rule dropped it."""
    if bool(text) == bool(items) or (field and not items):
        raise RecipeError("Give either a text, or `--items` with any `--field`.")
    from pretok_assets.cli import looking

    looking.find(*_load(recipe, out, workers), text, items, field or ["text"], batch_size, json)


@app.command()
def browse(
    target: Target,
    port: Annotated[int, Option(min=0, max=65535, help="The port. 0 takes any free one.")] = 8300,
    out: Out = None,
    workers: Workers = None,
) -> None:
    """Serve a dataset's rows on 127.0.0.1. With a recipe, also search and see what was dropped."""
    from pretok_assets.cli import looking

    looking.browse(target if _is_dataset(target, out) else _load(Path(target), out, workers), port)


@app.command()
def sql(
    target: Target,
    query: Annotated[str, Argument(help="The SQL to run, such as: FROM ledger")],
    out: Out = None,
    full: Annotated[bool, Option("--full", help="Print every row, and long text whole.")] = False,
    json: Json = False,
) -> None:
    """Query a recipe's stages, or a dataset alone, with DuckDB."""
    from pretok_assets.cli import output
    from pretok_assets.dataset import queries
    from pretok_assets.engine.state import pinned_corpus, read_state
    from pretok_assets.graph import prepare

    if _is_dataset(target, out):
        result = queries.query_dataset(target, query)
    else:
        context = prepare(*_load(Path(target), out))
        output.show_gaps(state := read_state(context, pinned_corpus(context)))
        result = queries.query(state, query)
    with result as cursor:
        output.show_rows(cursor, json, full)


@app.command()
def clean(
    recipe: RecipePath,
    out: Out = None,
    everything: Annotated[
        bool, Option("--all", help="Delete the current stage files too.")
    ] = False,
    versions: Annotated[
        bool, Option("--versions", help="Delete every sealed build but the newest, too.")
    ] = False,
    json: Json = False,
) -> None:
    """Delete stale stage files. The newest sealed build is always kept."""
    from pretok_assets.cli import output, progress
    from pretok_assets.dataset.clean import clean

    with progress.watch() as observer:
        freed = clean(*_load(recipe, out, 1), observer, everything=everything, versions=versions)
    output.show_freed(freed, json)
