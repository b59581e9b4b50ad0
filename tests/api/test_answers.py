"""Thinking, strict tools and whole matches, with a scripted backend that obeys the real grammar."""

import json
import re
from pathlib import Path

import jsonschema
import pytest

from ayaserver.api.formats import MESSAGES, RESPONSES
from ayaserver.errors import RequestError, StartupError
from ayaserver.text.dialects import DESCRIBED
from ayaserver.text.tokenizer import Tokenizer
from tests.support.dialects import QUESTION, TEMPLATES, TIME, WEATHER, speaking, tool, with_template
from tests.support.schemas import SCHEMAS
from tests.support.scripted import BY_NAME, NAMED, PARIS, OffGrammarError, Scripted, written
from tests.text.conftest import cohere_like, sentencepiece_like

each_dialect = pytest.mark.parametrize("dialect", BY_NAME)
both_ways = pytest.mark.parametrize("stream", [False, True])
OPENED = {"chat_template_kwargs": {"enable_thinking": True}}
CITY = '{"city": "Paris"}'


def strict(definition):
    return definition | {"function": definition["function"] | {"strict": True}}


def spelled(call):
    return [call[:1], call[1:]]


def function(parameters):
    return {"type": "function", "function": {"name": "weather", "parameters": parameters}}


def as_format(schema):
    return {
        "tools": [],
        "response_format": {"type": "json_schema", "json_schema": {"schema": schema}},
    }


STRICT = {"tools": [strict(WEATHER), TIME]}
SCHEMA = as_format(WEATHER["function"]["parameters"])


@each_dialect
@pytest.mark.parametrize("fields", [{}, STRICT], ids=["free", "strict"])
def test_a_call_that_is_only_thought_of_is_not_made(dialect, fields):
    thought = f"<think>Maybe {written(dialect, 'weather', city='Bergen')} no.</think>"
    model = Scripted(dialect, *[thought + written(dialect, "weather")] * 2)
    assert model.ask(**fields) == (thought, "", [PARIS], "tool_calls")
    assert model.ask(True, parallel_tool_calls=False, **fields)[2] == [PARIS]


@each_dialect
@both_ways
def test_a_strict_tool_holds_from_the_opening_on(dialect, stream):
    paris, berlin = (written(dialect, "weather", city=city) for city in ("Paris", "Berlin"))
    free = "A <think> is <|USER_TOKEN|>text, 東京 {"
    model = Scripted(
        dialect, free, f"Wait. {paris}", ["Wait. ", *spelled(paris)], written(dialect, "time")
    )
    assert model.ask(stream, skip_special_tokens=False, **STRICT) == (free, "", [], "stop")
    for _ in ("as a token", "spelled"):
        assert model.ask(stream, **STRICT) == ("Wait.", "", [PARIS], "tool_calls")
    assert model.ask(stream, **STRICT)[2] == [{"name": "time", "arguments": "{}"}]
    for said in (berlin, f"Wait. {berlin}", spelled(berlin), f"<think>Hm.</think>{berlin}"):
        with pytest.raises(OffGrammarError, match="B"):
            Scripted(dialect, said).ask(stream, **STRICT)


def test_llamas_bare_call_is_strict_too():
    bare = written("llama", "weather").removeprefix("<|python_tag|>")
    assert Scripted("llama", f"\n{bare}").ask(True, **STRICT)[2] == [PARIS]
    with pytest.raises(OffGrammarError, match="B"):
        Scripted("llama", bare.replace("Paris", "Berlin")).ask(**STRICT)


@pytest.mark.parametrize("dialect", ["hermes", "qwen_xml"])
def test_a_tool_beside_a_strict_one_stays_free(dialect):
    tools = [strict(TIME), tool("weather", city={"not": {"const": 1}})]
    assert Scripted(dialect, written(dialect, "weather")).ask(tools=tools)[2] == [PARIS]


def test_command_r_may_decline_strict_tools():
    model = Scripted("command_r", written("command_r", "directly-answer"), "Action: none.")
    assert model.ask(True, **STRICT) == ("Action: none.", "", [], "stop")


@each_dialect
def test_a_guaranteed_call_streams_as_it_is_written(dialect):
    city, tools = (
        'A "long"\n東京 \\ name ' * 5,
        [tool("weather", city={"type": ["string", "null"]})],
    )
    said = written(dialect, "weather", city=city)
    model = Scripted(dialect, said, said, said)
    [call] = model.ask(True, tools=tools, tool_choice=NAMED)[2]
    assert json.loads(call["arguments"]) == {"city": city} and len(model.pieces) > 40
    text, _, [cut], reason = model.ask(True, tools=tools, tool_choice=NAMED, max_tokens=130)
    assert (text, reason) == ("", "length") and call["arguments"].startswith(cut["arguments"])
    assert model.ask(True, tools=tools)[2] == [call] and len(model.pieces) == 1


@both_ways
@pytest.mark.parametrize("parser", ["off", "auto"])
@pytest.mark.parametrize(("start", "fields"), [("<think>", {}), ("", OPENED)])
def test_a_model_may_think_before_a_schema_or_a_required_call(stream, parser, start, fields):
    thought, call = f"{start}Hm {{.</think>\n\n", written("hermes", "weather")
    model = Scripted(
        "hermes", thought + CITY, thought + call, thought + "Paris", reasoning_parser=parser
    )
    assert model.ask(stream, **SCHEMA, **fields) == (CITY, "Hm {.", [], "stop")
    assert model.ask(stream, tool_choice="required", **fields) == (
        "",
        "Hm {.",
        [PARIS],
        "tool_calls",
    )
    with pytest.raises(OffGrammarError, match="P"):
        model.ask(stream, **SCHEMA, **fields)


def test_a_choice_starts_at_once_unless_thinking_is_asked_for():
    model, choice = Scripted("hermes", "yes", "Hm.</think>\nno"), {"guided_choice": ["yes", "\nno"]}
    assert model.ask(**choice, **OPENED)[:2] == ("yes", "")
    assert model.ask(reasoning_effort="high", **choice, **OPENED)[:2] == ("\nno", "Hm.")


def test_the_apis_of_blocks_keep_thinking_apart_with_no_flag():
    model = Scripted("hermes", *["<think>Hm.</think>\n\nYes."] * 2)
    blocks = json.loads(model.post(MESSAGES, {"messages": QUESTION}))["content"]
    assert [(b["type"], b[b["type"]]) for b in blocks] == [("thinking", "Hm."), ("text", "Yes.")]
    items = json.loads(model.post(RESPONSES, {"input": QUESTION}))["output"]
    texts = [(item["type"], item["content"][0]["text"]) for item in items]
    assert texts == [("reasoning", "Hm."), ("message", "Yes.")]


@pytest.mark.parametrize("fields", [STRICT, {"tool_choice": "required"}])
def test_under_a_grammar_a_call_in_unclosed_thinking_is_written_again(fields):
    thought = "<think>" + written("hermes", "weather", city="Berlin")
    model = Scripted("hermes", thought, written("hermes", "weather"), thought, "")
    assert model.ask(**fields)[2:] == ([PARIS], "tool_calls")
    assert model.prompts[1] == f"{model.prompts[0]}{thought}</think>"
    with pytest.raises(OffGrammarError):
        model.ask(**fields)


def test_a_call_in_thinking_that_is_cut_short_is_not_made():
    said = "<think>" + written("hermes", "weather")
    model = Scripted("hermes", said, said, reasoning_parser="auto")
    assert model.ask() == ("", "", [PARIS], "tool_calls")
    length = len(speaking("hermes").encode(said, add_special_tokens=False))
    assert model.ask(max_tokens=length) == ("", written("hermes", "weather"), [], "length")


@both_ways
@pytest.mark.parametrize("dialect", ["hermes", "described"])  # whose markers are not tokens
@pytest.mark.parametrize(
    ("fields", "kept"),
    [
        ({"thinking_token_budget": 3}, 3),
        ({"thinking_token_budget": 0}, 0),
        ({"reasoning_effort": "minimal"}, 256),
        ({"reasoning_effort": "minimal", "thinking_token_budget": 4}, 4),
    ],
)
def test_the_budget_ends_the_thinking(stream, dialect, fields, kept):
    model = Scripted(dialect, "<think>" + "x" * 300, "\n\nYes.", reasoning_parser="auto")
    if dialect == "hermes":  # an effort would have its template open the thinking
        fields = fields | {"chat_template_kwargs": {"enable_thinking": False}}
    assert model.ask(stream, **fields) == ("Yes.", "x" * kept, [], "stop")
    assert model.prompts[1] == f"{model.prompts[0]}<think>{'x' * kept}</think>"
    assert model.record.ignored == []


def test_the_budget_keeps_the_grammar_and_the_counts():
    model, budget = (
        Scripted("hermes", "x語x", CITY, "x語x", "x語x", "Paris"),
        {"thinking_token_budget": 2},
    )
    reply = json.loads(model.send(logprobs=True, **budget, **SCHEMA, **OPENED))
    [choice], usage = reply["choices"], reply["usage"]
    assert (choice["message"]["content"], choice["message"]["reasoning"]) == (CITY, "x")
    assert len(choice["logprobs"]["content"]) == usage["completion_tokens"] == 3 + len(CITY) + 1
    assert model.ask(max_tokens=3, **budget, **SCHEMA, **OPENED) == ("", "x", [], "length")
    with pytest.raises(OffGrammarError):
        model.ask(**budget, **SCHEMA, **OPENED)


def test_no_effort_means_no_thinking_whatever_the_template_does():
    model = Scripted("described", "<think>Hm.", "Yes.", reasoning_parser="auto")
    assert model.ask(reasoning_effort="none") == ("Yes.", "", [], "stop")


def test_a_model_that_does_not_think_says_so():
    model = Scripted("described", "Yes.", "Yes.")
    model.ask(reasoning_effort="low", thinking_token_budget=5)
    assert model.record.ignored == ["reasoning_effort", "thinking_token_budget"]
    model.ask(reasoning_effort="none")
    assert model.record.ignored == []


@both_ways
def test_stop_strings_act_on_the_answers_text_alone(stream):
    said, stop = "<think>A.\nB.</think>\n\nYes\nor no.", {"stop": ["\n", "."]}
    parsed = Scripted("hermes", said, written("hermes", "weather"), reasoning_parser="auto")
    assert parsed.ask(stream, **stop) == ("Yes", "A.\nB.", [], "stop")
    assert parsed.ask(stream, **stop)[2:] == ([PARIS], "tool_calls")
    assert Scripted("hermes", said).ask(stream, tools=[], **stop)[0] == said.partition("\nor")[0]


def test_the_stop_string_that_matched_reaches_anthropics_reply():
    model, messages = Scripted("described", "One; two."), [{"role": "user", "content": "?"}]
    body = {"model": "model", "messages": messages, "max_tokens": 20, "stop_sequences": [".", ";"]}
    reply = json.loads(model.post(MESSAGES, body))
    assert (reply["stop_reason"], reply["stop_sequence"]) == ("stop_sequence", ";")


def test_a_begun_answer_goes_on_where_it_stands():
    def go_on(begun):
        messages = [{"role": "user", "content": "?"}, {"role": "assistant", "content": begun}]
        model = Scripted("hermes", "<think>a</think>b", reasoning_parser="auto")
        return model.ask(messages=messages, continue_final_message=True)[:2]

    assert go_on("The tag is") == ("<think>a</think>b", "")
    assert go_on("<think>The tag is") == ("b", "<think>a")


@both_ways
def test_a_constrained_answer_matches_whole(stream):
    model = Scripted("described", "3.5", '{"a": "<tool_call>{\\"name\\": \\"time\\"} ."}')
    stops = {
        "stop": ["."],
        "stop_token_ids": model.pretrained.encode(".", add_special_tokens=False),
    }
    assert model.ask(stream, tools=[], guided_choice=["3.5", "4.5"], **stops)[::3] == (
        "3.5",
        "stop",
    )
    assert model.record.ignored == ["stop", "stop_token_ids"]
    said = model.answers[0]
    assert model.ask(stream, response_format={"type": "json_object"}, **stops)[::2] == (said, [])


@pytest.mark.parametrize(
    ("make", "choice"),
    [(sentencepiece_like, " yes"), (sentencepiece_like, "[GO]"), (cohere_like, "সম\u09df নেই")],
)
def test_a_choice_comes_back_as_it_was_sent(make, choice):
    assert Scripted(make()).ask(tools=[], guided_choice=[choice]) == (choice, "", [], "stop")


@both_ways
@pytest.mark.parametrize("dialect", ["hermes", "qwen_xml"])
def test_a_set_has_each_item_once(dialect, stream):
    schema, repeating = SCHEMAS["pydantic set"], {"x": ["a", "b", "a"]}
    call = BY_NAME[dialect].write([{"function": {"name": "weather", "arguments": repeating}}])
    model = Scripted(dialect, json.dumps(repeating), call)
    assert model.ask(stream, **as_format(schema))[0] == '{"x": ["a", "b"]}'
    [made] = model.ask(stream, tools=[strict(function(schema))])[2]
    assert made["arguments"] == '{"x": ["a", "b"]}'


@pytest.mark.parametrize("dialect", ["hermes", "qwen_xml"])
@pytest.mark.parametrize(
    ("part", "keyword"),
    [
        ({"type": "array", "contains": {}}, "contains"),
        ({"oneOf": [{"type": "integer"}, {"type": "number"}]}, "oneOf"),
        ({"type": "array", "items": {"type": "string", "pattern": "a{2,1}"}}, "pattern"),
        ({"type": "array", "items": {"$ref": "#/nowhere"}}, "$ref"),
        ({"type": "object", "properties": {"a": {}, "b": {}}, "minProperties": 1}, "minProperties"),
        ({"type": "str"}, "type"),
        ({"type": "array", "items": {"type": ["int", "null"]}}, "type"),
        ({"type": "integer", "minimum": "3"}, "minimum"),
        ({"type": "integer", "minimum": 5, "maximum": 1}, "minimum"),
        ({"type": "integer", "exclusiveMinimum": 1, "exclusiveMaximum": 2}, "exclusiveMinimum"),
        ({"type": "number", "minimum": 1, "maximum": 2, "multipleOf": 5}, "minimum"),
        ({"type": "array", "minItems": 5, "maxItems": 1}, "minItems"),
        ({"type": "array", "items": "string"}, "items"),
        ({"type": "array", "prefixItems": ["string"]}, "prefixItems"),
        ({"type": "object", "properties": {"a": "string"}}, "properties"),
        ({"type": "object", "required": True}, "required"),
        ({"type": "object", "additionalProperties": "no"}, "additionalProperties"),
        ({"type": "array", "items": {"anyOf": ["string", "null"]}}, "anyOf"),
        ({"type": "array", "items": {"type": "string", "pattern": 5}}, "pattern"),
        ({"type": "number", "multipleOf": "2"}, "multipleOf"),
    ],
)
def test_a_refusal_names_the_tool_the_property_and_the_keyword(dialect, part, keyword):
    says = re.escape(f"{keyword!r} in the property 'days")
    sound = {"type": "integer", "minimum": 1, "maximum": 1, "enum": [1]}
    schema = {"type": "object", "properties": {"a": sound, "days": part}, "required": ["days"]}
    with pytest.raises(RequestError, match=f"'tools': in the tool 'weather', {says}"):
        Scripted(dialect).ask(tools=[TIME, function(schema)], tool_choice="required")
    with pytest.raises(RequestError, match=f"'response_format': {says}"):
        Scripted(dialect).ask(**as_format(schema))


@pytest.mark.parametrize(
    ("part", "keyword"),
    [
        ({"type": "string", "minLength": 5, "maxLength": 1}, "minLength"),
        ({"type": "string", "pattern": "^a$", "minLength": 3}, "pattern"),
        ({"type": "integer", "enum": ["1"]}, "enum"),
    ],
)
def test_a_text_that_cannot_be_is_named_at_any_depth(part, keyword):
    for name in "ba":
        part = {"type": "object", "properties": {name: part}, "required": [name]}
    with pytest.raises(RequestError, match=rf"'{keyword}' in the property 'a.b' .* beside it\.$"):
        Scripted("hermes").ask(**as_format(part))


def test_required_may_be_null():
    parameters = WEATHER["function"]["parameters"] | {"required": None}
    model = Scripted("command_r", written("command_r", "weather"))
    assert model.ask(tools=[function(parameters)], tool_choice=NAMED)[2] == [PARIS]


def in_xml(text):
    tag = f"<parameter=x>\n{text}\n</parameter>"
    return f"<tool_call>\n<function=weather>\n{tag}\n</function>\n</tool_call>"


@pytest.mark.parametrize(
    "fields", [{}, {"tool_choice": NAMED, "stream": True}], ids=["free", "held"]
)
@pytest.mark.parametrize(
    ("schema", "text", "value"),
    [
        ({"type": "string"}, "5", "5"),
        ({"type": "string"}, '\n a "b" <c>\n', '\n a "b" <c>\n'),
        ({"type": "string"}, "", ""),
        ({"type": "integer"}, "5", 5),
        ({"type": "boolean"}, "true", True),
        ({"type": ["string", "null"]}, "null", None),
        ({"type": ["string", "null"]}, "true", "true"),
        ({"type": "array", "items": {"type": "string"}}, '["a"]', ["a"]),
        ({}, '{"a": 1}', {"a": 1}),
        ({}, "[a](b)", "[a](b)"),
        ("pydantic date", "2024-02-29", "2024-02-29"),
        ("pydantic date", "null", None),
        ("pydantic text or number", "7", 7),
        ("pydantic text or number", "3", "3"),
        ("pydantic text or list", "[true]", [True]),
        ("pydantic look-alikes", "1", "1"),
        ("pydantic look-alikes", "2", 2),
        ("zod 4.1 email", "a.b@c.org", "a.b@c.org"),
        ("zod 4.6 starts", "a.bcz", "a.bcz"),
        ("zod 4.6 tree", '{"name": "a", "kids": []}', {"name": "a", "kids": []}),
    ],
)
def test_an_argument_in_xml_is_typed_by_its_schema(schema, text, value, fields):
    parameters = SCHEMAS[schema] if isinstance(schema, str) else {"properties": {"x": schema}}
    [call] = Scripted("qwen_xml", in_xml(text)).ask(tools=[function(parameters)], **fields)[2]
    assert call["arguments"] == json.dumps({"x": value})


@pytest.mark.parametrize(("text", "value"), [("True", True), ("perhaps", "perhaps")])
def test_a_free_argument_in_xml_is_never_lost(text, value):
    tools = [tool("weather", x={"type": "boolean"})]
    [call] = Scripted("qwen_xml", in_xml(text)).ask(tools=tools)[2]
    assert json.loads(call["arguments"]) == {"x": value}


@pytest.mark.parametrize("name", [name for name in SCHEMAS if not re.search("emoji|mult", name)])
def test_random_calls_in_xml_fit_their_schema(name):
    model, fields = Scripted("qwen_xml"), {"tool_choice": NAMED, "reasoning_effort": "none"}
    for stream in (False, True):
        [call] = model.ask(stream, tools=[function(SCHEMAS[name])], **fields)[2]
        jsonschema.validate(json.loads(call["arguments"]), SCHEMAS[name])


def test_qwens_own_template_shows_a_call_as_it_is_read():
    path = Path(__file__).parents[3] / "shared/data/chat-templates/qwen3.6.jinja"
    if not path.exists():
        pytest.skip("Qwen3.6's chat template is not here")
    arguments = {"city": "a\nb", "days": [1], "hot": True}
    tools = [
        tool("weather", city={"type": "string"}, days={"type": "array"}, hot={"type": "boolean"})
    ]
    calls = [{"function": {"name": "weather", "arguments": arguments}}] * 2
    turns = [{"role": "user", "content": "?"}, {"role": "assistant", "tool_calls": calls}]
    pretrained = with_template(path.read_text())
    shown = pretrained.apply_chat_template(turns, tools=tools, tokenize=False)
    said = "Hm." + shown.rpartition("<think>\n")[2].partition("<|im_end|>")[0]
    for choice in ("auto", "required"):
        model = Scripted(pretrained, said, reasoning_parser="auto")
        text, thought, made, _ = model.ask(True, tools=tools, tool_choice=choice)
        assert (text, thought) == ("", "Hm.\n")
        assert [json.loads(call["arguments"]) for call in made] == [arguments] * 2


UNMARKED = TEMPLATES["llama"].replace("<|python_tag|>", "")


@pytest.mark.parametrize(
    ("template", "parser", "outcome"),
    [
        (TEMPLATES["qwen_xml"], "qwen3_coder", BY_NAME["qwen_xml"]),
        (TEMPLATES["qwen_xml"], "hermes", "writes calls as qwen3_coder does"),
        (TEMPLATES["command_r"], "hermes", "writes calls as command_r does"),
        (TEMPLATES["described"], "hermes", DESCRIBED),
        (TEMPLATES["described"], "mistral", "the server describes them"),
        (TEMPLATES["mistral"] + "[ARGS]", "mistral", "the server describes them"),
        (UNMARKED, "auto", DESCRIBED),
        (UNMARKED, "llama3_json", BY_NAME["llama"]),
    ],
    ids=range(8),
)
def test_the_flag_chooses_the_dialect_or_stops_the_start(template, parser, outcome):
    if isinstance(outcome, str):
        with pytest.raises(StartupError, match=f"--tool_call_parser {parser} contra.*{outcome}"):
            Tokenizer(with_template(template), "off", parser)
    else:
        chat = Tokenizer(with_template(template), "off", parser).chat
        assert chat.choose(tools=True, documents=False).dialect is outcome


def test_unions_that_xml_would_spell_out_too_often_are_refused():
    parameters = {
        "$defs": {"many": {"anyOf": [{"const": number} for number in range(500)]}},
        "properties": {f"p{number}": {"$ref": "#/$defs/many"} for number in range(500)},
    }
    with pytest.raises(RequestError, match="unions are too large"):
        Scripted("qwen_xml").ask(tools=[function(parameters)], tool_choice=NAMED)
