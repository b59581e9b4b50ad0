"""The GPU's path on a CPU: Triton's kernels under its interpreter, graphs and overlapped steps.

The interpreter is slow for each row and each step, so use few of both. It has no bfloat16. As on a
card, the matmul kernel serves float16 and not float32.
"""

from contextlib import contextmanager

import pytest
import torch

from ayaserver.engine.starting import device_kernels, selfcheck, speculation, start, step_sizes

GRAPH_SIZES = [4, 2, 1]
# For `make_checkpoint`: each head is one more program to interpret.
SMALL = {
    "hidden_size": 128,
    "intermediate_size": 192,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "initializer_range": 0.1,
}


class Rerun:
    """Stands in for `Recorder`: a replay does the work again, on the same inputs and output."""

    def __init__(self, two_streams):
        pass

    def record_in_pieces(self, work):
        return lambda: work(lambda piece: piece())

    def record(self, work):
        output = None

        def replay():
            nonlocal output
            new = work(None)
            output = new._make(map(torch.Tensor.copy_, output, new)) if output else new
            return output

        return replay


class Untimed:
    """Stands in for `Tuner`: the matmul kernel always wins, in the tiles that interpret best."""

    def __init__(self, kernels, dtype, device):
        pass

    def blas_library(self, matrix):
        return "cublas"

    def matmul(self, matrices, rows, gated, options):
        from ayaserver.kernels.matmul.split_k import MatmulConfig

        config = MatmulConfig(rows, outputs=1024, strips=1, warps=4, stages=1)
        return config if config.suits(matrices[0]) else None

    def save(self):
        pass


@contextmanager
def simulation(checks=False):
    """An engine that starts in here takes the CPU for a card, and stays so afterwards.

    The start's checks of matmuls, graphs and speculation are slow, and run only with `checks`.
    """
    from ayaserver.engine.starting import matmuls
    from ayaserver.kernels import tuning

    with pytest.MonkeyPatch.context() as patch:
        for module in (start, device_kernels, speculation):
            patch.setattr(module, "is_gpu", lambda device: True)
        patch.setattr(selfcheck, "Recorder", Rerun)
        patch.setattr(tuning, "Tuner", Untimed)
        patch.setattr(tuning, "prefer_blas", _nothing)
        patch.setattr(selfcheck, "graph_sizes", lambda max_running: GRAPH_SIZES)
        patch.setattr(selfcheck, "piecewise_sizes", lambda *_: range(0))  # slow to interpret
        patch.setattr(selfcheck, "_seconds", lambda *arguments: 1.0)
        patch.setattr(device_kernels, "check_kernel", _nothing)  # tests/kernels runs these
        patch.setattr(start, "check_generation", _nothing)
        patch.setattr(step_sizes, "_seconds", lambda runner, step: 1.0)
        patch.setattr(speculation, "GPU_TOKENS", (4, 8))
        if not checks:
            patch.setattr(speculation, "_checked", lambda speculator, *_: speculator)
            patch.setattr(matmuls, "_check_matmul", _nothing)
            patch.setattr(selfcheck, "_check_replay", _nothing)
        yield


def _nothing(*arguments):
    pass
