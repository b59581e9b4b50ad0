import math

import pytest
import torch
from transformers import AutoModelForCausalLM

from tests.support.checkpoints import EOS

LABELS = [" yes", " yes, but", " no", "x", "y", "語"]
HELLO = [{"role": "user", "content": "Is it?"}]


@pytest.fixture(scope="module")
def reference(api_checkpoint):
    return AutoModelForCausalLM.from_pretrained(api_checkpoint)


def tokenize(api, **fields):
    return api.http.post("/tokenize", json=fields).json()["tokens"]


@pytest.mark.parametrize("asked", [{"prompt": "Label this. " * 12}, {"messages": HELLO}])
def test_scores_are_transformers(api, reference, asked):
    choice, prompt = api.choice(score_labels=LABELS, **asked), tokenize(api, **asked)
    expected = {}
    for text in LABELS:
        label = tokenize(api, prompt=text, add_special_tokens=False)
        with torch.no_grad():
            rows = reference(torch.tensor([prompt + label])).logits[0, len(prompt) - 1 : -1]
        expected[text] = rows.log_softmax(-1)[range(len(label)), label].sum().item()
    expected[" yes"] = math.log(math.exp(expected[" yes"]) - math.exp(expected[" yes, but"]))
    assert choice["label_logprobs"] == pytest.approx(expected, abs=1e-3)
    text = choice["message"]["content"] if "messages" in asked else choice["text"]
    assert (text, choice["finish_reason"]) == (max(expected, key=expected.get), "stop")

    [event] = api.events(score_labels=LABELS, **asked)
    assert event["choices"][0]["label_logprobs"] == pytest.approx(expected, abs=1e-3)


def test_256_labels_pass_a_queue_of_16_and_read_the_prefix_cache(api):
    prompt, labels = "Many. " * 22, [f"{number:02x}" for number in range(256)]
    one = api.choice(prompt=prompt, score_labels=["fe"])["label_logprobs"]
    reply = api.whole(prompt=prompt, score_labels=labels)
    scores = reply["choices"][0]["label_logprobs"]
    assert (list(scores), scores["fe"]) == (labels, pytest.approx(one["fe"], abs=1e-3))
    assert reply["usage"]["prompt_tokens_details"]["cached_tokens"] == 128
    api.wait_until_idle()


@pytest.mark.only_on("torch")
def test_a_marker_in_a_chats_label_is_text(api):
    scores = api.choice(messages=HELLO, score_labels=[EOS, "x"])["label_logprobs"]
    assert scores[EOS] < 5 * scores["x"]  # one token for each of its many characters


@pytest.mark.only_on("torch")
@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"score_labels": []}, "score_labels"),
        ({"score_labels": ["a", ""]}, "score_labels"),
        ({"score_labels": ["a"] * 257}, "score_labels"),
        ({"score_labels": ["a" * 2000] * 256}, "score_labels"),
        ({"score_labels": ["a" * 8192]}, "prompt"),
        ({"n": 2}, "n"),
        ({"echo": True}, "echo"),
        ({"logprobs": 0}, "logprobs"),
        ({"guided_choice": ["a"]}, "guided_choice"),
    ],
)
def test_what_cannot_be_scored_is_refused(api, fields, param):
    reply = api.post(**{"prompt": "Hi", "score_labels": ["a"]} | fields)
    assert (reply.status_code, reply.json()["error"]["param"]) == (400, param)


@pytest.mark.only_on("torch")
def test_a_bias_is_reported_to_have_no_effect(api):
    reply = api.post(prompt="Hi", score_labels=["a"], logit_bias={"5": 1})
    assert reply.headers["x-ignored-fields"] == "logit_bias"
