"""Time ayaserver and its peers on the first card, part by part, and compare them with the targets.

With no flags: each part that --output does not yet hold. With a card, those are Aya-expanse 8B and
32B, with random weights, against vLLM. Without one: SmolLM2 against transformers.
"""

import argparse
import signal
import sys
import tempfile
from pathlib import Path

from benchmarks.serving.choose import STARTUP, custom_parts, listing, unfinished
from benchmarks.serving.contenders import CONTENDERS
from benchmarks.serving.models import MODELS, find_model, find_tokenizer
from benchmarks.serving.part import Part
from benchmarks.serving.parts import PARTS
from benchmarks.serving.report import markdown
from benchmarks.serving.results import FILE, Results, load
from benchmarks.serving.run import Run
from benchmarks.serving.workloads import WORKLOADS


def parse(words: list[str] | None = None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.serving", description=__doc__)
    add = parser.add_argument
    names = {"nargs": "+", "metavar": "NAME", "type": str.lower}
    add("--parts", choices=PARTS, help="those that fit together share one start", **names)
    add("--list", action="store_true", help="show the parts, and which of them are finished")
    add("--again", action="store_true", help="time finished parts too")
    add("--output", type=Path, default=Path("build/benchmark"), help="a folder (%(default)s)")
    add("--merge", nargs="+", type=Path, default=[], help="first take in these results folders")
    add("--report", action="store_true", help="time nothing; only write the report and the chart")
    add("--repeats", type=int, default=3, help="timed rounds of each workload (%(default)s)")
    add("--seconds", type=float, default=6, help="a server's time for a workload (%(default)s)")
    add("--memory_gib", type=float, help="for servers to share (what is free); at 0, one at a time")
    add("--dtype", choices=["bfloat16", "float16", "float32"], help="bfloat16; on a CPU, float32")
    add("--server_args", default="", help='more flags for the torch backend: --server_args="..."')
    add("--vllm_args", default="", help="more flags for `vllm serve`, likewise")
    add("--tokenizer", type=find_tokenizer, help="Aya's tokenizer.json, which schemas need")
    add("--start_timeout", type=float, default=300, help="in seconds (%(default)s)")
    add("--cache", type=Path, help="keep compiled kernels here, so that later runs start warm")
    add("--meanwhile", default="", help="a shell command to run while vLLM first starts")
    add = parser.add_argument_group("a part of your own, instead of --parts").add_argument
    add("--models", nargs="+", type=find_model, help=f"{', '.join(MODELS)}, or config folders")
    add("--contenders", choices=CONTENDERS, help=", ".join(CONTENDERS), **names)
    work = [*WORKLOADS, STARTUP]
    add("--workloads", choices=work, help=", ".join(work), **names)
    options = parser.parse_args(words)
    options.custom = bool(options.models or options.contenders or options.workloads)
    if options.custom and options.parts:
        parser.error("give either --parts, or --models, --contenders and --workloads")
    if not all(_can_run(PARTS[name], options) for name in options.parts or ()):
        parser.error("the cost of a schema depends on the vocabulary: give Aya's as --tokenizer")
    if options.report and (options.custom or options.parts or options.again):
        parser.error("--report times nothing, and covers every part in --output")
    return options


def main(words: list[str] | None = None) -> int:
    options = parse(words)
    saved = options.output / FILE
    results = load([*options.merge, *[saved] * saved.exists()])
    if options.list:
        print(listing(results, options))
        return 0
    if options.report and not results.parts:
        sys.exit(f"{options.output} holds no results. Name other folders with --merge.")
    options.output.mkdir(parents=True, exist_ok=True)
    if options.merge:
        results.save(options.output)
    try:
        timed = [] if options.report else _time(options, results)
    finally:
        if results.parts:
            _publish(results, options.output)
    return int(any(results.parts[part.name].failed for part in timed))


def _time(options: argparse.Namespace, results: Results) -> list[Part]:
    parts = unfinished([PARTS[n] for n in dict.fromkeys(options.parts or ())], results, options)
    if options.parts and not parts:
        return []
    with tempfile.TemporaryDirectory() as scratch:
        run = Run(options, Path(scratch), results)
        if options.custom:
            parts = custom_parts(options, run.on_gpu)
        elif not options.parts:
            suited = [part for part in PARTS.values() if part.on_gpu == run.on_gpu]
            parts = unfinished([p for p in suited if _can_run(p, options)], results, options)
        run.time(parts)
    return parts


def _can_run(part: Part, options: argparse.Namespace) -> bool:
    if options.tokenizer or not any(WORKLOADS[work].needs_tokenizer for _, work in part.cells):
        return True
    print(f"{part.name} needs --tokenizer.")
    return False


def _publish(results: Results, folder: Path) -> None:
    report = markdown(results)
    (folder / "report.md").write_text(report)
    print(f"\n{report}", flush=True)
    from benchmarks.serving.chart import draw  # matplotlib is slow to import

    if draw(results, folder / "chart.svg"):
        print(f"The chart is {folder / 'chart.svg'}")


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # so that logs and the report are kept
    sys.exit(main())
