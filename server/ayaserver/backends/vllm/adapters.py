"""LoRA adapters, as vLLM takes them."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from ayaserver.checkpoint.adapter_keys import with_usual_keys
from ayaserver.checkpoint.checkpoint import Checkpoint
from ayaserver.checkpoint.peft import ADAPTER_FILES
from ayaserver.checkpoint.shards import INDEX
from ayaserver.errors import StartupError
from ayaserver.models.adapters import OWN_ADAPTER

RANKS = (8, 16, 32, 64, 128, 256, 320, 512)  # what --max-lora-rank may be
# vLLM would otherwise adapt the embeddings too, and 0.24 then fails to start a Cohere model.
TARGETS = ("qkv_proj", "o_proj", "gate_up_proj", "down_proj")


def lora_flags(checkpoint: Checkpoint, most: int = 0) -> dict[str, object]:
    """Room for all the adapters at once, as on the torch backend, or for the operator's `most`."""
    if not (adapters := checkpoint.adapters):
        return {}
    if varied := next((adapter for adapter in adapters if adapter.varies), None):
        raise StartupError(
            f"The adapter in {varied.folder} has a rank_pattern or an alpha_pattern, which vLLM "
            "would ignore. Use --backend torch, or merge it with PEFT's merge_and_unload."
        )
    largest = max(adapter.rank for adapter in adapters)
    return {
        "--enable-lora": True,
        "--max-loras": min(most or len(adapters), len(adapters)),
        "--max-lora-rank": next(rank for rank in RANKS if rank >= largest),
        "--lora-target-modules": checkpoint.architecture and TARGETS,
    }


def cpu_lora_flags(checkpoint: Checkpoint) -> dict[str, object]:
    """On a CPU, vLLM gives the base model's tokens its last slot's adapter, so that stays empty."""
    slots = len(checkpoint.adapters) + 1
    return {"--max-loras": slots, "--max-cpu-loras": slots} if checkpoint.adapters else {}


def laid_out(checkpoint: Checkpoint, scratch: Path) -> Checkpoint:
    """The same model and adapters, with links or copies in `scratch` where vLLM needs them."""
    adapters = tuple(
        with_usual_keys(adapter, scratch / str(number))
        for number, adapter in enumerate(checkpoint.adapters)
    )
    return replace(checkpoint, folder=_base_folder(checkpoint, scratch / "base"), adapters=adapters)


def _base_folder(checkpoint: Checkpoint, links: Path) -> Path:
    """Without an index, vLLM would take an adapter beside the weights for one of their shards."""
    folder, names = checkpoint.folder, [adapter.name for adapter in checkpoint.adapters]
    if OWN_ADAPTER not in names or (folder / INDEX).exists():
        return folder
    links.mkdir()
    for path in folder.iterdir():
        if path.name not in ADAPTER_FILES:
            (links / path.name).symlink_to(path)
    return links


def lora_requests(checkpoint: Checkpoint) -> dict[str, Any]:
    """By our names. vLLM keeps cached prefixes apart by its own, of which none may be empty."""
    from vllm.lora.request import LoRARequest

    return {
        adapter.name: LoRARequest(f"{number}:{adapter.name}", number, str(adapter.folder))
        for number, adapter in enumerate(checkpoint.adapters, 1)
    }
