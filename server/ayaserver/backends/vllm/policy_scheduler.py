"""Makes vLLM's scheduler follow our policy. This runs in its engine's process.

vLLM's own priorities only order its queue: they preempt nobody for a newcomer, and know no shares.
"""

import logging
import math
import time
from typing import Any

from ayaserver.contract import Sampling
from ayaserver.policy import Policy, cpu_logits_budget

_NEEDED = (
    "_preempt_request",
    "_is_blocked_waiting_status",
    "_try_promote_blocked_waiting_request",
    "skipped_waiting",
)


def follow_policy(scheduler: Any) -> Any:
    first_come = scheduler.vllm_config.scheduler_config.policy == "fcfs"
    if first_come and all(hasattr(scheduler, name) for name in _NEEDED):
        scheduler.schedule = _PolicyScheduler(scheduler).schedule
    else:
        logging.getLogger("vllm").warning(
            "With this version or --scheduling_policy, vLLM's own order holds: nobody is preempted "
            "for an urgent request, and there are no fair shares."
        )
    return scheduler


class _Sequence:
    """A request of vLLM's, as the policy sees it."""

    def __init__(self, request: Any) -> None:
        self.request = request
        owner = (request.sampling_params.extra_args or {}).get("owner", {})
        self.sampling = Sampling(max_tokens=0, priority=request.priority, **owner)
        self.arrived = time.monotonic()
        self.passed_over_since: float | None = None
        self.ended = False

    @property
    def generated(self) -> int:
        return int(self.request.num_output_tokens)


class _PolicyScheduler:
    """Before each step, makes room and shows vLLM only those who may start."""

    def __init__(self, vllm: Any) -> None:
        self._vllm, self._schedule = vllm, vllm.schedule
        config = vllm.vllm_config
        on_cpu = config.device_config.device_type == "cpu"
        logits_budget = (
            cpu_logits_budget(config.model_config.get_vocab_size()) if on_cpu else math.inf
        )
        self._policy: Policy[_Sequence] = Policy(most_running=logits_budget)
        self._sequences: dict[str, _Sequence] = {}
        self._preempted: set[str] = set()

    def schedule(self, *arguments: Any, **named: Any) -> Any:
        vllm, sequences = self._vllm, self._sequences
        self._sync_with_vllm()
        # When the cache runs out, vLLM preempts the last.
        vllm.running.sort(key=lambda request: self._policy.level(sequences[request.request_id]))
        self._preempted = set()
        chosen = dict.fromkeys(self._choose() if vllm.waiting else ())
        hidden = [
            request for request in vllm.waiting if sequences[request.request_id] not in chosen
        ]
        vllm.waiting.clear()
        vllm.waiting.extend(sequence.request for sequence in chosen)
        blocked = list(vllm.skipped_waiting)
        vllm.skipped_waiting.clear()
        step = self._schedule(*arguments, **named)
        vllm.waiting.extend(hidden)
        vllm.skipped_waiting.extend(blocked)
        step.preempted_req_ids |= self._preempted
        self._policy.age(
            (sequences[name] for name in step.num_scheduled_tokens), sequences.values()
        )
        return step

    def _sync_with_vllm(self) -> None:
        vllm, sequences = self._vllm, self._sequences
        for name in sequences.keys() - vllm.requests.keys():
            sequences.pop(name).ended = True
        if len(sequences) < len(vllm.requests):
            sequences |= {
                name: _Sequence(r) for name, r in vllm.requests.items() if name not in sequences
            }
        for request in list(vllm.skipped_waiting):  # such as those that waited for a grammar
            blocked = vllm._is_blocked_waiting_status(request.status)
            if not blocked or vllm._try_promote_blocked_waiting_request(request):
                vllm.skipped_waiting.remove_request(request)
                vllm.waiting.add_request(request)

    def _choose(self) -> list[_Sequence]:
        vllm, policy = self._vllm, self._policy
        running = [self._sequences[request.request_id] for request in vllm.running]
        # One that was preempted cannot go on before its last token has been read.
        waiting = [
            self._sequences[r.request_id] for r in vllm.waiting if not r.num_output_placeholders
        ]
        chosen: list[_Sequence] = []
        tokens = promised = 0
        while tokens < vllm.max_num_scheduled_tokens:
            for sequence in policy.line(waiting, running):
                while (needs := self._needs(sequence, len(running), promised)) is None:
                    if not (other := policy.preempted_by(sequence, running, chosen)):
                        break
                    self._preempt(other, running)
                if needs:
                    break
                if len(running) < vllm.max_num_running_reqs:
                    return [*chosen, sequence]  # it lacks blocks, and nobody may pass it
            else:
                break
            self._clear_the_step_for(sequence, running, chosen)
            tokens, promised = tokens + needs[0], promised + needs[1]
            waiting.remove(sequence)
            running.append(sequence)
            chosen.append(sequence)
        return chosen

    def _needs(self, sequence: _Sequence, running: int, promised: int) -> tuple[int, int] | None:
        """The tokens and free blocks that it would take, or None if there is no room."""
        vllm, request, cache = self._vllm, sequence.request, self._vllm.kv_cache_manager
        if running >= vllm.max_num_running_reqs:
            return None
        in_use = cached = 0
        if cache.enable_caching and not request.skip_reading_prefix_cache:
            hit_blocks, cached = cache.coordinator.find_longest_cache_hit(
                request.block_hashes, request.num_tokens - 1
            )[:2]
            in_use = sum(block.ref_cnt > 0 for block in hit_blocks[0])
        blocks = -(-request.num_tokens // vllm.block_size) - in_use
        fits = promised + blocks <= cache.block_pool.get_num_free_blocks()
        return (request.num_tokens - cached, blocks) if fits else None

    def _clear_the_step_for(
        self, sequence: _Sequence, running: list[_Sequence], chosen: list[_Sequence]
    ) -> None:
        """vLLM serves running prompts first, so a long one would leave no tokens for `sequence`."""
        level = self._policy.level
        for other in [each for each in running if level(each) > level(sequence)]:
            behind = other.request.num_tokens - other.request.num_computed_tokens
            if behind >= self._vllm.max_num_scheduled_tokens and other not in chosen:
                self._preempt(other, running)

    def _preempt(self, sequence: _Sequence, running: list[_Sequence]) -> None:
        running.remove(sequence)
        self._vllm.running.remove(sequence.request)
        self._vllm._preempt_request(sequence.request, time.monotonic())
        self._preempted.add(sequence.request.request_id)
