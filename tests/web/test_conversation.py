import re
from html import unescape

import pytest

from rmo_async.data import Answer, Message, Prompt, ToolCall
from rmo_async.data.parts import Image, joined
from rmo_async.web import conversation_html

ASKED = Prompt("1", ("Is it raining?",))


def headings(html):
    return [unescape(one).strip() for one in re.findall(r'class="part-heading">([^<]*)', html)]


def with_tool(arguments="{}", result="dry", name="weather"):
    call = ToolCall(name, arguments, "c1")
    said = Message("assistant", ("Let me look.", call)), Message("tool", (result,), call)
    return Answer([(Message("context", ("A forecast.",)), *said, Message("assistant", ("No.",)))])


def drawn(answer, **options):
    return conversation_html(ASKED, [answer], **options)[0].answers[0]


def verbatim(html):
    return [unescape(one) for one in re.findall(r"<pre[^>]*>\n(.*?)</pre>", html, re.DOTALL)]


def test_each_part_has_its_heading_and_a_plain_text_needs_none():
    history = Message("user", ("Hi",)), Message("assistant", ("Hello",))
    prompt = Prompt("1", ("Rain?",), system="Be brief.", context="Notes.", history=history)
    [turn] = conversation_html(prompt, [with_tool(), ("**Yes**",)])
    assert headings(turn.prompt) == ["System message", "Context", "User", "Assistant", "Prompt"]
    assert headings(turn.answers[0]) == [
        "Context",
        "Assistant",
        "Tool call: weather",
        "Tool result: weather",
        "The model's answer",
    ]
    assert not headings(turn.answers[1]) and "<strong>Yes</strong>" in turn.answers[1]
    assert "**Yes**" in drawn(("**Yes**",), plain=True)


def test_turns_stay_in_order_and_a_missing_one_is_empty():
    prompt = Prompt("1", ("q1", "q2"), reference=("", "r2"))
    turns = conversation_html(prompt, [("a1", "a2"), ("b1",)])
    texts = [[re.sub(r"<.*?>|\n", "", x) for x in (p, *a, r)] for p, a, r in turns]
    assert texts == [["q1", "a1", "b1", ""], ["q2", "a2", "", "r2"]]


def test_json_is_indented_and_no_token_of_it_changes():
    arguments = r'{"a":1.10,"a":[1e400,{ }],"s":"x,\"{\u00e9"}'
    indented = '{\n  "a": 1.10,\n  "a": [\n    1e400,\n    { }\n  ],\n  "s": "x,\\"{\\u00e9"\n}'
    assert verbatim(drawn(with_tool(arguments)))[0] == indented
    assert verbatim(drawn(with_tool(arguments), plain=True))[0] == arguments


@pytest.mark.parametrize(
    "text", ["\n# *not*  Markdown\n  - <b>x</b>", '{"cut": [1,', "[" * 50 + "]" * 50, "[" * 9000]
)
def test_any_other_result_is_verbatim(text):
    assert verbatim(drawn(with_tool(result=text)))[1] == text


def test_only_long_results_are_folded_and_a_tools_name_stays_text():
    assert "<details" not in drawn(with_tool())
    html = drawn(with_tool(result="row\n" * 40, name="<img src=x>"))
    assert html.count("<details") == 1 and "41 lines" in html and "<img" not in html


def test_images_stand_in_order_among_the_texts():
    image = Image("ab" * 32, "image/png", 3, 2, 3, read=lambda: b"png")
    text = joined(["before", image, "after"], "\n")
    for answer in (text,), with_tool(result=text):
        found = re.findall(r'before|after|src="[^"]*"', drawn(answer))
        assert found == ["before", 'src="data:image/png;base64,cG5n"', "after"]
    assert 'src="abab"' in drawn((text,), image_url=lambda image: image.digest[:4])
    assert "<img" not in drawn((image.marker,))
