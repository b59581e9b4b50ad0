"""The benchmark's parts, with what ayaserver aims for. Keep each under ten minutes, from cold.

Each ratio to vLLM is to the same weight format, or else to the nearest that vLLM has.
"""

from benchmarks.serving.models import MODELS
from benchmarks.serving.part import Part, Ratio, against, keeps, timed

SMALL, LARGE = MODELS["8b"], MODELS["32b"]
PLAIN, SPECULATING, ADAPTED = "ayaserver-plain", "ayaserver-auto", "ayaserver-lora"


def _faster(ours: str, vllm: str, least: dict[str, float]) -> tuple[Ratio, ...]:
    """The least ratio of tokens a second, by workload, where 0 sets no target.

    Where prompts fill steps, vLLM runs with two step sizes, and the faster counts.
    """
    return tuple(
        against(ours, [vllm] if work == "one" else [vllm, f"{vllm}-2048"], work, bound)
        for work, bound in least.items()
    )


_TABLE = (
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
        "8b",
        SMALL,
        "at 16 bits",
        _faster(
            "ayaserver",
            "vllm",
            {"one": 1.1, "64": 1.0, "wikimedia": 1.2, "document": 1.8, "chat": 0},
        ),
    ),
    Part(
        "8b-arrivals",
        SMALL,
        "random arrivals at 16 bits",
        # Longer steps than 3,072 would break the limit between tokens.
        (
            against(
                "ayaserver",
                [f"vllm-graphs-{tokens}" for tokens in (3072, 2048, 1024)],
                "arrivals",
                measure="requests_per_s",
            ),
        ),
    ),
    Part(
        "8b-fp8",
        SMALL,
        "FP8 and int8, with 8-bit caches",
        (
            *_faster(
                "ayaserver-fp8-kv8",
                "vllm-fp8-kv8",
                {"one": 1.25, "64": 1.05, "wikimedia": 1.35, "long-answers": 1.2},
            ),
            *_faster("ayaserver-int8-kv8", "vllm-fp8-kv8", {"one": 1.0, "64": 0}),
        ),
    ),
    Part(
        "8b-block",
        SMALL,
        "block FP8, with 8-bit caches",
        _faster("ayaserver-block-kv8", "vllm-block-kv8", {"one": 0, "64": 1.15, "wikimedia": 1.3}),
    ),
    Part(
        "8b-4bit",
        SMALL,
        "GPTQ and NF4",
        (
            *_faster("ayaserver-gptq", "vllm-gptq", {"one": 1.35, "64": 1.1}),
            *_faster("ayaserver-nf4", "vllm-gptq", {"one": 1.0, "64": 0}),
        ),
    ),
    Part(
        "8b-features",
        SMALL,
        "what features cost",
        (
            keeps(PLAIN, "one-sampled", "one", 0.95),
            keeps(PLAIN, "64-sampled", "64-plain", 0.95),
            keeps(PLAIN, "64-penalties", "64-plain", 0.92),
            keeps(PLAIN, "64-schema", "64-plain", 0.8),
            against(ADAPTED, [PLAIN], "16"),
            Ratio(timed(ADAPTED, "16-lora"), (timed(PLAIN, "16"),), least=0.85),
            *(against(SPECULATING, [PLAIN], f"{count}-right") for count in (1, 16)),
            *(against(SPECULATING, [PLAIN], f"{count}-wrong", 0.97) for count in (1, 16, 64)),
        ),
    ),
    Part(
        "32b-8bit",
        LARGE,
        "FP8 and int8",
        (
            *_faster("ayaserver-fp8", "vllm-fp8", {"one": 1.15, "articles": 1.0}),
            *_faster("ayaserver-int8", "vllm-fp8", {"one": 1.0, "articles": 0}),
        ),
    ),
    Part(
        "32b-4bit",
        LARGE,
        "GPTQ and NF4",
        (
            *_faster("ayaserver-gptq", "vllm-gptq", {"one": 1.2, "articles": 1.0}),
            *_faster("ayaserver-nf4", "vllm-gptq", {"one": 0, "articles": 0}),
        ),
    ),
    Part("32b", LARGE, "at 16 bits", _faster("ayaserver", "vllm", {"one": 1.0, "articles": 1.0})),
    Part(
        "smollm2",
        MODELS["smollm2"],
        "on a CPU",
        (
            against("ayaserver", ["transformers"], "one", 1.0),
            against("ayaserver", ["transformers"], "16-short"),
            keeps("ayaserver", "16-short", "one", 3.0),
        ),
        on_gpu=False,
    ),
)
PARTS = {part.name: part for part in _TABLE}
