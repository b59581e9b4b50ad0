"""Parts: how they are declared, seated on a card, alternated, saved, resumed and merged."""

import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from benchmarks.serving import __main__ as command
from benchmarks.serving import card, chart, processes, servers
from benchmarks.serving.chart import draw
from benchmarks.serving.contenders import CONTENDERS, Allowance, server_command
from benchmarks.serving.models import MODELS
from benchmarks.serving.part import Part, faster
from benchmarks.serving.parts import PARTS
from benchmarks.serving.results import load
from benchmarks.serving.rounds import Reply
from benchmarks.serving.schedule import GIB, schedule, server_bytes
from benchmarks.serving.workloads import WORKLOADS

H100 = {
    "device": "H100",
    "copy_bytes_per_s": 3e12,
    "free_bytes": 78.6 * GIB,
    "memory_bytes": 79.1 * GIB,
    "versions": {},
}


MI210 = H100 | {"device": "MI210", "free_bytes": 63.7 * GIB, "memory_bytes": 64 * GIB}


def test_a_part_names_only_what_exists():
    with pytest.raises(ValueError, match="no contender or workload is called vlm"):
        Part("new", MODELS["8b"], "", faster("ayaserver", ("vlm",), {"one": 1}))


def test_no_ratio_flatters_us_with_narrower_weights_than_the_peers():
    bits = {"16 bits": 16, "int8": 8, "FP8": 8, "block FP8": 8, "GPTQ": 4, "NF4": 4}
    for ratio in (ratio for part in PARTS.values() for ratio in part.ratios):
        ours, *peers = (bits[CONTENDERS[figure[0]].weights] for figure in ratio.figures)
        assert set(peers[: len(ratio.over)]) == {ours} and max(peers) <= ours, ratio
        assert len({CONTENDERS[figure[0]].kv_cache_dtype for figure in ratio.figures}) == 1, ratio


def seating(names, gib):
    turns = schedule([PARTS[name] for name in names.split()], gib * GIB, "bfloat16")
    return [
        (" ".join(part.name for part, _ in turn.parts), " ".join(name for _, name in turn.seats))
        for turn in turns
    ]


def test_parts_share_a_start_where_they_fit_and_servers_take_turns_where_not():
    assert seating("8b-long 32b 8b-front", 78) == [
        ("8b-long 8b-front", "ayaserver vllm ayaserver-vllm"),
        ("32b", "vllm"),
        ("32b", "ayaserver"),
    ]
    assert seating("8b", 63) == [("8b", "ayaserver vllm"), ("8b", "vllm-tuned")]


def test_an_h200_takes_8b_in_two_starts_and_measures_memory_alone():
    at_16_bits = "8b 8b-steady 8b-long 8b-everyday-128 8b-everyday-2000 8b-speculation"
    first, second, *alone = seating(f"{at_16_bits} 8b-formats 8b-lora", 138.7)
    assert (first[0], second[0]) == (at_16_bits, "8b-formats 8b-lora")
    assert alone == [("8b-formats", "ayaserver-nf4"), ("8b-formats", "ayaserver-int8")]


def test_an_h200_holds_every_server_of_the_users_work_at_once():
    [(_, servers)] = seating("8b-users 8b-users-fp8 8b-users-block", 138.7)
    assert len(servers.split()) == 6


def test_a_shared_server_gets_the_cache_of_its_hungriest_part():
    [turn] = schedule([PARTS["8b"], PARTS["8b-long"]], 78 * GIB, "bfloat16")
    assert all(tokens >= 64 * (512 + 128) for tokens in turn.seats.values())


@pytest.mark.parametrize("model", ["8b", "32b"])
@pytest.mark.parametrize("name", ["ayaserver", "ayaserver-int8", "ayaserver-nf4"])
def test_the_estimate_of_memory_agrees_with_the_servers_own_plan(model, name):
    words = [sys.executable, "-m", "ayaserver", "plan", f"--model_dir={MODELS[model].source}"]
    words += ["--gpu=mi300x", "--kv_cache_tokens=45312", "--max_num_seqs=64", "--json"]
    plan = json.loads(subprocess.check_output([*words, *CONTENDERS[name].flags]))
    kinds = ("weights", "kv_cache", "activations", "graphs", "runtime")
    planned = sum(plan["devices"][0][f"{kind}_bytes"] for kind in kinds)
    estimate = server_bytes((MODELS[model], name), 45312, "bfloat16")
    assert estimate == pytest.approx(planned, rel=0.05)


def test_servers_in_company_get_fixed_caches():
    def flags(name):
        allowance = Allowance(kv_tokens=9000, kv_bytes=2**30, share=0.3)
        words = server_command(CONTENDERS[name], MODELS["8b"], Path(), 1, "x", True, allowance)
        return [word for word in words if "kv" in word or "utilization" in word]

    in_bytes = f"--kv-cache-memory-bytes={2**30}"
    assert flags("ayaserver") == ["--kv_cache_tokens=9000", "--gpu-memory-utilization=0.92"]
    assert flags("vllm") == [in_bytes, "--gpu-memory-utilization=0.02"]
    assert flags("ayaserver-vllm") == [in_bytes, "--gpu-memory-utilization=0.3"]


@pytest.fixture
def on_a_card(monkeypatch, tmp_path):
    """Run the command on a pretended H100. Its servers sleep, and take `steps` seconds a token."""
    events, machine, broken, names, rounds = [], dict(H100), set(), {}, []
    steps = {name: 1 if each.engine == "torch" else 2 for name, each in CONTENDERS.items()}

    def stand_in(contender, _model, _folder, port, *_):
        names[port] = name = next(n for n, c in CONTENDERS.items() if c.title == contender.title)
        events.append(f"+{name}")
        return ["sleep", "600"]

    def wait_until_ready(_process, port, *_, since):
        events.append(f"={names[port]}")
        if names[port] in broken:
            raise RuntimeError("no room")

    def run_round(url, workload, _prompts):
        name = names[int(url.rpartition(":")[2])]
        rounds.append((name, workload))
        return [Reply(0.0, [steps[name], 2 * steps[name]], n) for n in workload.answer_lengths()]

    monkeypatch.setattr(card, "describe", lambda: dict(machine))
    monkeypatch.setattr(card, "_used_bytes", lambda: 0)
    monkeypatch.setattr(card.MemoryWatch, "peak_bytes", 50 * GIB)
    monkeypatch.setattr(card.MemoryWatch, "wait_until_released", lambda _: events.append("|"))
    monkeypatch.setattr(servers, "prepare", lambda *_: tmp_path)
    monkeypatch.setattr(servers, "server_command", stand_in)
    monkeypatch.setattr(processes, "wait_until_ready", wait_until_ready)
    sizes = {"planned_bytes": 49 * GIB, "weights_bytes": 3e10}
    monkeypatch.setattr(processes, "sizes_in_log", lambda *_: sizes)
    monkeypatch.setattr("benchmarks.serving.client.run_round", run_round)
    monkeypatch.setattr("benchmarks.serving.workloads.Workload.prompts", lambda *_: [])
    monkeypatch.setattr("benchmarks.serving.run._prime", lambda _: None)
    monkeypatch.setattr(chart, "draw", lambda *_: False)

    def run(flags, folder="out"):
        events.clear()
        status = command.main([f"--output={tmp_path / folder}", "--repeats=1", *flags.split()])
        run.report = "".join(path.read_text() for path in (tmp_path / folder).glob("report.md"))
        return status, " ".join(events)

    run.machine, run.broken, run.steps, run.rounds = machine, broken, steps, rounds
    return run


def test_vllm_starts_first_and_ours_start_one_by_one_meanwhile(on_a_card, tmp_path):
    ours = "+ayaserver-lora =ayaserver-lora +ayaserver =ayaserver"
    expected = f"+vllm-lora +vllm {ours} =vllm-lora =vllm |"
    assert on_a_card("--parts 8B-LoRA 8b-long") == (0, expected)
    assert "| ayaserver (LoRA) ÷ vLLM (LoRA) |  | 2.00 (≥ 1) |" in on_a_card.report
    assert len(list((tmp_path / "out").iterdir())) == 3
    for record in load([tmp_path / "out"]).records():
        assert not any(e["startup_s"] or "peak_bytes" in e for e in record.entries.values())


def test_the_faster_vllm_counts_and_a_miss_is_marked(on_a_card):
    on_a_card.steps["vllm-tuned"] = 1.099
    on_a_card("--parts 8b")
    row = "| ayaserver ÷ the faster vLLM | **1.099** (≥ 1.1) | 1.10 (≥ 1) | 1.10 (≥ 1) |"
    assert row in on_a_card.report
    assert "| 8b | ayaserver ÷ the faster vLLM | One request |" in on_a_card.report
    assert "| ayaserver ÷ the bandwidth limit | **0.50** (≥ 0.7) |" in on_a_card.report

    on_a_card.broken.add("vllm-tuned")
    on_a_card("--parts 8b", "second")
    assert "| ayaserver ÷ vLLM | 2.00 (≥ 1.1) |" in on_a_card.report


@pytest.mark.parametrize("flags", ["", "--memory_gib=0"])
def test_one_start_of_vllm_is_timed_with_both_step_sizes(on_a_card, flags):
    status, events = on_a_card(f"--parts 8b-users-block {flags}")
    assert (status, events.count("+")) == (0, 2)
    sent = {(who, str(work.fields)) for who, work in on_a_card.rounds}
    short = {"vllm_xargs": {"step_tokens": 2048}, "cache_salt": "short"}
    assert {fields for who, fields in sent if "vllm" in who} == {str(({},)), str((short,))}
    assert {fields for who, fields in sent if "vllm" not in who} == {str(({},))}
    assert re.search(r"÷ the faster vLLM.* 2.00 \(≥ 1.3\) \| 2.00 \(≥ 1.15\)", on_a_card.report)


def test_a_command_runs_once_meanwhile_and_its_failure_costs_nothing(on_a_card, capsys):
    assert on_a_card("--parts 8b-long --memory_gib=0 --meanwhile=false")[0] == 0
    assert capsys.readouterr().out.count("--meanwhile ended with status 1") == 1


def test_an_mi210_gives_ratios_for_32b_against_what_vllm_can_start(on_a_card):
    on_a_card.machine.update(MI210)
    on_a_card.broken.update({"vllm", "ayaserver", "vllm-fp8"})
    assert on_a_card("")[0] == 1
    for row in (
        "ayaserver (GPTQ) ÷ vLLM (GPTQ) † | 2.00 (≥ 1.2) | 2.00 (≥ 1)",
        "ayaserver (NF4) ÷ vLLM (GPTQ) † | 2.00 | 2.00",
        "ayaserver (int8) ÷ vLLM (GPTQ) † | 2.00 | 2.00",
        "ayaserver (FP8) ÷ vLLM (GPTQ) † | 2.00 | 2.00",
        "32B | ayaserver (int8) | 49.0 | 50.0 | 0.98 (≥ 0.95, ≤ 1.05)",
        "32b-formats | vLLM (FP8) | RuntimeError: no room",
    ):
        assert f"| {row} |\n" in on_a_card.report.partition("### 32B, quantized")[2]


@pytest.mark.parametrize("flags", ["", "--memory_gib=0"])
def test_the_peer_sets_steady_traffic_and_both_get_the_same(on_a_card, flags):
    assert on_a_card(f"--parts 8b-steady --repeats=3 --seconds=0 {flags}")[0] == 0
    ours, theirs = (
        [workload for who, workload in on_a_card.rounds if who == name and workload.rate]
        for name in ("ayaserver", "vllm")
    )
    assert ours == theirs and len(ours) == 2 and ours[0].delays() != ours[1].delays()
    assert ours[0].rate == pytest.approx(0.65 * WORKLOADS["steady"].burst().requests / 4)
    assert "7.8 a second: 65% of what vLLM completes" in on_a_card.report
    assert "0.50 (≤ 1) | 0.50 (≤ 1.1) | 0.50 (≤ 1.1) | 0.50 (≤ 1) |" in on_a_card.report


@pytest.mark.parametrize("flags", ["", "--memory_gib=0"])
def test_without_the_peer_ours_sets_steady_traffic(on_a_card, flags):
    on_a_card.broken.add("vllm")
    assert on_a_card(f"--parts 8b-steady {flags}")[0] == 1
    assert "15.6 a second: 65% of what ayaserver completes" in on_a_card.report


def test_the_chart_pairs_only_equal_formats_on_one_kind_of_card(on_a_card, tmp_path):
    on_a_card.steps.update({"ayaserver-fp8": 0.5, "ayaserver-int8": 0.4, "ayaserver": 0.25})
    on_a_card("--parts 32b")
    on_a_card.machine["device"] = "H200"
    on_a_card("--parts 32b-formats")
    results = load([tmp_path / "out"])
    results.parts["32b"].ended = ""
    assert draw(results, tmp_path / "chart.svg")
    drawn = (tmp_path / "chart.svg").read_text()
    assert set(re.findall(r"([\d.]+)×", drawn)) == {"4.00", "2.00"}
    assert "H200" in drawn and "H100" not in drawn and "NF4" not in drawn


def test_timed_starts_are_alone_and_cold_even_after_other_parts(on_a_card, tmp_path):
    _, events = on_a_card("--parts 8b-long 8b-startup")
    assert events.endswith("|" + 2 * " +ayaserver =ayaserver |" + 2 * " +vllm =vllm |")
    for entry in load([tmp_path / "out"]).parts["8b-startup"].entries.values():
        assert entry["startup_s"].keys() == {"cold", "warm"}
    assert "| With empty caches (s) | With compiled kernels kept (s) |" in on_a_card.report


def test_a_rerun_times_only_what_failed_or_changed(on_a_card, capsys):
    on_a_card.broken.add("ayaserver-vllm")
    assert on_a_card("--parts 8b-long 8b-front")[0] == 1
    on_a_card("--list")
    listed = " ".join(capsys.readouterr().out.split())
    assert "8b-long finished on H100" in listed and "8b-front to do: it failed" in listed
    on_a_card.broken.clear()
    front = "+ayaserver-vllm +vllm =ayaserver-vllm =vllm |"
    assert on_a_card("--parts 8b-long 8b-front") == (0, front)
    assert on_a_card("--parts 8b-long 8b-front") == (0, "")
    for index, flags in enumerate(("--again", "--repeats=2", "--server_args=-x", "--vllm_args=-x")):
        on_a_card("--parts 8b-front", folder=str(index))
        assert on_a_card(f"--parts 8b-front {flags}", folder=str(index)) == (0, front)


def test_folders_from_two_cards_merge_and_no_ratio_spans_parts(on_a_card, tmp_path):
    on_a_card("--models 8b --contenders ayaserver-int8 --workloads one", "first")
    on_a_card("--parts 8b-long", "first")
    on_a_card.machine["device"] = "H200"
    _, events = on_a_card(f"--merge {tmp_path / 'first'} --parts 8b-long 8b-front --memory_gib=0")
    assert events == "+ayaserver-vllm =ayaserver-vllm | +vllm =vllm |"
    report = (tmp_path / "out/report.md").read_text()
    assert "| 8b-long | H100, bfloat16 |" in report and "| 8b-front | H200, bfloat16 |" in report
    assert "| ayaserver over vLLM ÷ vLLM † | 1.00 (≥ 0.95) |" in report
    assert "| ayaserver (int8) | 50.0 |" in report and "(int8) ÷" not in report


def test_a_later_failure_does_not_displace_a_finished_part_in_a_merge(on_a_card, tmp_path):
    on_a_card("--parts 8b-long", "good")
    on_a_card.broken.add("vllm")
    on_a_card("--parts 8b-long")
    assert on_a_card(f"--report --merge {tmp_path / 'good'}") == (0, "")
    assert not load([tmp_path / "out"]).parts["8b-long"].failed


def test_a_damaged_results_file_is_named_and_left_alone(on_a_card, tmp_path):
    (tmp_path / "results.json").write_text('{"parts"')
    with pytest.raises(SystemExit, match=r"results\.json cannot be read"):
        on_a_card("--parts 8b", ".")
    assert (tmp_path / "results.json").read_text() == '{"parts"'


TINY_PARTS = """
import sys
from benchmarks.serving.__main__ import main
from benchmarks.serving.models import find_model
from benchmarks.serving.part import Part, faster, timed
from benchmarks.serving.parts import PARTS
from benchmarks.serving.workloads import WORKLOADS, Workload

model = find_model(sys.argv[1])
WORKLOADS["endless"] = Workload("endless", 64, 4000, 4000)
PARTS["first"] = Part("first", model, "", faster("ayaserver-int8", ("ayaserver",), {"one": 0}))
PARTS["second"] = Part("second", model, also=(timed("ayaserver-int8", "endless"),))
main(["--parts", *sys.argv[2:], "--output", sys.argv[1], "--repeats=2", "--memory_gib=64"])
"""


def test_a_killed_run_keeps_its_finished_parts_and_leaves_no_server(tiny, tmp_path):
    config = json.loads((tiny() / "config.json").read_text()) | {"max_position_embeddings": 8192}
    (tmp_path / "config.json").write_text(json.dumps(config))
    words = [sys.executable, "-c", TINY_PARTS, tmp_path, "first"]
    env = os.environ | {"OMP_NUM_THREADS": "1", "TRITON_INTERPRET": "0", "TMPDIR": str(tmp_path)}
    settings = {"cwd": Path(__file__).parents[2], "env": env, "text": True}
    with subprocess.Popen([*words, "second"], stdout=subprocess.PIPE, **settings) as process:
        try:
            assert any("first is saved" in line for line in process.stdout)
            family = psutil.Process(process.pid).children(recursive=True)
        finally:
            process.kill()
    assert len(family) >= 4  # two fronts and their engines
    deadline = time.monotonic() + 60
    while any(map(is_alive, family)):
        assert time.monotonic() < deadline, "a server outlived the benchmark"
        time.sleep(0.1)

    assert load([tmp_path]).parts.keys() == {"first"}
    rerun = subprocess.check_output(words, **settings)
    assert "first is finished" in rerun and "starting" not in rerun
    assert "| ayaserver (int8) ÷ ayaserver |" in rerun


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
