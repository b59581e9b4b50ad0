"""Graphs for steps with a prefill: all of a step but its attention, whose shapes always differ.

Beside streams, a step has some hundred tokens. Launching all its kernels one by one would take the
host longer than a small model takes a fast card.
"""

from collections.abc import Callable, Iterable
from functools import partial

import torch
from torch import Tensor

from ayaserver.engine.execution.lora_mapping import LoraMapping
from ayaserver.engine.execution.recorder import Recorder, Uncaptured
from ayaserver.engine.scheduling.blocks import SPARE_BLOCK
from ayaserver.engine.scheduling.step import Step
from ayaserver.kernels.batch import Batch, Needed, upload
from ayaserver.layers.decoder import Decoder
from ayaserver.layers.layer import Layer, Pending
from ayaserver.sizes import KV_BLOCK_TOKENS, MATMUL_TOKENS


class PiecewiseGraphs:
    def __init__(self, decoder: Decoder, recorder: Recorder, sizes: Iterable[int]) -> None:
        self._decoder, self._lora = decoder, LoraMapping(decoder.lora_pool.names)
        self.sizes, model, like = sorted(sizes), decoder.model, decoder.embeddings
        self._inputs = like.new_zeros(3, self.sizes[-1], dtype=torch.int32)  # ids, positions, slots
        self._queries = like.new_zeros(self.sizes[-1], model.heads, model.head_dim)
        self._mixed = torch.zeros_like(self._queries).flatten(1)
        self._batch: Batch | None = None  # of the step under way
        self._graphs: dict[int, tuple[Tensor, Callable[[], Pending]]] = {}
        for size in reversed(self.sizes):  # so that the others reuse the largest's memory
            segments = self._segments(size, []).to(like.device)
            work = partial(self._until_last_attention, size, segments)
            self._graphs[size] = segments, recorder.record_in_pieces(work)

    def takes(self, tokens: int) -> bool:
        return MATMUL_TOKENS < tokens <= self.sizes[-1]

    def replay(self, step: Step, ids: Tensor, batch: Batch, needed: Needed | None) -> Tensor:
        """As `Decoder.forward`."""
        size = next(size for size in self.sizes if size >= len(ids))
        segments, replay = self._graphs[size]
        self._inputs[2] = SPARE_BLOCK * KV_BLOCK_TOKENS
        self._inputs[:, : len(ids)] = torch.stack((ids, batch.positions, batch.slot_mapping))
        if len(segments):
            segments.copy_(upload(self._segments(size, step), segments.device))
        self._batch = batch
        pending = Pending(*(each[: len(ids)] for each in replay()))
        return self._decoder.conclude(pending, batch, needed)

    def _until_last_attention(self, size: int, segments: Tensor, uncaptured: Uncaptured) -> Pending:
        ids, positions, slots = self._inputs[:, :size]
        # What comes before and after attention reads no more of a batch than this.
        batch = Batch(
            positions, slots, ids, ids, [], [], lora_segments=self._lora.split(segments, size)[0]
        )
        hidden = self._decoder.embed(ids)
        for layer in self._decoder.layers[:-1]:
            pending = layer.begin(hidden, batch)
            self._queries[:size] = pending.queries
            uncaptured(partial(self._attend, layer))
            hidden = layer.finish(pending, self._mixed[:size], batch)
        return self._decoder.layers[-1].begin(hidden, batch)

    def _attend(self, layer: Layer) -> None:
        if batch := self._batch:  # none before the first step
            tokens = len(batch.positions)
            self._mixed[:tokens] = layer.attention.attend(self._queries[:tokens], batch)

    def _segments(self, size: int, step: Step) -> Tensor:
        return self._lora.prepend(torch.zeros(0, dtype=torch.int32), size, step)
