"""Write the small corpus that the tutorial and the guides use, from Python's own library.

python examples/sample_text.py tutorial/data
"""

import argparse
import inspect
import json
import statistics
import sysconfig
from pathlib import Path
from pydoc_data.topics import topics

PACKAGES = ("asyncio", "email", "encodings", "http", "json", "logging", "multiprocessing", "xml")


def write_records(path: Path, records: list[dict]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(record) + "\n" for record in records), encoding="utf-8")


def write_help(folder: Path) -> list[str]:
    """A text file for each topic of Python's `help()`."""
    folder.mkdir(parents=True, exist_ok=True)
    for topic, text in topics.items():
        (folder / f"{topic}.txt").write_text(text, encoding="utf-8")
    return list(topics.values())


def write_code(folder: Path) -> list[str]:
    """A JSON Lines file for each package, with a record for each of its modules."""
    library, texts = Path(sysconfig.get_path("stdlib")), []
    for package in PACKAGES:
        records = []
        for module in sorted((library / package).rglob("*.py")):
            name, text = module.relative_to(library).as_posix(), module.read_text(encoding="utf-8")
            records.append({"id": name, "lines": text.count("\n"), "text": text})
            texts.append(text)
        write_records(folder / f"{package}.jsonl", records)
    return texts


def write_quiz(path: Path) -> None:
    """A toy benchmark of docstrings. Those of `json` are in the corpus, and the others are not."""
    records = [
        {"id": f"{module.__name__}.{name}", "question": inspect.getdoc(function)}
        for module in (json, statistics)
        for name, function in inspect.getmembers(module, inspect.isfunction)
        if name in module.__all__
    ]
    write_records(path, records)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    texts = [*write_help(folder / "help"), *write_code(folder / "code")]
    write_quiz(folder / "quiz.jsonl")
    print(f"Wrote {len(texts):,} documents, with {sum(map(len, texts)):,} characters, to {folder}.")
