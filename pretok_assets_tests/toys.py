"""Small things to build with. The toy tokenizer's words `a` to `z` are ids 1 to 26."""

import json
import random
import string
import subprocess
import sys
import time
from contextlib import contextmanager
from itertools import groupby
from pathlib import Path

import pyarrow.parquet as pq
import pytest
import yaml
from tokenizers import Regex, Tokenizer, models, normalizers, processors

from pretok_assets.checking.verdicts import require_upstream_checks
from pretok_assets.dataset.queries import query
from pretok_assets.dataset.seal import seal_dataset
from pretok_assets.engine.context import RunOptions
from pretok_assets.engine.pool import Silent, open_pool
from pretok_assets.engine.session import open_session
from pretok_assets.graph import prepare
from pretok_assets.recipe import Recipe
from pretok_assets.store.sizes import Geometry, Sizes

PAD, EOS, BOS, UNK = 0, 27, 28, 29
GPT2, SMOL = "openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"

TINY = Sizes(
    geometry=Geometry(
        bucket_tokens=60,
        bucket_spans=40,
        min_bucket_rows=3,
        window_documents=5,
        row_group_tokens=30,
    ),
    small_file_bytes=200,
    group_bytes=300,
    group_files=2,
    slice_bytes=400,
    block_bytes=150,
    block_documents=12,
    batch_bytes=40,
    batch_documents=4,
    batch_tokens=200,
    segment_bytes=300,
    min_read_bytes=40,
    range_documents=160,
    range_tasks=4,
    page_bytes=4000,
    sent_list_bytes=600,
)
"""Sizes at which a few dozen documents take every out-of-core path."""
ROOMY = Sizes(geometry=TINY.geometry)
"""Sizes that give the same rows as TINY, but divide the work as usual."""
IN_PARTS = Sizes(Geometry(min_bucket_rows=3), check_part_files=1)
"""Each shard has a bucket, and the checks across shards take one file at a time."""
CHAT_AND_CODE = {
    "sources": [
        {"name": "talk", "path": "data", "chat": "messages", "loss": "assistant"}
        | {"steps": [{"name": "as_chat", "map": "pretok_assets_tests.plain.steps:as_chat"}]},
        {"name": "code", "path": "data", "template": "{{ text | fim(0.9) }}"},
    ],
    "tokenize": {
        "chat_template": "toy.jinja",
        "add_tokens": ["<u>", "<a>", "<fim_prefix>", "<fim_middle>", "<fim_suffix>"],
    },
    "pack": {"mode": "best_fit", "length": 96},
}
_TEMPLATE = "{% for m in messages %}<{{ m.role[0] }}>{{ m.content }}{{ eos_token }}{% endfor %}"
WITH_EVERY_CHECK = [
    {"split": {"test_fraction": 0.3}},
    {"sample": {"dedup": True}, "pack": {"mode": "best_fit"}},
    {
        "sources": [{"name": "web", "path": "data", "file_fraction": 0.5}],
        "mix": [{"name": name, "tokens": 3000, "weights": {"web": 1}} for name in ("a", "b")],
        "split": {"validation_documents": 5},
    },
    {
        "sources": [
            {"name": "web", "path": "data", "where": "id <> ''"}
            | {"exclude": "*.old", "on_bad_file": "skip"}
            | {"steps": [{"name": "same", "map": "pretok_assets_tests.plain.steps:same"}]}
        ],
        "sample": {"near_dedup": 0.8},
        "split": {"test_fraction": 0.3},
        "decontaminate": [{"name": "quiz", "path": "quiz.jsonl", "action": "block"}],
        "remove": [{"name": "gone", "path": "gone.txt"}],
        "continue_from": {"dataset": "builds/toy/dataset", "rows": 10},
    },
    CHAT_AND_CODE,
]
"""Recipe settings that, taken together, turn on every check."""
PLAIN_STAGES = (
    "sampled_subset",
    "tokenized",
    "mixed",
    "packed",
    "shuffled_shards",
    "train_test_split",
)
STAGES = (
    *PLAIN_STAGES,
    "near_duplicates",
    "benchmarks",
    "contamination",
    "earlier_run",
    "removals",
)


def write_tokenizer(path, template=None, more_words=None):
    """Write the toy tokenizer, in which any word but a single letter is unknown.

    It is a BPE model so that fastokens accepts it, as it does users' tokenizers. `template` makes
    it add tokens of its own, as in `<s> $A`.
    """
    special = {"<pad>": PAD, "<|endoftext|>": EOS, "<s>": BOS, "<unk>": UNK}
    words = {word: id_ for id_, word in enumerate(string.ascii_lowercase, 1)}
    tokenizer = Tokenizer(models.BPE(words | special | (more_words or {}), [], unk_token="<unk>"))
    steps = {r"[^ \n]{2,}|[^a-z \n]": "?", r"[ \n]": ""}
    tokenizer.normalizer = normalizers.Sequence(
        [normalizers.Replace(Regex(a), b) for a, b in steps.items()]
    )
    tokenizer.add_special_tokens(list(special))
    if template:
        tokenizer.post_processor = processors.TemplateProcessing(
            single=template, special_tokens=list(special.items())
        )
    path.write_text(tokenizer.to_str(), encoding="utf-8")
    return path


def words(count, seed=0, shortest=1, longest=20):
    """Random documents."""
    rng = random.Random(seed)
    return [
        " ".join(rng.choices(string.ascii_lowercase, k=rng.randint(shortest, longest)))
        for _ in range(count)
    ]


def edited(text, count):
    """Change `count` evenly spaced words of a text."""
    own = text.split()
    for number in range(1, count + 1):
        place = len(own) * number // (count + 1)
        own[place] = "b" if own[place] == "a" else "a"
    return " ".join(own)


def write_records(path, records):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(record) + "\n" for record in records), encoding="utf-8")
    return path


def write_jsonl(path, texts):
    return write_records(path, ({"id": f"{path.stem}-{n}", "text": t} for n, t in enumerate(texts)))


def write_recipe(folder, texts=None, **settings):
    """`folder/recipe.yaml`, over `folder/data` and the toy tokenizer. Sections are merged."""
    folder.mkdir(parents=True, exist_ok=True)
    if texts is not None:
        write_jsonl(folder / "data" / "part.jsonl", texts)
    if not (folder / "toy.json").exists():
        write_tokenizer(folder / "toy.json")
    if settings.get("tokenize", {}).get("chat_template") == "toy.jinja":
        (folder / "toy.jinja").write_text(_TEMPLATE)
    recipe = {
        "name": "toy",
        "shards": 2,
        "sources": [{"name": "web", "path": "data"}],
        "tokenize": {"tokenizer": "toy.json"},
        "pack": {"length": 8},
    }
    for key, value in settings.items():
        recipe[key] = recipe.get(key, {}) | value if isinstance(value, dict) else value
    (folder / "recipe.yaml").write_text(yaml.safe_dump(recipe), encoding="utf-8")
    return folder / "recipe.yaml"


class Watcher(Silent):
    """Remembers the notes, and how many tasks each label ran."""

    def __init__(self):
        self.tasks, self.notes = {}, []

    def progress(self, label, done, total):
        self.tasks[label] = total

    def note(self, message):
        self.notes.append(message)

    @property
    def stage_tasks(self):
        return {label: count for label, count in self.tasks.items() if label in STAGES}


@contextmanager
def checks_left_out():
    """Switch the checks off. They take two thirds of a small build's time."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("pretok_assets.engine.stage.Graph.checks_of", lambda graph, name, recipe: [])
        yield patch


@contextmanager
def session_on(recipe, out=None, *, sizes=None, workers=1, watcher=None):
    context = prepare(Recipe.load(recipe), RunOptions(out, sizes=sizes or Sizes()))
    with (
        open_pool(workers, None, watcher or Silent()) as pool,
        open_session(context, pool) as session,
    ):
        yield session


def run_stages(session, until=None):
    session.pin_corpus()
    for stage in session.context.graph.stages:
        require_upstream_checks(session, stage)
        session.make(stage, range(session.context.recipe.shards))
        if stage == until:
            return


def quick_build(recipe, out=None, **options):
    """Every stage, every check and the seal, without Dagster's bookkeeping. Gives the folder."""
    with session_on(recipe, out, **options) as session:
        run_stages(session)
        seal_dataset(session)
        return Path(session.context.folder.url)


def sql(recipe, statement, **options):
    with session_on(recipe, **options) as session, query(session.state, statement) as cursor:
        return cursor.fetchall()


def pretok(*arguments, **options):
    """The real command, in a process of its own."""
    command = [sys.executable, "-m", "pretok_assets", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=300, **options)


def manifest_of(folder):
    return json.loads((Path(folder) / "manifest.json").read_text(encoding="utf-8"))


def report_of(folder):
    return (folder / "data" / manifest_of(folder)["build"] / "report.html").read_text("utf-8")


def files_of(folder, split="train", kind="files"):
    listed = manifest_of(folder)["splits"].get(split, {}).get(kind, [])
    return [Path(folder) / file["path"] for file in listed]


def rows_of(folder, split="train", column="input_ids", kind="files"):
    files = files_of(folder, split, kind)
    return [row for file in files for row in pq.read_table(file)[column].to_pylist()]


def spans_of(folder, split="train"):
    return rows_of(folder, split, "spans", "provenance")


def documents_of(folder):
    """Each training document's ids, by its source and id, put together from the published rows."""
    parts = sorted(
        (span["source"], span["id"], span["offset"], row[span["start"] :][: span["length"]])
        for row, spans in zip(rows_of(folder), spans_of(folder), strict=True)
        for span in spans
    )
    return {
        key: [i for *_, ids in own for i in ids] for key, own in groupby(parts, lambda p: p[:2])
    }


def contents_of(folder):
    """Every file of a folder, by relative path."""
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def newest_of(folder):
    """A dataset folder's files, without those of older builds."""
    own, files = f"data/{manifest_of(folder)['build']}/", contents_of(folder)
    return {name: files[name] for name in files if name.startswith(own) or "/" not in name}


def published(folder):
    """The bytes of the newest rows and of their provenance, under their names."""
    return {name: content for name, content in newest_of(folder).items() if ".parquet" in name}


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
