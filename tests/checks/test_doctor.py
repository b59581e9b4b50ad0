"""The command, with a survey of few kernels: tests/kernels/ and tests/amd/ go through them all."""

import json
import os
import subprocess
import sys
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch

from ayaserver.checks import libraries
from ayaserver.hardware import detect
from ayaserver.hardware.cards import CARDS
from ayaserver.kernels.attention import reference as attention_reference
from ayaserver.kernels.checking import survey
from ayaserver.kernels.elementwise import reference

# Python runs this as each process starts. Like `survey`, it must leave Triton unimported.
FEW_KERNELS = """
import sys
if "kernels" in sys.orig_argv:
    from ayaserver.kernels.checking import survey
    survey.NAMES, survey.TOKEN_BUCKETS = {names}, (16,)
    survey.KV_CODES = ()
    survey.PACKINGS = dict(int8=survey.PACKINGS["int8"])
"""


def doctor(folder, names, *flags):
    (folder / "sitecustomize.py").write_text(FEW_KERNELS.format(names=names))
    env = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    command = [sys.executable, "-m", "ayaserver", "doctor", *flags]
    env["PYTHONPATH"] = os.pathsep.join([str(folder), *sys.path])
    return subprocess.run(command, env=env, capture_output=True, text=True)


@pytest.mark.slow
def test_doctor_passes_on_this_machine(tmp_path):
    done = doctor(tmp_path, survey.NAMES)
    assert done.returncode == 0, done.stdout
    text = " ".join(done.stdout.split())
    assert "Every kernel matches its reference" in text
    assert "quantizes on" in text


@pytest.mark.skipif(bool(torch.version.hip), reason="needs a torch that lacks AMD cards")
@pytest.mark.slow
def test_doctor_checks_for_an_absent_card(tmp_path):
    done = doctor(tmp_path, ["rope"], "--target", "gfx950", "--json")
    checks = {check["name"]: check for check in json.loads(done.stdout)["checks"]}
    assert [name for name, check in checks.items() if not check["ok"]] == ["torch"]
    assert "not for gfx950" in checks["torch"]["detail"]
    assert checks["kernels"]["detail"] == "Every kernel compiles for gfx950."
    assert done.returncode == 1


@pytest.fixture
def check_kernels(monkeypatch):
    monkeypatch.setenv("TRITON_INTERPRET", os.environ.get("TRITON_INTERPRET", "0"))  # restores it
    return libraries.check_kernels


def test_a_wrong_kernel_fails_by_name(check_kernels, monkeypatch):
    monkeypatch.setattr(survey, "NAMES", ["swiglu"])
    monkeypatch.setattr(survey, "PACKINGS", {})
    monkeypatch.setattr(
        "ayaserver.kernels.elementwise.swiglu.swiglu", lambda x: reference.swiglu(x) * 1.1
    )
    passed, detail = check_kernels(None)
    assert not passed
    assert detail.startswith("swiglu: MismatchError")


def test_spills_are_summed_up_and_hide_no_failure(check_kernels, monkeypatch):
    found = [f"matmul (int8, {n} rows): spills {n} registers" for n in (16, 128, 32)]
    monkeypatch.setattr(survey, "check_target", lambda _: ["move: spills 9 registers", *found])
    passed, detail = check_kernels("gfx1100")
    assert passed
    assert detail.endswith("costs only speed: move up to 9, matmul up to 128.")

    found.append("rope: needs 70000 bytes of shared memory, of 65536")
    passed, detail = check_kernels("gfx1100")
    assert not passed
    assert detail.startswith("rope: needs 70000")


@pytest.mark.parametrize(("free_gib", "said"), [(60, "also with a cache"), (3, "needs 4 GiB free")])
def test_a_card_is_checked_as_it_would_serve(check_kernels, monkeypatch, free_gib, said):
    asked, gpu = [], replace(CARDS["mi210"][0], free_bytes=free_gib * 2**30)
    monkeypatch.setattr(detect, "detect_in_subprocess", lambda: SimpleNamespace(gpus=(gpu, gpu)))
    monkeypatch.setattr(survey, "check_device", lambda *given: asked.append(given) or [])
    passed, detail = check_kernels(None)
    assert asked == [("cuda:0", [torch.float16, torch.bfloat16], free_gib == 60)]
    assert passed and "in float16 and bfloat16" in detail and said in detail


def test_a_fault_of_one_type_and_a_large_cache_is_found(monkeypatch):
    def rope(qkv, rotations, interleaved, cache, *rest):
        is_wrong = qkv.dtype == torch.bfloat16 and cache.shape[2] == survey.LARGE_CACHE_BLOCKS
        return attention_reference.rope(qkv, rotations, interleaved, cache, *rest) * (1 + is_wrong)

    monkeypatch.setattr(survey, "NAMES", ["rope"])
    monkeypatch.setattr(survey, "PACKINGS", {})
    monkeypatch.setattr(survey, "KV_CODES", ())
    monkeypatch.setattr("ayaserver.kernels.attention.rope.rope", rope)
    [problem] = survey.check_device("cpu", [torch.float16, torch.bfloat16], large_cache=True)
    assert problem.startswith("rope (a cache past 2 GiB) in bfloat16: MismatchError")
