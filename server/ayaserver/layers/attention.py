"""One layer's attention, with Q, K and V joined."""

from torch import Tensor

from ayaserver.kernels.batch import Batch, HeadNorm
from ayaserver.layers.kv_pool import KvPool
from ayaserver.layers.weights import LayerWeights


class Attention:
    def __init__(self, weights: LayerWeights, rotations: Tensor, kv_pool: KvPool) -> None:
        self.qkv_proj, self.out_proj = weights.projection("qkv"), weights.projection("out")
        self._layer, self._rotations, self._kv_pool = weights.index, rotations, kv_pool
        self._head_norm, model = None, weights.model
        if gains := weights.vectors("head_norm"):
            self._head_norm = HeadNorm(gains[1], gains[2], model.norm_eps, model.centered_norm)

    def store(self, qkv: Tensor, batch: Batch) -> Tensor:
        """Put the tokens' keys and values in the cache, and return their queries."""
        return self._kv_pool.store(self._layer, qkv, self._rotations, batch, self._head_norm)

    def attend(self, queries: Tensor, batch: Batch) -> Tensor:
        """The input of `out_proj`."""
        return self._kv_pool.attend(self._layer, queries, batch)
