"""Keeps the draft tokens that their parents have sampled, and adds the new tokens to the text."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from ayaserver.kernels.speculation.trees import NODES, DraftState


@triton.jit(do_not_specialize=["text_width", "field"])
def _accept(
    texts: tl.tensor,
    trees: tl.tensor,
    sequences: tl.tensor,
    sampled: tl.tensor,
    accepted: tl.tensor,
    text_width: int,
    field: int,
    NODES: tl.constexpr,
) -> None:
    sequences += 6 * tl.program_id(0)
    request_slot, length, nodes = tl.load(sequences), tl.load(sequences + 4), tl.arange(0, NODES)
    sampled += tl.load(sequences + 1)
    trees += request_slot * NODES + nodes
    is_draft = ((tl.load(sequences + 2) >> nodes) & 1 != 0) & (nodes > 0)
    confirmed = tl.load(sampled + tl.load(trees + field, is_draft, 0)) == tl.load(trees)
    bits = tl.full((NODES,), 1, tl.int64) << nodes
    right = tl.sum(tl.where(is_draft & confirmed, bits, 0)) | 1
    lines = tl.where(is_draft, tl.load(trees + 2 * field).to(tl.int64) & 0xFFFFFFFF, 1)
    line = tl.max(tl.where(lines & right == lines, lines, 1))  # a child comes after its parent
    is_kept = line & bits != 0
    depths = tl.cumsum(is_kept.to(tl.int32), 0) - 1
    end = texts + request_slot * text_width + tl.load(sequences + 3) + length
    tl.store(end + depths, tl.maximum(tl.load(sampled + nodes, is_kept, 0), 0), is_kept)
    tl.store(accepted + tl.program_id(0), line)
    tl.debug_barrier()  # every thread has read the old length
    tl.store(sequences + 4, length + tl.sum(is_kept.to(tl.int32)))


def accept(state: DraftState, sequences: Tensor, sampled: Tensor) -> Tensor:
    accepted = sequences.new_empty(len(sequences), dtype=torch.int64)
    _accept[(len(sequences),)](
        texts=state.texts,
        trees=state.trees,
        sequences=sequences,
        sampled=sampled,
        accepted=accepted,
        text_width=state.texts.shape[1],
        field=state.trees.stride(0),
        NODES=NODES,
        num_warps=1,
    )
    return accepted
