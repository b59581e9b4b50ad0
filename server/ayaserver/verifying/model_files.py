"""The checkpoint to verify, and its tokenizer. Random weights need only a `config.json`."""

import shutil
from dataclasses import replace
from pathlib import Path

from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from ayaserver import textfiles
from ayaserver.checkpoint.checkpoint import Checkpoint, open_checkpoint
from ayaserver.errors import StartupError
from ayaserver.settings import Settings


def open_model(settings: Settings, scratch: Path) -> tuple[Settings, Checkpoint]:
    if settings.load_format == "dummy":
        shapes = open_checkpoint(settings, need_weights=False)
        if not (shapes.folder / "tokenizer.json").exists():
            for path in (*shapes.folder.glob("*.json"), *shapes.folder.glob("*.py")):
                shutil.copyfile(path, scratch / path.name)
            _write_byte_tokenizer(scratch, shapes)
            unnamed = dict.fromkeys(("model_id", "model_revision", "tokenizer_revision"))
            settings = replace(settings, model_dir=str(scratch), **unnamed)  # type: ignore[arg-type]
    return settings, open_checkpoint(settings)


def read_tokenizer(checkpoint: Checkpoint) -> Tokenizer:
    path = checkpoint.tokenizer_folder / "tokenizer.json"
    try:
        tokenizer = Tokenizer.from_str(textfiles.read_text(path))
    except Exception as error:  # the library raises no narrower kind
        raise StartupError(f"{path} is not a tokenizer: {error}. Download it again.") from None
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return tokenizer


def _write_byte_tokenizer(folder: Path, checkpoint: Checkpoint) -> None:
    """A token for each byte. The other ids only fill the vocabulary."""
    ends, spellings = checkpoint.eos_token_ids, iter(sorted(pre_tokenizers.ByteLevel.alphabet()))
    names = [
        f"<{token}>" if token in ends else next(spellings, f"<{token}>")
        for token in range(checkpoint.vocab_size)
    ]
    tokenizer = Tokenizer(models.BPE({name: token for token, name in enumerate(names)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens([names[token] for token in ends])
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text('{"tokenizer_class": "PreTrainedTokenizerFast"}')
