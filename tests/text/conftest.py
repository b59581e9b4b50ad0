import pytest
from tokenizers import AddedToken, Tokenizer, decoders, models, normalizers, pre_tokenizers
from tokenizers.processors import TemplateProcessing
from transformers import AutoTokenizer, PreTrainedTokenizerFast

from tests.support.checkpoints import make_tokenizer

ZEPHYR_LIKE = """{{ bos_token }}{% for turn in messages %}{{ '<|' + turn.role + '|>' }}
{{ turn.content }} {{ eos_token }}{% endfor %}{% if add_generation_prompt %}[GO]{% endif %}"""


def cohere_like():
    """Byte-level, with NFC and unflagged markers, as Aya's is."""
    pretrained = make_tokenizer()
    pretrained.backend_tokenizer.normalizer = normalizers.NFC()
    return pretrained


def sentencepiece_like():
    """Byte fallback, a space before the first word only, and markers that swallow spaces."""
    names = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256)), *"▁abé", "▁a"]
    vocabulary = {name: index for index, name in enumerate(names)}
    tokenizer = Tokenizer(models.BPE(vocabulary, [("▁", "a")], byte_fallback=True))
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    tokenizer.decoder = decoders.Sequence([*steps, decoders.Strip(" ", 1, 0)])
    tokenizer.add_special_tokens(["<unk>", "<s>", AddedToken("</s>", lstrip=True)])
    roles = [AddedToken(f"<|{role}|>", rstrip=True) for role in ("system", "user", "assistant")]
    tokenizer.add_tokens([*roles, "[GO]", "<br>", "    "])
    tokenizer.post_processor = TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 1)])
    return PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, bos_token="<s>", eos_token="</s>", chat_template=ZEPHYR_LIKE
    )


def smollm2():
    return AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")


@pytest.fixture(scope="session", params=[cohere_like, sentencepiece_like, smollm2])
def pretrained(request):
    return request.param()


@pytest.fixture(scope="session")
def cohere():
    return cohere_like()
