"""Each dialect's parser, and reasoning."""

import json
from dataclasses import replace
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ayaserver.text.answer import AnswerReader, Form
from ayaserver.text.calls import Calling
from ayaserver.text.dialects import DIALECTS
from ayaserver.text.dialects.dialect import Tool
from ayaserver.text.thinking import Thinking

BY_NAME = {dialect.name: dialect for dialect in DIALECTS}
THINK = ("<think>", "</think>")
THINKING = Thinking(start="<think>", end="</think>")
TOOLS = {"a": Tool({}), 'b"é': Tool({})}
each_dialect = pytest.mark.parametrize("dialect", DIALECTS, ids=BY_NAME)

MARKERS = [*THINK, *{marker: None for dialect in DIALECTS for marker in dialect.markers}]
TRICKY = st.sampled_from([*MARKERS, *'{}[]",\\ \n語<', "```", "json", "NAME", "Act"])
TEXTS = st.lists(TRICKY, max_size=5).map("".join)
VALUES = TEXTS | st.sampled_from([None, True, -1.5e30, [], [[1], {"a": "}"}]])
KEYS = TEXTS.map(lambda text: text.replace(">", ""))  # that would end a tag of XML
CALLS = st.tuples(st.sampled_from(["a", 'b"é']), st.dictionaries(KEYS, VALUES, max_size=2))
CUTS = st.lists(st.integers(0, 300), max_size=12)


def read(dialect, text, cuts=(), thinking=None, **calling):
    calling = dialect and Calling(dialect=dialect, tools=TOOLS, **calling)
    reader, parts = AnswerReader(Form(calling=calling, thinking=thinking)), []
    for start, end in pairwise([0, *sorted(cuts), None]):
        reader.feed(text[start:end])
        parts.append(reader.take())
    reader.end()
    parts.append(reader.take())
    calls = [call for part in parts for call in part.calls]
    assert [call.index for call in calls] == list(range(len({call.id for call in calls})))
    return (
        "".join(part.reasoning for part in parts),
        "".join(part.text for part in parts),
        [(call.name, json.loads(call.arguments)) for call in calls],
    )


def written(dialect, calls):
    return dialect.write([{"function": {"name": name, "arguments": a}} for name, a in calls])


@each_dialect
@settings(max_examples=60)
@given(calls=st.lists(CALLS, min_size=1, max_size=3), said=st.booleans(), cuts=CUTS)
def test_calls_come_back_however_the_stream_is_cut(dialect, calls, said, cuts):
    calls = calls if dialect.between else calls[:1]
    text = "<think>Hm.</think>" + "Let me see." * said + f"\n{written(dialect, calls)}\n"
    for where in ((), cuts, range(len(text))):
        found = read(dialect, text, where, THINKING)
        assert found == ("Hm.", "Let me see." * said, calls)


@each_dialect
@settings(max_examples=60)
@given(call=CALLS, data=st.data(), cuts=CUTS)
def test_damaged_calls_read_the_same_however_the_stream_is_cut(dialect, call, data, cuts):
    text = written(dialect, [call]) * data.draw(st.integers(1, 2))
    start = data.draw(st.integers(0, len(text)))
    text = text[:start] + data.draw(TEXTS) + text[start + data.draw(st.integers(0, 9)) :]
    _, said, calls = whole = read(dialect, text)
    assert whole == read(dialect, text, cuts) == read(dialect, text, range(len(text)))
    assert calls or said == text


@each_dialect
def test_a_call_that_is_cut_short_is_text(dialect):
    text = written(dialect, [("a", {"b": "c"})])
    for end in range(len(text.removesuffix(dialect.after))):
        assert read(dialect, text[:end]) == ("", text[:end], [])


@each_dialect
@pytest.mark.parametrize(
    "call",
    [
        '{"name": "unknown", "arguments": {}}',
        '{"name": "a", "arguments": [1]}',
        '{"name": "a", "arguments": {"b": NaN}}',
        '{"name": "a", "city": "Paris"}',
        '{"name": "a", "arguments": {}, "parameters": {"b": 1}}',
        "{'name': 'a'}",
        '{"name": "a", "arguments": {"b": ' + "[" * 5000 + "]" * 5000 + "}}",
        "[]",
    ],
    ids=lambda call: call[:50],
)
def test_what_is_no_call_is_text(dialect, call):
    text = f" {dialect.before}{call}{dialect.after} "
    assert read(dialect, text) == ("", text, [])


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("hermes", '<tool_call>{"arguments":{"x":1},"name":"a"}'),
        ("hermes", '<tool_call>\n{"name": "a", "arguments": "{\\"x\\": 1}"}\n</tool_call>'),
        ("described", '<tool_call>\n```json\n{"name":"a","parameters":{"x":1}}\n```\n</tool_call>'),
        ("qwen_xml", "<tool_call><function=a><parameter=x>1</parameter></function>"),
        ("llama", '\n{"type": "function", "name": "a", "parameters": {"x": 1}}'),
        ("mistral", '[TOOL_CALLS] [{"name": "a", "arguments": {"x": 1}, "id": "abcdef123"}]'),
        ("cohere2", '<|START_ACTION|>[{"tool_name": "a", "parameters": {"x": 1}}]<|END_ACTION|>'),
        ("command_r", 'Action:\n```json\n[\n{"tool_name": "a", "parameters": {"x": 1}}\n]```\n'),
    ],
)
def test_other_layouts_are_read(name, text):
    assert read(BY_NAME[name], text, range(len(text))) == ("", "", [("a", {"x": 1})])


@each_dialect
@settings(max_examples=30)
@given(cuts=CUTS)
def test_only_the_calls_that_end_unclosed_thinking_are_made(dialect, cuts):
    bergen, oslo = (written(dialect, [("a", {"city": city})]) for city in ("Bergen", "Oslo"))
    thought, made = f"Maybe {bergen} no. ", [("a", {"city": "Oslo"})]
    assert read(dialect, f"<think>{thought}</think>{oslo}", cuts, THINKING) == (thought, "", made)
    assert read(dialect, f"<think>{thought}{oslo}\n", cuts, THINKING) == (thought, "", made)
    assert read(dialect, f"<think>{thought}", cuts, THINKING) == (thought, "", [])
    assert read(dialect, f"<think>{bergen}</think>No.", cuts, THINKING) == (bergen, "No.", [])


def test_a_good_call_survives_a_broken_neighbour():
    broken, good = '<tool_call>{"name": "a"\n</tool_call>', '<tool_call>{"name": "a"}</tool_call>'
    assert read(BY_NAME["hermes"], broken + good) == ("", broken, [("a", {})])
    assert read(BY_NAME["hermes"], good + broken) == ("", broken, [("a", {})])
    cut = '[TOOL_CALLS][{"name": "a"}, {"name": "a'
    assert read(BY_NAME["mistral"], cut) == ("", '{"name": "a', [("a", {})])


def test_text_around_a_call_is_kept_apart():
    text = 'One.<tool_call>{"name": "a"}</tool_call>Two.'
    assert read(BY_NAME["hermes"], text)[1] == "One.\nTwo."


@each_dialect
def test_one_call_ends_the_answer(dialect):
    text = written(dialect, [("a", {"n": 1}), ("a", {"n": 2})])
    assert read(dialect, text, one_call=True) == ("", "", [("a", {"n": 1})])


@each_dialect
def test_text_is_not_held_back(dialect):
    reader = AnswerReader(Form(calling=Calling(dialect=dialect, tools=TOOLS), thinking=THINKING))
    for piece in ("It", " rains", " <b"):
        reader.feed(piece)
        assert reader.take().text == piece


@pytest.mark.parametrize(
    ("text", "opened", "reasoning", "said"),
    [
        ("<think>a</think>b", False, "a", "b"),
        ("a</think>b", True, "a", "b"),
        ("<think>a</thi", False, "a</thi", ""),
        (" <think>a</think>\n\nb", False, "a", "b"),
        ("b <think>a</think>", False, "", "b <think>a</think>"),
        ("<think>a</think>b<think>c", False, "a", "b<think>c"),
        ("b <thin", False, "", "b <thin"),
        ('<think><tool_call>{"name": "a"}</think>', False, '<tool_call>{"name": "a"}', ""),
    ],
)
@pytest.mark.parametrize("dialect", [None, BY_NAME["hermes"]], ids=["alone", "with tools"])
def test_reasoning(dialect, text, opened, reasoning, said):
    for cuts in ((), range(len(text))):
        found = read(dialect, text, cuts, replace(THINKING, opened=opened))
        assert found == (reasoning, said, [])
