"""Check each published row. The queries read `_facts`, which one scan of each file gave."""

from collections.abc import Iterator

from pretok_assets.checking.marks import IS_CHAT, chats_of, without_marks
from pretok_assets.engine.check import Check
from pretok_assets.engine.wording import Wording
from pretok_assets.recipe import Recipe
from pretok_assets.recipe.model import masked_sources

# A row is matched to its provenance by its place in the files, since its `idx` column may be wrong.
_PLACED = """(
    SELECT _facts.*, first_idx + position AS due_idx FROM _facts JOIN _files USING (path))"""
_ROW = "f.shard, path, due_idx AS idx"


def _with_provenance(expectations: str) -> str:
    return f"""{_PLACED} f LEFT JOIN (SELECT split, idx, {expectations} FROM _provenance) p
        ON p.split = f.split AND p.idx = due_idx WHERE malformed IS NULL"""


def checks(recipe: Recipe) -> Iterator[Check]:
    yield Check(
        name="schema",
        description="Each file has the recipe's columns, rows of full length, no nulls, and only "
        "token ids from the vocabulary.",
        wording=Wording(
            unit="row",
            found="A column, a length or a token id is wrong in {some}",
            passed="The columns, lengths and token ids are valid in {all}",
        ),
        query=f"""
            SELECT {_ROW}, CASE
                WHEN malformed IS NOT NULL THEN malformed
                WHEN min_id < 0 OR max_id >= $vocabulary THEN 'holds an id outside the vocabulary'
            END AS fault FROM {_PLACED} f""",
    )
    yield Check(
        name="idx_order",
        description="`idx` counts up from 0 through each split's files, without gaps.",
        wording=Wording(
            unit="row",
            found="The column `idx` does not match the place in the files for {some}",
            passed="The column `idx` counts up from 0 in each split, without gaps, through {all}",
        ),
        query=f"""
            SELECT {_ROW}, CASE WHEN f.idx <> due_idx THEN 'has idx ' || f.idx END AS fault
            FROM {_PLACED} f""",
    )
    yield Check(
        name="row_hashes",
        description="Each row's tokens have the hash that was recorded when it was shuffled.",
        wording=Wording(
            unit="row",
            found="The tokens do not have the hash that the provenance records in {some}",
            passed="The tokens have the hash that the provenance records in {all}",
        ),
        query=f"""
            SELECT {_ROW}, CASE
                WHEN p.hash IS NULL THEN 'has no provenance'
                WHEN p.hash <> f.hash THEN 'has other tokens than its provenance records'
            END AS fault FROM {_with_provenance("hash")}""",
    )
    marks = f"""
        [s.start + s.length - 1 FOR s IN spans IF s.offset + s.length = s.document_tokens
            AND NOT {IS_CHAT.replace("source", "s.source")}] AS ends,
        [s.start FOR s IN spans IF s.offset = 0] AS begins,
        list_sum([s.eos_in_text FOR s IN spans]) AS in_text"""
    yield Check(
        name="eos_positions",
        description="Each EOS and BOS stands where the provenance says that a document ends or "
        "begins. Any other EOS comes from a document's own text.",
        wording=Wording(
            unit="row",
            found="An EOS or BOS is missing or out of place in {some}",
            passed="Each EOS and BOS stands at a document's boundary, or comes from its text, in "
            "{all}",
        ),
        unless=without_marks,
        values=chats_of(recipe),
        query=f"""
            SELECT {_ROW}, CASE
                WHEN NOT list_has_all(eos_at, ends) THEN 'lacks the EOS that ends a document'
                WHEN NOT list_has_all(bos_at, begins) THEN 'lacks the BOS that starts a document'
                WHEN len(eos_at) <> len(ends) + in_text + if($bos = $eos, len(begins), 0)
                    THEN 'holds ' || len(eos_at) || ' EOS, which its spans do not account for'
            END AS fault FROM {_with_provenance(marks)}""",
    )
    extents = "list_sum([s.length FOR s IN spans]) AS filled, [s.start FOR s IN spans] AS starts"
    yield Check(
        name="extra_columns",
        description="The mask, labels, positions and segments, if the files have them, agree with "
        "each row's tokens and documents.",
        wording=Wording(
            unit="row",
            found="The mask, labels, positions or segments do not agree with the tokens and "
            "documents in {some}",
            passed="Any mask, labels, positions and segments agree with the tokens and documents "
            "in {all}",
        ),
        values={"has_masks": bool(masked_sources(recipe))},
        query=f"""
            SELECT {_ROW}, CASE
                WHEN f.filled <> p.filled THEN 'has a mask that differs from its spans'
                WHEN f.starts <> p.starts THEN 'marks other boundaries than its spans'
                WHEN NOT columns_agree OR len(masked) > 0 AND NOT $has_masks
                    THEN 'has a column that does not follow from its tokens'
            END AS fault FROM {_with_provenance(extents)}""",
    )
