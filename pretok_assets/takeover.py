"""The fingerprints that release 1 gave its units, so that its stores are reused as they are.

They apply only while a stage is at version 1. The exception is `shuffled_shards` at version 2: its
units from release 1 have the same tables, plus a copy of the tokens that is no longer read.
"""

from functools import lru_cache

from pretok_assets.engine.context import Context
from pretok_assets.engine.stage import Stage, Unit
from pretok_assets.recipe.sides import is_mixed
from pretok_assets.store.paged import Paged
from pretok_assets.store.records import fingerprint
from pretok_assets.store.runs import Run


def former_fingerprint(context: Context, stage: Stage, unit: Unit) -> str | None:
    is_alike = stage.version == (2 if stage.name == "shuffled_shards" else 1)
    return _former(context, stage.name, unit) if is_alike else None


def _former(context: Context, stage: str, unit: Unit) -> str | None:
    recipe, vocabulary, settings = context.recipe, context.vocabulary, unit.settings
    match stage:
        case "sampled_subset":
            read = fingerprint(settings.sources[0], settings.seed, settings.sample)
            files = [file.identity for file in unit.inputs.files]
            return fingerprint(read, files, unit.inputs.part)
        case "tokenized" if settings.test_seed == settings.seed and not settings.chats:
            encoding = fingerprint(
                (vocabulary.sha256, vocabulary.bos_id, vocabulary.eos_id, vocabulary.unk_id),
                recipe.tokenize.model_dump(include={"min_tokens", "special_tokens_in_text"}),
                (settings.seed, settings.dedup),
                settings.test_fraction,
            )
            return fingerprint(encoding, *settings.rates.values(), unit.inputs.data.checksum)
        case "packed" if not is_mixed(recipe):
            order = settings.seed, settings.dedup, settings.sources
            rows = recipe.pack, vocabulary.pad_id, context.sizes.geometry
            return fingerprint(_of_runs(unit.inputs.runs, order, rows), unit.inputs.buckets)
        case "shuffled_shards" if not is_mixed(recipe):
            return fingerprint(_of_runs(unit.inputs.runs), unit.inputs.buckets)
        case "train_test_split":
            return fingerprint(unit.inputs.path)
    return None


@lru_cache(maxsize=2)
def _of_runs(runs: Paged[Run], *settings: object) -> str:
    checksums = [run.data.checksum for run in runs]
    return fingerprint(sorted(checksums) if settings else checksums, *settings)
