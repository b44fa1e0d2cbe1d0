"""Find the benchmark items in a few texts again, with plain Python strings, sets and counters."""

import html
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import accumulate, islice, takewhile

from pretok_assets.checking.database import Database, connect
from pretok_assets.checking.selection import select_all
from pretok_assets.curate.near_duplicates.checks.plain_words import (
    each_ngram,
    ngrams_in,
    signed_words_in,
)
from pretok_assets.engine.session import Session
from pretok_assets.store.runs import read_segments
from pretok_assets.store.tables import TEXTS

Item = tuple[str, str, int, str]
"""A benchmark item, as its benchmark, its file, its ordinal in that file and its field."""


def misscored(session: Session) -> set[tuple[bytes, Item, float]]:
    """The leaks on which the store and a second search differ, each with its text and score."""
    with connect(session.context, select_all(session.state)) as database:
        texts = {
            record["text_hash"]: record["text"]
            for run in database.selection.runs("sampled_subset")
            for segment in read_segments(session.context.store, run, TEXTS)
            for record in segment.to_pylist()
        }
        leaked = zip(texts, leaked_by(database, [*texts.values()]), strict=True)
        stored = database.execute("""
            SELECT text_hash, (benchmark, item_file, item_ordinal, item_field), score
            FROM _contamination""").fetchall()
    plain = {(text, item, round(score, 4)) for text, own in leaked for item, score in own.items()}
    return plain ^ {(text, item, round(score, 4)) for text, item, score in stored}


def leaked_by(database: Database, texts: list[str]) -> list[dict[Item, float]]:
    """For each text, the items that it leaks and their scores. The items are streamed."""
    texts = list(map(_unescaped, texts))
    words, holders = list(map(words_in, texts)), defaultdict(list)
    for number, own in enumerate(words):
        for ngram in (*ngrams_in(own, 13), *ngrams_in(own, 8)):
            holders[ngram].append(number)
    lines = [
        (_line(own), _line(signed_words_in(text))) for own, text in zip(words, texts, strict=True)
    ]
    met = [
        each for each in _items(database) if not holders.keys().isdisjoint(each_ngram(each[2], 8))
    ]
    sharers = _StretchCounts(database, [own for *_, own in met])
    leaked = [dict[Item, float]() for _ in texts]
    for item, text, own in met:
        places, shared = sharers.shared_in(item, own)
        ngrams = {
            n for at, n in enumerate(each_ngram(own, 13)) if shared.isdisjoint(range(at, at + 13))
        }
        for number, held in Counter(n for ngram in ngrams for n in holders.get(ngram, ())).items():
            if 2 * held >= len(ngrams):
                leaked[number][item] = held / len(ngrams)
        if places and not ngrams:
            start, stop = places[0], places[-1] + 1
            plain = _line(own[start:stop])
            signed = _line([own[start], *signed_words_in(text)[start + 1 : stop]])
            has_signs = signed.split() != own[start:stop]
            for number in min(
                (holders.get(n, ()) for n in each_ngram(own[start:stop], 8)), key=len
            ):
                if (signed if has_signs else plain) in lines[number][has_signs]:
                    leaked[number][item] = 1.0
    return leaked


def words_in(text: str) -> list[str]:
    return [word.rpartition(" ")[2] for word in signed_words_in(text)[:-1]]


def _line(words: list[str]) -> str:
    return f" {' '.join(words)} "


def _unescaped(text: str) -> str:
    text = re.sub(
        r"\\{1,8}(?:u([0-9a-fA-F]{4})|')", lambda found: chr(int(found[1] or "27", 16)), text
    )
    text = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    text = re.sub(
        r"(?a)&(amp;){0,7}(#?\w{1,10};)", lambda found: html.unescape(f"&{found[2]}"), text
    )
    return text.replace("\\n", " ").replace("\\r", " ").replace("\\t", " ")


def _items(database: Database) -> Iterator[tuple[Item, str, list[str]]]:
    cursor = database.execute("SELECT benchmark, file, ordinal, field, text FROM _benchmarks")
    while rows := cursor.fetchmany(2**10):
        for benchmark, file, ordinal, field, text in rows:
            if len(words := words_in(text := _unescaped(text))) >= 8:
                yield (benchmark, file, ordinal, field), text, words


def _stretches(words: list[str]) -> tuple[Iterator[int], Iterator[int], Iterator[int]]:
    """Hashes of an item's openings, of its endings, and of its runs of eight words."""
    openings, endings = (
        islice(accumulate(each, lambda before, word: hash((before, word)), initial=end), 1, None)
        for end, each in enumerate((words, words[::-1]))
    )
    return openings, endings, map(hash, each_ngram(words, 8))


class _StretchCounts:
    """Counts the different items of each benchmark's field that have the stretches of these."""

    def __init__(self, database: Database, met: list[list[str]]) -> None:
        wanted = {each for words in met for kind in _stretches(words) for each in kind}
        self._counts = defaultdict[tuple[str, str], Counter[int]](Counter)
        self._items = defaultdict[tuple[str, str], set[int]](set)
        for (benchmark, *_, field), _, words in _items(database) if met else ():
            if (whole := hash(tuple(words))) not in self._items[benchmark, field]:
                self._items[benchmark, field].add(whole)
                *ends, runs = _stretches(words)
                held = [each for end in ends for each in takewhile(wanted.__contains__, end)]
                self._counts[benchmark, field].update({*held, *wanted.intersection(runs)})

    def shared_in(self, item: Item, words: list[str]) -> tuple[list[int], set[int]]:
        """The places of the item's words without its instruction, and of its shared words."""
        counts, items = self._counts[item[0], item[3]], len(self._items[item[0], item[3]])
        many, (openings, endings, runs) = min(10, max(2, items // 2)), map(list, _stretches(words))
        at_ends = [max(counts[a], counts[b]) for a, b in zip(openings, endings[::-1], strict=True)]
        eighth, peers = sorted(at_ends)[7], (counts[openings[7]], counts[endings[7]])
        most = max(many, min((n for n in peers if n > many), default=items) // 5)
        most = most if eighth <= most else max(many, items // 5)
        instruction = {at for at, count in enumerate(at_ends) if count > most}
        shared = {n for at, run in enumerate(runs) if counts[run] > many for n in range(at, at + 8)}
        own = [at for at, count in enumerate(at_ends) if at not in instruction or count <= eighth]
        return own if len(instruction) < len(words) else [], shared | instruction
