"""The graph. Each name is a module that declares a stage, and comes after those that it reads.

The assets `dataset` and `hub_release` follow the last one.
"""

from importlib import import_module

from pretok_assets.engine.context import Context, RunOptions
from pretok_assets.engine.stage import Graph
from pretok_assets.read import raw_corpus
from pretok_assets.recipe import Recipe

STAGES = (
    "read.sampled_subset",  # reads raw_corpus
    "tokenize.tokenized",  # reads its own shard of sampled_subset
    "history.stage",  # reads the earlier dataset, with `continue_from`
    "curate.near_duplicates.stage",  # reads all of sampled_subset, with `near_dedup`
    "curate.contamination.benchmarks",  # reads raw_corpus, with `decontaminate`
    "curate.contamination.stage",  # reads benchmarks, and its own shard of sampled_subset
    "curate.removals.stage",  # reads raw_corpus and all of sampled_subset, with `remove`
    "mix.mixed",  # reads all of tokenized, and of each stage above that drops documents
    "pack.packed",  # reads all of mixed
    "pack.shuffled_shards",  # reads all of packed
    "pack.train_test_split",  # reads all of shuffled_shards
)


def graph_of(recipe: Recipe) -> Graph:
    stages = (import_module(f"pretok_assets.{name}").STAGE for name in STAGES)
    return Graph.of(recipe, raw_corpus.ROOT, stages)


def prepare(recipe: Recipe, options: RunOptions) -> Context:
    """Resolve a recipe's graph, store and tokenizer, without writing to the store."""
    return Context.of(recipe, graph_of(recipe), options)
