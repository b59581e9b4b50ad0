"""What decode attention's loop costs for each value of the KV cache that it reads."""

from typing import NamedTuple

import torch

from ayaserver.formats.kv import KvCodes
from ayaserver.hardware.cards import Spec
from ayaserver.kernels.attention.cache import allocate
from ayaserver.kernels.attention.paged import attention
from ayaserver.kernels.batch import Batch
from ayaserver.kernels.checking.offline import compiling_for
from ayaserver.planning.unpacking import shares
from ayaserver.sizes import KV_BLOCK_TOKENS
from benchmarks.amd.assembly import parse
from benchmarks.amd.loops import LANES, main_loop

HEADS, KV_HEADS, DIM = 32, 8, 128  # Aya-expanse 8B's
BLOCKS = 2**15  # as a real cache, this passes 2 GiB; pages that are never touched take no memory


class DecodeCost(NamedTuple):
    size: float  # in bytes
    valu: float
    matrix_passes: float

    def shares(self, card: Spec) -> tuple[float, float]:
        return shares(card, *self)


def decode_cost(card: str, dtype: torch.dtype, codes: KvCodes | None) -> DecodeCost:
    zeros = torch.zeros(2, dtype=torch.int32)
    batch = Batch(zeros, zeros, zeros, zeros[None], [1], [1])
    cache = allocate((2, KV_HEADS, BLOCKS, KV_BLOCK_TOKENS, DIM), codes, dtype, zeros.device)
    with compiling_for(card) as builds:
        attention(torch.zeros(1, HEADS, DIM, dtype=dtype), cache, batch, 1.0, None)
    assembly = parse(builds[0].asm["amdgcn"])
    loop = main_loop(assembly)
    share = LANES * builds[0].metadata.num_warps / (2 * KV_BLOCK_TOKENS * DIM)
    return DecodeCost(
        size=codes.head_bytes(DIM) / DIM if codes else dtype.itemsize,
        valu=share * sum(each.is_valu for each in loop),
        matrix_passes=share * sum(assembly.passes(each) for each in loop if each.is_matrix),
    )
