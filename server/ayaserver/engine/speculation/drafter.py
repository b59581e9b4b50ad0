"""What the device needs to guess without the host: texts, recycled predictions and trees."""

import hashlib
import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ayaserver.engine.execution.sampler import Chosen, download
from ayaserver.engine.execution.seats import Seats
from ayaserver.engine.scheduling.request import Request
from ayaserver.engine.speculation.budget import Path
from ayaserver.kernels.batch import upload
from ayaserver.kernels.trees import FIELDS, LONGEST_MATCH, NODES, SUCCESSORS, Guesses, peaks_of
from ayaserver.layers.decoder import Decoder, on
from ayaserver.sizes import RECYCLED_CONTEXTS, text_tokens


class Checked(NamedTuple):
    """One request's rows in a step that has been sampled."""

    request: Request
    first_row: int
    nodes: int = 1  # a bit for each node of its tree whose row counts


@dataclass
class Drafted:
    """A step's accepted nodes and the next trees, on their way to the host."""

    checked: Sequence[Checked]
    seats: list[int]
    size: int
    accepted: Tensor
    trees: Tensor

    def read(self) -> list[tuple[Request, list[int], list[Path]]]:
        """For each request, its accepted rows and its next tree."""
        results = []
        tokens, parents = self.trees.numpy()[:, self.seats, : self.size].tolist()
        for index, bits in enumerate(self.accepted.tolist()):
            paths: list[Path] = [()]
            for token, parent in zip(tokens[index][1:], parents[index][1:], strict=True):
                paths.append((*paths[parent], token))
            request, first_row, nodes = self.checked[index]
            rows = [first_row + node for node in range(nodes.bit_length()) if bits >> node & 1]
            results.append((request, rows, paths))
        return results


class Drafter:
    def __init__(self, decoder: Decoder, seats: int, max_model_len: int) -> None:
        self._decoder, self._device = decoder, decoder.head.device
        self.seats = Seats(seats)
        self._room = text_tokens(max_model_len) - max_model_len  # for a prediction
        self._secret = secrets.token_bytes(16)
        self._starts, self._salts = [0] * seats, [0] * seats
        with self._device:
            self.guesses = Guesses(
                texts=torch.zeros(seats, text_tokens(max_model_len), dtype=torch.int32),
                recycled=torch.zeros(RECYCLED_CONTEXTS, SUCCESSORS, dtype=torch.int64),
                trees=torch.zeros(FIELDS, seats + 1, NODES, dtype=torch.int32),
            )

    def draft(
        self, checked: Sequence[Checked], choice: Chosen, slots: Tensor | None, size: int
    ) -> Drafted:
        """Learn from a step, keep the guesses that it confirms, and grow trees of `size` nodes."""
        seats = self._send_texts([each.request for each in checked])
        table = [
            (seat, row, nodes, self._starts[seat], len(request.tokens), self._salts[seat])
            for seat, (request, row, nodes) in zip(seats, checked, strict=True)
        ]
        sequences = upload(torch.from_numpy(np.array(table, np.int64)), self._device)
        kernels = self._decoder.kernels[str(self._device)]
        widest = max(each.nodes for each in checked).bit_length()
        kernels.recycle(self.guesses, sequences, *peaks_of(choice.logits), widest)
        accepted = kernels.accept(self.guesses, sequences, choice.checked)
        if slots is not None:
            for device, cache in self._decoder.caches.items():
                with on(device):
                    moved = (each.to(device) for each in (slots, sequences, accepted))
                    self._decoder.kernels[str(device)].move(cache, *moved)
        kernels.draft(self.guesses, sequences, size)
        return Drafted(checked, seats, size, download(accepted), download(self.guesses.trees[:2]))

    def _send_texts(self, requests: Sequence[Request]) -> list[int]:
        """Give the device the tokens that came while it was not drafting, and return the seats."""
        seats, known, texts = self.seats.assign(requests), self.seats.known, self.guesses.texts
        places: list[int] = []
        tokens: list[int] = []
        for request, seat in zip(requests, seats, strict=True):
            if not known[seat]:
                self._seat(request, seat)
            start = seat * texts.shape[1] + self._starts[seat]
            places += range(start + known[seat], start + len(request.tokens))
            tokens += request.tokens[known[seat] :]
            known[seat] = len(request.tokens)
        if tokens:
            where, what = upload(
                torch.from_numpy(np.array([places, tokens], np.int32)), self._device
            )
            texts.view(-1)[where] = what
        return seats

    def _seat(self, request: Request, seat: int) -> None:
        sampling, before = request.sampling, [-1]
        if sampling.prediction:  # it follows the prompt's end, as the answer will
            ending = request.tokens[: request.prompt_length][-LONGEST_MATCH:]
            before = [*ending, *sampling.prediction][: self._room - 2] + before
        text = torch.from_numpy(np.array(before + request.tokens, np.int32))
        self.guesses.texts[seat, : len(text)] = upload(text, self._device)
        self._starts[seat], self.seats.known[seat] = len(before), len(request.tokens)
        # Requests find only what was recycled under their own salt.
        owner = ascii((sampling.key, sampling.cache_salt)).encode()
        digest = hashlib.blake2b(owner, key=self._secret, digest_size=7).digest()
        self._salts[seat] = int.from_bytes(digest)
