"""The model's tokenizer, as the API needs it."""

from typing import TYPE_CHECKING, Any

from ayaserver.errors import RequestError, StartupError
from ayaserver.logs import log
from ayaserver.settings import Settings
from ayaserver.text.chat import ChatTemplate
from ayaserver.text.decoding import Vocabulary
from ayaserver.text.encoding import encode, offsets
from ayaserver.text.pretrained import as_saved_with, read_pretrained
from ayaserver.text.templates import check_syntax, read_template, why_reserved
from ayaserver.text.thinking import thinker

if TYPE_CHECKING:
    from ayaserver.checkpoint.checkpoint import Checkpoint
    from ayaserver.models.adapters import Adapter


class Tokenizer:
    """Wraps a transformers tokenizer. Any thread may use it."""

    def __init__(
        self, pretrained: Any, reasoning_parser: str = "off", tool_call_parser: str = "auto"
    ) -> None:
        self._tokenizer = pretrained.backend_tokenizer
        # tokenizer.json may hold settings from training that would cut or pad prompts silently.
        self._tokenizer.no_truncation()
        self._tokenizer.no_padding()
        self._bos: str | None = pretrained.bos_token
        self.bos_token_id: int | None = pretrained.bos_token_id
        self.of_adapters: dict[str, Tokenizer] = {}  # those that bring a chat template, by name
        self._chat = (
            ChatTemplate(pretrained, tool_call_parser) if pretrained.chat_template else None
        )
        self.template_words = self._chat.words if self._chat else frozenset()
        self.eos_token_id: int | None = pretrained.eos_token_id
        templates = str(pretrained.chat_template or "")
        self.vocabulary = Vocabulary(self._tokenizer, templates)
        added = self._tokenizer.get_added_tokens_decoder()
        self.added_ids: dict[str, int] = {entry.content: token for token, entry in added.items()}
        self.thinker = thinker(reasoning_parser, self.added_ids, templates)

    @property
    def chat(self) -> ChatTemplate:
        if self._chat is None:
            raise RequestError(
                "This model has no chat template. Send a prompt to the completions route instead.",
                code="no_chat_template",
            )
        return self._chat

    def encode(
        self, text: str, add_special_tokens: bool = True, usable: int | None = None
    ) -> list[int]:
        """Add what the tokenizer adds, such as BOS, unless the text starts with BOS already."""
        add_special_tokens = add_special_tokens and not self.starts_with_bos(text)
        return encode(self._tokenizer, text, add_special_tokens, usable)

    def offsets(self, text: str, add_special_tokens: bool = True) -> list[tuple[int, int]]:
        """For each token of `encode`, its start and end in whole characters."""
        return offsets(self._tokenizer, text, add_special_tokens and not self.starts_with_bos(text))

    def starts_with_bos(self, text: str) -> bool:
        return bool(self._bos and text.lstrip().startswith(self._bos))


def load_tokenizer(checkpoint: "Checkpoint", settings: Settings) -> Tokenizer:
    """Blocks for seconds: it imports transformers."""
    from transformers import logging

    logging.disable_default_handler()  # its warnings then take the log's format
    logging.enable_propagation()
    folder = checkpoint.tokenizer_folder
    template = settings.chat_template and read_template(settings.chat_template)
    try:
        pretrained = read_pretrained(folder, settings.trust_remote_code)
        pretrained.chat_template = template or pretrained.chat_template
        check_syntax(pretrained.chat_template)
        tokenizer = _wrap(pretrained, settings)
    except StartupError:
        raise
    except Exception as error:  # tokenizers raises a bare Exception for a damaged file
        raise StartupError(
            f"The tokenizer in {folder} cannot be loaded: {error}. Copy tokenizer.json, "
            "tokenizer_config.json and any chat_template.jinja from the model's source again."
        ) from error
    for adapter in checkpoint.adapters:
        if adapter.chat_template and not template:
            tokenizer.of_adapters[adapter.name] = _for_adapter(pretrained, adapter, settings)
    _check_default_variables(settings, [tokenizer, *tokenizer.of_adapters.values()])
    return tokenizer


def _wrap(pretrained: Any, settings: Settings) -> Tokenizer:
    return Tokenizer(pretrained, settings.reasoning_parser, settings.tool_call_parser)


def _for_adapter(pretrained: Any, adapter: "Adapter", settings: Settings) -> Tokenizer:
    try:
        check_syntax(adapter.chat_template)
        with as_saved_with(adapter, pretrained):
            return _wrap(pretrained, settings)
    except ValueError as error:
        raise StartupError(
            f"The chat template in {adapter.folder} cannot be used: {str(error).rstrip('.')}. "
            "Correct it, or remove it to use the model's."
        ) from None


def _check_default_variables(settings: Settings, tokenizers: list[Tokenizer]) -> None:
    for name in settings.default_chat_template_kwargs:
        if why_reserved(name):
            raise StartupError(
                f"--default_chat_template_kwargs cannot set {name!r}, which the server or the "
                "request gives to the template. Remove it."
            )
        if not any(name in tokenizer.template_words for tokenizer in tokenizers):
            log.warning("--default_chat_template_kwargs: no chat template here reads %r", name)
