"""Serve 32B's shapes with the first card cut down to an MI210's 64 GiB, and compare with the plan.

Each server scores a whole context with 20 alternatives a token, which takes the most memory.
"""

import argparse
import json
import random
import sys
import tempfile
import urllib.request
from pathlib import Path

import torch

from benchmarks.serving import card, processes
from benchmarks.serving.models import MODELS, prepare

CAP = 64 * 2**30


def serve(folder: Path, quantization: str, share: float) -> str:
    port, log, memory = processes.free_port(), folder / "log", card.MemoryWatch()
    command = [sys.executable, "-m", "ayaserver", f"--model_dir={folder}", "--load_format=dummy"]
    command += [f"--quantization={quantization}", f"--gpu_memory_utilization={share}"]
    command += ["--host=127.0.0.1", f"--http_port={port}", "--log_format=json"]
    prompt = random.choices(range(16, 200_000), k=8191)
    body = {"model": "model", "prompt": prompt, "max_tokens": 1, "echo": True, "logprobs": 20}
    try:
        with processes.running(command, {}, log) as process:
            processes.wait_until_ready(process, port, "/openai/health", 600, memory.sample)
            url = f"http://127.0.0.1:{port}/v1/completions"
            urllib.request.urlopen(url, json.dumps(body).encode()).read()
            memory.sample()
    except RuntimeError:
        return json.loads(processes.log_tail(log)[-1])["message"].splitlines()[0] + " | |"
    finally:
        memory.wait_until_released()
    if warnings := [line for line in log.read_text().splitlines() if "more slowly" in line]:
        return f"{warnings[0]} | |"
    sizes = processes.sizes_in_log(log, "ayaserver")
    planned, peak = sizes["planned_bytes"] / 2**30, memory.peak_bytes / 2**30
    return f"{sizes['kv_cache_tokens']:,} | {planned:.2f} | {peak:.2f}"


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    free, total = torch.cuda.mem_get_info()
    ballast = torch.empty(max(free - CAP, 0), dtype=torch.uint8, device="cuda")
    print(f"{torch.cuda.get_device_name()}, with {ballast.nbytes / 2**30:.1f} GiB held back\n")
    print(
        "| Weights | Share of 64 GiB | KV tokens | Planned GiB | Peak GiB |\n|---|--:|--:|--:|--:|"
    )
    with tempfile.TemporaryDirectory() as scratch:
        folder = prepare(MODELS["32b"], "plain", Path(scratch))
        for quantization, share in (("int8", 0.92), ("nf4", 0.92), ("none", 0.92), ("none", 0.99)):
            figures = serve(folder, quantization, share * min(CAP / total, 1))
            print(f"| {quantization} | {share} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
