"""The last of the start: graphs, each checked as it is captured, and a short generation."""

import time
from collections.abc import Callable, Iterator
from functools import partial

import torch

from ayaserver.contract import Sampling
from ayaserver.engine.core import Engine
from ayaserver.engine.execution.forward import Forward, Forwarded, Shape, with_sharing
from ayaserver.engine.execution.piecewise import PiecewiseGraphs
from ayaserver.engine.execution.recorder import Recorder
from ayaserver.engine.execution.runner import Runner
from ayaserver.engine.execution.shared_prefixes import shared_prefixes
from ayaserver.engine.scheduling.sequence import Sequence
from ayaserver.engine.scheduling.step import Chunk, Step
from ayaserver.engine.starting.device_kernels import DeviceKernels
from ayaserver.engine.starting.made_up import made_up_step
from ayaserver.engine.starting.trials import Trials
from ayaserver.errors import StartupError
from ayaserver.kernels.checking.compare import require_close
from ayaserver.kernels.suite import TOKEN_BUCKETS
from ayaserver.models.weights import layer_weights
from ayaserver.planning.plan import Plan
from ayaserver.protocol.messages import Failure
from ayaserver.sizes import KV_BLOCK_TOKENS, SPARE_KV_BLOCKS, graph_sizes, piecewise_sizes

# The graphs' check has contexts of up to this many tokens, in this many of the cache's blocks.
CHECKED_TOKENS, CHECKED_BLOCKS = 200, 5
TIMINGS, TIMED_REPLAYS = 3, 4
BUSY_CONTEXT = 2048  # tokens of each sequence, in a busy server's step
TWO_STREAMS = "on two streams"


def capture_graphs(runner: Runner, plan: Plan, trials: Trials, kernels: DeviceKernels) -> None:
    """Give the runner its graphs, on two streams where that is faster on this card."""
    timed = partial(_seconds, runner, plan)
    one = trials.attempt("graphs", partial(timed, False))
    if one is None:
        return
    parallel = runner.decoder.model.parallel_block
    two = trials.attempt("graphs", partial(timed, True), variant=TWO_STREAMS) if parallel else None
    capture = partial(_checked_graphs, runner, plan, graph_sizes(plan.max_num_seqs))
    graphs = None
    if two is not None and two < one:
        for steps in _short_steps(runner, plan):
            kernels.refine_matmuls(runner.decoder, len(steps[0]), _capturing(runner, steps))
        graphs = trials.attempt("graphs", partial(capture, True), variant=TWO_STREAMS)
    runner.model = graphs or trials.attempt("graphs", partial(capture, False)) or runner.model
    sizes = piecewise_sizes(layer_weights(runner.decoder.model), plan.max_num_batched_tokens)
    if sizes and (recorder := runner.model.recorder):
        capture_pieces = partial(_checked_pieces, runner, plan, recorder, sizes)
        runner.model.piecewise = trials.attempt("graphs", capture_pieces, variant="for prefills")
    torch.cuda.empty_cache()


def check_generation(engine: Engine, plan: Plan) -> None:
    """Generate a few tokens. On a GPU, also take the longest step that the plan allows."""
    on_gpus = all(device.name != "cpu" for device in plan.devices)
    longest = min(plan.max_num_batched_tokens if on_gpus else 4, plan.max_model_len)
    for sampling, length in (
        (Sampling(max_tokens=2, top_k=50, top_p=0.9, logprobs=1, prompt_logprobs=1), 3),
        (Sampling(max_tokens=1, temperature=0), longest),
    ):
        length = max(min(length, plan.max_model_len - sampling.max_tokens), 1)
        engine.scheduler.add(Sequence("self-check", _tokens(engine.runner, length), sampling))
        while engine.busy:
            for _, result in engine.step():
                if isinstance(result, Failure):
                    raise StartupError(
                        f"The weights loaded, but a test run failed. {result.message}"
                    )


def _seconds(runner: Runner, plan: Plan, two_streams: bool) -> float:
    """By the host's clock, unlike a kernel's timing: a graph that forks may cost more to launch."""
    graphs, step = _checked_graphs(runner, plan, [1], two_streams), _step(runner, plan, 1)

    def timed() -> float:
        started = time.perf_counter()
        for _ in range(TIMED_REPLAYS):
            graphs.replay(step)
        torch.cuda.synchronize()
        return time.perf_counter() - started

    return min(timed() for _ in range(TIMINGS))  # or one pause would decide for the server's life


def _short_steps(runner: Runner, plan: Plan) -> Iterator[list[Step]]:
    """What to time each of the two smallest matmuls in. In the second, attention counts too."""
    sizes, (few, more) = graph_sizes(plan.max_num_seqs), TOKEN_BUCKETS[:2]
    most = max(size for size in sizes if size <= few)
    yield [_step(runner, plan, tokens) for tokens in (most, 1)]
    if more in sizes and plan.kv_cache_tokens >= more * BUSY_CONTEXT:
        contexts = [min(BUSY_CONTEXT, plan.max_model_len)] * more
        yield [made_up_step(plan, runner.decoder.model.vocab_size, contexts)]


def _capturing(runner: Runner, steps: list[Step]) -> Callable[[], Callable[[], object]]:
    """Each call captures anew, and returns a replay of the steps."""
    graphs, recorder = Forward(runner.decoder, runner.inputs), Recorder(two_streams=True)

    def capture() -> Callable[[], object]:
        graphs.capture(recorder, dict.fromkeys(map(Shape.of, steps)))
        return lambda: [graphs.replay(step) for step in steps]

    return capture


def _checked_graphs(runner: Runner, plan: Plan, sizes: list[int], two_streams: bool) -> Forward:
    graphs = Forward(runner.decoder, runner.inputs)
    shapes, usual = with_sharing([Shape(size, size) for size in sizes]), graphs.find_prefixes
    graphs.capture(Recorder(two_streams), shapes)
    for tokens, _, sharing in shapes:
        graphs.find_prefixes = partial(shared_prefixes, least_saved=1) if sharing else lambda _: []
        step = _step(runner, plan, tokens // 2) * 2 if sharing else _step(runner, plan, tokens)
        _check_replay(runner, plan, graphs.replay, graphs.launch, step)
    graphs.find_prefixes = usual
    return graphs


def _checked_pieces(
    runner: Runner, plan: Plan, recorder: Recorder, sizes: range
) -> PiecewiseGraphs:
    """Compare each with plain launches of the same kernels, on a step of its own size."""
    decoder, graphs = runner.decoder, Forward(runner.decoder, runner.inputs)
    pieces = graphs.piecewise = PiecewiseGraphs(decoder, recorder, sizes)
    for size in sizes:
        _check_replay(runner, plan, graphs.launch, runner.model.launch, _step(runner, plan, size))
    return pieces


def _check_replay(
    runner: Runner,
    plan: Plan,
    replay: Callable[[Step], Forwarded | None],
    launch: Callable[[Step], Forwarded],
    step: Step,
) -> None:
    """Compare a graph with a plain launch of the same kernels on the same tokens."""
    decoder = runner.decoder
    for pool in decoder.kv_pools.values():
        pool.fill_with_noise(_blocks(plan))
    # The graph goes first, or it could read keys that it failed to store.
    replayed = replay(step)
    assert replayed is not None
    plain = launch(step).hidden
    if plain.isfinite().all():  # else the weights are at fault, as the next check will say
        require_close([replayed.hidden], [plain], decoder.dtype)


def _step(runner: Runner, plan: Plan, tokens: int) -> Step:
    """Decodes with long and short contexts, the longest first, each with its own order of blocks.

    A table may name a block twice, so even the smallest cache will do. They may read each other's
    keys, since all store before any reads. But those that store in one slot must be the same.
    """
    longest, blocks = min(CHECKED_TOKENS, plan.max_model_len), _blocks(plan)
    by_slot: dict[tuple[int, int], Chunk] = {}
    chunks, adapters = [], (*runner.decoder.lora_pool.names, "")
    for number, token in enumerate(_tokens(runner, tokens)):
        position = (-1 - 61 * number) % longest
        earlier, offset = divmod(position, KV_BLOCK_TOKENS)
        sampling = Sampling(max_tokens=1, adapter=adapters[number % len(adapters)])
        sequence = Sequence("self-check", [token] * (position + 1), sampling)
        sequence.blocks = [(number + 1 - index) % blocks for index in range(earlier + 1)]
        chunk = Chunk(sequence, position, position + 1, samples=False)
        chunks.append(by_slot.setdefault((sequence.blocks[-1], offset), chunk))
    return chunks


def _blocks(plan: Plan) -> int:
    return min(CHECKED_BLOCKS, plan.kv_cache_tokens // KV_BLOCK_TOKENS + SPARE_KV_BLOCKS)


def _tokens(runner: Runner, count: int) -> list[int]:
    return [(100 + 7 * index) % runner.decoder.model.vocab_size for index in range(count)]
