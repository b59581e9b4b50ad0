"""The benchmark's arithmetic and plumbing. No test here judges a speed."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from tokenizers import Tokenizer

from benchmarks.serving import chart, report
from benchmarks.serving.contenders import CONTENDERS, server_command
from benchmarks.serving.models import MODELS, find_model, prepare
from benchmarks.serving.targets import targets
from benchmarks.serving.workloads import Reply, Workload, measure, summarize
from tests.support.vllm import needs_vllm


def test_figures_follow_from_the_arrivals():
    replies = [Reply(0.0, [0.1, 0.2, 0.3], 3), Reply(0.0, [0.3, 0.4, 1.0], 3)]
    assert summarize(Workload("", 2, 8, 3), replies) == pytest.approx(
        {
            "tokens_per_s": 6.0,
            "first_token_ms": 200.0,
            "between_tokens_p99_ms": 600.0,
            "decode_tokens_per_s": 4 / 0.9,
        }
    )


def test_a_reply_that_ends_early_does_not_count():
    with pytest.raises(RuntimeError, match="asked for 3 tokens and got 2"):
        summarize(Workload("", 1, 8, 3), [Reply(0.0, [0.1, 0.2], 2)])


def test_the_warm_up_is_not_timed_and_no_prompt_comes_twice():
    seen, seconds = [], iter([100.0, 1.0, 4.0, 2.0])

    def run(workload, prompts):
        seen.extend(map(tuple, prompts))
        return [Reply(0.0, [next(seconds)], 1)]

    figures = measure(run, Workload("", 1, 8, 1), 256_000, repeats=3, seconds=600)
    assert (figures["tokens_per_s"], figures["rounds"]) == (0.5, 3)
    assert len(set(seen)) == 4


def test_the_generated_tokenizer_has_text_for_every_id(tmp_path):
    folder = prepare(MODELS["8b"], "plain", tmp_path)
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    texts = tokenizer.decode_batch([[token] for token in range(256_000)], skip_special_tokens=False)
    assert all(text and text.isascii() and text.isprintable() for text in texts)


@needs_vllm
def test_vllm_takes_the_flags_that_it_gets_on_a_card():
    from vllm.entrypoints.openai.cli_args import make_arg_parser
    from vllm.utils.argparse_utils import FlexibleArgumentParser

    parser = make_arg_parser(FlexibleArgumentParser())
    command = server_command(CONTENDERS["vllm"], MODELS["32b"], Path("m"), 1, "bfloat16", True)
    options = parser.parse_args(command[command.index("serve") + 1 :])
    assert (options.enforce_eager, options.max_cudagraph_capture_size) == (False, 64)
    assert (options.load_format, options.gpu_memory_utilization) == ("dummy", 0.95)


def test_every_target_names_work_that_its_contender_does():
    for target in targets():
        for model, name, *keys in (target.figure, target.over):
            assert CONTENDERS[name].large or model != "32b"
            if keys[0] == "workloads":
                assert keys[1] in find_model(model).workloads
                assert keys[1] in CONTENDERS[name].workloads


def write_results(path, speeds, device="A card"):
    entries = [
        {
            "model": "8b",
            "contender": name,
            "random_weights": True,
            "startup_s": {"cold": 10.0},
            "weights_bytes": 10**10,
            "workloads": {"one": {"tokens_per_s": speed, "first_token_ms": 9.0, "rounds": 3}},
        }
        for name, speed in speeds.items()
    ]
    machine = {"device": device, "copy_bytes_per_s": 2e12, "versions": {}}
    path.write_text(json.dumps({"machine": machine, "dtype": "bfloat16", "entries": entries}))
    return path


def test_merged_results_give_ratios_and_a_chart(tmp_path):
    first = write_results(tmp_path / "1.json", {"vllm": 100, "ayaserver": 1, "ayaserver-int8": 140})
    results = report.load([first, write_results(tmp_path / "2.json", {"ayaserver": 120})])
    text = report.markdown(results)
    assert "100 tokens: ayaserver / vLLM | 1.200 | ≥ 1.1 | yes |" in text
    assert "ayaserver, int8 / vLLM | 1.400 | ≥ 1.5 | **no** |" in text
    assert "the bandwidth limit | 0.600 | ≥ 0.7 | **no** |" in text
    assert "time to ready, cold: ayaserver / vLLM | 1.000 | ≤ 0.5 | **no** |" in text
    assert "Random weights. Merged from 2 runs" in text
    chart.draw(results, tmp_path / "chart.svg")
    assert "1.20×" in (tmp_path / "chart.svg").read_text()

    with pytest.raises(SystemExit, match="cannot be compared"):
        report.load([first, write_results(tmp_path / "3.json", {"vllm": 1}, "Another card")])


def run_benchmark(tiny, folder, *flags):
    config = json.loads((tiny() / "config.json").read_text()) | {"max_position_embeddings": 8192}
    (folder / "config.json").write_text(json.dumps(config))
    command = [sys.executable, "-m", "benchmarks.serving", "--models", folder, "--output", folder]
    command += ["--workloads=one", "--repeats=1", *flags]
    env = os.environ | {"OMP_NUM_THREADS": "1", "TRITON_INTERPRET": "0"}
    status = subprocess.run(command, cwd=Path(__file__).parents[2], env=env).returncode
    return status, json.loads((folder / "results.json").read_text())["entries"]


def test_the_command_times_a_real_server(tiny, tmp_path):
    status, [entry] = run_benchmark(tiny, tmp_path, "--contenders=ayaserver")
    assert status == 0, entry
    assert entry["workloads"]["one"]["tokens_per_s"] > 0
    assert entry["startup_s"].keys() == {"cold"}
    assert 0 < entry["weights_bytes"] < entry["planned_bytes"]
    assert "one request, 100 tokens | ayaserver |" in (tmp_path / "report.md").read_text()
    assert (tmp_path / "chart.svg").exists()


def test_a_failure_is_recorded_and_the_run_goes_on(tiny, tmp_path):
    flags = ("--contenders", "ayaserver", "transformers", "--server_args=--no_such_flag")
    status, (failed, peer) = run_benchmark(tiny, tmp_path, *flags)
    assert status == 1
    assert "--no_such_flag" in failed["log_tail"][-1]
    assert peer["workloads"]["one"]["tokens_per_s"] > 0
