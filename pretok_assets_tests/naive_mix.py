"""What `naive.py` does for a recipe with a mix or validation sets, one token at a time."""

import math
import re
from fractions import Fraction
from itertools import count, groupby, islice

from pretok_assets_tests.naive import count_buckets, documents, draw, in_row_order, pack


class TooLittleTextError(Exception):
    pass


def held_out(recipe, source, sampled):
    """The hashes of the source's validation texts."""
    hashes = {d.hashed for d in sampled if d.source == source.name}
    lowest = sorted(hashes, key=lambda hashed: draw(recipe.split.seed or 0, "validation", *hashed))
    most = min(recipe.split.validation_documents, len(hashes) // 10)
    return set(lowest if source.role == "validation" else lowest[:most])


def side_of(source):
    return "validation_" + re.sub(r"\W", "_", source.name)


def sort_out(recipe, sampled):
    """{side: documents}, before any phase."""
    rank = {source.name: number for number, source in enumerate(recipe.sources)}
    encoded = [d for d in sampled if len(d.ids) >= recipe.tokenize.min_tokens]
    encoded.sort(key=lambda d: (rank[d.source], d.file, d.ordinal))
    sides, held = {"train": [], "test": []}, set()
    for source in recipe.sources:
        if source.role == "train" and not recipe.split.validation_documents:
            continue
        chosen, own, taken = held_out(recipe, source, sampled), [], set()
        for d in encoded:
            is_wanted = d.hashed not in taken or not (recipe.sample.dedup or source.role == "train")
            if d.source == source.name and d.hashed in chosen and not d.copy and is_wanted:
                own.append(d)
                taken.add(d.hashed)
        sides[side_of(source)], held = own, held | chosen
    seen = set()
    for d in encoded:
        if d.hashed not in held and not (recipe.sample.dedup and (d.hashed, d.copy) in seen):
            sides["test" if d.is_test else "train"].append(d)
            seen.add((d.hashed, d.copy))
    return sides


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


def phases(recipe, train):
    """{side: tokens}, each token as (document, copy, offset)."""
    longest = recipe.pack.length if recipe.pack.mode == "truncate" else None
    streams = {}
    for source in recipe.sources:
        own = [d for d in train if d.source == source.name]
        own.sort(key=lambda d: (draw(0, "mix", d.key), d.file, d.ordinal))
        once = [(d, offset) for d in own for offset in range(len(d.ids[:longest]))]
        needed = sum(quotas(recipe, phase).get(source.name, 0) for phase in recipe.mix)
        if needed > source.max_epochs * len(once):
            raise TooLittleTextError
        passes = range(math.ceil(source.max_epochs))
        streams[source.name] = iter([(d, n, offset) for n in passes for d, offset in once])
    return {
        f"phase_{phase.name}": [
            token for name, n in quotas(recipe, phase).items() for token in islice(streams[name], n)
        ]
        for phase in recipe.mix
    }


def rows_of_side(recipe, side, tokens, geometry):
    def turn(d):
        if side.startswith("validation_"):
            return draw(recipe.split.seed or 0, "validation", *d.hashed)
        return d.key + d.is_test * 2**63

    def part_of(token):
        d, copy, _ = token
        return turn(d), copy, d.source, d.file, d.ordinal

    length, mode, stream = recipe.pack.length, recipe.pack.mode, sorted(tokens, key=part_of)
    buckets = count_buckets(recipe, len(stream), sum(not offset for *_, offset in stream), geometry)
    edges = [len(stream) // length * n // buckets * length for n in range(buckets)] + [len(stream)]
    places, parts, before = count(), [], None
    for number, (part, own) in enumerate(groupby(stream, part_of), 1):
        shuffle = draw(0, "part", *part[:2], number if part[:2] == before else 0)
        parts.append((shuffle, [(next(places), d.ids[n]) for d, _, n in own]))
        before = part[:2]
    packed = []
    for start, stop in zip(edges, edges[1:], strict=False):  # noqa: RUF007
        inside = []
        for shuffle, own in parts:
            first, last = own[0][0], own[-1][0]
            ids = [id_ for at, id_ in own if start <= (at if mode == "concat" else first) < stop]
            if ids:
                inside.append(
                    (first >= start, mode == "concat" and last >= stop, shuffle, first, ids)
                )
        packed.append(
            pack([p[-1] for p in sorted(inside)], length, mode, geometry.window_documents)
        )
    return in_row_order(recipe, int(side == "test" or side.startswith("validation_")), packed)


def rows_by_split(recipe, corpus, encode, geometry):
    sampled = list(documents(recipe, corpus, encode))
    sorted_out, asked = sort_out(recipe, sampled), recipe.split.validation_documents
    required = {
        side_of(source)
        for source in recipe.sources
        if source.role == "validation" or len(held_out(recipe, source, sampled)) == asked
    }
    sides = phases(recipe, sorted_out.pop("train")) if recipe.mix else {}
    for side, own in sorted_out.items():
        sides[side] = [(d, d.copy, offset) for d in own for offset in range(len(d.ids))]
    splits = {}
    for side, tokens in sides.items():
        rows = rows_of_side(recipe, side, tokens, geometry) if tokens else []
        if side.startswith("validation_") and not rows:
            if side in required:
                raise TooLittleTextError
            continue
        splits.setdefault("train" if side.startswith("phase_") else side, []).extend(rows)
    return splits
