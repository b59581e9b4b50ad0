"""The KV cache as it lies in memory, with any number of layers before these axes.

In the model's own type it is [key and value, heads, blocks, tokens in a block, dim].

An 8-bit cache keeps two codes in a 16-bit word: dimension d, and d + dim / 2. Cards can transpose
words on the way to their matrix instructions, but not bytes, so a word is split only after that.
- An int8 word has a code, plus 128, in each byte. The first half's is the low one.
- An FP8 word has the first half's sign in bit 14 and its other bits in 6 to 0. The second half's
  are in 15 and 13 to 7, where they are a float16 already, of 2**-8 times the code's value.
"""

from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from ayaserver.formats.kv import INT8, KvCodes


@dataclass(frozen=True)
class CodedCache:
    codes: KvCodes
    words: Tensor  # int16 [..., dim / 2]
    scales: Tensor  # float32 [..., 1]

    @classmethod
    def of(cls, codes: KvCodes, values: Tensor) -> "CodedCache":
        """A head with a value that is not finite keeps that fault in its scale."""
        scales = values.float().abs().amax(-1, keepdim=True).clamp(min=1e-30) / codes.largest
        steps = (values.float() / scales).nan_to_num(0)
        if codes == INT8:
            first, second = (steps.round().int() + 128).chunk(2, -1)
            words = first | second << 8
        else:
            first, second = steps.to(torch.float8_e4m3fn).view(torch.uint8).int().chunk(2, -1)
            words = first & 127 | (first & 128) << 7 | (second & 127) << 7 | (second & 128) << 8
        return cls(codes, words.short(), scales)

    @property
    def shape(self) -> tuple[int, ...]:
        return *self.words.shape[:-1], 2 * self.words.shape[-1]

    def __getitem__(self, index: Any) -> "CodedCache":
        """Of any axes but the last."""
        return replace(self, words=self.words[index], scales=self.scales[index])

    def __setitem__(self, index: Any, values: Tensor) -> None:
        coded = CodedCache.of(self.codes, values)
        self.words[index], self.scales[index] = coded.words, coded.scales

    def to(self, dtype: torch.dtype) -> Tensor:
        """The values."""
        words = self.words
        if self.codes == INT8:
            steps = torch.cat((words & 255, words >> 8 & 255), -1) - 128.0
        else:
            first = (words & 127) << 7 | (words & 0x4000) << 1
            steps = torch.cat((first, words & ~0x407F), -1).view(torch.float16).float() * 2**8
        return (steps * self.scales).to(dtype)


# Both kinds are indexed alike. `cache[index] = values` stores, and `cache[index].to(dtype)` reads.
KvCache = Tensor | CodedCache


def allocate(
    shape: tuple[int, ...], codes: KvCodes | None, dtype: torch.dtype, device: torch.device
) -> KvCache:
    if codes is None:
        return torch.empty(shape, dtype=dtype, device=device)
    words = torch.empty(*shape[:-1], shape[-1] // 2, dtype=torch.int16, device=device)
    return CodedCache(codes, words, torch.empty(*shape[:-1], 1, device=device))


def gather(cache: KvCache, indexes: Tensor, dtype: torch.dtype, by_slot: bool = False) -> Tensor:
    """The values of some blocks or slots. On a CPU, this is several times as fast as indexing."""
    tensors = (each.flatten(2, 3) if by_slot else each for each in tensors_of(cache))
    picked = [tensor.index_select(2, indexes) for tensor in tensors]
    return (
        CodedCache(cache.codes, *picked).to(dtype) if isinstance(cache, CodedCache) else picked[0]
    )


def tensors_of(cache: KvCache) -> tuple[Tensor, ...]:
    """What must be copied to copy a token."""
    return (cache.words, cache.scales) if isinstance(cache, CodedCache) else (cache,)


def cache_arguments(cache: KvCache) -> dict[str, object]:
    """For a kernel."""
    entries, *scales = tensors_of(cache)
    _, kv_heads, blocks, block_tokens, dim = cache.shape
    return {
        "cache": entries,
        # As integers: on AMD, Triton 3.6 would compute a 64-bit address for each float.
        "scales": scales[0].view(torch.int32) if scales else None,
        "head_blocks": blocks,
        "KV_HEADS": kv_heads,
        "BLOCK_TOKENS": block_tokens,
        "DIM": dim,
        "CODES": cache.codes.name if isinstance(cache, CodedCache) else "",
    }
