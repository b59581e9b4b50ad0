"""transformers' `generate`, batched and in process: the peer that has no server.

Runs as a child of the benchmark. It reads its job from argv and prints one line of JSON a result.
"""

import json
import sys
import time

import torch
from transformers import AutoConfig, AutoModelForCausalLM, GenerationConfig

from benchmarks.serving.workloads import WORKLOADS, Reply, Workload, measure


class _Clock:
    """A streamer that only notes the time."""

    def __init__(self) -> None:
        self.times: list[float] = []

    def put(self, _tokens: torch.Tensor) -> None:
        self.times.append(time.perf_counter())

    def end(self) -> None:
        pass


def main(
    folder: str, random: bool, dtype: str, workloads: list[str], repeats: int, seconds: float
) -> None:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    # cuDNN's attention builds a plan for each new length, which takes longer than the step.
    torch.backends.cuda.enable_cudnn_sdp(False)
    if random:
        with torch.device(device):
            config = AutoConfig.from_pretrained(folder)
            model = AutoModelForCausalLM.from_config(config, dtype=getattr(torch, dtype)).eval()
    else:
        model = AutoModelForCausalLM.from_pretrained(folder, dtype=dtype).to(device)
    model.generation_config = GenerationConfig(do_sample=False, pad_token_id=0)  # never stops early

    def run(workload: Workload, prompts: list[list[int]]) -> list[Reply]:
        clock, sent = _Clock(), time.perf_counter()
        ids = torch.tensor(prompts, device=device)
        with torch.inference_mode():
            output = model.generate(
                ids,
                attention_mask=torch.ones_like(ids),
                max_new_tokens=workload.tokens_out,
                eos_token_id=None,
                streamer=clock,
            )
        # The streamer is first given the prompt.
        return [Reply(sent, clock.times[1:], len(row) - ids.shape[1]) for row in output]

    print(json.dumps({"weights_bytes": sum(weight.nbytes for weight in model.parameters())}))
    for name in workloads:
        figures = measure(run, WORKLOADS[name], model.config.vocab_size, repeats, seconds)
        print(json.dumps({"workload": name, "figures": figures}), flush=True)


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
