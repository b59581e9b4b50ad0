"""A prefix that sequences share is read once a step, and their results stay the same."""

from functools import partial
from itertools import combinations
from types import SimpleNamespace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from ayaserver.contract import Sampling
from ayaserver.engine.execution.shared_prefixes import shared_prefixes
from ayaserver.engine.scheduling.step import Chunk
from ayaserver.kernels.attention.prefixes import TASK_TOKENS, pack_prefixes, unpack_prefixes
from tests.support.checkpoints import make_checkpoint
from tests.support.engine import generate, make_engine, random_prompt
from tests.support.simulated_gpu import SMALL

# Few values, so that prefixes nest. As in the cache, a block has one place and one past.
texts = st.lists(st.text("ab", max_size=6), min_size=1, max_size=40)


def step_of(texts, draft_tokens=0):
    numbers = {}
    tables = [
        [numbers.setdefault(text[: n + 1], len(numbers)) for n in range(len(text))] + [1000 + own]
        for own, text in enumerate(texts)
    ]
    starts = (64 * len(table) - 5 for table in tables)
    return [
        Chunk(SimpleNamespace(blocks=table), start, start + 1, True, draft_tokens)
        for table, start in zip(tables, starts, strict=True)
    ]


def most_saved(texts, prefix=""):
    below = [text for text in texts if text.startswith(prefix)]
    if len(below) < 2:
        return 0
    return max(len(prefix) * (len(below) - 1), sum(most_saved(below, prefix + c) for c in "ab"))


@given(texts)
def test_the_prefixes_found_save_the_most(texts):
    prefixes = shared_prefixes(step_of(texts), least_saved=1)
    assert sum(each.blocks * (len(each.tokens) - 1) for each in prefixes) == most_saved(texts)
    assert all(not {*a.tokens} & {*b.tokens} for a, b in combinations(prefixes, 2))


@given(texts, st.integers(0, 3))
def test_tasks_give_each_token_each_of_its_shared_blocks_once(texts, draft_tokens):
    step, tokens = step_of(texts, draft_tokens), len(texts) * (1 + draft_tokens)
    packed = torch.from_numpy(pack_prefixes(shared_prefixes(step, least_saved=1), tokens))
    skipped, parts, tasks = (each.tolist() for each in unpack_prefixes(packed, tokens))
    for token in range(tokens):
        own = [task[TASK_TOKENS:] for task in tasks if token in task[:TASK_TOKENS]]
        assert [part for *_, part in own] == list(range(parts[token]))
        read = [b for n, first, end, _ in own for b in step[n].sequence.blocks[first:end]]
        assert read == step[token // (1 + draft_tokens)].sequence.blocks[: skipped[token]]


def test_a_small_saving_is_not_worth_a_kernel():
    assert not shared_prefixes(step_of(["aab"] * 8))
    assert shared_prefixes(step_of(["aab"] * 40))


@pytest.mark.parametrize(
    ("family", "options", "speculation"),
    [("llama", {}, "off"), ("cohere2", {"sliding_window": 70}, "2")],
)
def test_results_equal_the_plain_ones(tmp_path, family, options, speculation):
    folder = make_checkpoint(tmp_path, family, **options, **SMALL)
    sampling, prefix = Sampling(max_tokens=3, temperature=0, logprobs=0), random_prompt(128)
    jobs = [(prefix + random_prompt(n, seed=n), sampling) for n in (1, 5)]
    jobs.append((random_prompt(3), sampling))
    scoring = [*prefix, 7], Sampling(max_tokens=0, labels=((5, 6, 7), (8, 9)))
    expected = generate(make_engine(folder, enable_prefix_caching=False), *jobs, scoring)

    engine, found_in = make_engine(folder, simulated_gpu=True, speculation=speculation), set()

    def find(kind, step):
        prefixes = shared_prefixes(step, least_saved=1)
        found_in.update([kind] * bool(prefixes))
        return prefixes

    engine.runner.model.find_prefixes = partial(find, "plain")
    if engine.speculator:
        engine.speculator.model.find_prefixes = partial(find, "trees")
    predicted = [
        (prompt, replace(sampling, prediction=plain.tokens))
        for (prompt, _), plain in zip(jobs, expected, strict=False)
    ]
    found = generate(engine, *predicted) + generate(engine, scoring)
    assert found_in == ({"plain", "trees"} if engine.speculator else {"plain"})
    for ours, plain in zip(found, expected, strict=True):
        assert ours.tokens == plain.tokens
        scores = [[entry.chosen for entry in each.logprobs] for each in (ours, plain)]
        assert scores[0] == pytest.approx(scores[1], abs=1e-4)
        assert ours.label_logprobs == pytest.approx(plain.label_logprobs, abs=1e-4)
