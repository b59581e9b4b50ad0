"""The device's part in scoring labels. Nothing here waits for it."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ayaserver.engine.execution.sampler import download
from ayaserver.engine.scheduling.labels import Branch, LabelRequest, Wanted, wanted_of
from ayaserver.engine.scheduling.scheduler import Chunk
from ayaserver.kernels.batch import upload
from ayaserver.layers.decoder import Decoder
from ayaserver.sizes import SCORING_TOKENS


class LabelScores(NamedTuple):
    request: LabelRequest
    into: dict[Wanted, float]  # a request that starts again has dropped this one
    wanted: list[Wanted]
    values: Tensor

    def read(self) -> None:
        self.into.update(zip(self.wanted, self.values.tolist(), strict=True))


def copy_tails(decoder: Decoder, chunks: Sequence[Chunk]) -> None:
    copies = [c.request.copy for c in chunks if isinstance(c.request, Branch) and c.request.copy]
    if not copies:
        return
    caches = [layer.kv_cache.entries for layer in decoder.layers]
    pairs = {device: upload(torch.tensor(copies), device) for device in {c.device for c in caches}}
    for cache in caches:
        sources, targets = pairs[cache.device].T
        cache.index_copy_(2, targets, cache.index_select(2, sources))


def score_labels(
    decoder: Decoder, chunks: Sequence[Chunk], hidden: Tensor
) -> Iterator[LabelScores]:
    """All branches of a request share one product with the head."""
    by_request: dict[LabelRequest, dict[int, list[Wanted]]] = {}
    first_row = 0
    for chunk in chunks:
        if found := wanted_of(chunk.request, chunk.start, chunk.end):
            by_row = by_request.setdefault(found[0], {})
            for wanted in found[1]:
                by_row.setdefault(first_row + wanted.position - chunk.start, []).append(wanted)
        first_row += chunk.rows
    for request, by_row in by_request.items():
        rows = list(by_row) if request.blocks else []  # else it has ended, or starts again
        for start in range(0, len(rows), SCORING_TOKENS):
            slab = rows[start : start + SCORING_TOKENS]
            pairs = [(place, wanted) for place, row in enumerate(slab) for wanted in by_row[row]]
            indices = torch.tensor([(place, wanted.token) for place, wanted in pairs])
            places, tokens = upload(indices, hidden.device).T
            logits = decoder.logits(hidden[upload(torch.tensor(slab), hidden.device)])
            values = download(logits.log_softmax(-1)[places, tokens])
            yield LabelScores(request, request.scores, [wanted for _, wanted in pairs], values)
