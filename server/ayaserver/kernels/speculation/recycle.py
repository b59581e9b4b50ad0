"""Keeps each node's likeliest successors, accepted or not, by its last token and last two."""

import triton
import triton.language as tl
from torch import Tensor

from ayaserver.kernels.speculation import trees
from ayaserver.kernels.speculation.trees import DraftState

NODES, SUCCESSORS = tl.constexpr(trees.NODES), tl.constexpr(trees.SUCCESSORS)
TOKEN_BITS, SHARE_BITS = tl.constexpr(trees.TOKEN_BITS), tl.constexpr(trees.SHARE_BITS)
TOKEN, WHOLE = tl.constexpr(2**trees.TOKEN_BITS - 1), tl.constexpr(trees.WHOLE)
MIXER, KEPT = tl.constexpr(trees.MIXER), tl.constexpr(trees.KEPT)


@triton.jit
def locate(salt: tl.tensor, context: tl.tensor, contexts: int) -> tuple[tl.tensor, tl.tensor]:
    """Where a context's successors start, and its tag."""
    mixed = (salt ^ context) * MIXER
    mixed = (mixed ^ (mixed >> 32)) * MIXER
    mixed ^= mixed >> 32
    return (mixed & (contexts - 1)) * SUCCESSORS, (mixed >> 33) & 0x3FFFFFFF | 0x40000000


@triton.jit
def merge(tokens: tl.tensor, shares: tl.tensor) -> tl.tensor:
    """Give each token's first place the sum of its shares, and its other places 0."""
    places = tl.arange(0, tokens.shape[0])
    same = tokens[:, None] == tokens[None, :]
    is_first = tl.min(tl.where(same, places[None, :], tokens.shape[0]), 1) == places
    return tl.where(is_first, tl.sum(tl.where(same, shares[None, :], 0), 1), 0)


@triton.jit(do_not_specialize=["text_width", "field", "contexts", "lanes"])
def _recycle(
    texts: tl.tensor,
    recycled: tl.tensor,
    trees: tl.tensor,
    sequences: tl.tensor,
    probabilities: tl.tensor,
    quotients: tl.tensor,
    text_width: int,
    field: int,
    contexts: int,
    lanes: int,
    PEAKS: tl.constexpr,
) -> None:
    node, by_two = tl.program_id(1), tl.program_id(2)
    sequences += 6 * tl.program_id(0)
    if (tl.load(sequences + 2) >> node) & 1 == 0:
        return
    request_slot, row = tl.load(sequences), tl.load(sequences + 1) + node
    last = texts + request_slot * text_width + tl.load(sequences + 3) + tl.load(sequences + 4) - 1
    trees += request_slot * NODES
    token, before = tl.load(last), tl.load(last - 1)
    if node > 0:
        token, before = tl.load(trees + node), tl.load(trees + tl.load(trees + field + node))
    context = token | (by_two * (before + 2)).to(tl.int64) << TOKEN_BITS
    start, tag = locate(tl.load(sequences + 5), context, contexts)

    places, peaks = tl.arange(0, 2 * SUCCESSORS), tl.arange(0, PEAKS)
    words = tl.load(recycled + start + places, places < SUCCESSORS, 0)
    is_old = words >> 32 == tag
    entries = tl.where(is_old, words, 0).to(tl.int32)
    tokens, shares = entries & TOKEN, ((entries >> TOKEN_BITS) & WHOLE) * KEPT >> SHARE_BITS
    weight = tl.where(tl.max(is_old.to(tl.int32)) > 0, WHOLE - KEPT, WHOLE)

    chances = tl.load(probabilities + row * lanes + peaks, peaks < lanes, 0.0)
    new = (tl.where(chances > 0, chances, 0.0) * WHOLE).to(tl.int64) << TOKEN_BITS  # never NaN
    new |= tl.load(quotients + row * lanes + peaks, peaks < lanes, 0) * lanes + peaks
    new = tl.where(peaks < lanes, new, 0)
    for place in range(SUCCESSORS, 2 * SUCCESSORS):
        best = tl.max(new)
        new = tl.where(new == best, 0, new)
        tokens = tl.where(places == place, (best & TOKEN).to(tl.int32), tokens)
        share = (best >> TOKEN_BITS).to(tl.int32) * weight >> SHARE_BITS
        shares = tl.where(places == place, share, shares)

    shares = tl.minimum(merge(tokens, shares), WHOLE).to(tl.int64)
    kept = tl.where(shares > 0, shares << TOKEN_BITS | tokens, 0)
    order = kept * (2 * SUCCESSORS) + places
    ranks = tl.sum((order[None, :] > order[:, None]).to(tl.int32), 1)
    tl.debug_barrier()  # every thread has read the old words
    tl.store(recycled + start + ranks, tag << 32 | kept, ranks < SUCCESSORS)


def recycle(
    state: DraftState, sequences: Tensor, probabilities: Tensor, quotients: Tensor, widest: int
) -> None:
    """Where rows of one step have the same context, some of their predictions are lost."""
    _recycle[(len(sequences), widest, 2)](
        **state._asdict(),
        sequences=sequences,
        probabilities=probabilities,
        quotients=quotients,
        text_width=state.texts.shape[1],
        field=state.trees.stride(0),
        contexts=len(state.recycled),
        lanes=quotients.shape[1],
        PEAKS=trees.PEAKS,
        num_warps=1,
    )
