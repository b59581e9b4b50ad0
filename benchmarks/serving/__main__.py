"""Time ayaserver and its peers in turn, on the first card, and compare them with the targets.

With no flags: Aya-expanse 8B and 32B, with random weights, against vLLM and transformers.
Without a card: SmolLM2, with its real weights, against transformers.
"""

import argparse
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.serving.chart import draw
from benchmarks.serving.contenders import CONTENDERS, REFERENCES
from benchmarks.serving.models import MODELS, find_model
from benchmarks.serving.report import load, markdown
from benchmarks.serving.workloads import WORKLOADS

# A first import reads the disk and writes bytecode, which would count against whoever starts first.
IMPORTS = {
    "ayaserver": "kserve, transformers.tokenization_utils_tokenizers, triton",
    "vllm": "vllm.entrypoints.cli.serve, vllm.v1.worker.gpu_worker",
}


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.serving", description=__doc__)
    add = parser.add_argument
    add("--models", nargs="+", help=f"{', '.join(MODELS)}, or folders that hold a config.json")
    add("--contenders", nargs="+", choices=CONTENDERS, metavar="NAME", help=", ".join(CONTENDERS))
    work = [*WORKLOADS, "startup"]
    add("--workloads", nargs="+", choices=work, default=work, metavar="NAME", help=", ".join(work))
    add("--repeats", type=int, default=3, help="timed rounds of each workload (%(default)s)")
    add("--seconds", type=float, default=10, help="begin no more rounds after this (%(default)s)")
    add("--dtype", choices=["bfloat16", "float16", "float32"], help="bfloat16; on a CPU, float32")
    add("--server_args", default="", help='more flags for the torch backend: --server_args="..."')
    add("--start_timeout", type=float, default=300, help="in seconds (%(default)s)")
    add("--cache", type=Path, help="keep compiled kernels here, so that later runs start warm")
    add("--output", type=Path, default=Path("build/benchmark"), help="a folder (%(default)s)")
    return parser.parse_args()


def main() -> int:
    options = parse()
    chosen = [find_model(name) for name in options.models or ()]
    options.output.mkdir(parents=True, exist_ok=True)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # so that the server is ended too
    time_startup = "startup" in options.workloads
    priming = [
        subprocess.Popen([sys.executable, "-c", f"import {modules}"], stderr=subprocess.DEVNULL)
        for name, modules in IMPORTS.items()
        if time_startup and name in (options.contenders or CONTENDERS)
    ]

    from benchmarks.serving.run import Run

    with tempfile.TemporaryDirectory() as scratch:
        run = Run(options, Path(scratch))
        models = chosen or [MODELS[name] for name in (["8b", "32b"] if run.on_gpu else ["smollm2"])]
        names = options.contenders or (CONTENDERS if run.on_gpu else ["ayaserver", "transformers"])
        for process in priming:
            process.wait()
        turns = [(model, name) for model in models for name in CONTENDERS if name in names]
        for model, name in sorted(turns, key=lambda turn: turn[1] in REFERENCES):
            contender = CONTENDERS[name]
            wanted = set(options.workloads) & set(contender.workloads)
            workloads = [workload for workload in model.workloads if workload in wanted]
            restart = time_startup and name in IMPORTS and model == models[0]
            if (workloads or restart) and (contender.large or model != MODELS["32b"]):
                run.time(model, name, workloads, restart)
    if not run.entries:
        sys.exit("None of these contenders runs these workloads on these models.")
    results = load([run.path])
    report = markdown(results)
    (options.output / "report.md").write_text(report)
    print(f"\n{report}")
    if draw(results, options.output / "chart.svg"):
        print(f"The chart is {options.output / 'chart.svg'}")
    return int(any("error" in entry for entry in run.entries))


if __name__ == "__main__":
    sys.exit(main())
