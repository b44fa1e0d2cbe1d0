"""The whole job in memory, in plain Python, on the reference tokenizer.

It shares no code with the pipeline, so it also pins the hashes: if the two ever disagree, a recipe
has stopped giving the dataset that it gave before.
"""

import math
import struct
from collections import namedtuple
from decimal import Decimal

import xxhash

MASK = 2**64 - 1


def draw(seed, decision, *identity):
    state = xxhash.xxh3_64_intdigest(decision.encode(), seed)
    for word in identity:
        state = ((state ^ word) + 0x9E3779B97F4A7C15) & MASK
        state = ((state ^ state >> 30) * 0xBF58476D1CE4E5B9) & MASK
        state = ((state ^ state >> 27) * 0x94D049BB133111EB) & MASK
        state ^= state >> 31
    return state


def chance(*arguments):
    return (draw(*arguments) >> 11) / 2**53


Document = namedtuple("Document", "source file ordinal copy hashed identity is_test key ids")


def documents(recipe, corpus, encode):
    """Every copy that is sampled. `corpus` is {source: {file stem: texts}}."""
    seed, split = recipe.seed, recipe.split
    test_seed = seed if split.seed is None else split.seed
    for source in recipe.sources:
        rate = recipe.sample.fraction * source.repeat if source.role == "train" else 1
        for stem, texts in corpus[source.name].items():
            file = xxhash.xxh3_64_intdigest(f"{source.name}\0{0}/{stem}".encode())
            for ordinal, text in ((n, text) for n, text in enumerate(texts) if text):
                hashed = struct.unpack("<QQ", xxhash.xxh3_128_digest(text.encode()))
                place = () if recipe.sample.dedup else (file, ordinal)
                drawn = chance(test_seed, "side", *hashed)
                test = split.by == "document" and drawn < split.test_fraction
                for copy in range(1 if test else math.ceil(rate)):
                    identity = (*hashed, copy, *place)
                    if chance(seed, "keep", *identity) < rate - copy:
                        origin = source.name, f"{stem}.jsonl", ordinal, copy
                        key = draw(seed, "order", *identity) >> 1
                        yield Document(*origin, hashed, identity, test, key, tuple(encode(text)))


def pack(documents, length, mode, window):
    """Rows, each a list of the parts of documents in it."""
    if mode == "concat":
        stream = [(number, id_) for number, ids in enumerate(documents) for id_ in ids]
        rows = [stream[i : i + length] for i in range(0, len(stream) - length + 1, length)]
        return [[[i for n, i in row if n == number] for number in dict(row)] for row in rows]
    if mode == "truncate":
        return [[ids[:length]] for ids in documents]
    rows = []
    for first in range(0, len(documents), window):
        some = documents[first : first + window]
        chunks = [ids[i : i + length] for ids in some for i in range(0, len(ids), length)]
        shared = []
        for chunk in chunks if mode == "chunk" else sorted(chunks, key=len, reverse=True):
            fitting = [row for row in shared if sum(map(len, row)) + len(chunk) <= length]
            if mode == "best_fit" and fitting:
                max(fitting, key=lambda row: sum(map(len, row))).append(chunk)
            else:
                shared.append([chunk])
        rows += shared
    return rows


def count_buckets(recipe, tokens, documents, geometry):
    rows = tokens // recipe.pack.length
    return max(
        math.ceil(tokens / geometry.bucket_tokens),
        math.ceil((rows + documents) / geometry.bucket_spans),
        min(recipe.shards, rows // geometry.min_bucket_rows),
    )


def in_row_order(recipe, side, buckets):
    rows = [
        (draw(recipe.seed, "row", side, bucket << 32 | n), row)
        for bucket, packed in enumerate(buckets)
        for n, row in enumerate(packed)
    ]
    return [row for _, row in sorted(rows)]


def shuffled_rows(recipe, side, copies, geometry):
    buckets = count_buckets(recipe, sum(len(d.ids) for d in copies), len(copies), geometry)
    ordered, packed = sorted({d.identity: (d.key, d.ids) for d in copies}.values()), []
    for bucket in range(buckets):
        inside = [ids for key, ids in ordered if key * buckets >> 63 == bucket]
        packed.append(pack(inside, recipe.pack.length, recipe.pack.mode, geometry.window_documents))
    return in_row_order(recipe, side, packed)


def rows_by_split(recipe, corpus, encode, geometry):
    copies = [
        d for d in documents(recipe, corpus, encode) if len(d.ids) >= recipe.tokenize.min_tokens
    ]
    return {
        name: shuffled_rows(recipe, side, [d for d in copies if d.is_test == side], geometry)
        for side, name in enumerate(["train", "test"])
    }


def publish(recipe, splits, pad):
    """{split: rows}, each row a dict of every column."""
    train, test = splits["train"], splits["test"]
    if recipe.split.by == "row":
        cut = math.ceil(Decimal(str(recipe.split.test_fraction)) * len(train))
        test, train = train[:cut], train[cut:]

    def columns(idx, parts):
        ids = [id_ for part in parts for id_ in part]
        padding = recipe.pack.length - len(ids)
        return {
            "input_ids": ids + [pad] * padding,
            "idx": idx,
            "attention_mask": [1] * len(ids) + [0] * padding,
            "labels": ids + [-100] * padding,
            "position_ids": [n for part in parts for n in range(len(part))] + [0] * padding,
            "segment_ids": [n for n, part in enumerate(parts, 1) for _ in part] + [0] * padding,
        }

    splits = splits | {"train": train[: recipe.output.train_rows], "test": test}
    return {name: [columns(*row) for row in enumerate(rows)] for name, rows in splits.items()}
