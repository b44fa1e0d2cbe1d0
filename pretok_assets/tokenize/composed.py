"""Finish the ids of texts in which a template wrote special tokens, perhaps even BOS and EOS."""

from collections.abc import Callable, Iterator
from itertools import pairwise

import numpy as np
import pyarrow as pa

from pretok_assets.store.tokens import Ids, edges_of
from pretok_assets.tokenizer.encoded import Encoded
from pretok_assets.tokenizer.engines import encoder_for
from pretok_assets.tokenizer.reference import Reference
from pretok_assets.tokenizer.resolve import Vocabulary


def as_conversations(
    encoded: Encoded, texts: list[str], vocabulary: Vocabulary, reference: Reference
) -> Encoded:
    """Strip each conversation's BOS, and add an EOS unless the template already ended with one.

    The template may put a newline after its EOS, so an EOS need not be the last token, and every
    EOS in a conversation is counted as part of its text.
    """
    eos, marked = vocabulary.chat_eos_id, []
    ending = None if eos is None else reference.name_of(eos)
    for text, ids in zip(texts, _each(encoded), strict=True):
        ids = _without_bos(ids, vocabulary)
        is_open = ending and not (
            eos in ids[-1:] or (text.rstrip().endswith(ending) and eos in ids)
        )
        marked.append(np.append(ids, np.uint32(eos or 0)) if is_open else ids)
    return Encoded.of(marked, encoded.fallback_reason)


def as_documents(
    encoded: Encoded,
    texts: pa.RecordBatch,
    vocabulary: Vocabulary,
    load: Callable[[bool], Reference],
) -> Encoded:
    """Strip the BOS and EOS that a `template` wrote, and make text of what a field spells.

    `load` gives the tokenizer that splits special tokens, or the one that does not.
    """
    documents = []
    for ids, text, edges in zip(_each(encoded), texts["text"], texts["written_at"], strict=True):
        if edges.is_valid:
            data = text.as_py().encode()
            pieces = [data[i:j].decode() for i, j in pairwise([0, *edges.as_py(), len(data)])]
            between = _each(encoder_for(load(True)).encode(pieces[::2]))
            written = _each(encoder_for(load(False)).encode([*pieces[1::2], ""]))
            ids = np.concatenate(
                [each for pair in zip(between, written, strict=True) for each in pair]
            )
        ids = _without_bos(ids, vocabulary)
        documents.append(ids[:-1] if vocabulary.eos_id in ids[-1:] else ids)
    return Encoded.of(documents, encoded.fallback_reason)


def _each(encoded: Encoded) -> Iterator[Ids]:
    return (encoded.ids[i:j] for i, j in pairwise(edges_of(encoded.lengths).tolist()))


def _without_bos(ids: Ids, vocabulary: Vocabulary) -> Ids:
    return ids[1:] if len(ids) and ids[0] == vocabulary.bos_id else ids
