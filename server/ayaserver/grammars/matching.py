"""One compiled grammar and the sequences that follow it. Only a worker runs this."""

import ctypes
import json
import math
import os
import re
import signal
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from mmap import mmap
from typing import Any

from llguidance import LLExecutor, LLMatcher, LLParserLimits, LLTokenizer

from ayaserver.grammars import lark, wire
from ayaserver.grammars.wire import MaskJob, Move, Source

# An optional property takes 4 items in a row, so llguidance's own limits stop at 500 of them.
_LIMITS = LLParserLimits(max_items_in_row=20_000, step_max_items=2_000_000, verbose_errors=False)
_TRIAL_TOKENS = 8
_THREADS = min(8, len(os.sched_getaffinity(0)))
# Copies of a matcher share one lexer: its cache, but also its lock. So threads need matchers that
# were compiled apart, and a grammar that compiles quickly gets one for each few sequences.
_SEQUENCES_A_LEXER = 8
_QUICK_SECONDS = 0.05
_REGEX_SYNTAX = re.compile(r"\[(.)\]|\(\?:|[()]")  # as in <[|]USER_TOKEN[|]>


class UnenforceableError(Exception):
    pass


class Matching:
    def __init__(self, tokenizer: LLTokenizer, source: Source, shared: mmap) -> None:
        """Compile the grammar and try its first masks, or raise `UnenforceableError`."""
        self._tokenizer, self._eos, self._shared = tokenizer, tokenizer.eos_token, shared
        self._width = 4 * wire.mask_words(tokenizer.vocab_size)
        assert len(shared) >= wire.ROWS * self._width, "llguidance writes there unchecked"
        self._address = ctypes.addressof(ctypes.c_char.from_buffer(shared))
        self._sequences: dict[int, LLMatcher] = {}
        self._lexers: dict[int, int] = {}  # by sequence: which of `_starts` it is a copy of
        self._executor: LLExecutor | None = None
        self.mask_seconds = 0.0
        with _cpu_deadline():
            began, self._grammar = time.process_time(), spell(source, tokenizer)
            self._starts = [self._compile()]
            self._try(self._starts[0])
            self._most_lexers = _THREADS if time.process_time() - began < _QUICK_SECONDS else 1

    def _compile(self) -> LLMatcher:
        return LLMatcher(self._tokenizer, self._grammar, log_level=0, limits=_LIMITS)

    def _try(self, start: LLMatcher) -> None:
        """Follow the lowest allowed token: what fails early is then refused before any output."""
        start.compute_bitmask()
        if start.is_error():
            raise UnenforceableError(_problem(start))
        matcher = start.deep_copy()
        for _ in range(_TRIAL_TOKENS):
            self._write_masks([(matcher, 0)])
            mask = int.from_bytes(self._shared[: self._width], "little")
            if matcher.is_stopped() or not matcher.consume_token((mask & -mask).bit_length() - 1):
                break
        if matcher.is_error() and not matcher.get_error().startswith("NoExtension"):
            raise UnenforceableError(_problem(matcher))

    def do(self, job: MaskJob) -> list[int | str]:
        for sequence in job.closed:
            self._sequences.pop(sequence, None)
            self._lexers.pop(sequence, None)
        results: list[int | str] = []
        row = 0
        for first in range(0, len(job.moves), wire.MASKS_AT_ONCE):
            rows = []
            for move in (moves := job.moves[first : first + wire.MASKS_AT_ONCE]):
                rows.append(row)
                row += 1 + len(move.draft)
            results += self._move(moves, rows)
        return results

    def _move(self, moves: list[Move], rows: list[int]) -> list[int | str]:
        with _cpu_deadline(len(moves)):
            matchers = [self._matcher(move.sequence) for move in moves]
            going = sorted(range(len(moves)), key=lambda i: self._lexers[moves[i].sequence])
            for matcher, move in zip(matchers, moves, strict=True):
                if move.tokens:
                    matcher.consume_tokens(move.tokens)
        counts = [0] * len(moves)
        while going:
            with _cpu_deadline(len(going)):
                self._write_masks([(matchers[i], rows[i] + counts[i]) for i in going])
                written, going = going, []
                for i in written:
                    row, ahead = rows[i] + counts[i], moves[i].draft[counts[i] :]
                    counts[i] += 1
                    if self._allows(row, self._eos):
                        self._allow_ends(row, moves[i].ends)
                    if not ahead or ahead[0] in (self._eos, *moves[i].ends):
                        continue
                    if self._allows(row, ahead[0]) and matchers[i].consume_token(ahead[0]):
                        going.append(i)
        for matcher, count in zip(matchers, counts, strict=True):
            if count > 1:
                matcher.rollback(count - 1)
        return [_problem(m) if m.is_error() else n for m, n in zip(matchers, counts, strict=True)]

    def _matcher(self, sequence: int) -> LLMatcher:
        if sequence not in self._sequences:
            lexer = self._lexers[sequence] = self._choose_lexer()
            self._sequences[sequence] = self._starts[lexer].deep_copy()
        return self._sequences[sequence]

    def _threads(self, matchers: int) -> LLExecutor | None:
        """None where they would gain nothing."""
        if matchers <= 2 or len(self._starts) == 1:
            return None
        self._executor = self._executor or LLExecutor(_THREADS)
        return self._executor

    def _choose_lexer(self) -> int:
        users = Counter(self._lexers.values())
        lexer = min(range(len(self._starts)), key=users.__getitem__)
        if users[lexer] < _SEQUENCES_A_LEXER or len(self._starts) >= self._most_lexers:
            return lexer
        self._starts.append(self._compile())
        return len(self._starts) - 1

    def _write_masks(self, rows: list[tuple[LLMatcher, int]]) -> None:
        """Each matcher's mask, straight into its row of the shared memory."""
        began, used = time.monotonic(), time.process_time()
        if threads := self._threads(len(rows)):
            threads.unsafe_compute_mask_ptr(rows, self._address, self._width, wire.ROWS)
        else:
            for matcher, row in rows:
                matcher.unsafe_compute_mask_ptr(self._address + row * self._width, self._width)
        # The clock also counts other processes' time, and CPU time comes in coarse ticks.
        seconds = min(time.monotonic() - began, time.process_time() - used)
        self.mask_seconds = max(self.mask_seconds, seconds / len(rows))

    def _allows(self, row: int, token: int) -> bool:
        """vLLM pads a draft with -1."""
        return token >= 0 and bool(self._shared[row * self._width + token // 8] >> token % 8 & 1)

    def _allow_ends(self, row: int, ends: tuple[int, ...]) -> None:
        """A sequence's own end tokens stand in for the tokenizer's."""
        start = row * self._width
        self._shared[start + self._eos // 8] ^= 1 << self._eos % 8
        known = [token for token in ends if token < 8 * (self._width - 4 * wire.SPARE_WORDS)]
        # A stop token that is plain text could show in the answer, after its end.
        for token in [t for t in known if self._tokenizer.is_special_token(t)] or known:
            self._shared[start + token // 8] |= 1 << token % 8


@contextmanager
def _cpu_deadline(masks: int = 1) -> Iterator[None]:
    """The signal ends the process, even in the middle of llguidance."""
    signal.setitimer(
        signal.ITIMER_PROF, wire.CPU_SECONDS * math.ceil(masks / wire.MASKS_A_DEADLINE)
    )
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


def spell(source: Source, tokenizer: LLTokenizer) -> str:
    """The grammar as `LLMatcher` takes it."""
    style: Any = lark.JSON_STYLE
    try:
        if source.is_schema:
            grammar = LLMatcher.grammar_from_json_schema(source.text, defaults=style)
        else:
            grammar = LLMatcher.grammar_from_lark(source.text)
    except ValueError as error:
        raise UnenforceableError(str(error)[:300]) from None
    # Text that has no alternative is forced as the tokenizer would write it. If it spells a marker,
    # that is the marker's own token, which the grammar then rejects.
    tokens = tokenizer.tokenize_str(_REGEX_SYNTAX.sub(r"\1", source.text.replace("\\", "")))
    if not any(map(tokenizer.is_special_token, tokens)):
        return grammar
    rules = (
        f"start: {lark.json_value(json.loads(source.text))}" if source.is_schema else source.text
    )
    # Last, so that an error's line numbers are those of the rules.
    return LLMatcher.grammar_from_lark(f'{rules}\n%llguidance {{"no_forcing": true}}')


def _problem(matcher: LLMatcher) -> str:
    first, *rest = matcher.get_error().splitlines()
    if first.startswith("NoExtension"):
        return "Nothing matches it"
    # A regular expression's error takes several lines, and ends with the cause.
    text = " ".join([first[:200], *(line[:100] for line in rest if line.startswith("error:"))][:2])
    return text.encode()[: wire.PROBLEM_BYTES].decode(errors="ignore")
