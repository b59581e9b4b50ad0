from dataclasses import replace

import pytest

from ayaserver.errors import RequestError
from tests.support.jobs import job_for


def job(model, content, **facts):
    body = {"messages": [{"role": "user", "content": "Hi"}]}
    body["prediction"] = {"type": "content"} | content
    return job_for(replace(model, **{"reads_predictions": True} | facts), body)


def tokens(job):
    return list(job.sequences[0][1].prediction)


def test_parts_are_joined_and_nothing_is_added(model):
    parts = [{"type": "text", "text": text} for text in ("a", "é")]
    assert tokens(job(model, {"content": parts})) == model.tokenizer.encode("aé", False)


def test_no_more_than_a_context_of_it_is_kept(model):
    assert len(tokens(job(model, {"content": "a" * 10**6}))) == model.max_model_len


def test_it_is_reported_where_nothing_reads_it(model):
    assert list(job(model, {"content": "a"}).ignored) == []
    assert list(job(model, {"content": "a"}, reads_predictions=False).ignored) == ["prediction"]


@pytest.mark.parametrize("content", [{}, {"content": 5}, {"content": [{"type": "image_url"}]}])
def test_what_is_no_text_is_refused(model, content):
    with pytest.raises(RequestError, match="prediction"):
        job(model, content)
