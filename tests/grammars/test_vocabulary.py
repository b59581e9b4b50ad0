"""Text that a grammar forces comes out as written, whatever the tokenizer would do to a prompt."""

import json

import numpy as np
import pytest
from llguidance import LLMatcher
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers

from ayaserver.grammars import matching, vocabulary
from ayaserver.grammars.lark import literal
from ayaserver.grammars.wire import Source
from tests.support.checkpoints import make_tokenizer

TEXT = "সম\u09df নেই, Cafe\u0301 \ufb01n\u00a0\u212b  "


def byte_level(**parts):
    tokenizer = make_tokenizer().backend_tokenizer
    for name, part in parts.items():
        setattr(tokenizer, name, part)
    return tokenizer


def padded():
    (tokenizer := byte_level()).enable_padding(length=64)
    tokenizer.enable_truncation(2)
    return tokenizer


def sentencepiece(metaspace=False):
    names = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256)), "▁"]
    ids = {name: index for index, name in enumerate(names)}
    tokenizer = Tokenizer(models.BPE(ids, [], unk_token="<unk>", byte_fallback=True))
    tokenizer.add_special_tokens(names[:3])
    spaces = [] if metaspace else [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
    tokenizer.normalizer = normalizers.Sequence([normalizers.NFKC(), *spaces])
    if metaspace:
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    tokenizer.decoder = decoders.Sequence([decoders.Replace("▁", " "), decoders.ByteFallback()])
    return tokenizer


TOKENIZERS = {
    "nfc": lambda: byte_level(normalizer=normalizers.NFC()),
    "lossy": lambda: byte_level(
        normalizer=normalizers.Sequence([normalizers.Lowercase(), normalizers.Strip()])
    ),
    "prefix": lambda: byte_level(pre_tokenizer=pre_tokenizers.ByteLevel(add_prefix_space=True)),
    "padded": padded,
    "sentencepiece": sentencepiece,
    "metaspace": lambda: sentencepiece(metaspace=True),
}


def forced(original, source):
    tokenizer = vocabulary.make_tokenizer(original.to_str(), 300, 2)
    matcher, tokens = LLMatcher(tokenizer, matching.spell(source, tokenizer), log_level=0), []
    while not matcher.is_stopped():
        mask = np.unpackbits(np.frombuffer(matcher.compute_bitmask(), np.uint8), bitorder="little")
        tokens.append(int(np.flatnonzero(mask)[0]))
        assert matcher.consume_token(tokens[-1]), matcher.get_error()
    return tokens


@pytest.mark.parametrize("kind", TOKENIZERS)
def test_forced_text_comes_out_as_written(kind):
    tokenizer = TOKENIZERS[kind]()
    assert tokenizer.decode(forced(tokenizer, Source(f"start: {literal(TEXT)}", False))) == TEXT
    schema = Source(json.dumps({"const": {TEXT: TEXT}}), True)
    assert json.loads(tokenizer.decode(forced(tokenizer, schema))) == {TEXT: TEXT}


def test_a_forced_space_is_the_token_that_the_model_knows():
    tokenizer = sentencepiece()
    assert forced(tokenizer, Source('start: "a b"', False))[1] == tokenizer.token_to_id("▁")
