"""Check, from their provenance, that the published files hold the mix and the validation sets."""

import re
from collections.abc import Iterator
from functools import partial

from pretok_assets.checking.summaries import SPANS_BY_TEXT, TRACED
from pretok_assets.engine.check import Check, Summary
from pretok_assets.engine.wording import Wording
from pretok_assets.recipe import Recipe
from pretok_assets.recipe.model import masked_sources

# The ledger says where each phase ends, and the spans say what is in it.
_PHASES = """
    WITH phases AS (
        SELECT *, sum(rows) OVER (ORDER BY number) - rows AS first_idx,
               if($is_concat, (asked + $length - 1) // $length * $length, asked) AS due
        FROM (SELECT unnest($phases) AS phase, unnest($tokens) AS asked,
                     generate_subscripts($phases, 1) AS number)
        LEFT JOIN (
            SELECT side, sum(amount) AS rows FROM _ledger
            WHERE item = 'shuffled' AND quantity = 'rows' GROUP BY side)
            ON side = 'phase_' || phase)"""
_IN_PHASE = "LEFT JOIN phases ON idx >= first_idx AND idx < first_idx + rows WHERE split = 'train'"

_PLACED = f"""{_PHASES}
    SELECT phase, source, min(idx) AS low, max(idx) AS high, sum(length)::BIGINT AS length,
           max(copy) AS copy
    FROM _spans {_IN_PHASE} GROUP BY ALL"""

_PHASE_ROWS = f"""{_PHASES}
    SELECT phase, found_rows, found_tokens, due, CASE
        WHEN phase IS NULL THEN 'these rows are in no phase'
        WHEN found_rows IS NULL OR found_rows <> rows THEN 'has other rows than the ledger says'
        WHEN abs(found_tokens - due) > ($slack::BIGINT[])[number]
            THEN 'has ' || found_tokens || ' tokens'
        WHEN $is_concat AND found_rows * $length <> due THEN 'has ' || found_rows || ' rows'
    END AS fault
    FROM phases FULL JOIN (
        SELECT phase, max(high) - min(low) + 1 AS found_rows, sum(length) AS found_tokens
        FROM _placed GROUP BY phase) USING (phase)"""

_SHARES = f"""{_PHASES},
    shares AS (
        SELECT phase, source, weight, due * weight / sum(weight) OVER (PARTITION BY phase) AS share,
               coalesce(found, 0) AS tokens
        FROM (SELECT unnest($weights, recursive := true))
        FULL JOIN (SELECT phase, source, sum(length) AS found FROM _placed GROUP BY ALL)
            USING (phase, source)
        LEFT JOIN phases USING (phase))"""

# A share is rounded to whole tokens, so it may be off by one. The 0.01 allows for float error.
# A masked source ends with a whole conversation, which is at most a row.
_PHASE_SHARES = f"""{_SHARES}
    SELECT phase, source, tokens, share, CASE
        WHEN weight IS NULL THEN 'has no weight in this phase'
        WHEN abs(tokens - share) > if(list_contains($masked::VARCHAR[], source), $length, 1) + 0.01
            THEN 'is off its share'
        WHEN tokens <> (
            SELECT coalesce(sum(amount), 0) FROM _ledger l WHERE l.source = shares.source
                AND side = 'phase_' || phase AND item = 'shuffled' AND quantity = 'tokens')
            THEN 'the ledger says otherwise'
    END AS fault FROM shares"""

_STOCK = """
    stock AS (
        SELECT source, sum(amount) FILTER (item = 'available' AND side = 'train') AS available,
               sum(amount) FILTER (item = 'not_mixed') AS unused,
               list((try_cast(item[6:] AS INT), amount))
                   FILTER (starts_with(item, 'pass_')) AS passes
        FROM _ledger WHERE quantity = 'tokens' GROUP BY source)"""

_EPOCHS = f"""WITH {_STOCK}
    SELECT source, tokens, available, max_epochs, CASE
        WHEN available IS NULL OR tokens > max_epochs * available + 0.01
            OR begun > ceil(max_epochs) AND list_contains($in_epochs, source)
            THEN 'is repeated more than `max_epochs` allows'
    END AS fault
    FROM (SELECT source, sum(length) AS tokens, max(copy) + 1 AS begun FROM _placed GROUP BY 1)
    JOIN (SELECT unnest($sources) AS source, unnest($max_epochs) AS max_epochs) USING (source)
    LEFT JOIN stock USING (source)"""

# An epoch holds either all of a document or an unbroken start of it: anything else `is_uneven`.
# That is tested only where files are named, as two equal texts cannot otherwise be told apart. It
# does not hold if an earlier run has seen stretches of the document.
_PASSES = f"""{_PHASES},
    documents AS (
        SELECT source, copy, text_hash, sum(length) AS tokens, min(number) AS began,
               max(number) AS ended,
               file <> '' AND tokens <> max(document_offset + length) AS is_uneven
        FROM _spans_by_text {_IN_PHASE} GROUP BY source, copy, text_hash, file, ordinal)
    SELECT source, copy, sum(tokens)::BIGINT AS tokens, min(began) AS began, max(ended) AS ended,
           sum((hash(text_hash) >> 8)::HUGEINT * tokens) AS digest, bool_or(is_uneven) AS uneven
    FROM documents GROUP BY source, copy"""

# The ledger gives what an earlier run left of each pass. Passes never shrink, and some are not
# listed.
_DUE = "if($is_continued, coalesce(list_max([p[2] FOR p IN passes IF p[1] <= {}]), 0), available)"
_UNSEEN_FIRST = f"""WITH {_STOCK},
    epochs AS (
        SELECT source, copy, sum(tokens) AS tokens, min(began) AS began, max(ended) AS ended,
               sum(digest) AS digest, bool_or(uneven) AND NOT $is_continued AS uneven
        FROM _passes WHERE list_contains($in_epochs, source) GROUP BY source, copy)
    SELECT source, copy AS epoch, tokens, available, CASE
        WHEN uneven OR tokens > {_DUE.format("copy")}
            THEN 'holds part of a document twice, or skips one'
        WHEN copy > 0 AND (unused > 0 OR lag(ended) OVER each > began
            OR if(lag(copy) OVER each = copy - 1, lag(tokens) OVER each, 0)
                < {_DUE.format("copy - 1")})
            THEN 'began before all the text had been seen'
        WHEN tokens = available
            AND digest <> min(digest) FILTER (tokens = available) OVER each
            THEN 'has other documents than the first epoch'
    END AS fault
    FROM epochs LEFT JOIN stock USING (source) WINDOW each AS (PARTITION BY source ORDER BY copy)"""

_VALIDATION_SETS = """
    WITH sets AS (SELECT unnest($sets, recursive := true)),
    found AS (
        SELECT split, source, sum(documents) AS documents, max(copy) AS copy
        FROM _traced GROUP BY ALL)
    SELECT split, source, documents, CASE
        WHEN documents IS NULL AND (is_whole OR NOT $is_continued AND source IN (
            SELECT source FROM found WHERE documents / (copy + 1) / 10 >= $documents))
            THEN 'has no rows'
        WHEN is_whole IS NULL AND starts_with(split, 'validation_') THEN 'is not in its own set'
        WHEN is_whole IS NULL AND source IN (SELECT source FROM sets WHERE is_whole)
            THEN 'should be held out whole'
        WHEN NOT is_whole AND documents > $documents THEN 'has too many documents'
        WHEN is_whole IS NOT NULL AND copy > 0 THEN 'has repeats'
    END AS fault FROM sets FULL JOIN found USING (split, source)"""


def published_checks(recipe: Recipe) -> Iterator[Check]:
    if recipe.mix:
        yield from _mix_checks(recipe)
    sets = [
        {
            "source": source.name,
            "split": f"validation_{re.sub(r'(?a)[^0-9a-zA-Z]', '_', source.name)}",
            "is_whole": source.role == "validation",
        }
        for source in recipe.sources
        if recipe.split.validation_documents or source.role == "validation"
    ]
    if sets:
        yield Check(
            name="validation_sets",
            description="Each validation set is a split whose rows are all from its own source, "
            "without repeats and with no more documents than were asked for.",
            wording=Wording(
                unit="case",
                found="{source}: its part of the split {split:code} {fault}",
                passed="Each validation set has only rows from its own source, and no more "
                "documents than were asked for",
                advice="If a set has no rows, its source is too small or all its documents were "
                "dropped: give it more text, or do not hold it out. Any other cause is a bug in "
                "pretok.",
            ),
            scope="all",
            values={
                "sets": sets,
                "documents": recipe.split.validation_documents,
                "is_continued": recipe.continue_from is not None,
            },
            summaries=(TRACED,),
            query=_VALIDATION_SETS,
        )
    if recipe.split.validation_documents:
        yield Check(
            name="every_source_validates",
            description="Each source has a validation set.",
            wording=Wording(
                unit="source",
                found="{source}: it has no validation set, since a tenth of its texts would not "
                "fill a row" + ", without those of the earlier run" * bool(recipe.continue_from),
                passed="Each source has a validation set",
                advice="To get one, give it more text, or add a source with `role: validation`.",
            ),
            blocking=False,
            scope="all",
            values={"sets": sets},
            summaries=(TRACED,),
            query="""
                SELECT source, CASE WHEN split NOT IN (SELECT split FROM _traced)
                    THEN 'has no set' END AS fault
                FROM (SELECT unnest($sets, recursive := true))""",
        )


def _mix_checks(recipe: Recipe) -> Iterator[Check]:
    masked = masked_sources(recipe)
    sizes = {
        "phases": [phase.name for phase in recipe.mix],
        "tokens": [phase.tokens for phase in recipe.mix],
        "length": recipe.pack.length,
        "is_concat": recipe.pack.mode == "concat",
    }
    weights = [
        {"phase": phase.name, "source": source, "weight": weight}
        for phase in recipe.mix
        for source, weight in phase.weights.items()
    ]
    slack = [
        (recipe.pack.length - 1) * sum(bool(phase.weights.get(name)) for name in masked)
        for phase in recipe.mix
    ]
    within = "one token" + ", or with `loss: assistant` one row," * bool(masked)
    # Only without a `repeat` expression does a span's `copy` say which epoch it is in.
    in_epochs = {"in_epochs": [s.name for s in recipe.sources if s.repeat == 1]}
    limits = in_epochs | {
        "sources": [source.name for source in recipe.sources],
        "max_epochs": [source.max_epochs for source in recipe.sources],
    }
    placed = Summary("placed", divides="provenance", values=sizes, query=_PLACED)
    passes = Summary(
        "passes",
        divides=SPANS_BY_TEXT.name,
        summaries=(SPANS_BY_TEXT,),
        values=sizes,
        query=_PASSES,
    )
    whole = partial(Check, scope="all", values=sizes, summaries=(placed,))
    yield whole(
        name="phase_rows",
        description="Each phase has the rows and the tokens that `mix` asks for.",
        wording=Wording(
            unit="phase",
            found="The phase {phase:code} has {found_tokens:token} in {found_rows:row}, which "
            "does not fit the {due:token} that `mix` asks for or the rows in the ledger",
            passed="Each phase has exactly the rows and tokens that `mix` asks for"
            + ", to the nearest whole conversation" * bool(masked),
        ),
        values=sizes | {"slack": slack},
        query=_PHASE_ROWS,
    )
    yield whole(
        name="phase_shares",
        description=f"In each phase, each source is within {within} of the share that its weight "
        "asks for.",
        wording=Wording(
            unit="share",
            found="{source}: it has {tokens:token} in the phase {phase:code}, which does not fit "
            "the {share} that its weight asks for or the count in the ledger",
            passed=f"In each phase, each source is within {within} of the share that its weight "
            "asks for",
        ),
        values=sizes | {"weights": weights, "masked": masked},
        query=_PHASE_SHARES,
    )
    yield whole(
        name="epochs",
        description="No source is repeated more than its `max_epochs` allows.",
        wording=Wording(
            unit="source",
            found="{source}: train has {tokens:token} of a source of {available:token}, which is "
            "more than `max_epochs: {max_epochs}` allows",
            passed="No source is repeated more than its `max_epochs` allows",
        ),
        values=limits,
        query=_EPOCHS,
    )
    unseen_first = whole(
        name="unseen_first",
        description="Across the phases, no text of a source is repeated before all of that source "
        "has been used.",
        wording=Wording(
            unit="epoch",
            found="{source}: epoch {epoch}, counted from 0, {fault}",
            passed="No text of a source is repeated before all of that source has been used",
        ),
        values=in_epochs | {"is_continued": recipe.continue_from is not None},
        summaries=(passes,),
        query=_UNSEEN_FIRST,
    )
    if any(phase.weights.get(name) for phase in recipe.mix for name in in_epochs["in_epochs"]):
        yield unseen_first
    yield whole(
        name="every_share_given",
        description="Each source that has a weight in a phase gets at least one token there.",
        wording=Wording(
            unit="share",
            found="{source}: its share of the phase {phase:code} rounds to no token at all",
            passed="Each source that has a weight in a phase gets tokens there",
            advice="Raise the source's weight in that phase, or remove it.",
        ),
        blocking=False,
        values=sizes | {"weights": weights},
        query=f"""{_SHARES}
            SELECT phase, source, CASE WHEN tokens = 0 THEN 'gets no token' END AS fault
            FROM shares WHERE weight > 0""",
    )
