"""What `verify` found, as data that can go into a public bug report."""

import os
import platform
import re
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from importlib import metadata
from pathlib import Path

from ayaserver import logs
from ayaserver.checks import Check
from ayaserver.hardware.cards import Gpu
from ayaserver.planning.measured import MeasuredSpeed, Setup
from ayaserver.settings import Settings
from ayaserver.settings.fields import FLAGS

PACKAGES = ("ayaserver", "torch", "triton", "triton-rocm", "pytorch-triton-rocm", "vllm")
_SHORTEST_SECRET = 6  # of vLLM's values: shorter ones, such as numbers, occur in any text


@dataclass
class Report:
    checks: list[Check] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)  # why each other check did not run
    cards: tuple[Gpu, ...] = ()
    setup: Setup | None = None
    left_out: list[str] = field(default_factory=list)
    speed: MeasuredSpeed | None = None

    @property
    def ok(self) -> bool:
        return all(check.ok for check in self.checks)

    def as_json(self) -> dict[str, object]:
        versions = {"python": platform.python_version(), "kernel": platform.release()}
        for name in PACKAGES:
            with suppress(metadata.PackageNotFoundError):
                versions[name] = metadata.version(name)
        head = {"ok": self.ok, "version": versions.pop("ayaserver", "unknown")}
        checks = [check._asdict() for check in self.checks]
        return head | {"versions": versions} | asdict(self) | {"checks": checks}


def without_secrets(text: str, settings: Settings) -> str:
    """An error from a library may quote what it was given."""
    secrets = [getattr(settings, name) for name, flag in FLAGS.items() if flag.secret]
    values = (
        word.partition("=")[2] if word.startswith("-") else word for word in settings.vllm_args
    )
    secrets += [value for value in values if len(value) >= _SHORTEST_SECRET]
    for secret in filter(None, secrets):
        text = text.replace(secret, "***")
    return logs.redact(text)


def without_names(text: str, settings: Settings) -> str:
    """A model's name or folder may be private, and a URL in its place may be signed."""
    given = [(settings.model_id or settings.model_dir, "<model>"), (os.path.expanduser("~"), "~")]
    given += [(word, "<adapter>") for pair in settings.lora_modules for word in pair]
    marks = {
        spelling: mark
        for name, mark in given
        for spelling in (name, logs.redact(name), logs.redact(str(Path(name).absolute())))
        if spelling.strip("/")
    }
    names = "|".join(map(re.escape, sorted(marks, key=len, reverse=True)))
    return re.sub(rf"(?<![\w.)`])(?:{names})(?![\w-])", lambda found: marks[found[0]], text)
