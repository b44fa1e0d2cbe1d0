"""The dataset card. Its header is the switch: `load_dataset` reads the build that it names."""

from collections.abc import Iterable
from typing import Any

import pyarrow as pa
import yaml

from pretok_assets.dataset.accounts import PACKING, tables_of, train_shares
from pretok_assets.dataset.text import fenced, inline, markdown_table, sentence
from pretok_assets.engine.wording import percent
from pretok_assets.graph import graph_of
from pretok_assets.pack.columns import dataset_schema
from pretok_assets.recipe import Recipe
from pretok_assets.recipe.model import validation_sides
from pretok_assets.store import dataset
from pretok_assets.store.sealed import CheckRecord, DatasetManifest, InapplicableCheck
from pretok_assets.tokenizer.shipping import encoding_example

_SIZES = ("1K", "10K", "100K", "1M", "10M", "100M", "1B", "10B", "100B", "1T")
_PHASES = (
    "The train split holds these phases one after the other, each shuffled within itself. No "
    "text comes again before all of its source has come."
)
_LOSS = (
    "Train on `labels`. In a source with `loss: assistant` they are -100 except on the assistant's "
    "turns, and no conversation is cut."
)
_BENCHMARKS = (
    "No training document holds half of an item's word 13-grams, other than those that many "
    "items share, or the whole of an item of 8 to 12 words. An item that is shorter, or has no "
    "n-gram of its own, was not looked for."
)
_REMOVALS = (
    "No split has a document that an id in these lists matched, or another with the same text. An "
    "unmatched id removed nothing. The hash is that of the ids, each followed by a line feed."
)


def render_card(recipe: Recipe, manifest: DatasetManifest) -> str:
    header = yaml.safe_dump(_metadata(recipe, manifest), sort_keys=False, width=10_000)
    warned = [check for check in manifest.checks if not check.passed]
    tables = {
        title: markdown_table([name.capitalize() for name in table.header], table.lines)
        for title, table in tables_of(recipe, manifest).items()
    }
    sections = [
        f"---\n{header}---\n{dataset.CARD_MARK}",
        f"# {inline(recipe.card.pretty_name or recipe.name)}",
        recipe.card.description,
        _overview(manifest),
        *(["## Warnings", _results(warned)] if warned else []),
        "## Use",
        _usage(recipe, manifest),
        "## Sources",
        _sources(manifest),
        *(["## Loss", _LOSS, tables["loss"]] if "loss" in tables else []),
        *(["## Phases", _PHASES, tables["phases"]] if manifest.phases else []),
        *(["## Benchmarks", _BENCHMARKS, tables["benchmarks"]] if manifest.benchmarks else []),
        *(["## Removed documents", _REMOVALS, tables["removals"]] if manifest.removals else []),
        *_continuation(manifest, tables),
        "## How it was built",
        _method(recipe, manifest),
        tables["ledger"],
        "## Checks",
        _checks(manifest),
        "## Recipe",
        fenced(yaml.safe_dump(_brief(manifest), sort_keys=False, allow_unicode=True), "yaml"),
        "`manifest.json` has every setting, and each file's SHA-256.",
    ]
    return dataset.with_checksum("\n\n".join(each.strip() for each in sections if each) + "\n")


def _metadata(recipe: Recipe, manifest: DatasetManifest) -> dict[str, Any]:
    card, schema, splits = recipe.card, dataset_schema(recipe), manifest.splits
    lists = [field.type.value_type for field in schema if pa.types.is_list(field.type)]
    row_bytes = 8 + sum(4 + manifest.row_length * kind.byte_width for kind in lists)
    rows = sum(split.rows for split in splits.values())
    features = [
        {"name": field.name, "list": str(field.type.value_type)}
        if pa.types.is_list(field.type)
        else {"name": field.name, "dtype": str(field.type)}
        for field in schema
    ]
    files = [{"split": name, "path": dataset.data_pattern(manifest.build, name)} for name in splits]
    metadata = {
        "pretty_name": card.pretty_name,
        "license": card.license,
        "language": list(card.language),
        "size_categories": [size_category(rows)],
        "task_categories": ["text-generation"],
        "tags": ["pretok", "pretokenized"],
        "configs": [{"config_name": "default", "data_files": files}],
        "dataset_info": {
            "features": features,
            "splits": [
                {"name": name, "num_bytes": split.rows * row_bytes, "num_examples": split.rows}
                for name, split in splits.items()
            ],
            "download_size": sum(file.size for split in splits.values() for file in split.files),
            "dataset_size": rows * row_bytes,
        },
    }
    return {key: value for key, value in metadata.items() if value} | card.metadata


def size_category(rows: int) -> str:
    rank = len(str(rows)) - 4
    if rank < 0:
        return "n<1K"
    return f"{_SIZES[rank]}<n<{_SIZES[rank + 1]}" if rank + 1 < len(_SIZES) else "n>1T"


def _overview(manifest: DatasetManifest) -> str:
    tokenizer = manifest.tokenizer
    table = markdown_table(
        ["Split", "Rows", "Tokens", "Files"],
        [
            (name, f"{split.rows:,}", f"{manifest.ledger.tokens[name]:,}", f"{len(split.files):,}")
            for name, split in manifest.splits.items()
        ],
    )
    ids = {"EOS": tokenizer.eos_id, "BOS": tokenizer.bos_id}
    ids["padding"] = tokenizer.pad_id if "padding" in manifest.ledger.tokens else None
    marks = "".join(f"; {role} is {id_}" for role, id_ in ids.items() if id_ is not None)
    added = ", ".join(map(inline, manifest.recipe["tokenize"].get("add_tokens", ())))
    return (
        f"Tokenized, shuffled rows of {manifest.row_length:,} tokens, ready to train on in the "
        f"order they come.\n\n{table}\n\nThe tokenizer is {inline(tokenizer.name)} "
        f"({tokenizer.vocab_size:,} ids{marks}). A model's embedding needs at least "
        f"{tokenizer.vocab_size:,} rows{added and f', which include the added tokens {added}'}."
    )


def _usage(recipe: Recipe, manifest: DatasetManifest) -> str:
    where = recipe.release.repo if recipe.release else "path/to/this/folder"
    code = (
        "from datasets import load_dataset\n\n"
        f'rows = load_dataset("{where}", split="train", streaming=True)\n'
        'print(next(iter(rows))["input_ids"][:10])'
    )
    meanings = graph_of(recipe).last.meanings
    columns = "\n".join(f"- `{name}`: {meanings[name]}." for name in manifest.columns)
    marks, split = (
        (manifest.tokenizer.bos_id, manifest.tokenizer.eos_id),
        recipe.tokenize.splits_special,
    )
    encoding = encoding_example(manifest.tokenizer_path, *marks, split)
    chats = ", ".join(inline(source.name) for source in recipe.sources if source.chat)
    return (
        f"{fenced(code, 'python')}\n\n{columns}\n\n"
        "`pretok_assets.Loader` divides these rows among any number of GPUs in their order, and "
        "resumes at any step.\n\n"
        "The exact tokenizer is among the dataset's files. This gives a `text` the ids that it "
        f"would have here:\n\n{fenced(encoding, 'python')}"
        + (chats and f"\n\nThe conversations of {chats} have the ids of its chat template.")
    )


def _sources(manifest: DatasetManifest) -> str:
    rows, shares = [], train_shares(manifest.ledger)
    for shown in manifest.recipe["sources"]:
        ledger, places = (
            manifest.ledger.sources[shown["name"]],
            shown.get("path") or [shown["urls"]],
        )
        where = ", ".join(places[:3]) + (f" and {len(places) - 3:,} more" if places[3:] else "")
        read = f"{ledger.documents.get('read', 0):,}"
        if "file_fraction" in shown:
            where += f" ({shown['file_fraction'] * 100:g}% of the files)"
        passes = shown["repeat"] if type(shown["repeat"]) is str else f"{shown['repeat']:g}"
        if shown.get("role") == "validation":
            passes = "held out"
        elif manifest.phases:
            own = (phase.sources.get(shown["name"]) for phase in manifest.phases)
            passes = f"{sum(each.epochs for each in own if each):.3g}"
        trained = f"{ledger.documents.get('train', 0):,}", percent(shares[shown["name"]])
        rows.append((shown["name"], where, read, passes, *trained))
    header = ["Source", "From", "Documents read", "Epochs" if manifest.phases else "Repeat"]
    return markdown_table([*header, "Documents in train", "Share of train tokens"], rows)


def _continuation(manifest: DatasetManifest, tables: dict[str, str]) -> list[str]:
    if not (earlier := manifest.continue_from):
        return []
    text = (
        f"This dataset follows the first {earlier.rows:,} train rows of the build "
        f"`{earlier.build}`. What was seen least comes first, and what was held out stays so."
    )
    return ["## The earlier run", text, tables["continued"]]


def _method(recipe: Recipe, manifest: DatasetManifest) -> str:
    sample, split = recipe.sample, recipe.split
    sentences = [
        f"Built by pretok {manifest.versions['pretok']} with seed {recipe.seed}.",
        sample.fraction < 1 and f"A random {sample.fraction * 100:g}% of the documents was kept.",
        any(isinstance(source.repeat, str) for source in recipe.sources)
        and "Where `repeat` is an expression, one pass over the source holds each document as many "
        "times as that gives, on average.",
        sample.dedup and "Exact duplicates were dropped.",
        *(f"{s.drops.label.capitalize()} were dropped." for s in graph_of(recipe) if s.drops),
        f"Documents were shuffled across {'each phase' if recipe.mix else 'the whole corpus'}, "
        f"then {PACKING[recipe.pack.mode]}.",
        "The rows were then shuffled again.",
    ]
    if split.test_fraction:
        sentences.append(
            "The test split was chosen by document, so no text is in both train and test."
            if split.by == "document"
            else "The test split was chosen by row, so a document can straddle the split."
        )
    if validation_sides(recipe):
        sentences.append(
            "Each validation split is of one source, and none of its texts is in train."
        )
    sentences.append("Every document and token is accounted for:")
    return " ".join(each for each in sentences if each)


def _checks(manifest: DatasetManifest) -> str:
    passed = [check for check in manifest.checks if check.passed]
    return (
        "Every blocking check passed on these very files. `pretok verify` reruns those that need "
        "only this dataset, `pretok trace` leads a row back to its documents, and "
        f"`{manifest.report_path}` has the plots.\n\n"
        f"<details><summary>The {len(passed):,} checks that passed</summary>\n\n"
        f"{_results(passed)}\n\n</details>\n\n{_results(manifest.not_applicable)}"
    )


def _results(checks: Iterable[CheckRecord | InapplicableCheck]) -> str:
    return "\n".join(f"- {inline(check.name)}: {sentence(check.summary)}" for check in checks)


def _brief(manifest: DatasetManifest) -> dict[str, Any]:
    """The public recipe without the settings that are at their defaults."""
    recipe = Recipe.model_validate(manifest.recipe)
    return recipe.model_dump(mode="json", exclude_defaults=True, exclude={"card"})
