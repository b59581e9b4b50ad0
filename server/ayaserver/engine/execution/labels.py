"""The device's part in scoring labels. Nothing here waits for it."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from ayaserver.engine.execution.sampler import download
from ayaserver.engine.scheduling.labels import LabelSequence, LabelToken, label_tokens_of
from ayaserver.engine.scheduling.step import Step
from ayaserver.kernels.batch import upload
from ayaserver.layers.decoder import Decoder
from ayaserver.sizes import SCORING_TOKENS


class LabelScores(NamedTuple):
    sequence: LabelSequence
    tokens: list[LabelToken]
    values: Tensor

    def read(self) -> dict[LabelToken, float]:
        return dict(zip(self.tokens, self.values.tolist(), strict=True))


def score_labels(decoder: Decoder, step: Step, hidden: Tensor) -> Iterator[LabelScores]:
    """All branches of a sequence share one matmul with the head."""
    by_sequence: dict[LabelSequence, dict[int, list[LabelToken]]] = {}
    first_row = 0
    for chunk in step:
        if found := label_tokens_of(chunk.sequence, chunk.start, chunk.end):
            by_row = by_sequence.setdefault(found[0], {})
            for wanted in found[1]:
                by_row.setdefault(first_row + wanted.position - chunk.start, []).append(wanted)
        first_row += chunk.num_tokens
    for sequence, by_row in by_sequence.items():
        rows = list(by_row) if sequence.blocks else []  # else it has ended, or starts again
        for start in range(0, len(rows), SCORING_TOKENS):
            slab = rows[start : start + SCORING_TOKENS]
            pairs = [(place, wanted) for place, row in enumerate(slab) for wanted in by_row[row]]
            indices = torch.tensor([(place, wanted.token) for place, wanted in pairs])
            places, tokens = upload(indices, hidden.device).T
            logits = decoder.logits(hidden[upload(torch.tensor(slab), hidden.device)])
            values = download(logits.log_softmax(-1)[places, tokens])
            yield LabelScores(sequence, [wanted for _, wanted in pairs], values)
