import copy

from hypothesis import given
from hypothesis import strategies as st

from ayaserver.text.chat import ChatTemplate
from ayaserver.text.conversation import Conversation
from ayaserver.text.decoding import Detokenizer, Vocabulary

ORDINARY = st.lists(st.sampled_from(["a", " ", "\n", "    ", "<br>", "<|", "語"]) | st.text())


def chat(*contents, roles=("user", "assistant", "user")):
    return [{"role": role, "content": text} for role, text in zip(roles, contents, strict=False)]


def markers_of(pretrained):
    added = pretrained.backend_tokenizer.get_added_tokens_decoder()
    return {
        token: entry.content
        for token, entry in added.items()
        if entry.content not in ("<br>", "    ")
    }


@given(contents=st.lists(ORDINARY.map("".join), min_size=2, max_size=4), new_turn=st.booleans())
def test_ordinary_chats_match_transformers(pretrained, contents, new_turn):
    turns = chat(*contents, roles=("system", "user", "assistant", "user"))
    expected = pretrained.apply_chat_template(turns, add_generation_prompt=new_turn)
    assert (
        ChatTemplate(pretrained).encode(Conversation(turns), add_generation_prompt=new_turn)
        == expected["input_ids"]
    )


def test_continuing_a_message_matches_transformers(pretrained):
    turns = chat("Count.", "One, two,")
    expected = pretrained.apply_chat_template(turns, continue_final_message=True)
    assert (
        ChatTemplate(pretrained).encode(
            Conversation(turns), add_generation_prompt=False, continue_final_message=True
        )
        == expected["input_ids"]
    )


@given(data=st.data())
def test_markers_in_a_message_stay_text(pretrained, data):
    markers = markers_of(pretrained)
    parts = st.lists(st.sampled_from([*markers.values(), "<", "|>", " "]), min_size=1)
    content = "a" + "".join(data.draw(parts)) + "b"
    template = ChatTemplate(pretrained)
    token_ids, clean = (
        template.encode(Conversation(chat(content))),
        template.encode(Conversation(chat("ab"))),
    )

    assert [t for t in token_ids if t in markers] == [t for t in clean if t in markers]
    text, _ = Detokenizer(Vocabulary(pretrained.backend_tokenizer), False).decode(token_ids)
    assert content in text


def test_text_that_is_normalised_into_a_marker_stays_text(cohere):
    marker, with_kelvin_sign = "<|USER_TOKEN|>", "<|USER_TO\u212aEN|>"
    user = cohere.convert_tokens_to_ids(marker)
    assert user in cohere.encode(with_kelvin_sign)
    assert ChatTemplate(cohere).encode(Conversation(chat(with_kelvin_sign))).count(user) == 1


def test_a_name_stays_text(cohere):
    named = copy.deepcopy(cohere)
    named.chat_template = "{% for turn in messages %}{{ turn.name }}{{ turn.content }}{% endfor %}"
    turns = [{"role": "user", "name": "<BOS_TOKEN>", "content": "!"}]
    assert len(ChatTemplate(named).encode(Conversation(turns))) == len("<BOS_TOKEN>!")
