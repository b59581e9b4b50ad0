import os
import sys

import httpx
import pytest
import torch

from ayaserver.contract import Sampling
from ayaserver.engine.starting.trials import Trials
from ayaserver.errors import StartupError
from ayaserver.hardware import cards, detect, kfd
from ayaserver.hardware.host import detect_host
from tests.support.checkpoints import reference_logprobs
from tests.support.engine import errors_against, generate, make_engine, needs_gpu, random_prompt
from tests.support.server import running_server

# Stands in for a card on which one kernel kills the process and another never returns.
FAULTY_CARD = """
import os, sys, time
if "ayaserver.engine" in sys.orig_argv:
    from ayaserver.engine.starting.device_kernels import DeviceKernels

    def check_kernels(self):
        self._trials.attempt("the fatal kernel", os.abort)
        self._trials.attempt("the endless kernel", lambda: time.sleep(1000))
        for rows in range(20):
            self._trials.attempt(f"the shaped kernel for {rows} rows", os.abort)

    DeviceKernels.check_kernels = check_kernels
"""


def test_a_failure_is_logged_once_and_not_tried_again(caplog):
    announced = []
    trials = Trials(frozenset({"known to be fatal"}), announced.append)
    assert trials.attempt("good", lambda: 5) == 5
    assert [trials.attempt("bad", lambda: 1 / 0) for _ in range(2)] == [None, None]
    assert trials.attempt("known to be fatal", lambda: 5) is None
    assert announced == ["good", None, "bad", None]
    assert ["without bad: ZeroDivisionError" in message for message in caplog.messages] == [True]


def test_a_disabled_name_covers_whole_words():
    trials = Trials(frozenset({"x on MI250", "y"}), lambda name: None)
    names = ["x on MI250", "x on MI250X", "y for 16 rows", "yy"]
    assert [trials.attempt(name, lambda: 1) for name in names] == [None, 1, None, 1]


def test_a_kernel_that_kills_or_hangs_the_engine_is_left_out(tiny, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(FAULTY_CARD)
    env = {"PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path])}
    with running_server(tiny(), "--engine_timeout", "6", env=env) as server:
        body = {"model": "tiny", "prompt": "a", "max_tokens": 2}
        assert httpx.post(f"{server.url}/v1/completions", json=body).status_code == 200
        assert "without the fatal kernel, which did not work" in server.log()
        assert server.log().count("SIGABRT") == 3
        assert "without the shaped kernel, which did not work" in server.log()
        assert "without the endless kernel, which did not work" in server.log()


@needs_gpu
@pytest.mark.parametrize(
    "disabled",
    [
        ["Triton"],
        ["the attention kernel"],
        ["the add_norm kernel", "the rope kernel", "the swiglu kernel", "the sample kernel"],
        ["the dequantize kernel"],
        ["graphs on two streams", "the product kernel for 16 rows"],
    ],
)
def test_the_model_answers_without_any_fast_path(tiny, disabled, caplog):
    engine = make_engine(tiny(), disabled, dtype="float16", quantization="int8")
    sampling = Sampling(max_tokens=8, seed=0, top_p=0.9, logprobs=2, prompt_logprobs=2)
    (result,) = generate(engine, (random_prompt(70), sampling))
    expected = reference_logprobs(tiny(), result.prompt + result.tokens)
    assert errors_against(expected, result).mean() < 0.03
    assert "more slowly" not in caplog.text


def test_a_card_that_torch_cannot_see_stops_the_start(tiny, monkeypatch):
    monkeypatch.setattr(torch.version, "hip", "7.0")
    monkeypatch.setattr(kfd, "read_cards", lambda: ["an MI210"])
    monkeypatch.setattr(detect, "detect", lambda: cards.Hardware(gpus=(), host=detect_host()))
    with pytest.raises(StartupError, match="torch sees none"):
        make_engine(tiny())
    make_engine(tiny(), device_map="cpu")


def test_quantized_layers_on_a_cpu_warn_of_their_speed(tiny, caplog):
    make_engine(tiny(), device_map="cpu", quantization="nf4")
    assert "expanded again for every token" in caplog.text


@needs_gpu
def test_a_blas_library_that_fails_is_not_left_selected(tiny, monkeypatch):
    from ayaserver.kernels import tuning

    def blas_library(tuner, matrix):
        tuning.prefer_blas("cublaslt")
        raise RuntimeError("no solution found")

    monkeypatch.setattr(tuning.Tuner, "blas_library", blas_library)
    make_engine(tiny(), dtype="float16")
    assert torch.backends.cuda.preferred_blas_library().name == "Cublas"
