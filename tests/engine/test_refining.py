"""Streams and configs chosen by whole steps, on a simulated card with a made-up clock."""

from dataclasses import replace
from itertools import accumulate
from types import SimpleNamespace
from unittest.mock import MagicMock

import pytest
import torch

from ayaserver.engine.starting import matmuls, selfcheck
from ayaserver.engine.starting.start import start_engine
from ayaserver.kernels import tuning
from ayaserver.kernels.matmul.split_k import MatmulConfig
from ayaserver.kernels.suite import Kernels, matmul_key
from ayaserver.layers.kv_pool import KvPool
from tests.support.checkpoints import make_checkpoint
from tests.support.engine import engine_start, needs_interpreter
from tests.support.simulated_gpu import SMALL, Untimed, simulation

pytestmark = [needs_interpreter, pytest.mark.slow]

FIRST = MatmulConfig(16, outputs=1024, strips=1, warps=4, stages=1)  # what `Untimed` chooses
SPLIT, OTHER = replace(FIRST, splits=2), replace(FIRST, outputs=512)


class TimedInSteps(tuning.Tuner):
    blas_library, matmul = Untimed.blas_library, Untimed.matmul


@pytest.fixture
def start(monkeypatch, tmp_path):
    """Return the configs of a layer's matmuls and of the head, and whether steps were timed.

    Alone, each matmul is best with `FIRST`. In a step, `better` multiplies its time by `gain`.
    """
    folder = make_checkpoint(tmp_path, "cohere", torch.float16, num_hidden_layers=1, **SMALL)
    card, launched = SimpleNamespace(name="MI210", multi_processor_count=8), []
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "cache"))
    (tmp_path / "cache").mkdir()
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda device: card)
    monkeypatch.setattr(tuning, "SPLITS", (1, 2))

    def configs(matrix, rows, portable):
        return [replace(way, inputs=rows, portable=portable) for way in (FIRST, OTHER)]

    monkeypatch.setattr(tuning, "configs", configs)

    def launch(config, *arguments):
        launched.append(config)
        return Kernels().linear(*arguments)

    monkeypatch.setattr(MatmulConfig, "__call__", launch)
    # Attention would take most of the interpreter's time.
    monkeypatch.setattr(KvPool, "attend", lambda pool, layer, queries, batch: queries.flatten(1))

    def start(gain, check=lambda *_: None, lucky_timing=None, better=SPLIT, sizes=(2, 1)):
        times = []

        def microseconds(work, launches):
            launched.clear()
            work()
            times.append(0.5 if len(times) == lucky_timing else gain ** launched.count(better))
            return times[-1]

        with simulation(), monkeypatch.context() as patch:
            patch.setattr(tuning, "Tuner", TimedInSteps)
            patch.setattr(tuning, "microseconds", microseconds)
            patch.setattr(selfcheck, "_seconds", lambda runner, plan, two_streams: 2 - two_streams)
            patch.setattr(selfcheck, "graph_sizes", lambda max_running: sizes)
            patch.setattr(matmuls, "_check_matmul", check)
            given = engine_start(folder, dtype="float16", kv_cache_tokens=2048)
            patch.setattr(selfcheck, "BUSY_CONTEXT", 64)
            engine, _ = start_engine(given, lambda name: None)
        assert engine.runner.model.recorder
        decoder = engine.runner.decoder
        chosen, groups = decoder.kernels["cpu"].matmuls, decoder.matrices(torch.device("cpu"))
        *layer, head = (chosen[matmul_key(sizes[0], each[0], gated)] for each, gated in groups)
        return layer, head, bool(times)

    return start


def test_the_splits_that_shorten_a_step_are_chosen_and_kept(start):
    gate_up, others = FIRST, [SPLIT] * 3  # the largest gets no more splits than it had alone
    assert start(gain=0.98) == ([gate_up, *others], FIRST, True)
    assert start(gain=1.5) == ([gate_up, *others], FIRST, False)


def test_the_largest_matmul_may_give_up_splits(start, monkeypatch):
    def split(tuner, matrices, rows, gated, options):
        return replace(SPLIT, inputs=rows)

    monkeypatch.setattr(TimedInSteps, "matmul", split)
    assert start(gain=0.98, better=FIRST) == ([FIRST] * 4, SPLIT, True)


def test_a_config_that_lost_alone_may_win_in_a_step(start):
    assert start(gain=0.98, better=OTHER) == ([OTHER] * 4, FIRST, True)


def test_a_busy_step_chooses_for_its_own_matmuls(start):
    better = replace(OTHER, inputs=32)
    assert start(gain=0.98, better=better, sizes=(32, 1))[0] == [better] * 4


def test_a_tie_keeps_the_first_choice(start):
    assert start(gain=0.999) == ([FIRST] * 4, FIRST, True)


def test_one_lucky_timing_does_not_win(start):
    assert start(gain=1.02, lucky_timing=1, better=OTHER) == ([FIRST] * 4, FIRST, True)


def test_a_card_that_needs_portable_instructions_gets_no_others(start, monkeypatch):
    def portable(tuner, matrices, rows, gated, options):
        return replace(FIRST, inputs=rows, portable=True)

    monkeypatch.setattr(TimedInSteps, "matmul", portable)
    better = replace(OTHER, portable=True)
    assert start(gain=0.98, better=better)[0] == [better] * 4


@pytest.mark.parametrize("better", [SPLIT, OTHER])
def test_a_winner_that_fails_its_check_is_not_used(start, caplog, better):
    def check(config, *_):
        assert config != better

    assert start(gain=0.98, check=check, better=better) == ([FIRST] * 4, FIRST, True)
    assert "without a second timing of" in caplog.text


def test_a_pause_of_the_host_does_not_count_against_a_choice_of_streams(monkeypatch):
    clock = accumulate([0, 50, 0, 2, 0, 2])  # the start and the end of each timing
    monkeypatch.setattr(selfcheck, "time", SimpleNamespace(perf_counter=lambda: next(clock)))
    monkeypatch.setattr(torch.cuda, "synchronize", lambda: None)
    for name in ("_checked_graphs", "_step"):
        monkeypatch.setattr(selfcheck, name, MagicMock())
    assert selfcheck._seconds(None, None, two_streams=True) == 2
