"""Write small corpora, and read them back as the stages do."""

import bz2
import csv
import gzip
import io
import json
import lzma
from dataclasses import replace
from functools import partial

import pyarrow as pa
import pyarrow.parquet as pq

from pretok_assets import sources
from pretok_assets.recipe import Recipe
from pretok_assets_tests.plain.rereading import compare_with_files

LIMIT = 64_000_000
COMPRESS = {
    "": bytes,
    ".gz": partial(gzip.compress, mtime=0),  # or a test id would hold the time
    ".zst": lambda data: pa.compress(data, "zstd", asbytes=True),
    ".bz2": bz2.compress,
    ".xz": lambda data: lzma.compress(data, preset=0),
}


def recipe(path=(), **settings):
    source = {"name": "web", "path": path, **settings}
    return Recipe(name="corpus", sources=[source], tokenize={"tokenizer": "unused"})


def listed(path=(), **settings):
    return sources.list_sources(recipe(path, **settings))


def names(path=(), **settings):
    return [file.name for file in listed(path, **settings).files]


def records(path=(), max_bytes=LIMIT, **settings):
    """Read a source's records, and assert that the plain readers find the same."""
    source = recipe(path, **settings).sources[0]
    found = []
    for file in listed(path, **settings).files:
        found += (own := list(sources.read(file, source, max_bytes)))
        stored = [
            {"file": r.file or file.name, "ordinal": n, "text": r.text.decode(), "id": r.id}
            for n, r in enumerate(own)
            if r.text
        ]
        if stored and max_bytes == LIMIT and file.url.startswith("file:"):
            assert [
                each for each in compare_with_files(stored, [file], source) if "fault" in each
            ] == []
    return found


def texts(path=(), **settings):
    """Each record's text, or the reason why it has none in angle brackets."""
    found = records(path, **settings)
    return [f"<{r.problem.reason}>" if r.problem else r.text.decode() for r in found]


def sliced_records(path, slice_bytes, **settings):
    """The slices of one file, and their records. Each slice must hold what was counted."""
    (file,), source = listed(path, **settings).files, recipe(path, **settings).sources[0]
    parts, found, line = sources.slices(file, source, slice_bytes), [], 1
    for part in parts:
        counted, lines = sources.count(file, source, part)
        held = list(sources.read(file, source, LIMIT, replace(part, first_line=line)))
        assert len(held) == counted
        found += held
        line += lines
    return parts, found


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def jsonl(*documents):
    return "".join(json.dumps({"text": text}) + "\n" for text in documents).encode()


def delimited(documents, **dialect):
    out = io.StringIO()
    csv.writer(out, **dialect).writerows([("id", "text"), *enumerate(documents)])
    return out.getvalue().encode()


def table(documents):
    return pa.table({"id": range(len(documents)), "text": pa.array(documents, pa.string())})


def parquet(rows, **options):
    out = io.BytesIO()
    pq.write_table(rows, out, **{"row_group_size": 3, **options})
    return out.getvalue()


def arrow(rows, writer=pa.ipc.new_stream):
    out = io.BytesIO()
    with writer(out, rows.schema) as batches:
        batches.write_table(rows, max_chunksize=3)
    return out.getvalue()
