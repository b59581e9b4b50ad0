"""The attention kernels' tiles and launch options, by card."""

from typing import Any

from torch import Tensor

from ayaserver.kernels.attention.cache import CodedCache, KvCache
from ayaserver.kernels.target import next_power_of_2, target


def config_for(queries: Tensor, cache: KvCache, decodes: bool) -> dict[str, Any]:
    """A decode has a row for each query head that shares a KV head. Other tiles have many."""
    card, is_small = target(queries.device), queries.shape[2] * queries.itemsize <= 256
    rows, warps, stages = 16 if decodes else 64 if is_small else 32, 4, 1
    options = card.matrix_options
    if card.is_roomy and is_small:
        stages = 3 if decodes else 5
        if decodes and isinstance(cache, CodedCache):  # leaner programs, with more loads in flight
            rows, warps, stages = 8, 2, 5
    elif card.is_cdna and is_small and decodes:
        stages = 2  # the next block loads meanwhile
    elif card.is_cdna and is_small:  # the larger MFMA reads a third as much from LDS for each row
        rows, options = 128, options | {"matrix_instr_nonkdim": 32}
    elif card.is_radeon and not decodes:
        rows, warps = 32, 8
    rows = max(rows, next_power_of_2(queries.shape[1] // cache.shape[1]))
    return {"ROWS": rows, "num_warps": warps, **in_stages(stages, cache), **options}


def in_stages(stages: int, cache: KvCache) -> dict[str, int | None]:
    """Triton loads scales ahead only if the loop itself asks for stages."""
    return {"num_stages": stages, "STAGES": stages if isinstance(cache, CodedCache) else None}
