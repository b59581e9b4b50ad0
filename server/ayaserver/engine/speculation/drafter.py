"""What the device needs to draft without the host: texts, recycled predictions and trees."""

import hashlib
import secrets
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ayaserver.engine.execution.request_slots import RequestSlots
from ayaserver.engine.execution.sampler import Chosen, download
from ayaserver.engine.scheduling.sequence import Sequence
from ayaserver.engine.speculation.budget import Path
from ayaserver.kernels.batch import members, upload
from ayaserver.kernels.speculation.trees import (
    FIELDS,
    LONGEST_MATCH,
    NODES,
    SUCCESSORS,
    DraftState,
    peaks_of,
)
from ayaserver.layers.decoder import Decoder, on
from ayaserver.sizes import RECYCLED_CONTEXTS, text_tokens


class Verified(NamedTuple):
    """One sequence's rows of logits, in a step that has been sampled."""

    sequence: Sequence
    first_row: int
    nodes: int = 1  # a bit for each node of its tree that counts


class Tree(NamedTuple):
    paths: list[Path]  # to each node
    follows: int  # this many of its sequence's tokens


@dataclass
class Drafted:
    """A step's accepted nodes and the next trees, on their way to the host."""

    verified: list[Verified]
    request_slots: list[int]
    size: int
    accepted: Tensor
    trees: Tensor

    def read(self) -> tuple[dict[Sequence, list[int]], dict[Sequence, Tree]]:
        """Each sequence's accepted rows, and its next tree."""
        rows, trees = {}, {}
        tokens, parents = self.trees.numpy()[:, self.request_slots, : self.size].tolist()
        for index, line in enumerate(self.accepted.tolist()):
            paths: list[Path] = [()]
            for token, parent in zip(tokens[index][1:], parents[index][1:], strict=True):
                paths.append((*paths[parent], token))
            sequence, first_row, _ = self.verified[index]
            rows[sequence] = [first_row + node for node in members(line)]
            trees[sequence] = Tree(paths, len(sequence.tokens) + len(rows[sequence]))
        return rows, trees


class Drafter:
    def __init__(self, decoder: Decoder, max_running: int, max_model_len: int) -> None:
        self._decoder, self._device = decoder, decoder.head.device
        self.request_slots = RequestSlots(max_running)
        self._room = text_tokens(max_model_len) - max_model_len  # for a prediction
        self._secret = secrets.token_bytes(16)
        self._starts, self._salts = [0] * max_running, [0] * max_running
        with self._device:
            self.state = DraftState(
                texts=torch.zeros(max_running, text_tokens(max_model_len), dtype=torch.int32),
                recycled=torch.zeros(RECYCLED_CONTEXTS, SUCCESSORS, dtype=torch.int64),
                trees=torch.zeros(FIELDS, max_running + 1, NODES, dtype=torch.int32),
            )

    def draft(
        self, verified: list[Verified], choice: Chosen, slot_mapping: Tensor | None, size: int
    ) -> Drafted:
        """Learn from a step, keep the draft tokens that it accepts, and grow trees of `size`."""
        request_slots = self._send_texts([each.sequence for each in verified])
        table = [
            (own, row, nodes, self._starts[own], len(sequence.tokens), self._salts[own])
            for own, (sequence, row, nodes) in zip(request_slots, verified, strict=True)
        ]
        sequences = upload(torch.from_numpy(np.array(table, np.int64)), self._device)
        kernels = self._decoder.kernels[str(self._device)]
        widest = max(each.nodes for each in verified).bit_length()
        kernels.recycle(self.state, sequences, *peaks_of(choice.logits), widest)
        accepted = kernels.accept(self.state, sequences, choice.checked)
        if slot_mapping is not None:
            for pool in self._decoder.kv_pools.values():
                with on(pool.device):
                    pool.move_accepted(slot_mapping, sequences, accepted)
        kernels.draft(self.state, sequences, size)
        trees = download(self.state.trees[:2])
        return Drafted(verified, request_slots, size, download(accepted), trees)

    def note_tokens(self, sequence: Sequence) -> None:
        """The device has itself added to its text what the sequence gained since `draft`."""
        self.request_slots.known[self.request_slots.taken[sequence]] = len(sequence.tokens)

    def _send_texts(self, sequences: list[Sequence]) -> list[int]:
        """Give the device the tokens that came while it was not drafting. Return request slots."""
        request_slots = self.request_slots.assign(sequences)
        known, texts = self.request_slots.known, self.state.texts
        places: list[int] = []
        tokens: list[int] = []
        for sequence, own in zip(sequences, request_slots, strict=True):
            if not known[own]:
                self._begin(sequence, own)
            start = own * texts.shape[1] + self._starts[own]
            places += range(start + known[own], start + len(sequence.tokens))
            tokens += sequence.tokens[known[own] :]
            known[own] = len(sequence.tokens)
        if tokens:
            new = torch.from_numpy(np.array([places, tokens], np.int32))
            where, what = upload(new, self._device)
            texts.view(-1)[where] = what
        return request_slots

    def _begin(self, sequence: Sequence, request_slot: int) -> None:
        sampling, before = sequence.sampling, [-1]
        if sampling.prediction:  # it follows the prompt's end, as the answer will
            ending = sequence.tokens[: sequence.prompt_length][-LONGEST_MATCH:]
            before = [*ending, *sampling.prediction][: self._room - 2] + before
        text = torch.from_numpy(np.array(before + sequence.tokens, np.int32))
        self.state.texts[request_slot, : len(text)] = upload(text, self._device)
        self._starts[request_slot] = len(before)
        self.note_tokens(sequence)
        # Sequences find only what was recycled under their own salt.
        owner = ascii((sampling.key, sampling.cache_salt)).encode()
        digest = hashlib.blake2b(owner, key=self._secret, digest_size=7).digest()
        self._salts[request_slot] = int.from_bytes(digest)
