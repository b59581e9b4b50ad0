import os
import sys
from functools import partial

import httpx
import pytest
import torch

from ayaserver.contract import Sampling
from ayaserver.engine.starting.trials import Trials
from ayaserver.errors import StartupError
from ayaserver.hardware import cards, detect, kfd
from ayaserver.hardware.host import detect_host
from ayaserver.protocol.messages import Trial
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
            self._trials.attempt("the shaped kernel", os.abort, variant=f"for {rows} rows")

    DeviceKernels.check_kernels = check_kernels
"""


def test_a_failure_is_logged_once_and_not_tried_again(caplog):
    announced, failed = [], []
    trials = Trials(frozenset({Trial("known to be fatal")}), announced.append, failed.append)
    assert trials.attempt("good", lambda: 5) == 5
    assert [trials.attempt("bad", lambda: 1 / 0) for _ in range(2)] == [None, None]
    assert trials.attempt("known to be fatal", lambda: 5) is None
    assert announced == [Trial("good"), None, Trial("bad"), None]
    assert failed == [Trial("bad")]
    assert ["without bad: ZeroDivisionError" in message for message in caplog.messages] == [True]


def test_a_disabled_trial_covers_the_variants_and_cards_that_it_leaves_open():
    disabled = {Trial("x", card="MI250"), Trial("y"), Trial("z", "for 1 row")}
    attempt = partial(Trials(frozenset(disabled), lambda trial: None).attempt, work=lambda: 1)
    assert [attempt("x", card=card) for card in ("MI250", "MI250X")] == [None, 1]
    assert [attempt(name, variant="for 16 rows", card="MI250") for name in ("y", "yy")] == [None, 1]
    assert [attempt("z", variant=each) for each in ("for 1 row", "for 2 rows", "")] == [None, 1, 1]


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
        [Trial("Triton")],
        [Trial("the attention kernel")],
        [Trial(f"the {name} kernel") for name in ("add_norm", "rope", "swiglu", "sample")],
        [Trial("the dequantize kernel")],
        [Trial("graphs", "on two streams"), Trial("the matmul kernel")],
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
