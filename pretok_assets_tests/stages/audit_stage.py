"""A small stage with two inputs, for `test_graph.py`: it counts the texts and their documents."""

from dataclasses import dataclass

import pyarrow as pa

from pretok_assets.engine.check import Check
from pretok_assets.engine.stage import Stage, Unit
from pretok_assets.engine.wording import Wording
from pretok_assets.store.ledger import LedgerItem
from pretok_assets.store.manifests import runs_of

COLUMNS = pa.schema({"texts": "int64", "documents": "int64"})


@dataclass(frozen=True)
class Settings:
    seed: int


def settings(recipe, vocabulary):
    return Settings(recipe.seed)


def plan(settings, inputs):
    runs = [list(runs_of(inputs.manifests[name])) for name in ("sampled_subset", "tokenized")]
    yield Unit(inputs.shard, settings, runs)


def make(settings, inputs, writer):
    texts, documents = (sum(run.records for run in runs) for runs in inputs)
    writer.table("audits", [pa.record_batch([[texts], [documents]], COLUMNS)])
    writer.count("documents", "audited", texts, "web")


def checks(recipe):
    query = "SELECT shard, if(texts > documents, 'lost a text', NULL) AS fault FROM _audits"
    wording = Wording(unit="shard", found="A text was lost in {some}", passed="No text was lost")
    yield Check("none_lost", "Every text was tokenized.", wording=wording, query=query)


def columns(recipe, dtype):
    return COLUMNS


STAGE = Stage(
    name="audit",
    description="Each shard's texts and documents, counted.",
    version=1,
    inputs={"sampled_subset": "same shard", "tokenized": "same shard"},
    settings=settings,
    plan=plan,
    make=make,
    checks=checks,
    columns=columns,
    tables={"audits": COLUMNS},
    views={"audit": "FROM _audits"},
    ledger=(LedgerItem("audited", "aside", "seen by the audit"),),
)
