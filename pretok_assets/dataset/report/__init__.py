"""`report.html`: one page that needs no network and runs no script.

Its first screen says whether the dataset is fit to train on. Sources are told apart by name and
never by colour, so the page reads the same with one source or with fifty.
"""

import re
from collections.abc import Iterable, Sequence
from functools import cache, partial

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined
from markdown_it import MarkdownIt
from markupsafe import Markup

from pretok_assets.dataset.accounts import PACKING, ledger_entries, tables_of, train_shares
from pretok_assets.dataset.figures import Figures, length_bars
from pretok_assets.dataset.headline import cautions, epochs_of, lost_shares, verdict
from pretok_assets.dataset.text import CODE, printable
from pretok_assets.dataset.trace import TracedRow
from pretok_assets.engine.wording import counted, percent, spelled
from pretok_assets.recipe import Recipe
from pretok_assets.recipe.model import validation_sides
from pretok_assets.recipe.repeat import repeat_of
from pretok_assets.recipe.source import steps_of
from pretok_assets.store.ledger import Ledger
from pretok_assets.store.sealed import DatasetManifest


def render_report(
    recipe: Recipe,
    manifest: DatasetManifest,
    mixed: Ledger,
    figures: Figures,
    rows: Sequence[TracedRow],
) -> str:
    names = [*manifest.ledger.sources, *(each.name for each in manifest.benchmarks)]
    names += [each.name for each in manifest.removals]
    page = (
        environment(__name__)
        .get_template("page.html.jinja")
        .render(
            recipe=recipe,
            manifest=manifest,
            figures=figures,
            rows=rows,
            cautions=list(cautions(recipe, manifest, figures)),
            verdict=verdict(recipe, manifest, figures),
            epochs=epochs_of(manifest.ledger, mixed),
            lost=lost_shares(recipe, manifest.ledger, mixed),
            steps_of=steps_of,
            tables=tables_of(recipe, manifest),
            packing=PACKING[recipe.pack.mode],
            shares=train_shares(manifest.ledger),
            validated={split: source for source, split in validation_sides(recipe).items()},
            entries=partial(ledger_entries, recipe),
            length_bars=length_bars,
            repeat_of=repeat_of,
            sentence=partial(_sentence, _parts_of_sentences(names)),
        )
    )
    return printable(page)


def _parts_of_sentences(names: Iterable[str]) -> re.Pattern[str]:
    """Finds the names that could disturb a sentence around them, and its code."""
    odd = {spelled(name) for name in names if not name.isascii()}
    longest_first = sorted(odd, key=lambda name: (-len(name), name))
    return re.compile(f"({'|'.join(map(re.escape, longest_first)) or '(?!)'})|{CODE.pattern}")


def _sentence(parts: re.Pattern[str], text: str) -> Markup:
    """A name is isolated, since one written right to left would reorder its neighbours."""
    forms = ("{}", "<bdi>{}</bdi>", "<code>{}</code>")
    pieces = enumerate(parts.split(text))
    return Markup().join(Markup(forms[n % 3]).format(piece) for n, piece in pieces if piece)


def _markdown(text: str) -> Markup:
    """HTML in the text stays text, and an image is not fetched."""
    return Markup(MarkdownIt("js-default").disable("image").render(text))


@cache
def environment(package: str) -> Environment:
    """For the templates of a package, which may use the report's style and macros."""
    templates = Environment(
        loader=ChoiceLoader([PackageLoader(package, ""), PackageLoader(__name__, "")]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {
        "number": "{:,}".format,
        "percent": percent,
        "counted": counted,
        "markdown": _markdown,
        "isolated": Markup("<bdi>{}</bdi>").format,
    }
    return templates
