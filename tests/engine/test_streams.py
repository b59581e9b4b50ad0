"""Where ROCm's torch has one hipBLASLt handle, a graph multiplies on one stream only."""

from contextlib import contextmanager
from unittest.mock import MagicMock

import pytest
import torch
from torch.torch_version import TorchVersion

from ayaserver.contract import Sampling
from ayaserver.engine.execution.forward import Forward, Shape
from ayaserver.engine.starting import selfcheck
from ayaserver.layers import layer
from tests.support.checkpoints import reference_logprobs
from tests.support.engine import errors_against, generate, make_engine, needs_gpu, needs_interpreter


@needs_interpreter
@pytest.mark.parametrize(
    ("hip", "version", "streams"),
    [("7.2", "2.11.0+rocm7.2", 1), ("7.2", "2.12.0a0+git1234", 3), (None, "2.11.0", 3)],
)
def test_the_streams_that_multiply(tiny, monkeypatch, hip, version, streams):
    runner, current, used = make_engine(tiny()).runner, [MagicMock()], set()

    @contextmanager
    def stream(other):
        current.append(other)
        yield
        current.pop()

    kernels = runner.decoder.kernels["cpu"]
    kernels.linear = lambda *given, real=kernels.linear: used.add(current[-1]) or real(*given)
    monkeypatch.setattr(torch.version, "hip", hip)
    monkeypatch.setattr(torch, "__version__", TorchVersion(version))
    monkeypatch.setattr(torch.cuda, "current_stream", lambda: current[-1])
    monkeypatch.setattr(torch.cuda, "stream", stream)
    monkeypatch.setattr(layer, "offshoot", lambda *_, third=MagicMock(): third)  # noqa: B008
    recorder = MagicMock(record=lambda work: work(MagicMock()))
    with torch.inference_mode():
        Forward(runner.decoder, runner.inputs).capture(recorder, [Shape(1, 1)])
    assert len(used) == streams


@needs_gpu
def test_graphs_with_only_attention_aside_are_right(tiny, monkeypatch, caplog):
    monkeypatch.setattr(layer, "library_matmuls_may_overlap", lambda: False)
    monkeypatch.setattr(selfcheck, "_seconds", lambda runner, plan, two_streams: 2 - two_streams)
    engine = make_engine(tiny())
    assert engine.runner.model.recorder._side and "more slowly" not in caplog.text
    (result,) = generate(engine, ([5, 6, 7], Sampling(max_tokens=70, logprobs=2)))
    expected = reference_logprobs(tiny(), result.prompt + result.tokens)
    assert errors_against(expected, result).max() < 1e-3
