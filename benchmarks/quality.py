"""`ayaserver compare`'s figures for SmolLM2 in each format, in float32 on the CPU.

The text is the language reference that comes with Python, for its `help()`. GPTQ is calibrated on
other parts of it, by the recipe in `tools/calibrate.py`.
"""

import argparse
import subprocess
from dataclasses import replace
from pathlib import Path
from pydoc_data.topics import topics

from ayaserver.checkpoint.checkpoint import open_checkpoint
from ayaserver.engine.comparing import Trace, difference, passages_of, start_scorer, trace
from ayaserver.kernels.matmul.reference import float8_matmul
from ayaserver.settings import Settings
from ayaserver.text.tokenizer import load_tokenizer

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PASSAGES, SAMPLES, TOKENS = 8, 32, 512
GROUP = 64  # SmolLM2's width of 576 is no multiple of 128


def texts() -> tuple[str, str]:
    """One to score and one to calibrate on. They share no paragraph."""
    paragraphs = (each for name in sorted(topics) for each in topics[name].split("\n\n"))
    distinct = list(dict.fromkeys(" ".join(each.split()) for each in paragraphs))
    half = len(distinct) // 2
    return "\n\n".join(distinct[:half]), "\n\n".join(distinct[half:])


def calibrated(python: str, scratch: Path, text: str) -> Path:
    folder = scratch / "smollm2-gptq"
    if not (folder / "tokenizer.json").exists():
        scratch.mkdir(parents=True, exist_ok=True)
        (path := scratch / "calibration.txt").write_text(text, encoding="utf-8")
        recipe = Path(__file__).parent.parent / "tools" / "calibrate.py"
        flags = [f"--model={MODEL}", f"--texts={path}", f"--output_dir={folder}", "--dtype=float32"]
        flags += [f"--group_size={GROUP}", f"--samples={SAMPLES}", f"--length={TOKENS}"]
        subprocess.run([python, recipe, *flags], check=True)
    return folder


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python", help="an interpreter that has llmcompressor")
    parser.add_argument("scratch", type=Path, help="a folder that keeps the GPTQ checkpoint")
    flags = parser.parse_args()
    scored, other = texts()
    gptq = calibrated(flags.python, flags.scratch, other)
    plain = Settings(model_id=MODEL, dtype="float32", device_map="cpu", max_model_len=TOKENS)
    ids = load_tokenizer(open_checkpoint(plain), plain).encode(scored)
    passages = passages_of(ids, TOKENS, None)[:PASSAGES]

    def traced(settings: Settings, rounds_activations: bool = False) -> Trace:
        runner = start_scorer(settings, open_checkpoint(settings))
        if rounds_activations:  # as a card with FP8 does in long steps
            runner.decoder.kernels["cpu"].float8_matmul = float8_matmul
        return trace(runner, [passages])

    exact = traced(plain)
    print("| Weights | Perplexity | KL divergence | Same likeliest token |\n|---|--:|--:|--:|")
    for name, *how in (
        ("int8", replace(plain, quantization="int8")),
        ("FP8", replace(plain, quantization="fp8")),
        ("FP8, with 8-bit activations", replace(plain, quantization="fp8"), True),
        (f"GPTQ, groups of {GROUP}", replace(plain, model_id=None, model_dir=str(gptq))),
        ("NF4", replace(plain, quantization="nf4")),
        ("Unquantized, with an int8 KV cache", replace(plain, kv_cache_dtype="int8")),
        ("Unquantized, with an FP8 KV cache", replace(plain, kv_cache_dtype="fp8")),
    ):
        found = difference(exact, traced(*how), 0, passages)
        if name == "int8":
            print(f"| Unquantized | {found.perplexity:.2f} | | |")
        figures = f"{found.kl_divergence:.4f} | {found.same_top_token:.1%}"
        print(f"| {name} | {found.compared_perplexity:.2f} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
