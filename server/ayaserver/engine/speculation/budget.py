"""How many tokens each sequence gets in a step, by their cost and how its drafts have fared."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

MEMORY = 0.97  # what is left of a tree's weight in the statistics, one step later
FIRST_TREES = 2  # a new sequence starts as if it had had this many, with usual results
MARGIN = 1.02  # the gain that a step with drafts must promise
# On a CPU a step of wrong drafts takes as long as two or three plain ones. One lucky tree, whose
# run of copied text is usually over by then, must not buy any. And the steps timed at the start,
# with no text to attend to or look in, make drafts seem about a tenth cheaper than they are.
CPU_FLUKES, CPU_MARGIN = 1, 1.12

Path = tuple[int, ...]  # the draft tokens from a tree's root down to a node


@dataclass(frozen=True)
class Costs:
    """Seconds a step, by its tokens."""

    plain: dict[int, float]
    trees: dict[int, float]
    on_cpu: bool = False


class AcceptanceStats:
    """How often each node of a sequence's trees, first to last, has been right.

    A tree is followed through the text that comes after it, whether or not it was in a step. So
    the statistics stay current while nothing is spent.
    """

    def __init__(self, nodes: int) -> None:
        self._trees = np.full(nodes - 1, float(FIRST_TREES))
        self._right = self._trees * 0.15 / np.arange(1, nodes)
        self._open: list[tuple[dict[Path, int], int, int]] = []  # with its start and its end so far
        self._step = 0

    def chances(self, flukes: int) -> np.ndarray:
        """With each node right `flukes` times fewer than it was."""
        return np.maximum(self._right - flukes, 0) / self._trees

    def add(self, paths: Sequence[Path], length: int) -> None:
        """A tree that follows the first `length` tokens."""
        nodes = {paths[node]: node - 1 for node in range(len(paths) - 1, 0, -1)}
        self._open.append((nodes, length, length))

    def follow(self, tokens: list[int], step: int) -> None:
        trees, self._open = self._open, []
        for nodes, start, end in trees:
            if start == end < len(tokens):
                fading, self._step = MEMORY ** min(step - self._step, 8), step
                self._trees *= fading
                self._right *= fading
                self._trees += 1
            while end < len(tokens):
                end += 1
                if (node := nodes.get(tuple(tokens[start:end]))) is None:
                    break
                self._right[node] += 1
            else:
                self._open.append((nodes, start, end))


def share_tokens(
    stats: Sequence[AcceptanceStats], costs: Costs, most_tokens: int
) -> list[int] | None:
    """Each sequence's tokens in the step with the most tokens a second. None if that is plain."""
    flukes, margin = (CPU_FLUKES, CPU_MARGIN) if costs.on_cpu else (0, MARGIN)
    count, chances = len(stats), np.stack([each.chances(flukes) for each in stats])
    gains = np.pad(chances.cumsum(1), ((0, 0), (1, 0)))
    # Tokens go to the likeliest nodes, and among equals to each sequence alternately.
    ranked = np.argsort(np.sort(-chances, 1).T, axis=None, kind="stable") % count
    seconds = float(np.interp(count, list(costs.plain), list(costs.plain.values())))
    best, chosen = margin * count / seconds, None
    for tokens, seconds in costs.trees.items():
        if count < tokens <= most_tokens:
            drafted = np.bincount(ranked[: tokens - count], minlength=count)
            if (speed := (count + gains[np.arange(count), drafted].sum()) / seconds) > best:
                best, chosen = speed, (drafted + 1).tolist()
    return chosen
