"""Why our scheduler ended a request. It crosses vLLM's processes as the text of a `stop_reason`."""

from msgspec import Struct, json


class Ending(Struct):
    grammar_problem: str | None = None  # without one, the logits were not numbers
    transient: bool = False  # the problem is no fault of the grammar

    def encode(self) -> str:
        return json.encode(self).decode()

    @classmethod
    def decode(cls, text: str) -> "Ending":
        return json.decode(text, type=cls)
