"""One chat template: what it can show, and a conversation's text, repaired if it must be."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any

from ayaserver.errors import RequestError
from ayaserver.text import metering
from ayaserver.text.conversation import Conversation
from ayaserver.text.dialects import DESCRIBED, Dialect
from ayaserver.text.dropped import DropCheck
from ayaserver.text.metering import Budget, OverBudgetError
from ayaserver.text.repairs import REPAIRS, Repair, example
from ayaserver.text.templates import names_in

Step = Callable[[Conversation], Conversation]

_PROBE = "probing_text"
_FUNCTION = {"name": _PROBE, "description": "", "parameters": {"properties": {}}}
_TOOLS = [{"type": "function", "function": _FUNCTION}]
_LONGEST = 2**25  # characters: many times what a body holds, but a loop may repeat a value


@dataclass(frozen=True, kw_only=True)
class Options:
    add_generation_prompt: bool = True
    continue_final_message: bool = False
    budget: Budget = field(default_factory=Budget)


class Template:
    def __init__(self, pretrained: Any, source: str, dialect: Dialect, secret: str) -> None:
        """A template may know a dialect's markers, and yet never show the tools."""
        self.source, self.dialect = source, dialect
        self.words = names_in(source)  # among them, the names of the variables that it reads
        self._pretrained, self._secret = pretrained, secret
        self._metered = metering.metered(source)
        self._special_tokens = dict(pretrained.special_tokens_map)
        self._repairs: dict[tuple[bool, bool], list[Repair]] = {}
        if _PROBE not in self._probe(Conversation(example("user"), _TOOLS)):
            self.dialect = DESCRIBED
        named = Conversation([{"role": "user", "content": ".", "name": _PROBE}])
        self.shows_names = _PROBE in self._probe(named)
        # A prompt of one question, and whether an earlier answer has a space after it.
        self.opening = self._probe(Conversation(example("user")))
        answered = self._probe(Conversation(example("user assistant")))
        self.space_before_answer = answered.startswith(f"{self.opening} .")

    def render_whole(self, real: Conversation, first: Sequence[Step], options: Options) -> str:
        """After the `first` steps, take as few repairs as make the template show everything."""
        check = DropCheck(real, self._secret)
        steps = [*first, self._describe_tools] if self.dialect is DESCRIBED else [*first]
        shown = _after(steps, check.conversation)
        # A repair would move a last system message, and another would be continued.
        is_fixed = options.continue_final_message and real.messages[-1]["role"] == "system"
        repairs = () if is_fixed else self._repairs_for(shown)
        while True:
            try:
                check.require_all_in(self._render(shown, options))
                break
            except RequestError as error:
                no_place = error.code == "document_dropped" and shown.documents
                if no_place or isinstance(error, OverBudgetError):
                    raise
                if not (repair := next((r for r in repairs if r(shown) != shown), None)):
                    raise
            steps.append(repair)
            shown = repair(shown)
        return self._render(_after(steps, real), options)

    def _describe_tools(self, conversation: Conversation) -> Conversation:
        involved = conversation.involves_tools
        return DESCRIBED.fit(conversation, self.source) if involved else conversation

    def _calls_as_text(self, conversation: Conversation) -> Conversation:
        plain = self._describe_tools(replace(conversation, tools=[]))
        return replace(plain, tools=conversation.tools)

    def _repairs_for(self, conversation: Conversation) -> Iterator[Step]:
        """Those that this template needs, which tools and documents may change, and then all."""
        tools, documents = kind = bool(conversation.tools), bool(conversation.documents)
        if kind not in self._repairs:
            given = Conversation([], _TOOLS * tools, [{"text": "."}] * documents)
            self._repairs[kind] = [
                repair
                for repair in REPAIRS
                if not all(self._takes(given, words) for words in repair.examples)
            ]
        yield from self._repairs[kind]
        yield self._calls_as_text
        yield from REPAIRS

    def _takes(self, given: Conversation, words: str) -> bool:
        check = DropCheck(replace(given, messages=example(words)), self._secret)
        try:
            check.require_all_in(self._probe(check.conversation))
        except RequestError as error:
            return error.code == "document_dropped"  # they are checked last, and then described
        return True

    def _probe(self, conversation: Conversation) -> str:
        with suppress(RequestError):
            return self._render(conversation, Options())
        return ""

    def _render(self, conversation: Conversation, options: Options) -> str:
        if conversation.involves_tools:
            conversation = self.dialect.fit(conversation, self.source)
        try:
            with options.budget:
                text = self._pretrained.apply_chat_template(
                    conversation.messages,
                    tools=conversation.tools or ([] if self.dialect.needs_tool_list else None),
                    documents=conversation.documents or None,
                    chat_template=self._metered,
                    tokenize=False,
                    add_generation_prompt=options.add_generation_prompt,
                    continue_final_message=options.continue_final_message,
                    **self._special_tokens | conversation.variables,
                    **{metering.VARIABLE: options.budget},
                )
        except OverBudgetError:
            raise
        except Exception as error:  # a template is a program, and may raise anything
            raise RequestError(str(error), code="template_refused") from None
        if len(text) > _LONGEST:
            raise OverBudgetError(
                f"The model's chat template made over {_LONGEST} characters of this request. Send "
                "fewer messages, tools, documents or 'chat_template_kwargs'.",
                code="limit_exceeded",
            )
        return text


def _after(steps: Sequence[Step], conversation: Conversation) -> Conversation:
    return reduce(lambda shaped, step: step(shaped), steps, conversation)
