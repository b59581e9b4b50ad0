"""Makes vLLM's scheduler follow our policy. This runs in its engine's process.

vLLM's own priorities only order its queue: they displace nobody for a newcomer, and know no shares.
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
        scheduler.schedule = _Usher(scheduler).schedule
    else:
        logging.getLogger("vllm").warning(
            "With this version or --scheduling_policy, vLLM's own order holds: nobody is displaced "
            "for an urgent request, and there are no fair shares."
        )
    return scheduler


class _Ticket:
    """A request of vLLM's, as the policy sees it."""

    def __init__(self, request: Any) -> None:
        self.request = request
        whose = (request.sampling_params.extra_args or {}).get("whose", {})
        self.sampling = Sampling(max_tokens=0, priority=request.priority, **whose)
        self.arrived = time.monotonic()
        self.passed_over_since: float | None = None
        self.ended = False

    @property
    def generated(self) -> int:
        return int(self.request.num_output_tokens)


class _Usher:
    """Before each step, makes room and shows vLLM only those who may start."""

    def __init__(self, vllm: Any) -> None:
        self._vllm, self._schedule = vllm, vllm.schedule
        config = vllm.vllm_config
        on_cpu = config.device_config.device_type == "cpu"
        most = cpu_logits_budget(config.model_config.get_vocab_size()) if on_cpu else math.inf
        self._policy: Policy[_Ticket] = Policy(most_slots=most)
        self._tickets: dict[str, _Ticket] = {}
        self._displaced: set[str] = set()

    def schedule(self, *arguments: Any, **named: Any) -> Any:
        vllm, tickets = self._vllm, self._tickets
        self._take_stock()
        # When the cache runs out, vLLM displaces the last.
        vllm.running.sort(key=lambda request: self._policy.level(tickets[request.request_id]))
        self._displaced = set()
        chosen = dict.fromkeys(self._choose() if vllm.waiting else ())
        hidden = [request for request in vllm.waiting if tickets[request.request_id] not in chosen]
        vllm.waiting.clear()
        vllm.waiting.extend(ticket.request for ticket in chosen)
        blocked = list(vllm.skipped_waiting)
        vllm.skipped_waiting.clear()
        step = self._schedule(*arguments, **named)
        vllm.waiting.extend(hidden)
        vllm.skipped_waiting.extend(blocked)
        step.preempted_req_ids |= self._displaced
        self._policy.age((tickets[name] for name in step.num_scheduled_tokens), tickets.values())
        return step

    def _take_stock(self) -> None:
        vllm, tickets = self._vllm, self._tickets
        for name in tickets.keys() - vllm.requests.keys():
            tickets.pop(name).ended = True
        if len(tickets) < len(vllm.requests):
            tickets |= {
                name: _Ticket(r) for name, r in vllm.requests.items() if name not in tickets
            }
        for request in list(vllm.skipped_waiting):  # such as those that waited for a grammar
            blocked = vllm._is_blocked_waiting_status(request.status)
            if not blocked or vllm._try_promote_blocked_waiting_request(request):
                vllm.skipped_waiting.remove_request(request)
                vllm.waiting.add_request(request)

    def _choose(self) -> list[_Ticket]:
        vllm, policy = self._vllm, self._policy
        running = [self._tickets[request.request_id] for request in vllm.running]
        # One that was displaced cannot go on before its last token has been read.
        waiting = [
            self._tickets[r.request_id] for r in vllm.waiting if not r.num_output_placeholders
        ]
        chosen: list[_Ticket] = []
        rows = promised = 0
        while rows < vllm.max_num_scheduled_tokens:
            for ticket in policy.line(waiting, running):
                while (needs := self._needs(ticket, len(running), promised)) is None:
                    if not (other := policy.preempted_by(ticket, running, chosen)):
                        break
                    self._displace(other, running)
                if needs:
                    break
                if len(running) < vllm.max_num_running_reqs:
                    return [*chosen, ticket]  # it lacks blocks, and nobody may pass it
            else:
                break
            self._clear_the_step_for(ticket, running, chosen)
            rows, promised = rows + needs[0], promised + needs[1]
            waiting.remove(ticket)
            running.append(ticket)
            chosen.append(ticket)
        return chosen

    def _needs(self, ticket: _Ticket, running: int, promised: int) -> tuple[int, int] | None:
        """The rows and free blocks that it would take, or None if there is no room."""
        vllm, request, cache = self._vllm, ticket.request, self._vllm.kv_cache_manager
        if running >= vllm.max_num_running_reqs:
            return None
        in_use = cached = 0
        if cache.enable_caching and not request.skip_reading_prefix_cache:
            groups, cached = cache.coordinator.find_longest_cache_hit(
                request.block_hashes, request.num_tokens - 1
            )[:2]
            in_use = sum(block.ref_cnt > 0 for block in groups[0])
        blocks = -(-request.num_tokens // vllm.block_size) - in_use
        fits = promised + blocks <= cache.block_pool.get_num_free_blocks()
        return (request.num_tokens - cached, blocks) if fits else None

    def _clear_the_step_for(
        self, ticket: _Ticket, running: list[_Ticket], chosen: list[_Ticket]
    ) -> None:
        """vLLM serves running prompts first, so a long one would leave no rows for `ticket`."""
        level = self._policy.level
        for other in [each for each in running if level(each) > level(ticket)]:
            behind = other.request.num_tokens - other.request.num_computed_tokens
            if behind >= self._vllm.max_num_scheduled_tokens and other not in chosen:
                self._displace(other, running)

    def _displace(self, ticket: _Ticket, running: list[_Ticket]) -> None:
        running.remove(ticket)
        self._vllm.running.remove(ticket.request)
        self._vllm._preempt_request(ticket.request, time.monotonic())
        self._displaced.add(ticket.request.request_id)
