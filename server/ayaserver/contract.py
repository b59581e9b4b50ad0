"""What the front asks of a backend: token ids in, token ids out."""

from collections.abc import AsyncGenerator
from typing import Literal, Protocol

from msgspec import Struct

FinishReason = Literal["stop", "length"]

MAX_LOGPROBS = 20
# Below this, dividing by the temperature overflows, and sampling is greedy in all but name.
MIN_TEMPERATURE = 1e-5


class Sampling(Struct, frozen=True, kw_only=True):
    """How to choose tokens. The front has checked every range and token id."""

    max_tokens: int  # 0 only scores the prompt
    min_tokens: int = 0  # stop tokens cannot be chosen before this many
    temperature: float = 1.0  # 0 is greedy
    top_k: int = 0  # 0 is off
    top_p: float = 1.0  # applies to what top_k leaves
    min_p: float = 0.0
    seed: int | None = None  # from 0 to 2**63 - 1
    presence_penalty: float = 0.0  # over generated tokens
    frequency_penalty: float = 0.0  # over generated tokens
    repetition_penalty: float = 1.0  # over the prompt and generated tokens
    logit_bias: dict[int, float] = {}
    # The only tokens that stop: the front adds the model's own unless `ignore_eos` is set.
    stop_token_ids: tuple[int, ...] = ()
    logprobs: int | None = None  # how many alternatives to report for each generated token
    prompt_logprobs: int | None = None  # the same, for each prompt token after the first
    json_schema: str | None = None  # as JSON text
    priority: int = 0  # lower goes first
    key: str = ""  # the name of the API key: keys get equal numbers of running sequences
    group: str = ""  # the same for all sequences of one request, which get one share between them
    cache_salt: str = ""  # prefixes are shared only among equal salts
    # In llguidance's Lark syntax, and never beside `json_schema`. The backend tries either one in
    # a process of its own, and refuses it with `invalid_schema` before any output.
    grammar: str | None = None
    grammar_field: str = "response_format"  # the part of the request that such a refusal names
    prediction: tuple[int, ...] = ()  # what the answer may repeat; it changes only the speed
    adapter: str = ""  # a name from --lora_modules, or none for the model itself
    # Score each of these after the prompt, and generate nothing. The longest fits in the context.
    labels: tuple[tuple[int, ...], ...] = ()


class Logprobs(Struct, frozen=True):
    """One position's log-probabilities, before temperature, penalties and bias."""

    chosen: float
    top: list[tuple[int, float]]  # token id and log-probability, best first


class Output(Struct, frozen=True, kw_only=True):
    """What a request gained since its last output."""

    token_ids: list[int]  # a stop token is included, as the last
    logprobs: list[Logprobs] | None = None  # one for each of `token_ids`
    prompt_logprobs: list[Logprobs] | None = None  # in the first output; starts at the second token
    cached_tokens: int = 0  # prompt tokens that came from the prefix cache
    finish_reason: FinishReason | None = None
    label_logprobs: list[float] | None = None  # a sum for each label, in the only output
    prefill_seconds: float = 0.0  # in the first output: the time since it left the queue


class Stats(Struct, frozen=True, kw_only=True):
    """The engine's state now. Counts of events run from its start."""

    running: int = 0
    waiting: int = 0
    kv_cache_usage: float = 0.0  # from 0 to 1; blocks kept only for prefix reuse count as free
    preemptions: int = 0
    prefix_queries: int = 0  # in tokens
    prefix_hits: int = 0  # in tokens
    gpu_memory_bytes: dict[str, int] = {}  # in use, by device
    drafts: int = 0  # times that a sequence had draft tokens verified in a step
    draft_tokens: int = 0
    accepted_tokens: int = 0  # of those


class Capacity(Struct, frozen=True, kw_only=True):
    """What a started backend can hold."""

    max_model_len: int  # a prompt plus its `max_tokens` must not exceed this
    kv_block_tokens: int
    kv_blocks: int
    reads_predictions: bool = False


class Backend(Protocol):
    """An engine behind the API. All calls come from the server's event loop."""

    async def start(self) -> Capacity:
        """Plan, load and check the model without blocking the loop, or raise `StartupError`."""

    def generate(
        self, request_id: str, prompt: list[int], sampling: Sampling
    ) -> AsyncGenerator[Output, None]:
        """Stream one sequence, until an output has a finish reason. Closing cancels the work.

        `request_id` is unique. Raises `RequestError` or `GenerationError`.
        """

    def stats(self) -> Stats:
        """Return at once, also before `start`."""

    async def wait_until_dead(self) -> str:
        """Return the reason, once a started engine has ended or hung without being asked to."""

    async def stop(self) -> None:
        """End every process of the backend. Safe to call at any time, also during `start`."""
