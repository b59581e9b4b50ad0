"""The cases of the matmuls and of dequantizing."""

from torch import Tensor

from ayaserver.kernels.cases import Cases, Kernel
from ayaserver.kernels.packed import PackedMatrix


def dequantize(cases: Cases, kernel: Kernel) -> list[Tensor]:
    matrix = cases.matrix(80, 192)
    return [kernel(matrix, cases.dtype)] if isinstance(matrix, PackedMatrix) else []


def matmul(cases: Cases, matmul: Kernel, tokens: int) -> list[Tensor]:
    x, matrix = cases.random(seed=1)(tokens, 832) / 16, cases.matrix(208, 832)
    return [matmul(x, matrix, False), matmul(x[:2], matrix, True)]


def long_matmul(cases: Cases, matmul: Kernel) -> list[Tensor]:
    x, matrix = cases.random(seed=1)(150, 384) / 16, cases.matrix(208, 384)
    return [matmul(x, matrix, False), matmul(x, matrix, True)]
