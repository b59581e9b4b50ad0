"""Masks from our workers, in place of vLLM's grammar backend. This runs in its engine's process.

vLLM would compile a grammar in two of its processes, and fill the masks one by one between steps.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ayaserver.backends.vllm.endings import Ending
from ayaserver.backends.vllm.internals import Internals
from ayaserver.grammars.masks import WAIT_SECONDS, fill_masks
from ayaserver.grammars.pool import Pool
from ayaserver.grammars.remote import GrammarState
from ayaserver.grammars.wire import Owner, Source

# vLLM cannot take a request out of a step that has begun. So one whose masks may be slow joins a
# step only once it has them, and one that is late all the same fails.
_SLOW_SECONDS = 0.15  # at worst, for all the sequences of one grammar
_DEADLINE_SECONDS = 0.3
_OVERDUE = f"A step waited {_DEADLINE_SECONDS} s for it. Simplify it, or lower 'n'"


class Grammars:
    def __init__(self, model_config: Any) -> None:
        eos = getattr(model_config.hf_text_config, "eos_token_id", None)
        eos = [eos] if isinstance(eos, int) else eos or []
        self.pool = Pool(Path(model_config.tokenizer), model_config.get_vocab_size(), eos)
        self._states: dict[str, GrammarState] = {}

    def open(self, request: Any) -> None:
        if request.use_structured_output:
            params = request.sampling_params
            source, ends = Source(*params.extra_args["grammar"]), tuple(params.stop_token_ids)
            owner = Owner(params.extra_args["owner"]["key"], request.priority)
            self._states[request.request_id] = self.pool.open(source, ends, owner)

    def is_ready(self, request: Any) -> bool:
        state = self._states.get(request.request_id)
        return state is None or state.ready

    def prepare_step(self, vllm: Internals) -> None:
        for request_id in [each for each in self._states if each not in vllm.requests]:
            self._states.pop(request_id).close()
        self.pool.poll(len(vllm.requests))
        self._hold_back(vllm)
        for request_id, state in self._states.items():
            if state.ready:
                vllm.attach(vllm.requests[request_id], state)

    def masks(self, request_ids: list[str], drafts: list[Sequence[int]]) -> np.ndarray:
        states = [self._states[each] for each in request_ids]
        masks = self._fill(states, drafts, _DEADLINE_SECONDS)
        for state in states:
            if not state.answered:
                state.give_up(_OVERDUE)
        return masks

    def failures(self) -> dict[str, Ending]:
        return {
            request_id: Ending(state.failure, state.transient)
            for request_id, state in self._states.items()
            if state.failure
        }

    def _hold_back(self, vllm: Internals) -> None:
        running = [(r, state) for r in vllm.running if (state := self._states.get(r.request_id))]
        due = [state for request, state in running if not request.num_output_placeholders]
        if not all(state.ready or state.late for state in due):
            self._fill(due, [()] * len(due), WAIT_SECONDS)
        for request, state in running:
            worker = state.worker
            is_slow = worker.mask_seconds * len(worker.states) > _SLOW_SECONDS
            if is_slow if request.num_output_placeholders else not state.ready:
                vllm.sit_out(request)

    def _fill(
        self, states: list[GrammarState], drafts: Sequence[Sequence[int]], seconds: float
    ) -> np.ndarray:
        rows = len(states) + sum(map(len, drafts))
        masks = np.full((rows, self.pool.words), -1, np.int32)
        fill_masks(states, masks, drafts, seconds)
        return masks
