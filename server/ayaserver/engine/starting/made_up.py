"""Steps that exist only to be timed. They overwrite the cache, which no request has used yet."""

from collections.abc import Iterable
from itertools import cycle, islice

from ayaserver.contract import Sampling
from ayaserver.engine.scheduling.sequence import Sequence
from ayaserver.engine.scheduling.step import Chunk, Step
from ayaserver.planning.plan import Plan
from ayaserver.sizes import KV_BLOCK_TOKENS, blocks_for


def made_up_step(
    plan: Plan, vocab_size: int, contexts: Iterable[int], prompts: Iterable[int] = ()
) -> Step:
    """A decode for each context's length, and whole prompts. In a small cache, blocks repeat."""
    blocks = cycle(range(1, plan.kv_cache_tokens // KV_BLOCK_TOKENS + 1))
    vocabulary = cycle(range(vocab_size))

    def chunk(length: int, decodes: bool) -> Chunk:
        sequence = Sequence("timing", list(islice(vocabulary, length)), Sampling(max_tokens=1))
        sequence.blocks = list(islice(blocks, blocks_for(length)))
        return Chunk(sequence, length - 1 if decodes else 0, length, samples=decodes)

    return [chunk(n, True) for n in contexts] + [chunk(n, False) for n in sorted(prompts)]
