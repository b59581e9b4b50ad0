"""Messages, tools and documents to token ids, through the model's chat templates."""

from bisect import bisect_left
from dataclasses import replace
from typing import Any

from ayaserver.errors import RequestError
from ayaserver.text.conversation import Conversation, TemplateMessage
from ayaserver.text.describing import describe_documents, describe_schema
from ayaserver.text.dialects import DESCRIBED, check_parser, dialect_for
from ayaserver.text.dialects.described import TAGS
from ayaserver.text.encoding import encode_in_place
from ayaserver.text.markers import MarkerSafeEncoder
from ayaserver.text.metering import Budget
from ayaserver.text.rendering import Options, Template
from ayaserver.text.repairs import example
from ayaserver.text.thinking import with_reasoning_apart

_ENDING = 64  # characters of a prompt that may bear on how the text after it is tokenized


class ChatTemplate:
    """A model has one template, or several by name: `default`, and perhaps `tool_use` and `rag`."""

    def __init__(self, pretrained: Any, tool_call_parser: str = "auto") -> None:
        named = pretrained.chat_template if isinstance(pretrained.chat_template, dict) else {}
        sources = named | {"default": pretrained.get_chat_template()}
        self._encoder = MarkerSafeEncoder(
            pretrained.backend_tokenizer, "\n".join([*sources.values(), *TAGS])
        )
        secret = self._encoder.secret
        self._templates = {
            name: Template(pretrained, source, dialect_for(source, tool_call_parser), secret)
            for name, source in sources.items()
        }
        self.words = frozenset[str]().union(*(each.words for each in self._templates.values()))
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
        budget: Budget | None = None,
    ) -> list[int]:
        options = Options(
            add_generation_prompt=add_generation_prompt,
            continue_final_message=continue_final_message,
            budget=Budget() if budget is None else budget,
        )
        tools, documents = conversation.tools, conversation.documents
        template = self.choose(bool(tools), bool(documents))
        read = {name: v for name, v in conversation.variables.items() if name in template.words}
        messages = [
            with_reasoning_apart(each, template.source, template.opening)
            for each in conversation.messages
        ]
        given: list[Any] = [messages, tools, documents, read, conversation.schema]
        escaped = replace(Conversation(*self._encoder.escape(given)), places=conversation.places)
        try:
            return self._encoder.encode(self._render(escaped, options), usable)
        except RequestError as error:
            if error.code != "template_refused":
                raise
            raise self._refusal(escaped, str(error), options.budget) from None

    def encode_answer(self, text: str, continues: bool, usable: int | None = None) -> list[int]:
        """As it starts the assistant's turn, or `continues` it. A marker in it stays text."""
        template = self._templates["default"]
        if template.space_before_answer and not continues and text[:1].strip():
            text = f" {text}"
        return encode_in_place(
            lambda whole: self._encoder.encode(whole, usable),
            self._encoder.escape(text),
            "" if continues else template.opening[-_ENDING:],
        )

    def _render(self, conversation: Conversation, options: Options) -> str:
        tools = bool(conversation.tools)
        try:
            template = self.choose(tools, bool(conversation.documents))
            return template.render_whole(conversation, [describe_schema], options)
        except RequestError as error:
            if error.code != "document_dropped":
                raise
        first = [describe_documents, describe_schema]
        return self.choose(tools, documents=False).render_whole(conversation, first, options)

    def _refusal(self, conversation: Conversation, reason: str, budget: Budget) -> RequestError:
        """A template does not say which message it refuses, so shorter chats are tried."""

        def is_refused(messages: list[TemplateMessage]) -> bool:
            try:
                self._render(replace(conversation, messages=messages), Options(budget=budget))
            except RequestError:
                return True
            return False

        messages, place = conversation.messages, None
        what, fix = "the tools, documents or 'chat_template_kwargs'", "Correct them"
        if not is_refused(example("user")):
            counts = range(1, len(messages))
            place = conversation.place(
                bisect_left(counts, True, key=lambda n: is_refused(messages[:n]))
            )
            what, fix = place, "Change that message or leave it out"
        reason = self._encoder.unescape(reason).replace(self._encoder.secret, "")
        return RequestError(
            f"The model's chat template refused {what}: {reason[:300].rstrip('.')}. {fix}, or "
            "serve the model with another --chat_template.",
            param=place,
            code="template_refused",
        )
