"""The benchmark's parts, with what ayaserver aims for. Keep each under ten minutes, from cold.

Each ratio to vLLM is to the same weight format, or else to the nearest that vLLM has.
"""

from benchmarks.serving.models import MODELS
from benchmarks.serving.part import Part, Ratio, faster, keeps, plan_holds, timed

SMALL, LARGE = MODELS["8b"], MODELS["32b"]
VLLM, FP8, GPTQ = ("vllm",), ("vllm-fp8",), ("vllm-gptq",)
# Where the host's work matters, vLLM runs with two sets of flags, and the faster counts.
BEST = ("vllm", "vllm-tuned")
RIGHT, WRONG = ("1-right", "16-right"), ("1-wrong", "16-wrong")


def _against_vllm(work: str, measure: str, **bounds: float) -> Ratio:
    ours, theirs = (timed(name, work, measure) for name in ("ayaserver", "vllm"))
    return Ratio(ours, (theirs,), **bounds)


def _everyday(size: int, peers: tuple[str, ...]) -> Part:
    plain, penalties, schema = (f"64-{kind}-{size}" for kind in ("plain", "penalties", "schema"))
    ratios = (
        *faster("ayaserver", peers, {plain: 0, penalties: 1.0, schema: 1.0}),
        keeps("ayaserver", penalties, plain, 0.92),
        keeps("ayaserver", schema, plain, 0.8),
    )
    return Part(f"8b-everyday-{size}", SMALL, f"64 at once, {size:,} in and 128 out", ratios)


def _users(name: str, title: str, kind: str, least: dict[str, float]) -> Part:
    """The work that users send. vLLM runs with two step sizes, and the faster counts."""
    ratios = faster(f"ayaserver{kind}", (f"vllm{kind}", f"vllm{kind}-short"), least)
    return Part(name, SMALL, title, ratios, headline=True)


_TABLE = (
    Part(
        "8b",
        SMALL,
        "at 16 bits",
        (
            *faster("ayaserver", BEST, {"one": 1.1, "16": 1.0, "64": 1.0}),
            keeps("ayaserver", "one-sampled", "one", 0.95),
            keeps("ayaserver", "64-sampled", "64", 0.95),
            Ratio(timed("ayaserver", "one"), (("ayaserver", "limit_tokens_per_s"),), least=0.7),
        ),
        headline=True,
    ),
    Part(
        "8b-steady",
        SMALL,
        "steady traffic",
        (
            _against_vllm("steady", "first_token_ms", most=1.0),
            _against_vllm("steady", "first_token_p99_ms", most=1.1),
            _against_vllm("steady", "between_tokens_p99_ms", most=1.1),
            _against_vllm("steady", "request_ms", most=1.0),
        ),
    ),
    Part(
        "8b-long",
        SMALL,
        "long prompts",
        (
            _against_vllm("prompt-4096", "first_token_ms", most=1.1),
            _against_vllm("context-8000", "decode_tokens_per_s", least=1.0),
        ),
    ),
    _users("8b-users", "long requests at 16 bits", "", {"wikimedia": 1.2, "document": 1.8}),
    _users(
        "8b-users-fp8",
        "FP8 and an 8-bit cache",
        "-fp8-kv8",
        {"wikimedia": 1.35, "long-answers": 1.2},
    ),
    _users(
        "8b-users-block",
        "block FP8 and an 8-bit cache",
        "-block-kv8",
        {"wikimedia": 1.3, "64": 1.15},
    ),
    _everyday(128, BEST),
    _everyday(2000, VLLM),
    Part(
        "8b-speculation",
        SMALL,
        "speculation",
        (
            *faster("ayaserver-auto", ("ayaserver",), dict.fromkeys((*WRONG, "64-wrong"), 0.97)),
            *faster("ayaserver-auto", ("vllm-ngram",), dict.fromkeys((*RIGHT, *WRONG), 1.0)),
            *faster("ayaserver-auto", BEST, dict.fromkeys(WRONG, 1.0)),
        ),
    ),
    Part(
        "8b-formats",
        SMALL,
        "quantized",
        (
            *faster("ayaserver-fp8", FP8, {"one": 1.25, "16": 0, "64": 1.05}, "vllm-gptq"),
            *faster("ayaserver-gptq", GPTQ, {"one": 1.35, "16": 0, "64": 1.1}),
            *faster("ayaserver-nf4", GPTQ, {"one": 1.0, "16": 0, "64": 0}),
            *faster("ayaserver-int8", FP8, {"one": 1.0, "16": 0, "64": 0}, "vllm-gptq"),
            plan_holds("ayaserver-int8"),
            plan_holds("ayaserver-nf4"),
        ),
        headline=True,
    ),
    Part(
        "8b-lora",
        SMALL,
        "LoRA",
        (
            *faster("ayaserver-lora", ("ayaserver",), {"16": 0}),
            Ratio(timed("ayaserver-lora", "16-lora"), (timed("ayaserver", "16"),), least=0.85),
            *faster("ayaserver-lora", ("vllm-lora",), {"16-lora": 1.0}),
        ),
    ),
    Part(
        "8b-startup",
        SMALL,
        "from start to ready",
        tuple(
            Ratio(("ayaserver", "startup_s", caches), (("vllm", "startup_s", caches),), most=0.5)
            for caches in ("cold", "warm")
        ),
    ),
    Part(
        "32b",
        LARGE,
        "at 16 bits",
        (*faster("ayaserver", VLLM, {"one": 1.0, "articles": 1.0}), plan_holds("ayaserver")),
        headline=True,
    ),
    Part(
        "32b-formats",
        LARGE,
        "quantized",
        (
            *faster("ayaserver-fp8", FP8, {"one": 1.15, "articles": 1.0}, "vllm-gptq"),
            *faster("ayaserver-gptq", GPTQ, {"one": 1.2, "articles": 1.0}),
            *faster("ayaserver-nf4", GPTQ, {"one": 0, "articles": 0}),
            *faster("ayaserver-int8", FP8, {"one": 1.0, "articles": 0}, "vllm-gptq"),
            plan_holds("ayaserver-int8"),
            plan_holds("ayaserver-nf4"),
        ),
        headline=True,
    ),
    Part(
        "8b-front",
        SMALL,
        "our front over vLLM",
        faster("ayaserver-vllm", VLLM, {"one": 0.95, "64": 0.95}),
    ),
    Part(
        "smollm2",
        MODELS["smollm2"],
        "on a CPU",
        (
            *faster("ayaserver", ("transformers",), {"one": 1.0, "16-short": 0}),
            keeps("ayaserver", "16-short", "one", 3.0),
        ),
        on_gpu=False,
    ),
)
PARTS = {part.name: part for part in _TABLE}
