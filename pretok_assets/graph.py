"""The graph. Each name is a module in `stages/`, and comes after those that it reads.

The assets `dataset` and `hub_release` follow the last one.
"""

from importlib import import_module

from pretok_assets.engine.context import Context, RunOptions
from pretok_assets.engine.stage import Graph
from pretok_assets.recipe import Recipe
from pretok_assets.stages import raw_corpus

STAGES = (
    "stages.sampled_subset",  # reads raw_corpus
    "stages.tokenized",  # reads its own shard of sampled_subset
    "stages.near_duplicates",  # reads all of sampled_subset, with `near_dedup`
    "stages.benchmarks",  # reads raw_corpus, with `decontaminate`
    "stages.contamination",  # reads benchmarks, and its own shard of sampled_subset
    "mix.stage",  # reads all of tokenized, and of each stage above that drops documents
    "stages.packed",  # reads all of mixed
    "stages.shuffled_shards",  # reads all of packed
    "stages.train_test_split",  # reads all of shuffled_shards
)


def graph_of(recipe: Recipe) -> Graph:
    stages = (import_module(f"pretok_assets.{name}").STAGE for name in STAGES)
    return Graph.of(recipe, raw_corpus.ROOT, stages)


def prepare(recipe: Recipe, options: RunOptions) -> Context:
    """Resolve a recipe's graph, store and tokenizer, without writing to the store."""
    return Context.of(recipe, graph_of(recipe), options)
