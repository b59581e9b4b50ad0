"""Model folders for the benchmark: a config and a tokenizer, and for LoRA some adapters."""

import functools
import itertools
import json
import lzma
import shutil
import string
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from ayaserver.checkpoint.shipped import SHAPES
from benchmarks.serving.adapters import write_adapters

if TYPE_CHECKING:
    from tokenizers import Tokenizer


@dataclass(frozen=True)
class Model:
    name: str
    source: Path | str  # a folder with config.json, or the Hub's name for real weights

    @property
    def random(self) -> bool:
        return isinstance(self.source, Path)


MODELS = {
    model.name: model
    for model in (
        Model("8b", SHAPES / "aya-expanse-8b"),
        Model("32b", SHAPES / "aya-expanse-32b"),
        Model("smollm2", "HuggingFaceTB/SmolLM2-135M-Instruct"),
    )
}

# Without the list of modules, vLLM leaves random weights at 16 bits and does not say so.
GPTQ = {
    "quant_method": "gptq",
    "bits": 4,
    "group_size": 128,
    "desc_act": False,
    "sym": True,
    "modules_in_block_to_quantize": [
        *(f"self_attn.{name}_proj" for name in "qkvo"),
        *(f"mlp.{name}_proj" for name in ("gate", "up", "down")),
    ],
}
# As Qwen's FP8 checkpoints have it.
BLOCK_FP8 = {
    "quant_method": "fp8",
    "fmt": "e4m3",
    "activation_scheme": "dynamic",
    "weight_block_size": [128, 128],
}
QUANTIZED = {"gptq": GPTQ, "block": BLOCK_FP8}


def find_model(name: str) -> Model:
    if name.lower() in MODELS:
        return MODELS[name.lower()]
    folder = Path(name).resolve()
    if not (folder / "config.json").is_file():
        raise SystemExit(f"{name} is none of {', '.join(MODELS)}, nor a folder with config.json")
    return Model(folder.name, folder)


@functools.cache
def read_config(model: Model) -> dict:
    if isinstance(model.source, Path):
        return json.loads((model.source / "config.json").read_bytes())
    from huggingface_hub import hf_hub_download

    return json.loads(Path(hf_hub_download(model.source, "config.json")).read_bytes())


def prepare(model: Model, variant: str, scratch: Path, tokenizer: Path | None = None) -> Path:
    """Return the folder to serve. `variant` is plain, lora, or in QUANTIZED."""
    if isinstance(model.source, str):
        from huggingface_hub import snapshot_download

        return Path(snapshot_download(model.source, allow_patterns=["*.json", "*.safetensors"]))
    folder = scratch / f"{model.name}-{variant}{'-real-vocabulary' if tokenizer else ''}"
    if folder.exists():
        return folder
    config = dict(read_config(model))
    if variant == "plain":
        folder.mkdir()
        _write_tokenizer(folder, config, tokenizer)
    else:
        shutil.copytree(prepare(model, "plain", scratch, tokenizer), folder)
    if variant in QUANTIZED:
        config["quantization_config"] = QUANTIZED[variant]
    (folder / "config.json").write_text(json.dumps(config))
    if variant == "lora":
        write_adapters(folder, config)
    return folder


def find_tokenizer(name: str) -> Path:
    path = Path(name).resolve()
    for file in (path, path / "tokenizer.json", path / "tokenizer.json.xz"):
        if file.is_file():
            return file
    raise SystemExit(f"{name} is neither a tokenizer.json, nor a folder with one")


def _write_tokenizer(folder: Path, config: dict, real: Path | None = None) -> None:
    from tokenizers import Tokenizer

    if real:
        saved = lzma.decompress(real.read_bytes()) if real.suffix == ".xz" else real.read_bytes()
        tokenizer = Tokenizer.from_str(saved.decode("utf-8-sig"))
    else:
        tokenizer = _made_up_tokenizer(config)
    tokenizer.save(str(folder / "tokenizer.json"))
    settings = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "bos_token": tokenizer.id_to_token(config["bos_token_id"]),
        "eos_token": tokenizer.id_to_token(config["eos_token_id"]),
        "chat_template": "{% for message in messages %}{{ message.content }}{% endfor %}",
    }
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))


def _made_up_tokenizer(config: dict) -> "Tokenizer":
    """A byte-level BPE as large as Aya's, made of words, so that each token streams as text."""
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers

    special = {config["bos_token_id"]: "<BOS_TOKEN>", config["eos_token_id"]: "<EOS_TOKEN>"}
    words = (
        "Ġ" + "".join(letters)
        for length in itertools.count()
        for letters in itertools.product(string.ascii_lowercase, repeat=length)
    )
    names = itertools.chain(string.ascii_letters + string.digits + string.punctuation, words)
    vocab = {special.get(index) or next(names): index for index in range(config["vocab_size"])}
    merges = [(word[:-1], word[-1]) for word in vocab if word[0] == "Ġ" and len(word) > 1]
    tokenizer = Tokenizer(models.BPE(vocab, merges))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(list(special.values()))
    return tokenizer
