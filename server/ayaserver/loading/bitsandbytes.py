"""Tries bitsandbytes on a device. The torch backend never needs it, but vLLM's NF4 does."""

import sys

from ayaserver import isolated

_SECONDS = 120


def probe(device: str) -> str | None:
    """Return what is wrong. This takes a process: on a card that it lacks, the library exits."""
    try:
        is_right = isolated.ask(__name__, device, answer_type=bool, seconds=_SECONDS)
    except isolated.NoAnswerError as error:
        return error.last_words or f"it {error}"
    return None if is_right else "its NF4 round trip gave wrong values"


def _round_trip_is_right(device: str) -> bool:
    import torch
    from bitsandbytes.functional import dequantize_4bit, quantize_4bit

    weights = torch.randn(64, 128, device=device, dtype=torch.float16)
    restored = dequantize_4bit(*quantize_4bit(weights, quant_type="nf4"))
    return bool((restored - weights).float().norm() < 0.15 * weights.float().norm())


if __name__ == "__main__":
    isolated.answer(_round_trip_is_right(sys.argv[1]))
