import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from huggingface_hub import hf_hub_download
from hypothesis import given, settings
from hypothesis import strategies as st
from sentencepiece import SentencePieceProcessor
from tokenizers import Tokenizer, models

from pretok_assets import PretokError, Recipe
from pretok_assets.tokenizer import engines, published
from pretok_assets.tokenizer.engines import Encoder
from pretok_assets.tokenizer.reference import load_reference
from pretok_assets.tokenizer.resolve import resolve_tokenizer
from pretok_assets_tests.toys import (
    BOS,
    EOS,
    GPT2,
    Watcher,
    manifest_of,
    quick_build,
    rows_of,
    write_recipe,
    write_tokenizer,
)

pytestmark = pytest.mark.usefixtures("without_checks")
T5, XLMR = "google-t5/t5-small", "FacebookAI/xlm-roberta-base"
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TEXTS = ["Hello, world!", "In 1984,   12345 caf\xe9s\n\nsaid 你好 </s> <|endoftext|> ok"]


def resolve(tmp_path, **tokenize):
    return resolve_tokenizer(Recipe.load(write_recipe(tmp_path, tokenize=tokenize)))


def definition_of(name):
    return Path(hf_hub_download(name, "tokenizer.json")).read_bytes()


def folder_with(tmp_path, name, *files):
    (folder := tmp_path / "tokenizer").mkdir()
    for file in files:
        shutil.copy(hf_hub_download(name, file), folder / file)
    return folder


@pytest.mark.parametrize(
    ("name", "bos", "eos", "is_fast"),
    [
        (GPT2, [], 50256, True),
        (SMOL, [], 0, True),
        (T5, [], 1, False),
        pytest.param(XLMR, [0], 2, False, marks=pytest.mark.slow),
    ],
)
def test_rows_hold_the_publishers_ids_with_one_bos_and_eos(tmp_path, name, bos, eos, is_fast):
    settings = {"tokenize": {"tokenizer": name}, "pack": {"mode": "chunk", "length": 64}}
    texts = TEXTS if is_fast else [text.replace("</s>", "") for text in TEXTS]
    folder = quick_build(write_recipe(tmp_path, texts, **settings), watcher=(watcher := Watcher()))
    reference = Tokenizer.from_buffer(definition_of(name))
    reference.encode_special_tokens = True
    expected = [[*bos, *reference.encode(t, add_special_tokens=False).ids, eos] for t in texts]
    masks = rows_of(folder, column="attention_mask")
    found = [ids[: sum(mask)] for ids, mask in zip(rows_of(folder), masks, strict=True)]
    assert sorted(found) == sorted(expected)
    assert any("reference engine" in note for note in watcher.notes) != is_fast
    assert next(folder.rglob("tokenizer.json")).read_bytes() == definition_of(name)


def test_the_published_tokenizer_folder_loads_as_the_exact_tokenizer(tmp_path):
    from transformers import AutoTokenizer

    folder = quick_build(write_recipe(tmp_path, TEXTS, tokenize={"tokenizer": SMOL}))
    auto = AutoTokenizer.from_pretrained(next(folder.glob("data/*/tokenizer")))
    reference = Tokenizer.from_buffer(definition_of(SMOL))
    assert auto.encode(TEXTS[1]) == reference.encode(TEXTS[1]).ids
    assert auto.eos_token_id == manifest_of(folder)["tokenizer"]["eos_id"]


@pytest.mark.parametrize(
    ("name", "files", "eos"),
    [
        (GPT2, ["vocab.json", "merges.txt"], 50256),
        (GPT2, ["tokenizer.json"], 50256),
        (T5, ["spiece.model", "tokenizer_config.json", "config.json"], 1),
        pytest.param(XLMR, ["sentencepiece.bpe.model", "config.json"], 2, marks=pytest.mark.slow),
    ],
)
def test_a_folder_without_everything_gives_the_same_tokenizer(tmp_path, name, files, eos):
    vocabulary, ours = resolve(tmp_path, tokenizer=str(folder_with(tmp_path, name, *files)))
    theirs = Tokenizer.from_buffer(definition_of(name))
    assert ours.encode(TEXTS[0]).tolist() == theirs.encode(TEXTS[0], add_special_tokens=False).ids
    assert (vocabulary.eos_id, vocabulary.size) == (eos, theirs.get_vocab_size())


def test_a_publishers_code_is_never_run(tmp_path):
    folder = folder_with(tmp_path, GPT2, "tokenizer.json")
    (folder / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')\nclass Own: pass\n")
    settings = {"tokenizer_class": "Own", "auto_map": {"AutoTokenizer": ["own.Own", None]}}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings | {"eos_token": "!"}))
    assert resolve(tmp_path, tokenizer=str(folder))[0].eos_id == 0
    assert not (tmp_path / "ran").exists()


def test_transformers_is_asked_once_per_tokenizer(tmp_path, monkeypatch):
    first, _ = resolve(tmp_path, tokenizer=GPT2)
    monkeypatch.delattr(published, "read_configured")
    assert resolve(tmp_path, tokenizer=GPT2)[0] == first


def test_saved_truncation_and_padding_are_turned_off(tmp_path):
    tokenizer = Tokenizer.from_file(str(write_tokenizer(tmp_path / "toy.json")))
    tokenizer.enable_truncation(2)
    tokenizer.enable_padding(length=6)
    tokenizer.save(str(tmp_path / "toy.json"))
    folder = quick_build(write_recipe(tmp_path, ["a b c d"], pack={"length": 5}))
    assert rows_of(folder) == [[1, 2, 3, 4, EOS]]


@pytest.mark.parametrize("template", ["<s> $A", "<s> $A <|endoftext|>"])
def test_a_tokenizer_that_adds_bos_gets_it_once(tmp_path, template):
    write_tokenizer(tmp_path / "toy.json", template)
    assert rows_of(quick_build(write_recipe(tmp_path, ["a"], pack={"length": 3}))) == [
        [BOS, 1, EOS]
    ]


def test_the_fast_engine_adds_no_bos_of_its_own(tmp_path):
    from tokenizers.processors import TemplateProcessing

    tokenizer = Tokenizer.from_buffer(definition_of(GPT2))
    tokenizer.add_special_tokens(["<s>"])
    tokenizer.post_processor = TemplateProcessing("<s> $A", special_tokens=[("<s>", 50257)])
    tokenizer.save(str(tmp_path / "toy.json"))
    folder = quick_build(
        write_recipe(tmp_path, ["a"], pack={"length": 3}), watcher=(w := Watcher())
    )
    assert (rows_of(folder), w.notes) == ([[50257, 64, 50256]], [])


@pytest.mark.parametrize(
    ("tokenize", "message"),
    [
        ({"eos": "</s>"}, "tokenize.eos: the tokenizer has no token '</s>'.*<|endoftext|>"),
        ({"bos": "[CLS]"}, "tokenize.bos: the tokenizer has no token"),
        ({"tokenizer": "missing.json"}, "tokenize.tokenizer: there is no file or folder"),
        ({"tokenizer": "./nowhere/else"}, "tokenize.tokenizer: there is no file or folder"),
        ({"tokenizer": "recipe.yaml"}, "tokenize.tokenizer: recipe.yaml is not a tokenizer"),
        (
            {"tokenizer": "ranks"},
            "ranks is a tiktoken rank file.*\nUse the same model's tokenizer.js",
        ),
        ({"tokenizer": "llama"}, "tokenizer.model is a tiktoken rank file"),
        ({"tokenizer": "other.json"}, "tokenize.tokenizer: this is not a tokenizer.json"),
    ],
)
def test_a_wrong_tokenizer_setting_names_its_key(tmp_path, tokenize, message):
    (tmp_path / "other.json").write_text("{}")
    (tmp_path / "llama").mkdir()
    for name in ("ranks", "llama/tokenizer.model"):
        (tmp_path / name).write_text("IQ== 0\nIg== 1\n")
    with pytest.raises(PretokError, match=message) as caught:
        resolve(tmp_path, **tokenize)
    assert caught.value.exit_code == 2


@pytest.mark.parametrize("key", ["eos", "bos"])
@pytest.mark.parametrize("word", ["false", "True", "no", "off", "None", "NULL", "Auto", "0", "-1"])
def test_a_switch_or_a_number_is_not_taken_for_the_word(tmp_path, key, word):
    write_tokenizer(tmp_path / "toy.json", more_words={word: 30})
    with pytest.raises(PretokError) as caught:
        resolve(tmp_path, **{key: word})
    assert caught.value.exit_code == 2
    assert str(caught.value).startswith(f"tokenize.{key}: `{word}` would be taken as ordinary text")
    assert str(caught.value).endswith(
        "Write `auto` or `none` or a token's text. "
        "Special tokens: <pad>, <|endoftext|>, <s>, <unk>."
    )


@pytest.mark.parametrize(
    ("pad", "message"),
    [(0, "the token with id 0 is '<pad>'"), ("none", "an id. Write `auto` or a token's text")],
)
def test_a_pad_is_neither_an_id_nor_none(tmp_path, pad, message):
    write_tokenizer(tmp_path / "toy.json", more_words={str(pad): 30})
    with pytest.raises(PretokError, match=f"pack.pad: .*{message}"):
        resolve_tokenizer(Recipe.load(write_recipe(tmp_path, pack={"pad": pad})))


def test_text_that_spells_a_special_piece_gets_the_ids_of_sentencepiece(tmp_path):
    model = SentencePieceProcessor(hf_hub_download(T5, "spiece.model"))
    reference = resolve(tmp_path, tokenizer=T5)[1]
    for text in ("a </s> b", "<pad><unk>x", "a <extra_id_0>", "\uff1c/s\uff1e", "{ a }"):
        assert reference.encode(text).tolist() == model.encode(text)
    assert 1 in resolve(tmp_path, tokenizer=T5, special_tokens_in_text="token")[1].encode("a </s>")


@pytest.mark.parametrize(
    "model",
    [
        models.BPE({"<": 0, "s": 1, ">": 2, "<s": 3, "<s>": 4}, [("<", "s"), ("<s", ">")]),
        models.WordLevel({"[UNK]": 0, "<s>": 4}, "[UNK]"),
        models.WordPiece({"[UNK]": 0, "<": 1, "##s>": 2, "<s>": 4}),
    ],
    ids=["bpe", "words", "pieces"],
)
def test_no_model_makes_a_special_id_of_text(model):
    (tokenizer := Tokenizer(model)).add_special_tokens(["<s>"])
    reference = load_reference(tokenizer.to_str().encode(), split_special=True)
    assert Encoder(reference).encode(["<s>"]).ids.tolist() in ([3, 2], [0], [1, 2])


def test_a_special_token_may_spell_anything(tmp_path):
    tokenizer = Tokenizer.from_file(str(write_tokenizer(tmp_path / "toy.json")))
    tokenizer.add_special_tokens(["NULL"])
    tokenizer.save(str(tmp_path / "toy.json"))
    assert resolve(tmp_path, eos="NULL")[0].eos_id == 30


@pytest.mark.parametrize("eos", ["\n", "Ċ"])
def test_an_ordinary_token_can_end_documents(tmp_path, eos):
    settings = {"tokenize": {"tokenizer": GPT2, "eos": eos}, "pack": {"length": 4}}
    assert rows_of(quick_build(write_recipe(tmp_path, ["a\nb"], **settings))) == [
        [64, 198, 65, 198]
    ]


def test_an_eos_that_could_be_either_of_two_is_not_guessed(tmp_path):
    tokenizer = Tokenizer.from_file(str(write_tokenizer(tmp_path / "toy.json")))
    tokenizer.add_special_tokens(["</s>"])
    tokenizer.save(str(tmp_path / "toy.json"))
    with pytest.raises(PretokError, match="does not say which token"):
        resolve(tmp_path)
    assert resolve(tmp_path, eos="</s>")[0].eos_id == 30


@pytest.fixture(scope="module")
def gpt2():
    reference = load_reference(definition_of(GPT2), split_special=True)
    return reference, Encoder(reference)


@settings(max_examples=200)
@given(st.lists(st.text(st.characters(codec="utf-8") | st.sampled_from(" \n\t's1.")), max_size=5))
def test_the_fast_engine_gives_the_references_ids(gpt2, texts):
    reference, encoder = gpt2
    expected = [reference.tokenizer.encode(text).ids for text in texts]
    encoded = encoder.encode(texts)
    assert encoded.fallback_reason is None
    assert encoded.lengths.tolist() == [len(ids) for ids in expected]
    assert encoded.ids.tolist() == [id_ for ids in expected for id_ in ids]


class Faulty:
    """fastokens, made to misbehave on texts that hold a mark."""

    def __init__(self, real, mark, misbehave):
        self.real, self.mark, self.misbehave = real, mark, misbehave

    def encode_batch_flat(self, texts, **options):
        if any(self.mark in text for text in texts):
            texts = self.misbehave(texts)
        return self.real.encode_batch_flat(texts, **options)


def panic(texts):
    raise type("PanicException", (BaseException,), {})


@pytest.mark.parametrize(
    ("mark", "misbehave", "fallback_reason"),
    [
        ("\u200b", lambda texts: [text + "!" for text in texts], "gives other ids"),
        ("boom", panic, "failed on some documents"),
    ],
)
def test_what_the_fast_engine_gets_wrong_goes_to_the_reference(
    gpt2, monkeypatch, mark, misbehave, fallback_reason
):
    reference, sound = gpt2
    faulty = Faulty(
        engines.fastokens.Tokenizer.from_json_str(reference.tokenizer.to_str()), mark, misbehave
    )
    monkeypatch.setattr(
        engines.fastokens, "Tokenizer", type("T", (), {"from_json_str": lambda _: faulty})
    )
    monkeypatch.setattr(engines, "_IN_USE", {})
    texts = ["plain", f"with {mark} in it", "plain again"]
    encoded = Encoder(reference).encode(texts)
    assert fallback_reason in encoded.fallback_reason
    assert np.array_equal(encoded.ids, sound.encode(texts).ids)
