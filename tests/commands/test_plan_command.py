import json
import os
import re
import shutil
import subprocess
import sys

from tests.support.planning import AYA_8B, AYA_32B


def plan(folder, *flags, **env):
    command = [sys.executable, "-m", "ayaserver", "plan", "--model_dir", folder, *flags]
    env = os.environ | {"PYTHONIOENCODING": "utf-8"} | env
    return subprocess.run(command, capture_output=True, encoding="utf-8", env=env)


def test_a_fit_shows_a_bar_for_each_card_and_an_estimate():
    result = plan(AYA_32B, "--gpu", "2xMI210")
    assert result.returncode == 0
    assert len(re.findall(r"\[█+▓+▒+·*\|·+\]", result.stdout)) == 2
    assert "Estimate: memory bandwidth allows one request up to 25 tokens/s" in result.stdout


def test_a_misfit_fails_and_the_flags_that_it_prints_work():
    result = plan(AYA_32B, "--gpu", "mi210")
    assert result.returncode == 1
    assert "does not fit" in result.stdout
    suggestions = re.findall(r"^  (--.*?)  \(", result.stdout, re.MULTILINE)
    assert "--quantization int8" in suggestions
    for flags in suggestions:
        assert plan(AYA_32B, "--gpu", "mi210", *flags.split()).returncode == 0


def test_json_is_printed_fit_or_not():
    for folder, fits, size in ((AYA_8B, True, 16_056_066_048), (AYA_32B, False, 64_592_953_344)):
        result = plan(folder, "--gpu", "mi210", "--json")
        printed = json.loads(result.stdout)
        assert (printed["fits"], printed["weights_bytes"]) == (fits, size)
        assert (result.returncode == 0) == (printed["kv_cache_tokens"] > 0) == fits
        assert printed["device_map"]["model.layers.31"] == "cuda:0"


def test_this_machine_is_the_default(tiny):
    assert json.loads(plan(tiny(), "--json").stdout)["fits"]


def test_a_folders_name_stays_text_and_an_ascii_terminal_gets_bars(tmp_path):
    folder = shutil.copytree(AYA_8B, tmp_path / "[bold]é:smile:")
    result = plan(folder, "--gpu", "mi210", PYTHONIOENCODING="ascii")
    assert r"[bold]\xe9:smile:" in result.stdout
    assert re.search(r"\[#+=+\++\.*\|\.+\]", result.stdout)


def test_a_mistake_is_one_message():
    result = plan(AYA_8B, "--gpu", "mi211", "--json")
    assert (result.returncode, result.stdout) == (1, "")
    assert "mi210" in result.stderr
    assert "Traceback" not in result.stderr


def test_what_serving_would_refuse_is_refused_here_too():
    assert plan(AYA_32B, "--gpu", "mi210", "--quantization", "fp8").returncode == 0
    assert "gfx90a" in plan(AYA_32B, "--gpu", "mi210", "-q", "fp8", "--backend", "vllm").stderr


def test_ayas_shapes_need_neither_a_token_nor_a_network(tmp_path):
    command = [sys.executable, "-m", "ayaserver", "plan", "--gpu", "mi300x", "--json"]
    command += ["--model_id", "CohereLabs/aya-expanse-32b"]
    env = os.environ | {"HF_HOME": str(tmp_path), "HF_HUB_OFFLINE": "1"}
    printed = json.loads(subprocess.check_output(command, env=env))
    assert printed["weights_bytes"] == 64_592_953_344
    assert "shapes that ayaserver ships" in printed["notes"][0]
