"""The executor of plain steps."""

from collections.abc import Iterator, Mapping
from itertools import accumulate

import torch
from torch import Tensor

from ayaserver.engine.execution.forward import Forward
from ayaserver.engine.execution.inputs import PlainInputs
from ayaserver.engine.execution.labels import score_labels
from ayaserver.engine.execution.launched import Launched
from ayaserver.engine.execution.logits_processor import Row
from ayaserver.engine.execution.sampler import Sampler, Scores
from ayaserver.engine.scheduling.sequence import Sequence
from ayaserver.engine.scheduling.step import Chunk, Step, StepOutput
from ayaserver.kernels.batch import upload
from ayaserver.layers.decoder import Decoder, on
from ayaserver.planning.plan import Plan
from ayaserver.sizes import SCORING_TOKENS, blocks_for


class Runner:
    drafts: Mapping[Sequence, int] = {}

    def __init__(self, decoder: Decoder, plan: Plan) -> None:
        self.decoder = decoder
        self.sampler = Sampler(decoder, plan.max_num_seqs)
        table_blocks, device = blocks_for(plan.max_model_len), decoder.embeddings.device
        self.inputs = PlainInputs(plan.max_num_seqs, table_blocks, device)
        self.model = Forward(decoder, self.inputs)

    def forward(self, step: Step) -> Tensor:
        if copies := [chunk.copy for chunk in step if chunk.copy]:
            for pool in self.decoder.kv_pools.values():
                pool.copy_blocks(copies)
        return self.model.run(step).hidden

    def sample(self, step: Step, hidden: Tensor) -> Launched:
        launched, lasts = Launched(), {}
        with on(hidden.device):
            for chunk, end in zip(step, accumulate(c.num_tokens for c in step), strict=True):
                if not chunk.sequence.blocks:  # it has ended, or starts again
                    continue
                if chunk.scored:
                    launched.prompt_scores += self._score(chunk, hidden[end - chunk.num_tokens :])
                if chunk.samples:
                    lasts[chunk.sequence] = end - 1
            launched.label_scores += score_labels(self.decoder, step, hidden)
            if lasts:
                self._choose(launched, list(lasts), _pick(hidden, list(lasts.values())))
            launched.mark(hidden.device)
        return launched

    def read(self, launched: Launched) -> StepOutput:
        launched.wait()
        return launched.output({sequence: [row] for sequence, row in launched.rows.items()})

    def _choose(self, launched: Launched, sequences: list[Sequence], hidden: Tensor) -> None:
        masked = {s: index for index, s in enumerate(s for s in sequences if s.grammar)}
        prepared = self.sampler.prepare([Row(s, masked.get(s, -1)) for s in sequences], hidden)
        places, masks = self.sampler.masks(dict.fromkeys(masked, ()))
        launched.choice = self.sampler.choose(prepared, masks)
        launched.late = {sequence for sequence in masked if not places[sequence]}
        launched.rows = {s: row for row, s in enumerate(sequences) if s not in launched.late}
        self.inputs.keep(launched.choice.tokens, launched.rows)

    def _score(self, chunk: Chunk, hidden: Tensor) -> Iterator[tuple[Sequence, Scores]]:
        """Each of the chunk's hidden states predicts the next prompt token."""
        sequence = chunk.sequence
        alternatives = sequence.sampling.prompt_logprobs or 0
        for start in chunk.scored[::SCORING_TOKENS]:
            end = min(start + SCORING_TOKENS, chunk.scored.stop)
            following = upload(torch.tensor(sequence.tokens[start + 1 : end + 1]), hidden.device)
            logits = self.decoder.logits(hidden[start - chunk.start : end - chunk.start])
            yield sequence, Scores.of(logits.log_softmax(-1), following, alternatives)


def _pick(hidden: Tensor, rows: list[int]) -> Tensor:
    """`rows` rise, and are usually the first ones."""
    in_order = rows[-1] == len(rows) - 1
    return hidden[: len(rows)] if in_order else hidden[upload(torch.tensor(rows), hidden.device)]
