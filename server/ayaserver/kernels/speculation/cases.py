"""Inputs for speculation's kernels. Their results are integers, and must be exact."""

import torch
from torch import Tensor

from ayaserver.kernels.batch import Batch
from ayaserver.kernels.cases import Cases, Kernel
from ayaserver.kernels.speculation import reference, trees
from ayaserver.kernels.speculation.trees import NODES, SUCCESSORS, DraftState, peaks_of
from ayaserver.sizes import KV_BLOCK_TOKENS

PARENTS = [0, 0, 0, 1, 2, 4, 1, 5, *range(7, NODES - 1)]
LINE = [0, 2, 4, 5, *range(7, NODES)]  # its longest


def tree_batch(device: torch.device) -> Batch:
    """Trees in a short context, across a block's edge, alone, on an edge, and then padding."""
    counts, roots = [3, 19, 1, 2], [1, 120, 191, 64]
    tables = torch.randperm(20, generator=torch.Generator().manual_seed(0)).view(5, -1)
    _, _, lines, depths, nodes = _tree()
    rows = [
        (
            root + depths[n],
            table[(root + n) // KV_BLOCK_TOKENS] * KV_BLOCK_TOKENS + (root + n) % KV_BLOCK_TOKENS,
            lines[n],
        )
        for count, root, table in zip(counts, roots, tables.tolist(), strict=False)
        for n in nodes[:count]
    ]
    positions, slots, ancestors = (torch.tensor(each).int() for each in zip(*rows, strict=True))
    starts = torch.tensor([0, *counts, 0]).cumsum(0).int()
    lengths = [root + count for root, count in zip(roots, counts, strict=True)] + [0]
    return Batch(positions, slots, starts, tables.int(), [*counts, 0], lengths, ancestors).to(
        device
    )


def recycle(cases: Cases, kernel: Kernel) -> list[Tensor]:
    device = cases.device
    state, sequences = tree_state(device)
    sequences[:, 2] = torch.tensor([0b11011, 1, 1])
    for seed in (1, 2):  # the second blends with the first
        kernel(state, sequences, *(each.to(device) for each in _peaks(seed)), 5)
    return _exactly(state.recycled)


def accept(cases: Cases, kernel: Kernel) -> list[Tensor]:
    device = cases.device
    state, sequences = tree_state(device)
    sampled = torch.full((NODES + 9,), 9)
    for row in (0, NODES + 1):
        line = LINE[: 5 if row else None]
        sampled[[row + node for node in line[:-1]]] = torch.tensor(_tree()[0])[line[1:]]
    sampled[NODES] = -1
    accepted = kernel(state, sequences, sampled.to(device))
    return _exactly(accepted, sequences, state.texts)


def draft(cases: Cases, kernel: Kernel) -> list[Tensor]:
    device = cases.device
    state, sequences = tree_state(torch.device("cpu"))
    for token in range(4):
        state.trees[0, 2, :8] = torch.tensor([token, 0, 1, 2, 3, 1, 0, 2])
        known = sequences[:1].clone()
        known[0, 2] = 0xFF
        reference.recycle(state, known, *_peaks(token), 8)
    state, sequences = DraftState(*(each.to(device) for each in state)), sequences.to(device)
    kernel(state, sequences[:1], NODES)
    kernel(state, sequences[1:].clone(), 5)
    return _exactly(state.trees)


def _tree() -> list[list[int]]:
    lines, depths = [1], [0]
    for node, parent in enumerate(PARENTS[1:], 1):
        lines.append(lines[parent] | 1 << node)
        depths.append(depths[parent] + 1)
    return [list(range(20, 20 + NODES)), PARENTS, lines, depths, list(range(NODES))]


def tree_state(device: torch.device) -> tuple[DraftState, Tensor]:
    """A text of four tokens after a prediction, one with nothing to find, and a long one."""
    texts = torch.arange(100, 2400).repeat(3, 1)
    texts[2, :150] = torch.randint(4, (150,), generator=torch.Generator().manual_seed(0))
    texts[2, 30] = texts[0, 0] = texts[1, 0] = -1
    texts[1, 2100:2107] = texts[1, 2194:2201] = texts[1, 40:47]
    forest = torch.tensor(_tree())[:, None].repeat(1, 4, 1)
    recycled = torch.zeros(2**12, SUCCESSORS, dtype=torch.int64)
    sequences = [[2, 0, 2**NODES - 1, 31, 119, 2**55 + 7], [0, NODES, 1, 1, 2, 5]]
    sequences.append([1, NODES + 1, 0b11011111, 1, 2200, 2**55 + 7])
    state = DraftState(*(each.to(device) for each in (texts.int(), recycled, forest.int())))
    return state, torch.tensor(sequences, device=device)


def _peaks(seed: int) -> tuple[Tensor, Tensor]:
    logits = torch.randn(NODES + 9, 3 * trees.PEAKS, generator=torch.Generator().manual_seed(seed))
    logits[:, [0, 1, 2, 3, 600, 1300]] += 7
    logits[NODES] = torch.nan
    return peaks_of(logits)


def _exactly(*tensors: Tensor) -> list[Tensor]:
    """As a row of bits for each byte, so that a comparison allows no difference."""
    bytes_ = torch.cat([tensor.flatten().view(torch.uint8) for tensor in tensors])
    bits = bytes_[:, None] >> torch.arange(8, dtype=torch.uint8, device=bytes_.device) & 1
    return [bits.float()]
