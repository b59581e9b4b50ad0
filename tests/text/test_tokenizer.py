import json
import logging
import threading
import time
from types import SimpleNamespace

import pytest
from transformers import AutoTokenizer

from ayaserver.errors import RequestError, StartupError
from ayaserver.settings import Settings
from ayaserver.text.conversation import Conversation
from ayaserver.text.encoding import Tail
from ayaserver.text.tokenizer import Tokenizer, load_tokenizer
from tests.support.checkpoints import CHAT_TEMPLATE, make_tokenizer


def load(folder):
    return load_tokenizer(SimpleNamespace(tokenizer_folder=folder, adapters=()), Settings())


def test_bos_is_added_where_the_tokenizer_adds_it(pretrained):
    tokenizer = Tokenizer(pretrained)
    assert tokenizer.encode("a b") == pretrained.encode("a b")
    assert tokenizer.encode("a b", False) == pretrained.encode("a b", add_special_tokens=False)


def test_a_rendered_chat_gets_no_second_bos(pretrained):
    turns = [{"role": "user", "content": "Hello"}]
    rendered = pretrained.apply_chat_template(turns, tokenize=False)
    expected = pretrained.apply_chat_template(turns)["input_ids"]
    assert Tokenizer(pretrained).encode(rendered) == expected


def test_truncation_and_padding_saved_with_a_tokenizer_are_off(tmp_path):
    saved = make_tokenizer()
    saved.backend_tokenizer.enable_truncation(8)
    saved.backend_tokenizer.enable_padding(length=8)
    saved.save_pretrained(tmp_path)
    tokenizer = load(tmp_path)
    assert [len(tokenizer.encode("a" * length)) for length in (2, 20)] == [3, 21]


def test_other_threads_run_during_a_long_prompt(cohere):
    worker = threading.Thread(target=Tokenizer(cohere).encode, args=["word " * 200_000])
    turns = 0
    worker.start()
    while worker.is_alive():
        time.sleep(0.001)
        turns += 1
    assert turns > 5


def test_of_a_text_far_too_long_only_the_end_is_tokenized(pretrained):
    tokenizer, text = Tokenizer(pretrained), "a b " * 70_000
    whole, tail = tokenizer.encode(text), tokenizer.encode(text, usable=100)
    assert isinstance(tail, Tail) and 100 < len(tail) < len(whole)
    assert tail[-100:] == whole[-100:]
    assert tokenizer.encode(text, usable=len(whole)) == whole


def test_coheres_own_class_with_named_templates(tmp_path):
    make_tokenizer().save_pretrained(tmp_path)
    (tmp_path / "chat_template.jinja").unlink()
    config = json.loads((tmp_path / "tokenizer_config.json").read_text())
    templates = [{"name": "rag", "template": "."}, {"name": "default", "template": CHAT_TEMPLATE}]
    config |= {"tokenizer_class": "CohereTokenizerFast", "chat_template": templates}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(config))

    turns = [{"role": "user", "content": "Hello, 123"}]
    reference = AutoTokenizer.from_pretrained(tmp_path)
    expected = reference.apply_chat_template(turns, add_generation_prompt=True)["input_ids"]
    assert type(reference).__name__.startswith("Cohere")
    assert load(tmp_path).chat.encode(Conversation(turns)) == expected


def test_a_model_without_a_template_points_to_completions():
    bare = make_tokenizer()
    bare.chat_template = None
    with pytest.raises(RequestError, match="completions route"):
        Tokenizer(bare).chat.encode(Conversation([]))


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [("tokenizer.json", "{", "cannot be loaded"), ("chat_template.jinja", "\n{% if", "line 2")],
)
def test_a_damaged_file_stops_the_start(tmp_path, name, content, cause):
    make_tokenizer().save_pretrained(tmp_path)
    (tmp_path / name).write_text(content)
    with pytest.raises(StartupError, match=cause):
        load(tmp_path)


def test_transformers_warnings_go_to_our_log_alone(tiny, caplog):
    load(tiny())
    theirs = logging.getLogger("transformers")
    theirs.warning("a warning")
    assert "a warning" in caplog.messages
    assert not [handler for handler in theirs.handlers if type(handler) is logging.StreamHandler]
