import errno
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from ayaserver.backends.vllm.environment import card_variables
from ayaserver.errors import StartupError
from ayaserver.hardware import cards, detect, kfd
from ayaserver.hardware.host import detect_host
from ayaserver.kernels.checking.offline import _AbsentCard
from ayaserver.units import GIB, MIB


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return root


def node(number, version):
    return {
        f"{number}/properties": f"simd_count 416\ngfx_target_version {version}\n"
        f"drm_render_minor {127 + number}\nlocal_mem_size 0\n",
        f"{number}/mem_banks/0/properties": "heap_type 1\nsize_in_bytes 68702699520\n",
        f"{number}/mem_banks/1/properties": "heap_type 0\nsize_in_bytes 999\n",
    }


def test_the_driver_lists_our_cards_in_order(tmp_path, monkeypatch):
    cpu = {"0/properties": "cpu_cores_count 16\nsimd_count 0\ngfx_target_version 0\n"}
    write(tmp_path, cpu | node(10, 90402) | node(2, 90010) | node(3, 90008))
    read_text = Path.read_text

    def refuse_node_3(path):
        if path.parent.name == "3":
            raise OSError(errno.EPERM, "another container's card")
        return read_text(path)

    assert [card.target for card in kfd.read_cards(tmp_path)] == ["gfx90a", "gfx908", "gfx942"]
    monkeypatch.setattr(Path, "read_text", refuse_node_3)
    assert kfd.read_cards(tmp_path) == [
        kfd.Card(node=2, target="gfx90a", total_bytes=68702699520, render_minor=129),
        kfd.Card(node=10, target="gfx942", total_bytes=68702699520, render_minor=137),
    ]
    assert kfd.read_cards(tmp_path / "no-driver") == []


@pytest.mark.parametrize(
    ("spec", "sizes"),
    [
        ("mi100", [32]),
        (" 2 X MI210 ", [64, 64]),
        ("mi250x", [64, 64]),
        ("mi300x", [192]),
        ("mi300x-dpx,2xmi300x_cpx", [96, 24, 24]),
    ],
)
def test_named_cards(spec, sizes):
    assert [gpu.total_bytes / GIB for gpu in cards.named(spec).gpus] == sizes


@pytest.mark.parametrize("spec", ["mi999", "", "2x", "0xmi210", "999999999xmi210", "mi210,"])
def test_other_names_are_refused(spec):
    with pytest.raises(StartupError, match="--gpu"):
        cards.named(spec)


@pytest.mark.parametrize(
    ("hip", "properties", "target", "bandwidth"),
    [
        ("7.0", {"gcnArchName": "gfx942:sramecc+:xnack-"}, "gfx942", 5.3e12 / 8),
        ("7.0", {"gcnArchName": "gfx1100"}, "gfx1100", None),
        (None, {"memory_clock_rate": 2619000, "memory_bus_width": 5120}, "sm_90", 3.352e12),
    ],
)
def test_detection_asks_torch(monkeypatch, hip, properties, target, bandwidth):
    card = SimpleNamespace(name="card", major=9, minor=0, **properties)
    monkeypatch.setattr(torch.version, "hip", hip)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda index: (20 * GIB, 24 * GIB))
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda index: card)
    (gpu,) = detect.detect().gpus
    assert (gpu.target, gpu.free_bytes, gpu.total_bytes) == (target, 20 * GIB, 24 * GIB)
    assert gpu.bandwidth == (bandwidth and pytest.approx(bandwidth, rel=1e-3))


def test_a_subprocess_sees_the_same_machine(monkeypatch, tmp_path):
    monkeypatch.setattr(detect, "_DRIVER_FILES", (tmp_path,))
    found = detect.detect_in_subprocess()
    assert len(found.gpus) == torch.cuda.device_count()
    assert found.host.total_bytes == detect_host().total_bytes


def test_a_subprocess_imports_nothing_from_the_working_directory(monkeypatch, tmp_path):
    (tmp_path / "torch.py").write_text("raise SystemExit('imported from the working directory')")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(detect, "_DRIVER_FILES", (tmp_path,))
    assert len(detect.detect_in_subprocess().gpus) == torch.cuda.device_count()


@pytest.mark.parametrize(
    ("body", "reason"),
    [("raise RuntimeError('HIP error\\nmore')", "HIP error"), ("exit(3)", ".* status 3 .*")],
)
def test_a_subprocess_says_why_it_found_no_cards(monkeypatch, tmp_path, body, reason):
    (tmp_path / "torch.py").write_text(f"def __getattr__(name): {body}")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    monkeypatch.setattr(detect, "_DRIVER_FILES", (tmp_path,))
    with pytest.raises(StartupError, match=rf"^Cannot query the GPUs: {reason}\. Run"):
        detect.detect_in_subprocess()


@pytest.mark.parametrize(
    "files",
    [
        {
            "proc/self/cgroup": "0::/pod/container\n",
            "sys/fs/cgroup/pod/container/memory.max": "max\n",
            "sys/fs/cgroup/pod/container/cpu.max": "150000 100000\n",
            "sys/fs/cgroup/pod/cpu.max": "max 100000\n",
            "sys/fs/cgroup/pod/memory.max": f"{64 * MIB}\n",
            "sys/fs/cgroup/pod/memory.stat": f"anon {24 * MIB}\nfile {30 * MIB}\n",
        },
        {
            "proc/self/cgroup": "5:cpu,cpuacct:/\n4:memory:/as/the/host/sees/it\n",
            "sys/fs/cgroup/cpu/cpu.cfs_quota_us": "200000\n",
            "sys/fs/cgroup/cpu/cpu.cfs_period_us": "100000\n",
            "sys/fs/cgroup/memory/memory.limit_in_bytes": f"{64 * MIB}\n",
            "sys/fs/cgroup/memory/memory.stat": f"total_cache {30 * MIB}\ntotal_rss {24 * MIB}\n",
        },
    ],
)
def test_the_host_stays_within_the_containers_limits(tmp_path, monkeypatch, files):
    monkeypatch.setattr("os.cpu_count", lambda: 96)
    assert detect_host(tmp_path).cpus == 96
    host = detect_host(write(tmp_path, files))
    assert (host.total_bytes, host.free_bytes, host.cpus) == (64 * MIB, 40 * MIB, 2)


def test_native_types_follow_the_cpus_features(tmp_path):
    assert detect_host(write(tmp_path, {"proc/cpuinfo": "flags : avx2 f16c"})).dtypes == (
        "float32",
    )
    assert "bfloat16" in detect_host(write(tmp_path, {"proc/cpuinfo": "flags : amx_bf16"})).dtypes


@pytest.mark.parametrize(
    ("card", "teraflops"),
    [("mi100", 184.6), ("mi210", 181), ("mi250x", 383 / 2), ("mi325x", 1307.4), ("mi355x", 2516.6)],
)
def test_the_table_gives_amds_peak_rates(card, teraflops):
    spec = cards.SPECS[card]
    flops = spec.matrix_rate * spec.compute_units * spec.clock
    assert flops == pytest.approx(teraflops * 1e12, rel=1e-3)


@pytest.mark.parametrize("card", cards.SPECS)
def test_a_device_is_recognised_although_the_driver_keeps_some_memory(card):
    gpu = cards.CARDS[card][0]
    seen = replace(gpu, name="AMD Radeon Graphics", total_bytes=gpu.total_bytes - 300 * MIB)
    assert cards.identify(seen) is cards.SPECS[card]


@pytest.mark.parametrize(
    ("card", "aiter"),
    [("mi300a", "1"), ("mi325x", "1"), ("mi355x", "1"), ("mi325x-dpx", "0"), ("mi355x-dpx", "0")],
)
def test_half_of_a_large_card_is_no_whole_card(card, aiter):
    assert card_variables(cards.CARDS[card], True)["VLLM_ROCM_USE_AITER"] == aiter


@pytest.mark.parametrize(("units", "gib"), [(80, 192), (76, 192), (304, 96)])
def test_a_card_that_the_table_lacks_is_not_taken_for_another(units, gib):
    gpu = replace(cards.CARDS["mi300x"][0], compute_units=units, total_bytes=gib * 1024 * MIB)
    assert cards.identify(gpu) is None
    assert card_variables([gpu], True)["VLLM_ROCM_USE_AITER"] == "1"


def test_an_absent_card_has_its_own_lds_and_compute_units():
    for name, figures in {"gfx950": (160 * 1024, 256), "gfx1100": (64 * 1024, 104)}.items():
        assert tuple(_AbsentCard(name).get_device_properties(0).values()) == figures
        assert cards.lds_bytes(name) == figures[0]
