"""Applies a step's output to its sequences, and says what each has gained."""

import math
import time

from msgspec.structs import replace

from ayaserver.contract import FinishReason, Output
from ayaserver.engine.scheduling.labels import LabelSequence
from ayaserver.engine.scheduling.scheduler import Scheduler
from ayaserver.engine.scheduling.sequence import Sequence
from ayaserver.engine.scheduling.step import Sampled, StepOutput
from ayaserver.errors import NOT_FINITE, GenerationError
from ayaserver.protocol.messages import Failure

Results = list[tuple[str, Output | Failure]]


def apply_output(scheduler: Scheduler, output: StepOutput) -> Results:
    """vLLM's `update_from_output`."""
    scheduler.awaits_drafts = False
    for sequence, logprobs in output.prompt_logprobs:
        sequence.prompt_logprobs += logprobs
    for sequence, scores in output.label_logprobs:
        sequence.scores |= scores
    results: Results = []
    for sequence, sampled in output.sampled.items():
        results += [(sequence.id, result) for result in _take(scheduler, sequence, sampled)]
    for sequence in dict(output.label_logprobs):
        results += [(sequence.id, result) for result in _finish_labels(scheduler, sequence)]
    return results


def _take(
    scheduler: Scheduler, sequence: Sequence, sampled: list[Sampled]
) -> list[Output | Failure]:
    """Give a sequence its step's tokens, up to one that ends it."""
    sequence.awaits_token, sequence.unread_drafts = False, 0
    if sequence.ended:
        return []
    taken, reason, failure, is_first = 0, None, None, sequence.generated == 0
    try:
        while taken < len(sampled) and not reason:
            reason = _append(sequence, sampled[taken].token)
            taken += 1
    except GenerationError as error:
        if not scheduler.retry(sequence):
            failure = Failure(str(error))
    if (accepted := taken - 1) > 0:
        scheduler.counts.accepted_tokens += accepted
        if sequence.blocks and not failure:  # the step has computed those tokens too
            sequence.computed += accepted
            last = len(sequence.tokens) - 1
            scheduler.kv.remember(sequence, last - accepted, last)
    if failure or reason:
        scheduler.end(sequence)
    output = _output(sequence, sampled[:taken], is_first, reason) if taken else None
    return [result for result in (output, failure) if result]


def _append(sequence: Sequence, token: int) -> FinishReason | None:
    scores = () if sequence.generated else sequence.prompt_logprobs
    if token < 0 or not all(math.isfinite(entry.chosen) for entry in scores):
        raise GenerationError(NOT_FINITE)
    return sequence.append(token) if sequence.sampling.max_tokens else "length"


def _finish_labels(scheduler: Scheduler, sequence: LabelSequence) -> list[Output | Failure]:
    totals = sequence.totals
    if sequence.ended or totals is None:
        return []
    finite = all(map(math.isfinite, totals))
    if not finite and scheduler.retry(sequence):
        return []
    scheduler.end(sequence)
    output = replace(_output(sequence, [], True, "stop"), label_logprobs=totals)
    return [output if finite else Failure(NOT_FINITE)]


def _output(
    sequence: Sequence, sampled: list[Sampled], is_first: bool, reason: FinishReason | None
) -> Output:
    sampling = sequence.sampling
    sampled = sampled[: sampling.max_tokens]
    logprobs = [each.logprobs for each in sampled if each.logprobs]
    scored = is_first and sampling.prompt_logprobs is not None
    return Output(
        token_ids=[each.token for each in sampled],
        logprobs=None if sampling.logprobs is None else logprobs,
        prompt_logprobs=sequence.prompt_logprobs if scored else None,
        cached_tokens=sequence.cached_tokens or 0,
        finish_reason=reason,
        prefill_seconds=time.monotonic() - sequence.started if is_first else 0.0,
    )
