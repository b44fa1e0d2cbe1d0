"""What a run has seen, counted one token at a time from its datasets' provenance."""

from collections import Counter

import xxhash

from pretok_assets_tests.toys import manifest_of, spans_of


def hash_of(text):
    return xxhash.xxh3_128_digest(text.encode())


def tokens_in(rows):
    """How often each token, named by its text's hash and its offset, is in these rows."""
    return Counter(
        (span["text_hash"], span["offset"] + n)
        for spans in rows
        for span in spans
        for n in range(span["length"])
    )


def texts_in(folder, split="train"):
    return {span["text_hash"] for spans in spans_of(folder, split) for span in spans}


def held_out_in(folder):
    return {
        name: texts_in(folder, name) for name in manifest_of(folder)["splits"] if name != "train"
    }
