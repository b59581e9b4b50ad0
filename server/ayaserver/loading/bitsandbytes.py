"""Tries bitsandbytes on a device. The torch backend never needs it, but vLLM's NF4 does."""

import subprocess
import sys

_TRIAL = """
import sys, torch
from bitsandbytes.functional import dequantize_4bit, quantize_4bit
weights = torch.randn(64, 128, device=sys.argv[1], dtype=torch.float16)
restored = dequantize_4bit(*quantize_4bit(weights, quant_type="nf4"))
if not (restored - weights).float().norm() < 0.15 * weights.float().norm():
    sys.exit("its NF4 round trip gave wrong values")
"""


def probe(device: str) -> str | None:
    """Return what is wrong. This takes a process: on a card that it lacks, the library exits."""
    command = [sys.executable, "-P", "-c", _TRIAL, device]
    try:
        trial = subprocess.run(
            command, capture_output=True, text=True, errors="replace", timeout=120
        )
    except subprocess.TimeoutExpired:
        return "it gave no answer within 120 s"
    if trial.returncode == 0:
        return None
    lines = (trial.stderr.strip() or trial.stdout.strip()).splitlines()
    return lines[-1] if lines else f"it ended with status {trial.returncode}"
