"""What speculation's kernels compute, in plain torch and Python. These serve on a CPU."""

import heapq
from collections import Counter

import numpy as np
import torch
from torch import Tensor

from ayaserver.kernels.batch import members
from ayaserver.kernels.speculation import trees
from ayaserver.kernels.speculation.trees import (
    LONGEST_MATCH,
    SHARE_BITS,
    TOKEN_BITS,
    WHOLE,
    DraftState,
)


def recycle(
    state: DraftState, sequences: Tensor, probabilities: Tensor, quotients: Tensor, widest: int
) -> None:
    """Blend each row's likeliest successors into those of its last token, and of its last two."""
    lanes = quotients.shape[1]
    ids = quotients * lanes + torch.arange(lanes, device=quotients.device)
    entries = (probabilities.nan_to_num(0) * WHOLE).long() << TOKEN_BITS | ids
    likeliest = entries.topk(min(trees.SUCCESSORS, lanes)).values.tolist()
    for request_slot, row, nodes, start, length, salt in sequences.tolist():
        tokens, parents = state.trees[:2, request_slot].tolist()
        ending = state.texts[request_slot, start + length - 2 : start + length].tolist()
        for node in members(nodes):
            before, token = (tokens[parents[node]], tokens[node]) if node else ending
            for context in (token, token | before + 2 << TOKEN_BITS):
                place, tag, old = _recycled(state, salt, context)
                weight, shares = WHOLE - trees.KEPT if old else WHOLE, Counter[int]()
                for part, factor in ((old, trees.KEPT), (likeliest[row + node], weight)):
                    _add(shares, part, factor)
                kept = [min(share, WHOLE) << TOKEN_BITS | t for t, share in (+shares).items()]
                kept = sorted(kept + [0] * trees.SUCCESSORS, reverse=True)[: trees.SUCCESSORS]
                state.recycled[place] = torch.tensor([tag << 32 | entry for entry in kept])


def accept(state: DraftState, sequences: Tensor, sampled: Tensor) -> Tensor:
    """A bit for each node on the line that the samples confirm. Texts and lengths grow by those."""
    accepted, samples = [], sampled.tolist()
    for index, (request_slot, row, nodes, start, length, _) in enumerate(sequences.tolist()):
        tokens, parents = state.trees[:2, request_slot].tolist()
        lines = {0: 1}
        for node in members(nodes)[1:]:
            if parents[node] in lines and samples[row + parents[node]] == tokens[node]:
                lines[node] = lines[parents[node]] | 1 << node
        accepted.append(max(lines.values()))
        new = [max(samples[row + node], 0) for node in members(accepted[-1])]
        state.texts[request_slot, start + length : start + length + len(new)] = torch.tensor(new)
        sequences[index, 4] += len(new)
    return sequences.new_tensor(accepted)


def draft(state: DraftState, sequences: Tensor, size: int) -> None:
    """Grow each sequence's tree to `size` nodes, always by the likeliest candidate."""
    for request_slot, _, _, start, length, salt in sequences.tolist():
        text = state.texts[request_slot, : start + length].cpu().numpy()
        tails = [text[-LONGEST_MATCH:].tolist()]
        nodes, chance = [(tails[0][-1], 0, 1, length - 1, length - 1)], 2**20
        frontier: list[tuple[int, int, int]] = []  # negated, since the heap gives its least
        for node in range(1, size):
            for token, share in _candidates(state, salt, text, tails[-1]).items():
                heapq.heappush(frontier, (-(chance * share >> SHARE_BITS), 1 - node, -token))
            chance, parent, token = (-x for x in heapq.heappop(frontier or [(0, 0, 0)]))
            _, _, line, position, _ = nodes[parent]
            nodes.append((token, parent, line | 1 << node, position + 1, length - 1 + node))
            tails.append([*tails[parent], token][-LONGEST_MATCH:])
        state.trees[:, request_slot, :size] = torch.tensor(nodes).T.int()


def _candidates(state: DraftState, salt: int, text: np.ndarray, tail: list[int]) -> Counter[int]:
    ends = np.flatnonzero((text[:-1] == tail[-1]) & (text[1:] >= 0))
    places, wanted = ends[:, None] - np.arange(1, len(tail)), np.array(tail[-2::-1])
    same = (text.take(places, mode="clip") == wanted) & (places >= 0) & (wanted >= 0)
    lengths = 1 + same.cumprod(1).sum(1)
    votes, shares = Counter[int](), Counter[int]()
    matches = zip(lengths.tolist(), ends.tolist(), text[ends + 1].tolist(), strict=True)
    for length, _, token in sorted(matches, reverse=True):
        votes[token] += length**3
    trust = trees.TRUST[lengths.max(initial=0)]
    for token in list(votes)[: trees.LOOKED_UP]:
        shares[token] = trust * votes[token] // votes.total()
    by_two = _recycled(state, salt, tail[-1] | tail[-2] + 2 << TOKEN_BITS)[2]
    by_one = _recycled(state, salt, tail[-1])[2]
    weights = trees.BY_TWO, trees.BY_ONE if by_two else trees.BY_ONE_ALONE
    for entries, weight in zip((by_two, by_one), weights, strict=True):
        _add(shares, entries, weight * (WHOLE - trust) >> SHARE_BITS)
    return +shares


def _recycled(state: DraftState, salt: int, context: int) -> tuple[int, int, list[int]]:
    """A context's place and tag, and the entries there that are its own."""
    mixed = salt ^ context
    for _ in range(2):
        mixed = (mixed * trees.MIXER + 2**63) % 2**64 - 2**63
        mixed ^= mixed >> 32
    place, tag = mixed % len(state.recycled), mixed >> 33 & 0x3FFFFFFF | 0x40000000
    words = state.recycled[place].tolist()
    return place, tag, [word % 2**32 for word in words if word >> 32 == tag]


def _add(shares: Counter[int], entries: list[int], weight: int) -> None:
    for entry in entries:
        share, token = divmod(entry, 2**TOKEN_BITS)
        shares[token] += share * weight >> SHARE_BITS
