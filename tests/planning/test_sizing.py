"""`plan` for a load: against queueing theory and the real scheduler, and as a command."""

import json
import re
from dataclasses import replace
from importlib import metadata
from pathlib import Path

import pytest

from ayaserver.__main__ import main
from ayaserver.backends.choose import plan_for_backend
from ayaserver.checkpoint.checkpoint import open_checkpoint
from ayaserver.contract import Sampling
from ayaserver.engine.scheduling.kv_manager import KvManager
from ayaserver.engine.scheduling.results import apply_output
from ayaserver.engine.scheduling.scheduler import Scheduler
from ayaserver.engine.scheduling.sequence import Sequence
from ayaserver.engine.scheduling.step import Sampled, StepOutput
from ayaserver.engine.scheduling.token_budget import TokenBudget
from ayaserver.hardware.cards import Gpu, Hardware
from ayaserver.hardware.host import detect_host
from ayaserver.planning import sizing
from ayaserver.planning.simulation import Arrival, Load, Replica, p90, simulate
from ayaserver.planning.speed import Rates, Speed, estimate_speed
from ayaserver.settings import parse

SPEED = Speed(
    step_seconds={1: 0.01, 64: 0.014, 512: 0.06, 4096: 0.45},
    cached_token_seconds=1e-7,
    attention_seconds=4e-9,
    tokens_beside_streams=512,
)
REPLICA = Replica(
    speed=SPEED,
    max_num_seqs=16,
    max_num_batched_tokens=4096,
    kv_cache_tokens=64_000,
    caches_prefixes=True,
    prefix_readers=1,
)


def test_a_plain_queue_waits_as_theory_says():
    """M/D/1 at half load: the mean wait is half of a service."""
    speed = replace(SPEED, step_seconds={100: 1.0}, attention_seconds=0)
    replica = replace(REPLICA, speed=speed, max_num_batched_tokens=100)
    waits = sizing.at_rate(
        replica, Load(input_tokens=100, output_tokens=1), 0.5
    ).first_token_seconds
    assert sum(waits) / len(waits) == pytest.approx(1.5, rel=0.07)


def scheduled_waits(replica, load, arrivals):
    """The engine's own scheduler, on a clock that runs by `SPEED`."""
    budget = TokenBudget(replica.max_num_batched_tokens, {512: 1.0})
    cache = KvManager(replica.kv_cache_tokens // 64, 64, True)
    scheduler, now, waits = Scheduler(cache, replica.max_num_seqs, budget, 8192), 0.0, {}
    coming = list(enumerate(arrivals))[::-1]
    while len(waits) < len(arrivals):
        if not (scheduler.running or scheduler.waiting):
            now = max(now, coming[-1][1].seconds)
        while coming and coming[-1][1].seconds <= now:
            index, arrival = coming.pop()
            prompt = [0] * load.shared_tokens + [index + 1] * (
                load.input_tokens - load.shared_tokens
            )
            scheduler.add(Sequence(str(index), prompt, Sampling(max_tokens=arrival.output_tokens)))
        step = scheduler.schedule({})
        reads = sum(chunk.start for chunk in step if chunk.num_tokens == 1)
        pairs = sum((c.end**2 - c.start**2) / 2 for c in step if c.num_tokens > 1)
        seconds = SPEED.seconds(sum(chunk.num_tokens for chunk in step))
        now += seconds + reads * SPEED.cached_token_seconds + pairs * SPEED.attention_seconds
        scheduler.launched(step, ())
        sampled = {chunk.sequence: [Sampled(0, None)] for chunk in step if chunk.samples}
        for name, _ in apply_output(scheduler, StepOutput(sampled)):
            waits.setdefault(name, now - arrivals[int(name)].seconds)
    return list(waits.values())


@pytest.mark.parametrize(
    ("load", "cache", "bound"),
    [
        (Load(input_tokens=3000, output_tokens=20), 64_000, "prefill"),
        (Load(input_tokens=100, output_tokens=100), 64_000, "decoding"),
        (Load(input_tokens=2100, output_tokens=100, shared_tokens=2000), 8000, "decoding"),
        (Load(input_tokens=500, output_tokens=100), 3200, "the cache"),
    ],
)
def test_the_highest_rate_is_that_of_the_real_scheduler(load, cache, bound):
    replica = replace(REPLICA, kv_cache_tokens=cache)
    found = sizing.size(replica, load, 100, first_token_seconds=1.5)
    assert found.bound_by == bound
    assert found.replicas * found.highest_rate * sizing.HEADROOM >= 100

    def in_time(rate):
        arrivals = [Arrival(at / rate, load.output_tokens) for at in sizing.random_times(300, 1)]
        return p90(scheduled_waits(replica, load, arrivals)[50:]) <= 1.5

    assert in_time(found.highest_rate / 1.2) and not in_time(found.highest_rate / 0.8)


def test_a_shared_prefix_is_prefilled_stored_and_read_once():
    load = Load(input_tokens=4000, output_tokens=100, shared_tokens=3900)
    small = replace(REPLICA, kv_cache_tokens=8192, max_num_seqs=64)
    uncached, once = replace(small, caches_prefixes=False), replace(small, prefix_readers=16)
    assert (uncached.places(load), small.places(load)) == (2, 17)
    assert sizing.lone_seconds(small, load) < sizing.lone_seconds(uncached, load) / 10
    crowd = [Arrival(0, 100)] * 40
    assert (
        simulate(once, load, crowd, 0).token_seconds < simulate(small, load, crowd, 0).token_seconds
    )


def plan(capsys, line, status=0):
    assert main(["plan", "--model_id", "CohereLabs/aya-expanse-32b", *line.split()]) == status
    printed = capsys.readouterr()
    return json.loads(printed.out) if "--json" in line else printed.out + printed.err


ARTICLES = "--request_rate 5 --input_tokens 2000 --output_tokens 200"


def test_replicas_are_more_than_the_cards_peak_rate_would_need(capsys):
    found = plan(capsys, f"--gpu mi210 --quantization int8 {ARTICLES} --json")
    assert found["replicas"] >= 4 and not found["load"]["measured"]
    assert found["load"]["sizing"]["bound_by"] == "prefill"


def test_a_format_that_needs_fewer_really_does(capsys):
    line = f"--gpu mi300x {ARTICLES.replace('5', '50')} --first_token_seconds 2 --json"
    found = plan(capsys, line)
    best, *_ = found["load"]["fewer_replicas"]
    assert "fp8" in best["flags"]
    assert plan(capsys, f"{line} {' '.join(best['flags'])}")["replicas"] == best["replicas"]
    assert best["replicas"] < found["replicas"]


def test_float32_is_estimated_at_its_own_matrix_rate(capsys):
    half, full = (
        plan(capsys, f"--gpu mi325x {ARTICLES} --dtype {dtype} --json")["load"]
        for dtype in ("float16", "float32")
    )
    ratio = full["lone_first_token_seconds"] / half["lone_first_token_seconds"]
    assert ratio == pytest.approx(1307 / 163, rel=0.1)  # the maker's TFLOP/s


def test_a_misfit_has_no_replicas(capsys):
    assert plan(capsys, f"--gpu mi210 {ARTICLES} --json", 1)["replicas"] is None


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"--gpu mi300x {ARTICLES} --first_token_seconds 0.01", "No number of replicas"),
        ("--gpu mi300x --request_rate 5", "also needs --input_tokens, --output_tokens"),
        (f"--gpu mi300x {ARTICLES} --shared_tokens 3k", "cannot be more"),
        (f"--gpu mi300x {ARTICLES} --max_model_len 2048", "more than the context"),
        (f"--gpu mi300x {ARTICLES} --request_rate nan", "a number above 0"),
        (f"--gpu mi300x {ARTICLES} --measured report.json", "Leave out --gpu"),
        (f"{ARTICLES} --measured missing.json", "cannot be read"),
        (f"{ARTICLES} --measured {__file__}", "is not a report of verify"),
    ],
)
def test_what_cannot_be_sized_says_why(capsys, line, message):
    assert message in plan(capsys, line, 1)


# Of 32B at int8 with random weights, from `ayaserver verify --json`.
H200 = {
    "ok": True,
    "version": metadata.version("ayaserver"),
    "cards": [
        {"name": "H200", "target": "sm_90", "total_bytes": 150109880320, "free_bytes": 149557477376}
    ],
    "setup": {
        "family": "cohere", "layers": 40, "hidden_size": 8192, "backend": "torch",
        "dtype": "bfloat16", "quantization": "int8", "kv_cache_dtype": "auto",
        "max_num_batched_tokens": 8192, "tensor_parallel_size": 1, "pipeline_parallel_size": 1,
        "max_num_seqs": 128, "enforce_eager": False, "auto_step_tokens": True,
    },
    "speed": {
        "step_seconds": {1: 0.00859, 64: 0.01545, 128: 0.02121, 256: 0.03403, 8192: 0.77766},
        "cached_token_seconds": 3.06e-8, "attention_seconds": 1.94e-9, "tokens_beside_streams": 256,
        "card": {"bandwidth": 4.307e12, "matrix_rate": 7.217e14}, "kv_cache_tokens": 605888,
        "decode_tokens_per_second": 116.4, "prefill_tokens_per_second": 10480,
        "bandwidth_share": 0.93, "matrix_share": 0.88,
    },
}  # fmt: skip
AS_VERIFIED = "--dtype bfloat16 --quantization int8"


@pytest.fixture
def measured(tmp_path):
    """A light load, with a report as Windows saves it."""
    path = tmp_path / "report.json"
    path.write_text(json.dumps(H200, indent=2), encoding="utf-8-sig", newline="\r\n")
    return f"--measured {path} --request_rate 1 --input_tokens 100 --output_tokens 20"


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--quantization int8", "--dtype bfloat16 and not float16"),
        (f"{AS_VERIFIED} --enforce_eager", "--enforce_eager false and not true"),
        (f"{AS_VERIFIED} --max_num_seqs 256", "--max_num_seqs 128 and not 256"),
        (f"{AS_VERIFIED} --max_num_batched_tokens 8192", "_tokens auto (8192) and not 8192"),
    ],
)
def test_a_report_of_other_steps_is_refused_by_its_flag(capsys, measured, flags, message):
    assert message in plan(capsys, f"{measured} {flags}", 1)


def card_with(**changes):
    return {"cards": [H200["cards"][0] | changes]}


@pytest.mark.parametrize(
    ("edit", "status", "message"),
    [
        ({"version": "0.0.1"}, 0, "from version '0.0.1'"),
        ({"ok": False}, 0, "failed a check"),
        ({"speed": None, "setup": None}, 1, "has no timings"),
        (card_with(target="sm_90a"), 1, "cards whose target or sizes"),
        (card_with(target="MI210"), 1, "cards whose target or sizes"),
        (card_with(total_bytes=0, free_bytes=0), 1, "cards whose target or sizes"),
        (card_with(bandwidth=-1), 1, "cards whose target or sizes"),
        ({"speed": H200["speed"] | {"step_seconds": {1: 1e308}}}, 1, "timings that cannot"),
        ({"speed": H200["speed"] | {"step_seconds": {}}}, 1, "timings that cannot"),
    ],
)
def test_a_doubtful_report_is_named(capsys, measured, tmp_path, edit, status, message):
    assert "--measured" not in plan(capsys, f"{measured} {AS_VERIFIED}")
    (tmp_path / "report.json").write_text(json.dumps(H200 | edit))
    assert message in plan(capsys, f"{measured} {AS_VERIFIED}", status)


def test_a_report_also_times_smaller_batches(capsys, measured):
    assert plan(capsys, f"{measured} {AS_VERIFIED} --max_num_seqs 16 --json")["replicas"] == 1


def test_no_format_needs_fewer_replicas_for_a_quicker_first_token(capsys, measured):
    line = f"{measured} {AS_VERIFIED} --request_rate 50 --input_tokens 3000 --json"
    counts = []
    for seconds in (0.335, 0.35, 0.4, 1):
        found = plan(capsys, f"{line} --first_token_seconds {seconds}")["load"]["fewer_replicas"]
        counts.append(min(each["replicas"] for each in found))
    assert counts == sorted(counts, reverse=True)


def test_estimated_steps_are_near_those_measured():
    line = f"plan --model_id CohereLabs/aya-expanse-32b {AS_VERIFIED}"
    settings = parse(line.split(), {})[1]
    checkpoint = open_checkpoint(settings, need_weights=False)
    cards = Hardware(gpus=(Gpu(**H200["cards"][0]),), host=detect_host())
    speed = estimate_speed(
        plan_for_backend(settings, checkpoint, cards),
        checkpoint.architecture,
        Rates(bandwidth=4.8e12, matrix_rate=989e12),  # the maker's
        has_fp8=True,
        width=1,
        short_steps=True,
    )
    assert speed.tokens_beside_streams == 512
    for tokens, seconds in H200["speed"]["step_seconds"].items():
        assert speed.seconds(tokens) == pytest.approx(seconds, rel=0.25), tokens


def test_the_manuals_example_is_real(capsys):
    page = (Path(__file__).parents[2] / "docs/sizing.md").read_text(encoding="utf-8")
    line, shown = re.search(r"aya-expanse-32b (.*?)\n…\n(.*?)```", page, re.DOTALL).groups()
    assert plan(capsys, line.replace("\\\n", "")).endswith(shown)
