"""The graph. Each name is a module in `stages/`, and comes after those that it reads.

The assets `dataset` and `hub_release` follow the last one.
"""

from importlib import import_module

from pretok_assets.engine.context import Context, RunOptions
from pretok_assets.engine.stage import Graph
from pretok_assets.recipe import Recipe
from pretok_assets.stages import raw_corpus

STAGES = (
    "sampled_subset",  # reads raw_corpus
    "tokenized",  # reads its own shard of sampled_subset
    "near_duplicates",  # reads all of sampled_subset, with `near_dedup`
    "benchmarks",  # reads raw_corpus, with `decontaminate`
    "contamination",  # reads benchmarks, and its own shard of sampled_subset
    "mixed",  # reads all of the above but benchmarks, if the recipe `is_mixed`
    "packed",  # reads all of tokenized, and of mixed
    "shuffled_shards",  # reads all of packed
    "train_test_split",  # reads all of shuffled_shards
)


def graph_of(recipe: Recipe) -> Graph:
    stages = (import_module(f"pretok_assets.stages.{name}").STAGE for name in STAGES)
    return Graph.of(recipe, raw_corpus.ROOT, stages)


def prepare(recipe: Recipe, options: RunOptions) -> Context:
    """Resolve a recipe's graph, store and tokenizer, without writing to the store."""
    return Context.of(recipe, graph_of(recipe), options)
