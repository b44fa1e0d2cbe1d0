"""A whole filter, for `test_graph.py`: it drops the texts of under ten characters."""

import pyarrow.compute as pc

from pretok_assets.engine.check import Check
from pretok_assets.engine.stage import Stage, Unit
from pretok_assets.engine.wording import Wording
from pretok_assets.mix.drops import DROP_LIST, write_drop_list
from pretok_assets.store.ledger import LedgerItem
from pretok_assets.store.manifests import runs_of
from pretok_assets.store.runs import read_segments
from pretok_assets.store.tables import TEXTS

REASON = LedgerItem("short_text", "drops", "under ten characters")


def settings(recipe, vocabulary):
    return 10


def columns(recipe, dtype):
    return DROP_LIST


def plan(least, inputs):
    for block in runs_of(inputs.manifests["sampled_subset"]):
        yield Unit(inputs.shard, least, block)


def make(least, block, writer):
    def short_ones(texts):
        texts = texts.append_column("evidence", pc.utf8_length(texts["text"]))
        return texts.filter(pc.less(texts["evidence"], least))

    texts = read_segments(writer.store, block, TEXTS)
    write_drop_list(writer, block.data.checksum, map(short_ones, texts), REASON)


def checks(recipe):
    yield Check(
        "few_short_texts",
        "A shard has under 100 short texts.",
        query="SELECT if(count(*) >= 100, 'has too many', NULL) AS fault FROM _drop_list",
        wording=Wording(unit="shard", found="Too many texts are short", passed="Few are short"),
    )


STAGE = Stage(
    name="short_texts",
    description="The texts of under ten characters.",
    version=1,
    inputs={"sampled_subset": "same shard"},
    settings=settings,
    plan=plan,
    make=make,
    drops=REASON,
    checks=checks,
    columns=columns,
    tables={"drop_list": DROP_LIST},
)
