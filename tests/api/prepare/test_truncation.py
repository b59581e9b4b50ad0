import json

import pytest

from ayaserver.api.openai.tokens import read_tokenize
from ayaserver.api.prepare.jobs import prompt_tokens, without_effect
from ayaserver.errors import RequestError
from ayaserver.text.conversation import Conversation
from ayaserver.text.decoding import Detokenizer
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
    assert tokens(model, truncation_side="left", **cut) == encode("xxxEnd", False)
    assert tokens(model, **cut) == encode("xxxEnd", False)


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
    reply, ignored = write(prompt_tokens(request, model), model), without_effect(request, model)
    assert json.loads(reply)["tokens"] == tokens(model, **body)
    assert ignored == job(model, **body).ignored
