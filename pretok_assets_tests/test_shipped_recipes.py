"""Each shipped recipe, end to end, with only its source, its tokenizer and its sizes swapped."""

import gzip
import math
import random
import re
import shutil

import numpy as np
import pytest
import yaml
from huggingface_hub import hf_hub_download

from pretok_assets import Loader
from pretok_assets_tests import chats
from pretok_assets_tests.plain.percentiles import copies_in, percentiles
from pretok_assets_tests.toys import (
    EOS,
    GPT2,
    manifest_of,
    quick_build,
    rows_of,
    words,
    write_jsonl,
    write_records,
    write_tokenizer,
)


@pytest.fixture
def shipped(tmp_path, run):
    def write(name, source=None, **sections):
        recipe = yaml.safe_load(run("init", "--from", name).out)
        recipe["sources"][0] |= source or {}
        for key, value in sections.items():
            recipe[key] = recipe[key] | value if isinstance(value, dict) else value
        write_tokenizer(tmp_path / "toy.json")
        (tmp_path / "recipe.yaml").write_text(yaml.safe_dump(recipe))
        return tmp_path / "recipe.yaml"

    return write


def test_the_starter_builds_as_printed(tmp_path, run):
    (tmp_path / "recipe.yaml").write_text(run("init").out)
    write_jsonl(tmp_path / "data" / "part.jsonl", words(500))
    assert {len(row) for row in rows_of(quick_build(tmp_path / "recipe.yaml"))} == {2049}
    assert run("init", "--from", "nope").code == 2


def test_pico_dolma_is_ten_thousand_files_of_420_billion_tokens(run):
    recipe = yaml.safe_load(run("init", "--from", "pico-dolma").out)
    rows = recipe["output"]["train_rows"]
    assert (rows, rows / recipe["output"]["rows_per_file"]) == (200_000 * 1024, 10_000)
    assert round(rows * recipe["pack"]["length"] / 1e9) == 420


def test_pico_dolma(tmp_path, shipped, load_dataset):
    urls = []
    for number in range(3):
        plain = write_jsonl(tmp_path / f"{number}.jsonl", words(800, number, 50, 150))
        plain.with_suffix(".json.gz").write_bytes(gzip.compress(plain.read_bytes()))
        urls.append(plain.with_suffix(".json.gz").as_uri())
    (tmp_path / "urls.txt").write_text("\n".join(urls))
    sizes = {
        "output": {"train_rows": 24, "rows_per_file": 3},
        "tokenize": {"tokenizer": "toy.json"},
    }
    folder = quick_build(shipped("pico-dolma", {"urls": "urls.txt"}, **sizes))

    ledger = manifest_of(folder)["ledger"]
    assert ledger["documents"]["not_sampled"] / 2400 == pytest.approx(0.7, abs=0.04)
    loaded = load_dataset(str(folder), streaming=True)
    assert (list(loaded), loaded["train"].num_shards) == (["train"], 8)
    rows = list(loaded["train"])
    assert rows == list(load_dataset(str(folder), streaming=True)["train"])
    assert [(list(r), r["idx"], len(r["input_ids"])) for r in rows] == [
        (["input_ids", "idx"], idx, 2049) for idx in range(24)
    ]
    assert all(EOS in row["input_ids"] for row in rows)
    ranks = [Loader(folder, 8, rank=n, world_size=4, start_step=2) for n in range(4)]
    found = [ids for rank in ranks for batch in rank for ids in batch["input_ids"].tolist()]
    assert found == [row["input_ids"] for row in rows[16:]]
    header = yaml.safe_load((folder / "README.md").read_text().split("---")[1])
    assert (header["license"], header["language"]) == ("odc-by", ["en"])
    assert header["pretty_name"] == "Pretokenized Dolma"


@pytest.fixture
def clm(tmp_path, shipped, run):
    """The exported `DatasetDict`, and the dataset folder. Each of GPT-2's ` a` is one token."""
    import datasets

    (tmp_path / "tokenizer").mkdir()
    for name in ("vocab.json", "merges.txt"):
        shutil.copy(hf_hub_download(GPT2, name), tmp_path / "tokenizer")
    texts = [" a" * 19, " a" * 20, " a" * 30 + "<|endoftext|>", *words(300, 0, 50, 150)]
    datasets.Dataset.from_dict({"text": texts, "other": range(303)}).save_to_disk(tmp_path / "data")
    folder = quick_build(recipe := shipped("gpt2-clm"))
    assert (
        run("export", recipe, "--format", "datasets", "--to", tmp_path / "clm", "--workers", 1).code
        == 0
    )
    return datasets.load_from_disk(str(tmp_path / "clm")), folder


def test_gpt2_clm(clm):
    exported, folder = clm
    ledger = manifest_of(folder)["ledger"]
    assert (ledger["documents"]["too_short"], ledger["tokens"]["too_short"]) == (1, 20)
    assert len(exported["test"]) == math.ceil(0.05 * ledger["rows"]["packed"])
    for split, rows in exported.items():
        assert [row["input_ids"] for row in rows] == rows_of(folder, split)
        for row in rows:
            assert (row["labels"], row["attention_mask"]) == (row["input_ids"], [1] * 1024)
    special = next(c for c in manifest_of(folder)["checks"] if c["name"] == "special_ids_in_text")
    assert special["figure"] == pytest.approx(1 / 302, rel=1e-4)
    assert "a document can straddle the split" in (folder / "README.md").read_text()


def test_gpt2_clm_trains(request):
    torch = pytest.importorskip("torch")
    from transformers import GPT2Config, GPT2LMHeadModel, default_data_collator

    exported, _ = request.getfixturevalue("clm")
    torch.manual_seed(0)
    model = GPT2LMHeadModel(GPT2Config(n_layer=1, n_head=2, n_embd=16))
    optimizer, losses = torch.optim.AdamW(model.parameters(), lr=0.02), []
    for row in exported["train"].select(range(6)):
        loss = model(**default_data_collator([row])).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
    assert losses[0] == pytest.approx(math.log(50257), abs=0.2)
    assert losses[-1] < losses[0] - 0.5


SCORED = words(1500, shortest=5, longest=60)
SCORED_TOKENS = [len(text.split()) + 1 for text in SCORED]
GROUPS = ["abbccc"[number % 6] for number in range(len(SCORED))]
QUALITY = [random.Random(n).random() + "abc".index(group) for n, group in enumerate(GROUPS)]
TOY = {"tokenize": {"tokenizer": "toy.json"}, "pack": {"length": 64, "mode": "best_fit"}}


def scored(**columns):
    return ({"id": n} | {name: own[n] for name, own in columns.items()} for n in range(len(SCORED)))


def test_olmo3_quality(tmp_path, shipped):
    write_records(tmp_path / "data/documents/0.jsonl", scored(text=SCORED))
    for name, values in (("quality", QUALITY), ("topic", GROUPS)):
        records = scored(attributes=[{name: value} for value in values])
        write_records(tmp_path / f"data/attributes/{name}/0.jsonl", records)
    copies = copies_in(quick_build(shipped("olmo3-quality", **TOY)), len(SCORED))
    above = percentiles(QUALITY, SCORED_TOKENS, GROUPS) - 0.4
    expected = np.where(above < 0, 0, above**2 * np.exp(2 * above))
    expected *= 7 / (0.6**2 * np.exp(2 * 0.6))
    assert np.all((np.floor(expected) <= copies) & (copies <= np.ceil(expected)))
    assert (copies.max(), copies.sum()) == (7, pytest.approx(expected.sum(), rel=0.03))
    assert copies @ SCORED_TOKENS == pytest.approx(sum(SCORED_TOKENS), rel=0.12)


def test_apertus_top_tenth(tmp_path, shipped, without_checks):
    records = scored(text=SCORED, language=GROUPS, quality_score=QUALITY)
    write_records(tmp_path / "data/web/0.jsonl", records)
    copies = copies_in(quick_build(shipped("apertus-top-tenth", **TOY)), len(SCORED))
    assert copies.tolist() == (percentiles(QUALITY, SCORED_TOKENS, GROUPS) >= 0.9).tolist()


FIRST_ROWS = [[1, 2, 3, 0, 0], [4, 5, 6, 7, 8], [11, 12, 13, 14, 15]]


@pytest.mark.parametrize(
    ("mode", "rows", "lost"),
    [
        ("truncate", FIRST_ROWS, 7),
        ("chunk", [*FIRST_ROWS, [9, 10, 0, 0, 0], [16, 17, 18, 19, 20]], None),
    ],
)
def test_maxtext_chunk(tmp_path, shipped, mode, rows, lost):
    texts = ["a b c", "d e f g h i j", "", "k l m n o p q r s t"]
    write_jsonl(tmp_path / "data" / "part.jsonl", texts)
    tokenize, pack = {"tokenizer": "toy.json", "eos": "none"}, {"length": 5, "mode": mode}
    folder = quick_build(shipped("maxtext-chunk", tokenize=tokenize, pack=pack))
    ledger = manifest_of(folder)["ledger"]
    assert sorted(rows_of(folder)) == sorted(rows)
    assert (ledger["tokens"].get("truncated"), ledger["documents"]["empty"]) == (lost, 1)


def test_two_phase_mix(tmp_path, run, load_dataset):
    text = run("init", "--from", "two-phase-mix").out
    for swap in (GPT2, "toy.json"), ("9B", "90k"), ("1B", "10k"), ("2049", "129"):
        text = text.replace(*swap)
    (tmp_path / "recipe.yaml").write_text(text)
    write_tokenizer(tmp_path / "toy.json")
    for seed, name in enumerate(["code/a", "wiki/a", "held-out", *(f"web/{n}" for n in range(20))]):
        write_jsonl(tmp_path / f"data/{name}.jsonl", words(200, seed, 50, 150))
    folder = quick_build(tmp_path / "recipe.yaml")
    phases = manifest_of(folder)["phases"]
    assert [(phase["name"], phase["rows"]) for phase in phases] == [("main", 698), ("anneal", 78)]
    assert [round(source["share"], 3) for source in phases[1]["sources"].values()] == [
        0.3,
        0.5,
        0.2,
    ]
    names = ["web", "code", "wiki", "held_out"]
    assert list(load_dataset(str(folder))) == ["train", *(f"validation_{name}" for name in names)]


def test_mid_training(tmp_path, shipped):
    chats.write_tokenizer(tmp_path / "bytes.json")
    (tmp_path / "chat.jinja").write_text(chats.CHATML)
    talk, code = list(chats.conversations(200)), chats.texts(400, 1, 40)
    write_records(tmp_path / "data/talk/0.jsonl", talk)
    write_jsonl(tmp_path / "data/prose/0.jsonl", chats.texts(300, 2, 200))
    files = [{"path": f"{n}.py", "content": text} for n, text in enumerate(code)]
    repositories = ({"id": n, "repo": "a/b", "files": files[n::200]} for n in range(200))
    write_records(tmp_path / "data/code/0.jsonl", repositories)
    recipe = yaml.safe_load(shipped("mid-training").read_text())
    tokenize = {"tokenizer": "bytes.json", "chat_template": "chat.jinja"}
    tokenize["add_tokens"] = recipe["tokenize"]["add_tokens"] + chats.TOKENS
    sizes = {"mix": [recipe["mix"][0] | {"tokens": "40k"}], "pack": {"length": 512}}
    folder = quick_build(shipped("mid-training", tokenize=tokenize, **sizes))

    tokenizer, found = chats.tokenizer_of(folder), {"code": [], "prose": [], "talk": []}
    for span, _, labels in chats.labelled(folder):
        found[span["source"]].append(trained := chats.under_loss(tokenizer, labels))
        assert span["source"] != "talk" or trained == talk[int(span["id"])]["trained"]
    assert any("<call>" in trained[0] for trained in found["talk"])
    start = r"<\|repo_name\|>a/b\n<\|file_sep\|>\d+\.py\n<\|fim_prefix\|>"
    assert any(re.match(start, text) for (text,) in found["code"])
