"""The commands that look at the data: `trace`, `find` and `browse`."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import asdict
from tempfile import TemporaryDirectory

from pretok_assets.cli import progress
from pretok_assets.cli.output import say, say_json, table_of
from pretok_assets.dataset.trace import RUN_TOKENS, StepSummary, TracedRow, TracedSpan, Tracer
from pretok_assets.engine.context import RunOptions
from pretok_assets.engine.pool import Silent, open_pool
from pretok_assets.engine.wording import counted, percent
from pretok_assets.explore import finding
from pretok_assets.explore.patterns import BenchmarkItems, ExactText, Pattern
from pretok_assets.graph import prepare
from pretok_assets.io.loopback import HOST, listen
from pretok_assets.recipe import Recipe
from pretok_assets.store.files import Store

_DOCUMENTS_SHOWN, _NUMBERS_SHOWN = 50, 10


def _origin(of: TracedSpan | finding.FoundDocument) -> str:
    parts = f"source {of.source}", of.file and f"file {of.file}", f"line {of.line}"
    return ", ".join(filter(None, [*parts, of.id and f"id {of.id}"])).replace("\n", "\\n")


def show_step(step: int, summary: StepSummary) -> None:
    total, rows = sum(tokens for _, tokens in summary.tokens), summary.rows
    sources = [(name, f"{n:,}", percent(n / total)) for name, n in summary.tokens]
    repeats = [(str(r.idx), percent(r.share), r.source, r.excerpt[:60]) for r in summary.repetitive]
    header = ["most repetitive rows", f"runs of {RUN_TOKENS} repeated", "source", "commonest run"]
    say(
        f"Step {step} has the rows {rows[0]} to {rows[-1]}.\n",
        table_of(["source", "tokens", "share"], sources) + "\n",
        table_of(header, repeats) if repeats else f"No row repeats a run of {RUN_TOKENS} tokens.",
        "",
    )


def show_trace(rows: Sequence[TracedRow], as_json: bool) -> None:
    if as_json:
        return say_json([asdict(row) for row in rows])
    for row in rows:
        padding = f", with {row.padding:,} tokens of padding" if row.padding else ""
        say(f"=== {row.split} row {row.idx}, in {row.file}{padding}")
        for span in row.spans:
            last, offset = span.length - 1, span.document_offset
            pieces = (f"⟦{p.text}⟧" if p.has_loss else p.text for p in span.pieces)
            trained = sum(piece.length for piece in span.pieces if piece.has_loss)
            say(
                f"--- {_origin(span)}" + (f", copy {span.copy + 1}" if span.copy else ""),
                f"--- row tokens {span.start}-{span.start + last}, document tokens "
                f"{offset}-{offset + last} of {span.document_tokens}"
                + (f", {trained} under loss in ⟦ ⟧" if span.pieces else ""),
                "".join(pieces) or span.text,
            )
    return None


def find(
    recipe: Recipe,
    options: RunOptions,
    text: str | None,
    items: str | None,
    fields: list[str],
    batch_size: int | None,
    as_json: bool,
) -> None:
    with (
        progress.watch() as observer,
        open_pool(options.workers, None, observer) as pool,
        TemporaryDirectory(prefix="pretok-items-") as scratch,
    ):
        state, manifest = finding.finished_build(context := prepare(recipe, options))
        pattern: Pattern
        if items:
            pattern = BenchmarkItems.index(context, items, fields, Store(scratch))
        else:
            pattern = ExactText.of(text or "", context)
        found = finding.find(state, manifest, pool, pattern, batch_size)
    if as_json:
        say_json(asdict(found))
    else:
        _show_found(found)


def _show_found(found: finding.Found) -> None:
    for document in found.documents[:_DOCUMENTS_SHOWN]:
        say(_origin(document))
        if document.item:
            say(f"  holds the item in {document.item}")
        if document.dropped:
            say(f"  dropped as {document.dropped}: {document.evidence}")
        for each in document.copies:
            steps = f", {_numbers('step', each.steps)}" if each.steps else ""
            say(f"  copy {each.copy + 1} in {each.split}: {_numbers('row', each.rows)}{steps}")
    if more := len(found.documents[_DOCUMENTS_SHOWN:]):
        say(f"... and {more:,} more, which `--json` lists.")
    documents = counted(
        len({(d.source, d.file, d.line, d.id) for d in found.documents}), "document"
    )
    say(
        "",
        *found.caveats,
        f"The search of the build {found.build} found {documents}.",
        found.verdict,
    )


def _numbers(noun: str, numbers: list[int]) -> str:
    shown = " ".join(map(str, numbers[:_NUMBERS_SHOWN]))
    more = f" and {len(numbers) - _NUMBERS_SHOWN:,} more" if numbers[_NUMBERS_SHOWN:] else ""
    return f"{noun}{'s' if numbers[1:] else ''} {shown}{more}"


def browse(target: str | tuple[Recipe, RunOptions], port: int) -> None:
    from pretok_assets.explore.browse import serve
    from pretok_assets.explore.browse.pages import Site

    with listen(port) as listener, ExitStack() as stack:
        if isinstance(target, str):
            site = Site(Tracer.at(target))
        else:
            state, manifest = finding.finished_build(context := prepare(*target))
            pool = stack.enter_context(open_pool(target[1].workers, None, Silent()))
            site = Site(Tracer(context.folder, manifest, context.reference()), (state, pool))
        url = f"http://{HOST}:{listener.getsockname()[1]}"
        print(f"Open {url} in a browser. Ctrl-C stops the server.", flush=True)
        serve(site, listener)
