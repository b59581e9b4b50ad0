"""The model in plain float32 torch, on the decoder's weights, with none of its kernels or caches.

It runs twice: exactly, and rounded wherever the served precision may round. Their difference is
what rounding alone costs this model. Weights are read in slabs, to stay within the plan's memory.
"""

from collections.abc import Callable, Iterator
from itertools import accumulate, chain, pairwise

import torch
from torch import Tensor

from ayaserver.formats.kv import INT8, KV_CODES, KvCodes
from ayaserver.hardware.detect import detect
from ayaserver.kernels.packed import PackedMatrix, is_float8
from ayaserver.layers.decoder import Decoder
from ayaserver.layers.linear.scaled import ScaledLinear
from ayaserver.loading.adapters import lora_factors
from ayaserver.models.adapters import OWN_ADAPTER
from ayaserver.models.weights import EMBEDDING, HEAD, NORM, ROLES, layer_name
from ayaserver.verifying.questions import PlainLogprobs

SLAB_VALUES, SLAB_ROWS = 2**23, 2048
QUERIES_TOGETHER = 256


def plain_logprobs(
    decoder: Decoder, sequences: list[list[int]], kv_cache_dtype: str, beat: Callable[[], None]
) -> PlainLogprobs:
    torch.cuda.empty_cache()
    rounding = _Rounding(
        decoder.dtype,
        KV_CODES.get(kv_cache_dtype),
        any(each.multiplies_in_float8 or each.float8_matmul for each in decoder.kernels.values()),
        decoder.dtype == torch.float16 and any(gpu.drops_denormals for gpu in detect().gpus),
    )
    exact, rounded = (
        _Model(decoder, each, sequences).logprobs(beat) for each in (_Rounding(), rounding)
    )
    return PlainLogprobs(exact, rounded)


class _Rounding:
    def __init__(
        self,
        dtype: torch.dtype = torch.float32,
        kv_codes: KvCodes | None = None,
        in_float8: bool = False,
        drops_denormals: bool = False,
    ) -> None:
        self._dtype, self._kv_codes, self._drops_denormals = dtype, kv_codes, drops_denormals
        self.in_float8 = in_float8

    def __call__(self, x: Tensor) -> Tensor:
        return x.to(self._dtype).float()

    def factor(self, x: Tensor) -> Tensor:
        """As the matrix cores read it."""
        x = self(x)
        return x * (x.abs() >= torch.finfo(self._dtype).tiny) if self._drops_denormals else x

    def cached(self, x: Tensor) -> Tensor:
        return _in_8_bits(x, self._kv_codes == INT8) if self._kv_codes else x


def _in_8_bits(x: Tensor, as_int8: bool) -> Tensor:
    """As int8 or FP8, with a scale for each row."""
    scales = x.abs().amax(-1, keepdim=True).clamp(min=1e-30) / (127 if as_int8 else 448)
    steps = x / scales
    return (steps.round() if as_int8 else steps.to(torch.float8_e4m3fn).float()) * scales


def _own_updates(decoder: Decoder) -> dict[str, tuple[Tensor, Tensor] | None]:
    """By module, the factors of an adapter beside the weights, which is a part of the model."""
    if OWN_ADAPTER not in (names := decoder.lora_pool.names):
        return {}
    return {
        f"{layer_name(index)}.{matrix}": lora_factors(layer, matrix, names.index(OWN_ADAPTER))
        for index, layer in enumerate(decoder.layers)
        for matrix in ROLES
    }


class _Model:
    def __init__(self, decoder: Decoder, rounding: _Rounding, sequences: list[list[int]]) -> None:
        self._model, self._round = decoder.model, rounding
        self._weights = {each.name: each for each in decoder.destinations}
        self._updates = _own_updates(decoder)
        self._lengths = [len(sequence) for sequence in sequences]
        self._ids = torch.tensor(list(chain(*sequences)))
        positions = torch.cat([torch.arange(length) for length in self._lengths]).float()
        self._angles = torch.outer(positions, torch.tensor(self._model.rope_frequencies))[:, None]

    def logprobs(self, beat: Callable[[], None]) -> list[list[float]]:
        model, round, table = self._model, self._round, self._tensor(f"{EMBEDDING}.weight")
        x = round(table[self._ids.to(table.device)].float() * model.embedding_scale)
        for index in range(model.layers):
            layer = layer_name(index)
            normed = self._norm(x, f"{layer}.input_layernorm")
            x = x.to(normed.device)
            x = round(x + model.residual_scale * self._attention(normed, index))
            if not model.parallel_block:
                normed = self._norm(x, f"{layer}.post_attention_layernorm")
            x = round(x + model.residual_scale * self._mlp(normed, f"{layer}.mlp"))
            beat()
        scores = self._scores(self._norm(x, NORM))
        ends = list(accumulate(self._lengths, initial=0))
        return [scores[start : end - 1] for start, end in pairwise(ends)]

    def _scores(self, x: Tensor) -> list[float]:
        """The log-probability of the token that follows each."""
        name = EMBEDDING if self._model.tied_embeddings else HEAD
        x = x.to(self._tensor(f"{name}.weight").device)
        following = self._ids.roll(-1).to(x.device)[:, None]
        total, chosen = torch.full_like(x[:, 0], -torch.inf), torch.zeros_like(x[:, 0])
        for rows, product in self._matmul_slabs(x, name):
            logits = product * self._model.logit_scale
            total = total.logaddexp(logits.logsumexp(1))
            columns = torch.arange(rows.start, rows.stop, device=x.device)
            chosen += logits.where(columns == following, 0).sum(1)
        return (chosen - total).tolist()

    def _mlp(self, x: Tensor, name: str) -> Tensor:
        gated = self._linear(x, f"{name}.gate_proj")
        for rows, up in self._matmul_slabs(x, f"{name}.up_proj"):
            gate = gated[:, rows]
            gated[:, rows] = self._round(self._round(gate * gate.sigmoid()) * up)
        return self._linear(gated, f"{name}.down_proj")

    def _attention(self, x: Tensor, index: int) -> Tensor:
        model, name = self._model, f"{layer_name(index)}.self_attn"

        def heads(part: str) -> Tensor:
            vectors = self._linear(x, f"{name}.{part}_proj").unflatten(1, (-1, model.head_dim))
            if part != "v" and model.head_norm:
                vectors = self._norm(vectors, f"{name}.{part}_norm")
            return self._rotated(vectors) if part != "v" and model.rope_layers[index] else vectors

        parts = heads("q"), self._round.cached(heads("k")), self._round.cached(heads("v"))
        mixed: list[Tensor] = []
        for queries, keys, values in zip(
            *(each.split(self._lengths) for each in parts), strict=True
        ):
            mixed += self._attend(queries, keys, values, model.windows[index])
        return self._linear(self._round(torch.cat(mixed)), f"{name}.o_proj")

    def _attend(
        self, queries: Tensor, keys: Tensor, values: Tensor, window: int | None
    ) -> Iterator[Tensor]:
        positions = torch.arange(len(keys), device=keys.device)
        grouped = queries.unflatten(1, (self._model.kv_heads, -1))
        for start in range(0, len(queries), QUERIES_TOGETHER):
            rows = slice(start, start + QUERIES_TOGETHER)
            distance = positions[rows, None] - positions
            hidden = (distance < 0) | (distance >= (window or len(keys)))
            scores = torch.einsum("qhgd,khd->hgqk", grouped[rows], keys)
            scores = scores.mul_(self._model.attention_scale).masked_fill_(hidden, -torch.inf)
            yield torch.einsum("hgqk,khd->qhgd", self._round(scores.softmax(-1)), values).flatten(1)

    def _rotated(self, vectors: Tensor) -> Tensor:
        model, half = self._model, self._model.head_dim // 2
        cos, sin = (each.to(vectors.device) for each in (self._angles.cos(), self._angles.sin()))
        even, odd = slice(0, None, 2), slice(1, None, 2)
        first, second = (even, odd) if model.rope_interleaved else (slice(half), slice(half, None))
        x, y, rotated = vectors[..., first], vectors[..., second], torch.empty_like(vectors)
        rotated[..., first], rotated[..., second] = x * cos - y * sin, y * cos + x * sin
        return self._round(rotated * model.rope_scale)

    def _norm(self, x: Tensor, name: str) -> Tensor:
        gains = self._tensor(f"{name}.weight")
        x = x.to(gains.device)
        if self._model.centered_norm:
            x = x - x.mean(-1, keepdim=True)
        scales = (x.square().mean(-1, keepdim=True) + self._model.norm_eps).rsqrt()
        return self._round(x * scales * gains.float())

    def _linear(self, x: Tensor, name: str) -> Tensor:
        out = x.new_empty(len(x), self._weights[f"{name}.weight"].shape[0])
        for rows, product in self._matmul_slabs(x, name):
            out[:, rows] = product
        return out

    def _matmul_slabs(self, x: Tensor, name: str) -> Iterator[tuple[slice, Tensor]]:
        """`x` times each slab of a matrix's rows, with any bias and adapter."""
        weight = self._weights[f"{name}.weight"]
        matrix, (height, width) = weight.target, weight.shape
        bias = self._tensor(f"{name}.bias") if f"{name}.bias" in self._weights else None
        factor = self._round.factor
        if update := self._updates.get(name):
            shrunk, expand = factor(factor(x) @ factor(update[0]).T), factor(update[1])
        if isinstance(weight.linear, ScaledLinear) and weight.linear.order is not None:
            x = x[:, weight.linear.order]  # as the matrix's columns lie, with activation order
        in_float8 = self._round.in_float8 and is_float8(matrix)
        x = _in_8_bits(x, as_int8=False) if in_float8 else factor(x)
        step = min(max(SLAB_VALUES // width, 1), SLAB_ROWS)
        for start in range(0, height, step):
            rows = slice(start, min(start + step, height))
            stored = slice(weight.first_row + rows.start, weight.first_row + rows.stop)
            slab = matrix.read(stored) if isinstance(matrix, PackedMatrix) else matrix[stored]
            product = x @ factor(slab).T
            product = self._round(product if bias is None else product + bias[rows])
            yield rows, self._round(product + shrunk @ expand[:, rows]) if update else product

    def _tensor(self, name: str) -> Tensor:
        tensor = self._weights[name].target
        assert isinstance(tensor, Tensor), "only the layers' matrices are packed"
        return tensor
