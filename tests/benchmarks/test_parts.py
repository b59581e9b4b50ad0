"""Parts: how they are declared, seated on a card, alternated, saved, resumed and merged."""

import json
import os
import random
import re
import subprocess
import sys
import time
from itertools import pairwise
from pathlib import Path

import psutil
import pytest

from benchmarks.serving import __main__ as command
from benchmarks.serving import card, chart, processes, servers
from benchmarks.serving.chart import draw
from benchmarks.serving.comparisons import comparisons
from benchmarks.serving.contenders import CONTENDERS, server_of
from benchmarks.serving.models import MODELS
from benchmarks.serving.part import Part, against
from benchmarks.serving.parts import PARTS
from benchmarks.serving.results import load
from benchmarks.serving.rounds import Reply
from benchmarks.serving.schedule import GIB, schedule, server_bytes
from tests.benchmarks.simulated import Simulated

H200 = {"device": "H200", "on_gpu": True, "free_bytes": 139.2 * GIB, "versions": {}}


def test_a_part_names_only_what_exists():
    with pytest.raises(ValueError, match="no contender or workload is called vlm"):
        Part("new", MODELS["8b"], "", (against("ayaserver", ["vlm"], "one"),))


def test_no_ratio_flatters_us_with_narrower_weights_than_the_peers():
    bits = {"16 bits": 16, "int8": 8, "FP8": 8, "block FP8": 8, "GPTQ": 4, "NF4": 4}
    for ratio in (ratio for part in PARTS.values() for ratio in part.ratios):
        sides = [CONTENDERS[figure[0]] for figure in (ratio.figure, *ratio.over)]
        assert len({(bits[side.weights], side.kv_cache_dtype) for side in sides}) == 1, ratio


def starts(names, gib):
    """What starts together, in order."""
    turns = schedule([PARTS[name] for name in names.split()], gib * GIB, "bfloat16")
    ups = [{}, *(turn.seats for turn in turns)]
    new = ([seat[1] for seat in now if seat not in before] for before, now in pairwise(ups))
    return [" ".join(names).replace("ayaserver", "ours") for names in new if names]


def test_servers_stay_for_the_next_part_and_take_turns_where_they_do_not_fit():
    assert starts("8b 8b-arrivals 32b", 136) == ["ours vllm", "vllm-graphs", "vllm", "ours"]
    assert starts("8b", 40) == ["vllm", "ours"]


def test_a_later_vllm_starts_with_an_earlier_one_while_ours_take_turns():
    expected = ["ours-fp8 vllm-fp8 vllm-gptq", "ours-int8", "ours-gptq ours-nf4"]
    assert starts("32b-8bit 32b-4bit", 136) == expected
    [together] = starts("8b-fp8 8b-block 8b-4bit", 136)
    assert len(together.split()) == 8


@pytest.mark.parametrize("gib", [0, 61, 76, 136, 189])
def test_in_any_order_every_turn_fits_and_every_contender_has_one(gib):
    parts, chance = [part for part in PARTS.values() if part.on_gpu], random.Random(gib)
    for _ in range(20):
        turns = schedule(chance.sample(parts, len(parts)), gib * GIB, "bfloat16")
        for turn in turns:
            sizes = [server_bytes(seat, n, "bfloat16") for seat, n in turn.seats.items()]
            assert len(sizes) == 1 or sum(sizes) <= gib * GIB
            own = {(turn.part.model, server_of(name)) for name in turn.names}
            assert own == turn.seats.keys() if turn.part.startups else own <= turn.seats.keys()
        timed = sorted((turn.part.name, name) for turn in turns for name in turn.names)
        assert timed == sorted((part.name, name) for part in parts for name in part.contenders)


def test_a_shared_server_gets_the_cache_of_its_hungriest_part():
    turns = schedule([PARTS["8b"], PARTS["8b-arrivals"]], 136 * GIB, "bfloat16")
    model, hungriest = PARTS["8b"].model, 1400 + 128 * (2100 + 400)
    assert turns[0].seats[model, "ayaserver"] >= hungriest
    assert turns[-1].seats[model, "vllm-graphs"] >= hungriest


@pytest.mark.parametrize("model", ["8b", "32b"])
@pytest.mark.parametrize("name", ["ayaserver", "ayaserver-int8", "ayaserver-nf4"])
def test_the_estimate_of_memory_agrees_with_the_servers_own_plan(model, name):
    words = [sys.executable, "-m", "ayaserver", "plan", f"--model_dir={MODELS[model].source}"]
    words += ["--gpu=mi300x", "--kv_cache_tokens=45312", "--max_num_seqs=128", "--json"]
    plan = json.loads(subprocess.check_output([*words, *CONTENDERS[name].flags]))
    kinds = ("weights", "kv_cache", "activations", "graphs", "runtime")
    planned = sum(plan["devices"][0][f"{kind}_bytes"] for kind in kinds)
    estimate = server_bytes((MODELS[model], name), 45312, "bfloat16")
    assert estimate == pytest.approx(planned, rel=0.05)


@pytest.fixture
def on_a_card(monkeypatch, tmp_path):
    """Run the command on a pretended H200. Its servers sleep, and take `steps` seconds a token."""
    events, machine, broken, names, rounds = [], dict(H200), set(), {}, []
    steps = {name: 1 if each.program == "ayaserver" else 2 for name, each in CONTENDERS.items()}

    def stand_in(contender, _model, _folder, port, *_):
        names[port] = name = next(n for n, c in CONTENDERS.items() if c.title == contender.title)
        events.append(f"+{name}")
        return ["sleep", "600"]

    def wait_until_ready(_process, port, *_, since):
        events.append(f"={names[port]}")
        if names[port] in broken:
            raise RuntimeError("no room")

    def run_round(url, workload, _prompts, *watch):
        name = names[int(url.rpartition(":")[2])]
        rounds.append((name, workload))
        tokens = workload.fields[0].get("vllm_xargs", {}).get("step_tokens")
        if workload.title == "random arrivals":
            server = Simulated(tokens or 1024, decode_seconds=70e-6 * steps[name])
            return server.run_round(workload, *watch)
        step = steps[f"{name}-{tokens}" if tokens else name]
        return [Reply(0.0, [step, 2 * step], n) for n in workload.answer_lengths()]

    def end(process, real=processes.end):
        events.append("-")
        real(process)

    monkeypatch.setattr(card, "describe", lambda: dict(machine))
    monkeypatch.setattr(card, "used_bytes", lambda: 0)
    monkeypatch.setattr(processes, "end", end)
    monkeypatch.setattr("benchmarks.serving.run.HANG_UP_SECONDS", 0)
    monkeypatch.setattr(servers, "prepare", lambda *_: tmp_path)
    monkeypatch.setattr(servers, "server_command", stand_in)
    monkeypatch.setattr(processes, "wait_until_ready", wait_until_ready)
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


def test_vllm_starts_first_and_then_ours_one_by_one(on_a_card, tmp_path):
    ours = "+ayaserver-gptq =ayaserver-gptq +ayaserver-nf4 =ayaserver-nf4"
    assert on_a_card("--parts 8B-4bit") == (0, f"+vllm-gptq =vllm-gptq {ours} - - -")
    assert "| ayaserver (NF4) ÷ vLLM (GPTQ) | 2.00 (≥ 1) | 2.00 |" in on_a_card.report
    assert len(list((tmp_path / "out").iterdir())) == 3


def test_every_part_runs_and_is_drawn(on_a_card, tmp_path):
    assert on_a_card(f"--tokenizer={__file__}")[0] == 0
    results = load([tmp_path / "out"])
    assert results.parts.keys() == PARTS.keys() - {"smollm2"}
    for record in results.records():
        assert len(list(comparisons(record))) == len(PARTS[record.name].ratios)
    assert draw(results, tmp_path / "chart.svg")
    assert (tmp_path / "chart.svg").read_text().count("×") == 28


@pytest.mark.parametrize("flags", ["", "--memory_gib=0"])
def test_one_start_of_vllm_is_timed_with_both_step_sizes_and_the_faster_counts(on_a_card, flags):
    on_a_card.steps["vllm-block-kv8-2048"] = 1.299
    status, events = on_a_card(f"--parts 8b-block {flags}")
    assert (status, events.count("+")) == (0, 2)
    sent = {(who, str(work.fields)) for who, work in on_a_card.rounds}
    short = {"vllm_xargs": {"step_tokens": 2048}, "cache_salt": "2048"}
    assert {fields for who, fields in sent if "vllm" in who} == {str(({},)), str((short,))}
    assert {fields for who, fields in sent if "vllm" not in who} == {str(({},))}
    row = "| 2.00 | 1.30 (≥ 1.15) | **1.299** (≥ 1.3) |"
    assert f"cache){' †' * bool(flags)} {row}" in on_a_card.report
    assert "| Wikimedia's request, 32 at once |" in on_a_card.report.partition("Missed targets")[2]


@pytest.mark.parametrize("flags", ["", "--memory_gib=0"])
def test_every_trial_of_random_arrivals_is_saved_and_reported(on_a_card, tmp_path, flags):
    status, events = on_a_card(f"--parts 8b-arrivals {flags}")
    assert (status, events.count("+")) == (0, 2)
    entries = load([tmp_path / "out"]).parts["8b-arrivals"].entries
    ours, *theirs = (entry["workloads"]["arrivals"] for entry in entries.values())
    for earlier, later in pairwise(theirs):
        assert later["trials"][0]["rate"] == earlier["failed_per_s"]
    best = max(each["requests_per_s"] for each in theirs)
    assert f" | {ours['requests_per_s'] / best:.2f} |" in on_a_card.report
    trials = sum(len(each["trials"]) for each in (ours, *theirs))
    assert len(re.findall(r"\| (yes|no) \|", on_a_card.report)) == trials


def test_a_server_that_does_not_start_costs_only_its_own_figures(on_a_card):
    on_a_card.broken.add("vllm")
    assert on_a_card("--parts 8b 8b-arrivals")[0] == 1
    assert "| ayaserver | 50.0 |" in on_a_card.report and "| yes |" in on_a_card.report
    assert "| 8b | vLLM | RuntimeError: no room |" in on_a_card.report


def test_a_command_runs_once_meanwhile_and_its_failure_costs_nothing(on_a_card, capsys):
    assert on_a_card("--parts 8b --memory_gib=0 --meanwhile=false")[0] == 0
    assert capsys.readouterr().out.count("--meanwhile ended with status 1") == 1


def test_the_chart_shows_losses_and_one_kind_of_card(on_a_card, tmp_path):
    on_a_card.steps.update({"ayaserver-fp8": 0.5, "ayaserver-int8": 4, "ayaserver": 0.25})
    on_a_card.machine["device"] = "H100"
    on_a_card("--parts 32b")
    on_a_card.machine["device"] = "H200"
    on_a_card("--parts 32b-8bit")
    results = load([tmp_path / "out"])
    results.parts["32b"].ended = ""
    assert draw(results, tmp_path / "chart.svg")
    drawn = (tmp_path / "chart.svg").read_text()
    assert set(re.findall(r"([\d.]+)×", drawn)) == {"4.00", "0.50"}
    assert "H200" in drawn and "H100" not in drawn and "int8 vs FP8" in drawn


def test_timed_starts_come_one_at_a_time_and_the_second_stays(on_a_card, tmp_path):
    _, events = on_a_card("--parts 8b-startup 8b")
    ours, theirs = "+ayaserver =ayaserver", "+vllm =vllm"
    assert events == f"{ours} - {ours} {theirs} - {theirs} - -"
    for entry in load([tmp_path / "out"]).parts["8b-startup"].entries.values():
        assert entry["startup_s"].keys() == {"cold", "warm"}
    assert "| With empty caches | With compiled kernels kept |" in on_a_card.report


def test_a_rerun_times_only_what_failed_or_changed(on_a_card, capsys):
    on_a_card.broken.add("vllm-block-kv8")
    assert on_a_card("--parts 8b 8b-block")[0] == 1
    on_a_card("--list")
    listed = " ".join(capsys.readouterr().out.split())
    assert "16 bits finished on H200" in listed and "caches to do: it failed" in listed
    on_a_card.broken.clear()
    block = "+vllm-block-kv8 =vllm-block-kv8 +ayaserver-block-kv8 =ayaserver-block-kv8 - -"
    assert on_a_card("--parts 8b 8b-block") == (0, block)
    assert on_a_card("--parts 8b 8b-block") == (0, "")
    for index, flags in enumerate(("--again", "--repeats=2", "--server_args=-x", "--vllm_args=-x")):
        on_a_card("--parts 8b-block", folder=str(index))
        assert on_a_card(f"--parts 8b-block {flags}", folder=str(index)) == (0, block)


def test_folders_from_two_cards_merge(on_a_card, tmp_path):
    on_a_card("--parts 8b", "first")
    on_a_card.machine["device"] = "H100"
    _, events = on_a_card(f"--merge {tmp_path / 'first'} --parts 8b 32b")
    assert events == "+vllm =vllm - +ayaserver =ayaserver -"
    assert "| 8b | H200, bfloat16 |" in on_a_card.report
    assert "| 32b | H100, bfloat16 |" in on_a_card.report


def test_a_later_failure_does_not_displace_a_finished_part_in_a_merge(on_a_card, tmp_path):
    on_a_card("--parts 8b", "good")
    on_a_card.broken.add("vllm")
    on_a_card("--parts 8b")
    assert on_a_card(f"--report --merge {tmp_path / 'good'}") == (0, "")
    assert not load([tmp_path / "out"]).parts["8b"].failed


def test_a_damaged_results_file_is_named_and_left_alone(on_a_card, tmp_path):
    (tmp_path / "results.json").write_text('{"parts"')
    with pytest.raises(SystemExit, match=r"results\.json cannot be read"):
        on_a_card("--parts 8b", ".")
    assert (tmp_path / "results.json").read_text() == '{"parts"'


TINY_PARTS = """
import sys
from benchmarks.serving.__main__ import main
from benchmarks.serving.part import Part, against, keeps
from benchmarks.serving.parts import PARTS, SMALL
from benchmarks.serving.workloads import WORKLOADS, Workload

WORKLOADS["endless"] = Workload("endless", 64, 4000, 4000)
PARTS["first"] = Part("first", SMALL, "", (against("ayaserver", ["transformers"], "one"),))
PARTS["second"] = Part("second", SMALL, "", (keeps("ayaserver", "endless", "one", 0),))
folder, *parts = sys.argv[1:]
main(["--parts", *parts, "--shapes", folder, "--output", folder, "--repeats=2", "--memory_gib=64"])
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
    assert len(family) >= 2  # a front and its engine
    deadline = time.monotonic() + 60
    while any(map(is_alive, family)):
        assert time.monotonic() < deadline, "a server outlived the benchmark"
        time.sleep(0.1)

    [record] = load([tmp_path]).parts.values()
    assert record.name == "first" and not record.failed
    assert record.get(("ayaserver", "weights_bytes")) > 0
    rerun = subprocess.check_output(words, **settings)
    assert "first is finished" in rerun and "starting" not in rerun
    assert "| ayaserver ÷ transformers |" in rerun


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
