"""The host's memory, within its container's limit, and what its CPU computes natively."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

# x86 and Arm features.
_FEATURES = {"bfloat16": {"avx512_bf16", "amx_bf16", "bf16"}, "float16": {"amx_fp16", "asimdhp"}}
# By a line's controller in /proc/self/cgroup: its mount, limit file, and count of anonymous memory.
_CGROUPS = {
    "": ("sys/fs/cgroup", "memory.max", "anon"),
    "memory": ("sys/fs/cgroup/memory", "memory.limit_in_bytes", "total_rss"),
}


@dataclass(frozen=True, kw_only=True)
class Host:
    total_bytes: int
    free_bytes: int
    dtypes: tuple[str, ...] = ("float32",)


def detect_host(root: Path = Path("/")) -> Host:
    memory = psutil.virtual_memory()
    total, free = memory.total, memory.available
    for limit, used in _cgroup_limits(root):
        total, free = min(total, limit), min(free, max(0, limit - used))
    features = set(_read(root / "proc/cpuinfo").split())
    native = (dtype for dtype, needed in _FEATURES.items() if needed & features)
    return Host(total_bytes=total, free_bytes=free, dtypes=("float32", *native))


def _cgroup_limits(root: Path) -> list[tuple[int, int]]:
    """The limit and use of our group and each above it. Cached files can be dropped: not use."""
    limits = []
    for line in _read(root / "proc/self/cgroup").splitlines():
        _, controller, path = line.split(":", 2)
        if controller not in _CGROUPS:
            continue
        mount, limit_file, used_key = _CGROUPS[controller]
        own = Path(path.lstrip("/"))
        for group in (root / mount / folder for folder in (own, *own.parents)):
            with suppress(ValueError):  # no such file, or "max"
                stat = dict(row.split() for row in _read(group / "memory.stat").splitlines())
                limits.append((int(_read(group / limit_file)), int(stat.get(used_key, 0))))
    return limits


def _read(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""
