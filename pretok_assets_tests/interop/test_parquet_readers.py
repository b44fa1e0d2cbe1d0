"""Parquet readers that pretok does not depend on get the rows. Run by `make test-interop`."""

import json

import pytest

from pretok_assets_tests.interop.environments import run_in
from pretok_assets_tests.store.test_pages import SHAPES, write_rows

pytestmark = pytest.mark.interop
# DataFusion is built on arrow-rs, as the Hub's viewer is. A filter makes it use the page index.
DATAFUSION = """
from datafusion import SessionContext, SessionConfig
context = SessionContext(SessionConfig({"datafusion.execution.parquet.pushdown_filters": "true"}))
def read(path):
    context.register_parquet(name := "t" + path.partition(".")[0], path)
    picked = (f"SELECT * FROM {name} WHERE idx / 9 % 3 = {n}" for n in range(3))
    rows = (row for sql in picked for row in context.sql(sql).to_pylist())
    return sorted(rows, key=lambda row: row["idx"])
"""
READERS = {
    "pyarrow 15": (
        "bare",
        "import pyarrow.parquet as pq; read = lambda p: pq.read_table(p).to_pylist()",
    ),
    "polars": ("readers", "import polars; read = lambda p: polars.read_parquet(p).to_dicts()"),
    "datasets 3.1": (
        "readers",
        "import datasets; read = lambda p: list(datasets.Dataset.from_parquet(p))",
    ),
    "arrow-rs": ("readers", DATAFUSION),
}


@pytest.mark.parametrize("reader", READERS)
def test_a_reader_gets_every_column(tmp_path, reader):
    (environment, program), written = READERS[reader], [write_rows(tmp_path, *s) for s in SHAPES]
    program += f"\nimport json; print(json.dumps(list(map(read, {[f.path for _, f in written]}))))"
    found = json.loads(run_in(environment, "-c", program, folder=tmp_path))
    assert found == [table.to_pylist() for table, _ in written]
