"""The Python that both pretok and datatrove run on each document."""

from collections import Counter


def is_varied(text: str) -> bool:
    """Whether repeated lines make up at most 30% of the lines and 20% of the characters."""
    lines = Counter(filter(None, map(str.strip, text.split("\n"))))
    repeats = {line: count - 1 for line, count in lines.items() if count > 1}
    characters = sum(len(line) * count for line, count in repeats.items())
    return sum(repeats.values()) <= 0.3 * lines.total() and characters <= 0.2 * len(text)


def judge(record: dict) -> dict:
    return {"is_varied": is_varied(record["text"])}


def nothing(records: object) -> dict:
    return {}
