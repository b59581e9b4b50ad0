"""Moves the keys and values of accepted draft tokens to their slots, in all layers at once."""

import triton
import triton.language as tl
from torch import Tensor

from ayaserver.kernels.speculation.trees import NODES


@triton.jit(do_not_specialize=["head_slots"])
def _move(
    cache: tl.tensor,
    slot_mapping: tl.tensor,
    sequences: tl.tensor,
    accepted: tl.tensor,
    head_slots: int,
    DIM: tl.constexpr,
    NODES: tl.constexpr,
) -> None:
    line = tl.load(accepted + tl.program_id(1))
    if line & (line + 1) == 0:  # the first nodes are in their places already
        return
    nodes, dims = tl.arange(0, NODES), tl.arange(0, triton.next_power_of_2(DIM))[None, :]
    is_kept = (line >> nodes) & 1 != 0
    depths = tl.cumsum(is_kept.to(tl.int32), 0) - 1
    moves = is_kept & (depths != nodes)
    slot_mapping += tl.load(sequences + 6 * tl.program_id(1) + 1)
    cache += tl.program_id(0).to(tl.int64) * head_slots * DIM
    sources = tl.load(slot_mapping + nodes, moves, 0).to(tl.int64)[:, None] * DIM + dims
    targets = tl.load(slot_mapping + depths, moves, 0).to(tl.int64)[:, None] * DIM + dims
    entries = tl.load(cache + sources, moves[:, None] & (dims < DIM))
    tl.debug_barrier()  # one node's place may be where another comes from
    tl.store(cache + targets, entries, moves[:, None] & (dims < DIM))


def move(cache: Tensor, slot_mapping: Tensor, sequences: Tensor, accepted: Tensor) -> None:
    layers, _, heads, blocks, block_tokens, dim = cache.shape
    _move[(layers * 2 * heads, len(sequences))](
        cache=cache,
        slot_mapping=slot_mapping,
        sequences=sequences,
        accepted=accepted,
        head_slots=blocks * block_tokens,
        DIM=dim,
        NODES=NODES,
    )
