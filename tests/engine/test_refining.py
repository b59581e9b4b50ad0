"""Splits chosen by the time of a whole step, on a simulated card with a made-up clock."""

from types import SimpleNamespace

import pytest
import torch

from ayaserver.engine.starting import products, selfcheck
from ayaserver.engine.starting.start import start_engine
from ayaserver.kernels import tuning
from ayaserver.kernels.product import Tiling
from ayaserver.kernels.suite import Kernels, product_key
from ayaserver.layers.kv_cache import KvCache
from tests.support.checkpoints import make_checkpoint
from tests.support.engine import engine_start, needs_interpreter
from tests.support.simulated_gpu import SMALL, Untimed, simulation

pytestmark = [needs_interpreter, pytest.mark.slow]


class TimedInSteps(tuning.Tuner):
    blas_library, product = Untimed.blas_library, Untimed.product


@pytest.fixture
def start(monkeypatch, tmp_path):
    """Return the splits of a layer's products and of the head, and whether steps were timed.

    Alone, each product is best with one split. In a step, two multiply its time by `gain`.
    """
    folder = make_checkpoint(tmp_path, "cohere", torch.float16, num_hidden_layers=1, **SMALL)
    card, launched = SimpleNamespace(name="MI210", multi_processor_count=8), []
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "cache"))
    (tmp_path / "cache").mkdir()
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda device: card)
    monkeypatch.setattr(tuning, "SPLITS", (1, 2))

    def launch(tiling, *arguments):
        launched.append(tiling.splits)
        return Kernels().linear(*arguments)

    monkeypatch.setattr(Tiling, "__call__", launch)
    # Attention would take most of the interpreter's time.
    monkeypatch.setattr(KvCache, "attend", lambda cache, queries, batch: queries.flatten(1))

    def start(gain, check=lambda *_: None, lucky_timing=None):
        times = []

        def microseconds(work, launches):
            launched.clear()
            work()
            times.append(0.5 if len(times) == lucky_timing else gain ** launched.count(2))
            return times[-1]

        with simulation(), monkeypatch.context() as patch:
            patch.setattr(tuning, "Tuner", TimedInSteps)
            patch.setattr(tuning, "microseconds", microseconds)
            patch.setattr(selfcheck, "_seconds", lambda runner, plan, two_streams: 2 - two_streams)
            patch.setattr(selfcheck, "graph_sizes", lambda max_running: [2, 1])
            patch.setattr(products, "_check_product", check)
            engine, _ = start_engine(engine_start(folder, dtype="float16"), lambda name: None)
        assert engine.runner.graphs
        decoder = engine.runner.decoder
        chosen, groups = decoder.kernels["cpu"].products, decoder.matrices(torch.device("cpu"))
        *layer, head = (chosen[product_key(1, each[0], gated)].splits for each, gated in groups)
        return layer, head, bool(times)

    return start


def test_the_splits_that_shorten_a_step_are_chosen_and_kept(start):
    assert start(gain=0.98) == ([2, 2, 2, 2], 1, True)
    assert start(gain=1.5) == ([2, 2, 2, 2], 1, False)


def test_a_tie_keeps_the_first_choice(start):
    assert start(gain=0.999) == ([1, 1, 1, 1], 1, True)


def test_one_lucky_timing_does_not_win(start):
    assert start(gain=1.02, lucky_timing=1) == ([1, 1, 1, 1], 1, True)


def test_splits_that_fail_their_check_are_not_used(start, caplog):
    def check(tiling, *_):
        assert tiling.splits == 1

    assert start(gain=0.98, check=check) == ([1, 1, 1, 1], 1, True)
    assert "without a choice of splits" in caplog.text
