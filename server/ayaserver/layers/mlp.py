"""One layer's SwiGLU MLP, with gate and up joined."""

from torch import Tensor

from ayaserver.kernels.batch import Batch
from ayaserver.layers.weights import LayerWeights


class Mlp:
    def __init__(self, weights: LayerWeights) -> None:
        self.gate_up_proj = weights.projection("gate_up", gated=True)
        self.down_proj = weights.projection("down")

    def __call__(self, x: Tensor, batch: Batch) -> Tensor:
        return self.down_proj(self.gate_up_proj(x, batch), batch)
