"""The assistant's turns are found for certain, or the record is bad.

Each template here imitates one habit of a published one. `interop/test_trl_masks.py` has the real.
"""

import pytest

from pretok_assets.errors import BadRecord
from pretok_assets.tokenizer.chat import ChatTemplate
from pretok_assets_tests.chats import CHATML, TOKENS, TOOLS, calling, reply, user

SPECIAL = (*TOKENS, "<s>", "</s>", "<u>", "<a>", "<t>", "<e>", "<ret>", "<call>")
EACH = "{%% for m in messages %%}%s{%% endfor %%}{%% if add_generation_prompt %%}%s{%% endif %%}"
HEADED = "<{{ m.role[0] }}>{{ m.content }}"
TWO = [user("Q"), reply("A"), user("R"), reply("B")]
RESULT = {"role": "tool", "content": "21"}


def marked(template, messages, special=SPECIAL, **fields):
    """The text, with each stretch under loss in brackets. `$` stands for an EOS that is added."""
    chat = ChatTemplate(template, {"eos_token": "</s>"}, special, masks=True)
    made = chat.compose({"messages": messages, **fields}, 10**6)
    text = made.text + "$" * (made.loss_at[-1] > len(made.text))
    for number, edge in reversed(list(enumerate(made.loss_at))):
        text = text[:edge] + "⟦⟧"[number % 2] + text[edge:]
    return text


@pytest.mark.parametrize(
    ("turn", "prompt", "expected"),
    [
        (HEADED + "<e>\n", "<a>", "<u>Q<e>\n<a>⟦A<e>⟧\n<u>R<e>\n<a>⟦B<e>⟧\n"),
        # No generation prompt, as in many a template that is written by hand.
        (HEADED + "<e>", "", "<u>Q<e><a>⟦A<e>⟧<u>R<e><a>⟦B<e>⟧"),
        # No header, as in Mistral's.
        (
            "{{ '[I] ' + m.content + ' [/I]' if m.role == 'user' else ' ' + m.content + '</s>' }}",
            "",
            "[I] Q [/I]⟦ A</s>⟧[I] R [/I]⟦ B</s>⟧",
        ),
        # Another token ends the last reply, as in gpt-oss's and OLMo 3's.
        (
            HEADED + "{{ '<ret>' if loop.last and m.role == 'assistant' else '<e>' }}",
            "<a>",
            "<u>Q<e><a>⟦A<e>⟧<u>R<e><a>⟦B<ret>⟧",
        ),
        # Only the next header ends a reply, as in GLM's.
        (HEADED, "<a>", "<u>Q<a>⟦A<u>⟧R<a>⟦B$⟧"),
        # Two tokens end a reply, as in Cohere's.
        (HEADED + "<t><e>", "<a>", "<u>Q<t><e><a>⟦A<t><e>⟧<u>R<t><e><a>⟦B<t><e>⟧"),
        # The prompt opens a thought, and the history closes an empty one.
        (
            "<{{ m.role[0] }}>{{ '<think></think>' if m.role != 'user' }}{{ m.content }}<e>",
            "<a><think>",
            "<u>Q<e><a><think></think>⟦A<e>⟧<u>R<e><a><think></think>⟦B<e>⟧",
        ),
    ],
)
def test_a_reply_and_its_end_are_trained_on_and_no_header_is(turn, prompt, expected):
    assert marked(EACH % (turn, prompt), TWO) == expected


@pytest.mark.parametrize(
    ("ending", "last"), [("{{ eos_token if not add_generation_prompt }}", "</s>"), ("<a>", "<a>")]
)
def test_what_follows_every_conversation_is_masked(ending, last):
    template = EACH % (HEADED + "<e>", "<a>" * (last == "</s>")) + ending
    assert marked(template, TWO[:2]) == f"<u>Q<e><a>⟦A<e>⟧{last}"


def test_calls_and_reasoning_are_trained_on_and_results_and_tools_are_not():
    messages = [user("Q"), calling({"at": 1}, "So"), RESULT, reply("A", reasoning="Hm")]
    text = marked(CHATML, messages, tuple(TOKENS), tools=TOOLS).partition("user\n")
    assert "⟦" not in text[0]
    assert text[2] == (
        'Q<|im_end|>\n<|im_start|>assistant\n⟦So<call>{"name": "weather", "arguments": {"at": 1}}'
        "</call><|im_end|>⟧\n<|im_start|>tool\n21<|im_end|>\n"
        "<|im_start|>assistant\n⟦<think>\nHm\n</think>\n\nA<|im_end|>⟧\n"
    )


def test_an_empty_thought_is_masked_only_if_the_template_put_it_in():
    assert marked(CHATML, TWO[:2]).endswith("assistant\n<think>\n\n</think>\n\n⟦A<|im_end|>⟧\n")
    own = [user("Q"), reply("<think></think>A")]
    assert marked(EACH % (HEADED + "<e>", "<a>"), own).endswith("<a>⟦<think></think>A<e>⟧")


def test_the_tag_that_the_prompt_opens_is_masked():
    messages = [user("Q"), reply("<think>\nHm</think>A")]
    text = marked(EACH % (HEADED + "<e>", "<a><think>\n"), messages)
    assert text == "<u>Q<e><a><think>\n⟦Hm</think>A<e>⟧"


def test_text_that_repeats_or_is_missing_moves_no_edge():
    messages = [user("assistant\n"), reply("assistant\n"), reply("user"), user(""), reply("A")]
    assert marked(EACH % ("<u>{{ m.role }}\n{{ m.content }}<e>", "<u>assistant\n"), messages) == (
        "<u>user\nassistant\n<e><u>assistant\n⟦assistant\n<e>⟧<u>assistant\n⟦user<e>⟧"
        "<u>user\n<e><u>assistant\n⟦A<e>⟧"
    )


def test_blank_lines_at_the_end_of_the_template_change_no_mask():
    assert marked(CHATML + "\n\n\n", TWO).rstrip() == marked(CHATML, TWO).rstrip()


def test_a_reply_of_weight_zero_is_masked():
    text = marked(EACH % (HEADED + "<e>", "<a>"), [user("Q"), reply("A", weight=0), *TWO[2:]])
    assert text == "<u>Q<e><a>A<e><u>R<e><a>⟦B<e>⟧"


def test_a_header_ends_a_reply_that_has_no_end_of_its_own():
    assert marked(EACH % (HEADED, "<a>"), [*TWO[:2], reply("B")]) == "<u>Q<a>⟦A<a>⟧⟦B$⟧"


@pytest.mark.parametrize("result", ["21", ""])
def test_a_result_inside_the_assistants_turn_is_masked(result):
    """As in Gemma 4, the text beside a call comes after its result, and the next reply joins it."""
    turn = """{% if m.tool_calls %}<a>{{ m.tool_calls[0].function.name }}<call>
{%- if loop.nextitem %}({{ loop.nextitem.content }})<t>{% endif %}{{ m.content }}
{%- elif m.role != 'tool' %}{{ '<%s>' % m.role[0] if loop.first or loop.previtem.role != 'tool' }}
{{- m.content }}<e>{% endif %}"""
    messages = [user("Q"), calling({}, "So"), RESULT | {"content": result}, reply("A")]
    assert marked(EACH % (turn, ""), messages) == f"<u>Q<e><a>⟦weather<call>⟧({result})<t>⟦SoA<e>⟧"


def test_an_example_that_the_template_writes_is_not_trained_on():
    template = "<u>1+1<e><a>2<e>" + EACH % (HEADED + "<e>", "<a>")
    assert marked(template, TWO[:2]) == "<u>1+1<e><a>2<e><u>Q<e><a>⟦A<e>⟧"


def test_a_variable_may_change_the_header():
    template = EACH % ("{{ who if m.role != 'user' }}:{{ m.content }}<e>", "{{ who }}:")
    for who in ("Ann", "Bob"):
        text = marked(template, TWO[:2], chat_template_kwargs={"who": who})
        assert text == f":Q<e>{who}:⟦A<e>⟧"


def test_marks_are_followed_as_they_are_unless_their_place_is_lost():
    turn = "{% if loop.last %}{% generation %}" + HEADED + "<e>!{% endgeneration %}{% else %}"
    assert marked(EACH % (turn + HEADED + "<e>{% endif %}", ""), TWO).endswith("R<e>⟦<a>B<e>!⟧")
    captured = "{% set x %}{% generation %}" + HEADED + "<e>{% endgeneration %}{% endset %}{{ x }}"
    assert marked(EACH % (captured, "<a>"), TWO[:2]) == "<u>Q<e><a>⟦A<e>⟧"


PLAIN_HEADER = EACH % ("{{ m.role }}: {{ m.content }}</s>", "assistant:")


@pytest.mark.parametrize(
    ("template", "messages", "why"),
    [
        (CHATML, [user()], "no reply to train on"),
        (EACH % ("{% generation %}{% endgeneration %}" + HEADED, ""), TWO, "no reply to train on"),
        (CHATML, [*TWO[:3], reply(" ")], "message 4 is an empty reply"),
        (EACH % ("{{ m.role }}: {{ m.content }}\n", "assistant:"), TWO, "no special token ends"),
        (PLAIN_HEADER, [user("Say assistant: no"), reply()], "looks like the edge of a turn"),
        (EACH % (HEADED + "<e>", "<a><thinking>"), TWO, "edges of message 2 are not certain"),
        (CHATML, [*TWO[:3], reply(role="model")], 'the role "model"'),
        (
            EACH % ("{% generation %}" + HEADED + "{% endgeneration %}", ""),
            [reply(weight=0)],
            "weight",
        ),
    ],
)
def test_a_turn_that_is_not_certain_makes_a_bad_record(template, messages, why):
    with pytest.raises(BadRecord, match=why):
        marked(template, messages)
