"""Makes vLLM's scheduler follow our policy. This runs in its engine's process.

vLLM's own priorities only order its queue: they preempt nobody for a newcomer, and know no shares.
"""

import math
import time
from collections.abc import Callable
from typing import Any

from ayaserver.backends.vllm.internals import Internals
from ayaserver.contract import Sampling
from ayaserver.policy import Policy, Running, cpu_logits_budget


class _Sequence:
    """A request of vLLM's, as the policy sees it."""

    def __init__(self, request: Any) -> None:
        self.request = request
        owner = request.sampling_params.extra_args["owner"]
        self.sampling = Sampling(max_tokens=0, priority=request.priority, **owner)
        self.arrived = time.monotonic()
        self.ended = False

    @property
    def generated(self) -> int:
        return int(self.request.num_output_tokens)


class PolicyScheduler:
    """Before each step, makes room and shows vLLM only those who may start."""

    def __init__(self, vllm: Internals, config: Any) -> None:
        self._vllm = vllm
        on_cpu = config.device_config.device_type == "cpu"
        logits_budget = (
            cpu_logits_budget(config.model_config.get_vocab_size()) if on_cpu else math.inf
        )
        self._policy: Policy[_Sequence] = Policy(most_running=logits_budget)
        self._sequences: dict[str, _Sequence] = {}

    def add(self, request: Any) -> None:
        self._vllm.skip_grammar_queue(request)
        self._sequences[request.request_id] = _Sequence(request)

    def schedule(self, schedule: Callable[[], Any], is_ready: Callable[[Any], bool]) -> Any:
        vllm, sequences = self._vllm, self._sequences
        for name in sequences.keys() - vllm.requests.keys():
            sequences.pop(name).ended = True
        vllm.running.sort(key=lambda request: self._policy.level(sequences[request.request_id]))
        # One that was preempted cannot go on before its last token has been read.
        waiting = [r for r in vllm.waiting if is_ready(r) and not r.num_output_placeholders]
        chosen = self._choose([sequences[request.request_id] for request in waiting])
        with vllm.only_waiting([sequence.request for sequence in chosen]):
            step = schedule()
        for name in step.preempted_req_ids & sequences.keys():
            self._policy.note_preemption(sequences[name])
        served = (sequences[name] for name in step.num_scheduled_tokens)
        self._policy.age(served, sequences.values())
        return step

    def _choose(self, waiting: list[_Sequence]) -> list[_Sequence]:
        vllm = self._vllm
        running = Running(self._sequences[request.request_id] for request in vllm.running)
        chosen: list[_Sequence] = []
        tokens = 0
        while waiting and tokens < vllm.step_tokens:
            line = self._policy.line(waiting, running)
            if len(running) < vllm.slots:
                sequence = next(iter(line), None)
            else:
                sequence = next((s for s in line if self._make_room(s, running, chosen)), None)
            if sequence is None:
                break
            self._clear_the_step_for(sequence, running, chosen)
            if sequence.request.request_id in vllm.lacked_blocks:
                # Only vLLM knows how many it needs, so one sequence is preempted in each step.
                self._make_room(sequence, running, chosen)
                return [*chosen, sequence]  # nobody may pass it
            tokens += vllm.uncached_tokens(sequence.request)
            waiting.remove(sequence)
            running.append(sequence)
            chosen.append(sequence)
        return chosen

    def _make_room(
        self, sequence: _Sequence, running: Running[_Sequence], chosen: list[_Sequence]
    ) -> bool:
        if other := self._policy.preempted_by(sequence, running, chosen):
            self._preempt(other, running)
        return other is not None

    def _clear_the_step_for(
        self, sequence: _Sequence, running: Running[_Sequence], chosen: list[_Sequence]
    ) -> None:
        """vLLM serves running prompts first, so a long one would leave no tokens for `sequence`."""
        level = self._policy.level
        for other in [each for each in running if level(each) > level(sequence)]:
            behind = other.request.num_tokens - other.request.num_computed_tokens
            if behind >= self._vllm.step_tokens and other not in chosen:
                self._preempt(other, running)

    def _preempt(self, sequence: _Sequence, running: Running[_Sequence]) -> None:
        running.remove(sequence)
        self._vllm.preempt(sequence.request)
