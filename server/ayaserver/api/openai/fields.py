"""A JSON object to a typed body. No field is dropped without a word."""

import difflib
import json
import re
from itertools import islice
from typing import Any, TypeVar

import msgspec

from ayaserver.api import integers
from ayaserver.api.refusals import unsupported
from ayaserver.errors import RequestError

S = TypeVar("S", bound=msgspec.Struct)

# These tag a request, and have no bearing on its answer.
TAGS = frozenset({
    "include_reasoning", "metadata", "parallel_tool_calls", "prompt_cache_key",
    "prompt_cache_options", "prompt_cache_retention", "request_id", "service_tier",
})  # fmt: skip

_INSTEAD = {
    "best_of": "Use 'n' with 'logprobs', and choose among the answers.",
    "prompt_logprobs": "On the completions route, use 'echo' with 'logprobs'.",
    "do_sample": "Set 'temperature' to 0 for greedy decoding.",
    "num_return_sequences": "Use 'n'.",
    "eos_token_id": "Use 'stop_token_ids'.",
    "random_seed": "Use 'seed'.",
    "chat_template": "Only the server's --chat_template can replace the model's template.",
    **dict.fromkeys(("messages", "tools", "documents"), "Send them to the chat completions route."),
    **dict.fromkeys(("functions", "function_call"), "Use 'tools' and 'tool_choice'."),
    "prompt": "Send it to the completions route, or use 'messages'.",
    **dict.fromkeys(("max_new_tokens", "max_length", "max_output_tokens"), "Use 'max_tokens'."),
    **dict.fromkeys(("result_length", "n_predict", "num_predict"), "Use 'max_tokens'."),
    **dict.fromkeys(("min_new_tokens", "min_length"), "Use 'min_tokens'."),
    **dict.fromkeys(("stop_sequences", "stop_strings"), "Use 'stop'."),
    **dict.fromkeys(("bad_words", "bad_words_ids", "suppress_tokens"), "Use 'logit_bias'."),
    **dict.fromkeys(("parameters", "extra_body"), "Put its fields at the top of the body."),
    **dict.fromkeys(("system", "preamble"), "Send it as a message with the role 'system'."),
    **dict.fromkeys(
        ("json_schema", "regex", "grammar", "guided_grammar"),
        "Use 'structured_outputs' with 'json', 'regex' or 'choice'.",
    ),
}
# Values that ask for nothing, where that is not false, zero or empty.
_NEUTRAL: dict[str, tuple[object, ...]] = {
    "num_beams": (1,),
    "num_return_sequences": (1,),
    "length_penalty": (1,),
    "typical_p": (1,),
    "tool_choice": ("none", "auto"),
    "function_call": ("none", "auto"),
    "modalities": (["text"],),
    "reasoning_effort": ("none",),
    # For these, even zero or an empty object asks for something.
    **dict.fromkeys(("add_generation_prompt", "prompt_logprobs", "web_search_options"), ()),
    **dict.fromkeys(("eos_token_id", "random_seed", "json_schema"), ()),
    "spaces_between_special_tokens": (True, False),
}
# Other servers' settings. Those that a route implements are not looked up here.
KNOWN = frozenset({
    *_INSTEAD, *_NEUTRAL,
    "add_special_tokens", "allowed_token_ids", "audio", "chat_template",
    "chat_template_kwargs", "continue_final_message", "documents", "early_stopping", "echo",
    "functions", "guided_decoding_backend", "guided_whitespace_pattern", "kv_transfer_params",
    "logits_processors", "logprob_token_ids", "max_time", "media_io_kwargs", "mirostat",
    "mm_processor_kwargs", "moderation", "no_repeat_ngram_size", "penalty_alpha",
    "prompt_embeds", "repetition_detection", "return_prompt_text", "return_token_ids",
    "return_tokens_as_token_ids", "store", "structural_tag", "suffix", "thinking_token_budget",
    "tools", "top_a", "top_logprobs", "use_beam_search", "verbosity", "vllm_xargs",
})  # fmt: skip
_UNKNOWN_NAMED = 16


def read_fields(kind: type[S], body: dict[str, Any]) -> tuple[S, list[str]]:
    """Return the typed body, and the names of fields that mean nothing to this server."""
    given = _without_nulls(body)
    own = kind.__struct_fields__
    others = [name for name in given if name not in own and name not in TAGS]
    for name in others:
        if name in KNOWN:
            _require_neutral(name, given)
    unknown = [name[:64] for name in islice((n for n in others if n not in KNOWN), _UNKNOWN_NAMED)]
    for name in unknown:
        _refuse_misspelling(name, own)
    return convert(given, kind), unknown


def convert(given: dict[str, Any], kind: type[S]) -> S:
    given = integers.in_fields(given, kind)
    try:
        return msgspec.convert(given, kind)
    except msgspec.ValidationError as error:
        raise _explain(error, given) from None


def _without_nulls(fields: dict[str, Any]) -> dict[str, Any]:
    """A null means the default, except inside a schema, where it is a value."""
    nested = ("stream_options", "response_format", "json_schema", "structured_outputs")
    return {
        name: _without_nulls(value) if name in nested and isinstance(value, dict) else value
        for name, value in fields.items()
        if value is not None
    }


def _require_neutral(name: str, given: dict[str, Any]) -> None:
    value = given[name]
    neutral = value in _NEUTRAL[name] if name in _NEUTRAL else not value
    if name == "best_of":
        neutral = value in (1, given.get("n"))
    elif name == "do_sample":
        neutral = value == (given.get("temperature") != 0)
    if not neutral:
        raise unsupported(name, _INSTEAD.get(name, "Leave it out."))


def _refuse_misspelling(name: str, own: tuple[str, ...]) -> None:
    for meant in difflib.get_close_matches(name.strip().lower(), own, n=1, cutoff=0.8):
        message = f"Unknown field {name!r}. Did you mean '{meant}'?"
        raise RequestError(message, param=name, code="unknown_parameter")


def _explain(error: msgspec.ValidationError, given: dict[str, Any]) -> RequestError:
    """Reword "Expected `int` >= 1 - at `$.n`" with the value that was given."""
    problem, found, path = str(error).rpartition(" - at `$.")
    if not found:
        name = str(error).split("`")[1]
        return RequestError(f"'{name}' is required.", param=name, code="missing_parameter")
    path = path.rstrip("`").removesuffix("[...]")
    problem = problem[0].lower() + problem[1:200].replace("`", "").replace(" | null", "")
    value: Any = given
    for key, index in re.findall(r"(\w+)|\[(\d+)\]", path):
        value = value[key] if key else value[int(index)]
    if "of length" in problem:
        problem += f", got {len(value)}"
    elif isinstance(value, int | float) and ", got" not in problem:
        problem += f", got {json.dumps(value)[:40]}"
    elif "enum" in problem and path.endswith("role"):
        problem = "expected system, developer, user, assistant or tool"
    elif "enum" in problem and path == "truncation_side":
        problem = "expected left or right"
    elif "enum" in problem and path.endswith("format.type"):
        problem = "expected text, json_object or json_schema"
    elif problem.startswith("invalid") and path.startswith("tool_choice"):
        problem = 'expected none, auto, required or {"type": "function", "function": {"name": ...}}'
    elif "enum" in problem and path.endswith(".type"):
        problem = f"expected {'object' if path.endswith('parameters.type') else 'function'}"
    return RequestError(f"Invalid '{path}': {problem}.", param=path, code="invalid_value")
