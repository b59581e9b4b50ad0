"""Scores labels through vLLM, which has no request that branches.

Its `prompt_logprobs` cannot read the prefix cache, and its `logprob_token_ids` replaces the
log-probabilities of other requests in the batch. So each token of a label is a request that reads
the cache and is made to choose that token. Log-probabilities come before the bias that makes it.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterator

from msgspec.structs import replace

from ayaserver.contract import MAX_LOGPROBS, Output, Sampling
from ayaserver.tasks import cancelling

CERTAIN = 1e6  # a bias that no logit outweighs
_AT_ONCE = 64

Edge = tuple[int, int]  # a node, and a token that follows it
Run = Callable[[list[int], Sampling], Awaitable[Output]]


async def score_labels(run: Run, prompt: list[int], sampling: Sampling, cached: bool) -> Output:
    """`cached` says whether vLLM keeps prefixes. If not, each label costs the whole prompt."""
    labels, plain = sampling.labels, replace(sampling, labels=(), max_tokens=1, temperature=0)
    # Labels that start alike share nodes. A node is a number; the prompt is node 0.
    nodes: dict[Edge, int] = {}
    paths = {label: list(_path(label, nodes)) for label in labels}
    scores: dict[Edge, float] = {}

    async def choose(label: tuple[int, ...], place: int, whole: bool = False) -> Output:
        forced = replace(plain, logit_bias={label[place]: CERTAIN}, logprobs=MAX_LOGPROBS)
        forced = replace(forced, prompt_logprobs=0 if whole else None)
        output = await run([*prompt, *label[:place]], forced)
        [entry] = output.logprobs or []
        path, earlier = paths[label], (output.prompt_logprobs or [])[len(prompt) - 1 :]
        scores.update({(path[place][0], token): score for token, score in entry.top})
        scores.update(zip(path, (each.chosen for each in earlier), strict=False))
        scores[path[place]] = entry.chosen
        return output

    # The first is alone, so that the others find the prompt in the cache.
    first = await choose(labels[0], 0)
    started = time.monotonic() - first.prefill_seconds
    asked: set[Edge] = set()
    steps = (
        (label, place)
        for label in labels
        for place in (range(len(label)) if cached else (len(label) - 1,))
    )

    async def work() -> None:
        for label, place in steps:
            whole, wanted = place > 0 and not cached, paths[label][place]
            if whole or (wanted not in scores and wanted not in asked):
                asked.add(wanted)
                await choose(label, place, whole)

    workers = [asyncio.create_task(work()) for _ in range(_AT_ONCE)]
    async with cancelling(*workers):
        await asyncio.gather(*workers)
    totals = [sum(scores[edge] for edge in paths[label]) for label in labels]
    return Output(
        token_ids=[],
        cached_tokens=first.cached_tokens,
        finish_reason="stop",
        label_logprobs=totals,
        prefill_seconds=time.monotonic() - started,
    )


def _path(label: tuple[int, ...], nodes: dict[Edge, int]) -> Iterator[Edge]:
    node = 0
    for token in label:
        yield node, token
        node = nodes.setdefault((node, token), len(nodes) + 1)
