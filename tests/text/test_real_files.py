"""Held to `tokenizers` on tokenizer.json itself: AutoTokenizer has the faults that these find."""

import json
import lzma
from pathlib import Path
from types import SimpleNamespace

import pytest
import tokenizers
from tokenizers import Regex, decoders, models, pre_tokenizers, processors, trainers

from ayaserver.settings import Settings
from ayaserver.text.conversation import Conversation
from ayaserver.text.decoding import Detokenizer
from ayaserver.text.tokenizer import Tokenizer, load_tokenizer
from tests.support.checkpoints import BOS, CHAT_TEMPLATE, EOS, MARKERS, PAD, make_tokenizer

DATA = Path(__file__).parents[3] / "shared" / "data"
TEXTS = ["room 407123 is free", "भारत एक विशाल देश है", "  two  spaces\n", "cafe\u0301"]
CLASSES = ["CohereTokenizerFast", "LlamaTokenizerFast", "GPT2Tokenizer", "Qwen2Tokenizer", "Odd"]


def split_by(*patterns):
    splits = [pre_tokenizers.Split(Regex(pattern), "isolated") for pattern in patterns]
    return pre_tokenizers.Sequence(
        [*splits, pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)]
    )


@pytest.fixture
def file():
    """Byte-level, with digits in threes and whole Hindi words, and no BOS of its own."""
    tokenizer = tokenizers.Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = split_by(r"\d{1,3}| ?[\p{L}\p{M}]+")
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        special_tokens=[PAD, BOS, EOS],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator(TEXTS, trainer)
    tokenizer.add_tokens(MARKERS)
    return tokenizer


def load(folder, file, names=True, **options):
    file.save(str(folder / "tokenizer.json"))
    ends = {"bos_token": BOS, "eos_token": EOS} if names else {}
    config = {"tokenizer_class": CLASSES[0], "chat_template": CHAT_TEMPLATE} | ends | options
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    return load_tokenizer(SimpleNamespace(tokenizer_folder=folder, adapters=()), Settings())


def answer(tokenizer, text, skip_special=True):
    token_ids = tokenizer.encode(text, add_special_tokens=False)
    return Detokenizer(tokenizer.vocabulary, skip_special).decode(token_ids)[0]


def pieces(tokenizer, text):
    return [tokenizer.vocabulary.printable(token) for token in tokenizer.encode(text, False)]


@pytest.mark.parametrize("named_class", CLASSES)
def test_the_file_decides_whatever_class_is_named(tmp_path, file, named_class):
    tokenizer = load(tmp_path, file, tokenizer_class=named_class)
    assert pieces(tokenizer, TEXTS[0]) == ["room", " ", "407", "123", " is", " free"]
    assert len(pieces(tokenizer, TEXTS[1])) == 5
    for text in TEXTS:
        assert tokenizer.encode(text) == file.encode(text).ids
        assert answer(tokenizer, text) == text
    chat = tokenizer.chat.encode(
        Conversation([{"role": "user", "content": TEXTS[0]}]), add_generation_prompt=False
    )
    assert chat == file.encode(f"{BOS}{MARKERS[0]}{MARKERS[1]}{TEXTS[0]}{EOS}").ids


@pytest.mark.skipif(not DATA.exists(), reason="Cohere's vocabulary is not part of the project")
def test_coheres_vocabulary_with_tiny_ayas_patterns(tmp_path):
    packed = (DATA / "cohere-vocabulary" / "tokenizer.json.xz").read_bytes()
    file = tokenizers.Tokenizer.from_buffer(lzma.decompress(packed))
    patterns = json.loads((DATA / "configs" / "tiny-aya-split-regexes.json").read_text())
    file.pre_tokenizer = split_by(*patterns)
    tokenizer = load(tmp_path, file, add_bos_token=True)
    for text in TEXTS:
        assert tokenizer.encode(text) == file.encode(text).ids
    assert answer(tokenizer, "<|START_OF_TURN_TOKEN|><|CHATBOT_TOKEN|>a<|USER_0_TOKEN|>") == "a"


@pytest.mark.parametrize(
    ("processor", "asked", "count"),
    [
        (None, True, 1),
        (processors.ByteLevel(), True, 1),
        (processors.ByteLevel(), False, 0),
        (processors.TemplateProcessing(f"{BOS} $A", special_tokens=[(BOS, 1)]), True, 1),
        (processors.TemplateProcessing(f"{BOS} $A", special_tokens=[(BOS, 1)]), False, 1),
    ],
)
def test_either_file_may_ask_for_bos(tmp_path, file, processor, asked, count):
    plain = file.encode("room").ids
    if processor:
        file.post_processor = processor
    tokenizer = load(tmp_path, file, add_bos_token=asked)
    assert tokenizer.encode("room") == [1] * count + plain
    assert tokenizer.encode(f"{BOS}room") == [1, *plain]
    assert tokenizer.encode("room", add_special_tokens=False) == plain


def test_bos_and_eos_without_names_come_from_the_models_config(tmp_path, file):
    (tmp_path / "config.json").write_text('{"bos_token_id": 1, "eos_token_id": [2, 0]}')
    tokenizer = load(tmp_path, file, names=False, add_bos_token=True)
    chat = tokenizer.chat.encode(
        Conversation([{"role": "user", "content": "room"}]), add_generation_prompt=False
    )
    assert (chat[0], chat[-1], tokenizer.encode("room")[0]) == (1, 2, 1)


@pytest.mark.parametrize("others", [[], ["additional_chat_templates/rag.jinja"]])
def test_a_template_saved_on_windows_gives_the_same_tokens(tmp_path, file, others):
    turns = [{"role": "user", "content": "room"}]
    expected = load(tmp_path, file).chat.encode(Conversation(turns))
    (tmp_path / "additional_chat_templates").mkdir()
    for name in ("chat_template.jinja", *others):
        (tmp_path / name).write_text(CHAT_TEMPLATE, "utf-8-sig", newline="\r\n")
    assert load(tmp_path, file).chat.encode(Conversation(turns)) == expected


def test_dropout_left_from_training_is_off(tmp_path, file):
    expected = file.encode(TEXTS[1]).ids
    file.model.dropout = 0.9
    assert load(tmp_path, file).encode(TEXTS[1]) == expected


def test_answers_lose_turn_markers_and_keep_those_with_meaning():
    turn = [*MARKERS, "<|START_RESPONSE|>", "<|END_RESPONSE|>", "<start_of_turn>", "[INST]"]
    thinking = ["<|START_THINKING|>", "<|END_THINKING|>", "<think>", "</think>"]
    calls = ["<|START_ACTION|>", "<|END_ACTION|>", "<tool_call>", "[TOOL_CALLS]", "<|python_tag|>"]
    text = ["<|YES_TOKEN|>", "<br>", "    ", "user", "[]"]
    pretrained = make_tokenizer()
    pretrained.add_tokens([*turn, *thinking, *calls, *text])
    pretrained.chat_template += "<start_of_turn>[INST]<think></think><tool_call>[TOOL_CALLS][]"
    tokenizer, kept = Tokenizer(pretrained), "".join([*thinking, *calls, *text])
    everything = "".join(turn) + kept + EOS
    assert answer(tokenizer, everything) == kept
    assert answer(tokenizer, everything, skip_special=False) == everything
