"""The whole job in memory, in plain Python, on the reference tokenizer.

It shares no code with the pipeline, so it also pins the hashes: if the two ever disagree, a recipe
has stopped giving the dataset that it gave before.
"""

import math
import re
import struct
from collections import defaultdict, namedtuple
from decimal import Decimal
from fractions import Fraction
from itertools import cycle, groupby, islice, pairwise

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


class TooLittleTextError(Exception):
    pass


Document = namedtuple("Document", "source file ordinal hashed is_sampled is_test key ids")
Token = namedtuple("Token", "progress source shuffle offset id")
"""The first three fields are those of the token's part."""


def rate(recipe, source):
    return recipe.sample.fraction * source.repeat if source.role == "train" else 1


def documents(recipe, corpus, encode):
    """Every document. `corpus` is {source: {file stem: texts}}."""
    seed, split = recipe.seed, recipe.split
    test_seed = seed if split.seed is None else split.seed
    for source in recipe.sources:
        for stem, texts in corpus[source.name].items():
            file = xxhash.xxh3_64_intdigest(f"{source.name}\0{0}/{stem}".encode())
            for ordinal, text in ((n, text) for n, text in enumerate(texts) if text):
                hashed = struct.unpack("<QQ", xxhash.xxh3_128_digest(text.encode()))
                identity = (*hashed, 0) if recipe.sample.dedup else (*hashed, 0, file, ordinal)
                drawn = chance(test_seed, "side", *hashed)
                is_test = split.by == "document" and drawn < split.test_fraction
                is_sampled = chance(seed, "keep", *identity) < rate(recipe, source)
                origin, key = (
                    (source.name, f"{stem}.jsonl", ordinal),
                    draw(seed, "order", *identity),
                )
                yield Document(*origin, hashed, is_sampled, is_test, key, tuple(encode(text)))


def held_out(recipe, source, read):
    """The hashes of the source's validation texts."""
    hashes = {d.hashed for d in read if d.source == source.name}
    lowest = sorted(hashes, key=lambda hashed: draw(recipe.split.seed or 0, "validation", *hashed))
    most = min(recipe.split.validation_documents, len(hashes) // 10)
    return set(lowest if source.role == "validation" else lowest[:most])


def split_of(source):
    return "validation_" + re.sub(r"\W", "_", source.name)


def sort_out(recipe, read):
    """{split: documents}, in their shuffled order."""
    rank = {s.name: (-max(rate(recipe, s), 1), n) for n, s in enumerate(recipe.sources)}
    encoded = [d for d in read if len(d.ids) >= recipe.tokenize.min_tokens]
    encoded.sort(key=lambda d: (rank[d.source], d.file, d.ordinal))
    splits, seen = {"train": [], "test": []}, set()
    for source in recipe.sources:
        chosen, own, taken = held_out(recipe, source, read), [], set()
        for d in (d for d in encoded if d.source == source.name and d.hashed in chosen):
            if d.hashed not in taken or not (recipe.sample.dedup or source.role == "train"):
                own.append(d._replace(key=draw(0, "order", *d.hashed)))
                taken.add(d.hashed)
        splits[split_of(source)], seen = own, seen | chosen
    for d in (d for d in encoded if d.is_sampled and d.hashed not in seen):
        splits["test" if d.is_test else "train"].append(d)
        seen |= {d.hashed} if recipe.sample.dedup else set()
    return {name: sorted(own, key=lambda d: d.key) for name, own in splits.items()}


def quotas(recipe, phase):
    length = recipe.pack.length
    total = (
        math.ceil(phase.tokens / length) * length if recipe.pack.mode == "concat" else phase.tokens
    )
    weights = {name: Fraction(str(weight)) for name, weight in phase.weights.items()}
    exact = {name: total * weight / sum(weights.values()) for name, weight in weights.items()}
    given = dict.fromkeys(sorted(exact), 0)
    for _ in range(total):
        given[max(given, key=lambda name: exact[name] - given[name])] += 1
    return given


def tokens_by_side(recipe, split, source, own):
    """Yield the tokens that each side takes of a source's documents in a split."""
    is_mix = split == "train" and recipe.mix
    longest = recipe.pack.length if is_mix and recipe.pack.mode == "truncate" else None
    once = [pair for d in own for pair in enumerate(d.ids[:longest])]
    if is_mix:
        amounts = {p.name: quotas(recipe, p).get(source.name, 0) for p in recipe.mix}
        if sum(amounts.values()) > source.max_epochs * len(once):
            raise TooLittleTextError
    else:
        wanted = int(len(once) * Fraction(max(rate(recipe, source), 1) if split == "train" else 1))
        boundaries = [n for n, (offset, _) in enumerate(once * 4) if not offset]
        amounts = {"": min(boundaries, key=lambda n: abs(n - wanted), default=0)}
    endless = enumerate(cycle(once))
    for phase, amount in amounts.items():
        tokens = []
        taken = list(islice(endless, amount))
        starts = [n for n, (_, (offset, _)) in enumerate(taken) if not n or not offset]
        for start, stop in pairwise([*starts, amount]):
            begins, seed = taken[start][0], 0 if split.startswith("validation") else recipe.seed
            identity = xxhash.xxh3_64_intdigest(source.name.encode()), begins
            progress = (start + draw(seed, "progress", *identity) % (stop - start)) / amount
            part = progress, source.name, draw(seed, "part", *identity)
            tokens += [Token(*part, offset, id_) for _, (offset, id_) in taken[start:stop]]
        yield (split, phase), tokens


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


def buckets_of_side(recipe, tokens, geometry, multiple):
    """Yield each bucket's parts of documents, shuffled. It ends at a `multiple` of tokens."""
    length = recipe.pack.length
    stream, rows = sorted(tokens, key=lambda token: token[:3]), len(tokens) // length
    buckets = max(
        math.ceil(len(tokens) / geometry.bucket_tokens),
        math.ceil((rows + sum(not token.offset for token in tokens)) / geometry.bucket_spans),
        min(recipe.shards, rows // geometry.min_bucket_rows),
    )
    edges = [sum(token.progress < n / buckets for token in stream) for n in range(buckets)]
    edges = [edge - edge % multiple for edge in edges]
    for start, stop in pairwise([*edges, len(stream)]):
        before, after = (
            [token[:3] for token in t] for t in (stream[:start][-1:], stream[stop:][:1])
        )
        parts = []
        for part, own in groupby(stream[start:stop], lambda token: token[:3]):
            parts.append((part not in before, part in after, part[2], [token.id for token in own]))
        yield [part[-1] for part in sorted(parts)]


def rows_of_side(recipe, tokens, geometry):
    length, mode, keyed = recipe.pack.length, recipe.pack.mode, []
    buckets = buckets_of_side(recipe, tokens, geometry, length if mode == "concat" else 1)
    for bucket, parts in enumerate(buckets):
        packed = pack(parts, length, mode, geometry.window_documents)
        keyed += [(draw(recipe.seed, "row", bucket << 32 | n), row) for n, row in enumerate(packed)]
    return [row for _, row in sorted(keyed)]


def sides_of(recipe, read):
    """{(split, phase): tokens}"""
    sides = defaultdict(list)
    for split, all_sources in sort_out(recipe, read).items():
        for source in recipe.sources:
            own = [d for d in all_sources if d.source == source.name]
            for side, tokens in tokens_by_side(recipe, split, source, own):
                sides[side] += tokens
    return sides


def rows_by_split(recipe, corpus, encode, geometry):
    read, splits = list(documents(recipe, corpus, encode)), {"train": [], "test": []}
    for (split, _), tokens in sides_of(recipe, read).items():
        if tokens and (rows := rows_of_side(recipe, tokens, geometry)):
            splits[split] = splits.get(split, []) + rows
    for source in recipe.sources:
        is_whole = len(held_out(recipe, source, read)) == recipe.split.validation_documents > 0
        if (is_whole or source.role == "validation") and split_of(source) not in splits:
            raise TooLittleTextError
    return splits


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
