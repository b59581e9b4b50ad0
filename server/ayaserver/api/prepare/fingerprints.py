"""`system_fingerprint`: the same on every replica and after a restart, until the answers change.

It leaves out names, paths, our version, and settings that change only speed or rounding.
"""

import hashlib
from typing import TYPE_CHECKING

import msgspec

from ayaserver.models.adapters import OWN_ADAPTER
from ayaserver.settings import Settings, flags_with_values
from ayaserver.text.templates import read_template

if TYPE_CHECKING:
    from ayaserver.checkpoint.checkpoint import Checkpoint


def fingerprints(settings: Settings, checkpoint: "Checkpoint") -> dict[str, str]:
    """One for each served name. The model need not be loaded."""
    facts = (
        checkpoint.fingerprint,
        checkpoint.quantization if checkpoint.is_quantized else settings.quantization,
        checkpoint.generation,
        settings.chat_template and read_template(settings.chat_template),
        settings.default_chat_template_kwargs,
        settings.exclude_tools_when_tool_choice_none,
        settings.reasoning_parser,
        settings.tool_call_parser,
        settings.kv_cache_dtype,
        _config_overrides(settings),
    )
    found = dict.fromkeys(settings.model_names, _digest(facts))
    for adapter in checkpoint.adapters:
        names = settings.model_names if adapter.name == OWN_ADAPTER else [adapter.name]
        found |= dict.fromkeys(names, _digest(facts, adapter.fingerprint, adapter.chat_template))
    return found


def _config_overrides(settings: Settings) -> list[str]:
    """Of vLLM's own arguments, those that edit config.json. The others tune or place it."""
    return [
        f"{flag}={value}"
        for flag, value in flags_with_values(settings)
        if flag.startswith(("--hf-overrides", "--hf_overrides"))
    ]


def _digest(*facts: object) -> str:
    return "fp_" + hashlib.sha256(msgspec.json.encode(facts, order="sorted")).hexdigest()[:16]
