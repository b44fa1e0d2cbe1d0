"""The array code that marks and counts ids, against plain lists."""

import random
from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest

from pretok_assets.pack.id_counts import IdCounts
from pretok_assets.tokenize.tokenized import frame
from pretok_assets.tokenizer.engines import Encoded


@pytest.mark.parametrize("width", [2, 4])
@pytest.mark.parametrize(("bos", "eos"), [(None, None), (0, None), (None, 0), (65_535, 7)])
@pytest.mark.parametrize("lengths", [[], [0], [0, 0, 3], [5, 0, 1, 300, 0]])
def test_each_document_gets_its_marks(width, bos, eos, lengths):
    vocabulary = SimpleNamespace(bos_id=bos, eos_id=eos, width=width, dtype=np.dtype(f"u{width}"))
    draw = random.Random(0)
    documents = [[draw.randrange(256**width) for _ in range(length)] for length in lengths]
    expected = [[id_ for id_ in (bos, *ids, eos) if id_ is not None] for ids in documents]

    encoded = Encoded.of([np.array(ids, np.uint32) for ids in documents], None)
    ids, framed_lengths = frame(encoded, vocabulary)

    assert ids.dtype == vocabulary.dtype
    assert ids.tolist() == [id_ for document in expected for id_ in document]
    assert framed_lengths.tolist() == [len(document) for document in expected]


@pytest.mark.parametrize(("dtype", "largest"), [(np.uint16, 65_535), (np.uint32, 262_143)])
def test_ids_are_counted_across_batches(dtype, largest):
    many = np.random.default_rng(0).integers(0, 500, 40_000).tolist()
    batches, counts = [[], [3, 3], many, [largest, 0], [], [1]], IdCounts()
    for batch in batches:
        counts.add(np.array(batch, dtype))

    counted = {row["id"]: row["amount"] for row in counts.as_batch("any").to_pylist()}
    assert counted == Counter(id_ for batch in batches for id_ in batch)
