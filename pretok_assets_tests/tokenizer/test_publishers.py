"""The ids are those of `sentencepiece`, or of `tokenizer.json` with what its settings add."""

import ast
import io
import json
import re
from pydoc_data.topics import topics

import pytest
from sentencepiece import SentencePieceProcessor, SentencePieceTrainer
from tokenizers import Tokenizer

from pretok_assets import Loader, PretokError, verify
from pretok_assets.dataset.trace import Tracer
from pretok_assets_tests.quality.test_results import results_until
from pretok_assets_tests.tokenizer.test_tokenizers import SMOL, folder_with, resolve
from pretok_assets_tests.toys import GPT2, quick_build, rows_of, write_recipe

TEXTS = [
    *(text[:300] for text in list(topics.values())[:8]),
    " leading space,  two spaces\n\nand caf\xe9 你好 </s> <s>",
]
LLAMA_STYLE = {
    "model_type": "bpe",
    "byte_fallback": True,
    "normalization_rule_name": "identity",
    "remove_extra_whitespaces": False,
    "allow_whitespace_only_pieces": True,
}


def train(path, **options):
    lines, model = "\n".join(list(topics.values())[:20]).splitlines(), io.BytesIO()
    SentencePieceTrainer.train(
        sentence_iterator=iter(lines), model_writer=model, vocab_size=600, minloglevel=2, **options
    )
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(model.getvalue())
    return SentencePieceProcessor(model_proto=model.getvalue())


def configure(folder, **settings):
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    return str(folder)


def build(tmp_path, texts=TEXTS, **tokenize):
    """The dataset folder, and its documents' ids in the order of their texts."""
    recipe = write_recipe(tmp_path, texts, tokenize=tokenize, pack={"mode": "chunk", "length": 400})
    folder = quick_build(recipe)
    spans = rows_of(folder, column="spans", kind="provenance")
    rows = {s["line"]: ids[: s["length"]] for ids, (s,) in zip(rows_of(folder), spans, strict=True)}
    return folder, [ids for _, ids in sorted(rows.items())]


def ids_by_card(folder, text, monkeypatch):
    monkeypatch.chdir(folder)
    example = re.findall(r"```python\n(.*?)```", (folder / "README.md").read_text(), re.DOTALL)[-1]
    exec(example, names := {"text": text})
    return names["ids"]


@pytest.mark.parametrize("options", [{}, LLAMA_STYLE], ids=["unigram", "bpe"])
def test_a_model_under_llamas_class_gives_sentencepieces_ids(tmp_path, monkeypatch, options):
    from transformers import AutoTokenizer

    model = train(tmp_path / "own/tokenizer.model", **options)
    own = configure(tmp_path / "own", tokenizer_class="LlamaTokenizer", add_bos_token=True)
    folder, found = build(tmp_path, tokenizer=own)
    assert found == model.encode(TEXTS, add_bos=True, add_eos=True)

    shipped = AutoTokenizer.from_pretrained(next(folder.glob("data/*/tokenizer")))
    assert [[*shipped.encode(text), shipped.eos_token_id] for text in TEXTS] == found
    assert ids_by_card(folder, TEXTS[-1], monkeypatch) == found[-1]
    verify(folder, workers=1)
    assert re.fullmatch(
        r"<s>.{50,}</s>", Tracer.at(folder).trace("train", range(1))[0].spans[0].text, re.S
    )


def test_a_models_tokens_add_up_to_the_bytes_of_a_text_and_its_leading_space(tmp_path):
    train(tmp_path / "own/tokenizer.model", **LLAMA_STYLE)
    folder, found = build(tmp_path, tokenizer="own")
    lengths = Loader(folder, 1).token_bytes
    assert [lengths[ids].sum() for ids in found] == [len(text.encode()) + 1 for text in TEXTS]


@pytest.mark.parametrize("name", ["own/my_32k.model", "own/tokenizer.model.v1", "own"])
def test_a_model_alone_builds_with_its_own_eos(tmp_path, name):
    path = tmp_path / (name if "/" in name else "own/only.model")
    model = train(path, eos_id=5, eos_piece="<|stop|>")
    assert build(tmp_path, tokenizer=name)[1] == [[*ids, 5] for ids in model.encode(TEXTS)]


def test_a_model_under_its_own_name_follows_the_settings_beside_it(tmp_path):
    train(tmp_path / "own/my.model")
    configure(tmp_path / "own", tokenizer_class="LlamaTokenizer", add_bos_token=True)
    assert resolve(tmp_path, tokenizer="own/my.model")[0].bos_id == 1


def test_a_models_control_token_in_a_text_is_the_token_only_if_asked(tmp_path, monkeypatch):
    model = train(tmp_path / "my.model", **LLAMA_STYLE)
    folder, (ids,) = build(
        tmp_path, ["the</s>"], tokenizer="my.model", special_tokens_in_text="token"
    )
    assert ids == [*model.encode("the"), 2, 2] == ids_by_card(folder, "the</s>", monkeypatch)


def test_a_models_settings_add_tokens_and_drop_the_leading_space(tmp_path):
    model = train(tmp_path / "own/tokenizer.model", **LLAMA_STYLE)
    added = {"600": {"content": "<my tool>"}, "602": {"content": "<|stop|>", "special": True}}
    own = configure(
        tmp_path / "own",
        tokenizer_class="LlamaTokenizer",
        added_tokens_decoder=added,
        eos_token="<|stop|>",
        add_prefix_space=False,
    )
    _, (tool, spelled) = build(tmp_path, ["<my tool> the", " <|stop|>"], tokenizer=own)
    assert tool == [600, *model.encode("the"), 602]
    assert spelled == [*model.encode("<|stop|>"), 602]


def test_a_model_that_is_cut_short_is_refused(tmp_path):
    train(path := tmp_path / "my.model")
    path.write_bytes(path.read_bytes()[:3000])
    with pytest.raises(PretokError, match="this is not a whole SentencePiece model"):
        resolve(tmp_path, tokenizer="my.model")


@pytest.mark.parametrize(
    "kind",
    [
        "PreTrainedTokenizerFast",
        pytest.param("GPT2Tokenizer", marks=pytest.mark.slow),
        pytest.param("LlamaTokenizerFast", marks=pytest.mark.slow),
    ],
)
@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, [64, 27, 87, 29]),
        ({"add_bos_token": True, "bos_token": "<|endoftext|>"}, [50256, 64, 27, 87, 29]),
        ({"add_bos_token": True, "bos_token": "<b: $>"}, [50257, 64, 27, 87, 29]),
        ({"add_prefix_space": True}, [257, 27, 87, 29]),
        ({"added_tokens_decoder": {"50257": {"content": "<x>", "special": False}}}, [64, 50257]),
    ],
    ids=["nothing", "bos", "new bos", "prefix space", "added token"],
)
def test_the_settings_beside_a_tokenizer_json_are_followed(tmp_path, kind, settings, expected):
    own = folder_with(tmp_path, GPT2, "tokenizer.json")
    configure(own, tokenizer_class=kind, eos_token="<|endoftext|>", **settings)
    vocabulary, reference = resolve(tmp_path, tokenizer=str(own))
    opening = [] if vocabulary.bos_id is None else [vocabulary.bos_id]
    assert [*opening, *reference.encode("a<x>")] == expected
    assert Tokenizer.from_buffer(reference.definition).encode("a<x>").ids == expected
    assert (reference.definition == (own / "tokenizer.json").read_bytes()) == (not settings)


def test_settings_can_turn_off_a_bos_and_lower_casing(tmp_path):
    own = folder_with(tmp_path, "google-bert/bert-base-uncased", "tokenizer.json")
    configure(own, tokenizer_class="BertTokenizer", add_bos_token=False, do_lower_case=False)
    assert build(tmp_path, ["Hello hello"], tokenizer=str(own))[1] == [[100, 7592, 102]]


def test_the_shipped_tokenizer_and_the_cards_lines_give_the_datasets_ids(tmp_path, monkeypatch):
    tokenizer = Tokenizer.from_file(
        str(folder_with(tmp_path, GPT2, "tokenizer.json") / "tokenizer.json")
    )
    text = f"{TEXTS[0]} <|endoftext|>"
    tokenizer.encode_special_tokens = True
    expected = [*tokenizer.encode(text).ids, 13]
    tokenizer.model.dropout = 0.5
    tokenizer.enable_truncation(3)
    tokenizer.save(str(tmp_path / "toy.json"))
    folder, found = build(tmp_path, [text], eos=".")
    assert found == [expected] == [ids_by_card(folder, text, monkeypatch)]


def test_documents_do_not_end_as_a_chat_turn_does_unless_that_is_asked_for(tmp_path):
    for eos, ids in {"auto": (0, 2), "<|im_end|>": (2, 2), "<|endoftext|>": (0, 0)}.items():
        vocabulary, _ = resolve(tmp_path, tokenizer=SMOL, eos=eos)
        assert (vocabulary.eos_id, vocabulary.chat_eos_id, vocabulary.unk_id) == (*ids, None)
    folder = folder_with(tmp_path, SMOL, "tokenizer.json", "tokenizer_config.json")
    for file in folder.iterdir():
        file.write_text(file.read_text().replace("<|endoftext|>", "<|other|>"))
    with pytest.raises(PretokError, match=r"tokenize\.eos: .*<\|im_end\|>, ends a chat turn"):
        resolve(tmp_path, tokenizer="tokenizer")


def test_a_warning_that_two_tokenizers_differ_shows_a_text_on_which_they_do(tmp_path):
    from transformers import AutoTokenizer

    recipe = write_recipe(tmp_path, TEXTS, tokenize={"tokenizer": SMOL})
    summary = results_until(recipe, "tokenized")["auto_tokenizer_agrees"].summary
    shown = re.search(
        r"For `(.+?)`, `AutoTokenizer` gives (.+) and the dataset has (.+?)\.", summary
    )
    text, theirs, ours = map(ast.literal_eval, shown.groups())
    published = Tokenizer.from_file(
        str(folder_with(tmp_path, SMOL, "tokenizer.json") / "tokenizer.json")
    )
    assert theirs == AutoTokenizer.from_pretrained(SMOL).encode(text)
    assert ours == published.encode(text).ids != theirs
