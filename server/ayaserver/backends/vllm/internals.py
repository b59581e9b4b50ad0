"""All that we need of vLLM's engine beyond its public interfaces, and where its versions differ.

The rest of this package keeps to `AsyncLLM`, the command line and the methods of
`SchedulerInterface`. A vLLM that lacks one of these names does not start.
"""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import fields
from operator import attrgetter
from typing import Any

import numpy as np
from vllm import __version__
from vllm.v1.engine import EngineCoreOutput, EngineCoreOutputs, FinishReason
from vllm.v1.metrics.stats import SchedulerStats
from vllm.v1.request import RequestStatus

from ayaserver.grammars.remote import GrammarState

_NEEDED = (
    "_preempt_request",
    "current_step",
    "kv_cache_manager.allocate_slots",
    "kv_cache_manager.coordinator.find_longest_cache_hit",
    "max_num_running_reqs",
    "max_num_scheduled_tokens",
    "requests",
    "running",
    "scheduler_config.enable_chunked_prefill",
    "scheduler_config.long_prefill_token_threshold",
    "structured_output_manager.grammar_bitmask",
    "structured_output_manager.grammar_init",
    "waiting",
)
_SCHEDULER_COUNTS_PREEMPTIONS = "num_preempted_reqs" in {f.name for f in fields(SchedulerStats)}

# Given requests' ids and the draft of each, returns a row for each and one for each draft token.
MaskMaker = Callable[[list[str], list[Sequence[int]]], np.ndarray]


def preemptions(scheduler_stats: Any, iteration_stats: Any) -> int:
    """Of one step, for which vLLM may leave out either argument."""
    stats = scheduler_stats if _SCHEDULER_COUNTS_PREEMPTIONS else iteration_stats
    return 0 if stats is None else stats.num_preempted_reqs


class Internals:
    def __init__(self, scheduler: Any, make_masks: MaskMaker) -> None:
        for name in _NEEDED:
            try:
                attrgetter(name)(scheduler)
            except AttributeError:
                raise RuntimeError(
                    f"The scheduler of vLLM {__version__} has no {name}, which priorities and "
                    "grammars need. Use vLLM 0.24, 0.32 or 0.36."
                ) from None
        self._scheduler, self._make_masks = scheduler, make_masks
        self.requests: dict[str, Any] = scheduler.requests
        self.slots: int = scheduler.max_num_running_reqs
        self.step_tokens: int = scheduler.max_num_scheduled_tokens
        self.lacked_blocks: set[str] = set()  # those for which the last step found no room
        self._preempted: set[str] = set()
        grammars, cache = scheduler.structured_output_manager, scheduler.kv_cache_manager
        grammars.grammar_init, grammars.grammar_bitmask = lambda request: None, self._masks
        self._allocate, cache.allocate_slots = cache.allocate_slots, self._watch_allocation

    @property
    def running(self) -> list[Any]:
        """When the cache runs out, vLLM preempts the last of this list."""
        return self._scheduler.running

    @property
    def waiting(self) -> list[Any]:
        return list(self._scheduler.waiting)

    def uncached_tokens(self, request: Any) -> int:
        find = self._scheduler.kv_cache_manager.coordinator.find_longest_cache_hit
        return request.num_tokens - find(request.block_hashes, request.num_tokens - 1)[1]

    def preempt(self, request: Any) -> None:
        self.running.remove(request)
        self._scheduler._preempt_request(request, time.monotonic())
        self._preempted.add(request.request_id)

    def schedule(self, schedule: Callable[[], Any]) -> Any:
        self.lacked_blocks = set()
        self._scheduler.max_num_scheduled_tokens = self._budget()
        step = schedule()
        step.preempted_req_ids |= self._preempted  # 0.24 names only those that it chose
        self._preempted = set()
        return step

    @contextmanager
    def only_waiting(self, requests: list[Any]) -> Iterator[None]:
        """Meanwhile, vLLM's queue holds just these, in this order."""
        queue, shown = self._scheduler.waiting, set(requests)
        hidden = [request for request in queue if request not in shown]
        queue.remove_requests(list(queue))
        for request in requests:
            queue.add_request(request)
        yield
        for request in hidden:
            queue.add_request(request)

    def skip_grammar_queue(self, request: Any) -> None:
        """For a new request. 0.24 starts those that waited for a grammar before all others."""
        request.status = RequestStatus.WAITING

    def attach(self, request: Any, state: GrammarState) -> None:
        if request.structured_output_request.grammar is None:
            request.structured_output_request.grammar = _Grammar(state)

    def sit_out(self, request: Any) -> None:
        """Leave a running request out of the next step."""
        assert hasattr(request, "next_decode_eligible_step"), "this vLLM cannot hold a request back"
        request.next_decode_eligible_step = self._scheduler.current_step + 2

    def report_ending(self, outputs: dict[int, Any], request: Any, reason: str) -> None:
        """Add a failed request to a step's outputs. `reason` arrives as its `stop_reason`."""
        batch = outputs.setdefault(request.client_index, EngineCoreOutputs())
        ending = {"finish_reason": FinishReason.ERROR, "stop_reason": reason}
        batch.outputs.append(EngineCoreOutput(request.request_id, [], **ending))
        if (packed := getattr(batch, "packed_logprobs", None)) is not None:
            packed.cu_num_generated_tokens.append(len(packed.logprobs))  # 0.36: one for each output

    def _budget(self) -> int:
        """From 0.32, a lone request is not cut into chunks, which a scored prompt's logits need."""
        config = self._scheduler.scheduler_config
        # Without chunked prefill, a prompt that is longer than the budget would never start.
        chunk = config.enable_chunked_prefill and config.long_prefill_token_threshold
        if chunk and sum(self._scheduler.get_request_counts()) == 1:
            params = (request.sampling_params for request in self.requests.values())
            if any(each.prompt_logprobs is not None for each in params):
                return min(chunk, self.step_tokens)
        return self.step_tokens

    def _watch_allocation(self, request: Any, *arguments: Any, **named: Any) -> Any:
        if (blocks := self._allocate(request, *arguments, **named)) is None:
            self.lacked_blocks.add(request.request_id)
        return blocks

    def _masks(self, _requests: Any, ids: list[str], drafts_by_id: dict[str, Any]) -> np.ndarray:
        drafts = [drafts_by_id.get(each, ()) for each in ids]
        masks = self._make_masks(ids, drafts)
        # 0.36 gives every request the rows of the longest possible draft.
        longest = getattr(self._scheduler.vllm_config, "num_spec_tokens_for_verification", 0)
        if not longest:
            return masks
        used = np.arange(1 + longest) <= np.array([len(draft) for draft in drafts])[:, None]
        padded = np.full((used.size, masks.shape[1]), -1, np.int32)
        padded[used.ravel()] = masks
        return padded


class _Grammar:
    """As much of vLLM's `StructuredOutputGrammar` as its scheduler calls."""

    def __init__(self, state: GrammarState) -> None:
        self._state = state

    def accept_tokens(self, request_id: str, tokens: list[int]) -> bool:
        for token in tokens:
            self._state.advance(token)
        return True

    def validate_tokens(self, tokens: list[int]) -> list[int]:
        return tokens  # the masks will reject a wrong draft

    def is_terminated(self) -> bool:
        return False
