"""What speculation gains and what it costs, with the engine in this process.

`tokens` answers a file of prompts with a real model, one at a time and from an empty table, and
counts tokens a step. `steps` times steps on random weights, with the host's work, when no draft is
right. Their product estimates the speed-up. `speed` measures it: it answers each prompt with `off`
and with `auto` in turn. Other flags are those of `ayaserver serve`.
"""

import argparse
import statistics
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from importlib.util import find_spec
from itertools import product, takewhile
from operator import eq
from pathlib import Path
from random import choices

import msgspec
import numpy as np

from ayaserver.checkpoint.checkpoint import open_checkpoint
from ayaserver.contract import Output, Sampling
from ayaserver.engine.core import Engine
from ayaserver.engine.scheduling.sequence import Sequence
from ayaserver.engine.starting.start import start_engine
from ayaserver.protocol.messages import Start
from ayaserver.settings import parse
from benchmarks.serving.models import find_model, prepare

# With 16 rows on SmolLM2-360M-Instruct. Any other task should reach OTHER_TASKS.
TOKENS_A_STEP, OTHER_TASKS = {"editing": 5.0, "summarization": 2.1, "rag": 1.7}, 1.25
LEAST_OF_PLAIN_SPEED = 0.97
MOST_OF_A_PLAIN_STEP = {4096: 1.2, 8192: 1.12}  # by hidden size: Aya-expanse 8B and 32B


class Entry(msgspec.Struct):
    prompt: str
    task: str = "all"


def answer(engine: Engine, prompts: list[list[int]], sampling: Sampling) -> Iterator[list[Output]]:
    """Each step's outputs."""
    for index, prompt in enumerate(prompts):
        engine.scheduler.add(Sequence(str(index), prompt, sampling))
    while engine.busy:
        results = [result for _, result in engine.step()]
        if failures := [result for result in results if not isinstance(result, Output)]:
            sys.exit(failures[0].message)
        if outputs := [result for result in results if isinstance(result, Output)]:
            yield outputs


def read_prompts(path: Path, most: int | None) -> list[tuple[str, str]]:
    """Tasks and prompts, in the file's order: the first `most` of each task."""
    prompts, counts = [], Counter[str]()
    for number, line in enumerate(path.read_text("utf-8-sig").split("\n"), 1):
        if line.strip():
            try:
                entry = msgspec.json.decode(line, type=Entry)
            except msgspec.DecodeError as error:
                sys.exit(f"{path}, line {number}: {error}")
            counts[entry.task] += 1
            if most is None or counts[entry.task] <= most:
                prompts.append((entry.task, entry.prompt))
    return prompts


def chats(start: Start, options: argparse.Namespace) -> list[tuple[str, list[int]]]:
    from transformers import AutoTokenizer

    tokenizer, results = AutoTokenizer.from_pretrained(start.checkpoint.tokenizer_folder), []
    for task, prompt in options.prompts:
        chat = [{"role": "user", "content": prompt}]
        text = tokenizer.apply_chat_template(chat, add_generation_prompt=True, tokenize=False)
        tokens = tokenizer.encode(text, add_special_tokens=False)
        if len(tokens) + options.max_tokens > options.max_model_len:
            sys.exit(
                f"A prompt of {task} has {len(tokens)} tokens. With --max_tokens, that is more "
                f"than the context of {options.max_model_len}."
            )
        results.append((task, tokens))
    return results


def greedy(start: Start, options: argparse.Namespace, salt: str = "") -> Sampling:
    stops, most = start.checkpoint.eos_token_ids, options.max_tokens
    return Sampling(max_tokens=most, temperature=0, stop_token_ids=stops, cache_salt=salt)


def count_tokens(engine: Engine, start: Start, options: argparse.Namespace) -> None:
    prompts, sampling = chats(start, options), greedy(start, options)
    tokens, steps = Counter[str](), Counter[str]()
    answers: dict[str, list[tuple[list[int], list[int]]]] = {}
    for number, (task, prompt) in enumerate(prompts, 1):
        # The first token comes from the prompt's step.
        runs = [output.token_ids for (output,) in answer(engine, [prompt], sampling)]
        tokens[task] += sum(map(len, runs[1:]))
        steps[task] += len(runs) - 1
        answers.setdefault(task, []).append((prompt, [token for run in runs for token in run]))
        so_far = f"{tokens[task]} tokens in {steps[task]} steps so far"
        print(f"Prompt {number} of {len(prompts)}. {task}: {so_far}", file=sys.stderr)
    guesses = engine.speculator.limits.nodes - 1 if engine.speculator else 0
    lines = ["| Task | Tokens | Tokens a step | Target | vLLM's lookup |", "|---|--:|--:|--:|--:|"]
    for task, count in (+tokens).items():
        target = TOKENS_A_STEP.get(task, OTHER_TASKS)
        peer = f"{count / lookup_steps(answers[task], guesses):.2f}" if find_spec("vllm") else ""
        lines.append(f"| {task} | {count} | {count / steps[task]:.2f} | {target} | {peer} |")
    print(*lines, sep="\n")  # at once, since vLLM's import prints too


def lookup_steps(answers: list[tuple[list[int], list[int]]], guesses: int) -> int:
    """The steps that vLLM's own proposer needs for these answers, at its best length of match."""
    from vllm.v1.spec_decode.ngram_proposer import _find_longest_matched_ngram_and_propose_tokens

    def steps(prompt: list[int], tokens: list[int], longest: int) -> int:
        text, known, count = np.array(prompt + tokens, np.int32), len(prompt) + 1, 0
        while known < len(text):
            draft = _find_longest_matched_ngram_and_propose_tokens(
                text[:known], 1, longest, len(text), guesses
            )
            known += 1 + len(list(takewhile(bool, map(eq, draft, text[known:]))))
            count += 1
        return count

    return min(sum(steps(*each, longest) for each in answers) for longest in (2, 3, 5, 8))


def time_answers(engine: Engine, start: Start, options: argparse.Namespace) -> None:
    """Tokens a second after the first token, since the prompt's step is the same in both."""
    prompts, modes = chats(start, options), {"off": None, "on": engine.speculator}
    shape = options.repeats, len(modes), 2  # tokens and seconds
    totals = {task: np.zeros(shape) for task, _ in prompts}
    for turn, (number, (task, prompt)) in product(range(options.repeats), enumerate(prompts)):
        for column, mode in list(enumerate(modes))[:: -1 if (turn + number) % 2 else 1]:
            # A new salt finds nothing that another pass left in the prefix cache or the table.
            engine.speculator, sampling = modes[mode], greedy(start, options, f"{mode} {turn}")
            steps = answer(engine, [prompt], sampling)
            runs = [(len(output.token_ids), time.perf_counter()) for (output,) in steps]
            totals[task][turn, column] += sum(n for n, _ in runs[1:]), runs[-1][1] - runs[0][1]
        place = f"Round {turn + 1} of {options.repeats}, prompt {number + 1} of {len(prompts)}"
        print(place, file=sys.stderr)
    print("| Task | Plain, tokens/s | With speculation | Ratio | Least and most of the rounds |")
    print("|---|--:|--:|--:|--:|")
    for task, total in totals.items():
        if total.all():  # or its answers had only one token
            off, on = (total[..., 0] / total[..., 1]).T
            speeds, ratios = f"{np.median(off):.1f} | {np.median(on):.1f}", on / off
            spread = f"{ratios.min():.2f} to {ratios.max():.2f}"
            print(f"| {task} | {speeds} | {np.median(ratios):.2f} | {spread} |")


def time_steps(engine: Engine, start: Start, options: argparse.Namespace) -> None:
    speculator, vocab = engine.speculator, start.checkpoint.vocab_size
    assert speculator and start.checkpoint.architecture
    costs = speculator.costs
    print(f"Measured at the start: {costs}\n")

    def milliseconds(modes: list[str], requests: int, context: int) -> list[float]:
        """Medians of rounds in which the modes take turns. At this temperature guesses fail."""
        sampling = Sampling(max_tokens=options.max_tokens, temperature=100)
        rounds: dict[str, list[float]] = {mode: [] for mode in modes}
        prompts = [choices(range(vocab), k=context) for _ in range(requests)]
        for number in range(options.repeats):
            for mode in modes[:: -1 if number % 2 else 1]:
                engine.speculator = None if mode == "off" else speculator
                speculator.costs = costs if mode == "auto" else None
                times = [time.perf_counter() for _ in answer(engine, prompts, sampling)]
                rounds[mode].append(1e3 * (times[-1] - times[1]) / (len(times) - 2))
        return [statistics.median(each) for each in rounds.values()]

    print("| Case | Plain, ms | With speculation, ms | Ratio | Target |\n|---|--:|--:|--:|--:|")
    plain, rows = milliseconds(["off", "rows"], 1, options.context)
    most = MOST_OF_A_PLAIN_STEP.get(start.checkpoint.architecture.hidden_size, "")
    case = f"A step of {speculator.limits.nodes} rows after {options.context} tokens"
    print(f"| {case} | {plain:.2f} | {rows:.2f} | {rows / plain:.3f} | {most} |", flush=True)
    for requests in options.requests:
        plain, auto = milliseconds(["off", "auto"], requests, 32)
        figures = f"{plain:.2f} | {auto:.2f} | {plain / auto:.3f} | {LEAST_OF_PLAIN_SPEED}"
        print(f"| Speed of `auto`, {requests} at once | {figures} |", flush=True)


def main(words: list[str] | None = None) -> None:
    name = "python -m benchmarks.speculation"
    parser = argparse.ArgumentParser(name, description=__doc__, allow_abbrev=False)
    add = parser.add_argument
    runs = {"tokens": count_tokens, "steps": time_steps, "speed": time_answers}
    add("what", choices=runs)
    add("--prompts", type=Path, help='JSON lines with "prompt", and perhaps "task"')
    add("--first", type=int, help="take only this many prompts of each task")
    add("--shapes", type=find_model, help="for `steps`: 8b, 32b, or a folder with config.json")
    add("--max_tokens", type=int, help="of each answer: 128 for `steps`, or else 80")
    add("--context", type=int, default=4000, help="tokens before the timed rows (%(default)s)")
    add("--requests", type=int, nargs="*", default=[1, 16, 64], help="batches for `auto`")
    add("--repeats", type=int, default=3, help="rounds of each timing (%(default)s)")
    options, flags = parser.parse_known_args(words)
    ours = ["--speculation=16" if options.what == "tokens" else "--speculation=auto"]
    if options.what == "steps":
        ours.append("--load_format=dummy")
    elif options.prompts and options.prompts.is_file():
        options.prompts = read_prompts(options.prompts, options.first)
    else:
        parser.error(f"`{options.what}` needs a file as --prompts")
    options.max_tokens = options.max_tokens or (128 if options.what == "steps" else 80)
    with tempfile.TemporaryDirectory() as scratch:
        if options.shapes:
            ours.append(f"--model_dir={prepare(options.shapes, 'plain', Path(scratch))}")
        _, settings = parse(["serve", *ours, *flags], {})
        start = Start(settings, open_checkpoint(settings), frozenset())
        engine, capacity = start_engine(start, lambda attempt: None)
        options.max_model_len = capacity.max_model_len
        if not engine.speculator:
            sys.exit("Speculation is off, or did not start.")
        runs[options.what](engine, start, options)


if __name__ == "__main__":
    main()
