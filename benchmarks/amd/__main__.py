"""What each format's matmul costs on AMD's cards, counted in the assembly. No card is needed.

Instructions are for each weight. The share of a card's bandwidth that they allow is an estimate:
from VALU and matrix work taking turns, to their overlapping wholly.
"""

import argparse
from collections.abc import Iterator

import torch

from ayaserver.formats.kv import FP8, INT8
from ayaserver.hardware.cards import SPECS, Spec
from ayaserver.kernels.checking.survey import PACKINGS
from ayaserver.kernels.suite import TOKEN_BUCKETS
from ayaserver.planning.unpacking import MATRIX_PASSES, VALU_INSTRUCTIONS, shares
from benchmarks.amd.attention import decode_cost
from benchmarks.amd.loops import costs

COLUMNS = ("Format", "MatmulConfig", "VALU", "MFMA passes", "LDS", "Registers", "Waves a SIMD")
SHAPE = 4096, 4096


def table(target: str, dtype: str, tokens: int, every_config: bool) -> Iterator[str]:
    cards = _cards(target)
    yield _line(*COLUMNS, *(card.name for card in cards))
    yield "|---|---|" + "--:|" * (len(COLUMNS) + len(cards) - 2)
    for name, packing in PACKINGS.items():
        size = packing.memory_bytes(*SHAPE) / (SHAPE[0] * SHAPE[1]) if packing else 2
        found = costs(target, getattr(torch, dtype), packing, tokens)
        for config in found if every_config else [min(found, key=lambda each: found[each].valu)]:
            cost = found[config]
            yield _line(
                name if packing else "16 bits",
                f"{config.outputs}, {config.strips}, {config.warps}, {config.stages}",
                *(f"{count:.2f}" for count in (cost.valu, cost.matrix_passes, cost.lds)),
                cost.registers,
                cost.occupancy,
                *(_share(*shares(card, size, cost.valu, cost.matrix_passes)) for card in cards),
            )


def cache_table(target: str, dtype: str) -> Iterator[str]:
    cards = _cards(target)
    yield _line("KV cache", "VALU", "MFMA passes", *(card.name for card in cards))
    yield "|---|" + "--:|" * (2 + len(cards))
    for codes in (None, INT8, FP8):
        cost = decode_cost(target, getattr(torch, dtype), codes)
        counts = (f"{count:.2f}" for count in (cost.valu, cost.matrix_passes))
        yield _line(
            codes.name if codes else "16 bits",
            *counts,
            *(_share(*cost.shares(card)) for card in cards),
        )


def _cards(target: str) -> list[Spec]:
    return [card for card in SPECS.values() if card.target == target and not card.is_partition]


def _share(worst: float, best: float) -> str:
    return "all" if worst > 0.995 else f"{100 * worst:.0f}–{best:.0%}"


def _line(*cells: object) -> str:
    return f"| {' | '.join(map(str, cells))} |"


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.amd", description=__doc__)
    targets, dtypes = list(MATRIX_PASSES), list(VALU_INSTRUCTIONS)
    parser.add_argument("--target", nargs="+", choices=targets, default=targets)
    parser.add_argument("--dtype", nargs="+", choices=dtypes, default=dtypes)
    parser.add_argument("--tokens", type=int, choices=TOKEN_BUCKETS, default=TOKEN_BUCKETS[0])
    parser.add_argument("--every_config", action="store_true", help="not only the leanest")
    flags = parser.parse_args()
    print("A config is: rows of the matrix, strips of 64 columns, waves, stages.")
    for target in flags.target:
        for dtype in flags.dtype:
            print(f"\n{target}, {dtype}, up to {flags.tokens} tokens\n")
            for line in table(target, dtype, flags.tokens, flags.every_config):
                print(line, flush=True)
            print(
                "\nDecode attention, for each value of the cache\n",
                *cache_table(target, dtype),
                sep="\n",
            )


if __name__ == "__main__":
    main()
