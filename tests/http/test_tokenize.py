import pytest
from transformers import AutoTokenizer

pytestmark = pytest.mark.only_on("torch")  # no backend takes part

HELLO = [{"role": "user", "content": "Grüße"}]
OFFSETS = {"prompt": "x世🐊y", "return_offsets": True}
TOOLS = [{"type": "function", "function": {"name": "now", "parameters": {"type": "object"}}}]


@pytest.mark.parametrize("prefix", ["", "/openai", "/openai/v1"])
def test_a_text_goes_there_and_back(api, api_checkpoint, prefix):
    tokenizer, text = AutoTokenizer.from_pretrained(api_checkpoint), "Grüße, 世界" * 900
    reply = api.http.post(f"{prefix}/tokenize", json={"prompt": text, "return_token_strs": True})
    ids = tokenizer.encode(text)
    assert reply.json() == {
        "count": len(ids),
        "max_model_len": 8192,
        "tokens": ids,
        "token_strs": tokenizer.convert_ids_to_tokens(ids),
    }
    back = api.http.post(f"{prefix}/detokenize", json={"model": "tiny", "tokens": ids})
    assert back.json() == {"prompt": tokenizer.bos_token + text}


def test_offsets_are_in_whole_characters(api):
    reply = api.http.post("/tokenize", json=OFFSETS).json()
    assert reply["offsets"] == [[0, 0], [0, 1], *[[1, 2]] * 3, *[[2, 3]] * 4, [3, 4]]
    assert len(reply["tokens"]) == len(reply["offsets"])


@pytest.mark.parametrize(
    "more",
    [
        {},
        {"tools": TOOLS},
        {"add_generation_prompt": False},
        {"truncate_prompt_tokens": 9, "truncation_side": "right"},
    ],
)
def test_a_chat_counts_as_it_would_be_answered(api, more):
    body = {"messages": HELLO, "max_tokens": 1} | more
    count = api.http.post("/tokenize", json=body).json()["count"]
    assert count == api.whole(**body)["usage"]["prompt_tokens"]


@pytest.mark.parametrize(
    ("path", "body", "status", "param"),
    [
        ("/tokenize", {}, 400, "prompt"),
        ("/tokenize", {"prompt": "a", "model": "other"}, 404, "model"),
        ("/tokenize", {"prompt": "a" * 600_000}, 400, "prompt"),
        ("/tokenize", {"messages": HELLO, "return_offsets": True}, 400, "return_offsets"),
        ("/tokenize", OFFSETS | {"truncate_prompt_tokens": 1}, 400, "return_offsets"),
        ("/detokenize", {"tokens": [1], "skip_special_tokens": True}, 400, "skip_special_tokens"),
        ("/tokenize", {"messages": HELLO, "chat_template": "x"}, 400, "chat_template"),
        ("/detokenize", {"tokens": [-1]}, 400, "tokens"),
        ("/detokenize", {"tokens": [10**30]}, 400, "tokens"),
        ("/detokenize", {}, 400, "tokens"),
    ],
)
def test_refusals_name_the_field(api, path, body, status, param):
    reply = api.http.post(path, json=body)
    assert (reply.status_code, reply.json()["error"]["param"]) == (status, param)


def test_the_key_is_needed(api):
    reply = api.http.post("/tokenize", json={"prompt": "a"}, headers={"Authorization": "no"})
    assert reply.status_code == 401


def test_at_most_sixteen_ignored_fields_are_named(api):
    variables = {f"unread_{number}": 1 for number in range(40)}
    reply = api.http.post("/tokenize", json={"messages": HELLO, "chat_template_kwargs": variables})
    assert len(reply.headers["x-ignored-fields"].split(",")) == 16


def test_a_chat_names_no_more_of_its_unread_variables(api):
    variables = {f"unread_{number}": 1 for number in range(40)}
    body = {"messages": HELLO, "max_tokens": 1, "chat_template_kwargs": variables}
    reply = api.http.post("/v1/chat/completions", json={"model": "tiny", **body})
    assert len(reply.headers["x-ignored-fields"].split(",")) == 16
