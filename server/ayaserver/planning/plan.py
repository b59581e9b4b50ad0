"""A plan as data: what each device holds, and how much KV cache that leaves."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class DeviceBudget:
    name: str  # cuda:N, cpu, or remote:N for a worker of vLLM on another node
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
    quantization: str  # the format's name, or none
    kv_cache_dtype: str = "auto"  # which is `dtype`
    max_model_len: int
    max_num_seqs: int
    max_num_batched_tokens: int
    weights_bytes: int
    kv_cache_tokens: int  # 0 in a plan that does not fit, or is partial
    devices: tuple[DeviceBudget, ...]  # in a plan that does not fit, with the least KV allowed
    device_map: dict[str, str]  # empty in a partial plan
    decode_tokens_per_second: float | None = None  # one request's limit
    partial: bool = False  # the shapes are unknown, so activations are not counted
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    remedies: tuple[Remedy, ...] = ()
    gpus_needed: int | None = None  # for a misfit: how many such cards would hold it as it is
    four_bit_kv_tokens: int | None = None  # for a misfit: the KV cache if it were a GPTQ checkpoint
    # One request's limit if unpacking and multiplying take turns, where that is lower.
    tokens_per_second_in_turns: float | None = None

    @property
    def local_devices(self) -> list[DeviceBudget]:
        return [device for device in self.devices if not device.name.startswith("remote")]

    @property
    def missing_bytes(self) -> int:
        return sum(max(0, -device.spare_bytes) for device in self.devices)

    @property
    def fits(self) -> bool:
        """Whether nothing speaks against trying it."""
        return self.missing_bytes == 0

    @property
    def verdict(self) -> bool | None:
        """Whether it fits, or None where the size of the weights or of the KV cache is unknown."""
        is_counted = self.weights_bytes and any(device.kv_cache_bytes for device in self.devices)
        return self.fits if is_counted or not self.fits else None
