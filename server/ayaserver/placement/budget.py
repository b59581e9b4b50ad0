"""A plan as data: what each device holds, and how much KV cache that leaves."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from ayaserver.placement import memory
from ayaserver.placement.hardware import Hardware
from ayaserver.placement.memory import KV_BLOCK_TOKENS, SPARE_KV_BLOCKS


@dataclass(frozen=True, kw_only=True)
class DeviceBudget:
    name: str  # cuda:N or cpu
    label: str
    total_bytes: int
    budget_bytes: int  # what the plan may use
    crowded: bool = False  # other processes, not --gpu_memory_utilization, set the budget
    bandwidth: float | None
    runtime_bytes: int
    layers: int = 0
    weights_bytes: int = 0
    activations_bytes: int = 0  # with the logits
    graphs_bytes: int = 0
    kv_bytes_per_token: int = 0
    kv_cache_bytes: int = 0

    @property
    def planned_bytes(self) -> int:
        working = self.activations_bytes + self.graphs_bytes + self.runtime_bytes
        return self.weights_bytes + self.kv_cache_bytes + working

    @property
    def spare_bytes(self) -> int:
        return self.budget_bytes - self.planned_bytes


@dataclass(frozen=True, kw_only=True)
class Remedy:
    """Flags with which the plan was made again, and fitted."""

    flags: tuple[str, ...]
    kv_cache_tokens: int
    cost: str


@dataclass(frozen=True, kw_only=True)
class Plan:
    backend: str  # torch or vllm
    dtype: str
    quantization: str  # none, int8 or nf4; with vLLM, also another format's name
    max_model_len: int
    max_num_seqs: int
    max_num_batched_tokens: int
    weights_bytes: int
    kv_cache_tokens: int  # 0 in a plan that does not fit, or is partial
    devices: tuple[DeviceBudget, ...]  # in a plan that does not fit, with the least KV allowed
    device_map: dict[str, str]  # empty in a partial plan
    decode_tokens_per_second: float | None = None  # one request's limit, from bandwidth alone
    partial: bool = False  # the shapes are unknown, so only the weights are counted
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    remedies: tuple[Remedy, ...] = ()
    gpus_needed: int | None = None  # for a misfit: how many such cards would hold it as it is

    @property
    def missing_bytes(self) -> int:
        return sum(max(0, -device.spare_bytes) for device in self.devices)

    @property
    def fits(self) -> bool:
        return self.missing_bytes == 0


def empty_devices(hardware: Hardware, utilization: float) -> dict[str, DeviceBudget]:
    devices = []
    for index, gpu in enumerate(hardware.gpus):
        allowed = int(gpu.total_bytes * utilization)
        # Asking for the free memory already made a context, which the runtime share counts.
        reachable = gpu.free_bytes + memory.GPU_RUNTIME_BYTES
        card = DeviceBudget(
            name=f"cuda:{index}",
            label=gpu.name,
            total_bytes=gpu.total_bytes,
            budget_bytes=min(allowed, reachable),
            crowded=reachable < allowed,
            bandwidth=gpu.bandwidth,
            runtime_bytes=memory.GPU_RUNTIME_BYTES,
        )
        devices.append(card)
    cpu = DeviceBudget(
        name="cpu",
        label="host memory",
        total_bytes=hardware.host.total_bytes,
        budget_bytes=hardware.host.free_bytes,
        bandwidth=None,
        runtime_bytes=memory.CPU_RUNTIME_BYTES,
    )
    return {device.name: device for device in (*devices, cpu)}


def add_kv_cache(
    devices: Sequence[DeviceBudget], least: int, most: int
) -> tuple[int, tuple[DeviceBudget, ...]]:
    """Give the cache what is left, from `least` to `most` tokens, even if `least` overflows."""
    spare = SPARE_KV_BLOCKS * KV_BLOCK_TOKENS
    tokens = most
    for device in devices:
        if device.kv_bytes_per_token:
            tokens = min(tokens, device.spare_bytes // device.kv_bytes_per_token - spare)
            if device.name == "cpu":
                tokens = min(tokens, memory.CPU_KV_BYTES // device.kv_bytes_per_token)
    tokens = max(least, tokens - tokens % KV_BLOCK_TOKENS)
    return tokens, tuple(
        replace(device, kv_cache_bytes=(tokens + spare) * device.kv_bytes_per_token)
        for device in devices
    )
