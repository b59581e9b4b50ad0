"""Time each kernel against its torch reference on the first card, at Aya-expanse 8B's shapes."""

import argparse
from collections.abc import Callable, Iterator
from functools import partial

import torch

from ayaserver.kernels.batch import Batch
from ayaserver.kernels.cases import Cases
from ayaserver.kernels.matmul.configs import configs
from ayaserver.kernels.sampling.params import SamplingParams
from ayaserver.kernels.suite import Kernels
from ayaserver.kernels.tuning import Tuner, microseconds
from ayaserver.sizes import KV_BLOCK_TOKENS

DEVICE, DTYPE = torch.device("cuda:0"), torch.bfloat16
AYA = Cases(device=DEVICE, dtype=DTYPE)


def random(*shape: int) -> torch.Tensor:
    return torch.randn(shape, device=DEVICE, dtype=DTYPE)


def step(sequences: int, rows: int, length: int) -> tuple[Batch, torch.Tensor]:
    tables = torch.arange(sequences * (length // KV_BLOCK_TOKENS + 1)).view(sequences, -1)
    positions = torch.arange(length - rows, length).repeat(sequences)
    slots = tables[:, 0].repeat_interleave(rows) * KV_BLOCK_TOKENS + positions
    starts = torch.arange(sequences + 1) * rows
    tensors = (tensor.int() for tensor in (positions, slots, starts, tables))
    batch = Batch(*tensors, [rows] * sequences, [length] * sequences).to(DEVICE)
    return batch, random(2, AYA.kv_heads, tables.numel(), KV_BLOCK_TOKENS, AYA.head_dim)


def calls() -> Iterator[tuple[str, str, tuple]]:
    """Each kernel's name, a description of its input, and its arguments."""
    for sequences, rows, length in ((1, 1, 8000), (16, 1, 600), (1, 4096, 4096)):
        count, (batch, cache) = sequences * rows, step(sequences, rows, length)
        what = f"{count} rows, context {length}"
        hidden, rotations = random(count, AYA.hidden_size), random(length, 2, AYA.head_dim // 2)
        qkv = random(count, (AYA.heads + 2 * AYA.kv_heads) * AYA.head_dim)
        yield "add_norm", what, (hidden, [hidden, hidden], 1.0, hidden[0], 1e-5, True)
        yield "rope", what, (qkv, rotations.float(), True, cache, batch)
        yield "attention", what, (random(count, AYA.heads, AYA.head_dim), cache, batch, 0.1, None)
        yield "swiglu", what, (random(count, 2 * AYA.intermediate_size),)
    for rows in (1, 64):
        params = [SamplingParams(0.7, 0, 0.9, 0.0, seed) for seed in range(rows)]
        yield "sample", f"{rows} rows, top_p 0.9", (random(rows, AYA.vocab_size).float(), params)


def report(name: str, what: str, ours: Callable, reference: Callable) -> None:
    fast, slow = (microseconds(work, launches=40) for work in (ours, reference))
    print(f"| {name} | {what} | {fast:,.1f} | {slow:,.1f} | {slow / fast:.1f}× |", flush=True)


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    print(f"{torch.cuda.get_device_name()}, bfloat16, microseconds\n")
    print("| Kernel | Input | Triton | Reference | Ratio |\n|---|---|--:|--:|--:|")
    triton, reference = Kernels.triton(), Kernels()
    for name, what, arguments in calls():
        report(name, what, *(partial(getattr(k, name), *arguments) for k in (triton, reference)))
    tuner, x = Tuner(triton, DTYPE, DEVICE), random(16, AYA.hidden_size)
    for quantization in ("none", "int8", "nf4"):
        cases = Cases(device=DEVICE, dtype=DTYPE, quantization=quantization)
        matrix = cases.matrix(2 * AYA.intermediate_size, AYA.hidden_size)
        matmul = tuner.matmul([matrix], 16, True, configs(matrix, 16)) or triton.linear
        ways = (partial(way, x, matrix, True) for way in (matmul, reference.linear))
        report("matmul, as tuned", f"16 rows, gate and up, {quantization}", *ways)
        if quantization != "none":
            ways = (partial(kernels.dequantize, matrix, DTYPE) for kernels in (triton, reference))
            report("dequantize", f"gate and up, {quantization}", *ways)


if __name__ == "__main__":
    main()
