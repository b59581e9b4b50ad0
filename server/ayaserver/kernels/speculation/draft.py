"""Grows each sequence's tree, best first, from matches in its text and recycled predictions.

One program takes a sequence. Each new node's candidates join a frontier, whose best is the next.
"""

import triton
import triton.language as tl
from torch import Tensor

from ayaserver.kernels.speculation import trees
from ayaserver.kernels.speculation.recycle import (
    NODES,
    SHARE_BITS,
    SUCCESSORS,
    TOKEN,
    TOKEN_BITS,
    WHOLE,
    locate,
    merge,
)
from ayaserver.kernels.speculation.trees import DraftState

LANES = tl.constexpr(2048)  # of matches that are a multiple of this apart, only the best votes
CANDIDATES = tl.constexpr(32)
THREE_TOKENS = tl.constexpr(2 ** (3 * trees.TOKEN_BITS) - 1)
LONGEST_MATCH, LOOKED_UP = tl.constexpr(trees.LONGEST_MATCH), tl.constexpr(trees.LOOKED_UP)
TRUST, BY_TWO = tl.constexpr(trees.TRUST), tl.constexpr(trees.BY_TWO)
BY_ONE, BY_ONE_ALONE = tl.constexpr(trees.BY_ONE), tl.constexpr(trees.BY_ONE_ALONE)


@triton.jit
def _look_up(
    text: tl.tensor, end: tl.tensor, near: tl.tensor, far: tl.tensor
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """Tokens and shares in the last candidates' places, and how far they are trusted."""
    matches, followers = tl.zeros((LANES,), tl.int32), tl.zeros((LANES,), tl.int32)
    for start in range(0, end - 1, LANES):
        at = start + tl.arange(0, LANES)
        found = tl.load(text + at, at < end - 1, -1) == (near & TOKEN).to(tl.int32)
        following = tl.load(text + at + 1, found, -1)
        goes_on = following >= 0
        lengths = goes_on.to(tl.int32)
        for back in tl.static_range(1, LONGEST_MATCH):
            wanted = ((near if back < 3 else far) >> TOKEN_BITS * (back % 3)) & TOKEN
            goes_on &= tl.load(text + at - back, found & (at >= back), -1) == wanted.to(tl.int32)
            lengths += goes_on.to(tl.int32)
        ranked = tl.where(lengths > 0, lengths << 24 | at, 0)  # the longest, then the latest
        followers = tl.where(ranked > matches, following, followers)
        matches = tl.maximum(matches, ranked)

    votes = (matches >> 24) * (matches >> 24) * (matches >> 24)
    total, best = tl.maximum(tl.sum(votes), 1), tl.max(matches)
    longest = best >> 24
    trust = tl.zeros_like(longest)
    for length in tl.static_range(1, LONGEST_MATCH + 1):
        trust = tl.where(longest == length, TRUST[length], trust)
    places = tl.arange(0, CANDIDATES)
    tokens, shares = tl.zeros_like(places), tl.zeros_like(places)
    for place in range(2 * SUCCESSORS, 2 * SUCCESSORS + LOOKED_UP):
        if best > 0:
            token = tl.load(text + (best & 0xFFFFFF) + 1)
            share = trust * tl.sum(tl.where(followers == token, votes, 0)) // total
            tokens = tl.where(places == place, token, tokens)
            shares = tl.where(places == place, share, shares)
            matches = tl.where(followers == token, 0, matches)
            best = tl.max(matches)
    return tokens, shares, trust


@triton.jit
def _of(values: tl.tensor, node: tl.tensor) -> tl.tensor:
    return tl.sum(tl.where(tl.arange(0, NODES) == node, values, 0))


@triton.jit(do_not_specialize=["text_width", "field", "contexts", "size"])
def _draft(
    texts: tl.tensor,
    recycled: tl.tensor,
    trees: tl.tensor,
    sequences: tl.tensor,
    text_width: int,
    field: int,
    contexts: int,
    size: int,
) -> None:
    sequences += 6 * tl.program_id(0)
    request_slot, salt, length = tl.load(sequences), tl.load(sequences + 5), tl.load(sequences + 4)
    text, end = texts + request_slot * text_width, (tl.load(sequences + 3) + length).to(tl.int32)
    # A node's last six tokens, three to a word, with the latest in the lowest bits of `near`.
    back = tl.arange(0, 8)
    tail = tl.load(text + end - 1 - back, back < end, -1).to(tl.int64) & TOKEN
    tail = tl.where(back % 3 > 0, tail << TOKEN_BITS, tail)
    tail = tl.where(back % 3 > 1, tail << TOKEN_BITS, tail)
    near, far = tl.sum(tl.where(back < 3, tail, 0)), tl.sum(tl.where(back // 3 == 1, tail, 0))

    nodes, places = tl.arange(0, NODES), tl.arange(0, CANDIDATES)
    parents, depths = tl.zeros_like(nodes), tl.zeros_like(nodes)
    lines, nears, fars = parents + 1, parents + near, parents + far
    chance = tl.full((), 2**20, tl.int64)
    frontier = tl.zeros((NODES, CANDIDATES), tl.int64)  # chance, parent and token
    for node in range(1, size):
        by_two = places < SUCCESSORS
        before = tl.where(by_two, ((near >> TOKEN_BITS) & TOKEN) + 2, 0)
        context = near & TOKEN | before << TOKEN_BITS
        start, tag = locate(salt, context, contexts)
        words = tl.load(recycled + start + places % SUCCESSORS, places < 2 * SUCCESSORS, 0)
        tokens, shares, trust = _look_up(text, end, near, far)

        is_known = words >> 32 == tag
        by_one = tl.where(tl.max((is_known & by_two).to(tl.int32)) > 0, BY_ONE, BY_ONE_ALONE)
        weights = tl.where(by_two, BY_TWO, by_one) * (WHOLE - trust) >> SHARE_BITS
        entries = tl.where(is_known, words, 0).to(tl.int32)
        tokens += entries & TOKEN
        shares += ((entries >> TOKEN_BITS) & WHOLE) * weights >> SHARE_BITS
        shares = merge(tokens, shares)
        offers = (chance * shares >> SHARE_BITS) << 32 | (node - 1) * (TOKEN + 1) | tokens
        offers = tl.where(shares > 0, offers, 0)
        frontier = tl.where(nodes[:, None] == node - 1, offers[None, :], frontier)

        best = tl.max(tl.max(frontier, 1))  # with nothing left, token 0 follows the root
        frontier = tl.where(frontier == best, 0, frontier)
        chance, parent = best >> 32, ((best >> TOKEN_BITS) % NODES).to(tl.int32)
        near = _of(nears, parent)
        far = (_of(fars, parent) << TOKEN_BITS | near >> 2 * TOKEN_BITS) & THREE_TOKENS
        near = (near << TOKEN_BITS | best & TOKEN) & THREE_TOKENS
        is_new = nodes == node
        nears, fars = tl.where(is_new, near, nears), tl.where(is_new, far, fars)
        parents = tl.where(is_new, parent, parents)
        depths = tl.where(is_new, _of(depths, parent) + 1, depths)
        lines = tl.where(is_new, _of(lines, parent) | tl.full((), 1, tl.int32) << node, lines)

    trees += request_slot * NODES + nodes
    tl.store(trees, nears & TOKEN, nodes < size)
    tl.store(trees + field, parents, nodes < size)
    tl.store(trees + 2 * field, lines, nodes < size)
    tl.store(trees + 3 * field, length - 1 + depths, nodes < size)
    tl.store(trees + 4 * field, length - 1 + nodes, nodes < size)


def draft(state: DraftState, sequences: Tensor, size: int) -> None:
    _draft[(len(sequences),)](
        **state._asdict(),
        sequences=sequences,
        text_width=state.texts.shape[1],
        field=state.trees.stride(0),
        contexts=len(state.recycled),
        size=size,
        num_warps=8,
        num_stages=1,
    )
