"""How much of a model is lost on a card that reads the smallest float16 values as zero."""

import math
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from statistics import NormalDist

import numpy as np

from ayaserver.checkpoint.shards import READ_THREADS, Headers, read_spans
from ayaserver.formats import OwnFormat
from ayaserver.formats.format import FLOATS, PackedFormat
from ayaserver.formats.scaled import beside

SMALLEST_NORMAL = 2.0**-14
_SAMPLES, _SAMPLE_BYTES = 4, 8192  # of each matrix
# A quantized matrix is judged by its scales, as if its weights were normal, up to three sigmas.
_SPREAD = np.array([NormalDist(0, 1 / 3).inv_cdf(0.5 + (n + 0.5) / 256) for n in range(128)])
_CODE_SCALES = ("scales", "weight_scale", "weight_scale_inv")
_MAXIMA = ("SCB", "weight.absmax", "weight.nested_absmax")


def denormal_share(tensors: Headers, formats: Mapping[str, OwnFormat]) -> float:
    """The largest share of a matrix's norm that lies in such values, from samples."""
    floats = {name for name, (_, tensor) in tensors.items() if tensor.dtype in FLOATS}
    factors = {
        name: np.ones(1)
        for name in floats
        if name.endswith(".weight") and len(tensors[name][1].shape) == 2
    }
    for weight, format in formats.items():
        if isinstance(format, PackedFormat):
            values = format.packing(1).values
            reach = dict.fromkeys(_CODE_SCALES, (max(values) - min(values)) / 2)
            for suffix, largest in (reach | dict.fromkeys(_MAXIMA, 1)).items():
                if (name := beside(weight, suffix)) in floats:
                    factors[name] = largest * _SPREAD

    def share(name: str) -> float:
        sample = _sample(tensors, name)
        sample = sample[np.isfinite(sample)][:: len(factors[name])]  # loading names what is not
        squares = np.outer(sample, factors[name]) ** 2
        return math.sqrt(squares[squares < SMALLEST_NORMAL**2].sum() / (squares.sum() or 1))

    with ThreadPoolExecutor(READ_THREADS) as pool:
        return max(pool.map(share, factors), default=0.0)


def _sample(tensors: Headers, name: str) -> np.ndarray:
    shard, tensor = tensors[name]
    size = min(_SAMPLE_BYTES, tensor.nbytes)
    starts = ((tensor.nbytes - size) * n // (_SAMPLES - 1) // 4 * 4 for n in range(_SAMPLES))
    data = b"".join(read_spans(shard, tensor, ((start, size) for start in starts)))
    if tensor.dtype == "BF16":  # numpy lacks it: it is the upper half of a float32
        return (np.frombuffer(data, np.uint16).astype(np.uint32) << 16).view(np.float32)
    return np.frombuffer(data, FLOATS[tensor.dtype])
