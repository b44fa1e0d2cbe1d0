"""The special tokens that a `template` writes, and fill-in-the-middle."""

import re
from collections import Counter

import pytest
from tokenizers import Tokenizer

from pretok_assets import PretokError
from pretok_assets.recipe.sandbox import record_template
from pretok_assets.tokenizer.reference import load_reference
from pretok_assets.tokenizer.token_template import TokenTemplate
from pretok_assets_tests import chats
from pretok_assets_tests.toys import (
    documents_of,
    manifest_of,
    quick_build,
    spans_of,
    write_jsonl,
    write_recipe,
    write_records,
)

FIM = ["<fim_prefix>", "<fim_middle>", "<fim_suffix>"]
TOKENS = ["<repo_name>", "<file_sep>", *FIM]
REPOSITORY = (
    "<repo_name>{{ repo }}{% for f in files %}<file_sep>{{ f.path }}\n{{ f.code }}{% endfor %}"
)
TEXTS = chats.texts(2000, longest=30)


def recipe_of(folder, template, records, more=(), tokens=TOKENS, **settings):
    write_records(folder / "code.jsonl", records)
    chats.write_tokenizer(folder / "toy.json")
    sources = [{"name": "code", "path": "code.jsonl", "template": template}, *more]
    settings = {
        "tokenize": {"add_tokens": tokens},
        "pack": {"mode": "best_fit", "length": 64},
    } | settings
    return write_recipe(folder, sources=sources, **settings)


@pytest.fixture
def compose(tmp_path):
    def compose(template, special=TOKENS, added=()):
        chats.write_tokenizer(tmp_path / "toy.json")
        tokenizer = Tokenizer.from_file(str(tmp_path / "toy.json"))
        tokenizer.add_special_tokens(special)
        tokenizer.add_tokens(list(added))
        own = TokenTemplate.of(template, load_reference(tokenizer.to_str().encode()))
        return own and (lambda **fields: own.compose(fields, 10**6))

    return compose


def test_a_templates_tokens_become_ids_and_a_fields_or_another_sources_stay_text(tmp_path):
    spelled = "a <file_sep> b<|endoftext|>"
    files = [{"path": "é.py", "code": "def f"}, {"path": "<file", "code": spelled}]
    records = [{"id": str(n), "repo": "sun", "files": files[: n + 1]} for n in range(2)]
    write_jsonl(tmp_path / "prose.jsonl", [spelled])
    prose = {"name": "prose", "path": "prose.jsonl"}
    dataset = quick_build(recipe_of(tmp_path, REPOSITORY, records, [prose]))
    tokenizer = chats.tokenizer_of(dataset)
    tokenizer.encode_special_tokens = True
    repo, separator = map(tokenizer.token_to_id, TOKENS[:2])
    assert (repo, separator) == (330, 331)

    def ids(text):
        return tokenizer.encode(text).ids

    first = [repo, *ids("sun"), separator, *ids("é.py\ndef f")]
    assert documents_of(dataset) == {
        ("code", "0"): [*first, 0],
        ("code", "1"): [*first, separator, *ids(f"<file\n{spelled}"), 0],
        ("prose", "prose-0"): [*ids(spelled), 0],
    }
    assert "special_ids_in_text" in [
        c["name"] for c in manifest_of(dataset)["checks"] if c["passed"]
    ]


def test_a_bos_and_an_eos_that_the_template_writes_are_not_doubled(tmp_path):
    settings = {"tokenize": {"bos": "<s>"}}
    recipe = recipe_of(tmp_path, "<s>{{ a }}<|endoftext|>", [{"id": "x", "a": "b"}], **settings)
    ((bos, _, eos),) = documents_of(quick_build(recipe)).values()
    assert (bos, eos) == (1, 0)


@pytest.mark.parametrize(
    ("template", "fields", "written"),
    [
        ("<s>{{ a }}{{ b }}", {"a": "<file", "b": "_sep>"}, ["<s>"]),
        ("<s>{{ a | lower }}", {"a": "<FILE_SEP>"}, ["<s>"]),
        ("{{ a | join('<file_sep>') }}", {"a": ["<s>", "\ud800"]}, ["<file_sep>"]),
        ("{{ a | replace('<s>', '<file_sep>') }}", {"a": "<s><repo_name>"}, ["<file_sep>"]),
        ("{{ '<repo_name>' if '<s>' in a }}{{ a }}", {"a": "<s>"}, ["<repo_name>"]),
        ("{% if not a %}<s>{% endif %}{{ a }}", {"a": "<s>"}, [""]),
    ],
)
def test_no_field_can_make_a_token(compose, template, fields, written):
    made = compose(template)(**fields)
    edges = zip(made.written_at[::2], made.written_at[1::2], strict=True)
    assert [made.text[start:stop] for start, stop in edges] == written
    assert made.text == record_template(template).template.render(fields).replace(
        "\ud800", "\ufffd"
    )


def test_a_template_that_only_looks_for_a_token_writes_none(compose):
    assert compose("{{ a | replace('<s>', '') }}{{ a.split('<file_sep>')[0] }}") is None
    assert compose("{{ a.endswith(('<s>', 'b')) }}{{ a | select('eq', '<s>') | join }}") is None
    with pytest.raises(ValueError, match="whether <s> is written or looked for"):
        compose("{% set mark = '<s>' %}{{ a.split(mark)[0] }}")


def test_a_field_may_not_spell_a_written_token_that_is_not_special(compose):
    with pytest.raises(Exception, match=r"spells <file_sep>.*add_tokens"):
        compose("<file_sep>{{ a }}", [], TOKENS)(a="<file_sep>")


@pytest.mark.parametrize(
    ("arguments", "pattern", "order"),
    [
        ("1", "P(.*)S(.*)M(.*)", (1, 3, 2)),
        ("1, spm=1", "PS(.*)M(.*)", (2, 1)),
        ("1, spm=1, layout='dolma'", "S(.*)P(.*)M(.*)", (2, 3, 1)),
    ],
)
def test_each_layout_has_the_whole_text(compose, arguments, pattern, order):
    fim = compose(f"{{{{ a | fim({arguments}) }}}}")
    pattern = re.sub("[PMS]", lambda letter: FIM["PMS".index(letter[0])], pattern)
    for text in TEXTS[:200]:
        made = fim(a=text)
        assert "".join(re.fullmatch(pattern, made.text, re.DOTALL).group(*order)) == text
        assert (made.original, made) == (text, fim(a=text))


def test_the_shares_are_kept_and_the_cuts_are_even(compose):
    fim = compose("{{ a | fim(0.5, spm=0.3) }}")
    made = [fim(a=text.ljust(200)).text for text in TEXTS]
    cut = [text for text in made if FIM[1] in text]
    psm = [text for text in cut if not text.startswith(FIM[0] + FIM[2])]
    assert len(cut) / len(made) == pytest.approx(0.5, abs=0.04)
    assert len(psm) / len(cut) == pytest.approx(0.7, abs=0.05)
    for part in (1, 2, 3):
        lengths = [len(re.split("<fim_.{6}>", text)[part]) for text in psm]
        assert sum(lengths) / len(psm) == pytest.approx(200 / 3, abs=6)


def test_sentinels_are_found_by_their_usual_names_or_given(compose):
    qwen = [token.replace("<", "<|").replace(">", "|>") for token in FIM]
    fim = compose("{{ a | fim(1) }}", [], qwen)
    assert fim(a="abc").text.startswith("<|fim_prefix|>")
    with pytest.raises(Exception, match=r"spells <\|fim_middle\|>.*add_tokens"):
        fim(a="x" * 900 + "<|fim_middle|>")
    fim = compose("{{ a | map('fim', 1) | join }}")
    assert fim(a=["abc", "def"]).text.count(FIM[1]) == 2
    fim = compose(
        "{{ a | fim(1, prefix='<P>', suffix='<S>', middle='<M>') }}", ["<P>", "<S>", "<M>"]
    )
    assert re.fullmatch("<P>.*<S>.*<M>.*", fim(a="abc").text)


@pytest.mark.parametrize(
    ("arguments", "tokens", "message"),
    [
        ("0.5", FIM[:2], r"template: `fim` needs three tokens(.|\n)*`tokenize.add_tokens`"),
        ("0.5, prefix='<P>'", FIM, "lacks: <P>"),
        ("50", FIM, "from 0 to 1"),
        ("0.5, layout='starcoder'", FIM, "`megatron` or `dolma`"),
        ("0.5) | trim(", FIM, "must be the last filter"),
        ("", FIM, "wrong arguments"),
        ("0.5, prefix=a", FIM, "written in quotes"),
    ],
)
def test_a_wrong_fim_is_refused_before_any_work(tmp_path, arguments, tokens, message):
    recipe = recipe_of(tmp_path, f"{{{{ a | fim({arguments}) }}}}", [{"a": "b"}], tokens=tokens)
    with pytest.raises(PretokError, match=message):
        quick_build(recipe)
    assert not (tmp_path / "builds").exists()


def test_the_ledger_counts_what_fim_changed_and_the_check_puts_repositories_together(tmp_path):
    files = [{"path": "a.py", "code": text} for text in [*TEXTS[:149], "aaaa" * 9]]
    records = [{"id": str(n), "repo": "r", "files": files[n::50]} for n in range(50)]
    template = REPOSITORY.replace("f.code", "f.code | fim(0.4, 0.5, 'dolma')")
    dataset = quick_build(recipe_of(tmp_path, template, records))
    sentinel, manifest = chats.tokenizer_of(dataset).token_to_id(FIM[1]), manifest_of(dataset)
    changed = Counter(ids.count(sentinel) for ids in documents_of(dataset).values())
    assert changed.keys() >= {0, 1, 2}
    assert manifest["ledger"]["documents"]["fim"] == 50 - changed[0]
    assert "fim_reassembles" in [check["name"] for check in manifest["checks"] if check["passed"]]


def test_a_text_is_the_same_text_after_fim(tmp_path):
    """So what a plain run held out or saw stays so, and a benchmark's item is found though cut."""
    item = "the sun rises over the sea and the rain falls"
    records = [{"id": str(n), "text": text} for n, text in enumerate([item, *TEXTS[:60]])]
    split = {"test_fraction": 0.2}
    recipe = recipe_of(tmp_path, "{{ text }}", records[:40], tokens=[], split=split)
    first = quick_build(recipe, tmp_path / "first")
    write_jsonl(tmp_path / "quiz.jsonl", [item + " again"])
    records.append({"id": "leak", "text": item + " again"})
    settings = {"continue_from": {"dataset": str(first)}, "split": split}
    settings["decontaminate"] = [{"name": "quiz", "path": "quiz.jsonl"}]
    dataset = quick_build(recipe_of(tmp_path, "{{ text | fim(1) }}", records, **settings))

    def ids(folder, split):
        return {span["id"] for spans in spans_of(folder, split) for span in spans}

    assert ids(first, "test") <= ids(dataset, "test")
    assert ids(dataset, "train") == {str(n) for n in range(40, 61)} - ids(dataset, "test")
    assert manifest_of(dataset)["ledger"]["documents"]["contaminated"] == 1
