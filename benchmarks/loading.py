"""Time reading 8B's weights from files to the first card, against `from_pretrained`.

The weights are random, and the files are in the page cache for both. It needs 22 GB of disk.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from benchmarks.serving.models import MODELS, prepare


def load(way: str, folder: str) -> None:
    """Print the seconds that loading takes, once the imports are done and the card is awake."""
    import torch

    if way == "from_pretrained":
        from transformers import CohereForCausalLM

        def work() -> object:
            return CohereForCausalLM.from_pretrained(folder, dtype="bfloat16", device_map="cuda:0")
    else:
        from ayaserver.checkpoint import checkpoint
        from ayaserver.hardware.detect import detect
        from ayaserver.kernels.suite import Kernels
        from ayaserver.layers.decoder import Decoder
        from ayaserver.loading.load import load_weights
        from ayaserver.models.adapters import NO_ADAPTERS
        from ayaserver.planning.planner import plan_memory
        from ayaserver.settings import Settings

        def work() -> object:
            settings = Settings(model_dir=folder, dtype="bfloat16", quantization=way)
            facts = checkpoint.open_checkpoint(settings)
            plan = plan_memory(settings, facts, detect(), "torch")
            decoder = Decoder(facts.architecture, plan, {"cuda:0": Kernels()}, {}, NO_ADAPTERS)
            load_weights(decoder, facts)
            return decoder

    torch.zeros(1, device="cuda")
    started = time.perf_counter()
    work()
    torch.cuda.synchronize()
    print(time.perf_counter() - started)


def measure(way: str, folder: Path) -> tuple[float, float]:
    """Seconds, and peak GiB of anonymous and shared memory, which includes pinned buffers."""
    command = [sys.executable, "-m", "benchmarks.loading", way, str(folder)]
    process, peak = subprocess.Popen(command, stdout=subprocess.PIPE), 0
    while process.poll() is None:
        lines = Path(f"/proc/{process.pid}/status").read_text().splitlines()
        peak = max(
            peak, sum(int(x.split()[1]) for x in lines if x.startswith(("RssAnon", "RssShmem")))
        )
        time.sleep(0.01)
    return float(process.communicate()[0].split()[-1]), peak / 2**20


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("way", nargs="?", help="time only this: from_pretrained, none, int8 or nf4")
    parser.add_argument("folder", nargs="?", help="the checkpoint for that")
    options = parser.parse_args()
    if options.folder:
        load(options.way, options.folder)
        return
    if options.way:
        parser.error("a way needs a folder")
    print("| Layers | Loader | Seconds | Peak host GiB |\n|--:|---|--:|--:|")
    config = json.loads((Path(MODELS["8b"].source) / "config.json").read_bytes())
    for layers, ways in ((8, ["none"]), (32, ["from_pretrained", "none", "nf4"])):
        with tempfile.TemporaryDirectory() as scratch:
            Path(scratch, "config.json").write_text(
                json.dumps(config | {"num_hidden_layers": layers})
            )
            folder = prepare(replace(MODELS["8b"], source=Path(scratch)), "files", Path(scratch))
            for way in ways:
                seconds, gib = measure(way, folder)
                title = way if way == "from_pretrained" else f"ayaserver, --quantization {way}"
                print(f"| {layers} | {title} | {seconds:.1f} | {gib:.1f} |", flush=True)


if __name__ == "__main__":
    main()
