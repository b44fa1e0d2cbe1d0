"""What loss masks cost, beside `apply_chat_template` in a `datasets` map: `make bench-masks`.

The conversations are cut from the corpus's text. Each has one to four exchanges, and a quarter of
them call a tool of their own. pretok gets Qwen3's template as it was published, and transformers
gets TRL's marked form of it.
"""

import gzip
import json
import random
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from measure import Measured, build_command, corpus_parser, measure, print_row, write_recipe

TOKENS = ["<|im_start|>", "<|im_end|>"]


def main() -> None:
    parser = corpus_parser(__doc__)
    parser.add_argument("templates", type=Path, help="TRL's folder of chat templates")
    parser.add_argument("--runs", type=int, default=1)
    args = parser.parse_args()
    templates = args.templates.absolute()
    with tempfile.TemporaryDirectory(prefix="pretok-bench-") as scratch:
        work, results = Path(scratch), dict[str, Measured]()
        chats = write_conversations(args.corpus, work / "chats")
        tokenize = {"tokenizer": str(args.tokenizer.absolute()), "add_tokens": TOKENS}
        tokenize["chat_template"] = str(templates / "qwen3.jinja")
        script = [sys.executable, Path(__file__).with_name("peers") / "chat_masks.py", chats]
        script += [args.tokenizer, templates / "qwen3_training.jinja", work / "out", *TOKENS]
        for case in ["loss: all", "loss: assistant", "apply_chat_template"] * args.runs:
            command = script
            if loss := case.partition(": ")[2]:
                source = {"name": "talk", "path": str(chats), "chat": "messages", "loss": loss}
                settings = {"sources": [source], "pack": {"length": 8192, "mode": "best_fit"}}
                recipe = write_recipe(work, chats, args.tokenizer, tokenize=tokenize, **settings)
                command = build_command(recipe, 2)
            results[case] = results.get(case, Measured()) + measure(command, work / "out")
    ledger = json.loads(results["loss: assistant"].printed)["ledger"]
    print(f"{ledger['documents']['train']:,} conversations, {ledger['tokens']['train']:,} tokens")
    print_row("Case", "Time", "Peak MB")
    print_row(*["---"] * 3)
    for case, done in results.items():
        print_row(case, done, f"{done.peak_mb:,.0f}")


def write_conversations(corpus: Path, folder: Path) -> Path:
    folder.mkdir()
    for path in sorted(corpus.glob("*.jsonl.gz")):
        with gzip.open(path, "rt") as lines, (folder / path.stem).open("w") as out:
            text = "\n\n".join(json.loads(line)["text"] for line in lines).replace("<|", "< |")
            out.writelines(json.dumps(c) + "\n" for c in cut_up(text, random.Random(path.name)))
    return folder


def cut_up(text: str, rng: random.Random) -> Iterator[dict[str, Any]]:
    """The tools and a call's arguments are JSON text, so that `datasets` can make one table."""
    place = 0

    def take(role: str, most: int) -> dict[str, Any]:
        nonlocal place
        start, place = place, place + rng.randint(40, most)
        return {"role": role, "content": text[start:place].strip() or "Yes."}

    while place < len(text):
        messages, tools = [], []
        for _ in range(rng.randint(1, 4)):
            messages += [take("user", 600), take("assistant", 2400)]
        if rng.random() < 0.25:
            name, query = f"search_{rng.randrange(10**6)}", {"query": take("", 80)["content"]}
            schema = {"type": "object", "properties": {"query": {"type": "string"}}}
            function = {"name": name, "description": take("", 200)["content"], "parameters": schema}
            tools = [{"type": "function", "function": function}]
            call = {"type": "function", "function": {"name": name, "arguments": json.dumps(query)}}
            calling = {"role": "assistant", "content": "", "tool_calls": [call]}
            messages[-1:-1] = calling, take("tool", 1200)
        yield {"messages": messages, "tools": json.dumps(tools)}


if __name__ == "__main__":
    main()
