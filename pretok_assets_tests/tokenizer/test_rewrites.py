"""Every rewrite gives the ids of the publisher's own library on the publisher's own definition."""

import io
import random
from functools import cache
from pydoc_data.topics import topics

import pytest
from sentencepiece import SentencePieceTrainer
from sentencepiece.sentencepiece_model_pb2 import ModelProto
from tokenizers import AddedToken, Tokenizer, models, normalizers, pre_tokenizers

from pretok_assets.tokenizer.engines import Encoder
from pretok_assets.tokenizer.probe import probe_texts
from pretok_assets.tokenizer.reference import load_reference
from pretok_assets.tokenizer.rewrites import candidates
from pretok_assets.tokenizer.rewrites.boundaries import WordBoundaries
from pretok_assets.tokenizer.rewrites.digits import digits
from pretok_assets_tests.tokenizer.test_publishers import LLAMA_STYLE
from pretok_assets_tests.tokenizer.test_tokenizers import SMOL, definition_of

PROSE = "\n".join(list(topics.values())[:12])
AWKWARD = "".join(probe_texts([]))
FRAGMENTS = [
    *(" " * n for n in (1, 1, 1, 1, 2, 3, 4, 15, 16, 17, 33)),
    *("▁", "▁▁", "\n", "\n\n", "\r\n", "\t", "'", "'s", "'ll", "'string", "1", "2024", "\xbd"),
    *("<0x41>", "> </", "x", "_", "\u09e8\u09e6", "\u094d\u200d", "\U0001d7d8", "\U00011de0"),
]
REPLACE = normalizers.Replace(" ", "▁")
SPACING = {
    "llama 2": (normalizers.Sequence([normalizers.Prepend("▁"), REPLACE]), None),
    "gemma": (REPLACE, pre_tokenizers.Split(" ", "merged_with_previous")),
    **{
        f"metaspace {scheme}": (None, pre_tokenizers.Metaspace(prepend_scheme=scheme, split=False))
        for scheme in ("first", "always", "never")
    },
}
ADDED = [
    AddedToken("<s>", special=True, normalized=False),
    AddedToken("<|pad_7|>", special=True, normalized=False),
    AddedToken("<eat>", lstrip=True, rstrip=True, normalized=False),
    AddedToken("it", single_word=True, normalized=False),
    AddedToken("\n\n", normalized=False),
    AddedToken("▁▁", normalized=False),
]
NORMALIZED = AddedToken("<it's>", normalized=True)
both_ways = pytest.mark.parametrize("split_special", [True, False], ids=["text", "token"])


def awkward_texts(added, count=400, seed=0):
    """Scraps of prose and of the probe, runs of spaces, added tokens and any code point at all."""
    rng = random.Random(seed)

    def scrap(text, longest):
        start = rng.randrange(len(text))
        return text[start : start + rng.randint(1, longest)]

    makers = [
        lambda: scrap(PROSE, 30),
        lambda: scrap(AWKWARD, 8),
        lambda: rng.choice(FRAGMENTS),
        lambda: rng.choice(FRAGMENTS),
        lambda: rng.choice(added),
        lambda: chr(rng.choice([rng.randrange(0x3100), rng.randrange(0xE000, 0x20000)])),
    ]
    return ["".join(rng.choice(makers)() for _ in range(rng.randrange(14))) for _ in range(count)]


def assert_same_ids(definition, split_special, engine):
    reference = load_reference(definition, split_special=split_special)
    encoder, texts = Encoder(reference), awkward_texts(reference.added)
    assert encoder.engine == engine
    encoded = encoder.encode(texts)
    assert (encoded.fallback_reason, encoded.lengths.sum()) == (None, len(encoded.ids))
    for text, end, length in zip(texts, encoded.ends, encoded.lengths, strict=True):
        assert encoded.ids[end - length : end].tolist() == reference.encode(text).tolist(), text
    assert len(encoder.encode([]).ids) == 0


@cache
def trained(*, across_words):
    """`across_words` lets pieces span spaces, scripts and digits, so that many cuts matter."""
    lines, model = [*PROSE.splitlines(), *awkward_texts(["a"], 600, seed=1)], io.BytesIO()
    splits = ("split_by_whitespace", "split_by_unicode_script", "split_by_number")
    SentencePieceTrainer.train(
        sentence_iterator=iter(lines),
        model_writer=model,
        vocab_size=1500,
        character_coverage=0.99,
        minloglevel=2,
        **LLAMA_STYLE,
        **dict.fromkeys(splits, not across_words),
    )
    # Trained on the text "<0x41>", it would have pieces that resemble byte tokens.
    parsed = ModelProto.FromString(model.getvalue())
    for piece in [p for p in parsed.pieces if p.type == p.NORMAL]:
        if "0x" in piece.piece or "<0" in piece.piece:
            parsed.pieces.remove(piece)
    return parsed.SerializeToString()


def look_alike(spacing, added=ADDED, *, across_words=True, **options):
    """A small `tokenizer.json` of Llama 2's kind."""
    pieces = ModelProto.FromString(trained(across_words=across_words)).pieces
    ids = {piece.piece: id_ for id_, piece in enumerate(pieces)}
    halves = ((name[:cut], name[cut:]) for name in ids for cut in range(1, len(name)))
    merges = [(left, right) for left, right in halves if left in ids and right in ids]
    options = {"unk_token": "<unk>", "fuse_unk": True, "byte_fallback": True} | options
    tokenizer = Tokenizer(models.BPE(ids, merges, **options))
    tokenizer.normalizer, tokenizer.pre_tokenizer = spacing
    tokenizer.add_tokens(added)
    return tokenizer.to_str().encode()


def like_mistrals_model(tied=(), **normalizer):
    """Mistral's model gives all its runs of spaces one score, and has no run of fifteen."""
    model = ModelProto.FromString(trained(across_words=False))
    for piece in [piece for piece in model.pieces if "▁▁" in piece.piece]:
        model.pieces.remove(piece)
    for name in ("▁" * n for n in (2, 4, 8, 5, 16, 6, 12, 13, 10, 14, 3, 9, 7, 11)):
        model.pieces.add(piece=name, score=-1e9)
    for name in tied:
        model.pieces.add(piece=name, score=-1e9)
    for name in ("[REF_1]", "▁<it's>", "a b"):
        model.pieces.add(piece=name, type=ModelProto.SentencePiece.USER_DEFINED)
    for setting, value in normalizer.items():
        setattr(model.normalizer_spec, setting, value)
    return model.SerializeToString()


def smol_with(*added):
    tokenizer = Tokenizer.from_buffer(definition_of(SMOL))
    tokenizer.add_tokens(list(added))
    return tokenizer.to_str().encode()


@both_ways
def test_digits_as_added_tokens_give_the_same_ids(split_special):
    definition = smol_with(*ADDED, NORMALIZED, AddedToken("1x", single_word=True, normalized=False))
    assert_same_ids(definition, split_special, "fastokens, with digits as added tokens")


def test_the_reference_sets_apart_no_other_digits():
    planes_in_use = [*range(0xD800), *range(0xE000, 0x40000), *range(0xE0000, 0xE1000)]
    others = {*map(chr, planes_in_use)} - {*digits()}
    splitter = pre_tokenizers.Digits(individual_digits=True)
    assert len(splitter.pre_tokenize_str("".join(others))) == 1
    assert len(splitter.pre_tokenize_str("x".join(digits()))) == 2 * len(digits()) - 1


@both_ways
@pytest.mark.parametrize("across_words", [False, True], ids=["words", "phrases"])
@pytest.mark.parametrize("kind", SPACING)
def test_a_byte_level_bpe_gives_the_same_ids(kind, across_words, split_special):
    added = ADDED if kind == "metaspace always" else [*ADDED, NORMALIZED]
    definition = look_alike(SPACING[kind], added, across_words=across_words)
    assert_same_ids(definition, split_special, "fastokens, as a byte-level BPE")


@both_ways
@pytest.mark.parametrize(
    "make",
    [
        like_mistrals_model,
        lambda: like_mistrals_model(add_dummy_prefix=False),
        lambda: trained(across_words=True),
    ],
    ids=["mistral", "no leading space", "phrases"],
)
def test_a_sentencepiece_model_gives_the_same_ids_as_a_byte_level_bpe(make, split_special):
    assert_same_ids(make(), split_special, "fastokens, as a byte-level BPE")


@pytest.mark.parametrize(
    "make",
    [
        lambda: smol_with(AddedToken("<|pad_8|>", special=True, normalized=True)),
        lambda: look_alike(SPACING["llama 2"], byte_fallback=False),
        lambda: look_alike(SPACING["llama 2"], ignore_merges=True),
        lambda: look_alike((normalizers.Sequence([normalizers.NFC(), REPLACE]), None)),
        lambda: look_alike((REPLACE, pre_tokenizers.Digits())),
        lambda: look_alike((None, pre_tokenizers.Metaspace(split=True))),
        lambda: look_alike(SPACING["metaspace always"], [NORMALIZED]),
        lambda: look_alike(SPACING["metaspace first"], [AddedToken(" x", normalized=False)]),
        lambda: look_alike(SPACING["metaspace first"], [AddedToken("a b", normalized=True)]),
        lambda: look_alike(SPACING["llama 2"], []).replace(b'"<0x00>"', b'"<nul>"'),
        lambda: like_mistrals_model(remove_extra_whitespaces=True),
        lambda: like_mistrals_model(tied=["xzx"]),
    ],
)
def test_a_tokenizer_that_a_rewrite_could_change_is_left_as_it_is(make):
    assert not any(rewrite.summary for rewrite in candidates(load_reference(make())))


@pytest.mark.parametrize("side", ["lstrip", "rstrip"])
@pytest.mark.parametrize("kind", SPACING)
def test_a_normalized_token_that_strips_gives_the_same_ids(kind, side):
    token = AddedToken("<mask>", normalized=True, **{side: True})
    reference = load_reference(look_alike(SPACING[kind], [token]))
    for text in ("a  <mask> b", "a <mask>  b", "a▁<mask>▁b"):
        assert Encoder(reference).encode([text]).ids.tolist() == reference.encode(text).tolist()


def test_both_ways_of_reading_special_tokens_share_one_engine(monkeypatch):
    definition = look_alike(SPACING["llama 2"])
    references = [load_reference(definition, split_special=way) for way in (True, False)]
    encoders = [Encoder(references[0])]
    monkeypatch.setattr("fastokens.Tokenizer", None)
    encoders.append(Encoder(references[1]))

    assert [encoder.engine for encoder in encoders] == ["fastokens, as a byte-level BPE"] * 2
    as_text, as_token = (encoder.encode(["a<s>"]).ids.tolist() for encoder in encoders)
    assert [as_text, as_token] == [reference.encode("a<s>").tolist() for reference in references]
    assert as_text != as_token


@pytest.mark.parametrize(
    ("make", "engine"),
    [(lambda: look_alike(SPACING["llama 2"]), "fastokens"), (like_mistrals_model, "sentencepiece")],
)
def test_the_probe_turns_down_a_rewrite_that_gives_other_ids(monkeypatch, make, engine):
    monkeypatch.setattr(WordBoundaries, "repair", lambda _, encoded: encoded)
    assert Encoder(load_reference(make())).engine == engine
