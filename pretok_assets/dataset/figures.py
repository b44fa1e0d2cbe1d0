"""The plots of a finished build, as numbers. The report and Dagster's UI each draw them.

Every figure describes the published files: what was dropped on the way to them is not counted.
"""

import json
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

from pretok_assets.checking.database import Database, connect
from pretok_assets.checking.dividing import Divider
from pretok_assets.checking.examine import plain
from pretok_assets.checking.selection import Selection
from pretok_assets.checking.summaries import SPANS_BY_TEXT, length_quantiles
from pretok_assets.engine.check import Query, Summary
from pretok_assets.engine.context import Context
from pretok_assets.pack.checks.packed import ID_SUMS
from pretok_assets.store.sealed import LedgerRecord
from pretok_assets.tokenizer.spelling import spellings

_STRETCHES = 20
_COMMONEST = 20
_EXACT_EOS_COUNTS = 8
_EOS_COUNTS = Summary(
    "eos_counts",
    divides="facts",
    query=f"""
        SELECT if(n < {_EXACT_EOS_COUNTS}, n, 1 << floor(log2(n))::INT) AS low, count(*) AS rows
        FROM (SELECT len(eos_at) AS n FROM _facts) WHERE n IS NOT NULL GROUP BY 1""",
)
_STRETCH_TOKENS = Summary(
    "stretch_tokens",
    divides="provenance",
    query=f"""
        SELECT idx * {_STRETCHES} // (SELECT sum(rows)::BIGINT FROM _files WHERE split = 'train')
            AS stretch, source, sum(length)::BIGINT AS tokens
        FROM _spans WHERE split = 'train' GROUP BY ALL""",
)
_EACH_LENGTH = Summary(
    "each_length",
    divides="provenance",
    query="""
        SELECT source, document_tokens AS tokens, count(*) AS n
        FROM _spans WHERE document_offset = 0 GROUP BY ALL""",
)
_PUBLISHED_IDS = Summary(
    "published_ids",
    divides="data",
    query="""
        SELECT 'rows' AS item, id, count(*) AS amount
        FROM (SELECT unnest(input_ids) AS id FROM _train_test_split) GROUP BY id""",
)
_COPIES = """
    SELECT source, copies, sum(documents)::BIGINT AS documents, sum(tokens)::BIGINT AS tokens,
           min(lowest) AS lowest, max(highest) AS highest
    FROM _copy_counts GROUP BY ALL ORDER BY ALL"""
MANY_TIMES = 4
"""The default `max_epochs`."""
# In order of their offsets, a part adds what lies beyond all the parts before it.
_REPEATS = Query(
    summaries=(SPANS_BY_TEXT,),
    divides=SPANS_BY_TEXT.name,
    query=f"""
        WITH parts AS (
            SELECT text_hash, length, document_offset AS start, start + length AS stop,
                   max(document_offset + length) OVER (
                       PARTITION BY text_hash ORDER BY document_offset
                       ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) AS reached
            FROM _spans_by_text WHERE split = 'train'),
        texts AS (
            SELECT sum(length) AS tokens, sum(greatest(0, stop - greatest(start, reached))) AS own
            FROM parts GROUP BY text_hash)
        SELECT sum(own), count(*) FILTER (tokens > {MANY_TIMES} * own),
               sum(tokens) FILTER (tokens > {MANY_TIMES} * own), max(tokens / own) FROM texts""",
)

Bars = tuple[tuple[str, int], ...]


class TokenCount(NamedTuple):
    spelling: str
    """The token's text, in quotes and with its line breaks escaped."""
    id: int
    amount: int


class Repeats(NamedTuple):
    """Of train. Equal texts are one, whether the corpus or the recipe repeated them."""

    unique_tokens: int = 0
    frequent_texts: int = 0
    """Those that come more than `MANY_TIMES`."""
    tokens_of_frequent: int = 0
    most_times: float = 0


@dataclass(frozen=True)
class Figures:
    eos_per_row: Bars
    source_mix: tuple[dict[str, float], ...]
    """Each source's share of the tokens, in equal stretches of the training order."""
    lengths: tuple[dict[str, Any], ...]
    """For each source, the quantiles and the histogram of its documents' lengths."""
    top_tokens: tuple[TokenCount, ...]
    """The commonest tokens. Padding is not counted."""
    copies: tuple[dict[str, Any], ...] = ()
    """For each `repeat` expression, the documents that get each number of copies in one pass."""
    repeats: Repeats = Repeats()  # noqa: RUF009

    def shares_of(self, source: str) -> list[float]:
        return [stretch.get(source, 0) for stretch in self.source_mix]


def measure_figures(divider: Divider, ledger: LedgerRecord) -> Figures:
    # `packed` has counted the ids of every row. Reading them again costs about a tenth of a
    # build, so it is done only when some of those rows were not published.
    ids = _PUBLISHED_IDS if "beyond_train_rows" in ledger.rows else ID_SUMS
    read = Query(summaries=(ids, _EOS_COUNTS, _STRETCH_TOKENS, _EACH_LENGTH))
    (selection,) = divider.selections(read)
    padding = ledger.tokens.get("padding", 0)
    figures: Figures = divider.run(
        [partial(_measure, divider.context, selection, read, ids, padding)]
    )[0]
    *sums, times = zip(
        *([n or 0 for n in row.values()] for row in divider.rows(_REPEATS)), strict=True
    )
    return replace(figures, repeats=Repeats._make([*map(sum, sums), max(times)]))


def _measure(
    context: Context, selection: Selection, read: Query, ids: Summary, padding: int
) -> Figures:
    with connect(context, selection) as database:
        database.prepare(read)
        return Figures(
            eos_per_row=_eos_per_row(database),
            source_mix=_source_mix(database),
            lengths=plain(database.rows(f"{length_quantiles('source')} ORDER BY source")),
            top_tokens=_top_tokens(database, ids, padding),
            copies=plain(database.rows(_COPIES)),
        )


def length_bars(lengths: dict[str, Any]) -> Bars:
    """The histogram in one source's lengths, with a bar for each power of two."""
    counts = dict(lengths["histogram"])
    powers = range(min(counts), max(counts) + 1)
    return tuple((_between(2**p, 2 ** (p + 1) - 1), counts.get(p, 0)) for p in powers)


def _between(low: int, high: int) -> str:
    return f"{low:,}" if low == high else f"{low:,} to {high:,}"


def _eos_per_row(database: Database) -> Bars:
    bins = database.execute("SELECT low, sum(rows) FROM _eos_counts GROUP BY 1 ORDER BY 1")
    return tuple(
        (_between(low, low if low < _EXACT_EOS_COUNTS else 2 * low - 1), rows)
        for low, rows in bins.fetchall()
    )


def _top_tokens(database: Database, ids: Summary, padding: int) -> tuple[TokenCount, ...]:
    """The padding is subtracted, and its id is not left out, since that id is often EOS too."""
    counts = database.execute(
        f"""
        SELECT id, sum(amount) - if(id = $pad, $padding, 0) AS amount_of_text
        FROM _{ids.name} WHERE item = 'rows' GROUP BY id HAVING amount_of_text > 0
        ORDER BY amount_of_text DESC, id LIMIT {_COMMONEST}""",
        {"pad": database.context.vocabulary.pad_id, "padding": padding},
    )
    spelled = spellings(database.context.reference())
    return tuple(TokenCount(_quoted(spelled[id_].as_py()), id_, n) for id_, n in counts.fetchall())


def _quoted(token: bytes) -> str:
    """A part of a character is shown as its bytes, such as `\\xe4`."""
    quoted = json.dumps(token.decode(errors="surrogateescape"), ensure_ascii=False)
    return quoted.encode(errors="surrogateescape").decode(errors="backslashreplace")


def _source_mix(database: Database) -> tuple[dict[str, float], ...]:
    shares = database.execute("""
        SELECT stretch, source, sum(tokens) / sum(sum(tokens)) OVER (PARTITION BY stretch)
        FROM _stretch_tokens GROUP BY stretch, source ORDER BY ALL""")
    stretches: dict[int, dict[str, float]] = {}
    for stretch, source, share in shares.fetchall():
        stretches.setdefault(stretch, {})[source] = round(share, 6)
    return tuple(stretches.values())
