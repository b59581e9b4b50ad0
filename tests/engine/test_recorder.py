"""How long captured graphs live. Only the card's streams and graphs are made up."""

import gc
import weakref
from contextlib import nullcontext
from unittest.mock import MagicMock

import pytest
import torch

from ayaserver.engine.execution.recorder import Recorder


def test_no_graph_dies_before_the_others_of_its_stream(monkeypatch):
    alive = weakref.WeakSet()

    class Graph:
        def capture_begin(self, pool):
            alive.add(self)

        def capture_end(self):
            pass

        replay = capture_end

    monkeypatch.setattr(torch, "cuda", MagicMock(CUDAGraph=Graph, stream=nullcontext))
    recorder, divisors = Recorder(two_streams=True), [1, 1, 1, 0]
    recorder.record(lambda side: 1 / divisors.pop(0))  # dropped, as when speculation is left out
    with pytest.raises(ZeroDivisionError):
        recorder.record(lambda side: 1 / divisors.pop(0))
    gc.collect()
    assert len(alive) == 2
    del recorder
    gc.collect()
    assert not alive
