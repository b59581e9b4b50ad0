"""The torch engine in the test's own process: on the GPU if there is one."""

from contextlib import nullcontext

import pytest
import torch

from ayaserver.checkpoint.checkpoint import open_checkpoint
from ayaserver.engine.scheduling.labels import new_sequence
from ayaserver.engine.starting.start import start_engine
from ayaserver.protocol.messages import Failure, Start
from ayaserver.settings import Settings
from tests.support.simulated_gpu import simulation

DEVICE = "cuda:0" if torch.cuda.is_available() else "cpu"
needs_gpu = pytest.mark.skipif(DEVICE == "cpu", reason="needs a GPU")
needs_interpreter = pytest.mark.skipif(DEVICE != "cpu", reason="needs Triton's interpreter")


def engine_start(folder, disabled=(), **options):
    defaults = {"dtype": "float32", "kv_cache_tokens": 2048, "max_num_seqs": 16}
    defaults["speculation"] = "off"
    settings = Settings(model_dir=str(folder), **(defaults | options))
    return Start(settings, open_checkpoint(settings), frozenset(disabled))


def make_engine(folder, disabled=(), simulated_gpu=False, **options):
    """With `simulated_gpu`, a machine without a card takes the GPU's path too: see `simulation`."""
    start = engine_start(folder, disabled, **options)
    with simulation() if simulated_gpu and DEVICE == "cpu" else nullcontext():
        return start_engine(start, lambda accelerator: None)[0]


class Result:
    def __init__(self, prompt):
        self.prompt, self.tokens, self.logprobs, self.prompt_logprobs = prompt, [], [], []
        self.finish_reason = self.failure = self.cached_tokens = self.label_logprobs = None

    def add(self, output):
        if isinstance(output, Failure):
            self.failure = output.message
            return
        self.tokens += output.token_ids
        self.logprobs += output.logprobs or []
        self.prompt_logprobs += output.prompt_logprobs or []
        self.label_logprobs = output.label_logprobs
        self.finish_reason, self.cached_tokens = output.finish_reason, output.cached_tokens


def generate(engine, *jobs, steps_apart=0):
    """Run (prompt, sampling) pairs together, each arriving some steps after the one before."""
    results = [Result(prompt) for prompt, _ in jobs]

    def step():
        for index, output in engine.step():
            results[int(index)].add(output)

    for index, (prompt, sampling) in enumerate(jobs):
        engine.scheduler.add(new_sequence(str(index), prompt, sampling))
        for _ in range(steps_apart):
            step()
    while engine.busy:
        step()
    return results


def random_prompt(length, seed=0):
    return torch.randint(300, (length,), generator=torch.Generator().manual_seed(seed)).tolist()


def errors_against(expected, result):
    """How far each reported log-probability is from `expected`: [tokens, vocabulary]."""
    sequence = result.prompt + result.tokens
    reported = result.prompt_logprobs + result.logprobs
    first = 0 if result.prompt_logprobs else len(result.prompt) - 1
    assert len(reported) == len(sequence) - 1 - first
    return torch.tensor(
        [
            abs(value - expected[position, token].item())
            for position, entry in enumerate(reported, first)
            for token, value in [(sequence[position + 1], entry.chosen), *entry.top]
        ]
    )
