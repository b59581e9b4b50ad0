"""A decoder's shapes and arithmetic, as plain data read from `config.json`."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, kw_only=True)
class Architecture:
    family: str
    vocab_size: int
    hidden_size: int
    intermediate_size: int
    layers: int
    heads: int
    kv_heads: int
    head_dim: int
    max_positions: int
    tied_embeddings: bool
    # Cohere: one norm feeds attention and the MLP, and there is no post_attention_layernorm.
    parallel_block: bool
    centered_norm: bool  # LayerNorm subtracts the mean; RMSNorm does not
    norm_eps: float
    rope_interleaved: bool  # rotates neighbouring pairs, not the two halves
    rope_frequencies: tuple[float, ...]  # head_dim / 2 inverse frequencies, already scaled
    rope_scale: float  # multiplies cosines and sines
    rope_layers: tuple[bool, ...]  # per layer: whether it rotates at all
    windows: tuple[int | None, ...]  # per layer: how many tokens a query sees, itself included
    attention_scale: float
    embedding_scale: float
    residual_scale: float
    logit_scale: float
    biased: tuple[str, ...]  # the matrices that have a bias, as in `linear_shapes`
    # Normalizes each head of Q and K before RoPE: with gains that all heads share, or their own.
    head_norm: Literal["shared", "own"] | None

    def linear_shapes(self) -> dict[str, tuple[int, int]]:
        """One layer's linear weights, as [out, in], by their names in a checkpoint."""
        hidden, wide = self.hidden_size, self.intermediate_size
        queries, keys = self.heads * self.head_dim, self.kv_heads * self.head_dim
        return {
            "self_attn.q_proj": (queries, hidden),
            "self_attn.k_proj": (keys, hidden),
            "self_attn.v_proj": (keys, hidden),
            "self_attn.o_proj": (hidden, queries),
            "mlp.gate_proj": (wide, hidden),
            "mlp.up_proj": (wide, hidden),
            "mlp.down_proj": (hidden, wide),
        }

    def norm_names(self) -> tuple[str, ...]:
        """One layer's norms, by their names in a checkpoint."""
        if self.parallel_block:
            return ("input_layernorm",)
        return ("input_layernorm", "post_attention_layernorm")

    def head_norm_shapes(self) -> dict[str, tuple[int, ...]]:
        """The gains of one layer's norms of Q and K, if it has them."""
        heads = {"self_attn.q_norm": self.heads, "self_attn.k_norm": self.kv_heads}
        return {
            name: (count, self.head_dim) if self.head_norm == "own" else (self.head_dim,)
            for name, count in heads.items()
            if self.head_norm
        }
