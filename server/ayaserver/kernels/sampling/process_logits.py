"""Bias, penalties and grammars' masks, for a whole batch in one launch.

A program takes one chunk of one row, so no two touch the same logit.
"""

import triton
import triton.language as tl
from torch import Tensor

from ayaserver.kernels.sampling.params import LogitsChanges
from ayaserver.kernels.target import cdiv

CHUNK = tl.constexpr(4096)
BIASES = tl.constexpr(256)


@triton.jit(do_not_specialize=["words"])
def _process_logits(
    logits: tl.tensor,
    rows: tl.tensor,
    penalties: tl.tensor,
    seen: tl.tensor,
    biased: tl.tensor,
    biases: tl.tensor,
    draft_tokens: tl.tensor,
    masks: tl.tensor,
    words: int,
    VOCAB: tl.constexpr,
) -> None:
    chunk = tl.program_id(0)
    rows += 7 * tl.program_id(1)
    penalties += 3 * tl.program_id(1)
    logits += tl.load(rows).to(tl.int64) * VOCAB
    request_slot, mask, last_bias = tl.load(rows + 1), tl.load(rows + 2), tl.load(rows + 4)

    for first in range(tl.load(rows + 3), last_bias, BIASES):
        at = first + tl.arange(0, BIASES)
        chosen = tl.load(biased + at, at < last_bias, 0)
        mine = (at < last_bias) & (chosen // CHUNK == chunk)
        tl.store(logits + chosen, tl.load(logits + chosen, mine) + tl.load(biases + at, mine), mine)
    tl.debug_barrier()  # other threads read those logits next

    if (request_slot >= 0) | (mask >= 0):
        tokens = chunk * CHUNK + tl.arange(0, CHUNK)
        x = tl.load(logits + tokens, tokens < VOCAB, 0.0)
        if request_slot >= 0:
            marks = tl.load(seen + request_slot.to(tl.int64) * VOCAB + tokens, tokens < VOCAB, 0)
            counts = tl.maximum(marks.to(tl.int32) - 1, 0)
            for node in range(tl.load(rows + 5), tl.load(rows + 6)):
                counts += (tokens == tl.load(draft_tokens + node)).to(tl.int32)
            repetition = tl.load(penalties)
            repeated = tl.where(x > 0, x / repetition, x * repetition)
            x = tl.where((marks > 0) | (counts > 0), repeated, x)
            x -= tl.where(counts > 0, tl.load(penalties + 1) + tl.load(penalties + 2) * counts, 0.0)
        if mask >= 0:
            bits = tl.load(masks + mask * words + tokens // 32, tokens // 32 < words, 0)
            x = tl.where((bits >> (tokens % 32)) & 1 != 0, x, -float("inf"))
        tl.store(logits + tokens, x, tokens < VOCAB)


def process_logits(logits: Tensor, changes: LogitsChanges) -> None:
    vocab = logits.shape[1]
    _process_logits[(cdiv(vocab, CHUNK.value), len(changes.rows))](
        logits=logits,
        **changes._asdict(),
        words=changes.masks.shape[1],
        VOCAB=vocab,
        num_warps=8,
    )
