"""Flags and environment variables, read here and nowhere else."""

from ayaserver.settings.engine_args import (
    engine_flags,
    flags_with_values,
    refuse_vllm_args,
    tuning_notice,
    vllm_only_flags,
)
from ayaserver.settings.fields import Quantization, Settings
from ayaserver.settings.parser import parse, parse_log_settings

__all__ = [
    "Quantization",
    "Settings",
    "engine_flags",
    "flags_with_values",
    "parse",
    "parse_log_settings",
    "refuse_vllm_args",
    "tuning_notice",
    "vllm_only_flags",
]
