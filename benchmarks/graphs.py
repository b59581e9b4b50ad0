"""Compare the memory that 32B's captured graphs take on the first card with the plan's figure."""

import argparse
import gc
import tempfile
from dataclasses import replace
from pathlib import Path

import torch

from ayaserver.checkpoint.checkpoint import open_checkpoint
from ayaserver.engine.execution.forward import Forward
from ayaserver.engine.starting.device_kernels import DeviceKernels
from ayaserver.engine.starting.selfcheck import capture_graphs
from ayaserver.engine.starting.start import build_engine
from ayaserver.engine.starting.trials import Trials
from ayaserver.hardware.detect import detect
from ayaserver.planning.planner import plan_memory
from ayaserver.protocol.messages import Start
from ayaserver.settings import Settings
from ayaserver.units import MIB
from benchmarks.serving.models import MODELS, prepare

SEQUENCES = (128, 256, 512)


def used_bytes() -> int:
    """By the driver's count, which includes the graphs themselves."""
    gc.collect()
    torch.cuda.empty_cache()
    free, total = torch.cuda.mem_get_info()
    return total - free


@torch.inference_mode()
def measure(settings: Settings) -> None:
    checkpoint, hardware = open_checkpoint(settings), detect()
    trials = Trials(frozenset(), lambda name: None)
    eager = replace(settings, enforce_eager=True, max_num_seqs=max(SEQUENCES))
    plan = plan_memory(eager, checkpoint, hardware, "torch")
    runner = build_engine(Start(eager, checkpoint, frozenset()), plan, trials).runner
    before = used_bytes()
    for sequences in SEQUENCES:
        plan = plan_memory(replace(settings, max_num_seqs=sequences), checkpoint, hardware, "torch")
        runner.model = Forward(runner.decoder, runner.inputs)
        torch._C._cuda_clearCublasWorkspaces()  # each capture's streams have their own
        used_bytes()
        untuned = DeviceKernels("cuda:0", runner.decoder.model, plan, trials, {}, 0)
        capture_graphs(runner, plan, trials, untuned)
        planned, taken = plan.devices[0].graphs_bytes / MIB, (used_bytes() - before) / MIB
        print(f"| {sequences} | {planned:,.0f} | {taken:,.0f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quantization", default="int8")
    options = parser.parse_args()
    print("| `--max_num_seqs` | Planned MiB | Taken MiB |\n|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as scratch:
        folder = str(prepare(MODELS["32b"], "plain", Path(scratch)))
        weights = {"load_format": "dummy", "quantization": options.quantization}
        measure(Settings(model_dir=folder, kv_cache_tokens=8192, **weights))


if __name__ == "__main__":
    main()
