"""The LoRA kernels' case: tokens of two adapters and of the base model, in no order."""

import torch
from torch import Tensor

from ayaserver.kernels.cases import Cases, Kernel
from ayaserver.kernels.lora.reference import LowRank, segments_of
from ayaserver.sizes import MATMUL_TOKENS

WIDTH = 272  # no width is compiled in, so these need not be a model's
SHORT, LONG = [1, -1, 0, 1, 1], [1, 0, *[-1] * (MATMUL_TOKENS - 18), *[0] * 17]


def lora(cases: Cases, kernel: Kernel) -> list[Tensor]:
    random, rank, results = cases.random(), cases.lora_rank, []
    for owners in (SHORT, LONG):
        x = random(len(owners), WIDTH)
        segments = torch.from_numpy(segments_of(owners, 2)).to(x.device)
        for heights, gated in (((272, 48, 48), False), ((80, 80), True)):
            shrinks = random(2, len(heights), rank, WIDTH) / 16
            expands = random(2, rank, sum(heights)) / rank**0.5
            shrinks[1] *= 4096
            expands[1] /= 4096  # many are denormals in float16
            updates, out = LowRank(shrinks, expands, heights), random(len(x), sum(heights))
            results.append(kernel(x, lambda _, out=out: out, updates, segments, gated))
    return results
