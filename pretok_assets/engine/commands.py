"""Commands that a message offers, written so that they can be pasted into a shell."""

import re
import shlex
import shutil
import sys
from pathlib import Path

from pretok_assets.recipe import Recipe
from pretok_assets.recipe.model import file_of


def program() -> str:
    """`pretok`, or its full path if its virtual environment is not active."""
    return "pretok" if shutil.which("pretok") else str(Path(sys.executable).with_name("pretok"))


def listing_command(recipe: Recipe, store: str, check: str) -> str | None:
    """The command that lists every row of a recipe's own check, if the recipe came from a file."""
    query = next((own.query.strip() for own in recipe.checks.sql if own.name == check), None)
    if not (query and (file := file_of(recipe))):
        return None
    end_of_options = ["--"] * query.startswith("-")  # a query may open with a comment
    command = shlex.join([program(), "sql", str(file), "--out", store, "--full", *end_of_options])
    # SQL is full of single quotes, which read better inside double ones.
    is_plain = "'" in query and not re.search(r'["$`\\!]', query)
    return f'{command} "{query}"' if is_plain else f"{command} {shlex.quote(query)}"
