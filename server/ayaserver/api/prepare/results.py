"""Pairs the results in a chat's history with their calls. Most templates show no ids."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from ayaserver.api.request import Message, ToolCall
from ayaserver.errors import RequestError

NO_RESULT = "(no result)"


@dataclass
class _Call:
    sent_id: str
    id: str  # unique in the chat
    results: list[Message] = field(default_factory=list)


@dataclass
class _Turn:
    """An assistant's messages in a row and their calls, or one message of another role."""

    messages: list[Message] = field(default_factory=list)
    calls: list[_Call] = field(default_factory=list)


def with_results_in_order(messages: Sequence[Message]) -> list[Message]:
    """Each turn's results come straight after it, in the order of its calls."""
    turns: list[_Turn] = []
    taken = {call.id for message in messages for call in message.calls}
    seen, previous = {""}, ""
    for message in messages:
        if message.role == "tool":
            call = _call_of(message, turns)
            call.results.append(replace(message, call_id=call.id))
        else:
            if not message.role == previous == "assistant":
                turns.append(_Turn())
            calls = [_with_own_id(each, seen, taken) for each in message.calls]
            turns[-1].messages.append(replace(message, calls=calls) if calls else message)
            turns[-1].calls += (
                _Call(a.id, b.id) for a, b in zip(message.calls, calls, strict=True)
            )
        previous = message.role
    return [message for turn in turns for message in (*turn.messages, *_results(turn))]


def _with_own_id(call: ToolCall, seen: set[str], taken: set[str]) -> ToolCall:
    """Some servers give no ids, or start again in each turn. Cohere's templates look calls up."""
    if call.id in seen:
        names = (f"call_{number}" for number in range(len(seen), len(seen) + len(taken) + 1))
        call = replace(call, id=next(name for name in names if name not in taken))
        taken.add(call.id)
    seen.add(call.id)
    return call


def _call_of(result: Message, turns: list[_Turn]) -> _Call:
    """In the latest turn that has its id, the first call that still waits. No id fits any."""
    for turn in reversed(turns):
        fitting = [call for call in turn.calls if result.call_id in (call.sent_id, None, "")]
        if fitting := fitting or [call for call in turn.calls if not call.sent_id]:
            return next((call for call in fitting if not call.results), fitting[-1])
    which = f"has the id {result.call_id[:80]!r}" if result.call_id else "is there"
    raise RequestError(
        f"{result.place} is a tool's result, but no call before it {which}. Send the assistant's "
        "message with that call first, or send the text as a user's message.",
        param=result.place,
        code="unknown_tool_call",
    )


def _results(turn: _Turn) -> list[Message]:
    """A call that was passed over gets a stand-in, lest the next result be taken for its own."""
    answered = max((i + 1 for i, call in enumerate(turn.calls) if call.results), default=0)
    stand_in = Message(place=turn.messages[-1].place, role="tool", text=NO_RESULT)
    return [
        result
        for call in turn.calls[:answered]
        for result in call.results or [replace(stand_in, call_id=call.id)]
    ]
