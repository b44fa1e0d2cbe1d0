"""Check that documents which `fim` rearranged can be put together again."""

import re
from collections.abc import Iterator
from os.path import commonprefix

import pyarrow as pa

from pretok_assets.checking.database import Database
from pretok_assets.checking.encoding import DOCUMENT, SourceTexts, compared, sample_documents
from pretok_assets.engine.check import Check
from pretok_assets.engine.wording import Wording
from pretok_assets.recipe import Recipe


def checks(recipe: Recipe) -> Iterator[Check]:
    if sources := [source.name for source in recipe.sources if source.has_fim]:
        yield Check(
            name="fim_reassembles",
            description="In a sample of the documents of a source with `fim`, the prefix, the "
            "middle and the suffix give the original text again, and each sentinel is one token.",
            wording=Wording(
                unit="document",
                found="Putting the parts together again does not give the text of {some} sampled",
                passed="Putting the parts together again gives the text of {all} sampled",
            ),
            evidence=_reassemble,
            values={"sources": sources},
            query="""
                SELECT shard, source, file, line, id, CASE WHEN differs
                    THEN 'does not go back together' END AS fault FROM evidence""",
        )


def _reassemble(database: Database, sources: list[str]) -> pa.Table:
    context, texts = database.context, SourceTexts(database)
    sample, ids_of = sample_documents(database, sources), context.reference().vocabulary()
    for document in sample:
        sentinels = context.vocabulary.templates[document["source"]].sentinels
        record, ids = texts.record(document), texts.stored_ids(document)
        text, original = record["text"], record["original"]
        if original is None:
            document["differs"] = False
        elif not any(token in original for token in sentinels):
            found = [int((ids == ids_of[token]).sum()) for token in sentinels]
            are_tokens = min(found) > 0 and found == [text.count(token) for token in sentinels]
            document["differs"] = not (are_tokens and _gives(original, text, sentinels))
    return compared(sample, DOCUMENT)


def _gives(original: str, text: str, sentinels: tuple[str, ...]) -> bool:
    """No token ends a middle, so its suffix may go in wherever the texts around it agree."""
    done, *rest = re.split(f"({'|'.join(map(re.escape, sentinels))})", text)
    for start in range(0, len(rest), 6):
        parts = dict(zip(rest[start::2], rest[start + 1 : start + 6 : 2], strict=False))
        prefix, suffix, middle = (parts.get(token, "") for token in sentinels)
        due = original[len(done := done + prefix) :][: len(middle) + len(suffix)]
        latest = len(commonprefix([middle, due]))
        earliest = len(middle) - len(commonprefix([middle[::-1], due[::-1]]))
        if (cut := due.find(suffix, earliest, latest + len(suffix))) < 0:
            return False
        done += middle[:cut] + suffix + middle[cut:]
    return done == original
