"""The contract's `Stats`, from the figures that vLLM hands to a stat logger after each step."""

import time
from typing import Any

import torch
from vllm.v1.metrics.loggers import StatLoggerBase

from ayaserver.backends.vllm.internals import preemptions
from ayaserver.contract import Stats
from ayaserver.logs import log


class StatsCollector:
    def __init__(self, devices: list[str]) -> None:
        self._devices = devices
        self._latest: dict[int, Any] = {}  # by engine: data parallelism has several
        self._preemptions = self._prefix_queries = self._prefix_hits = 0
        self._drafts = self._draft_tokens = self._accepted_tokens = 0
        self._gpu_memory: dict[str, int] = {}

    def make_logger(self, _config: object, engine_index: int = 0) -> StatLoggerBase:
        return _Logger(self, engine_index)

    def record(self, engine_index: int, scheduler: Any, iteration: Any) -> None:
        if scheduler is not None:
            self._latest[engine_index] = scheduler
            self._prefix_queries += scheduler.prefix_cache_stats.queries
            self._prefix_hits += scheduler.prefix_cache_stats.hits
            if speculation := scheduler.spec_decoding_stats:
                self._drafts += speculation.num_drafts
                self._draft_tokens += speculation.num_draft_tokens
                self._accepted_tokens += speculation.num_accepted_tokens
        self._preemptions += preemptions(scheduler, iteration)

    def watch_memory(self) -> None:
        """Keep asking the driver, which costs no memory on the cards."""
        try:
            while self._devices:
                used = {name: torch.cuda.device_memory_used(name) for name in self._devices}
                self._gpu_memory = used
                time.sleep(2)
        except Exception as error:
            log.warning("GPU memory goes unreported (it needs amdsmi or nvidia-ml-py): %s", error)

    def stats(self) -> Stats:
        engines = self._latest.values()
        return Stats(
            running=sum(each.num_running_reqs for each in engines),
            waiting=sum(each.num_waiting_reqs + each.num_skipped_waiting_reqs for each in engines),
            kv_cache_usage=max((each.kv_cache_usage for each in engines), default=0.0),
            preemptions=self._preemptions,
            prefix_queries=self._prefix_queries,
            prefix_hits=self._prefix_hits,
            gpu_memory_bytes=self._gpu_memory,
            drafts=self._drafts,
            draft_tokens=self._draft_tokens,
            accepted_tokens=self._accepted_tokens,
        )


class _Logger(StatLoggerBase):
    def __init__(self, collector: StatsCollector, engine_index: int) -> None:
        self._collector, self._engine_index = collector, engine_index

    def record(self, scheduler_stats: Any, iteration_stats: Any, *_: Any, **__: Any) -> None:
        self._collector.record(self._engine_index, scheduler_stats, iteration_stats)

    def log_engine_initialized(self) -> None:
        pass
