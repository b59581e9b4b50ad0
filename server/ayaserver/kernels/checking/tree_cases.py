"""Inputs for speculation's kernels. Their results are integers, and must be exact."""

import torch
from torch import Tensor

from ayaserver.kernels import tree_reference, trees
from ayaserver.kernels.batch import Batch
from ayaserver.kernels.suite import Kernels
from ayaserver.kernels.trees import NODES, SUCCESSORS, Guesses, peaks_of
from ayaserver.sizes import KV_BLOCK_TOKENS as PAGE

PARENTS = [0, 0, 0, 1, 2, 4, 1, 5, *range(7, NODES - 1)]
LINE = [0, 2, 4, 5, *range(7, NODES)]  # its longest


def tree_batch(device: torch.device, cache_blocks: int = 0) -> Batch:
    """Trees in a short context, across a block's edge, alone, on an edge, and then padding."""
    counts, roots = [3, 19, 1, 2], [1, 120, 191, 64]
    tables = torch.randperm(20, generator=torch.Generator().manual_seed(0)).view(5, -1)
    tables += max(cache_blocks - tables.numel(), 0)
    _, _, lines, depths, nodes = _tree()
    rows = [
        (root + depths[n], table[(root + n) // PAGE] * PAGE + (root + n) % PAGE, lines[n])
        for count, root, table in zip(counts, roots, tables.tolist(), strict=False)
        for n in nodes[:count]
    ]
    positions, slots, ancestors = (torch.tensor(each).int() for each in zip(*rows, strict=True))
    starts = torch.tensor([0, *counts, 0]).cumsum(0).int()
    lengths = [root + count for root, count in zip(roots, counts, strict=True)] + [0]
    return Batch(positions, slots, starts, tables.int(), [*counts, 0], lengths, ancestors).to(
        device
    )


def recycle(kernels: Kernels, device: torch.device) -> list[Tensor]:
    guesses, sequences = _state(device)
    sequences[:, 2] = torch.tensor([0b11011, 1, 1])
    for seed in (1, 2):  # the second blends with the first
        kernels.recycle(guesses, sequences, *(each.to(device) for each in _peaks(seed)), 5)
    return _exactly(guesses.recycled)


def accept(kernels: Kernels, device: torch.device) -> list[Tensor]:
    guesses, sequences = _state(device)
    sampled = torch.full((NODES + 9,), 9)
    for row in (0, NODES + 1):
        line = LINE[: 5 if row else None]
        sampled[[row + node for node in line[:-1]]] = torch.tensor(_tree()[0])[line[1:]]
    sampled[NODES] = -1
    accepted = kernels.accept(guesses, sequences, sampled.to(device))
    return _exactly(accepted, sequences, guesses.texts)


def move(kernels: Kernels, cache: Tensor) -> list[Tensor]:
    slots = (torch.arange(NODES + 9, device=cache.device).int() + 50) % (2 * PAGE)
    accepted = torch.tensor([sum(1 << node for node in LINE), 1, 0b110101], device=cache.device)
    kernels.move(cache, slots, _state(cache.device)[1], accepted)
    return [cache]


def draft(kernels: Kernels, device: torch.device) -> list[Tensor]:
    guesses, sequences = _state(torch.device("cpu"))
    for token in range(4):
        guesses.trees[0, 2, :8] = torch.tensor([token, 0, 1, 2, 3, 1, 0, 2])
        known = sequences[:1].clone()
        known[0, 2] = 0xFF
        tree_reference.recycle(guesses, known, *_peaks(token), 8)
    guesses, sequences = Guesses(*(each.to(device) for each in guesses)), sequences.to(device)
    kernels.draft(guesses, sequences[:1], NODES)
    kernels.draft(guesses, sequences[1:].clone(), 5)
    return _exactly(guesses.trees)


def _tree() -> list[list[int]]:
    lines, depths = [1], [0]
    for node, parent in enumerate(PARENTS[1:], 1):
        lines.append(lines[parent] | 1 << node)
        depths.append(depths[parent] + 1)
    return [list(range(20, 20 + NODES)), PARENTS, lines, depths, list(range(NODES))]


def _state(device: torch.device) -> tuple[Guesses, Tensor]:
    """A text of four tokens after a prediction, one with nothing to find, and a long one."""
    texts = torch.arange(100, 2400).repeat(3, 1)
    texts[2, :150] = torch.randint(4, (150,), generator=torch.Generator().manual_seed(0))
    texts[2, 30] = texts[0, 0] = texts[1, 0] = -1
    texts[1, 2100:2107] = texts[1, 2194:2201] = texts[1, 40:47]
    forest = torch.tensor(_tree())[:, None].repeat(1, 4, 1)
    recycled = torch.zeros(2**12, SUCCESSORS, dtype=torch.int64)
    sequences = [[2, 0, 2**NODES - 1, 31, 119, 2**55 + 7], [0, NODES, 1, 1, 2, 5]]
    sequences.append([1, NODES + 1, 0b11011111, 1, 2200, 2**55 + 7])
    guesses = Guesses(*(each.to(device) for each in (texts.int(), recycled, forest.int())))
    return guesses, torch.tensor(sequences, device=device)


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
