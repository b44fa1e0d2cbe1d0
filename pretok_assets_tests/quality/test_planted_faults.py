"""Every check is seen to fail: a stage is made to commit the fault, or the corpus is given it."""

import re
import shutil
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

from pretok_assets import sources
from pretok_assets.checking.verdicts import run_checks
from pretok_assets.curate.contamination import benchmarks, leaks
from pretok_assets.curate.near_duplicates import minhash, pairing
from pretok_assets.engine import keys
from pretok_assets.engine.stage import Graph
from pretok_assets.engine.wording import UNKNOWN
from pretok_assets.mix import allotting, gathering, quotas, sorting, validation
from pretok_assets.pack import columns, packed, parts, shuffled_shards, train_test_split
from pretok_assets.recipe.model import Output
from pretok_assets.sources.expressions import Expression
from pretok_assets.store.sizes import Sizes
from pretok_assets.store.tokens import as_lists, flat_ids
from pretok_assets.tokenize import tokenized
from pretok_assets.tokenizer import turns
from pretok_assets.tokenizer.engines import Encoder
from pretok_assets.tokenizer.token_template import TokenTemplate
from pretok_assets_tests.plain.leaks import misscored
from pretok_assets_tests.plain.rereading import misread
from pretok_assets_tests.toys import (
    BOS,
    CHAT_AND_CODE,
    EOS,
    GPT2,
    WITH_EVERY_CHECK,
    checks_left_out,
    edited,
    quick_build,
    session_on,
    words,
    write_jsonl,
    write_recipe,
)

TEXTS = words(400, shortest=4)
FAULTS = []


def plants(*names, **settings):
    def register(plant):
        FAULTS.extend(pytest.param(n, plant, settings, id=f"{n}-{plant.__name__}") for n in names)
        return plant

    return register


def after(patch, owner, name, change):
    """Pass what a function returns through `change`."""
    original = getattr(owner, name)
    patch.setattr(owner, name, lambda *args, **kwargs: change(original(*args, **kwargs)))


def with_ids(batch, column, change):
    ids, lengths = flat_ids(batch[column])
    index = batch.schema.get_field_index(column)
    return batch.set_column(index, column, as_lists(change(ids).astype(ids.dtype), lengths))


def in_final_files(patch, change, column="input_ids"):
    after(patch, train_test_split, "_as_published", lambda batch: with_ids(batch, column, change))


def corpus(folder, texts, name="part"):
    write_jsonl(folder / "data" / f"{name}.jsonl", texts)


@plants("kept_share", sample={"fraction": 0.5})
def sampling_keeps_everything(patch, folder):
    after(patch, keys, "is_below", np.ones_like)


@plants("kept_share")
def one_document_goes_missing(patch, folder):
    after(patch, keys, "is_below", lambda kept: kept & (np.arange(len(kept)) != 7))


@plants("skipped_records", sources=[{"name": "web", "path": "data", "on_bad_record": "skip"}])
def many_lines_are_broken(patch, folder):
    (folder / "data" / "broken.jsonl").write_text("{not json\n" * 11)


@plants("duplicate_share")
def a_file_is_there_twice(patch, folder):
    corpus(folder, TEXTS, "again")


@plants("eos_per_document")
def eos_is_forgotten(patch, folder):
    patch.setattr(tokenized, "frame", lambda e, vocabulary: (e.ids.astype(np.uint16), e.lengths))


@plants("eos_per_document", tokenize={"bos": "<s>"})
def bos_is_doubled(patch, folder):
    def double(framed):
        ids, lengths = framed
        return np.insert(ids, np.flatnonzero(ids == BOS), BOS), lengths + 1

    after(patch, tokenized, "frame", double)


@plants("ids_in_vocabulary", "schema")
def an_id_is_one_too_large(patch, folder):
    after(patch, Encoder, "encode", lambda e: replace(e, ids=np.where(e.ids == 1, 30, e.ids)))


@plants("matches_reference", "matches_source_text")
def the_engine_is_subtly_wrong(patch, folder):
    after(patch, Encoder, "encode", lambda e: replace(e, ids=np.where(e.ids == 1, 2, e.ids)))


@plants("length_distribution")
def the_text_field_holds_labels(patch, folder):
    corpus(folder, ["a", "b"] * 200)


@plants("length_outlier_shards", shards=8)
def one_file_is_unlike_the_others(patch, folder):
    corpus(folder, words(100, shortest=200, longest=300), "books")


@plants("bytes_per_token", "unknown_tokens")
def the_tokenizer_is_for_another_language(patch, folder):
    corpus(folder, [f"incomprehensibilities{n} " * 9 for n in range(100)])


@plants("special_ids_in_text", tokenize={"special_tokens_in_text": "token"})
def a_text_spells_eos(patch, folder):
    corpus(folder, ["a <|endoftext|> b"], "odd")


@plants("auto_tokenizer_agrees", tokenize={"tokenizer": "HuggingFaceTB/SmolLM2-135M-Instruct"})
def auto_tokenizer_drops_the_digit_splitter(patch, folder):
    pass


@plants("row_length")
def rows_are_one_short(patch, folder):
    original = packed.lay_out
    patch.setattr(
        packed, "lay_out", lambda n, pack, w: original(n, pack.model_copy(update={"length": 7}), w)
    )


@plants("ledger_balances", pack={"mode": "truncate"})
def truncation_goes_unreported(patch, folder):
    after(patch, packed, "lay_out", lambda layout: replace(layout, lost=layout.lost * 0))


@plants("ids_conserved")
def tokens_are_replaced_while_counts_stay_right(patch, folder):
    def replace_some(batches):
        return (with_ids(b, "tokens", lambda ids: np.where(ids < 15, 1, ids)) for b in batches)

    after(patch, packed, "fill_rows", replace_some)


@plants("padding_share", pack={"mode": "chunk", "length": 100})
def rows_are_far_longer_than_documents(patch, folder):
    pass


@plants("lost_share", pack={"mode": "truncate", "length": 5})
def rows_are_far_shorter_than_documents(patch, folder):
    pass


@plants("same_rows")
def one_row_takes_the_place_of_another(patch, folder):
    after(patch, shuffled_shards, "_in_order", lambda t: t.take(np.maximum(np.arange(len(t)), 1)))


@plants(
    "sources_mixed",
    sources=[{"name": "web", "path": "data"}, {"name": "code", "path": "code"}],
    pack={"mode": "chunk"},
)
def sources_come_one_after_the_other(patch, folder):
    write_jsonl(folder / "code" / "part.jsonl", words(400, seed=1))

    def by_source(rows):
        return rows.take(np.argsort(rows.records["spans"].flatten().field("source").to_pylist()))

    after(patch, shuffled_shards, "_in_order", by_source)


@plants("documents_mixed")
def rows_stay_as_packed(patch, folder):
    after(patch, shuffled_shards, "_in_order", lambda t: t.take(np.argsort(t.records["packed_as"])))


@plants("documents_mixed")
def documents_stay_in_file_order(patch, folder):
    patch.setattr(keys, "draw", lambda seed, decision, *identity: identity[-1].astype(np.uint64))
    patch.setattr(keys, "is_below", lambda drawn, share: np.full(len(drawn), share == 1))


@plants("idx_order")
def idx_starts_at_one(patch, folder):
    def shift(batch):
        return batch.set_column(1, "idx", pa.array(batch["idx"].to_numpy() + 1))

    after(patch, train_test_split, "_as_published", shift)


@plants("row_hashes")
def one_token_changes(patch, folder):
    in_final_files(patch, lambda ids: np.where(np.arange(len(ids)) == np.argmax(ids == 1), 2, ids))


@plants("eos_positions")
def eos_moves_by_one(patch, folder):
    in_final_files(patch, lambda ids: np.roll(ids, 1))


@plants("eos_positions")
def an_eos_appears_inside_text(patch, folder):
    in_final_files(patch, lambda ids: np.where(ids == 1, EOS, ids))


@plants("extra_columns", pack={"mode": "best_fit"}, output={"columns": ["labels"]})
def padding_is_trained_on(patch, folder):
    in_final_files(patch, lambda labels: np.maximum(labels, 0), "labels")


@plants("extra_columns", output={"columns": ["segment_ids"]})
def boundaries_are_lost(patch, folder):
    in_final_files(patch, np.ones_like, "segment_ids")


@plants("file_sizes", output={"rows_per_file": 100})
def files_are_cut_unevenly(patch, folder):
    def shorten_first(splits):
        return [replace(split, edges=[0, 99, *split.edges[2:]]) for split in splits]

    after(patch, train_test_split, "number_rows", shorten_first)


@plants("ledger_matches_files", output={"rows_per_file": 100})
def the_last_file_is_forgotten(patch, folder):
    def drop_last(splits):
        return [replace(split, edges=split.edges[:-1]) for split in splits]

    after(patch, train_test_split, "number_rows", drop_last)


@plants("test_not_empty", split={"test_fraction": 1e-9})
def the_test_share_is_too_small(patch, folder):
    pass


@plants("no_leak", split={"test_fraction": 0.3})
def sides_are_chosen_by_place(patch, folder):
    corpus(folder, TEXTS + TEXTS)
    patch.setattr(keys, "is_test", lambda documents, *_: documents["ordinal"].to_numpy() % 3 == 0)


@plants("one_token_rows")
def a_document_repeats_one_word(patch, folder):
    corpus(folder, ["z " * 100], "noise")


@plants("extra_columns", pack={"mode": "best_fit"}, output={"columns": ["labels"]})
def the_writer_labels_padding_with_zero(patch, folder):
    patch.setattr(columns, "IGNORED_LABEL", 0)


@plants("extra_columns", output={"columns": ["position_ids"]})
def the_writer_counts_positions_in_twos(patch, folder):
    after(patch, train_test_split, "derive", lambda positions: 2 * positions)


@plants("matches_reference", "matches_source_text")
def every_document_is_a_book_and_its_ids_are_wrong(patch, folder):
    corpus(folder, words(2, shortest=120_000, longest=130_000))
    after(patch, Encoder, "encode", lambda e: replace(e, ids=np.where(e.ids == 1, 2, e.ids)))


@plants(
    "matches_reference", "matches_source_text", tokenize={"tokenizer": GPT2}, pack={"length": 999}
)
def the_ids_of_a_book_without_spaces_are_wrong(patch, folder):
    corpus(folder, ["".join(words(1, shortest=120_000, longest=130_000)[0].split())])
    after(patch, Encoder, "encode", lambda e: replace(e, ids=e.ids[::-1]))


@plants("matches_reference")
def ids_go_wrong_only_late_in_a_book(patch, folder):
    def spoil(encoded):
        is_late = np.arange(len(encoded.ids)) > 100_000
        return replace(encoded, ids=np.where(is_late, 2, encoded.ids))

    corpus(folder, words(1, shortest=120_000, longest=130_000))
    after(patch, Encoder, "encode", spoil)


def the_reader_strips_a_letter(patch, folder):
    after(patch, sources, "read_unshaped", lambda read: (r._replace(text=r.text[2:]) for r in read))


@plants("no_duplicates", sample={"dedup": True})
def dedup_does_nothing(patch, folder):
    corpus(folder, TEXTS[:1], "again")
    rewrite(patch, "_DROP_COPIES", "THEN 'duplicate'", "THEN NULL")


def write_with(patch, **changes):
    stage = train_test_split.STAGE
    settings = lambda *given: replace(stage.settings(*given), **changes)  # noqa: E731
    patch.setattr(train_test_split, "STAGE", replace(stage, settings=settings))


@plants("source_names", output={"source_names": False})
def private_names_are_published(patch, folder):
    write_with(patch, output=Output())


@plants(
    "every_source_trains",
    sources=[{"name": "web", "path": "data"}, {"name": "tiny", "path": "tiny", "repeat": 0.001}],
)
def a_small_source_is_sampled_away(patch, folder):
    write_jsonl(folder / "tiny/part.jsonl", words(5))


VALIDATED = {"split": {"validation_documents": 9}}
MIX = {
    "sources": [{"name": "web", "path": "data", "max_epochs": 2}, {"name": "code", "path": "code"}],
    "mix": [{"name": name, "tokens": 4000, "weights": {"web": 7, "code": 1}} for name in "ab"],
}


def rewrite(patch, query, old, new):
    (owner,) = (
        module for module in (validation, gathering, sorting, pairing) if hasattr(module, query)
    )
    assert old in getattr(owner, query)
    patch.setattr(owner, query, getattr(owner, query).replace(old, new))


def mix_with(patch, folder, change):
    """Change the stretches that the phases take."""
    write_jsonl(folder / "code/part.jsonl", words(400, seed=1))
    after(patch, packed, "stretches_of", lambda stretches: change(list(stretches)))


@plants("validation_sets", **VALIDATED)
def too_much_is_held_out(patch, folder):
    rewrite(patch, "_HOLD_OUT", "least($1, texts // 10)", "2 * $1")


@plants("validation_sets", **VALIDATED)
def a_large_source_gets_no_set(patch, folder):
    rewrite(patch, "_HOLD_OUT", "least($1,", "least(0,")


@plants(
    "every_source_validates",
    **VALIDATED,
    sources=[{"name": n, "path": n} for n in ("data", "tiny")],
)
def a_source_has_nine_documents(patch, folder):
    write_jsonl(folder / "tiny/part.jsonl", words(9, seed=5))


@plants("no_leak", **VALIDATED, sources=[{"name": n, "path": n} for n in ("data", "more")])
def a_copy_of_a_validation_text_is_trained_on(patch, folder):
    write_jsonl(folder / "more/part.jsonl", TEXTS + words(400, 1))
    rewrite(patch, "_DROP_COPIES", "THEN 'held_out'", "THEN NULL")


@plants("phase_rows", **MIX)
def a_phase_is_a_row_short(patch, folder):
    mix_with(patch, folder, lambda own: [replace(own[0], tokens=own[0].tokens - 8), *own[1:]])


@plants("phase_shares", **MIX)
def two_tokens_go_to_the_wrong_source(patch, folder):
    mix_with(patch, folder, list)
    after(patch, quotas, "_apportion", lambda q: {"web": q["web"] - 2, "code": q["code"] + 2})


@plants("epochs", **MIX)
def a_shortage_goes_unnoticed(patch, folder):
    corpus(folder, TEXTS[:200])
    mix_with(patch, folder, list)
    patch.setattr(allotting, "shortages", lambda *_: [])


@plants("unseen_first", **MIX)
def each_phase_starts_at_the_beginning(patch, folder):
    mix_with(patch, folder, lambda own: [replace(each, start=0) for each in own])


@plants("unseen_first", **MIX)
def the_second_epoch_comes_in_the_first_phase(patch, folder):
    other = {"phase_a": "phase_b", "phase_b": "phase_a"}
    mix_with(patch, folder, lambda own: [replace(each, side=other.get(each.side)) for each in own])


@plants(
    "every_share_given", **MIX | {"mix": [MIX["mix"][0] | {"weights": {"web": 1, "code": 1e-5}}]}
)
def a_share_is_too_small_for_a_token(patch, folder):
    mix_with(patch, folder, list)


@plants("ledger_balances", **MIX)
def what_the_mix_leaves_goes_unreported(patch, folder):
    mix_with(patch, folder, list)
    patch.setattr(allotting, "NOT_MIXED", "available")


@plants("sources_mixed", **MIX, pack={"mode": "chunk"})
def sources_come_one_after_the_other_within_a_phase(patch, folder):
    sources_come_one_after_the_other(patch, folder)


@plants("ids_conserved", **MIX)
def tokens_of_a_mix_are_replaced(patch, folder):
    mix_with(patch, folder, list)
    tokens_are_replaced_while_counts_stay_right(patch, folder)


@plants("matches_source_text", **MIX, tokenize={"eos": "none"})
def the_rest_of_a_cut_document_is_read_from_its_start(patch, folder):
    def from_the_start(documents, wanted, order, schema):
        start = wanted.copy()
        start["offset"] = 0
        tokens = take(documents, start, order, schema)["tokens"]
        return take(documents, wanted, order, schema).set_column(len(schema) - 1, "tokens", tokens)

    take = parts._take
    mix_with(patch, folder, list)
    patch.setattr(parts, "_take", from_the_start)


def source(**settings):
    return {"sources": [{"name": "web", "path": "data"} | settings]}


@plants("fields_found", **source(where="scroe IS NULL"))
def a_field_is_misspelled(patch, folder):
    pass


@plants(
    "steps_repeatable",
    **source(steps=[{"name": "coin", "map": "pretok_assets_tests.plain.steps:by_chance"}]),
)
def a_step_is_random(patch, folder):
    pass


def the_filter_keeps_everything(patch, folder):
    after(patch, Expression, "results", lambda verdicts: [True] * len(verdicts))


@plants("skipped_files", "some_file_read", **source(on_bad_file="skip"))
def every_file_is_bad(patch, folder):
    (folder / "data/part.jsonl").write_bytes(b'{"text": "caf\xe9"}')


LONG, ITEMS = words(12, 7, 110, 120), words(12, 8, 30, 30)
NEAR = {"sample": {"near_dedup": 0.8}}
QUIZ = {"decontaminate": [{"name": "quiz", "path": "quiz.jsonl"}]}


def ignore_drop_lists(patch):
    rewrite(patch, "_WITH_DROP_LISTS", "FROM drop_lists", "FROM drop_lists WHERE false")


def with_near_copies(folder):
    corpus(folder, [*LONG, *(f"{text} a" for text in LONG), *(edited(t, 3) for t in LONG)])


def with_leaks(folder):
    write_jsonl(folder / "quiz.jsonl", ITEMS)
    corpus(folder, [*TEXTS[:50], *ITEMS[:3], ITEMS[3][:30]])


@plants("similarities_agree", **NEAR)
def candidates_are_not_confirmed(patch, folder):
    with_near_copies(folder)
    patch.setattr(minhash, "similarity", lambda one, other: 1.0)


@plants("near_a_kept_one", **NEAR)
def a_document_gives_way_to_itself(patch, folder):
    with_near_copies(folder)
    rewrite(patch, "_LIST_DROPPED", "WHERE kept.number <> own.number", "")


@plants("no_near_copies", **NEAR)
def no_two_signatures_meet(patch, folder):
    with_near_copies(folder)
    after(patch, minhash, "bands", lambda b: b + np.arange(len(b), dtype=np.uint64)[:, None])


@plants("no_near_copies", **NEAR)
def nothing_is_confirmed_in_a_corpus_larger_than_the_sample(patch, folder):
    texts = words(1500, 9, 110, 120)
    corpus(folder, [*texts, *(f"{text} a" for text in texts)])
    patch.setattr(minhash, "similarity", lambda one, other: 0.0)


@plants("near_duplicates_gone", **NEAR)
def near_duplicates_are_found_and_kept(patch, folder):
    with_near_copies(folder)
    ignore_drop_lists(patch)


@plants("near_duplicates_gone", **NEAR, output={"source_names": False})
def exact_copies_are_found_and_kept(patch, folder):
    corpus(folder, LONG * 2)
    ignore_drop_lists(patch)


@plants("near_duplicate_share", **NEAR)
def most_of_a_source_is_one_text(patch, folder):
    corpus(folder, [f"{LONG[0]} {ending}" for ending in words(400, 1, 2, 2)])


def items_lose_their_first_word(patch, folder):
    with_leaks(folder)
    after(patch, benchmarks, "_read", lambda own: (i | {"text": i["text"][2:]} for i in own))


@plants("items_indexed", **QUIZ)
def the_benchmark_holds_only_answers(patch, folder):
    write_jsonl(folder / "quiz.jsonl", ["a", "b"])


def one_ngram_counts_as_a_leak(patch, folder):
    with_leaks(folder)
    after(patch, leaks.Index, "of", lambda index: replace(index, needed=np.ones_like(index.needed)))


def the_scan_finds_nothing(patch, folder):
    with_leaks(folder)
    after(patch, leaks.Index, "leaks", lambda found: tuple(each[:0] for each in found))


@plants("leaks_gone", **QUIZ)
def leaks_are_found_and_kept(patch, folder):
    with_leaks(folder)
    ignore_drop_lists(patch)


@plants("contaminated_share", **QUIZ)
@plants("no_blocked_leak", decontaminate=[QUIZ["decontaminate"][0] | {"action": "block"}])
def the_corpus_holds_the_benchmark(patch, folder):
    with_leaks(folder)


HELD_QUIZ = {"name": "held", "path": "quiz.jsonl", "role": "validation"}


@plants("held_out_leaks", **QUIZ, sources=[{"name": "web", "path": "data"}, HELD_QUIZ])
def a_validation_source_holds_the_benchmark(patch, folder):
    write_jsonl(folder / "quiz.jsonl", ITEMS)
    corpus(folder, TEXTS[:50])


REMOVE = {"remove": [{"name": "gone", "path": "gone.txt"}]}


@plants("ids_matched", **REMOVE)
def a_list_has_other_ids(patch, folder):
    (folder / "gone.txt").write_text("https://example.org/part-1")


@plants("removed_gone", **REMOVE, output={"source_names": False})
def listed_texts_are_found_and_kept(patch, folder):
    (folder / "gone.txt").write_text("part-1")
    rewrite(patch, "_MATCH", "FROM dropped_texts", "FROM dropped_texts WHERE false")


CONTINUE = {"continue_from": {"dataset": "earlier/builds/toy/dataset", "rows": 300}}
GOING_ON = CONTINUE | {"mix": [{"name": "a", "tokens": 1500, "weights": {"web": 1}}]}


def after_a_run(folder, **settings):
    with checks_left_out():
        quick_build(write_recipe(folder / "earlier", TEXTS, **settings))


@plants("no_hidden_repeat", **CONTINUE)
@plants("no_hidden_repeat", **GOING_ON, output={"source_names": False})
def the_last_token_of_each_seen_stretch_counts_as_unseen(patch, folder):
    after_a_run(folder)
    rewrite(patch, "_MATCH", "document_offset + length]", "document_offset + length - 1]")


@plants("no_hidden_repeat", **CONTINUE)
def a_whole_pass_follows_the_earlier_run(patch, folder):
    after_a_run(folder)
    patch.setattr(sorting.Sorting, "passes", property(lambda _: 9, lambda *_: None), raising=False)
    patch.setattr(allotting.Allotting, "_wanted", lambda self, lineup: lineup.available)


@plants("unseen_first", **GOING_ON)
def the_mix_skips_what_is_unseen(patch, folder):
    after_a_run(folder)
    mix_with(patch, folder, lambda own: [replace(s, start=s.lineup.unseen) for s in own])


@plants("held_out_kept", **CONTINUE)
def the_earlier_test_split_is_forgotten(patch, folder):
    after_a_run(folder, split={"test_fraction": 0.1})
    rewrite(patch, "_PLACE", "WHEN was_in <> place", "WHEN false")


@plants("held_out_kept", **CONTINUE, split={"test_fraction": 0.1})
def trained_text_is_held_out(patch, folder):
    after_a_run(folder)
    rewrite(patch, "_PLACE", "seen IS NULL AND", "")


def with_masks(patch, change):
    """Change the edges of every conversation's mask: 0, its reply's start and stop, its length."""

    def changed(masked):
        edges, counts = flat_ids(masked)
        return as_lists(change(edges.reshape(-1, 4)).astype(np.int32).ravel(), counts)

    after(patch, tokenized, "masked_stretches", changed)


@plants("masks_match_messages", **CHAT_AND_CODE)
def the_end_of_a_turn_is_masked(patch, folder):
    with_masks(patch, lambda edges: edges - [0, 0, 1, 0])


@plants("masks_match_messages", **CHAT_AND_CODE)
def the_question_is_taken_for_the_reply(patch, folder):
    patch.setattr(turns.Delimiters, "replies_in", lambda _, text, *more: [3, text.index("<a>")])


@plants("loss_masks", **CHAT_AND_CODE)
def a_mask_is_empty(patch, folder):
    with_masks(patch, lambda edges: edges[:, [0, 2, 2, 3]])


@plants("loss_masks", **CHAT_AND_CODE | {"pack": {"mode": "best_fit", "length": 24}})
def a_long_conversation_is_cut(patch, folder):
    patch.setattr(gathering, "_PLACE", gathering._PLACE.replace("tokens > get", "0 > get"))
    with_masks(patch, lambda edges: edges.clip(max=2) * [0, 1, 1, 1])


@plants("loss_masks", **CHAT_AND_CODE)
@plants("extra_columns", output={"columns": ["labels"]})
def a_letter_is_masked_everywhere(patch, folder):
    in_final_files(patch, lambda labels: np.where(labels == 1, -100, labels), "labels")


@plants("ledger_matches_files", **CHAT_AND_CODE)
def the_labels_lose_their_mask(patch, folder):
    patch.setattr(train_test_split, "derive", lambda *given: columns.derive(*given[:-1], None))


@plants("too_long_share", **CHAT_AND_CODE | {"pack": {"mode": "best_fit", "length": 24}})
def rows_are_too_short_for_the_conversations(patch, folder):
    pass


@plants("fim_reassembles", **CHAT_AND_CODE)
def the_prefix_and_the_suffix_change_places(patch, folder):
    def swapped(made):
        _, prefix, suffix, middle = re.split("<fim_.{6}>", made.text)
        return made._replace(text=f"<fim_prefix>{suffix}<fim_suffix>{prefix}<fim_middle>{middle}")

    after(patch, TokenTemplate, "compose", lambda made: swapped(made) if made.original else made)


@plants("fim_reassembles", "matches_reference", **CHAT_AND_CODE)
def the_sentinels_are_encoded_as_text(patch, folder):
    original = tokenized.stored_reference
    patch.setattr(tokenized, "stored_reference", lambda store, file, _: original(store, file, True))


def result_of(recipe, wanted, **options):
    """Build as far as the stage that has the wanted check, and run that check alone."""
    checks_of = Graph.checks_of
    with pytest.MonkeyPatch.context() as patch, session_on(recipe, **options) as session:
        patch.setattr(
            Graph, "checks_of", lambda *given: [c for c in checks_of(*given) if c.name == wanted]
        )
        session.pin_corpus()
        for stage in session.state.stages:
            session.make(stage, range(session.context.recipe.shards))
            for result in run_checks(session, stage):
                return result
    raise AssertionError(f"there is no check {wanted}")


def assert_is_worded(result):
    """In whole sentences, with every blank filled, and without the name of a file or a document."""
    summary = result.summary
    assert summary.endswith(".")
    assert len(summary.split()) > 3
    assert summary.count("`") % 2 == 0
    assert UNKNOWN not in summary
    assert not re.search(r"[{}]|None\b|\.jsonl|\.txt|\.parquet|part-\d", summary)


@pytest.mark.parametrize(("name", "plant", "settings"), FAULTS)
def test_a_planted_fault_fails_its_check(tmp_path, monkeypatch, name, plant, settings):
    recipe = write_recipe(tmp_path, TEXTS, **settings)
    plant(monkeypatch, tmp_path)
    result = result_of(recipe, name)
    assert result.failed
    assert result.offenders
    assert name in result.explain()
    assert_is_worded(result)
    assert re.search(r"\. [A-Z]", result.summary), "a second sentence says what to do"
    if result.check.scope == "shard":
        assert result.failing_shards
    if result.check.summaries:
        shutil.rmtree(tmp_path / "builds/toy/stages/checks")
        assert result_of(recipe, name, sizes=Sizes(check_part_files=1)).figure == result.figure


def test_every_check_has_a_planted_fault_and_passes_without_it(tmp_path):
    names = set()
    write_jsonl(tmp_path / "quiz.jsonl", ITEMS)
    (tmp_path / "gone.txt").write_text("part-1")
    for settings in WITH_EVERY_CHECK:
        quick_build(path := write_recipe(tmp_path, TEXTS, **settings))
        with session_on(path) as session:
            results = [
                result for stage in session.state.stages for result in run_checks(session, stage)
            ]
        assert all(result.passed or result.inapplicable for result in results)
        for result in results:
            assert_is_worded(result)
        names |= {result.check.name for result in results}
    assert names == {fault.values[0] for fault in FAULTS}


@pytest.mark.parametrize(
    ("plant", "settings"),
    [
        (the_reader_strips_a_letter, {}),
        (the_filter_keeps_everything, source(where="length(text) > 20")),
        (items_lose_their_first_word, QUIZ),
        (one_ngram_counts_as_a_leak, QUIZ),
        (the_scan_finds_nothing, QUIZ),
    ],
)
def test_plain_python_finds_a_planted_fault(tmp_path, monkeypatch, without_checks, plant, settings):
    recipe = write_recipe(tmp_path, TEXTS, **settings)
    plant(monkeypatch, tmp_path)
    quick_build(recipe)
    with session_on(recipe) as session:
        assert misread(session) or misscored(session)


def test_plain_python_finds_no_fault_where_none_is_planted(tmp_path, without_checks):
    recipe = write_recipe(tmp_path, TEXTS, **QUIZ)
    with_leaks(tmp_path)
    quick_build(recipe)
    with session_on(recipe) as session:
        assert (misread(session), misscored(session)) == ([], set())
