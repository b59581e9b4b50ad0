"""A part's ratios as they came out. No ratio spans two parts."""

from collections.abc import Iterator
from dataclasses import dataclass

from benchmarks.serving.part import Figure
from benchmarks.serving.parts import PARTS
from benchmarks.serving.results import Record


@dataclass(frozen=True)
class Comparison:
    figure: Figure
    over: Figure
    value: float
    least: float
    most: float
    alternated: bool  # false if they took turns on the card

    @property
    def met(self) -> bool:
        return self.least <= self.value <= self.most


def comparisons(record: Record) -> Iterator[Comparison]:
    for ratio in PARTS[record.name].ratios:
        peers = {figure: value for figure in ratio.over if (value := record.get(figure))}
        if not (peers and (ours := record.get(ratio.figure))):
            continue
        best = max if ratio.figure[-1].endswith("_per_s") else min
        over = best(peers, key=peers.__getitem__)
        turns = {record.entries[figure[0]].get("turn") for figure in (ratio.figure, over)}
        value, bounds = ours / peers[over], (ratio.least, ratio.most)
        yield Comparison(ratio.figure, over, value, *bounds, len(turns) == 1)
