"""Prometheus metrics, under the names and labels that vLLM's dashboards and autoscalers read."""

import copy
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import prometheus_client
from prometheus_client import CollectorRegistry, Counter, Histogram, Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

from ayaserver.contract import Capacity, Stats

_STEP_SECONDS = (0.001, 0.0025, 0.005, 0.0075, 0.01, 0.025, 0.05, 0.075, 0.1, 0.25, 0.5, 1, 2.5, 10)
_WAIT_SECONDS = (0.005, 0.01, 0.02, 0.04, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 20, 40, 80, 160, 640)
_TOKENS = tuple(digit * 10**power for power in range(6) for digit in (1, 2, 5))

_AdaptersInUse = Callable[[], tuple[set[str], set[str]]]  # the running ones, and the waiting ones


class Metrics:
    """A collector that stays out of the default registry, from which vLLM removes `vllm:` names.

    Latencies and sizes count one sequence as one request, as vLLM's do.
    """

    def __init__(self, model_name: str, by_key: bool = False) -> None:
        prometheus_client.disable_created_metrics()
        self._registry = CollectorRegistry()
        self._labels = {"model_name": model_name, "engine": "0"}
        self._stats: Callable[[], Stats] = Stats
        self._capacity: Capacity | None = None
        self._adapters_in_use: _AdaptersInUse | None = None
        self._max_adapters = 0

        key = self._key_label = ("key",) if by_key else ()
        self._token_counters = (
            self._counter("vllm:prompt_tokens", "Prompt tokens.", *key),
            self._counter("vllm:generation_tokens", "Generated tokens.", *key),
        )
        self.prompt_tokens, self.generation_tokens = self._tokens_of("")
        success = self._counter("vllm:request_success", "Ended requests.", "finished_reason")
        self.finished = {reason: success(reason) for reason in ("stop", "length", "abort", "error")}
        self.responses = self._counter("ayaserver_requests", "Requests, but not probes.", "status")
        for status in ("429", "500", "503"):  # an alert sees no rise in a series that is new
            self.responses(status)

        self.first_token = self._histogram(
            "vllm:time_to_first_token_seconds", "From arrival to the first token.", _WAIT_SECONDS
        )
        self.queue_time = self._histogram(
            "vllm:request_queue_time_seconds", "Time before the engine starts.", _WAIT_SECONDS
        )
        self.prefill_time = self._histogram(
            "vllm:request_prefill_time_seconds", "From then to the first token.", _WAIT_SECONDS
        )
        self.between_tokens = self._histogram(
            "vllm:inter_token_latency_seconds", "From one output to the next.", _STEP_SECONDS
        )
        self.per_token = self._histogram(
            "vllm:request_time_per_output_token_seconds", "Mean time a token.", _STEP_SECONDS
        )
        self.decode_time = self._histogram(
            "vllm:request_decode_time_seconds", "From the first token to the last.", _WAIT_SECONDS
        )
        self.latency = self._histogram(
            "vllm:e2e_request_latency_seconds", "From arrival to the last token.", _WAIT_SECONDS
        )
        self.prompt_size = self._histogram(
            "vllm:request_prompt_tokens", "Prompt tokens of a request.", _TOKENS
        )
        self.generation_size = self._histogram(
            "vllm:request_generation_tokens", "Generated tokens of a request.", _TOKENS
        )

    def for_key(self, name: str) -> "Metrics":
        """The same metrics, which count tokens under the name of an API key."""
        view = copy.copy(self)
        view.prompt_tokens, view.generation_tokens = self._tokens_of(name)
        return view

    def watch(self, stats: Callable[[], Stats], capacity: Capacity) -> None:
        """Read the engine's state at each scrape from now on."""
        self._stats, self._capacity = stats, capacity

    def watch_adapters(self, in_use: _AdaptersInUse, loaded: int) -> None:
        self._adapters_in_use, self._max_adapters = in_use, loaded

    def collect(self, with_names: bool = True) -> Iterator[Metric]:
        """The names are those of keys and adapters."""
        families = self._registry.collect()
        yield from families if with_names else map(_summed_over_keys, families)
        yield from self._engine_state()
        if self._adapters_in_use:
            yield self._adapters(*(self._adapters_in_use() if with_names else (set(), set())))
        for family in prometheus_client.REGISTRY.collect():
            if not family.name.startswith("vllm:"):
                yield family

    def _engine_state(self) -> Iterator[Metric]:
        stats, names, values = self._stats(), list(self._labels), list(self._labels.values())
        gauge, counter = GaugeMetricFamily, CounterMetricFamily
        for kind, name, meaning, value in (
            (gauge, "num_requests_running", "Requests in the batch.", stats.running),
            (gauge, "num_requests_waiting", "Requests in the queue.", stats.waiting),
            (gauge, "kv_cache_usage_perc", "KV cache in use, from 0 to 1.", stats.kv_cache_usage),
            (counter, "num_preemptions", "Requests put back in the queue.", stats.preemptions),
            (counter, "prefix_cache_queries", "Tokens sought in the cache.", stats.prefix_queries),
            (counter, "prefix_cache_hits", "Tokens found in the cache.", stats.prefix_hits),
            (counter, "spec_decode_num_drafts", "Steps that had a draft.", stats.drafts),
            (counter, "spec_decode_num_draft_tokens", "Draft tokens.", stats.draft_tokens),
            (counter, "spec_decode_num_accepted_tokens", "Accepted ones.", stats.accepted_tokens),
        ):
            family = kind(f"vllm:{name}", meaning, labels=names)
            family.add_metric(values, value)
            yield family

        memory = gauge("ayaserver_gpu_memory_bytes", "Memory in use.", labels=[*names, "device"])
        for device, used in stats.gpu_memory_bytes.items():
            memory.add_metric([*values, device], used)
        yield memory

        if self._capacity:
            sizes = {
                "block_size": str(self._capacity.kv_block_tokens),
                "num_gpu_blocks": str(self._capacity.kv_blocks),
            }
            info = gauge("vllm:cache_config_info", "The KV cache's size.", labels=[*names, *sizes])
            info.add_metric([*values, *sizes.values()], 1)
            yield info

    def _adapters(self, running: set[str], waiting: set[str]) -> Metric:
        labels = self._labels | {
            "max_lora": str(self._max_adapters),
            "running_lora_adapters": ",".join(sorted(running)),
            "waiting_lora_adapters": ",".join(sorted(waiting)),
        }
        info = GaugeMetricFamily("vllm:lora_requests_info", "Adapters in use.", labels=[*labels])
        info.add_metric([*labels.values()], time.time())  # readers take the latest series
        return info

    def _tokens_of(self, key: str) -> list[Counter]:
        return [counter(*(key for _ in self._key_label)) for counter in self._token_counters]

    def _counter(self, name: str, meaning: str, *extra_labels: str) -> Callable[..., Counter]:
        counter = Counter(name, meaning, [*self._labels, *extra_labels], registry=self._registry)
        return lambda *extra: counter.labels(*self._labels.values(), *extra)

    def _histogram(self, name: str, meaning: str, buckets: Sequence[float]) -> Histogram:
        histogram = Histogram(name, meaning, self._labels, registry=self._registry, buckets=buckets)
        return histogram.labels(**self._labels)


@dataclass
class Totals:
    """A collector of the same metrics that names no key and no adapter."""

    metrics: Metrics

    def collect(self) -> Iterator[Metric]:
        return self.metrics.collect(with_names=False)


def _summed_over_keys(family: Metric) -> Metric:
    if family.samples and "key" in (first := family.samples[0]).labels:
        labels = {name: value for name, value in first.labels.items() if name != "key"}
        total = sum(sample.value for sample in family.samples)
        family.samples = [first._replace(labels=labels, value=total)]
    return family
