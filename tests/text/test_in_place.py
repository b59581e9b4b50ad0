"""Labels as they stand after a prompt, and tokens as they stand in a text."""

import itertools
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import normalizers, processors

from ayaserver.api.prepare.label_scores import exclusive_scores
from ayaserver.text.encoding import Tail, whole_length
from tests.support.dialects import QUESTION
from tests.support.jobs import job_for
from tests.support.templates import served
from tests.text.conftest import cohere_like, sentencepiece_like


def llama2_like():
    """A normalizer puts a space before every text, and the template one before each answer."""
    pretrained = sentencepiece_like()
    steps = [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
    pretrained.backend_tokenizer.normalizer = normalizers.Sequence(steps)
    pretrained.backend_tokenizer.pre_tokenizer = None
    pretrained.chat_template = (
        "{% for m in messages %}{{ '[INST] ' + m.content + ' [/INST]' if m.role == 'user' "
        "else ' ' + m.content }}{% endfor %}"
    )
    return pretrained


def scored(pretrained, label, **fields):
    [(prompt, sampling)] = job_for(served(pretrained), fields | {"score_labels": [label]}).sequences
    return [*prompt.token_ids, *sampling.labels[0]]


@pytest.mark.parametrize("make", [llama2_like, sentencepiece_like, cohere_like])
@pytest.mark.parametrize("label", [" ab", "ab", "\nb", "語"])
def test_a_label_has_the_tokens_that_it_has_after_the_prompt(make, label):
    pretrained = make()
    assert scored(pretrained, label, prompt="Answer:") == pretrained.encode(f"Answer:{label}")


@pytest.mark.parametrize("label", ["ab", " ab"])
def test_a_chats_label_starts_the_answer_as_the_template_would(label):
    pretrained = llama2_like()
    answered = [*QUESTION, {"role": "assistant", "content": "ab"}]
    expected = pretrained.apply_chat_template(answered).input_ids
    assert scored(pretrained, label, messages=QUESTION) == expected


def test_a_chats_label_gets_no_space_where_the_template_has_none(pretrained):
    text = pretrained.apply_chat_template(QUESTION, add_generation_prompt=True, tokenize=False)
    expected = pretrained.encode(text + "ab", add_special_tokens=False)
    assert scored(pretrained, "ab", messages=QUESTION) == expected


def test_a_score_leaves_out_the_longer_labels_that_start_with_it():
    chances = {(1, 0, 0): 0.1, (1,): 0.9, (2,): 0.05, (1, 0): 0.6, (1, 1, 1): 0.1, (2, 0): 0.05}
    scores = exclusive_scores(list(chances), list(map(math.log, chances.values())))
    assert list(map(math.exp, scores)) == pytest.approx([0.1, 0.2, 0, 0.5, 0.1, 0.05], abs=1e-8)


def test_equal_and_impossible_labels_keep_their_scores():
    sums = [-1.0, -1.0, -math.inf, -math.inf]
    assert exclusive_scores([(1,), (1,), (2,), (2, 3)], sums) == sums


def trimming():
    pretrained = cohere_like()
    pretrained.backend_tokenizer.post_processor = processors.ByteLevel(trim_offsets=True)
    return pretrained


PARTS = ["a", " ", "  ", "\n", "語", "😀", "e\u0301", "\u09df", "the", "</s>", "<BOS_TOKEN>"]
TOKENIZERS = [served(make()).tokenizer for make in (trimming, llama2_like)]


@given(text=st.lists(st.sampled_from(PARTS), min_size=1).map("".join))
def test_offsets_cover_the_text_in_whole_characters(pretrained, text):
    for tokenizer in (served(pretrained).tokenizer, *TOKENIZERS):
        spans = tokenizer.offsets(text)
        assert len(spans) == len(tokenizer.encode(text))
        assert (spans[0][0], spans[-1][1]) == (0, len(text))
        for (start, end), (next_start, next_end) in itertools.pairwise(spans):
            assert start <= next_start <= end <= next_end, spans


def test_the_bytes_of_a_character_share_it_and_an_accent_stays_with_its_letter(cohere):
    spans = served(cohere).tokenizer.offsets("a語e\u0301b")
    assert spans == [(0, 0), (0, 1), *[(1, 2)] * 3, *[(2, 4)] * 2, (4, 5)]


def test_a_text_that_was_not_tokenized_whole_is_counted_exactly(pretrained):
    tokenizer, text = served(pretrained).tokenizer, "a bé ab, " * 30_000
    tail = tokenizer.encode(text, usable=10)
    assert isinstance(tail, Tail) and whole_length(tail) == len(tokenizer.encode(text))
