"""The arguments that several commands share."""

import os
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from pretok_assets.errors import RecipeError


def _not_a_file(store: str | None) -> str | None:
    if store and os.path.isfile(store):
        raise RecipeError(f"--out: {store} is a file. Give a folder or an s3:// prefix.")
    return store


RecipePath = Annotated[Path, Argument(metavar="RECIPE", help="The recipe's YAML file.")]
Dataset = Annotated[
    str,
    Argument(
        help="A dataset folder, or its s3://, hf:// or https:// URL. Add @BUILD for an older build."
    ),
]
Out = Annotated[
    str | None,
    Option(
        metavar="STORE",
        callback=_not_a_file,
        help="The folder or s3:// prefix that holds the build. Default: builds/NAME beside the "
        "recipe.",
    ),
]
Workers = Annotated[
    int | None, Option(min=1, help="The number of worker processes. Default: one for each core.")
]
Cluster = Annotated[
    str | None,
    Option(metavar="ADDRESS", help="Run the tasks on the Dask scheduler at this address."),
]
Json = Annotated[bool, Option("--json", help="Print the result as JSON.")]
Reuse = Annotated[
    list[str] | None,
    Option(metavar="STORE", help="Also reuse finished work from this store. May be repeated."),
]
Target = Annotated[
    str, Argument(metavar="RECIPE|DATASET", help="A recipe, or a dataset's folder or URL.")
]
BatchSize = Annotated[int | None, Option(min=1, help="The rows in one step, on all GPUs together.")]
