"""Runs inside vLLM, so that one start of it can be timed with several step sizes."""

from vllm.v1.core.sched.async_scheduler import AsyncScheduler
from vllm.v1.request import Request


class StepsByRequest(AsyncScheduler):
    """vLLM's default scheduler. The newest request says what `--max-num-scheduled-tokens` is."""

    def add_request(self, request: Request) -> None:
        asked = (request.sampling_params and request.sampling_params.extra_args) or {}
        most = self.scheduler_config.max_num_batched_tokens
        self.max_num_scheduled_tokens = min(int(asked.get("step_tokens", most)), most)
        super().add_request(request)
