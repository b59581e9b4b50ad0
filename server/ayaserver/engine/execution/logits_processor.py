"""Keeps on the device what penalties and biases need, so that a step sends only what is new."""

from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor

from ayaserver.contract import Sampling
from ayaserver.engine.execution.request_slots import RequestSlots
from ayaserver.engine.scheduling.sequence import Sequence
from ayaserver.kernels.batch import upload
from ayaserver.kernels.sampling.params import LogitsChanges

MOST_SEEN = 2**15 - 1  # a token's count stops here


class Row(NamedTuple):
    """One row of logits to sample from."""

    sequence: Sequence
    mask: int = -1  # which of the step's masks is its grammar's
    draft_tokens: tuple[int, ...] = ()  # what it supposes to follow the sequence's tokens

    @property
    def generated(self) -> int:
        return self.sequence.generated + len(self.draft_tokens)


# Takes the place of a row whose token nobody may have.
UNUSED_ROW = Row(Sequence("", [], Sampling(max_tokens=0, temperature=0)))


class _Biases(NamedTuple):
    """Stop tokens come first with their own biases, and again last with infinite ones."""

    tokens: np.ndarray
    amounts: np.ndarray
    stops: int

    @classmethod
    def of(cls, sampling: Sampling) -> "_Biases":
        stops = set(sampling.stop_token_ids) if sampling.min_tokens else set()
        tokens = [*stops, *(sampling.logit_bias.keys() - stops)]
        amounts = [sampling.logit_bias.get(token, 0.0) for token in tokens] + [-np.inf] * len(stops)
        return cls(np.array([*tokens, *stops], np.int32), np.array(amounts, np.float32), len(stops))


class LogitsProcessor:
    def __init__(self, max_running: int, vocab: int, device: torch.device) -> None:
        self._request_slots, self._device = RequestSlots(max_running), device
        self._seen = torch.empty(max_running, vocab, dtype=torch.int16, device=device)
        self._biases: WeakKeyDictionary[Sequence, _Biases] = WeakKeyDictionary()
        self._bias_starts: dict[Sequence, int] = {}
        self._nothing = torch.zeros(1, 1, dtype=torch.int32, device=device)
        self._biased, self._amounts = self._nothing[0], self._nothing[0].float()

    def prepare(self, rows: list[Row]) -> LogitsChanges | None:
        """None if every row is plain. The caller adds the masks that the rows name."""
        sequences = dict.fromkeys(row.sequence for row in rows)
        penalized = [sequence for sequence in sequences if _is_penalized(sequence.sampling)]
        biased = [sequence for sequence in sequences if _is_biased(sequence.sampling)]
        if not penalized and not biased and all(row.mask < 0 for row in rows):
            return None
        rows_of_seen, shaped = self._count(penalized), {*penalized, *biased}
        self._send_biases(biased)
        # Flat lists, since numpy is slow to read nested ones.
        table: list[int] = []
        penalties: list[float] = []
        draft_tokens: list[int] = []
        for index, row in enumerate(rows):
            sequence, mask, path = row
            if sequence in shaped:
                table += index, rows_of_seen.get(sequence, -1), mask, *self._bias_range(row)
                table += len(draft_tokens), len(draft_tokens) + len(path)
                draft_tokens += path
                sampling = sequence.sampling
                repetition = min(max(sampling.repetition_penalty, 1e-9), 1e9)
                penalties += repetition, sampling.presence_penalty, sampling.frequency_penalty
            elif mask >= 0:
                table += index, -1, mask, 0, 0, 0, 0
                penalties += 1, 0, 0
        return LogitsChanges(
            rows=self._upload(np.array(table, np.int32).reshape(-1, 7)),
            penalties=self._upload(np.array(penalties, np.float32).reshape(-1, 3)),
            seen=self._seen,
            biased=self._biased,
            biases=self._amounts,
            draft_tokens=self._upload(np.array(draft_tokens, np.int32))
            if draft_tokens
            else self._nothing[0],
            masks=self._nothing,
        )

    def _count(self, sequences: list[Sequence]) -> dict[Sequence, int]:
        """Tell `seen` of the tokens that came since the last step, and return their rows."""
        rows_of_seen = dict(zip(sequences, self._request_slots.assign(sequences), strict=True))
        known, marks = self._request_slots.known, {}
        for sequence, own in rows_of_seen.items():
            if not known[own]:
                prompt = np.array(sequence.tokens[: sequence.prompt_length])
                self._seen[own].zero_().index_fill_(0, self._upload(prompt), 1)
                known[own] = sequence.prompt_length
            for token in sequence.tokens[known[own] :]:
                marks[own, token] = min(1 + sequence.counts[token], MOST_SEEN)
            known[own] = len(sequence.tokens)
        if marks:
            rows, tokens, values = self._upload(np.array([(*k, v) for k, v in marks.items()])).T
            self._seen[rows, tokens] = values.short()
        return rows_of_seen

    def _send_biases(self, sequences: list[Sequence]) -> None:
        if all(sequence in self._bias_starts for sequence in sequences):
            return
        self._bias_starts, start = {}, 0
        for sequence in sequences:
            if sequence not in self._biases:
                self._biases[sequence] = _Biases.of(sequence.sampling)
            self._bias_starts[sequence] = start
            start += len(self._biases[sequence].tokens)
        self._biased = self._upload(np.concatenate([self._biases[r].tokens for r in sequences]))
        self._amounts = self._upload(np.concatenate([self._biases[r].amounts for r in sequences]))

    def _bias_range(self, row: Row) -> tuple[int, int]:
        if (start := self._bias_starts.get(row.sequence)) is None:
            return 0, 0
        tokens, _, stops = self._biases[row.sequence]
        if row.generated < row.sequence.sampling.min_tokens:
            return start + stops, start + len(tokens)
        return start, start + len(tokens) - stops

    def _upload(self, values: np.ndarray) -> Tensor:
        return upload(torch.from_numpy(values), self._device)


def _is_penalized(sampling: Sampling) -> bool:
    return bool(
        sampling.repetition_penalty != 1 or sampling.presence_penalty or sampling.frequency_penalty
    )


def _is_biased(sampling: Sampling) -> bool:
    return bool(sampling.logit_bias or (sampling.min_tokens and sampling.stop_token_ids))
