"""vLLM's own scheduler, with our grammars, our policy, and an end for requests that meet NaN.

This runs in its engine's process, where `--scheduler-cls` names `make_scheduler`.
"""

import os
from functools import partial
from typing import Any

from vllm.utils.import_utils import resolve_obj_by_qualname
from vllm.v1.core.sched.async_scheduler import AsyncScheduler
from vllm.v1.core.sched.scheduler import Scheduler
from vllm.v1.request import RequestStatus

from ayaserver.backends.vllm.endings import Ending
from ayaserver.backends.vllm.grammars import Grammars
from ayaserver.backends.vllm.internals import Internals
from ayaserver.backends.vllm.policy_scheduler import PolicyScheduler

_THEIRS = "_AYASERVER_SCHEDULER_CLASS"


def around(scheduler_class: str) -> str:
    """The name to give vLLM. An operator's own class stays, with our grammars on top of it."""
    if scheduler_class != (ours := f"{__name__}.make_scheduler"):
        os.environ[_THEIRS] = scheduler_class  # for the engine's process, which starts later
    return ours


def make_scheduler(**arguments: Any) -> Any:
    config = arguments["vllm_config"].scheduler_config
    base = AsyncScheduler if config.async_scheduling else Scheduler
    if theirs := os.environ.get(_THEIRS):
        base = resolve_obj_by_qualname(theirs)
    our_order = not theirs and config.policy == "fcfs"
    return type(base.__name__, (_Extended, base), {})(our_order, **arguments)


class _Extended(Scheduler):
    def __init__(self, our_order: bool, **arguments: Any) -> None:
        super().__init__(**arguments)
        config = arguments["vllm_config"]
        self.grammars = Grammars(config.model_config)
        self._vllm = Internals(self, self.grammars.masks)
        self._order = PolicyScheduler(self._vllm, config) if our_order else None

    def add_request(self, request: Any) -> None:
        self.grammars.open(request)
        if self._order:
            self._order.add(request)
        super().add_request(request)

    def schedule(self, *arguments: Any, **named: Any) -> Any:
        self.grammars.prepare_step(self._vllm)
        schedule = partial(self._vllm.schedule, partial(super().schedule, *arguments, **named))
        return self._order.schedule(schedule, self.grammars.is_ready) if self._order else schedule()

    def update_from_output(self, step: Any, output: Any) -> Any:
        """A request that has failed ends first, which drops its token of this step."""
        nans = output.num_nans_in_logits or {}
        endings = {name: Ending() for name, count in nans.items() if count}
        endings |= self.grammars.failures()
        requests = self._vllm.requests
        failed = [r for name in endings if (r := requests.get(name)) and not r.is_finished()]
        for request in failed:
            self.finish_requests(request.request_id, RequestStatus.FINISHED_ERROR)
        outputs = super().update_from_output(step, output)
        for request in failed:
            self._vllm.report_ending(outputs, request, endings[request.request_id].encode())
        return outputs
