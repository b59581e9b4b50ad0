import json
from dataclasses import replace

import pytest

from ayaserver.api.openai.tokens import read_tokenize
from ayaserver.api.prepare.jobs import tokenize
from ayaserver.errors import RequestError
from ayaserver.text.conversation import Conversation
from ayaserver.text.decoding import Detokenizer
from tests.support.dialects import round_trip
from tests.support.jobs import job_for


def job(model, **fields):
    return job_for(model, fields)


def tokens(model, **fields):
    return job(model, **fields).sequences[0][0].token_ids


def chat(article, system="Sum up."):
    return [{"role": "system", "content": system}, {"role": "user", "content": article}]


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize(
    "article", ["abcdefg" * 30, "語aé" * 50, "ab" * 300_000], ids=["plain", "mixed", "huge"]
)
def test_a_chat_keeps_as_much_of_its_longest_message_as_fits(model, side, article):
    def whole(count):
        kept = article[:count] if side == "right" else article[-count:]
        return model.tokenizer.chat.encode(Conversation(chat(kept)))

    cut = {"truncate_prompt_tokens": -1, "max_tokens": 7, "truncation_side": side}
    most = max(count for count in range(1, 64) if len(whole(count)) <= 57)
    assert tokens(model, messages=chat(article), **cut) == whole(most)


def test_the_longest_message_is_the_one_with_most_tokens(model):
    cut = {"truncate_prompt_tokens": 50, "truncation_side": "right"}
    kept = tokens(model, messages=chat("x" * 20, system="語" * 15), **cut)
    text, _ = Detokenizer(model.tokenizer.vocabulary, False).decode(kept)
    assert "x" * 20 in text and 0 < text.count("語") < 15


def test_other_messages_are_never_cut(model):
    with pytest.raises(RequestError, match=r"messages\[1\]") as refusal:
        job(
            model,
            messages=chat("語" * 99, "b" * 60),
            truncate_prompt_tokens=60,
            truncation_side="left",
        )
    assert refusal.value.code == "context_length_exceeded"


@pytest.mark.parametrize("length", [100, 600_000])
def test_a_prompt_loses_the_side_that_is_named(model, length):
    text = "Start" + "x" * length + "End"
    encode, cut = model.tokenizer.encode, {"prompt": text, "truncate_prompt_tokens": 6}
    assert tokens(model, truncation_side="right", **cut) == encode("Start")
    assert tokens(model, truncation_side="left", **cut) == encode("xxEnd")
    assert tokens(model, **cut) == encode("xxEnd")
    assert tokens(model, add_special_tokens=False, **cut) == encode("xxxEnd", False)
    assert job(model, **cut).truncated_tokens == len(text) + 1 - 6


def said(*turns):
    roles = {"S": "system", "U": "user", "A": "assistant"}
    return [{"role": roles[text[0]], "content": text} for text in turns]


@pytest.mark.parametrize("side", [None, "left", "right"])
def test_old_turns_go_whole_and_the_instruction_stays(model, side):
    old = [f"{role}{number}" for number in range(9) for role in "UA"]
    whole, kept = said("S!", *old, "U?"), tokens(model, messages=said("S!", *old[-4:], "U?"))
    for spare in (0, 9):
        cut = {"truncate_prompt_tokens": len(kept) + spare, "truncation_side": side}
        made = job(model, messages=whole, **cut)
        assert made.sequences[0][0].token_ids == kept
        assert made.truncated_tokens == len(model.tokenizer.chat.encode(Conversation(whole))) - len(
            kept
        )


@pytest.mark.parametrize("side", [None, "left", "right"])
def test_old_turns_go_before_a_long_instruction_is_cut(model, side):
    kept = tokens(model, messages=said("S" * 40, "U?"))
    cut = {"truncate_prompt_tokens": len(kept), "truncation_side": side}
    assert tokens(model, messages=said("S" * 40, "U0", "A0", "U?"), **cut) == kept


def test_old_calls_go_with_their_results(model):
    first, second = round_trip(result="Old"), round_trip(call_id="other", result="New")
    roomy = replace(model, max_model_len=4096)
    kept = tokens(roomy, messages=second)
    assert tokens(roomy, messages=first + second[1:], truncate_prompt_tokens=len(kept)) == kept


@pytest.mark.parametrize("length", [100, 600_000])
def test_without_a_side_a_message_keeps_both_ends_and_the_answer_an_eighth(model, length):
    messages = said("S" * 20, "U0", "A0", "Upper:" + "x" * length + "Now.")
    made = job(model, messages=messages, truncate_prompt_tokens=-1)
    [(prompt, sampling)] = made.sequences
    kept = "Upper:xxxxx\n…\nxxxxxxxNow."
    assert prompt.token_ids == tokens(model, messages=said("S" * 20, kept))
    assert sampling.max_tokens == 64 // 8
    whole = model.tokenizer.chat.encode(Conversation(messages))
    assert made.truncated_tokens == len(whole) - 56


def test_an_instruction_is_cut_only_if_a_side_is_named(model):
    with pytest.raises(RequestError, match="set 'truncation_side'"):
        job(model, messages=chat("Hi", "b" * 99), truncate_prompt_tokens=50)
    assert job(model, messages=chat("Hi"), truncate_prompt_tokens=50).truncated_tokens == 0


def test_a_side_alone_is_reported(model):
    assert job(model, messages=chat("Hi"), truncation_side="left").ignored == ["truncation_side"]


def test_room_is_left_for_the_longest_label(model):
    cut = {"prompt": "x" * 99, "truncate_prompt_tokens": -1}
    assert len(tokens(model, score_labels=["a", "abcde"], **cut)) == 59


@pytest.mark.parametrize(
    "fields",
    [
        {"prompt": "x" * 9},
        {"messages": chat("Hi"), "truncate_prompt_tokens": -1, "truncation_side": "left"},
    ],
)
def test_labels_that_do_not_fit_are_not_blamed_on_max_tokens(model, fields):
    with pytest.raises(RequestError, match="shorter 'score_labels'") as caught:
        job(model, score_labels=["a", "b" * 60], **fields)
    assert "max_tokens" not in str(caught.value)


@pytest.mark.parametrize(
    "fields",
    [{"truncate_prompt_tokens": -1, "score_labels": ["a", "abcde"]}, {"truncation_side": "left"}],
)
def test_tokenize_cuts_and_reports_as_an_answer_would(model, fields):
    body = {"prompt": "x" * 60} | fields
    request, write = read_tokenize(body)
    token_ids, ignored = tokenize(request, model)
    assert json.loads(write(token_ids, model))["tokens"] == tokens(model, **body)
    assert ignored == job(model, **body).ignored
