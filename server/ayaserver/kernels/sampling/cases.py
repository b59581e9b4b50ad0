"""The cases of logits processing and sampling."""

import torch
from torch import Tensor

from ayaserver.kernels.cases import Cases, Kernel
from ayaserver.kernels.sampling.params import LogitsChanges
from ayaserver.kernels.sampling.rules import verdicts


def process_logits(cases: Cases, kernel: Kernel) -> list[Tensor]:
    random, vocab = cases.random(), cases.vocab_size
    logits = random(5, vocab, dtype=torch.float32)
    count = min(300, vocab)  # of biased tokens, which all differ
    rows = [[0, 1, -1, 0, 0, 0, 0], [1, -1, 1, 3, count, 0, 0], [3, 0, 0, 1, 7, 1, 5]]
    rows.append([4, -1, -1, 0, 2, 0, 0])
    biased = (vocab - 1 - torch.arange(count) * (vocab // count)).int().to(cases.device)
    changes = LogitsChanges(
        rows=torch.tensor(rows, dtype=torch.int32, device=cases.device),
        penalties=random(4, 3, dtype=torch.float32).abs() + 0.5,
        seen=(random(2, vocab) * 2).clamp(min=0).short(),
        biased=biased,
        biases=random(count, dtype=torch.float32) * 5,
        draft_tokens=biased[[0, 2, 9, 2, -1]],
        masks=random(2, -(-vocab // 32), dtype=torch.float32).view(torch.int32),
    )
    kernel(logits, changes)
    return [logits.nan_to_num(neginf=-10)]


def sample(cases: Cases, kernel: Kernel) -> list[Tensor]:
    kept = verdicts(kernel, cases.vocab_size, cases.device)
    return [torch.tensor(list(kept.values()), dtype=torch.float32)]
