"""Conversations, chat templates and a byte-level tokenizer for them."""

import random
from itertools import groupby

from tokenizers import (
    Tokenizer,
    decoders,
    models,
    normalizers,
    pre_tokenizers,
    processors,
    trainers,
)

from pretok_assets_tests.toys import rows_of, spans_of, write_recipe, write_records

# Like Qwen3's, it shows only the last reply's reasoning, and an empty block if that has none.
CHATML = """{% if tools %}<|im_start|>system
{{ tools | tojson }}<|im_end|>
{% endif %}{% for m in messages %}<|im_start|>{{ m.role }}
{% if m.role == 'assistant' and loop.last %}<think>
{{ m.reasoning_content }}
</think>

{% endif %}{{ m.content }}{% for call in m.tool_calls %}<call>{{ call.function | tojson }}</call>\
{% endfor %}<|im_end|>
{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant
{% endif %}"""
TOKENS = ["<|im_start|>", "<|im_end|>"]
TOOLS = [{"type": "function", "function": {"name": "weather", "parameters": {}}}]
_WORDS = [
    "the",
    "sun",
    "rises",
    "over",
    "Köln",
    "日本語",
    "and",
    "😀",
    "def",
    "f(x):",
    "\n",
    "\n  ",
]


def user(content="Hi"):
    return {"role": "user", "content": content}


def reply(content="Hello", **more):
    return {"role": "assistant", "content": content, **more}


def calling(arguments, content=None):
    call = {"type": "function", "function": {"name": "weather", "arguments": arguments}}
    return reply(content, tool_calls=[call])


def texts(count, seed=0, longest=12):
    rng = random.Random(seed)
    return [
        f"{rng.randrange(10**6)} {' '.join(rng.choices(_WORDS, k=rng.randint(1, longest)))}."
        for _ in range(count)
    ]


def conversations(count, seed=0):
    """Records, each with the text that should be under loss as `trained`."""
    said = iter(texts(4 * count, seed))
    for number in range(count):
        first, second = next(said), next(said)
        messages, record = [user(next(said)), reply(first)], {"id": str(number)}
        if number % 3 == 1:
            messages += [user(next(said)), reply(second)]
        if number % 3 == 2:
            messages[1:1] = calling({"at": 1}, ""), {"role": "tool", "content": second}
            record["tools"] = TOOLS
        call = '<call>{"name": "weather", "arguments": {"at": 1}}</call>'
        trained = [[first], [first, second], [call, first]][number % 3]
        yield record | {"messages": messages, "trained": [f"{t}<|im_end|>" for t in trained]}


def write_tokenizer(path, *, bos=False, style="bytes"):
    """`spaces` puts a space before each stretch of text, as Llama 2's does."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.normalizer = normalizers.NFC()
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=style == "spaces")
    tokenizer.decoder = decoders.ByteLevel()
    special, alphabet = ["<|endoftext|>", "<s>"], pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=330, special_tokens=special, initial_alphabet=alphabet, show_progress=False
    )
    tokenizer.train_from_iterator(texts(200), trainer)
    if bos:
        tokenizer.post_processor = processors.TemplateProcessing("<s> $A", None, [("<s>", 1)])
    path.parent.mkdir(parents=True, exist_ok=True)
    tokenizer.save(str(path))


def write_chat_recipe(folder, records, template=CHATML, *, more=(), talk=None, **settings):
    """A masked source `talk`, and `more` beside it."""
    write_records(folder / "talk.jsonl", records)
    (folder / "chat.jinja").write_text(template)
    if not (folder / "toy.json").exists():
        write_tokenizer(folder / "toy.json")
    source = {"name": "talk", "path": "talk.jsonl", "chat": "messages", "loss": "assistant"}
    own = {"chat_template": "chat.jinja", "add_tokens": TOKENS}
    settings["tokenize"] = own | settings.get("tokenize", {})
    settings["pack"] = {"length": 256, "mode": "best_fit"} | settings.get("pack", {})
    return write_recipe(folder, sources=[source | (talk or {}), *more], **settings)


def tokenizer_of(dataset):
    return Tokenizer.from_file(str(next(dataset.glob("data/*/tokenizer/tokenizer.json"))))


def labelled(dataset, split="train"):
    """Yield each span, with its ids and its labels."""
    rows = zip(rows_of(dataset, split), rows_of(dataset, split, "labels"), strict=True)
    for (ids, labels), spans in zip(rows, spans_of(dataset, split), strict=True):
        for span in spans:
            yield span, *(each[span["start"] :][: span["length"]] for each in (ids, labels))


def under_loss(tokenizer, labels):
    runs = groupby(labels, lambda label: label != -100)
    return [tokenizer.decode(list(run), skip_special_tokens=False) for is_on, run in runs if is_on]
