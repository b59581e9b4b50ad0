"""Times steps of several sizes, to learn how short they can be on this card."""

import time
from functools import partial

from ayaserver.engine.execution.runner import Runner
from ayaserver.engine.scheduling.step import Step
from ayaserver.engine.scheduling.token_budget import TokenBudget
from ayaserver.engine.starting.made_up import made_up_step
from ayaserver.engine.starting.trials import Trials
from ayaserver.logs import event
from ayaserver.planning.plan import Plan

SIZES = (256, 512, 1024, 2048)
# In speed from one size to the next, for a still larger one to be timed. It is above the budget's
# WORTH_DOUBLING, or noise could carry a packed model past its plateau, to far longer pauses.
LEAST_GAIN = 1.07
QUICK_SECONDS = 0.04  # a pause of the host can spoil the timing of shorter steps, so those go on
DECODES, PROMPT_TOKENS = 8, 512
STEPS_IN_A_ROW, TIMINGS, ENOUGH_SECONDS = 3, 3, 0.3


def timed_budget(runner: Runner, plan: Plan, trials: Trials) -> TokenBudget:
    seconds = trials.attempt("short steps", partial(_time_sizes, runner, plan))
    budget = TokenBudget(plan.max_num_batched_tokens, seconds or {})
    event(
        "timed steps",
        ms=" ".join(f"{tokens}:{1e3 * each:.1f}" for tokens, each in budget.seconds.items()),
        tokens_beside_streams=budget.short,
        tokens_otherwise=budget.most,
    )
    return budget


def _time_sizes(runner: Runner, plan: Plan) -> dict[int, float]:
    seconds: dict[int, float] = {}
    for tokens in SIZES:
        if tokens > plan.max_num_batched_tokens:
            break
        seconds[tokens] = _seconds(runner, _step(runner, plan, tokens))
        half = seconds.get(tokens // 2, 0)
        if half > QUICK_SECONDS and 2 * half / seconds[tokens] < LEAST_GAIN:
            break
    return seconds


def _seconds(runner: Runner, step: Step) -> float:
    """By the host's clock, since a short step may take longer to launch than to compute."""
    _run(runner, step, 1)  # this may compile kernels
    timings: list[float] = []
    while len(timings) < TIMINGS and sum(timings) < ENOUGH_SECONDS:
        started = time.perf_counter()
        _run(runner, step, STEPS_IN_A_ROW)
        timings.append(time.perf_counter() - started)
    return min(timings) / STEPS_IN_A_ROW


def _run(runner: Runner, step: Step, times: int) -> None:
    """As in the engine, each step is launched before the last is read."""
    launched = runner.sample(step, runner.forward(step))
    for _ in range(times - 1):
        hidden = runner.forward(step)
        runner.read(launched)
        launched = runner.sample(step, hidden)
    runner.read(launched)


def _step(runner: Runner, plan: Plan, tokens: int) -> Step:
    """A few decodes, and short prompts."""
    longest, decodes = min(PROMPT_TOKENS, plan.max_model_len), min(DECODES, plan.max_num_seqs)
    prompts = [min(longest, tokens - start) for start in range(decodes, tokens, longest)]
    return made_up_step(plan, runner.decoder.model.vocab_size, [longest] * decodes, prompts)
