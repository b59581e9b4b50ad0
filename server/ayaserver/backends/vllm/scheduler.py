"""vLLM's own schedulers, with masks from our workers in place of its grammar backend.

vLLM would compile a grammar in two of its processes, and fill the masks one by one between steps.
This runs in its engine's process, where `--scheduler-cls` names `make_scheduler`.
"""

import os
from pathlib import Path
from typing import Any

import numpy as np
from vllm.utils.import_utils import resolve_obj_by_qualname
from vllm.v1.core.sched.async_scheduler import AsyncScheduler
from vllm.v1.core.sched.output import GrammarOutput
from vllm.v1.core.sched.scheduler import Scheduler
from vllm.v1.engine import EngineCoreOutput, EngineCoreOutputs, FinishReason
from vllm.v1.request import RequestStatus

from ayaserver.backends.vllm.policy_scheduler import follow_policy
from ayaserver.grammars.masks import WAIT_SECONDS, fill_masks
from ayaserver.grammars.pool import Pool
from ayaserver.grammars.remote import GrammarState
from ayaserver.grammars.wire import Owner, Source

# vLLM cannot take a request out of a step that has begun. So one whose masks may be slow joins a
# step only once it has them, and one that is late all the same fails.
_SLOW_SECONDS = 0.15  # at worst, for all the sequences of one grammar
_LAST_CALL_SECONDS = 0.3
_OVERDUE = f"A step waited {_LAST_CALL_SECONDS} s for it. Simplify it, or lower 'n'"
_THEIRS = "_AYASERVER_SCHEDULER_CLASS"


def around(scheduler_class: str) -> str:
    """The name to give vLLM. An operator's own class stays, with our grammars on top of it."""
    if scheduler_class != (ours := f"{__name__}.make_scheduler"):
        os.environ[_THEIRS] = scheduler_class  # for the engine's process, which starts later
    return ours


def make_scheduler(**arguments: Any) -> Any:
    if theirs := os.environ.get(_THEIRS):
        base = resolve_obj_by_qualname(theirs)
        return type(base.__name__, (_Constrained, base), {})(**arguments)
    overlaps = arguments["vllm_config"].scheduler_config.async_scheduling
    return follow_policy((_Overlapping if overlaps else _Constrained)(**arguments))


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


class _Constrained(Scheduler):
    def __init__(self, **arguments: Any) -> None:
        super().__init__(**arguments)
        model = arguments["vllm_config"].model_config
        eos = getattr(model.hf_text_config, "eos_token_id", None)
        eos = [eos] if isinstance(eos, int) else eos or []
        self._pool = Pool(Path(model.tokenizer), model.get_vocab_size(), eos)
        self._states: dict[str, GrammarState] = {}
        self.structured_output_manager.grammar_init = lambda request: None

    def add_request(self, request: Any) -> None:
        super().add_request(request)
        if request.use_structured_output:
            params = request.sampling_params
            source, ends = Source(*params.extra_args["grammar"]), tuple(params.stop_token_ids)
            owner = Owner(params.extra_args.get("owner", {}).get("key", ""), request.priority)
            self._states[request.request_id] = self._pool.open(source, ends, owner)

    def schedule(self, *arguments: Any, **named: Any) -> Any:
        for request_id in [each for each in self._states if each not in self.requests]:
            self._states.pop(request_id).close()
        self._pool.poll(len(self.requests))
        running = [(r, c) for r in self.running if (c := self._states.get(r.request_id))]
        self._hold_back(running)
        for request_id, state in self._states.items():
            structured = self.requests[request_id].structured_output_request
            if state.ready and structured.grammar is None:
                structured.grammar = _Grammar(state)  # vLLM schedules nothing before this
        return super().schedule(*arguments, **named)

    def _hold_back(self, running: list[tuple[Any, GrammarState]]) -> None:
        due = [state for request, state in running if not request.num_output_placeholders]
        if not all(state.ready or state.late for state in due):
            self._fill(due, [()] * len(due), WAIT_SECONDS)
        for request, state in running:
            worker = state.worker
            is_slow = worker.mask_seconds * len(worker.states) > _SLOW_SECONDS
            if is_slow if request.num_output_placeholders else not state.ready:
                request.next_decode_eligible_step = getattr(self, "current_step", 0) + 2

    def get_grammar_bitmask(self, step: Any) -> Any:
        ids = [
            each
            for each in step.num_scheduled_tokens
            if each in self._states and (r := self.requests.get(each)) and not r.is_prefill_chunk
        ]
        if not ids:
            return None
        states = [self._states[each] for each in ids]
        drafts = [step.scheduled_spec_decode_tokens.get(each, ()) for each in ids]
        masks = self._fill(states, drafts, _LAST_CALL_SECONDS)
        for state in states:
            if not state.answered:
                state.problem = state.failure or _OVERDUE
        return GrammarOutput(ids, masks)

    def _fill(self, states: list[GrammarState], drafts: list[Any], seconds: float) -> np.ndarray:
        rows = len(states) + sum(map(len, drafts))
        masks = np.full((rows, self._pool.words), -1, np.int32)
        fill_masks(states, masks, drafts, seconds)
        return masks

    def update_from_output(self, *arguments: Any, **named: Any) -> Any:
        """A request whose grammar has failed ends first, which drops its token of this step."""
        failed = [
            (request, state.failure)
            for request_id, state in self._states.items()
            if state.failure and (request := self.requests.get(request_id))
        ]
        for request, _ in failed:
            self.finish_requests(request.request_id, RequestStatus.FINISHED_ERROR)
        outputs = super().update_from_output(*arguments, **named)
        for request, problem in failed:
            ending = EngineCoreOutput(
                request.request_id, [], finish_reason=FinishReason.ERROR, stop_reason=problem
            )
            outputs.setdefault(request.client_index, EngineCoreOutputs()).outputs.append(ending)
        return outputs


class _Overlapping(_Constrained, AsyncScheduler):
    pass
