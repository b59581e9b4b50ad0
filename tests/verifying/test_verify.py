"""The whole command, on a sound engine and on engines with a planted fault."""

import asyncio
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from ayaserver.__main__ import main
from ayaserver.checks import Check
from ayaserver.commands import verify as command
from ayaserver.planning.speed import Rates
from ayaserver.settings import parse
from ayaserver.verifying import run, timing
from ayaserver.verifying.questions import ExaminedBackend
from ayaserver.verifying.report import Report, without_names, without_secrets
from tests.support.planning import write_config
from tests.support.vllm import VLLM_ENV, VLLM_FLAGS, needs_vllm

QUICK = ("--seconds", "0", "--max_num_seqs", "4", "--kv_cache_tokens", "1024")
LOAD = ("--request_rate", "1000", "--input_tokens", "100", "--output_tokens", "20")
SHAPES = {
    "hidden_size": 128,
    "intermediate_size": 192,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "max_position_embeddings": 256,
    "vocab_size": 400,
    "eos_token_id": 399,
}


def verify(*flags, **env):
    line = [sys.executable, "-m", "ayaserver", "verify", "--json", *QUICK, *map(str, flags)]
    done = subprocess.run(line, capture_output=True, text=True, env=os.environ | env)
    return done, json.loads(done.stdout)


def verdicts(report):
    return {check["name"]: check["ok"] for check in report["checks"]}


def test_random_weights_pass_with_only_a_config_and_plan_reads_the_report(tmp_path, capsys):
    model = ["--model_dir", str(write_config(tmp_path, **SHAPES)), "--device_map", "cpu"]
    flags = *model, "--load_format", "dummy", "--speculation", "4", "--api_key", "open-sesame"
    sizes = "--max_num_seqs=24", "--max_num_batched_tokens=64", "--kv_cache_tokens=4096"
    done, report = verify(*flags, *sizes, HF_HUB_OFFLINE="1")
    assert (done.returncode, report["ok"]) == (0, True), report
    assert verdicts(report) == dict.fromkeys(("start", *run.CHECKS), True)
    traffic = report["checks"][1]["detail"]
    assert [none for none in (" 0 schemas", " 0 preempt", "which 0 were") if none in traffic] == []
    assert report["version"] and report["versions"]["torch"] and report["left_out"] == []
    assert report["speed"]["bandwidth_share"] > 0 < report["speed"]["matrix_share"]
    assert "sesame" not in done.stdout and str(tmp_path) not in done.stdout

    (saved := tmp_path / "report.txt").write_text(done.stdout, encoding="utf-16")
    plan = ["plan", *model, *sizes, *LOAD, "--measured", str(saved), "--json"]
    assert main(plan) == 0
    planned = json.loads(capsys.readouterr().out)
    assert planned["replicas"] > 1 and planned["load"]["measured"]
    assert main([*plan, "--quantization", "int8"]) == 1
    assert "quantization none and not int8" in capsys.readouterr().err


def with_fault(fault, folder, monkeypatch, *flags):
    monkeypatch.setenv("FAULT", fault)
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]), prepend=os.pathsep)
    monkeypatch.setattr(ExaminedBackend, "module", "tests.support.faulty_engine")
    monkeypatch.setattr(run, "_measure_card", lambda plan: Rates(1e10, 1e11))
    for name in ("PREFILL_SECONDS", "WINDOW_SECONDS"):
        monkeypatch.setattr(timing, name, 0.01)
    words = "verify", str(folder), *QUICK, "--speculation", "off", "--device_map", "cpu", *flags
    return asyncio.run(run.verify(parse(words, {})[1]))


@pytest.mark.parametrize(
    ("fault", "name", "way_out"),
    [
        ("wrong", "accuracy", "--enforce_eager"),
        ("varying", "repeatability", "--enforce_eager"),
        ("greedy", "memory", "--gpu_memory_utilization"),
    ],
)
def test_a_fault_fails_its_own_check_and_no_other(tiny, monkeypatch, fault, name, way_out):
    report = with_fault(fault, tiny(), monkeypatch)
    [failed] = [check for check in report.checks if not check.ok]
    assert (failed.name, report.ok, report.skipped) == (name, False, {})
    assert way_out in failed.detail


@pytest.mark.parametrize(("fault", "sign"), [("hung", "silent"), ("idle", "got a token")])
def test_a_hang_is_named(tiny, monkeypatch, fault, sign):
    report = with_fault(fault, tiny(), monkeypatch, "--engine_timeout", "4")
    _, failed = report.checks
    assert (failed.name, failed.ok) == ("traffic", False)
    assert "The engine hung" in failed.detail and sign in failed.detail
    assert list(report.skipped) == list(run.CHECKS[1:])


def test_a_failed_start_is_a_report_too(tmp_path, capsys):
    assert main(["verify", "--model_dir", str(tmp_path), "--json"]) == 1
    printed = capsys.readouterr()
    report = json.loads(printed.out)
    assert (report["ok"], report["speed"], verdicts(report)) == (False, None, {"start": False})
    assert f"{tmp_path} has no config.json" in printed.err
    assert report["checks"][0]["detail"].startswith("<model> has no config.json")


@pytest.mark.parametrize(
    "model", ["https://me:pw@store/private?sig=private", "private/", "./private"]
)
def test_a_report_does_not_name_a_missing_model(model, capsys):
    assert main(["verify", "--model_dir", model, "--json"]) == 1
    printed = capsys.readouterr().out
    assert "<model>" in printed and "private" not in printed and os.getcwd() not in printed


def test_only_whole_names_are_hidden(monkeypatch):
    monkeypatch.setenv("HOME", "/home/me")
    settings = parse(["verify", "--model_dir", ".", "--lora_modules", "law=/x/y"], {})[1]
    text = "A flaw in law (/x/y/a.json). See /home/me/b, and run `doctor`."
    hidden = "A flaw in <adapter> (<adapter>/a.json). See ~/b, and run `doctor`."
    assert without_names(text, settings) == hidden


def test_an_unexpected_error_is_a_report_too(monkeypatch, capsys):
    def fail(*_):
        raise RuntimeError("no open-sesame")

    monkeypatch.setattr(run, "open_model", fail)
    assert main(["verify", "--json", "--api_key", "open-sesame"]) == 1
    (check,) = json.loads(capsys.readouterr().out)["checks"]
    assert "Unexpected RuntimeError: no ***" in check["detail"]


def test_a_pass_with_skipped_checks_is_not_called_verified(monkeypatch, capsys):
    async def on_vllm(settings):
        return Report(checks=[Check("start", True, "Ready.")], skipped=run.NOT_ON_VLLM)

    monkeypatch.setattr(command, "verify", on_vllm)
    assert main(["verify"]) == 0
    printed = capsys.readouterr().out
    assert "Not checked: memory, repeatability, accuracy" in printed and "verified" not in printed


def test_an_error_quotes_no_secret():
    flags = ["verify", "--hf_token", "hf_abc", "--backend", "vllm", "--x-key=hunter22", "--n", "2"]
    text = "hf_abc at https://me:pw@hub with hunter22, 2 times"
    assert without_secrets(text, parse(flags, {})[1]) == "*** at https://***@hub with ***, 2 times"


@needs_vllm
def test_vllm_gets_the_checks_that_apply(tiny):
    done, report = verify("--model_dir", tiny("llama"), *VLLM_FLAGS, **VLLM_ENV)
    assert verdicts(report) == {"start": True, "traffic": True, "speed": True}, report
    assert (done.returncode, report["skipped"]) == (0, run.NOT_ON_VLLM)
    assert report["speed"]["decode_tokens_per_second"] > 0
