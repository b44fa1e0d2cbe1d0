"""Turn the bytes of a conversation that are trained on into its tokens that are not.

A token is trained on if any of its bytes is. The fast engine gives no offsets, so the tokens are
spelled out. If that is not the text, as after a normalizer changed it, the reference gives them.
Cost: such a conversation is encoded again, about fifty times as slowly.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pretok_assets.store.tokens import Ints, as_lists, edges_of, flat_ids
from pretok_assets.tokenizer.encoded import Encoded
from pretok_assets.tokenizer.reference import JsonReference, Reference
from pretok_assets.tokenizer.spelling import encode_with_offsets, spell, tokens_at


def masked_stretches(
    texts: pa.RecordBatch, encoded: Encoded, reference: Reference, bos: int | None, lengths: Ints
) -> pa.ListArray:
    """`encoded` has the texts' own ids, and `lengths` count any BOS and EOS that were added."""
    assert isinstance(reference, JsonReference)
    offsets, counts = flat_ids(texts["loss_at"])
    owner, firsts = np.repeat(np.arange(len(texts)), counts), edges_of(counts)
    (content, starts), edges = spell(encoded.ids, reference), edges_of(encoded.lengths)
    buffers = [None, pa.py_buffer(starts[edges]), pa.py_buffer(content)]
    spelled = pa.Array.from_buffers(pa.large_binary(), len(texts), buffers)
    tokens = tokens_at(starts[:-1], starts[1:], starts[edges[owner]] + offsets) - edges[owner]
    for n in pc.indices_nonzero(
        pc.not_equal(spelled, texts["text"].cast(spelled.type))
    ).to_pylist():
        own = slice(firsts[n], firsts[n + 1])
        _, begins, ends = encode_with_offsets(texts["text"][n].as_py(), reference)
        tokens[own] = tokens_at(begins, ends, offsets[own])
    is_eos = offsets > pc.binary_length(texts["text"]).to_numpy()[owner]
    has_new_bos = (encoded.ids[edges[:-1]] != bos) & (bos is not None)
    tokens = np.where(is_eos, lengths[owner], tokens + has_new_bos[owner])
    # What is masked lies before the first reply, between two, and after the last.
    places = np.column_stack([firsts[:-1], firsts[1:]]).ravel()
    ends = np.column_stack([np.zeros_like(lengths), lengths]).ravel()
    before = np.repeat(edges_of(lengths)[:-1], counts + 2)
    rising = np.maximum.accumulate(np.insert(tokens, places, ends) + before) - before
    return as_lists(rising.astype(np.int32), counts + 2)
