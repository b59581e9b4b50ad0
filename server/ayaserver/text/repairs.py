"""Ways to reshape messages for a template that refuses or drops some. None loses any text.

Each looks only at roles, calls and whether text stands beside a call. So it does to the real
messages what it did to their placeholders.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from itertools import groupby

from ayaserver.text.conversation import REASONING_KEYS, Conversation, TemplateMessage, paragraphs

Messages = list[TemplateMessage]


@dataclass(frozen=True)
class Repair:
    reshape: Callable[[Messages], Messages]
    # A template that takes all of these whole does not need the repair. See `example`.
    examples: tuple[str, ...]

    def __call__(self, conversation: Conversation) -> Conversation:
        return replace(conversation, messages=self.reshape(conversation.messages))


def example(words: str) -> Messages:
    """A message for each word: a role, `call`, two `calls`, or `both` text and a call."""
    messages: Messages = []
    calls = results = 0
    for word in words.split():
        if count := {"call": 1, "calls": 2, "both": 1}.get(word):
            function = {"name": "example", "arguments": {}}
            made = [
                {"id": f"{number:09}", "type": "function", "function": function}
                for number in range(calls, calls + count)
            ]
            calls += count
            text = "." if word == "both" else ""
            messages.append({"role": "assistant", "content": text, "tool_calls": made})
        elif word == "tool":
            messages.append({"role": word, "content": ".", "tool_call_id": f"{results:09}"})
            results += 1
        else:
            messages.append({"role": word, "content": "."})
    return messages


def _one_system_message(messages: Messages) -> Messages:
    system = [message for message in messages if message["role"] == "system"]
    others = [message for message in messages if message["role"] != "system"]
    return [_joined(system), *others] if system else others


def _user_first(messages: Messages) -> Messages:
    first = next((i for i, each in enumerate(messages) if each["role"] != "system"), len(messages))
    if first < len(messages) and messages[first]["role"] == "user":
        return messages
    return [*messages[:first], {"role": "user", "content": ""}, *messages[first:]]


def _calls_joined(messages: Messages) -> Messages:
    return _runs_joined(messages, lambda message: message["role"] == "assistant")


def _one_call_a_turn(messages: Messages) -> Messages:
    results = defaultdict(list)
    for message in messages:
        if message["role"] == "tool":
            results[message.get("tool_call_id")].append(message)
    reshaped = []
    for message in messages:
        if "tool_calls" not in message and message["role"] != "tool":
            reshaped.append(message)
        for number, call in enumerate(message.get("tool_calls", ())):
            said = {"role": "assistant", "content": ""} if number else message
            reshaped += [said | {"tool_calls": [call]}, *results.pop(call["id"], ())]
    return reshaped


def _text_before_calls(messages: Messages) -> Messages:
    reshaped = []
    for message in messages:
        if "tool_calls" in message and message["content"].strip():
            said = {"role": "assistant", "content": message["content"]}
            reshaped += [said, message | {"content": ""}]
        else:
            reshaped.append(message)
    return reshaped


def _neighbours_joined(messages: Messages) -> Messages:
    return _runs_joined(messages, lambda message: message["role"] == "user" or _is_text(message))


def _one_answer_a_user(messages: Messages) -> Messages:
    """Mistral's templates count turns past calls and results, and want them to alternate."""
    reshaped: Messages = []
    runs = [list(run) for _, run in groupby(messages, lambda m: m["role"] in ("system", "user"))]
    for run in runs:
        if texts := [index for index, message in enumerate(run) if _is_text(message)]:
            before = [message for message in run[: texts[-1]] if not _is_text(message)]
            reshaped += [*before, _joined(run[index] for index in texts), *run[texts[-1] + 1 :]]
        elif run[0]["role"] == "assistant" and run is not runs[-1]:
            reshaped += [*run, {"role": "assistant", "content": ""}]
        else:
            reshaped += run
    return reshaped


def _system_as_user(messages: Messages) -> Messages:
    if messages[0]["role"] != "system":
        return messages
    return _neighbours_joined([messages[0] | {"role": "user"}, *messages[1:]])


def _is_text(message: TemplateMessage) -> bool:
    return message["role"] == "assistant" and "tool_calls" not in message


def _runs_joined(messages: Messages, joins: Callable[[TemplateMessage], bool]) -> Messages:
    reshaped: Messages = []
    for role, run in groupby(messages, lambda message: joins(message) and message["role"]):
        parts = list(run)
        reshaped += [_joined(parts)] if role else parts
    return reshaped


def _joined(messages: Iterable[TemplateMessage]) -> TemplateMessage:
    parts = list(messages)
    texts = {
        key: paragraphs(*(part.get(key, "") for part in parts))
        for key in ("content", *REASONING_KEYS)
    }
    calls = [call for part in parts for call in part.get("tool_calls", ())]
    return parts[0] | {key: held for key, held in (texts | {"tool_calls": calls}).items() if held}


# In the order in which they are tried.
REPAIRS = (
    Repair(_one_system_message, ("system system user", "user system user")),
    Repair(_user_first, ("assistant user", "call tool user assistant user", "system")),
    Repair(_calls_joined, ("user assistant call tool", "user call call tool tool")),
    Repair(_one_call_a_turn, ("user calls tool tool",)),
    Repair(_text_before_calls, ("user both tool",)),
    Repair(_neighbours_joined, ("user user", "user assistant assistant user")),
    Repair(_one_answer_a_user, ("user assistant call tool assistant", "user call tool user")),
    Repair(_system_as_user, ("system user", "system user assistant")),
)
