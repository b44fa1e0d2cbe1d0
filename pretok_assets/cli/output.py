"""What the commands print. Everything passes through `say`, so users' text stays text."""

import json
import shlex
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pretok_assets.checking.results import name_shards, records_of
from pretok_assets.cli.values import as_json_text, as_text
from pretok_assets.dataset.accounts import seen_table, tables_of, train_shares
from pretok_assets.dataset.text import printable
from pretok_assets.dataset.versions import Version, older_builds, stored_builds
from pretok_assets.engine.commands import listing_command, program
from pretok_assets.engine.wording import counted, percent
from pretok_assets.errors import InputError
from pretok_assets.store import dataset
from pretok_assets.store.files import Store
from pretok_assets.store.sealed import DatasetManifest, read_manifest

if TYPE_CHECKING:
    from pretok_assets.dataset.clean import Freed
    from pretok_assets.dataset.diff import Difference
    from pretok_assets.dataset.verify import Verification
    from pretok_assets.engine.state import State
    from pretok_assets.orchestration.building import Built
    from pretok_assets.planning.estimate import Estimate
    from pretok_assets.publish.export import Export
    from pretok_assets.publish.publication import Publication
    from pretok_assets.recipe import Recipe

_ROWS_SHOWN, _CELL_WIDTH = 1000, 100


def say(*lines: str) -> None:
    print(printable("\n".join(lines)))


def say_json(value: object) -> None:
    print(as_json_text(value))


def table_of(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Columns of numbers are aligned right, and others left."""
    lines = [[printable(cell).replace("\n", "\\n") for cell in row] for row in (header, *rows)]
    columns = []
    for cells in zip(*lines, strict=True):
        is_number = all(not cell.strip("0123456789.,%-") for cell in cells[1:])
        width = max(map(len, cells))
        columns.append([cell.rjust(width) if is_number else cell.ljust(width) for cell in cells])
    return "\n".join("  ".join(line).rstrip() for line in zip(*columns, strict=True))


def _size(size: float) -> str:
    for unit in ("bytes", "kB", "MB", "GB"):
        if size < 999.5:
            return f"{size:.3g} {unit}"
        size /= 1000
    return f"{size:,.2f} TB"


def show_dataset(recipe: "Recipe", built: "Built", as_json: bool) -> None:
    folder, units, skipped = built
    manifest = read_manifest(Store(folder))
    report = f"{folder}/{manifest.report_path}"
    older = {build.name: build.bytes for build in older_builds(stored_builds(Store(folder)))}
    if as_json:
        shown = manifest.model_dump(
            include={"build", "ledger", "phases", "benchmarks", "checks", "not_applicable"}
            | {"removals", "continue_from"}
        )
        shown |= {"stages": units, "bad_files": [file._asdict() for file in skipped]}
        return say_json({"dataset": folder, "report": report, **shown, "older_builds": older})
    work = [(stage, f"{n['made']:,}", f"{n['reused']:,}") for stage, n in units.items()]
    say("", table_of(["units of work", "made", "reused"], work), "")
    for table in tables_of(recipe, manifest).values():
        say(table_of(*table), "")
    if not manifest.phases and len(shares := train_shares(manifest.ledger)) > 1:
        say("Share of train tokens: " + ", ".join(f"{n} {percent(s)}" for n, s in shares.items()))
    say(
        *(f"{check.name}: {check.summary}" for check in manifest.not_applicable),
        *manifest.warnings(),
        *_listing_commands(recipe, manifest, folder.removesuffix(f"/{dataset.FOLDER}")),
        f"{sum(check.passed for check in manifest.checks)} checks passed. Report: {report}",
        *_older(older),
        "",
        f"from datasets import load_dataset; rows = {manifest.load_call(folder)}",
    )
    return None


def _older(sizes: dict[str, int]) -> Iterator[str]:
    if sizes:
        yield (
            f"The dataset also keeps {counted(len(sizes), 'older build')}, of "
            f"{_size(sum(sizes.values()))}. See `pretok versions` and `pretok clean --versions`."
        )


def _listing_commands(recipe: "Recipe", manifest: DatasetManifest, store: str) -> Iterator[str]:
    for check in manifest.checks:
        has_warned = check.asset == "train_test_split" and not check.passed
        if has_warned and (command := listing_command(recipe, store, check.name)):
            yield f"To list all the rows of {check.name}:\n  {command}"


def show_bad_files(error: InputError) -> None:
    say_json({"error": str(error), "bad_files": [file._asdict() for file in error.files]})


def show_next_steps(recipe: Path, store: str) -> None:
    pretok = program()
    say(
        "",
        "Next, try:",
        "  " + shlex.join([pretok, "trace", f"{store}/{dataset.FOLDER}", "--idx", "0"]),
        "  " + shlex.join([pretok, "browse", str(recipe), "--out", store]),
        "  " + shlex.join([pretok, "ui", str(recipe), "--out", store]),
        f"  {shlex.quote(pretok)} init > recipe.yaml",
    )


def show_estimate(estimate: "Estimate", as_json: bool) -> None:
    if as_json:
        return say_json(asdict(estimate))
    marks = {"EOS": estimate.eos, "BOS": estimate.bos, "pad": estimate.pad}
    figures = [
        ("documents", f"{estimate.documents:,}"),
        ("tokens", f"{estimate.tokens:,}"),
        ("lost in packing", f"{estimate.lost_share:.2%} of tokens"),
        ("padding", f"{estimate.padding_share:.2%} of the rows"),
        *((f"{split} rows", f"{rows:,}") for split, rows in estimate.rows.items()),
        *((f"{split} files", f"{files:,}") for split, files in estimate.files.items()),
        ("dataset on disk", _size(estimate.dataset_bytes)),
        ("stages on disk", _size(estimate.stage_bytes)),
        *((f"source {name}", f"{share:.1%} of tokens") for name, share in estimate.shares.items()),
        *(
            (f"{name} under loss", f"{n:,} tokens")
            for name, n in estimate.tokens_under_loss.items()
        ),
        *((name, f"{t.text!r}, id {t.id}" if t else "none") for name, t in marks.items()),
        ("tokenizer engine", estimate.engine),
    ]
    title = f"from {_size(estimate.sample_bytes)} of text"
    say(table_of(["Estimates", title], figures))
    budgets = [
        (name, f"{b.available:,}", f"{b.needed:,}", "" if b.epochs is None else f"{b.epochs:.3g}")
        for name, b in estimate.mix.items()
    ]
    if budgets:
        say("", table_of(["source", "tokens available", "tokens needed", "epochs"], budgets), "")
    if estimate.continue_from:
        say("", table_of(*seen_table(estimate.continue_from)), "")
    return say(*estimate.warnings) if estimate.warnings else None


def show_release(published: "Publication", dry_run: bool, as_json: bool) -> None:
    if as_json:
        return say_json(asdict(published))
    url, tag = published.url, published.tag
    if not dry_run:
        already = "" if published.commits else "Nothing had changed. "
        return say(f"{already}Released as {tag}: {url}")
    changes = [f"add {path}" for path in published.added]
    changes += [f"delete {path}" for path in published.deleted]
    return say(*changes, f"A release would make {len(changes):,} changes to {url}, as {tag}.")


def show_export(exported: "Export", as_json: bool) -> None:
    if as_json:
        return say_json(exported.model_dump())
    counts = " and ".join(f"{tokens:,} {split}" for split, tokens in exported.tokens.items())
    return say(
        f"Exported {counts} tokens to {exported.folder}, matching the ledger.",
        "Put this in your trainer's configuration:\n",
        exported.configuration,
    )


def show_versions(versions: Sequence[Version], as_json: bool) -> None:
    if as_json:
        return say_json([asdict(version) for version in versions])
    rows = [(v.build, v.time, f"{v.train_rows:,}", _size(v.bytes)) for v in versions]
    return say(
        table_of(["build", "sealed", "train rows", "size"], rows),
        "",
        "from datasets import load_dataset",
        *(f"rows = {version.load}" for version in versions),
    )


def show_difference(found: "Difference", as_json: bool) -> None:
    if as_json:
        return say_json(asdict(found))
    dumps = partial(json.dumps, ensure_ascii=False)
    keys = [f"{key}: {dumps(a)} in A, {dumps(b)} in B" for key, (a, b) in found.recipe.items()]
    ledger = [
        (label, *(f"{n:,}" if n else "" for pair in counts.values() for n in pair))
        for label, counts in found.ledger.items()
    ]
    changes = [*found.sources.items(), ("all sources", found.documents)]
    texts = [(name, *(f"{n:,}" for n in counts.values())) for name, counts in changes]
    rows = f"The first train row that differs is row {found.same_rows:,}."
    if found.same_rows == min(found.rows):
        rows = f"The first {found.same_rows:,} train rows are the same."
    of_a, of_b = (counted(texts, "text") for texts in found.held_out_in_other_train)
    return say(
        "A is the build {}, and B is {}.".format(*found.builds),
        "",
        *(keys or ["The recipes are the same."]),
        "",
        table_of([" ", "documents in A", "in B", "tokens in A", "in B"], ledger),
        "",
        table_of(["texts in train", "added in B", "removed", "same"], texts),
        "",
        "{} A has {:,}, and B has {:,}.".format(rows, *found.rows),
        f"B trains on {of_a} that A holds out, and A on {of_b} that B holds out.",
    )


def show_verification(verification: "Verification", as_json: bool) -> None:
    records, others = records_of(verification.results)
    if as_json:
        checks = [record.model_dump() for record in records]
        return say_json(
            {
                "files": verification.files,
                "checks": checks,
                "not_applicable": [check.model_dump() for check in others],
                "not_run": verification.not_run,
            }
        )
    rows = [(record.name, record.outcome, record.summary) for record in records]
    rows += [(check.name, "does not apply", check.summary) for check in others]
    return say(
        table_of(["check", "result", "what it found"], rows),
        "\nThese checks were not run again, because they need the store or are retired: "
        f"{', '.join(verification.not_run)}.",
        f"\nAll {verification.files:,} files agree with their provenance and the manifest.",
    )


def show_gaps(state: "State") -> None:
    if state.corpus and (stage := state.first_missing()):
        gap = name_shards(state.missing(stage))
        print(f"The views are incomplete: {stage} is missing or stale in {gap}.", file=sys.stderr)


def show_rows(cursor: Any, as_json: bool, full: bool) -> None:
    names = [column[0] for column in cursor.description]
    if as_json:
        return say_json([dict(zip(names, row, strict=True)) for row in cursor.fetchall()])
    if full:
        for number, row in enumerate(iter(cursor.fetchone, None), 1):
            values = ("" if value is None else as_text(value) for value in row)
            say(f"=== {number:,}", *(f"{n}: {v}" for n, v in zip(names, values, strict=True)))
        return None
    rows = cursor.fetchmany(_ROWS_SHOWN + 1)
    cells = [["" if value is None else as_text(value) for value in row] for row in rows]
    short = [
        [c if len(c) <= _CELL_WIDTH else f"{c[:_CELL_WIDTH]}..." for c in row] for row in cells
    ]
    more = [f"Only {_ROWS_SHOWN:,} rows are shown. `--full` prints all."] * len(rows[_ROWS_SHOWN:])
    if short != cells:
        print("Long values are cut. `--full` prints them whole.", file=sys.stderr)
    return say(table_of(names, short[:_ROWS_SHOWN]), *more)


def show_freed(freed: "Freed", as_json: bool) -> None:
    if as_json:
        return say_json(asdict(freed))
    builds = (f"Removed the build {build}." for build in freed.builds)
    return say(*builds, f"Removed {freed.files:,} files, {_size(freed.bytes)}.")
