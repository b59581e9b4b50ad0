"""One step's tokens, as the kernels see them."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor


@dataclass(frozen=True)
class Batch:
    """Tokens, sequence by sequence. Decodes, which have one token each, come first."""

    positions: Tensor  # [tokens]
    slot_mapping: Tensor  # [tokens]: where each token's key and value go in the cache
    query_starts: Tensor  # [sequences + 1]: each sequence's first token
    block_tables: Tensor  # [sequences, blocks]
    # Known to the host, so that no kernel launch waits for the device.
    query_lengths: list[int]
    context_lengths: list[int]
    # [tokens], if each sequence's tokens are a tree: a bit for the token's own node, and each
    # ancestor's. The host then knows no context lengths, and of the query lengths only a limit.
    ancestors: Tensor | None = None
    lora_segments: Tensor | None = None  # if any token may have an adapter: see `lora/reference.py`
    shared_prefixes: Tensor | None = None  # see `attention/prefixes.py`
    may_fork: bool = False  # whether several streams pay, as in some cards' graphs

    @property
    def decodes(self) -> int:
        return self.query_lengths.count(1)

    def to(self, device: torch.device) -> "Batch":
        if device == self.positions.device:
            return self
        tensors = {name: value for name, value in vars(self).items() if isinstance(value, Tensor)}
        return replace(self, **{name: tensor.to(device) for name, tensor in tensors.items()})  # type: ignore[arg-type]


class Needed(NamedTuple):
    """The tokens whose final hidden states are needed, as a batch of their own.

    The last layer computes only keys and values for the others.
    """

    tokens: Tensor
    batch: Batch

    def to(self, device: torch.device) -> "Needed":
        return Needed(self.tokens.to(device), self.batch.to(device))


class HeadNorm(NamedTuple):
    """A norm of each head of the queries and keys. Gains are [heads, dim], or [dim] for all."""

    query_gains: Tensor
    key_gains: Tensor
    eps: float
    centered: bool


def members(nodes: int) -> list[int]:
    """The nodes of a tree whose bits are set."""
    return [node for node in range(nodes.bit_length()) if nodes >> node & 1]


def upload(host: Tensor, device: torch.device) -> Tensor:
    """Copy a small tensor to `device` without waiting for the work queued there."""
    return host if device.type == "cpu" else host.pin_memory().to(device, non_blocking=True)
