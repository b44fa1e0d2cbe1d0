"""What the loader knows beyond the ids: where documents lie, and how many bytes a token has."""

import pytest
from tokenizers import Tokenizer

from pretok_assets import Loader, PretokError
from pretok_assets_tests import toys

pytestmark = pytest.mark.usefixtures("without_checks")
TEXT = "Grüße, 世界! A naïve 🦜 said:\n\t1,234 times."


@pytest.mark.parametrize("mode", ["concat", "best_fit"])
def test_documents_are_found_with_no_eos_and_no_column(tmp_path, mode):
    def build(name, **output):
        settings = {"tokenize": {"eos": "none"}, "pack": {"mode": mode}, "output": output}
        recipe = toys.write_recipe(tmp_path / name, toys.words(30), **settings)
        return toys.quick_build(recipe, sizes=toys.TINY)

    expected = toys.rows_of(build("with", columns=["segment_ids"]), column="segment_ids")
    loader = Loader(build("without"), 5, transform=lambda batch, own: own.segment_ids(batch))
    assert [row for batch in loader for row in batch.tolist()] == expected[: len(loader) * 5]


def test_any_rows_of_a_batch_will_do_but_not_another_loaders(sealed):
    train, test = Loader(sealed, 6), Loader(sealed, 6, split="test")
    batch, _ = train[0], train[3]
    some = {name: rows[::-2] for name, rows in batch.items()}
    assert train.segment_ids(some).tolist() == train.segment_ids(batch)[::-2].tolist()
    shifted = batch | {"input_ids": batch["input_ids"][:, 1:]}
    for loader, wrong in ((train, test[0]), (test, train[0]), (test, train[9]), (train, shifted)):
        with pytest.raises(PretokError, match="Give the loader that the batch came from"):
            loader.segment_ids(wrong)


@pytest.mark.parametrize(
    ("tokenizer", "text", "added_spaces"),
    [(toys.GPT2, TEXT, 0), (toys.SMOL, TEXT, 0), ("google-t5/t5-small", "Grüße, said he.", 1)],
)
def test_a_texts_tokens_add_up_to_its_bytes(tmp_path, tokenizer, text, added_spaces):
    settings = {"tokenize": {"tokenizer": tokenizer}, "pack": {"mode": "best_fit", "length": 64}}
    folder = toys.quick_build(toys.write_recipe(tmp_path, [text], **settings))
    loader = Loader(folder, 1)
    assert loader.token_bytes[loader[0]["input_ids"]].sum() == len(text.encode()) + added_spaces
    (path,) = folder.glob("data/*/tokenizer/tokenizer.json")
    added = Tokenizer.from_file(str(path)).get_added_tokens_decoder()
    assert not loader.token_bytes[[id_ for id_, token in added.items() if token.special]].any()

    path.write_text("{}")
    with pytest.raises(PretokError, match="is missing or was changed"):
        _ = Loader(folder, 1).token_bytes
