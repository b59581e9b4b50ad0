"""Starts speculation: captures its graphs, checks them against plain decoding, and times them."""

import statistics
import time
from dataclasses import replace
from functools import cache, partial
from typing import Protocol

import torch

from ayaserver.contract import Output, Sampling
from ayaserver.engine.core import Engine
from ayaserver.engine.execution.forward import Shape, with_sharing
from ayaserver.engine.execution.runner import Runner
from ayaserver.engine.execution.shared_prefixes import shared_prefixes
from ayaserver.engine.scheduling.sequence import Sequence
from ayaserver.engine.speculation.budget import Costs
from ayaserver.engine.speculation.speculator import Speculator
from ayaserver.engine.starting.device_kernels import is_gpu
from ayaserver.engine.starting.trials import Trials
from ayaserver.kernels.checking.compare import MismatchError
from ayaserver.kernels.suite import TREE_NAMES, Kernels
from ayaserver.layers.decoder import on
from ayaserver.logs import event, log
from ayaserver.planning.plan import Plan
from ayaserver.planning.speculation import Limits, limits_of
from ayaserver.sizes import KV_BLOCK_TOKENS

NAME = "speculation"
SEQUENCES, GPU_TOKENS, CPU_TOKENS = (1, 4, 16, 64), (16, 32, 64, 128, 256), (2, 4, 8, 16)
PLAIN_TOKENS = (1, 4, 8, 16, 32, 64)
CHECKED_TOKENS = 10


class NewEngine(Protocol):
    def __call__(self, speculator: Speculator | None, reuse_prefixes: bool = False) -> Engine: ...


def start_speculation(
    setting: str, runner: Runner, plan: Plan, new_engine: NewEngine, trials: Trials
) -> Speculator | None:
    if not (limits := limits_of(setting, plan)):
        if setting != "off":
            log.warning(
                "Going on without speculation: it needs a --max_model_len of at least %d, and a "
                "--max_num_batched_tokens of at least 2.",
                KV_BLOCK_TOKENS,
            )
        return None
    gpus = [each for name, each in runner.decoder.kernels.items() if is_gpu(torch.device(name))]
    if any(not each.has(name) for each in gpus for name in TREE_NAMES):
        log.warning("Going on more slowly without speculation: a kernel of it was left out.")
        return None
    speculator = trials.attempt(NAME, partial(_captured, runner, plan, limits))
    if speculator and gpus:
        speculator = trials.attempt(NAME, partial(_checked, speculator, plan, new_engine, gpus))
    if speculator and setting == "auto":
        speculator.costs = _costs(speculator, plan, new_engine, trials)
        speculator = speculator if speculator.costs else None
    if speculator:
        speculator.limits = limits
    torch.cuda.empty_cache()
    return speculator


def shapes(limits: Limits) -> list[Shape]:
    """Each step that the limits allow fits one of these."""
    return [
        Shape(tokens, sequences)
        for fewer, sequences in zip((0, *SEQUENCES), SEQUENCES, strict=False)
        for smaller, tokens in zip((0, *GPU_TOKENS), GPU_TOKENS, strict=False)
        if fewer < limits.requests
        and fewer + 1 < tokens
        and smaller < min(limits.tokens, min(sequences, limits.requests) * limits.nodes)
    ]


def _captured(runner: Runner, plan: Plan, limits: Limits) -> Speculator:
    speculator = Speculator(runner, plan, limits)
    if recorder := runner.model.recorder:
        with on(runner.decoder.head.device):
            speculator.model.capture(recorder, with_sharing(shapes(limits)))
    return speculator


def _checked(
    speculator: Speculator, plan: Plan, new_engine: NewEngine, gpus: list[Kernels]
) -> Speculator:
    """Each graph must give the text of plain decoding, and nearly its log-probabilities."""
    limits, usual = speculator.limits, speculator.model.find_prefixes
    most = _most_sequences(limits, plan)
    tolerance = max(32 * torch.finfo(getattr(torch, plan.dtype)).eps, 1e-3)
    if any(each.multiplies_in_float8 for each in gpus):  # of two steps, only the longer may
        tolerance = 8 * torch.finfo(torch.float8_e4m3fn).eps
    expected = cache(lambda sharing: _generate(new_engine(None, sharing), plan, most, sharing))
    speculator.model.find_prefixes = partial(shared_prefixes, least_saved=1)
    for shape in with_sharing(shapes(limits)):
        tokens, sharing = min(shape.tokens, limits.tokens), bool(shape.sharing)
        speculator.limits = replace(limits, tokens=tokens, scored_tokens=tokens)
        count = min(shape.sequences, most, tokens // 2)
        found = _generate(new_engine(speculator, reuse_prefixes=sharing), plan, count, sharing)
        for ours, plain in zip(found, expected(sharing), strict=False):
            if ours.keys() != plain.keys():
                raise MismatchError("its text is not that of plain decoding")
            error = statistics.mean(abs(ours[token] - plain[token]) for token in plain)
            if not error <= tolerance:
                raise MismatchError(f"its log-probabilities are off by {error:.2g} on average")
    speculator.limits, speculator.model.find_prefixes = limits, usual
    return speculator


def _generate(
    engine: Engine, plan: Plan, count: int, sharing: bool
) -> list[dict[tuple[int, int], float]]:
    """For each sequence, the log-probability of each place and token. The first crosses a block.

    Chance chooses among three tokens, so that drafts are right on some branches of a tree.
    """
    new, bias = CHECKED_TOKENS, dict.fromkeys((5, 6, 7), 1e6)
    results: list[dict[tuple[int, int], float]] = [{} for _ in range(count)]
    for index in range(count):
        sampling = Sampling(
            max_tokens=new, temperature=1e4, seed=index, logit_bias=bias, logprobs=0, key=" "
        )
        shared = [(0, place) for place in range(KV_BLOCK_TOKENS * sharing)]
        own = [(index, place) for place in range(3 if index else KV_BLOCK_TOKENS - 4)]
        prompt = [5 + (owner + place * place // 2) % 3 for owner, place in shared + own]
        engine.scheduler.add(Sequence(str(index), prompt[: plan.max_model_len - new], sampling))
    while engine.busy:
        for name, output in engine.step():
            if not isinstance(output, Output):
                raise MismatchError(output.message)
            for token, scores in zip(output.token_ids, output.logprobs or (), strict=True):
                results[int(name)][len(results[int(name)]), token] = scores.chosen
    return results


def _costs(
    speculator: Speculator, plan: Plan, new_engine: NewEngine, trials: Trials
) -> Costs | None:
    """Time whole steps, with the host's work."""
    limits, most = speculator.limits, _most_sequences(speculator.limits, plan)
    on_cpu = "cpu" in plan.device_map.values()
    sizes = CPU_TOKENS if on_cpu else GPU_TOKENS
    plain, trees, singles = {}, {}, []
    for tokens in sorted({min(tokens, limits.tokens, most * limits.nodes) for tokens in sizes}):
        if on_cpu:  # its speed drifts, and a plain step from a slow spell makes tokens seem free
            singles.append(trials.attempt(NAME, partial(_seconds, new_engine(None), 1)) or 0)
        speculator.limits = replace(limits, tokens=tokens)
        count = -(-tokens // limits.nodes)
        trees[tokens] = trials.attempt(NAME, partial(_seconds, new_engine(speculator), count)) or 0
    for count in sorted({min(count, most) for count in PLAIN_TOKENS}):
        plain[count] = trials.attempt(NAME, partial(_seconds, new_engine(None), count)) or 0
    plain[1] = min([plain[1], *singles])
    if not all((*plain.values(), *trees.values())):
        return None
    # A busy host only ever adds time, and no step is slower than a larger one.
    trees = {tokens: min(trees[more] for more in trees if more >= tokens) for tokens in trees}
    both = [*plain.items(), *trees.items()]
    plain = {tokens: min(seconds for more, seconds in both if more >= tokens) for tokens in plain}
    event("timed speculation", plain_ms=_milliseconds(plain), with_drafts_ms=_milliseconds(trees))
    return Costs(plain, trees, on_cpu)


def _seconds(engine: Engine, count: int) -> float:
    sampling = Sampling(max_tokens=KV_BLOCK_TOKENS - 1, temperature=1e4, key=" ")
    sequences = [Sequence("timing", [5], sampling) for _ in range(count)]
    for sequence in sequences:
        engine.scheduler.add(sequence)
    seconds = []
    for _ in range(8 if engine.overlap else 3):
        started = time.perf_counter()
        engine.step()
        seconds.append(time.perf_counter() - started)
    for sequence in sequences:
        engine.scheduler.end(sequence)
    while engine.busy:
        engine.step()
    return statistics.median(seconds[3:]) if engine.overlap else min(seconds[1:])


def _most_sequences(limits: Limits, plan: Plan) -> int:
    return max(min(limits.requests, plan.kv_cache_tokens // KV_BLOCK_TOKENS - 1), 1)


def _milliseconds(seconds: dict[int, float]) -> str:
    return " ".join(f"{tokens}:{1e3 * each:.2f}" for tokens, each in seconds.items())
