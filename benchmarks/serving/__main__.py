"""Time ayaserver and its peers on the first card, part by part, and compare them with the targets.

With no flags: each part that --output does not yet hold. With a card, those are Aya-expanse 8B and
32B, with random weights, against vLLM. Without one: SmolLM2 against transformers.
"""

import argparse
import signal
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from benchmarks.serving.contenders import CONTENDERS
from benchmarks.serving.models import find_model, find_tokenizer
from benchmarks.serving.part import Part
from benchmarks.serving.parts import PARTS
from benchmarks.serving.report import markdown
from benchmarks.serving.results import FILE, Results, code_digest, load
from benchmarks.serving.run import Run


def parse(words: list[str] | None = None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.serving", description=__doc__)
    add = parser.add_argument
    names = {"nargs": "+", "metavar": "NAME", "type": str.lower}
    add("--parts", choices=PARTS, help="they are timed in this order", **names)
    add("--shapes", type=find_model, help="a folder with config.json, instead of each part's model")
    add("--list", action="store_true", help="show the parts, and which of them are finished")
    add("--again", action="store_true", help="time finished parts too")
    add("--output", type=Path, default=Path("build/benchmark"), help="a folder (%(default)s)")
    add("--merge", nargs="+", type=Path, default=[], help="first take in these results folders")
    add("--report", action="store_true", help="time nothing; only write the report and the chart")
    add("--repeats", type=int, default=3, help="timed rounds of each workload (%(default)s)")
    add("--seconds", type=float, default=6, help="a server's time for a workload (%(default)s)")
    add("--memory_gib", type=float, help="for servers to share (what is free); at 0, one at a time")
    add("--dtype", choices=["bfloat16", "float16", "float32"], help="bfloat16; on a CPU, float32")
    add("--server_args", default="", help='more flags for ayaserver: --server_args="..."')
    add("--vllm_args", default="", help="more flags for `vllm serve`, likewise")
    add("--tokenizer", type=find_tokenizer, help="Aya's tokenizer.json, for 8b-features")
    add("--start_timeout", type=float, default=300, help="in seconds (%(default)s)")
    add("--cache", type=Path, help="keep compiled kernels here, so that later runs start warm")
    add("--meanwhile", default="", help="a shell command to run while vLLM first starts")
    options = parser.parse_args(words)
    if not all(_can_run(PARTS[name], options) for name in options.parts or ()):
        parser.error("the cost of a schema depends on the vocabulary: give Aya's as --tokenizer")
    if options.report and (options.parts or options.again):
        parser.error("--report times nothing, and covers every part in --output")
    return options


def main(words: list[str] | None = None) -> int:
    options = parse(words)
    saved = options.output / FILE
    results = load([*options.merge, *[saved] * saved.exists()])
    if options.list:
        for part in _parts(list(PARTS), options):
            print(f"{part.name:<18}{part.title:<44}{_state(part, results, options)}")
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
    parts = _unfinished(options.parts or [], results, options)
    if options.parts and not parts:
        return []
    with tempfile.TemporaryDirectory() as scratch:
        run = Run(options, Path(scratch), results)
        if not options.parts:
            suited = [part for part in PARTS.values() if part.on_gpu == run.on_gpu]
            parts = _unfinished([p.name for p in suited if _can_run(p, options)], results, options)
        run.time(parts)
    return parts


def _parts(names: list[str], options: argparse.Namespace) -> list[Part]:
    parts = (PARTS[name] for name in dict.fromkeys(names))
    return [replace(part, model=options.shapes or part.model) for part in parts]


def _unfinished(names: list[str], results: Results, options: argparse.Namespace) -> list[Part]:
    parts = _parts(names, options)
    done = [part for part in parts if not options.again and results.finished(part, options)]
    for part in done:
        print(f"{part.name} is {_state(part, results, options)}; --again times it anew.")
    return [part for part in parts if part not in done]


def _state(part: Part, results: Results, options: argparse.Namespace) -> str:
    if not (record := results.parts.get(part.name)):
        return "to do"
    if not results.finished(part, options):
        return "to do: it " + ("failed" if record.failed else "ran with other settings")
    stale = "" if record.code == code_digest() else ", before the server's source changed"
    return f"finished on {record.machine['device']}{stale}"


def _can_run(part: Part, options: argparse.Namespace) -> bool:
    if options.tokenizer or not any(CONTENDERS[name].real_vocabulary for name in part.contenders):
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
