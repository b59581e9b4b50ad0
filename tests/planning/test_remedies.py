"""Whatever a misfit offers, typed as it is shown, is accepted and fits."""

import json
import random
import re

import pytest

from ayaserver.backends.vllm import rules
from ayaserver.commands import plan as command
from ayaserver.errors import StartupError
from ayaserver.settings import parse
from tests.support.planning import AYA_8B, AYA_32B, AYA_35B

CHOICES = {
    "--gpu": ["mi100", "mi210", "2xmi210", "2xmi100", "mi300x-cpx", "4xmi300x-cpx", "mi300x-qpx"],
    "--model_dir": [AYA_8B, AYA_32B, AYA_35B],
}
SOMETIMES = {
    "--backend": ["vllm", "torch"],
    "--quantization": ["int8", "fp8", "nf4"],
    "--tensor_parallel_size": [2],
    "--pipeline_parallel_size": [2],
    "--dtype": ["float32", "bfloat16"],
    "--kv_cache_dtype": ["fp8"],
    "--kv_cache_tokens": [8192, 200_000],
    "--max_model_len": [4096],
    "--max_num_seqs": [512, 4096],
    "--max_num_batched_tokens": [16384],
    "--gpu_memory_utilization": [0.5],
    "--device_map": ["cuda:0"],
    "--load_format": ["dummy"],
}


def planned(flags, capsys):
    words = [str(word) for pair in flags.items() for word in pair]
    command.run(parse(["plan", "--json", *words], {})[1])
    return json.loads(capsys.readouterr().out)


def ways_out(refusal, flags):
    """The flags after each change that a refusal names."""
    for way in refusal.partition(" You can ")[2].rstrip(".").split("; or "):
        way, _, more = way.partition(", and pass ")
        added = dict(zip(more.split()[::2], more.split()[1::2], strict=True))
        if match := re.fullmatch(r"use (--\w+) (\w+)( without .*)?|leave out (--\w+)", way):
            dropped = re.findall(r"--\w+", match[3] or match[4] or "")
            kept = {flag: value for flag, value in flags.items() if flag not in dropped}
            yield kept | ({match[1]: match[2]} if match[1] else {}) | added


@pytest.mark.parametrize("seed", range(4))
def test_every_offered_remedy_is_accepted_and_fits(capsys, monkeypatch, seed):
    monkeypatch.setattr(rules, "installed", lambda: rules.Release(has_bitsandbytes=seed % 2 == 0))
    chance, offered = random.Random(seed), 0
    while offered < 25:
        flags = {flag: chance.choice(values) for flag, values in CHOICES.items()}
        flags |= {
            f: chance.choice(values) for f, values in SOMETIMES.items() if chance.random() < 0.2
        }
        try:
            plan = planned(flags, capsys)
        except StartupError as refusal:
            for changed in ways_out(str(refusal), flags):
                try:
                    assert planned(changed, capsys)["fits"], (flags, str(refusal))
                except StartupError as other:  # only a second fault that the flags already had
                    assert re.search("needs . GPUs|takes no --device_map", str(other)), changed
            continue
        changes = [
            dict(zip(r["flags"][::2], r["flags"][1::2], strict=True)) for r in plan["remedies"]
        ]
        if plan["gpus_needed"]:
            changes.append({"--gpu": f"{plan['gpus_needed']}x{flags['--gpu'].lstrip('24x')}"})
        for change in changes:
            assert planned(flags | change, capsys)["fits"], (flags, change)
        offered += len(changes)


@pytest.mark.parametrize(
    "flags",
    [
        {"--gpu": "2xmi210", "--tensor_parallel_size": 2},
        {"--gpu": "mi100", "--backend": "vllm"},
        {"--gpu": "mi210", "--backend": "vllm", "--cpu_offload_gb": 4},
    ],
)
def test_each_way_out_of_int8_on_vllm_fits(capsys, flags):
    with pytest.raises(StartupError) as refusal:
        planned(flags := flags | {"--model_dir": AYA_32B, "--quantization": "int8"}, capsys)
    changed = list(ways_out(str(refusal.value), flags))
    assert changed and all(planned(each, capsys)["fits"] for each in changed)
