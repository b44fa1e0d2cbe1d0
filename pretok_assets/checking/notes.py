"""Say what a measurement describes, when later stages change the data that it was made on."""

from pretok_assets.recipe import Recipe


def measured_before(recipe: Recipe) -> str:
    """The note for a check on documents."""
    settings = {
        "dedup": recipe.sample.dedup,
        "near_dedup": recipe.sample.near_dedup,
        "decontaminate": recipe.decontaminate,
        "remove": recipe.remove,
        "continue_from": recipe.continue_from,
        "mix": recipe.mix,
        "train_rows": recipe.output.train_rows,
    }
    *others, last = [f"`{key}`" for key, value in settings.items() if value] or [""]
    keys = f"{', '.join(others)} and {last}" if others else last
    return keys and f"The figures include documents that a later stage may still drop for {keys}."


def measured_before_the_cut(recipe: Recipe) -> str:
    """The note for a check on packed rows."""
    is_cut = bool(recipe.output.train_rows)
    return "The figures cover all packed rows, even those beyond `train_rows`." * is_cut
