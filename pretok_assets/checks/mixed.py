"""Check that the validation texts and each phase's documents were chosen by their hashes."""

from collections.abc import Iterator
from functools import partial

from pretok_assets.checks import contamination, near_duplicates
from pretok_assets.checks.draws import (
    NOT_HELD_OUT,
    NOT_MIXED,
    draw_mix_again,
    draw_validation_again,
)
from pretok_assets.engine.check import Check, Summary
from pretok_assets.engine.wording import Wording
from pretok_assets.recipe import Recipe

# A text can be chosen and then dropped for `min_tokens`, so the right size is known only as a
# range: from the count of encoded texts to the count of sampled documents.
_VALIDATION_SIZE = """
    WITH sets AS (SELECT unnest($sources) AS source, unnest($whole) AS is_whole),
    placed AS (
        SELECT source, text_hash FROM _mixed WHERE starts_with(side, 'validation_')
        UNION ALL SELECT source, text_hash FROM _left_out WHERE reason = 'near_duplicate'),
    counted AS (
        SELECT *, (SELECT count(*) FROM _held_out h WHERE h.source = sets.source) AS chosen,
               (SELECT coalesce(sum(texts), 0) FROM _text_counts k
                    WHERE k.source = sets.source) AS fewest,
               (SELECT sum(amount) FROM _ledger l WHERE l.source = sets.source
                    AND item = 'sampled' AND quantity = 'documents') AS most
        FROM sets)
    SELECT source, chosen, CASE
        WHEN chosen < if(is_whole, fewest, least($documents, fewest // 10)) THEN 'has too few texts'
        WHEN chosen > if(is_whole, most, least($documents, most // 10)) THEN 'has too many texts'
        WHEN source IN (
            SELECT source FROM _encoded_and_held ANTI JOIN placed USING (source, text_hash))
            THEN 'lacks a text that was chosen'
    END AS fault FROM counted"""


def _encoded_texts(sources: list[str]) -> tuple[Summary, Summary]:
    """How many distinct encoded texts each of these sources has, and which of them are held out."""
    texts = Summary(
        "encoded_texts",
        is_by_text=True,
        divides="documents",
        values={"sources": sources},
        query="""
            SELECT DISTINCT source, text_hash FROM _documents
            WHERE list_contains($sources, source)""",
    )
    of_texts = partial(Summary, divides=texts.name, summaries=(texts,))
    return (
        of_texts(
            "text_counts",
            query="SELECT source, count(DISTINCT text_hash) texts FROM _encoded_texts GROUP BY 1",
        ),
        of_texts(
            "encoded_and_held",
            query="FROM _encoded_texts SEMI JOIN _held_out USING (source, text_hash)",
        ),
    )


def checks(recipe: Recipe) -> Iterator[Check]:
    whole, split = partial(Check, scope="all"), recipe.split
    held = [s for s in recipe.sources if split.validation_documents or s.role == "validation"]
    yield from contamination.decision_checks(recipe)
    yield from near_duplicates.decision_checks(recipe)
    if held:
        yield whole(
            name="validation_size",
            description="Each validation set has as many texts as `split.validation_documents` or "
            "`role` asks for.",
            wording=Wording(
                unit="validation set",
                found="{source}: the validation set, for which the build chose {chosen:text}, "
                "{fault}",
                passed="Each validation set has as many texts as the recipe asks for",
            ),
            values={
                "sources": [source.name for source in held],
                "whole": [source.role == "validation" for source in held],
                "documents": split.validation_documents,
            },
            summaries=_encoded_texts([source.name for source in held]),
            query=_VALIDATION_SIZE,
        )
    if split.validation_documents:
        yield whole(
            name="validation_draws",
            description="In a sample of each source, the validation texts are those with the "
            "lowest hashes.",
            wording=Wording(
                unit="source",
                found="{source}: the validation texts are not those with the lowest hashes",
                passed="In a sample of each source, the validation texts are those with the "
                "lowest hashes",
            ),
            values={"seed": split.seed or 0},
            evidence=draw_validation_again,
            summaries=(NOT_HELD_OUT,),
            query="FROM evidence",
        )
    if recipe.mix:
        yield whole(
            name="mix_draws",
            description="In a sample of each source, the phases take the documents in the order "
            "of their hashes.",
            wording=Wording(
                unit="source",
                found="{source}: the phases do not take the documents in the order of their hashes",
                passed="In a sample of each source, the phases take the documents in the order of "
                "their hashes",
            ),
            values={"sides": [f"phase_{phase.name}" for phase in recipe.mix]},
            evidence=draw_mix_again,
            summaries=(NOT_MIXED,),
            query="FROM evidence",
        )
