"""Other readers get from pretok's own Parquet what went in, and a rank fetches only its pages."""

from dataclasses import replace

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from pretok_assets import Loader, PretokError, verify
from pretok_assets.pack.columns import schema_with
from pretok_assets.store import page_writer
from pretok_assets.store.files import Store
from pretok_assets.store.manifests import write_table
from pretok_assets.store.page_writer import PageWriter
from pretok_assets.store.ranges import RowReader
from pretok_assets.store.row_groups import ListedFile
from pretok_assets.store.sizes import Geometry, Sizes
from pretok_assets_tests import toys

SHAPES = [
    # rows, their length, the largest id, and rows in a batch
    (1, 1, 5, 1),
    (700, 1, 65535, 64),
    (50, 13, 300, 7),
    (70, 2049, 50279, 32),
    (40, 200, 2**31 - 1, 16),
]


def write_rows(folder, rows, length, largest, per_batch):
    """Write a file with every kind of column, and return its table and its listing."""
    rng = np.random.default_rng(0)
    ids = rng.integers(0, largest, (rows, length), endpoint=True)
    ids[-1, -1], mask = largest, rng.integers(0, 2, ids.shape)
    columns = [ids.tolist(), range(9, 9 + rows), mask.tolist(), np.where(mask, ids, -100).tolist()]
    table = pa.table(columns, schema_with(["attention_mask", "labels"]))
    pages = PageWriter(4, 2, largest + 1 if largest < 2**16 else 0)
    name, batches = f"{rows}.parquet", table.to_batches(per_batch)
    made = write_table(Store.at(folder), name, batches, "", "", is_published=True, write=pages)
    return table, ListedFile(name, made.file.size, made.file.checksum, rows, made.row_groups)


@pytest.mark.parametrize("shape", SHAPES)
def test_arrow_duckdb_and_the_loaders_reader_get_the_rows(tmp_path, shape):
    table, file = write_rows(tmp_path, *shape)
    path = tmp_path / file.path
    assert pq.read_table(path, page_checksum_verification=True).equals(table)
    assert duckdb.read_parquet(str(path)).fetchall() == [
        tuple(r.values()) for r in table.to_pylist()
    ]
    assert pq.read_table(path, filters=[("idx", "=", 8 + len(table))]).equals(table[-1:])
    group = pq.read_metadata(path).row_group(0)
    assert all(group.column(n).has_offset_index for n in range(4))
    reader = RowReader(Store.at(tmp_path), [file])
    for rows in (range(len(table)), range(len(table) // 3, len(table) // 2 + 1)):
        assert pa.Table.from_batches(reader.read(rows)).equals(table[rows.start : rows.stop])


SMALL_PAGES = Geometry(page_tokens=4 * 513, row_group_tokens=64 * 513, dictionary_tokens=0)


@pytest.fixture
def build(tmp_path, without_checks):
    recipe = toys.write_recipe(
        tmp_path, toys.words(130, 0, 900, 1100), pack={"length": 513}, output={"files": 3}
    )
    return lambda **more: toys.quick_build(recipe, sizes=Sizes(replace(SMALL_PAGES, **more)))


def test_a_rank_fetches_little_more_than_its_own_rows(build, monkeypatch):
    def counted(store, name, *bounds):
        fetched.append(len(content := read(store, name, *bounds)))
        return content

    dataset, fetched, read = build(), [], Store.read
    loader, rows = Loader(dataset, 32, rank=3, world_size=8), toys.rows_of(dataset)
    monkeypatch.setattr(Store, "read", counted)
    found = [row for batch in loader for row in batch["input_ids"].tolist()]
    assert found == [row for n, row in enumerate(rows[: len(loader) * 32]) if n % 32 // 4 == 3]
    own = sum(file.stat().st_size for file in toys.files_of(dataset)) / 8
    assert len(loader) + 3 <= len(fetched) <= len(loader) + 5  # three footers, and cut pages
    assert sum(fetched) < 1.3 * own


def test_verify_finds_a_table_of_pages_that_leads_to_other_rows(build, monkeypatch):
    def swapped(lines):
        return encode([lines[1], lines[0], *lines[2:]])

    encode = page_writer.encode_table
    monkeypatch.setattr(page_writer, "encode_table", swapped)
    with pytest.raises(PretokError, match="gives the loader other rows"):
        verify(build(pages_per_read=1), workers=1)


def test_a_file_that_arrives_whole_is_not_fetched_again_for_each_page(build, monkeypatch):
    def whole(store, name, *bounds):
        fetched.append(name)
        return read(store, name)

    dataset, fetched, read = build(), [], Store.read
    loader = Loader(dataset, 32, rank=3, world_size=8)
    expected = [batch["input_ids"].tolist() for batch in loader]
    monkeypatch.setattr(Store, "read", whole)
    assert [batch["input_ids"].tolist() for batch in loader] == expected
    assert len(fetched) == 3


def test_a_page_of_an_impossible_size_is_damage(tmp_path, monkeypatch):
    encode = page_writer.encode_table
    monkeypatch.setattr(
        page_writer, "encode_table", lambda t: encode([[*t[0][:4], 2**50, *t[0][5:]]])
    )
    _, file = write_rows(tmp_path, *SHAPES[0])
    with pytest.raises(PretokError, match="is damaged"):
        RowReader(Store.at(tmp_path), [file]).values(range(1), "input_ids")
