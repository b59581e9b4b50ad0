"""From the backend's sums to the scores that a reply gives its labels."""

import math
from collections.abc import Sequence

_LEAST_SHARE = 2**-24  # a smaller rest is lost in the rounding of float32


def exclusive_scores(labels: Sequence[tuple[int, ...]], sums: Sequence[float]) -> list[float]:
    """Each label's log-probability, less that of the longer labels that start with its tokens.

    Whatever continues as `10` also continues as `1`, which would otherwise always win.
    """
    total = dict(zip(labels, sums, strict=True))
    left = dict.fromkeys(total, 1.0)
    starts: list[tuple[int, ...]] = []  # of the label at hand, shortest first
    for label in sorted(total):
        while starts and label[: len(starts[-1])] != starts[-1]:
            starts.pop()
        if starts and total[label] > -math.inf:  # a still shorter one has lost it with that start
            left[starts[-1]] -= math.exp(min(0.0, total[label] - total[starts[-1]]))
        starts.append(label)
    return [total[label] + math.log(max(left[label], _LEAST_SHARE)) for label in labels]
