"""The scheduler and its blocks, against a cache that stores each slot's whole prefix."""

from hypothesis import given, settings
from hypothesis import strategies as st

from ayaserver.contract import Sampling
from ayaserver.engine.scheduling.blocks import SPARE_BLOCK, BlockPool
from ayaserver.engine.scheduling.kv_manager import KvManager
from ayaserver.engine.scheduling.results import apply_output
from ayaserver.engine.scheduling.scheduler import Scheduler
from ayaserver.engine.scheduling.sequence import Sequence
from ayaserver.engine.scheduling.step import Sampled, StepOutput
from ayaserver.engine.scheduling.token_budget import TokenBudget
from ayaserver.policy import Policy

BLOCK = 4

arrivals = st.lists(
    st.tuples(
        st.lists(st.integers(0, 1), min_size=1, max_size=14),  # few values, so prefixes are shared
        st.builds(
            Sampling,
            max_tokens=st.integers(1, 10),
            priority=st.integers(0, 2),
            key=st.sampled_from("ab"),
            group=st.sampled_from(["", "x", "y"]),
        ),
        st.integers(0, 8),  # the step of arrival
        st.none() | st.integers(0, 12),  # steps until the client leaves
    ),
    min_size=1,
    max_size=10,
)


def next_token(prefix):
    return (sum(prefix) + len(prefix) // 3) % 2


@settings(max_examples=400)
@given(arrivals, st.integers(6, 12), st.integers(1, 5), st.integers(1, 20), st.booleans())
def test_every_row_reads_its_own_prefix(arrivals, blocks, max_running, budget, reuse):
    tokens = TokenBudget(budget, {budget // 2 + 2: 1.0} if budget > 12 else {})
    scheduler = Scheduler(KvManager(blocks, BLOCK, reuse), max_running, tokens, 24)
    requests = [Sequence("", prompt, sampling) for prompt, sampling, _, _ in arrivals]
    scheduler.policy = Policy(clock=lambda: 2.0 * now)  # so that some get a turn
    scheduler.logits_budget = None if budget % 2 else 1
    cache, in_flight = {}, {}
    for now in range(2000):
        for request, (_, _, arrival, patience) in zip(requests, arrivals, strict=True):
            if now == arrival:
                request.arrived = 2.0 * now
                scheduler.add(request)
            if patience is not None and now == arrival + patience:
                scheduler.end(request)

        chunks = scheduler.schedule({})
        assert sum(chunk.num_tokens for chunk in chunks) <= budget
        assert len({chunk.sequence for chunk in chunks}) == len(chunks)
        assert len(scheduler.running) <= max_running
        held = {block for request in scheduler.running for block in request.blocks}
        assert SPARE_BLOCK not in held
        assert len(held) + scheduler.kv.pool.free == blocks

        def slot(request, position):
            return request.blocks[position // BLOCK], position % BLOCK

        known = {c.sequence: c.sequence.tokens + in_flight.get(c.sequence, []) for c in chunks}
        for request, start, end, *_ in chunks:
            assert start < end
            cache |= {slot(request, n): known[request][: n + 1] for n in range(start, end)}
        for request, _, end, *_ in chunks:
            assert all(cache[slot(request, n)] == known[request][: n + 1] for n in range(end))

        # As on a GPU, a step's tokens are read only after the next step has been scheduled.
        read = {request: [Sampled(token, None)] for request, (token,) in in_flight.items()}
        apply_output(scheduler, StepOutput(read))
        sampled = [chunk.sequence for chunk in chunks if chunk.samples and not chunk.sequence.ended]
        in_flight = {request: [next_token(known[request])] for request in sampled}
        scheduler.launched(chunks, late=())
        if all(request.ended for request in requests):
            break

    assert scheduler.kv.pool.free == blocks
    assert not scheduler.running and not scheduler.waiting
    for request, (_, sampling, _, patience) in zip(requests, arrivals, strict=True):
        assert request.ended
        assert patience is not None or request.generated == sampling.max_tokens


def test_empty_blocks_are_used_before_cached_ones_and_a_prefix_loses_its_end_first():
    pool = BlockPool(3)
    first, second, partial = pool.take(3)
    pool.remember(first, b"a")
    pool.remember(second, b"ab")
    pool.release([first, second, partial])
    assert pool.take(1) == [partial]
    assert pool.find([b"a", b"ab"]) == [first, second]
    assert pool.take(1) == [second]
    assert pool.find([b"a", b"ab"]) == [first]
    assert pool.take(1, shared=[first]) is None
    assert pool.free == 1
