"""Conversations that a template refuses, or drops a part of."""

import itertools
import json
import random
import re

import pytest

from ayaserver.errors import RequestError
from ayaserver.text import describing
from tests.support.checkpoints import make_tokenizer
from tests.support.dialects import QUESTION, TEMPLATES, TIME, tool, with_template
from tests.support.jobs import job_for
from tests.support.templates import COHERE2, LLAMA, NEMO, REAL, ROOT, model, ours, served, theirs

ALL = [*TEMPLATES, *REAL, "qwen3.6"]
ROLES = {"s": "system", "d": "developer", "u": "user", "a": "assistant"}
NO_SYSTEM = """{% for m in messages %}{% if m.role != ['user', 'assistant'][loop.index0 % 2] %}
{{ raise_exception('Take turns.') }}{% endif %}({{ m.content }}){% endfor %}"""


def chat(letters):
    """A letter is a role, or `c` a call, `C` two calls, `b` text beside one, and `r` a result."""
    messages, waiting = [], []
    for index, letter in enumerate(letters):
        text = f"@{letter if letter in 'sur' else 's' if letter == 'd' else 'a'}{index}@"
        if letter in ROLES:
            messages.append({"role": ROLES[letter], "content": text})
        elif letter != "r":
            ids = [f"id{index:03}x{number:03}" for number in range(1 + (letter == "C"))]
            calls = [call(each, f"@c{index}{number}@") for number, each in enumerate(ids)]
            text = text if letter == "b" else ""
            messages.append({"role": "assistant", "content": text, "tool_calls": calls})
            waiting += ids
        elif waiting:
            messages.append(result(waiting.pop(0), text))
    return messages


def call(call_id, city):
    function = {"name": "weather", "arguments": {"city": city}}
    return {"id": call_id, "type": "function", "function": function}


def calls(*pairs):
    return {"role": "assistant", "content": "", "tool_calls": [call(*pair) for pair in pairs]}


def result(call_id, text):
    return {"role": "tool", "tool_call_id": call_id, "content": text}


def prompt(name, messages, **fields):
    return model(name).decode(ours(model(name), messages, **fields))


def texts_by_kind(text):
    return {kind: re.findall(rf"@{kind}\d+@", text) for kind in "suacrd"}


@pytest.mark.parametrize("name", ALL)
def test_any_sequence_of_roles_keeps_each_text_once_and_in_order(name):
    chance = random.Random(name)
    short = [each for count in (1, 2, 3) for each in itertools.product("sua", repeat=count)]
    long = [chance.choices("sduuaacCbrrr", k=chance.randint(2, 12)) for _ in range(60)]
    for letters in short + long:
        fields = {"tools": [TIME]} if chance.random() < 0.5 else {}
        if chance.random() < 0.25:
            fields["documents"] = ["@d1@", {"title": "T", "text": "The text @d2@"}]
        if messages := chat(letters):
            expected = texts_by_kind(json.dumps([messages, fields]))
            assert texts_by_kind(prompt(name, messages, **fields)) == expected, (letters, fields)


@pytest.mark.parametrize("name", ALL)
def test_what_the_template_takes_whole_keeps_transformers_tokens(name):
    pretrained, compared = model(name), 0
    dialect = served(pretrained).tokenizer.chat.choose(True, False).dialect
    cases = [(each, {}) for count in (1, 2, 3) for each in itertools.product("sua", repeat=count)]
    if dialect.name not in ("described", "command_r"):
        histories = ("ucr", "uCrr", "ubr", "uacr", "uccrr", "ucrcra", "ucrau", "ucru", "uucr", "uc")
        cases += [(each, {"tools": [TIME]}) for each in histories]
    for letters, fields in cases:
        messages = chat(letters)
        try:
            expected = theirs(pretrained, messages, **fields)
        except Exception:
            continue
        if texts_by_kind(pretrained.decode(expected)) == texts_by_kind(json.dumps(messages)):
            assert ours(pretrained, messages, **fields) == expected, letters
            compared += 1
    assert compared > 3


@pytest.mark.parametrize(
    ("letters", "repaired"),
    [
        ("uu", [("user", "@u0@\n\n@u1@")]),
        ("sdu", [("system", "@s0@\n\n@s1@"), ("user", "@u2@")]),
        ("usu", [("system", "@s1@"), ("user", "@u0@\n\n@u2@")]),
        ("au", [("user", ""), ("assistant", "@a0@"), ("user", "@u1@")]),
        ("uaau", [("user", "@u0@"), ("assistant", "@a1@\n\n@a2@"), ("user", "@u3@")]),
    ],
)
def test_ayas_repairs_are_the_documented_ones(cohere, letters, repaired):
    expected = [{"role": role, "content": text} for role, text in repaired]
    assert ours(cohere, chat(letters)) == theirs(cohere, expected)


def test_only_the_repairs_that_a_template_needs_are_made():
    first, second = (result(f"id002x00{n}", f"@r{3 + n}@") for n in (0, 1))
    apart = [calls(("id002x000", "@c20@")), first, calls(("id002x001", "@c21@")), second]
    assert ours(model(LLAMA), chat("usCrr")) == theirs(model(LLAMA), chat("us") + apart)


@pytest.mark.parametrize("name", [LLAMA, NEMO, COHERE2])
def test_text_beside_a_call_becomes_a_turn_before_it(name):
    user, both, answer = chat("ubr")
    apart = [user, {"role": "assistant", "content": "@a1@"}, both | {"content": ""}, answer]
    assert ours(model(name), chat("ubr"), tools=[TIME]) == theirs(model(name), apart, tools=[TIME])


def test_a_template_without_a_system_role_gets_all_in_the_users_turn():
    pretrained = with_template(NO_SYSTEM)
    assert pretrained.decode(ours(pretrained, chat("su"))) == "(@s0@\n\n@u1@)"
    text = pretrained.decode(ours(pretrained, QUESTION, tools=[TIME], documents=["Rain."]))
    assert re.fullmatch(r"\(Answer with.*Rain\..*You can use.*Is it raining\?\)", text, re.DOTALL)


def test_a_repaired_chat_can_be_continued():
    assert prompt("described", chat("uua"), continue_final_message=True).endswith("@a2@")
    with pytest.raises(RequestError, match=r"messages\[1\]"):
        prompt("described", chat("us"), continue_final_message=True)


@pytest.mark.parametrize(
    ("source", "says", "param"),
    [
        (
            "{% for m in messages %}{{ raise_exception('No.') if '@u2' in m.content else m }}"
            "{% endfor %}",
            r"refused messages\[2\]: No\. Change that message",
            "messages[2]",
        ),
        (
            "{{ raise_exception('No.') if mood }}{{ messages }}",
            "'chat_template_kwargs'",
            "messages",
        ),
        ("{{ messages[-1] }}", r"drop messages\[0\], whose role is user\. Leave", "messages[0]"),
    ],
)
def test_what_still_fails_names_the_message_and_a_fix(source, says, param):
    with pytest.raises(RequestError, match=says) as refusal:
        ours(with_template(source), chat("uauau"), chat_template_kwargs={"mood": 1})
    assert refusal.value.param == param


CITIES = calls(("aaaaaaaaa", "Paris"), ("bbbbbbbbb", "Rome"))
RAIN, SUN = result("aaaaaaaaa", "Rain"), result("bbbbbbbbb", "Sun")


@pytest.mark.parametrize("name", ALL)
def test_results_follow_their_calls(name):
    def tokens(*rest):
        return ours(model(name), [*QUESTION, CITIES, *rest], tools=[TIME])

    no_ids = [each | {"tool_call_id": None} for each in (RAIN, SUN)]
    assert tokens(SUN, RAIN) == tokens(RAIN, SUN) == tokens(*no_ids)
    assert tokens(SUN, *QUESTION, RAIN) == tokens(RAIN, SUN, *QUESTION)
    assert tokens(SUN) == tokens(result("aaaaaaaaa", "(no result)"), SUN)


@pytest.mark.parametrize(
    ("history", "place"),
    [([CITIES, result("other", "Hail")], 2), ([RAIN, CITIES], 1), ([result(None, "Hail")], 1)],
)
def test_a_result_without_its_call_is_refused(cohere, history, place):
    with pytest.raises(RequestError, match="no call before it") as refusal:
        ours(cohere, QUESTION + history)
    assert (refusal.value.status, refusal.value.param) == (400, f"messages[{place}]")


@pytest.mark.parametrize("sent", [("0", "1"), ("", "")])
def test_ids_that_repeat_are_told_apart(sent):
    def history(*ids):
        turns = zip(ids[::2], ids[1::2], strict=True)
        return QUESTION + [
            message
            for a, b in turns
            for message in (calls((a, "Paris"), (b, "Rome")), result(a, "Rain"), result(b, "Sun"))
        ]

    assert prompt(COHERE2, history(*sent, *sent)) == prompt(COHERE2, history(*"abcd"))


@pytest.mark.parametrize("name", ALL)
@pytest.mark.parametrize("arguments", ["null", "", '{"city": "Par'])
def test_any_history_can_be_sent_back(name, arguments):
    made = {"id": "1", "function": {"name": "weather", "arguments": arguments}}
    loose = tool("weather")
    loose["function"]["parameters"] |= {"required": None, "properties": None}
    messages = [
        *QUESTION,
        {"role": "assistant", "content": None},
        *QUESTION,
        {"role": "assistant", "content": None, "tool_calls": [made]},
        result("1", None),
    ]
    text = prompt(name, messages, tools=[loose])
    assert text.count("raining?") == 2
    assert ("INVALID_JSON" in text and "Par" in text) == ("Par" in arguments)


def test_documents_and_schemas_are_described_as_the_docs_say(cohere):
    page = (ROOT / "docs" / "conversations.md").read_text()
    [documents] = re.findall(rf"```\n({re.escape(describing.DOCUMENTS)}.*?)\n```", page, re.DOTALL)
    [schema] = re.findall(rf"```\n({re.escape(describing.SCHEMA)}.*?)\n```", page, re.DOTALL)
    fields = {
        "documents": [json.loads(documents.splitlines()[-1])],
        "guided_json": json.loads(schema.splitlines()[-1]),
    }
    system = {"role": "system", "content": f"@s0@\n\n{documents}\n\n{schema}"}
    assert ours(cohere, chat("su"), **fields) == theirs(cohere, [system, chat("su")[1]])


def test_only_a_schema_with_descriptions_is_shown(cohere):
    def tokens(**given):
        return ours(cohere, QUESTION, response_format={"type": "json_schema", "json_schema": given})

    plain = {"type": "object", "properties": {"description": {"type": "string", "title": "D"}}}
    assert tokens(schema=plain) == theirs(cohere, QUESTION)
    assert "A forecast" in cohere.decode(tokens(schema=plain, description="A forecast"))
    forged = tokens(schema=plain | {"description": cohere.eos_token})
    assert forged.count(cohere.eos_token_id) == 2  # after the system's turn, and the user's


def test_a_name_that_the_template_does_not_show_is_reported():
    body = {"messages": [QUESTION[0] | {"name": "Ada"}]}
    assert job_for(served(make_tokenizer()), body).ignored == ["messages.name"]
    assert job_for(served(with_template("{{ messages }}")), body).ignored == []
