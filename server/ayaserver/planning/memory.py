"""How many bytes each part of the engine takes. Weights and KV are exact, the rest estimated."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from ayaserver.formats import DENSE, OwnFormat, format_of
from ayaserver.formats.kv import KV_CODES
from ayaserver.models.adapters import NO_ADAPTERS, LoraPool
from ayaserver.models.architecture import Architecture
from ayaserver.models.weights import (
    EMBEDDING,
    HEAD,
    NORM,
    layer_name,
    layer_weights,
    weights_by_module,
)
from ayaserver.planning.plan import Plan
from ayaserver.sizes import MATMUL_TOKENS, SCORING_TOKENS, graph_sizes, piecewise_sizes
from ayaserver.units import GIB, ITEMSIZE, MIB

GPU_RUNTIME_BYTES = 768 * MIB  # the driver's context and the BLAS workspaces
CPU_RUNTIME_BYTES = 256 * MIB
GRAPH_BYTES = 256 * MIB  # for steps of up to MATMUL_TOKENS tokens
LONG_GRAPH_BYTES = 13 * MIB  # the driver's share of each further graph
BYTES_PER_LOGIT = 12
BYTES_PER_COUNT = 2
CPU_KV_BYTES = 1 * GIB  # the default: unlike a card's memory, the host's is shared


def kv_head_bytes(plan: Plan, head_dim: int) -> int:
    """What one token's key, or its value, takes for one head."""
    name = plan.kv_cache_dtype
    if plan.backend == "vllm" and name.startswith("fp8") and not name.endswith("per_token_head"):
        return head_dim  # it keeps one scale for a whole layer
    codes = KV_CODES.get(name)
    return codes.head_bytes(head_dim) if codes else head_dim * ITEMSIZE[plan.dtype]


@dataclass(frozen=True)
class Footprint:
    """A model's sizes in bytes, at one precision."""

    model: Architecture
    itemsize: int
    quantization: str
    kv_head_bytes: int  # of one token's key, or its value
    saved: Mapping[str, OwnFormat] = field(default_factory=dict, hash=False)  # see `format_of`
    speculation_bytes: int = 0
    expanded_kv_tokens: int = 0  # of an 8-bit cache, which one layer expands for a prefill
    lora_pool: LoraPool = NO_ADAPTERS

    @cached_property
    def modules(self) -> dict[str, int]:
        """The weights of each module of a device map. A tied head counts as if it were not."""
        return {
            module: sum(
                format_of(weight, self.quantization, self.saved).memory_bytes(
                    weight.shape, self.itemsize
                )
                for weight in weights
            )
            + self.lora_pool.values(self.model, module) * self.itemsize
            for module, weights in weights_by_module(self.model).items()
        }

    @property
    def embedding(self) -> int:
        """The embedding table, or the output head."""
        return self.modules[EMBEDDING]

    @property
    def norm(self) -> int:
        return self.modules[NORM]

    @property
    def layer(self) -> int:
        """The largest: a checkpoint may leave some matrices unquantized."""
        return max(self.modules[layer_name(index)] for index in range(self.model.layers))

    @property
    def weights(self) -> int:
        return sum(self.modules.values()) - self.model.tied_embeddings * self.modules[HEAD]

    @property
    def adapters(self) -> int:
        """Their share of `weights`."""
        return (
            sum(self.lora_pool.values(self.model, module) for module in self.modules)
            * self.itemsize
        )

    @property
    def kv_per_token(self) -> int:
        """In one layer. A sliding layer keeps every token too."""
        return 2 * self.model.kv_heads * self.kv_head_bytes

    def activations(self, step_tokens: int) -> int:
        model = self.model
        attention = (2 * model.heads + 2 * model.kv_heads) * model.head_dim
        values = step_tokens * (3 * model.intermediate_size + 4 * model.hidden_size + attention)
        if self.quantization != DENSE.name:  # a long step unpacks the gate and up matrix
            values += 2 * model.intermediate_size * model.hidden_size
        if step_tokens:
            values += self.expanded_kv_tokens * 2 * model.kv_heads * model.head_dim
        # The float32 parts of Q's, K's and V's updates; a small rank has more of them.
        shrunk = step_tokens * 3 * max(self.lora_pool.rank, 64) * 4 if self.lora_pool.names else 0
        return values * self.itemsize + shrunk

    def graphs(self, max_num_seqs: int, step_tokens: int) -> int:
        """Graphs cannot share the memory of plain steps, so long ones need as much again."""
        # Once with shared prefixes, and once without.
        long_steps = [tokens for tokens in graph_sizes(max_num_seqs) if tokens > MATMUL_TOKENS] * 2
        piecewise = piecewise_sizes(layer_weights(self.model), step_tokens)
        long_steps += piecewise
        is_packed = self.quantization != DENSE.name
        if self.speculation_bytes and not is_packed:  # its longest trees, for 16 and 64 sequences
            long_steps += [2 * MATMUL_TOKENS] * 4
        if not long_steps and not (is_packed and self.itemsize == 4):  # no matmul kernel in float32
            return GRAPH_BYTES
        model = self.model
        values = sum(long_steps) * model.hidden_size  # each graph keeps its result
        values += 3 * (sum(piecewise) + max(piecewise, default=0)) * model.hidden_size
        if is_packed and model.parallel_block:  # the second stream unpacks Q, K and V meanwhile
            values += (model.heads + 2 * model.kv_heads) * model.head_dim * model.hidden_size
        return (
            GRAPH_BYTES
            + len(long_steps) * LONG_GRAPH_BYTES
            + replace(self, expanded_kv_tokens=0).activations(max(long_steps, default=0))
            + values * self.itemsize
        )

    def logits(self, max_num_seqs: int) -> int:
        """With each request's count of each token, for its penalties, and speculation's state."""
        positions = max(max_num_seqs, SCORING_TOKENS)
        each_token = positions * BYTES_PER_LOGIT + max_num_seqs * BYTES_PER_COUNT
        return each_token * self.model.vocab_size + self.speculation_bytes
