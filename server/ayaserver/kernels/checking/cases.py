"""A small, awkward input for each kernel, with a model's own widths.

Running one therefore also compiles the very kernels that the model will use.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from ayaserver.formats import DENSE, PACKED
from ayaserver.formats.packing import Packing
from ayaserver.kernels.batch import Adjustments, Batch, HeadNorm
from ayaserver.kernels.checking import lora_cases, tree_cases
from ayaserver.kernels.checking.draws import verdicts
from ayaserver.kernels.packed import Matrix, PackedMatrix
from ayaserver.kernels.suite import Kernels
from ayaserver.sizes import KV_BLOCK_TOKENS as PAGE


@dataclass(frozen=True, kw_only=True)
class Cases:
    """A method with a kernel's name runs that kernel. The defaults are Aya-expanse 8B's."""

    device: torch.device
    dtype: torch.dtype = torch.float16
    quantization: str = DENSE.name
    packing: Packing | None = None  # in place of the usual one of `quantization`
    hidden_size: int = 4096
    intermediate_size: int = 14336
    heads: int = 32
    kv_heads: int = 8
    head_dim: int = 128
    vocab_size: int = 256000
    centered_norm: bool = True
    rope_interleaved: bool = True
    # Triton builds other kernels for AMD once a tensor passes 2 GiB. Only the last blocks are used.
    cache_blocks: int = 0
    head_norm: str | None = None
    lora_rank: int = 16

    def add_norm(self, kernels: Kernels) -> list[Tensor]:
        random = self._random()
        # eps matters in the small row, and the large one's squares overflow float16.
        sizes = torch.tensor([[1], [0.003], [100]], dtype=self.dtype, device=self.device)
        residual, *updates = ((random(3, self.hidden_size) + 0.5) * sizes for _ in range(3))
        settings = 0.7, random(self.hidden_size), 1e-5, self.centered_norm
        return [out for n in range(3) for out in kernels.add_norm(residual, updates[:n], *settings)]

    def rope(self, kernels: Kernels) -> list[Tensor]:
        random, batch = self._random(), self._batch()
        qkv = random(len(batch.slots), (self.heads + 2 * self.kv_heads) * self.head_dim)
        rotations = random(max(batch.context_lengths), 2, self.head_dim // 2).float()
        cache = self._cache(batch)
        used = cache[:, :, -batch.tables.numel() :].zero_()
        norm = None
        if self.head_norm:
            gains = [random(heads, self.head_dim) for heads in (self.heads, self.kv_heads)]
            of_queries, of_keys = (each if self.head_norm == "own" else each[0] for each in gains)
            norm = HeadNorm(of_queries, of_keys, 0.1, self.centered_norm)
        queries = kernels.rope(qkv, rotations, self.rope_interleaved, cache, batch, norm)
        return [queries, used.clone()]

    def attention(self, kernels: Kernels) -> list[Tensor]:
        batch = self._batch()
        cache = self._cache(batch)
        queries = self._random(seed=1)(len(batch.slots), self.heads, self.head_dim)
        queries[0] *= 100  # its scores overflow unless their maximum is taken off
        scale = 2 * self.head_dim**-0.5
        mixed = [kernels.attention(queries, cache, batch, scale, window) for window in (None, 70)]

        # A sink: the first token takes nearly all the weight, and has nothing to add.
        keys, values = cache[:, :, -batch.tables.numel() :]
        keys[..., 0], queries = 0, (queries / 16).clamp(-0.25, 0.25)
        values.add_(1).mul_(256)
        queries[..., 0], firsts = 1, batch.tables[:, 0]
        cache[0, :, firsts, 0], cache[1, :, firsts, 0] = 0, 0
        cache[0, :, firsts, 0, 0] = 10.5 / scale
        return [*mixed, kernels.attention(queries, cache, batch, scale, None)]

    def swiglu(self, kernels: Kernels) -> list[Tensor]:
        return [kernels.swiglu(self._random()(3, 2 * self.intermediate_size) * 3)]

    def dequantize(self, kernels: Kernels) -> list[Tensor]:
        matrix = self.matrix(80, 192)
        return [kernels.dequantize(matrix, self.dtype)] if isinstance(matrix, PackedMatrix) else []

    def adjust(self, kernels: Kernels) -> list[Tensor]:
        random, vocab = self._random(), self.vocab_size
        logits = random(5, vocab, dtype=torch.float32)
        count = min(300, vocab)  # of biased tokens, which all differ
        rows = [[0, 1, -1, 0, 0, 0, 0], [1, -1, 1, 3, count, 0, 0], [3, 0, 0, 1, 7, 1, 5]]
        rows.append([4, -1, -1, 0, 2, 0, 0])
        biased = (vocab - 1 - torch.arange(count) * (vocab // count)).int().to(self.device)
        adjustments = Adjustments(
            rows=torch.tensor(rows, dtype=torch.int32, device=self.device),
            penalties=random(4, 3, dtype=torch.float32).abs() + 0.5,
            seen=(random(2, vocab) * 2).clamp(min=0).short(),
            biased=biased,
            biases=random(count, dtype=torch.float32) * 5,
            guesses=biased[[0, 2, 9, 2, -1]],
            masks=random(2, -(-vocab // 32), dtype=torch.float32).view(torch.int32),
        )
        kernels.adjust(logits, adjustments)
        return [logits.nan_to_num(neginf=-10)]

    def sample(self, kernels: Kernels) -> list[Tensor]:
        kept = verdicts(kernels.sample, self.vocab_size, self.device)
        return [torch.tensor(list(kept.values()), dtype=torch.float32)]

    def tree_attention(self, kernels: Kernels) -> list[Tensor]:
        batch = tree_cases.tree_batch(self.device, self.cache_blocks)
        cache = self._cache(batch)
        queries = self._random(seed=1)(len(batch.slots), self.heads, self.head_dim)
        cache.flatten(2, 3)[1, :, batch.slots[2]] = torch.inf  # a wrong guess's value
        scale, windows = 2 * self.head_dim**-0.5, (None, 5)
        return [kernels.tree_attention(queries, cache, batch, scale, each) for each in windows]

    def recycle(self, kernels: Kernels) -> list[Tensor]:
        return tree_cases.recycle(kernels, self.device)

    def accept(self, kernels: Kernels) -> list[Tensor]:
        return tree_cases.accept(kernels, self.device)

    def move(self, kernels: Kernels) -> list[Tensor]:
        return tree_cases.move(kernels, self._random()(2, 2, self.kv_heads, 2, PAGE, self.head_dim))

    def draft(self, kernels: Kernels) -> list[Tensor]:
        return tree_cases.draft(kernels, self.device)

    def lora(self, kernels: Kernels) -> list[Tensor]:
        return lora_cases.lora(kernels, self._random(), self.lora_rank)

    def product(self, product: Callable[..., Tensor], rows: int) -> list[Tensor]:
        x, matrix = self._random(seed=1)(rows, 832) / 16, self.matrix(208, 832)
        return [product(x, matrix, False), product(x[:2], matrix, True)]

    def long_product(self, product: Callable[..., Tensor]) -> list[Tensor]:
        x, matrix = self._random(seed=1)(150, 384) / 16, self.matrix(208, 384)
        return [product(x, matrix, False), product(x, matrix, True)]

    def matrix(self, rows: int, columns: int) -> Matrix:
        weights = self._random()(rows, columns)
        if not (packing := self.packing or _packing_of(self.quantization, columns)):
            return weights
        matrix = PackedMatrix.allocate(packing, rows, columns, self.device)
        noise, group = (weights.float() * 1000).int(), packing.group or columns
        scales = weights[:, ::group].float() / max(packing.values)
        zeros = noise[:, 1::group] % 17 if packing.has_zeros else None
        codes = (noise % len(packing.values)).byte()
        if packing.is_float8:
            codes[codes & 0x7F == 0x7F] = 0  # NaN
        matrix.write(0, codes, scales, zeros)
        return matrix

    def _random(self, seed: int = 0) -> Callable[..., Tensor]:
        generator = torch.Generator(self.device).manual_seed(seed)
        return lambda *shape, dtype=self.dtype: torch.randn(
            shape, generator=generator, device=self.device
        ).to(dtype)

    def _batch(self) -> Batch:
        """Five decoding rows, a new prompt and a prompt's later chunk, in scattered blocks.

        The decoding rows put the context's end, or a window of 70's start, at a block's edge.
        """
        counts, lengths = [1, 1, 1, 1, 1, 37, 45], [1, 63, 64, 133, 199, 37, 150]
        order = torch.randperm(4 * len(counts), generator=torch.Generator().manual_seed(0))
        tables = order.view(len(counts), -1) + max(self.cache_blocks - len(order), 0)
        spans = [torch.arange(end - count, end) for count, end in zip(counts, lengths, strict=True)]
        slots = [tables[n, span // PAGE] * PAGE + span % PAGE for n, span in enumerate(spans)]
        tensors = torch.cat(spans), torch.cat(slots), torch.tensor([0, *counts]).cumsum(0), tables
        positions, places, starts, tables = (tensor.int() for tensor in tensors)
        return Batch(positions, places, starts, tables, counts, lengths).to(self.device)

    def _cache(self, batch: Batch) -> Tensor:
        """What lies past a sequence's end is NaN, as a failed request may leave it."""
        used = self._random()(2, self.kv_heads, batch.tables.numel(), PAGE, self.head_dim)
        blocks = max(self.cache_blocks, used.shape[2])
        cache = used.new_empty(2, self.kv_heads, blocks, PAGE, self.head_dim)
        cache[:, :, -used.shape[2] :] = used
        for table, length in zip(batch.tables.tolist(), batch.context_lengths, strict=True):
            cache[:, :, table[length // PAGE], length % PAGE :] = torch.nan
        return cache


def _packing_of(quantization: str, columns: int) -> Packing | None:
    return PACKED[quantization].packing(columns) if quantization in PACKED else None
