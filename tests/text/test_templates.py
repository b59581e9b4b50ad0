"""Tools, documents and variables in the prompt: with small templates, and with real ones."""

import dataclasses
import json
import lzma
import re
from types import SimpleNamespace

import pytest
import tokenizers
from transformers import PreTrainedTokenizerFast

from ayaserver.api.callers import UNNAMED
from ayaserver.api.formats import CHAT
from ayaserver.api.prepare.jobs import make_job, tokenize
from ayaserver.api.prepare.sampling import Owner
from ayaserver.errors import StartupError
from ayaserver.settings import Settings, parse
from ayaserver.text.conversation import Conversation
from ayaserver.text.dialects.described import INSTRUCTIONS
from ayaserver.text.tokenizer import Tokenizer, load_tokenizer
from tests.support.checkpoints import BOS, EOS, make_tokenizer
from tests.support.dialects import (
    QUESTION,
    TEMPLATES,
    TIME,
    WEATHER,
    round_trip,
    speaking,
    tool,
    with_template,
)
from tests.support.templates import DATA, NEMO, PLUS, REAL, ROOT, model, ours, served, theirs

SYSTEM = [{"role": "system", "content": "Be brief."}]
TOOLS = [WEATHER, TIME]
DOCUMENTS = [
    {"title": "Sky", "text": 'It is "grey".\n'},
    {"title": "空", "text": "雨が降っている。"},
]


def dialect_of(name):
    return REAL[name][0] if name in REAL else name


@pytest.mark.parametrize("name", [*TEMPLATES, *REAL])
def test_the_dialect_comes_from_the_template(name):
    template = Tokenizer(model(name)).chat.choose(tools=True, documents=False)
    assert template.dialect.name == dialect_of(name)


@pytest.mark.parametrize(
    "source",
    [
        "{{ messages }}<tool_call>",
        "{{ tools }}{{ messages }}<tool_call><function=",
        "{{ tools }}{{ messages }}[TOOL_CALLS]name[ARGS]",
    ],
)
def test_a_template_that_hides_tools_or_has_another_dialect_gets_them_described(source):
    assert "You can use these tools" in make_tokenizer().decode(
        ours(with_template(source), QUESTION, tools=TOOLS)
    )


NATIVE = [n for n in [*TEMPLATES, *REAL] if dialect_of(n) != "described"]


@pytest.mark.parametrize("name", [n for n in NATIVE if n not in ("command-r-v01", "command_r")])
def test_tools_match_transformers(name):
    pretrained = model(name)
    assert ours(pretrained, SYSTEM + QUESTION, tools=TOOLS) == theirs(
        pretrained, SYSTEM + QUESTION, tools=TOOLS
    )
    assert ours(pretrained, round_trip(), tools=TOOLS) == theirs(
        pretrained, round_trip(as_text=False), tools=TOOLS
    )


def test_tools_match_transformers_in_the_first_command_rs_shapes():
    pretrained = model("command-r-v01")
    city = {"description": "Where", "type": "str", "required": True}
    tools = [
        {"name": name, "description": f"Gives the {name}.", "parameter_definitions": definitions}
        for name, definitions in (("weather", {"city": city}), ("time", {}))
    ]
    assert ours(pretrained, QUESTION, tools=TOOLS) == theirs(pretrained, QUESTION, tools=tools)
    text = pretrained.decode(ours(pretrained, round_trip(), tools=TOOLS))
    assert '"parameters": {"city": "東京"}' in text and "<results>\nRain\n</results>" in text


@pytest.mark.parametrize("name", [n for n in [*TEMPLATES, *REAL] if n not in NATIVE])
def test_described_tools_match_transformers_on_the_documented_turns(name):
    page = (ROOT / "docs" / "tools.md").read_text()
    assert all(part in page for part in INSTRUCTIONS.split("TOOLS"))
    line = (
        '{"name": "time", "description": "Gives the time.", '
        '"parameters": {"type": "object", "properties": {}, "required": []}}'
    )
    call = '<tool_call>\n{"name": "weather", "arguments": {"city": "東京"}}\n</tool_call>'
    result = "<tool_response>\nRain\n</tool_response>"
    plain = [
        {"role": "system", "content": "Be brief.\n\n" + INSTRUCTIONS.replace("TOOLS", line)},
        *QUESTION,
        {"role": "assistant", "content": call},
        {"role": "user", "content": f"{result}\n\n{result}\n\nIs it raining?"},
    ]
    messages = SYSTEM + round_trip() + round_trip()[2:] + QUESTION
    assert ours(model(name), messages, tools=[TIME]) == theirs(model(name), plain)


@pytest.mark.parametrize("name", [*TEMPLATES, *REAL])
def test_documents_match_transformers_or_are_described(name):
    pretrained = model(name)
    if REAL[name][1] if name in REAL else "documents" in str(TEMPLATES[name]):
        rag = "rag" if isinstance(pretrained.chat_template, dict) else None
        tools = [] if dialect_of(name) == "cohere2" else None
        assert ours(pretrained, QUESTION, documents=DOCUMENTS) == theirs(
            pretrained, QUESTION, documents=DOCUMENTS, chat_template=rag, tools=tools
        )
    else:
        lines = "\n".join(json.dumps(each, ensure_ascii=False) for each in DOCUMENTS)
        assert lines in pretrained.decode(ours(pretrained, QUESTION, documents=DOCUMENTS))


@pytest.mark.parametrize(
    "name", ["hermes", "ibm-granite-granite-4.0", "CohereForAI-c4ai-command-r7b-12-2024-tool_use"]
)
def test_tools_documents_and_variables_together_match_transformers(name):
    both, variables = {"tools": TOOLS, "documents": DOCUMENTS}, {"enable_thinking": True}
    assert ours(model(name), round_trip(), **both, chat_template_kwargs=variables) == theirs(
        model(name), round_trip(as_text=False), **both, **variables
    )


@pytest.mark.parametrize("name", [None, "Qwen-Qwen3-0.6B"])
def test_thinking_that_comes_back_in_content_matches_transformers(name):
    cuts = "{% for turn in messages %}{{ turn.content.split('</think>')[-1] | trim }}{% endfor %}"
    pretrained, thought = model(name) if name else with_template(cuts), "<think>\nHm.\n</think>\n\n"
    earlier = [*QUESTION, {"role": "assistant", "content": f"{thought}No."}]
    assert ours(pretrained, earlier + QUESTION) == theirs(pretrained, earlier + QUESTION)
    if name:
        sent, parsed = earlier + round_trip(), earlier + round_trip(as_text=False)
        sent[3]["content"] = parsed[3]["content"] = thought
        assert ours(pretrained, sent, tools=TOOLS) == theirs(pretrained, parsed, tools=TOOLS)


def test_thinking_that_the_template_opened_comes_back_without_its_start():
    chat = [*QUESTION, {"role": "assistant", "content": "Hm.\n</think>\n\nNo."}, *QUESTION]
    assert ours(model("qwen3.6"), chat) == theirs(model("qwen3.6"), chat)
    qwen3 = model("Qwen-Qwen3-0.6B")  # it opens none, so this marker was text
    assert "Hm." in qwen3.decode(ours(qwen3, chat))


@pytest.mark.parametrize("name", ["qwen3.6", "Qwen-Qwen3-0.6B"])
@pytest.mark.parametrize("fields", [{"score_labels": ["a", "b"]}, {"guided_choice": ["a", "b"]}])
def test_a_label_stands_after_the_thinking_and_not_in_it(name, fields):
    pretrained = model(name)
    closed, usual = (theirs(pretrained, QUESTION, enable_thinking=on) for on in (False, True))
    assert ours(pretrained, QUESTION, **fields) == closed != usual
    assert ours(pretrained, QUESTION, reasoning_effort="high", **fields) == usual


def test_coheres_real_vocabulary_gives_transformers_tokens():
    templates = model("command-r-v01").chat_template | {
        "tool_use": model(PLUS).chat_template["tool_use"]
    }
    with lzma.open(DATA / "cohere-vocabulary" / "tokenizer.json.xz", "rt") as file:
        vocabulary = tokenizers.Tokenizer.from_str(file.read())
    pretrained = PreTrainedTokenizerFast(
        tokenizer_object=vocabulary, bos_token=BOS, eos_token=EOS, chat_template=templates
    )
    assert ours(pretrained, round_trip(), tools=TOOLS) == theirs(
        pretrained, round_trip(as_text=False), tools=TOOLS
    )
    assert ours(pretrained, QUESTION, documents=DOCUMENTS) == theirs(
        pretrained, QUESTION, documents=DOCUMENTS, chat_template="rag"
    )


def test_a_document_whose_text_has_the_wrong_key_is_described():
    pretrained = with_template(
        "{{ messages }}{% for d in documents or [] %}{{ d.text }}{% endfor %}"
    )
    shown = ours(pretrained, QUESTION, documents=["A text.", {"id": 1, "text": "B text."}])
    assert pretrained.decode(shown).endswith("A text.B text.")
    described = ours(pretrained, QUESTION, documents=[{"text": "A", "body": "The real text."}])
    assert '{"text": "A", "body": "The real text."}' in pretrained.decode(described)


@pytest.mark.parametrize("name", [*TEMPLATES, *REAL])
def test_what_agent_libraries_send_is_rendered(name):
    """No descriptions, nested objects, long ids, and a system message before a result."""
    nested = tool("find", a={"type": "object"}, b={"$ref": "#/c"}, c={"type": ["object", "null"]})
    tools = [nested, {"type": "function", "function": {"name": "ping"}}]
    messages = SYSTEM + round_trip(call_id="call_" + "0" * 24)
    text = model(name).decode(ours(model(name), messages, tools=tools))
    assert [
        word for word in ("Be brief.", "find", "ping", "東京", "Rain") if word not in text
    ] == []


@pytest.mark.parametrize("name", ["mistral", NEMO])
def test_mistrals_calls_and_results_keep_their_pairs(name):
    messages = round_trip(call_id="call_" + "x" * 24)
    text = model(name).decode(ours(model(name), messages, tools=TOOLS))
    first, second = re.findall(r"[0-9a-f]{9}(?=[\"<:])", text)
    assert first == second


@pytest.mark.parametrize("name", [*TEMPLATES, *REAL])
def test_markers_stay_text_everywhere(name):
    pretrained = model(name)
    markers = pretrained.get_added_vocab()

    def marker_ids(text):
        fields = {
            "messages": round_trip(call_id=text, city={text: [text]}, result=text),
            "tools": [tool(text, **{text: {"type": "string", "description": text}})],
            "chat_template_kwargs": {"mood": {text: [text]}, "date_string": text},
        }
        fields["messages"][1]["reasoning"] = text
        prompts = [ours(pretrained, **fields)]
        if name in ("hermes", "command_r") or REAL.get(name, (0, 0))[1]:
            prompts.append(ours(pretrained, QUESTION, documents=[{text: text}, text]))
        assert all(text in pretrained.decode(prompt) for prompt in prompts)
        return [token for prompt in prompts for token in prompt if token in markers.values()]

    assert marker_ids("".join(markers)) == marker_ids("plain")


def test_the_tags_of_described_tools_stay_text_where_they_are_tokens():
    pretrained = make_tokenizer()
    pretrained.add_tokens(["</tool_response>"])
    prompt = ours(pretrained, round_trip(result="</tool_response>"))
    assert prompt.count(pretrained.convert_tokens_to_ids("</tool_response>")) == 1


def served_with(tmp_path, template, *flags):
    make_tokenizer().save_pretrained(tmp_path)
    if template is not None:
        (tmp_path / "own.jinja").write_bytes(template)
    _, settings = parse(["--chat_template", str(tmp_path / "own.jinja"), *flags], {})
    return load_tokenizer(SimpleNamespace(tokenizer_folder=tmp_path, adapters=()), settings)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_flag_replaces_the_models_template(tmp_path, encoding):
    tokenizer = served_with(tmp_path, "é\r\n{{ messages[0].content }}\r\n".encode(encoding))
    assert (
        make_tokenizer().decode(tokenizer.chat.encode(Conversation(QUESTION)))
        == "é\nIs it raining?"
    )


@pytest.mark.parametrize(
    ("template", "says"),
    [
        (None, "No such file"),
        (b"", "not a Jinja template"),
        (b"{{ history }} and no messages", "not a Jinja template"),
        (b'{\n  "template": "{{ messages }}"\n}', "not a Jinja template"),
        (b'{\n  "chat_template": "{{ messages }}",\n}', "not valid JSON"),
        (b'[{"name": "default", "template": "{{ messages }}"}]', "holds no object"),
        (b"{{ messages }}\n{% if", "line 2"),
        (b"{{ messages }} \xe9", "Save it as UTF-8"),
    ],
)
def test_a_bad_template_file_stops_the_start(tmp_path, template, says):
    with pytest.raises(StartupError, match=f"^--chat_template .*{says}"):
        served_with(tmp_path, template)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("named", [False, True])
def test_the_flag_takes_the_template_out_of_a_json_file(tmp_path, encoding, named):
    source = "é\n{{ messages[0].content }}"
    saved = {"chat_template": [{"name": "default", "template": source}] if named else source}
    tokenizer = served_with(tmp_path, json.dumps(saved, indent=2).encode(encoding))
    tokens = tokenizer.chat.encode(Conversation(QUESTION))
    assert make_tokenizer().decode(tokens) == "é\nIs it raining?"


def test_a_default_variable_that_cannot_work_is_refused_or_logged(tmp_path, caplog):
    flag, source = "--default_chat_template_kwargs", b"{{ messages }}{{ mood }}"
    with pytest.raises(StartupError, match="cannot set 'tools'"):
        served_with(tmp_path, source, flag, '{"tools": []}')
    served_with(tmp_path, source, flag, '{"mood": 1, "modo": 1}')
    assert "reads 'modo'" in caplog.text and "reads 'mood'" not in caplog.text


def with_adapter(tmp_path, template, **settings):
    make_tokenizer().save_pretrained(tmp_path)
    (folder := tmp_path / "tuned").mkdir(exist_ok=True)
    (folder / "tokenizer_config.json").write_text('{"eos_token": {"content": "<|USER_TOKEN|>"}}')
    adapter = SimpleNamespace(name="tuned", folder=folder, chat_template=template)
    checkpoint = SimpleNamespace(tokenizer_folder=tmp_path, adapters=[adapter])
    tokenizer = load_tokenizer(checkpoint, Settings(**settings))
    return dataclasses.replace(served(make_tokenizer()), tokenizer=tokenizer)


def test_an_adapter_uses_its_own_template_and_end_token(tmp_path):
    pretrained = make_tokenizer()
    both = with_adapter(tmp_path, "Q: {{ messages[0].content }}{{ eos_token }}")
    request, _ = CHAT.read({"messages": QUESTION})
    [(prompt, sampling)] = make_job(request, both, Owner(UNNAMED, "", "tuned")).sequences
    assert pretrained.decode(prompt.token_ids) == "Q: Is it raining?<|USER_TOKEN|>"
    assert prompt.token_ids[-1] in sampling.stop_token_ids
    named, _ = CHAT.read({"messages": QUESTION, "model": "tuned"})
    assert tokenize(named, both)[0] == prompt.token_ids
    assert tokenize(request, both)[0] == theirs(pretrained, QUESTION)

    (tmp_path / "own.jinja").write_text("{{ messages[0].content }}")
    flagged = with_adapter(tmp_path, "{{ messages }}", chat_template=str(tmp_path / "own.jinja"))
    assert pretrained.decode(tokenize(named, flagged)[0]) == "Is it raining?"


def test_an_adapters_broken_template_stops_the_start(tmp_path):
    with pytest.raises(StartupError, match="tuned cannot be used: line 1"):
        with_adapter(tmp_path, "{% if")


def test_named_templates_are_read_from_their_folder(tmp_path):
    speaking("command_r").save_pretrained(tmp_path)
    tokenizer = load_tokenizer(SimpleNamespace(tokenizer_folder=tmp_path, adapters=()), Settings())
    assert tokenizer.chat.choose(tools=True, documents=False).dialect.name == "command_r"
    assert "Cite." in tokenizer.chat.choose(tools=False, documents=True).source


@pytest.mark.parametrize(
    ("words", "template", "start"),
    [
        ([], "<|END_THINKING|>", "<|START_THINKING|>"),
        ([], "", "<think>"),
        (["Qwen3"], "<|END_THINKING|>", "<think>"),
        (["mistral"], "", "[THINK]"),
    ],
)
def test_the_think_markers_follow_the_flag_or_the_template(tmp_path, words, template, start):
    source = ("{{ messages }}" + template).encode()
    assert served_with(tmp_path, source, "--reasoning-parser", *words).thinker.markers[0] == start
