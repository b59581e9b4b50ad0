"""Reads a tokenizer's files, such that `tokenizer.json` decides how text becomes tokens."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tokenizers import models, processors

from ayaserver.checkpoint.files import read_json
from ayaserver.models.adapters import Adapter


def read_pretrained(folder: Path, trust_remote_code: bool) -> Any:
    """Return a transformers tokenizer. Blocks for seconds: it imports transformers."""
    from transformers import AutoTokenizer, PreTrainedTokenizerFast

    options = _read_if_present(folder / "tokenizer_config.json")
    # AutoTokenizer would take the class that `tokenizer_class` names, which keeps the file's
    # vocabulary but brings its own normalizer, pre-tokenizer and decoder.
    own_code = trust_remote_code and options.get("auto_map")
    pretrained = (AutoTokenizer if own_code else PreTrainedTokenizerFast).from_pretrained(
        folder, local_files_only=True, trust_remote_code=trust_remote_code, fix_mistral_regex=False
    )
    if isinstance(model := pretrained.backend_tokenizer.model, models.BPE):
        model.dropout = None  # left from training, it would split a text differently each time
    pretrained.chat_template = _without_mark(pretrained.chat_template)
    _name_ends(pretrained, options, _read_if_present(folder / "config.json"))
    if options.get("add_bos_token") is True and pretrained.bos_token:
        _start_with_bos(pretrained)
    return pretrained


@contextmanager
def as_saved_with(adapter: Adapter, pretrained: Any) -> Iterator[None]:
    """For the block, the model's tokenizer has the adapter's template, and its BOS and EOS."""
    options = _read_if_present(adapter.folder / "tokenizer_config.json")
    own = {"chat_template": adapter.chat_template}
    for name in ("bos_token", "eos_token"):
        saved = options.get(name)
        text = saved.get("content") if isinstance(saved, dict) else saved
        if isinstance(text, str) and text in pretrained.get_added_vocab():
            own[name] = text
    before = {name: getattr(pretrained, name) for name in own}
    for name, value in own.items():
        setattr(pretrained, name, value)
    yield
    for name, value in before.items():
        setattr(pretrained, name, value)


def _read_if_present(path: Path) -> dict[str, Any]:
    return read_json(path) if path.exists() else {}


def _without_mark(template: Any) -> Any:
    """transformers keeps an editor's byte-order mark, which would start every chat."""
    if isinstance(template, dict):
        return {name: _without_mark(source) for name, source in template.items()}
    return template and template.removeprefix("\ufeff")


def _name_ends(pretrained: Any, options: dict[str, Any], config: dict[str, Any]) -> None:
    """Templates write BOS and EOS by name, and some files leave the names to their class."""
    added = pretrained.backend_tokenizer.get_added_tokens_decoder()
    for name in ("bos_token", "eos_token"):
        stated = config.get(f"{name}_id")
        token = stated[0] if isinstance(stated, list) and stated else stated
        unnamed = name not in options and getattr(pretrained, name) is None
        if unnamed and isinstance(token, int) and token in added:
            setattr(pretrained, name, added[token].content)


def _start_with_bos(pretrained: Any) -> None:
    """Older checkpoints ask for BOS only in tokenizer_config.json, which transformers 5 ignores."""
    tokenizer, bos = pretrained.backend_tokenizer, pretrained.bos_token_id
    tokenizer.no_padding()
    if tokenizer.encode("").ids[:1] != [bos]:
        tokenizer.post_processor = processors.TemplateProcessing(
            single="BOS $A", special_tokens=[("BOS", bos)]
        )
