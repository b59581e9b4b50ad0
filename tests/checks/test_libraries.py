import struct
import zlib
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from ayaserver.checks import libraries
from ayaserver.checks.bundles import bundled_targets
from ayaserver.checks.libraries import covers, read_rocm_builds, run_isolated

BITSANDBYTES = Path(find_spec("bitsandbytes").origin).parent


def bundle(*targets):
    names = ["host-x86_64-unknown-linux--", *(f"hipv4-amdgcn-amd-amdhsa--{t}" for t in targets)]
    entries = (struct.pack("<QQQ", 0, 1, len(name)) + name.encode() for name in names)
    return b"__CLANG_OFFLOAD_BUNDLE__" + struct.pack("<Q", len(names)) + b"".join(entries)


def test_a_target_must_be_in_every_bundle():
    compressed = b"CCOB" + struct.pack("<HHIIQ", 2, 0, 0, 0, 0) + zlib.compress(bundle("gfx90a"))
    library = b"CCOB by chance" + bundle("gfx90a:xnack-", "gfx942") + compressed + b"CCOB"
    assert bundled_targets(library) == {"gfx90a"}
    assert bundled_targets(b"gfx90a" + bundle("gfx90a")[:40]) == set()


def test_bitsandbytes_real_libraries_are_read():
    assert read_rocm_builds(BITSANDBYTES, "gfx90a", None)[0]
    ok, found = read_rocm_builds(BITSANDBYTES, "gfx803", None)
    assert not ok
    assert "no code for gfx803 in libbitsandbytes_rocm" in found


@pytest.mark.parametrize(
    ("rocm", "ok", "words"),
    [
        ("7.2.53211", True, "in each of its 2 ROCm 7 libraries"),
        ("6.4.43482", False, "no code for gfx950 in libbitsandbytes_rocm64.so"),
        ("5.7.31921", False, "has no ROCm 5 library"),
        (None, True, "except libbitsandbytes_rocm64.so"),
    ],
)
def test_only_the_libraries_that_would_load_count(tmp_path, monkeypatch, rocm, ok, words):
    for version, targets in {64: ["gfx942"], 70: ["gfx950"], 72: ["gfx950"]}.items():
        (tmp_path / f"libbitsandbytes_rocm{version}.so").write_bytes(bundle(*targets))
    spec = SimpleNamespace(origin=tmp_path / "__init__.py")
    monkeypatch.setattr(libraries, "find_spec", lambda name: spec)
    monkeypatch.setattr(torch.version, "hip", rocm)
    passed, detail = libraries.check_bitsandbytes("gfx950")
    assert passed is ok
    assert words in detail


def test_bitsandbytes_without_rocm(tmp_path):
    assert read_rocm_builds(tmp_path, "gfx90a", None) == (False, "has no ROCm library")


@pytest.mark.parametrize(
    ("built", "target", "expected"),
    [
        ("gfx90a:xnack- gfx942", "gfx90a", True),
        ("gfx90a gfx942", "gfx908", False),
        ("sm_80 sm_90a", "sm_86", True),
        ("sm_80 sm_100", "sm_90", False),
        ("sm_80 compute_80", "sm_90", True),
        ("sm_90", "gfx90a", False),
    ],
)
def test_which_builds_cover_a_target(built, target, expected):
    assert covers(built.split(), target) is expected


def test_a_library_that_kills_its_process_fails_only_its_check(tmp_path, monkeypatch):
    (tmp_path / "torch.py").write_text(
        "import os\nos.write(2, b'invalid device function')\nos.kill(os.getpid(), 9)"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    check = run_isolated("torch", None)
    assert not check.ok
    assert "SIGKILL (invalid device function)" in check.detail
