"""A part: some ratios, and so the figures that must be timed in one sitting to take them."""

import math
from dataclasses import dataclass

from benchmarks.serving.contenders import CONTENDERS
from benchmarks.serving.models import Model
from benchmarks.serving.workloads import WORKLOADS, Cell

# A contender, then the keys that lead to a figure in its entry of the results.
Figure = tuple[str, ...]


@dataclass(frozen=True)
class Ratio:
    """Without bounds it is reported, but is no target."""

    figure: Figure
    over: tuple[Figure, ...]  # the best of those that were measured counts
    least: float = 0.0
    most: float = math.inf


@dataclass(frozen=True)
class Part:
    name: str
    model: Model
    title: str = ""
    ratios: tuple[Ratio, ...] = ()
    on_gpu: bool = True  # whether a run that names no parts takes it with a card, or without

    def __post_init__(self) -> None:
        named = (self.contenders, CONTENDERS), ([work for _, work in self.cells], WORKLOADS)
        if unknown := [name for names, table in named for name in names if name not in table]:
            raise ValueError(f"Part {self.name}: no contender or workload is called {unknown[0]}.")

    @property
    def figures(self) -> list[Figure]:
        return [figure for ratio in self.ratios for figure in (ratio.figure, *ratio.over)]

    @property
    def contenders(self) -> list[str]:
        return list(dict.fromkeys(figure[0] for figure in self.figures))

    @property
    def cells(self) -> list[Cell]:
        return list(dict.fromkeys((f[0], f[2]) for f in self.figures if f[1] == "workloads"))

    @property
    def startups(self) -> list[str]:
        """Contenders whose cold and warm starts are timed."""
        return list(dict.fromkeys(f[0] for f in self.figures if f[1] == "startup_s"))


def timed(name: str, work: str, measure: str = "tokens_per_s") -> Figure:
    return name, "workloads", work, measure


def against(
    name: str, peers: list[str], work: str, least: float = 0.0, measure: str = "tokens_per_s"
) -> Ratio:
    return Ratio(timed(name, work, measure), tuple(timed(p, work, measure) for p in peers), least)


def keeps(name: str, work: str, plain: str, least: float) -> Ratio:
    """How much of its speed on `plain` a contender keeps on `work`."""
    return Ratio(timed(name, work), (timed(name, plain),), least)
