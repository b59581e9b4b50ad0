"""Checkpoints that other quantizers wrote, each with its writer's log-probabilities."""

import json
from pathlib import Path

from ayaserver.contract import Sampling
from tests.support.engine import generate, make_engine

WRITTEN = Path(__file__).parents[1] / "loading/written"


def error(folder, engine=None):
    """The largest distance from the writer's own log-probabilities."""
    expected = json.loads((folder / "logprobs.json").read_text())
    job = expected["prompt"], Sampling(max_tokens=0, prompt_logprobs=0)
    (result,) = generate(engine or make_engine(folder), job)
    pairs = zip(result.prompt_logprobs, expected["logprobs"], strict=True)
    return max(abs(ours.chosen - theirs) for ours, theirs in pairs)
