"""`pretok export`: write a sealed build for a trainer, and print the lines that it needs."""

from typing import Annotated, Literal

from typer import Option

from pretok_assets.cli.options import Json, Out, RecipePath, Workers

ExportName = Literal["datasets", "llmc", "megatron", "nanogpt", "nanotron", "olmo"]


def export_build(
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
    from pretok_assets.recipe import Recipe

    loaded = Recipe.load(recipe)
    from pretok_assets.cli import progress
    from pretok_assets.dataset.text import printable
    from pretok_assets.engine.context import RunOptions
    from pretok_assets.publish.export import export

    with progress.watch() as observer:
        done = export(loaded, RunOptions(out, workers), observer, name, to)
    if json:
        print(done.model_dump_json(indent=2))
        return
    counts = " and ".join(f"{tokens:,} {split}" for split, tokens in done.tokens.items())
    summary = f"Exported {counts} tokens to {done.folder}, matching the ledger."
    print(
        printable(f"{summary}\nPut this in your trainer's configuration:\n\n{done.configuration}")
    )
