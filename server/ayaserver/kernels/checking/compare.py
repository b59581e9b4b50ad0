"""Compares a fast path with its reference."""

from collections.abc import Sequence
from importlib import import_module

import torch
from torch import Tensor

from ayaserver.kernels.cases import Cases
from ayaserver.kernels.suite import MODULES, Kernels


class MismatchError(Exception):
    """A fast path's result is not its reference's."""


def require_close(got: Sequence[Tensor], want: Sequence[Tensor], dtype: torch.dtype) -> None:
    """Compare row by row, so that one wrong row is not lost among many."""
    limit = max(4 * torch.finfo(dtype).eps, 1e-5)
    for ours, theirs in zip(got, want, strict=True):
        sizes = theirs.float().norm(dim=-1)
        errors = (ours.float() - theirs.float()).norm(dim=-1) / (sizes + sizes.mean())
        if not (error := float(errors.max())) <= limit:  # NaN fails too
            raise MismatchError(f"its relative error is {error:.2g}, and {limit:.2g} is allowed")


def run_case(name: str, kernels: Kernels, cases: Cases) -> list[Tensor]:
    folder, _ = MODULES[name].split(".")
    case = getattr(import_module(f"ayaserver.kernels.{folder}.cases"), name)
    return case(cases, getattr(kernels, name))


def check_kernel(name: str, kernels: Kernels, cases: Cases) -> None:
    require_close(run_case(name, kernels, cases), run_case(name, Kernels(), cases), cases.dtype)


def summary(error: BaseException) -> str:
    """One line: Triton's errors quote whole kernels, and end with the cause."""
    while error.__cause__:
        error = error.__cause__
    lines = str(error).strip().splitlines() or [""]
    line = lines[-1] if type(error).__module__.startswith("triton") else lines[0]
    return f"{type(error).__name__}: {line}"[:400]
