"""Messages, tools and documents to token ids, through the model's chat templates."""

from dataclasses import dataclass, replace
from typing import Any

from ayaserver.errors import RequestError
from ayaserver.text.conversation import Conversation
from ayaserver.text.dialects import DESCRIBED, Dialect, check_parser, dialect_for
from ayaserver.text.dialects.described import TAGS
from ayaserver.text.dropped import DropCheck
from ayaserver.text.markers import MarkerSafeEncoder
from ayaserver.text.templates import names_in
from ayaserver.text.thinking import with_reasoning_apart

_PROBE = {"name": "probing_tool", "description": "", "parameters": {"properties": {}}}


@dataclass(frozen=True)
class Template:
    source: str
    dialect: Dialect
    words: frozenset[str]  # among them, the names of the variables that it reads


class ChatTemplate:
    """A model has one template, or several by name: `default`, and perhaps `tool_use` and `rag`."""

    def __init__(self, pretrained: Any, tool_call_parser: str = "auto") -> None:
        self._pretrained, self._parser = pretrained, tool_call_parser
        named = pretrained.chat_template if isinstance(pretrained.chat_template, dict) else {}
        sources = named | {"default": pretrained.get_chat_template()}
        self._encoder = MarkerSafeEncoder(
            pretrained.backend_tokenizer, "\n".join([*sources.values(), *TAGS])
        )
        self._templates = {name: self._study(source) for name, source in sources.items()}
        check_parser(tool_call_parser, self.choose(tools=True, documents=False).dialect)

    def choose(self, tools: bool, documents: bool) -> Template:
        """The template for a chat that has, or lacks, these."""
        for_tools = self._templates.get("tool_use")
        if tools and for_tools and for_tools.dialect is not DESCRIBED:
            return for_tools
        return self._templates["rag" if documents and "rag" in self._templates else "default"]

    def encode(
        self,
        conversation: Conversation,
        *,
        add_generation_prompt: bool = True,
        continue_final_message: bool = False,
        usable: int | None = None,
    ) -> list[int]:
        options = {
            "add_generation_prompt": add_generation_prompt,
            "continue_final_message": continue_final_message,
        }
        tools, documents = conversation.tools, conversation.documents
        template = self.choose(bool(tools), bool(documents))
        read = {name: v for name, v in conversation.variables.items() if name in template.words}
        messages = [with_reasoning_apart(each, template.source) for each in conversation.messages]
        given: list[Any] = [messages, tools, documents, read]
        conversation = replace(
            Conversation(*self._encoder.escape(given)), places=conversation.places
        )
        check = DropCheck(conversation, self._encoder.secret)
        check.require_all_in(self._render(template, check.conversation, options))
        return self._encoder.encode(self._render(template, conversation, options), usable)

    def encode_text(self, text: str, usable: int | None = None) -> list[int]:
        """Without the template, but as a message is: a marker in it stays text."""
        return self._encoder.encode(self._encoder.escape(text), usable)

    def _study(self, source: str) -> Template:
        """A template may know a dialect's markers, and yet never show the tools."""
        words = names_in(source)
        dialect = dialect_for(source, self._parser)
        if dialect is not DESCRIBED and not self._shows_tools(Template(source, dialect, words)):
            dialect = DESCRIBED
        return Template(source, dialect, words)

    def _shows_tools(self, template: Template) -> bool:
        tools = [{"type": "function", "function": _PROBE}]
        try:
            shown = self._render(template, Conversation([{"role": "user", "content": "."}], tools))
        except RequestError:
            return False
        return str(_PROBE["name"]) in shown

    def _render(
        self, template: Template, conversation: Conversation, options: dict[str, bool] | None = None
    ) -> str:
        dialect = template.dialect
        if conversation.involves_tools:
            conversation = dialect.fit(conversation, template.source)
        try:
            return self._pretrained.apply_chat_template(
                conversation.messages,
                tools=conversation.tools or ([] if dialect.needs_tool_list else None),
                documents=conversation.documents or None,
                chat_template=template.source,
                tokenize=False,
                **(options or {}),
                **conversation.variables,
            )
        except Exception as error:  # a template is a program, and may raise anything
            reason = self._encoder.unescape(str(error)).replace(self._encoder.secret, "")
            raise RequestError(
                f"The model's chat template refused these messages: {reason[:300]}",
                code="template_refused",
            ) from None
