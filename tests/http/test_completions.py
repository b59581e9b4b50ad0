from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.checkpoints import make_tokenizer, reference_logprobs

TOKENIZER = make_tokenizer()
A, B = TOKENIZER.convert_tokens_to_ids(["a", "b"])
EOS = TOKENIZER.eos_token_id
SEEDED = {"prompt": "Hello", "seed": 7, "max_tokens": 24, "ignore_eos": True}
# Equal biases leave these tokens, in the model's own order of preference.
LETTERS = {"logit_bias": dict.fromkeys(range(A, A + 26), 100)}


def text(api, **fields):
    return api.choice(**fields)["text"]


def test_the_reply_has_openais_shape(api):
    reply = api.whole(prompt="Hi", max_tokens=3, logit_bias={A: 100})
    assert (reply["object"], reply["model"]) == ("text_completion", "tiny")
    assert reply["choices"] == [
        {"index": 0, "text": "aaa", "logprobs": None, "finish_reason": "length"}
    ]
    assert reply["usage"] == {
        "prompt_tokens": 3,
        "completion_tokens": 3,
        "total_tokens": 6,
        "prompt_tokens_details": {"cached_tokens": 0},
        "completion_tokens_details": {"reasoning_tokens": 0},
    }


@pytest.mark.parametrize(
    ("prompt", "tokens"), [("Hi", 3), ("<BOS_TOKEN>Hi", 3), ("", 1), ([A, B], 2), ([1, 1, 299], 3)]
)
def test_bos_is_added_once_to_text_and_never_to_ids(api, prompt, tokens):
    assert api.whole(prompt=prompt, max_tokens=1)["usage"]["prompt_tokens"] == tokens


def test_lists_of_prompts_and_n_answer_in_order(api):
    prompts = ["One", TOKENIZER.encode("Two")]
    reply = api.whole(**SEEDED | {"prompt": prompts, "n": 3})
    texts = [choice["text"] for choice in reply["choices"]]
    assert [choice["index"] for choice in reply["choices"]] == list(range(6))
    assert len(set(texts)) == 6
    assert texts[::3] == [text(api, **SEEDED | {"prompt": prompt}) for prompt in ("One", "Two")]
    assert (reply["usage"]["prompt_tokens"], reply["usage"]["completion_tokens"]) == (8, 6 * 24)


def test_a_seed_gives_the_same_text_among_good_and_bad_neighbours(api):
    alone = text(api, **SEEDED)
    neighbours = [
        {"prompt": "Other " * 20, "top_p": 0.5},
        {"prompt": [999]},
        {"prompt": ".", "temperature": 0},
    ]
    with ThreadPoolExecutor(8) as pool:
        replies = list(pool.map(lambda fields: api.post(**fields), [SEEDED, *neighbours] * 2))
    assert [reply.status_code for reply in replies] == [200, 200, 400, 200] * 2
    assert [reply.json()["choices"][0]["text"] for reply in replies[::4]] == [alone] * 2
    assert text(api, **SEEDED | {"seed": 8}) != alone


@pytest.mark.parametrize(
    "narrow", [{"top_k": 1}, {"top_p": 1e-6}, {"top_p": 0}, {"min_p": 1}, {"temperature": 1e-9}]
)
def test_the_narrowest_sampling_is_greedy(api, narrow):
    assert text(api, **SEEDED | narrow) == text(api, **SEEDED, temperature=0) != text(api, **SEEDED)


@pytest.mark.parametrize(
    "penalty", [{"presence_penalty": 2}, {"frequency_penalty": 2}, {"repetition_penalty": 5}]
)
def test_penalties_reduce_repetition(api, penalty):
    def distinct(**fields):
        choice = api.choice(**SEEDED | {"max_tokens": 60}, temperature=0, logprobs=0, **fields)
        return len(set(choice["logprobs"]["tokens"]))

    assert distinct(**penalty) > distinct()


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"logit_bias": {EOS: 100}}, ("", "stop", 1)),
        ({"logit_bias": {EOS: 100}, "max_tokens": 1}, ("", "stop", 1)),
        ({"logit_bias": {EOS: 100}, "ignore_eos": True}, ("", "length", 6)),
        ({"logit_bias": {EOS: 100, A: 50}, "min_tokens": 3}, ("aaa", "stop", 4)),
        ({"logit_bias": {1: 100}, "skip_special_tokens": False}, ("<BOS_TOKEN>" * 6, "length", 6)),
        ({"logit_bias": {299: 100}}, ("", "length", 6)),
        ({"stop_token_ids": [A], "ignore_eos": True}, ("", "stop", 1)),
        ({"stop": "aaa"}, ("", "stop", 3)),
        ({"stop": "aaa", "include_stop_str_in_output": True}, ("aaa", "stop", 3)),
        ({"stop": "a", "min_tokens": 2}, ("aa", "stop", 3)),
        ({"stop": ["aab", "b"]}, ("aaaaaa", "length", 6)),
        ({"max_tokens": 0}, ("", "length", 0)),
    ],
    ids=str,
)
def test_how_an_answer_ends(api, fields, expected):
    fields = {"prompt": ".", "max_tokens": 6, "logit_bias": {A: 100}} | fields
    reply = api.whole(**fields)
    [choice] = reply["choices"]
    assert (
        choice["text"],
        choice["finish_reason"],
        reply["usage"]["completion_tokens"],
    ) == expected

    *events, last = api.events(**fields, stream_options={"include_usage": True})
    parts = [event["choices"][0] for event in events]
    streamed = "".join(part["text"] for part in parts)
    assert (streamed, parts[-1]["finish_reason"], last["usage"]["completion_tokens"]) == expected
    assert not any(part["finish_reason"] for part in parts[:-1])


def test_a_stop_string_cuts_the_text_where_it_first_occurs(api):
    full = text(api, **SEEDED | LETTERS)
    stop = full[10:13]
    assert text(api, **SEEDED | LETTERS, stop=["?", stop]) == full[: full.index(stop)]


def test_streamed_equals_whole_with_split_and_broken_characters(api):
    fields = SEEDED | {"prompt": ["語", "é"], "n": 2, "max_tokens": 60, "echo": True, "logprobs": 1}
    events = [event["choices"][0] for event in api.events(**fields)]
    for choice in api.whole(**fields)["choices"]:
        parts = [part for part in events if part["index"] == choice["index"]]
        assert "\ufffd" in choice["text"]
        assert "".join(part["text"] for part in parts) == choice["text"]
        for key in ("tokens", "text_offset"):
            assert [x for part in parts for x in part["logprobs"][key]] == choice["logprobs"][key]


def test_usage_in_a_stream(api):
    assert not any("usage" in event for event in api.events(**SEEDED))
    options = {"include_usage": True, "continuous_usage_stats": True}
    events = api.events(**SEEDED, stream_options=options)
    counts = [event["usage"]["completion_tokens"] for event in events]
    assert counts == sorted(counts) and counts[0] >= 1 and counts[-1] == 24
    assert events[-1]["choices"] == []


def test_echo_without_an_answer_scores_the_prompt(api, api_checkpoint):
    token_ids = TOKENIZER.encode("Hi you")
    choice = api.choice(prompt="Hi you", max_tokens=0, echo=True, logprobs=2)
    logprobs, expected = choice["logprobs"], reference_logprobs(api_checkpoint, token_ids)
    assert choice["text"] == "Hi you"
    assert logprobs["tokens"] == ["<BOS_TOKEN>", *"Hi you"]
    assert logprobs["text_offset"] == [0, 0, 1, 2, 3, 4, 5]
    assert logprobs["token_logprobs"][0] is logprobs["top_logprobs"][0] is None
    assert logprobs["token_logprobs"][1:] == pytest.approx(
        expected[range(6), token_ids[1:]].tolist(), abs=1e-3
    )
    best = [value for top in logprobs["top_logprobs"][1:] for value in list(top.values())[:2]]
    assert best == pytest.approx(expected[:6].topk(2).values.flatten().tolist(), abs=1e-3)


def test_scoring_as_lm_evaluation_harness_does(api, api_checkpoint):
    """It drops the last entry, and calls a token greedy only if it equals the best exactly."""
    context = TOKENIZER.encode("Score this long prompt. " * 8)
    best = int(reference_logprobs(api_checkpoint, context)[-1].argmax())
    fields = {"max_tokens": 1, "echo": True, "logprobs": 1, "temperature": 0, "seed": 1234}
    for _ in range(2):  # the second time, the prompts are in the prefix cache
        choices = api.whole(prompt=[[*context, best], [*context, best ^ 1]], **fields)["choices"]
        for choice, greedy in zip(choices, (True, False), strict=True):
            chosen, tops = (choice["logprobs"][key] for key in ("token_logprobs", "top_logprobs"))
            assert len(chosen) == len(tops) == len(context) + 2
            assert (chosen[-2] == max(tops[-2].values())) is greedy


def test_logprobs_come_before_temperature_and_bias(api, api_checkpoint):
    choice = api.choice(prompt="Hi", max_tokens=3, logit_bias={A: 100}, temperature=0.5, logprobs=0)
    expected = reference_logprobs(api_checkpoint, TOKENIZER.encode("Hiaa"))[2:, A]
    assert choice["logprobs"]["token_logprobs"] == pytest.approx(expected.tolist(), abs=1e-3)


def test_a_long_prompt_is_refused_with_both_counts_or_truncated_on_request(api):
    refusal = api.post(prompt="a" * 9000, max_tokens=1)
    assert refusal.status_code == 400
    assert "8192" in refusal.text and "9001" in refusal.text
    fields = {"prompt": "a" * 9000 + "end", "max_tokens": 0, "echo": True}
    assert text(api, **fields, truncate_prompt_tokens=4) == "<BOS_TOKEN>end"
