"""What a request can make a template spend."""

import pytest

from ayaserver.errors import RequestError
from ayaserver.text.conversation import Conversation
from ayaserver.text.metering import Budget, metered
from tests.support.dialects import QUESTION, with_template
from tests.support.templates import LLAMA, model, ours, served

TWICE = "{% macro f(n) %}{% if n %}{{ f(n - 1) }}{{ f(n - 1) }}{% endif %}{% endmacro %}"


@pytest.mark.parametrize(
    "endless",
    [
        "{% for a in x %}{% for b in x %}{% for c in x if false %}{% endfor %}{% endfor %}"
        "{% endfor %}",
        "{% set ns = namespace(s='') %}{% for a in x %}{% set ns.s = (x ~ a).split('a') %}"
        "{% endfor %}",
        TWICE + "{{ f(60 if x else 0) }}",
    ],
    ids=["silent loops", "slow steps", "recursion"],
)
def test_a_template_is_stopped_when_its_time_is_spent(endless):
    chat = served(with_template("{{ messages }}" + endless)).tokenizer.chat
    with pytest.raises(RequestError, match=r"took over 0\.05 s") as refusal:
        chat.encode(Conversation(QUESTION, variables={"x": "a" * 10**5}), budget=Budget(0.05))
    assert refusal.value.code == "limit_exceeded"


@pytest.mark.parametrize("name", ["custom_tools", "builtin_tools"])
def test_a_long_text_as_a_variable_is_refused_before_rendering(name):
    with pytest.raises(RequestError, match="the limit is 262144"):
        ours(model(LLAMA), QUESTION, chat_template_kwargs={name: "a" * 4_000_000})


def test_a_value_that_a_loop_repeats_is_not_tokenized():
    pretrained = with_template("{% for turn in messages %}{{ turn }}{{ x }}{% endfor %}")
    with pytest.raises(RequestError, match="made over 33554432 characters"):
        ours(pretrained, QUESTION * 200, chat_template_kwargs={"x": "a" * 200_000})


@pytest.mark.parametrize("begin", ["{%", "{%-", "{%+"])
@pytest.mark.parametrize("end", ["%}", "-%}", "+%}"])
def test_metering_changes_no_white_space(cohere, begin, end):
    source = (
        f"a \n  {begin} macro f(x) {end} \n ({{{{ x }}}}) \n {{% endmacro %}}\n"
        f"  {begin} for m in messages if m {end}\n  {{{{ f(m.content) }}}}\n  {{% endfor %}}\n"
        f"{begin} for m in [1] {end}  {{% if m %}} b {{% endif %}}{{% endfor %}}"
        "{# for #} {% raw %}{% for %}{% endraw %}\n\n"
    )
    plain, counted = (
        cohere.apply_chat_template(QUESTION, chat_template=each, tokenize=False)
        for each in (source, metered(source))
    )
    assert counted == plain
