"""Steps that recipes in the tests name as a module."""

import random


def same(record):
    return record


def by_chance(record):
    return {"coin": random.random() < 0.5}


def extended(record, word="a"):
    return {"text": f"{record['text']} {word}"}


def as_chat(record):
    roles = {"user": record["text"][::-1], "assistant": record["text"]}
    return {"messages": [{"role": role, "content": text} for role, text in roles.items()]}
