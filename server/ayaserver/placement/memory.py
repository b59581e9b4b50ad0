"""How many bytes each part of the engine takes. Weights and KV are exact, the rest estimated."""

import math
from dataclasses import dataclass

from ayaserver.placement.architecture import Architecture

MIB, GIB = 2**20, 2**30
ITEMSIZE = {"float16": 2, "bfloat16": 2, "float32": 4}

KV_BLOCK_TOKENS = 64
SPARE_KV_BLOCKS = 1  # padding rows write there
QUANTIZED_ROW_MULTIPLE = 64

GPU_RUNTIME_BYTES = 768 * MIB  # the driver's context and the BLAS workspaces
CPU_RUNTIME_BYTES = 256 * MIB
GRAPH_BYTES = 256 * MIB
SCORING_ROWS = 128  # prompts are scored this many rows at a time: one of Aya's takes 1 MB
BYTES_PER_LOGIT = 12
CPU_KV_BYTES = 1 * GIB  # the default: unlike a card's memory, the host's is shared

# Bytes a weight, with scales, of the formats that only vLLM runs. These are estimates.
FOREIGN_WEIGHT_BYTES = {"fp8": 1.0, "awq": 0.5 + 2.5 / 128, "gptq": 0.5 + 2.5 / 128}


def readable(size: float) -> str:
    if size >= GIB:
        return f"{size / GIB:.2f} GiB"
    return f"{size / MIB:.0f} MiB" if size >= 10 * MIB else f"{math.ceil(size / 1024)} KiB"


def whole_blocks(tokens: int) -> int:
    """Round a number of tokens up to whole KV blocks."""
    return -(-tokens // KV_BLOCK_TOKENS) * KV_BLOCK_TOKENS


def linear_bytes(rows: int, columns: int, itemsize: int, quantization: str) -> int:
    if quantization == "none":
        return rows * columns * itemsize
    padded = rows * math.ceil(columns / QUANTIZED_ROW_MULTIPLE) * QUANTIZED_ROW_MULTIPLE
    if quantization == "int8":
        return padded + 4 * rows
    if quantization == "nf4":
        return padded // 2 + 4 * padded // math.gcd(columns, 64)
    return math.ceil(rows * columns * FOREIGN_WEIGHT_BYTES[quantization])


@dataclass(frozen=True)
class Footprint:
    """A model's sizes in bytes, at one precision."""

    model: Architecture
    itemsize: int
    quantization: str
    kv_itemsize: int

    @property
    def embedding(self) -> int:
        """The embedding table, or the output head."""
        return self.model.vocab_size * self.model.hidden_size * self.itemsize

    @property
    def norm(self) -> int:
        return self.model.hidden_size * self.itemsize

    @property
    def layer(self) -> int:
        shapes = self.model.linear_shapes().values()
        linears = sum(linear_bytes(*shape, self.itemsize, self.quantization) for shape in shapes)
        return linears + len(self.model.norm_names()) * self.norm

    @property
    def weights(self) -> int:
        tables = 1 if self.model.tied_embeddings else 2
        return tables * self.embedding + self.model.layers * self.layer + self.norm

    @property
    def kv_per_token(self) -> int:
        """In one layer. A sliding layer keeps every token too."""
        return 2 * self.model.kv_heads * self.model.head_dim * self.kv_itemsize

    def activations(self, step_tokens: int) -> int:
        model = self.model
        attention = (2 * model.heads + 2 * model.kv_heads) * model.head_dim
        values = step_tokens * (3 * model.intermediate_size + 4 * model.hidden_size + attention)
        if self.quantization != "none":  # a long step multiplies by an unpacked gate and up matrix
            values += 2 * model.intermediate_size * model.hidden_size
        return values * self.itemsize

    def logits(self, max_num_seqs: int) -> int:
        return max(max_num_seqs, SCORING_ROWS) * self.model.vocab_size * BYTES_PER_LOGIT
