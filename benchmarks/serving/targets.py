"""What ayaserver aims for. Each target is a ratio of two figures from the same card."""

from collections.abc import Iterator
from dataclasses import dataclass

from benchmarks.serving.contenders import CONTENDERS
from benchmarks.serving.workloads import WORKLOADS

# Model, contender, then the keys that lead to a figure in that entry of the results.
Figure = tuple[str, ...]

OVER_VLLM = {  # at 16 bits, int8 and NF4, against vLLM at 16 bits
    ("8b", "one"): (1.1, 1.5, 1.6),
    ("32b", "one"): (1.0, 1.7, 1.8),
    ("8b", "16"): (1.0, 1.2, 1.2),
    ("8b", "64"): (1.0, 1.0, 0.9),
    ("32b", "articles"): (1.0, 1.0, 1.0),
}


@dataclass(frozen=True)
class Target:
    title: str
    figure: Figure
    over: Figure
    least: float = 0.0
    most: float = float("inf")


def targets() -> Iterator[Target]:
    ours = ("ayaserver", "ayaserver-int8", "ayaserver-nf4")
    for (model, work), ratios in OVER_VLLM.items():
        for name, ratio in zip(ours, ratios, strict=True):
            yield _faster(model, work, name, "vllm", ratio)
    yield _faster("8b", "16", "ayaserver", "transformers", 3.0)
    yield _faster("8b", "one", "ayaserver-int8", "ayaserver", 1.3)
    yield _faster("8b", "one", "ayaserver-nf4", "ayaserver", 1.0)
    yield _faster("smollm2", "one", "ayaserver", "transformers", 1.0)
    for work in ("one", "64"):
        yield _faster("8b", work, "ayaserver-vllm", "vllm", 0.95)
        yield Target(
            f"8B, {WORKLOADS[work].title}: sampled / greedy",
            _speed("8b", "ayaserver", f"{work}-sampled"),
            _speed("8b", "ayaserver", work),
            least=0.95,
        )
    yield Target(
        "SmolLM2: 16 at once / one request",
        _speed("smollm2", "ayaserver", "16-short"),
        _speed("smollm2", "ayaserver", "one"),
        least=3.0,
    )
    yield Target(
        "8B, one request: ayaserver / the bandwidth limit",
        _speed("8b", "ayaserver", "one"),
        ("8b", "ayaserver", "limit_tokens_per_s"),
        least=0.7,
    )
    first_token = ("workloads", "prompt-4096", "first_token_ms")
    yield _against_vllm("time to first token after 4,096", first_token, most=1.1)
    decode = ("workloads", "context-8000", "decode_tokens_per_s")
    yield _against_vllm("decode speed at 8,000 tokens of context", decode, least=1.0)
    for caches in ("cold", "warm"):
        yield _against_vllm(f"time to ready, {caches}", ("startup_s", caches), most=0.5)
    for model in ("8b", "32b"):
        for name in ours:
            title = f"{model_title(model)}, {CONTENDERS[name].title}: planned / peak memory"
            planned, peak = (model, name, "planned_bytes"), (model, name, "peak_bytes")
            yield Target(title, planned, peak, least=0.95, most=1.05)


def model_title(model: str) -> str:
    return {"8b": "8B", "32b": "32B", "smollm2": "SmolLM2"}.get(model, model)


def _speed(model: str, name: str, work: str) -> Figure:
    return model, name, "workloads", work, "tokens_per_s"


def _faster(model: str, work: str, name: str, peer: str, least: float) -> Target:
    who = f"{CONTENDERS[name].title} / {CONTENDERS[peer].title}"
    title = f"{model_title(model)}, {WORKLOADS[work].title}: {who}"
    return Target(title, _speed(model, name, work), _speed(model, peer, work), least)


def _against_vllm(title: str, keys: Figure, **bounds: float) -> Target:
    ours, peer = ("8b", "ayaserver", *keys), ("8b", "vllm", *keys)
    return Target(f"8B, {title}: ayaserver / vLLM", ours, peer, **bounds)
