"""Conversations are read as they are published, and no text of theirs is lost in silence."""

import json

import pyarrow as pa
import pytest
from tokenizers import Tokenizer, models
from transformers import PreTrainedTokenizerFast

from pretok_assets import sources
from pretok_assets.tokenizer.chat import ChatTemplate
from pretok_assets_tests.chats import calling, reply, user
from pretok_assets_tests.plain.rereading import compare_with_files
from pretok_assets_tests.sources.corpus import LIMIT, listed, parquet, recipe, write

# It shows only text that is a string, and only the last turn's reasoning, as Qwen3's does.
STRINGS = """{% if tools %}{{ tools | tojson }}{% endif %}{{ mood }}{% for m in messages %}
{% if m.role != 'system' or loop.first %}[{{ m.role }}]{% if loop.last %}{{ m.reasoning_content }}
{% endif %}{{ m.content if m.content is string }}{% for call in m.tool_calls %}
{{ call.function.name }}{{ call.function.arguments | tojson }}{% endfor %}{% endif %}{% endfor %}"""
EACH = "{%% for m in messages %%}[{{ m.role }}]%s{%% endfor %%}"
PRINTS, JOINS = EACH % "{{ m.content }}", EACH % "{{ '' + m.content }}"
PARTS = EACH % "{% for part in m.content %}{{ part.text }}{% endfor %}"
CALLS = EACH % "{% for c in m.tool_calls %}{{ c.function.name + c.function.arguments }}{% endfor %}"
TOOLS = [{"type": "function", "function": {"name": "weather", "parameters": {"default": None}}}]


def parts(*texts, key="text"):
    return [{"type": "text", key: text} for text in texts]


def applied(template, messages, **settings):
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=Tokenizer(models.BPE()))
    settings |= {"chat_template": template, "tokenize": False}
    return tokenizer.apply_chat_template(messages, **settings)


@pytest.fixture
def read(tmp_path):
    """A record's text or its problem, after the plain readers have found the same."""

    def read(template, *records, name="a.jsonl", **settings):
        rows = "\n".join(map(json.dumps, records))
        path = write(
            tmp_path / name, rows if "json" in name else parquet(pa.Table.from_pylist(records))
        )
        (source,), (file,) = recipe(path, chat="messages").sources, listed(path).files
        chat = ChatTemplate(template, {}, ("<end>",), **settings)
        if (record := next(sources.read(file, source, LIMIT, composer=chat))).problem:
            return record.problem.detail
        stored = {"file": name, "ordinal": 0, "text": record.text.decode(), "id": ""}
        assert list(compare_with_files([stored], [file], source, chat)) == [stored]
        return stored["text"]

    return read


@pytest.mark.parametrize(
    "arguments", [{"city": "Köln", "at": None}, '{"city":"K\\u00f6ln","at":null}']
)
@pytest.mark.parametrize("tools", [TOOLS, json.dumps(TOOLS), [json.dumps(TOOLS[0])]])
def test_tools_and_system_reach_the_template_and_arguments_are_parsed(read, arguments, tools):
    record = {"system": "Be brief", "tools": tools, "chat_template_kwargs": {"mood": "calm"}}
    messages = [
        {"role": "system", "content": "Be brief"},
        user(),
        calling({"city": "Köln", "at": None}),
    ]
    expected = applied(STRINGS, messages, tools=TOOLS, mood="calm")
    assert read(STRINGS, record | {"messages": [user(), calling(arguments)]}) == expected
    assert read(STRINGS, record | {"messages": messages}) == expected


@pytest.mark.parametrize("form", [json.dumps, lambda c: [json.dumps(c[0])], lambda c: c[0]])
def test_calls_may_be_json_text_or_one_object(read, form):
    message = calling({"a": 1})
    published = message | {"tool_calls": form(message["tool_calls"])}
    assert read(STRINGS, {"messages": [published]}) == applied(STRINGS, [message])


@pytest.mark.parametrize("key", ["system", "system_prompt"])
@pytest.mark.parametrize("first", [[], ["Be brief"], [parts("Be brief")]])
def test_the_system_message_is_there_once(read, key, first):
    messages = [*({"role": "system", "content": content} for content in first), user()]
    text = read(PRINTS, {key: "Be brief\n", "messages": messages})
    assert text.replace("\n", "") == "[system]Be brief[user]Hi"


def test_an_empty_key_hides_no_reasoning_and_a_flag_is_none(read):
    for empty in ("reasoning_content", "thinking"):
        assert "Hm" in read(STRINGS, {"messages": [reply(reasoning="Hm") | {empty: ""}]})
    assert read(PRINTS, {"messages": [reply(thinking=False)]}) == "[assistant]Hello"


def test_a_template_that_wants_arguments_as_text_gets_them_so(read):
    assert read(CALLS, {"messages": [calling('{"a":1}')]}) == '[assistant]weather{"a":1}'


def test_a_tokenizers_second_template_is_for_tools(read):
    record = {"messages": [user()], "tools": TOOLS}
    assert read(PRINTS, record, text_with_tools=STRINGS) == applied(STRINGS, [user()], tools=TOOLS)
    assert read(PRINTS, record | {"tools": ""}, text_with_tools=STRINGS) == "[user]Hi"


@pytest.mark.parametrize("key", ["reasoning", "thinking", "reasoning_content"])
def test_reasoning_and_nulls_are_normalized_as_transformers_does(read, key):
    messages = [user(), reply(**{key: "Early"}), user(), calling({}) | {key: "Late", "name": None}]
    for template in (STRINGS, "{{ messages | tojson }}"):
        assert read(template, {"messages": messages}) == applied(template, messages)
    assert "Late" in applied(STRINGS, messages)


def test_a_table_gives_no_row_the_keys_of_another(read):
    records = [{"messages": [user(), calling({key: 1})]} for key in "ab"]
    assert read(STRINGS, *records, name="a.parquet") == applied(STRINGS, records[0]["messages"])


def test_sharegpt_is_read(read):
    call = json.dumps({"name": "weather", "arguments": {"a": 1}})
    turns = {
        "system": "S",
        "human": "Hi",
        "function_call": call,
        "observation": "9",
        "gpt": "Hello",
    }
    messages = [{"role": "system", "content": "S"}, user(), calling({"a": 1})]
    messages += [{"role": "tool", "content": "9"}, reply()]
    record = {"messages": [{"from": speaker, "value": text} for speaker, text in turns.items()]}
    assert read(STRINGS, record) == applied(STRINGS, messages)


@pytest.mark.parametrize("key", ["text", "value", "content"])
@pytest.mark.parametrize("template", [STRINGS, PRINTS, JOINS], ids=["skips", "prints", "fails"])
def test_a_lone_part_is_its_text_for_a_template_that_knows_no_parts(read, template, key):
    assert read(template, {"messages": [user(parts("Hi", key=key))]}) == applied(template, [user()])


def test_parts_stay_parts_for_a_template_that_knows_them(read):
    assert (
        read(PARTS, {"messages": [user([{"type": "image", "url": "a"}, *parts("a", "b")])]})
        == "[user]ab"
    )


@pytest.mark.parametrize(
    ("template", "record", "lost"),
    [
        (STRINGS, [user(parts("a", "b"))], '"content" of message 1'),
        (PRINTS, [user(parts("a", "b"))], '"content" of message 1'),
        (PARTS, [user(parts("a", key="value"))], '"content" of message 1'),
        (PARTS, [user([{"type": "result", "output": {"degrees": 22}}])], '"content" of message 1'),
        (STRINGS, [user(), {"role": "system", "content": "a"}], 'message 2 (role "system")'),
        (STRINGS, [user(), reply(None, function_call={"name": "a"})], '"function_call" of'),
        (PRINTS, [user(), calling({})], 'the call "weather"'),
        (CALLS, [calling("{}", "Let me look")], '"content" of message 1'),
        (PRINTS, [user(), reply(reasoning="Hm")], "the reasoning of message 2"),
        (
            EACH % "{{ m.content.split('</think>')[-1] }}",
            [reply("<think>Hm</think>a")],
            "reasoning",
        ),
        (PRINTS, {"messages": [user()], "tools": TOOLS}, 'the tool "weather"'),
        (PRINTS, {"messages": [user("Nice weather")], "functions": TOOLS}, 'the tool "weather"'),
        (PRINTS, {"messages": [user()], "tools": {"add": {"help": "Adds"}}}, 'without a "name"'),
        (PRINTS, [reply("", tool_calls='{"name": "add"}')], 'the call "add"'),
        (PRINTS, [reply("", text="The answer")], '"text" of message 1'),
    ],
    ids=range(15),
)
def test_a_text_that_the_template_leaves_out_makes_a_bad_record(read, template, record, lost):
    problem = read(template, record if "messages" in record else {"messages": record})
    assert (problem.startswith("has text that the chat template"), lost in problem) == (True, True)


def test_metadata_and_tools_that_a_prompt_describes_need_no_place(read):
    record = {"messages": [user("Use `weather`") | {"language": "English"}], "tools": TOOLS}
    record["messages"][0]["value"] = "Use `weather`"
    assert read(PRINTS, record) == "[user]Use `weather`"


@pytest.mark.parametrize(
    "more",
    [
        {"system": "<end>"},
        {"tools": [{"name": "<end>"}]},
        {"messages": [calling('{"a": "\\u003cend>"}')]},
    ],
)
def test_no_field_can_forge_a_turn(read, more):
    assert "spells the special token <end>" in read(STRINGS, {"messages": [user()]} | more)


def test_the_date_is_fixed_for_the_check_too(read):
    assert (
        read("{{ strftime_now('%d %b %Y') }}" + PRINTS, {"messages": [user()]})
        == "26 Jul 2024[user]Hi"
    )
