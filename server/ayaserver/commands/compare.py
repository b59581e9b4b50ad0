"""`ayaserver compare`: what a weight format costs on the user's own texts."""

import json
import math
from dataclasses import asdict, replace
from pathlib import Path

import torch
from rich.console import Console
from rich.table import Column, Table

from ayaserver import textfiles
from ayaserver.checkpoint.checkpoint import Checkpoint, open_checkpoint
from ayaserver.engine import comparing
from ayaserver.engine.comparing import Difference, Passages
from ayaserver.errors import StartupError
from ayaserver.formats.kv import KV_CODES
from ayaserver.hardware.detect import detect
from ayaserver.logs import stage
from ayaserver.planning.remedies import plan_with_remedies
from ayaserver.planning.report import explain_misfit
from ayaserver.progress import progress
from ayaserver.settings import Settings
from ayaserver.settings.fields import FLAGS, flags_of
from ayaserver.text.tokenizer import load_tokenizer
from ayaserver.units import ITEMSIZE, readable

PASSAGE_TOKENS = 2048

Model = tuple[Settings, Checkpoint]


def run(settings: Settings) -> int:
    texts = [_read(name) for name in settings.texts]
    with stage("checkpoint"):
        models = _open_both(settings)
        passages = _tokenize(settings.texts, texts, models)
    tokens = sum(len(passage) - 1 for text in passages for passage in text)
    _require_room(models, tokens)
    found = _compare(models, passages, tokens)
    rows = dict(zip(settings.texts, found, strict=True))
    for name, row in rows.items():
        if not all(map(math.isfinite, asdict(row).values())):
            raise StartupError(f"A model's logits overflow on {name}. Use --dtype bfloat16.")
    if settings.json:
        listed = [{"name": name, **asdict(row)} for name, row in rows.items()]
        print(json.dumps({"texts": listed}, indent=2))
    else:
        _show(rows, settings)
    return 0


def _read(name: str) -> str:
    try:
        text = textfiles.read_text(Path(name))
    except OSError as error:
        raise StartupError(f"{name} cannot be read: {error.strerror}. Check --texts.") from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _open_both(settings: Settings) -> list[Model]:
    if settings.kv_cache_dtype not in ("auto", *KV_CODES):
        raise StartupError(
            f"compare measures the torch backend, which has no {settings.kv_cache_dtype} cache. "
            "Use --kv_cache_dtype int8 or fp8."
        )
    first = replace(settings, quantization="none", kv_cache_dtype="auto")
    checkpoint = other = open_checkpoint(first)
    if settings.against:
        if not Path(settings.against).is_dir():
            raise StartupError(
                f"--against {settings.against} is not a folder. For a checkpoint on the Hub, give "
                "the folder that `hf download` prints."
            )
        settings = replace(
            settings, model_dir=settings.against, model_id=None, tokenizer_revision=None
        )
        other = open_checkpoint(settings)
    elif checkpoint.is_quantized and settings.quantization != "none":
        raise StartupError(
            f"{checkpoint.folder} is already quantized ({checkpoint.quantization}). Give the "
            "original model as --model_dir, and this one as --against."
        )
    for each in (checkpoint, other):
        if each.unsupported:
            raise StartupError(
                f"compare covers what the torch backend serves, and not {each.folder}. "
                + each.unsupported
            )
    longest = min(PASSAGE_TOKENS, checkpoint.max_positions, other.max_positions)
    if (length := settings.max_model_len or longest) < 2:
        raise StartupError("compare needs a --max_model_len of at least 2.")
    return [
        (replace(first, max_model_len=length), checkpoint),
        (replace(settings, max_model_len=length), other),
    ]


def _tokenize(names: tuple[str, ...], texts: list[str], models: list[Model]) -> list[Passages]:
    (settings, checkpoint), (_, other) = models
    tokenizer = load_tokenizer(checkpoint, settings)
    encoded = [tokenizer.encode(text) for text in texts]
    if other is not checkpoint and (
        other.vocab_size != checkpoint.vocab_size
        or list(map(load_tokenizer(other, settings).encode, texts)) != encoded
    ):
        raise StartupError(
            f"{other.folder} has another tokenizer than {checkpoint.folder}, so their predictions "
            "cannot be compared. Give --against a checkpoint made from the same model."
        )
    found: list[Passages] = []
    for name, text, ids in zip(names, texts, encoded, strict=True):
        if len(ids) < 2 or not text.strip():
            raise StartupError(f"{name} has too little text to score. Give it a few paragraphs.")
        bos = ids[0] if tokenizer.encode("")[:1] == ids[:1] else None
        found.append(comparing.passages_of(ids, settings.max_model_len or PASSAGE_TOKENS, bos))
    return found


def _require_room(models: list[Model], tokens: int) -> None:
    """Refuse now what would otherwise fail after the first model's work."""
    hardware, kept = detect(), 0
    # No remedy may use a flag that compare lacks, or change what is compared.
    fixed = (FLAGS.keys() - flags_of("compare")) | {"quantization", "kv_cache_dtype"}
    for index, (settings, checkpoint) in enumerate(models):
        scoring = comparing.for_scoring(settings)
        plan = plan_with_remedies(scoring, checkpoint, hardware, lambda _: "torch", fixed)
        if not plan.fits:
            offload = "\n--device_map can put some layers on the CPU, which only makes it slower."
            raise StartupError(
                f"Each model must fit by itself, and this is the {('first', 'second')[index]}. "
                + explain_misfit(plan)
                + offload * bool(hardware.gpus)
            )
        assert checkpoint.architecture
        vectors = tokens + (checkpoint.vocab_size if index == 0 else 0)  # the first head waits too
        kept += vectors * checkpoint.architecture.hidden_size * ITEMSIZE[plan.dtype]
    if kept > hardware.host.free_bytes:
        raise StartupError(
            f"Comparing {tokens:,} tokens takes {readable(kept)} of the host's memory, and "
            f"{readable(hardware.host.free_bytes)} is free. Use shorter texts, or more memory."
        )


def _compare(models: list[Model], passages: list[Passages], tokens: int) -> list[Difference]:
    def traced(model: Model, title: str) -> comparing.Trace:
        runner = comparing.start_scorer(*model)
        with progress(title, tokens, "tokens") as advance:
            return comparing.trace(runner, passages, advance)

    first = traced(models[0], "Scoring with the first model").to(torch.device("cpu"))
    second = traced(models[1], "Scoring with the second model")
    comparing.free_memory()
    first = first.to(second.head.device)
    with progress("Comparing", tokens, "tokens") as advance:
        return [
            comparing.difference(first, second, index, text, advance)
            for index, text in enumerate(passages)
        ]


def _show(rows: dict[str, Difference], settings: Settings) -> None:
    console = Console(markup=False, emoji=False, highlight=False)
    weights = "--against" if settings.against else settings.quantization
    changes = weights, f"{settings.kv_cache_dtype} cache"
    second = " and ".join(each for each in changes if each not in ("none", "auto cache"))
    titles = "Tokens", "Perplexity", f"With {second}", "KL divergence", "Same top token"
    figures = (Column(title, justify="right", no_wrap=True) for title in titles)
    table = Table(Column("Text", overflow="fold"), *figures, box=None)
    for name, row in rows.items():
        table.add_row(
            name.encode(console.encoding, "backslashreplace").decode(console.encoding),
            f"{row.tokens:,}",
            f"{row.perplexity:.2f}",
            f"{row.compared_perplexity:.2f}",
            f"{row.kl_divergence:.4f}",
            f"{row.same_top_token:.1%}",
        )
    if not console.is_terminal:
        console.width = 10_000  # a line for each text, however long its name
    console.print(table)
