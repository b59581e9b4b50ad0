"""The start's checks of graphs and matmuls notice a fault, and leave out no more than it."""

from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch

from ayaserver.contract import Sampling
from ayaserver.engine.starting import selfcheck
from ayaserver.engine.starting.device_kernels import DeviceKernels
from ayaserver.engine.starting.trials import Trials
from ayaserver.kernels.suite import TOKEN_BUCKETS
from ayaserver.layers.decoder import Decoder
from ayaserver.protocol.messages import Trial
from tests.support.checkpoints import make_checkpoint, reference_logprobs
from tests.support.engine import errors_against, generate, make_engine, needs_interpreter
from tests.support.planning import describe, plan_for
from tests.support.simulated_gpu import SMALL, Rerun, Untimed, simulation

pytestmark = needs_interpreter

# A graph needs only the attention kernel, and the others' references are quicker here.
UNNEEDED = [Trial(f"the {name} kernel") for name in ("add_norm", "rope", "swiglu", "sample")]
TINY_CACHE = {"kv_cache_tokens": 64, "max_model_len": 64}


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    return make_checkpoint(tmp_path_factory.mktemp("small"), num_hidden_layers=1, **SMALL)


def stale(name):
    """One input keeps the zeros that it had at the capture."""
    return lambda decoder, batch, _: replace(batch, **{name: getattr(batch, name) * 0})


def first_block_only(decoder, batch, patch):
    return replace(
        batch, block_tables=batch.block_tables[:, :1].expand_as(batch.block_tables).contiguous()
    )


def first_rows_table(decoder, batch, patch):
    return replace(
        batch, block_tables=batch.block_tables[:1].expand_as(batch.block_tables).contiguous()
    )


def no_rope(decoder, batch, patch):
    for each in (layer.attention for layer in decoder.layers):
        patch.setattr(each, "_rotations", each._rotations[:1].expand_as(each._rotations))
    return batch


def engine_with_faulty_graphs(folder, fault, **options):
    forward = Decoder.forward

    class Faulty(Rerun):
        def record(self, work):
            def faulty_work(side):
                with pytest.MonkeyPatch.context() as patch:
                    patch.setattr(
                        Decoder,
                        "forward",
                        lambda self, ids, batch, side: forward(
                            self, ids, fault(self, batch, patch)
                        ),
                    )
                    return work(side)

            return super().record(faulty_work)

    with simulation(checks=True), pytest.MonkeyPatch.context() as patch:
        patch.setattr(selfcheck, "Recorder", Faulty)
        return make_engine(folder, UNNEEDED, **options)


@pytest.mark.parametrize(
    ("fault", "options"),
    [
        pytest.param(stale("positions"), {}, id="positions"),
        pytest.param(stale("slot_mapping"), {}, id="slot_mapping"),
        (first_block_only, {}),
        (first_rows_table, {}),
        (no_rope, {}),
        (no_rope, TINY_CACHE),
    ],
)
def test_a_faulty_graph_is_left_out(small, caplog, fault, options):
    assert engine_with_faulty_graphs(small, fault, **options).runner.model.recorder is None
    assert "without graphs: MismatchError" in caplog.text


@pytest.mark.parametrize("options", [{}, TINY_CACHE])
def test_sound_graphs_are_kept_and_their_check_leaves_no_trace(small, options):
    engine = engine_with_faulty_graphs(small, lambda decoder, batch, _: batch, **options)
    assert engine.runner.model.recorder
    (result,) = generate(engine, ([5, 6], Sampling(max_tokens=1, logprobs=3)))
    expected = reference_logprobs(small, result.prompt + result.tokens)
    assert errors_against(expected, result).max() < 1e-3


@pytest.mark.parametrize(("length", "cache"), [(2, 64), (61, 64), (65, 128), (8192, 16384)])
def test_the_checks_rows_keep_to_the_limits_and_out_of_each_others_slots(length, cache):
    model, lora_pool = SimpleNamespace(vocab_size=300), SimpleNamespace(names=())
    runner = SimpleNamespace(decoder=SimpleNamespace(model=model, lora_pool=lora_pool))
    plan = SimpleNamespace(max_model_len=length, kv_cache_tokens=cache)
    step, writers = selfcheck._step(runner, plan, 512), {}
    assert step[0].end == min(length, selfcheck.CHECKED_TOKENS)
    for chunk in step:
        blocks = chunk.sequence.blocks
        assert chunk.end <= length
        assert len(blocks) == chunk.start // 64 + 1
        assert max(blocks) <= cache // 64
        assert writers.setdefault((blocks[-1], chunk.start % 64), chunk) == chunk


def test_a_wrong_matmul_is_left_out_only_for_its_shape_and_kind_of_card(tiny, caplog):
    model, plan = describe(tiny()).architecture, plan_for(tiny(), dtype="float16")
    groups = [([torch.randn(height, 64).half()], False) for height in (64, 640)]
    decoder = SimpleNamespace(matrices=lambda device: groups)

    def tuned(trials, card, is_faulty):
        def matmul(tuner, matrices, rows, gated, options):
            error = 1 + (is_faulty and rows == 16 and len(matrices[0]) == 64)
            return lambda x, matrix, gated: x @ matrix.T * error

        one = replace(plan, devices=(replace(plan.devices[0], name="cpu", label=card),))
        with simulation(checks=True), pytest.MonkeyPatch.context() as patch:
            patch.setattr(Untimed, "matmul", matmul)
            device = DeviceKernels("cpu", model, one, trials, {}, 0)
            device.check_kernels()
            device.tune_matmuls(decoder)
        return set(device.kernels.matmuls)

    every = {f"{rows} tokens, dense {height}x64" for rows in TOKEN_BUCKETS for height in (64, 640)}
    others = every - {"16 tokens, dense 64x64"}
    trials = Trials(frozenset(), lambda name: None)
    assert tuned(trials, "MI210", is_faulty=True) == others
    assert tuned(trials, "MI210", is_faulty=False) == others
    assert tuned(trials, "MI300X", is_faulty=False) == every
    assert caplog.text.count("more slowly") == 1
