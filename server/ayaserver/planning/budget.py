"""What each device may hold, and the KV cache that takes what is left."""

from collections.abc import Sequence
from dataclasses import replace

from ayaserver.hardware.cards import Hardware
from ayaserver.planning import memory
from ayaserver.planning.plan import DeviceBudget
from ayaserver.sizes import KV_BLOCK_TOKENS, SPARE_KV_BLOCKS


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
