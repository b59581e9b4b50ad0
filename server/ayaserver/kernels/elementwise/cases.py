"""The cases of the norm and the gate."""

import torch
from torch import Tensor

from ayaserver.kernels.cases import Cases, Kernel


def add_norm(cases: Cases, kernel: Kernel) -> list[Tensor]:
    random = cases.random()
    # eps matters in the small row, and the large one's squares overflow float16.
    sizes = torch.tensor([[1], [0.003], [100]], dtype=cases.dtype, device=cases.device)
    residual, *updates = ((random(3, cases.hidden_size) + 0.5) * sizes for _ in range(3))
    settings = 0.7, random(cases.hidden_size), 1e-5, cases.centered_norm
    return [out for n in range(3) for out in kernel(residual, updates[:n], *settings)]


def swiglu(cases: Cases, kernel: Kernel) -> list[Tensor]:
    return [kernel(cases.random()(3, 2 * cases.intermediate_size) * 3)]
