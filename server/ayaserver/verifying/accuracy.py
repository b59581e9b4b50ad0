"""Holds the log-probabilities that the engine serves to those of the plain path."""

import asyncio
from statistics import fmean
from typing import NamedTuple

from msgspec.structs import replace

from ayaserver.checks import Check
from ayaserver.contract import Output
from ayaserver.verifying.prompts import TEXTS, prompt
from ayaserver.verifying.questions import ExaminedBackend, PlainLogprobs
from ayaserver.verifying.session import Session, tokens_of

# The engine's errors may be this many times those of rounding alone: on average, and the largest.
MEAN_FACTOR, WORST_FACTOR = 3, 8
FLOAT32_ERROR = 2e-5  # between two orders of float32 sums, on average; the largest is ten times it
SHORT_LENGTHS, NEW_TOKENS = (7, 30, 61, 130), 24
LEAST_LONG, MOST_LONG = 200, 2048
BATCHES = (24, 48)  # with a lone request and a full batch, each matmul's size is among these
WAY_OUT = (
    "Do not serve on this node yet. Run `ayaserver doctor`, and verify again with --enforce_eager "
    "and --speculation off to see whether either mends it, or use --backend vllm"
)


class Served(NamedTuple):
    """Some log-probabilities that the engine gave."""

    what: str
    sequence: int
    start: int  # the position that predicts the first of them
    logprobs: list[float]


async def check_accuracy(session: Session, backend: ExaminedBackend) -> Check:
    sequences, served = await _serve(session)
    plain = await backend.ask("plain", sequences, session.settings.kv_cache_dtype)
    return judge(served, plain)


async def _serve(session: Session) -> tuple[list[list[int]], list[Served]]:
    """Each prompt alone, and then copies in batches, which reuse their prefixes and get drafts."""
    room = session.capacity.max_model_len
    new = min(NEW_TOKENS, room // 2)
    # The plain path takes three times a step's memory for each token.
    long = min(max(session.plan.max_num_batched_tokens // 5, LEAST_LONG), MOST_LONG)
    jobs, sequences, served = [], [], []
    for index, (language, length) in enumerate(zip(TEXTS, (*SHORT_LENGTHS, long), strict=True)):
        ids = prompt(session.tokenizer, language, min(length, room - new))
        # Chance chooses, so that the tokens do not favour the engine's errors, and copies agree.
        among = dict.fromkeys(ids[-8:], 1e6)
        sampling = replace(session.at_random(new), seed=index, logit_bias=among, logprobs=0)
        outputs = await session.complete(ids, replace(sampling, prompt_logprobs=0))
        scores = [each.chosen for each in outputs[0].prompt_logprobs or ()]
        served.append(
            Served("short prompts" if length < 64 else f"{language} prompt", index, 0, scores)
        )
        served.append(Served("decoding alone", index, len(ids) - 1, _chosen(outputs)))
        sequences.append(ids + tokens_of(outputs))
        jobs.append((ids, sampling))

    for count in sorted({min(count, session.max_running) for count in (4, *BATCHES, 4096)}):
        indexes = [~number % len(jobs) for number in range(count)]  # the longest first
        copies = []
        for index in indexes:
            ids, sampling = jobs[index]
            prediction = tuple(sequences[index][len(ids) :]) if count < BATCHES[0] else ()
            copies.append(session.complete(ids, replace(sampling, prediction=prediction)))
        for index, outputs in zip(indexes, await asyncio.gather(*copies), strict=True):
            length = len(jobs[index][0])
            pairs = enumerate(zip(tokens_of(outputs), sequences[index][length:], strict=True))
            same = next((place for place, (one, other) in pairs if one != other), new)
            served.append(
                Served(f"decoding {count} at once", index, length - 1, _chosen(outputs)[:same])
            )
    return sequences, served


def _chosen(outputs: list[Output]) -> list[float]:
    return [each.chosen for output in outputs for each in output.logprobs or ()]


def judge(served: list[Served], plain: PlainLogprobs) -> Check:
    errors: dict[str, list[tuple[float, float]]] = {}  # the engine's, and that of rounding alone
    for what, sequence, start, logprobs in served:
        rows = zip(logprobs, *(each[sequence][start:] for each in plain), strict=False)
        found = [(abs(ours - exact), abs(rounded - exact)) for ours, exact, rounded in rows]
        errors.setdefault(what, []).extend(found)
    everything = [pair for pairs in errors.values() for pair in pairs]
    usual = max(fmean(rounding for _, rounding in everything), FLOAT32_ERROR)
    largest = max(*(rounding for _, rounding in everything), 10 * FLOAT32_ERROR)

    faults, ratios = [], []
    for what, pairs in errors.items():
        if not pairs:
            faults.append(f"{what} gave other tokens for the same seed")
            continue
        ours, rounding = zip(*pairs, strict=True)
        mean, allowed = fmean(ours), max(fmean(rounding), usual)
        ratios.append(mean / allowed)
        if not mean <= MEAN_FACTOR * allowed:
            faults.append(f"{what} by {mean:.2g} on average, where rounding explains {allowed:.2g}")
        elif not max(ours) <= WORST_FACTOR * largest:
            faults.append(f"{what} by up to {max(ours):.2g}, where rounding explains {largest:.2g}")
    if faults:
        detail = f"Log-probabilities differ from the plain path's: {'; '.join(faults)}. {WAY_OUT}."
        return Check("accuracy", False, detail)
    return Check(
        "accuracy",
        True,
        f"{len(everything):,} log-probabilities differ from the plain path's by "
        f"{fmean(ours for ours, _ in everything):.2g} on average, and rounding alone explains "
        f"{usual:.2g}. The worst group has {max(ratios):.1f} times its rounding, of {MEAN_FACTOR} "
        "allowed.",
    )
