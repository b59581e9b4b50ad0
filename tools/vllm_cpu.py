"""Install a real vLLM for the CPU into the Python that runs this. Needs torch, pip and g++.

PyPI's wheel is for CUDA, and vLLM's own CPU build fetches oneDNN from GitHub. So this takes the
source package from PyPI, installs its Python, and compiles only the kernels that a dense model
needs. Without oneDNN, vLLM multiplies with torch. Attention heads must be 64 or 128 wide.

The build is kept in ~/.cache/ayaserver, for other environments with the same Python and torch.
"""

import argparse
import hashlib
import os
import platform
import re
import runpy
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from concurrent.futures import ThreadPoolExecutor
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

HEAD_SIZES = [64, 128]  # each costs most of a minute of compiling
SITE = Path(sysconfig.get_path("platlib"))

# Parsing torch's headers is the larger part of the work, so the sources are joined into few units.
FAST_SOURCES = ("cpu_attn", "utils", "activation", "layernorm", "pos_encoding", "sampling_kernels")
SLOW_SOURCE = "spec_decode_utils"  # imported, but never called here

# A statement of torch_bindings.cpp that names a C++ function.
BINDING = re.compile(r"\bops\.(?:def|impl)\([^;]*?&(?P<function>\w+)\);")

# In 0.32.0, this stand-in for a Triton kernel still has the arguments of an older one.
STAND_INS = "vllm/utils/cpu_triton_utils.py"
MENDS = {
    "0.32.0": {
        r"( +block_size: int,\n)( +slot_mapping: .*\n)(?:.*KV.*BLOCK.*\n){2}": r"\2\1",
        r" +if BLOCKS_PER_KV_BLOCK != 1:\n.*\n": "",
    }
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("version", help="such as 0.32.0")
    parser.add_argument("--constraint", type=Path, help="pins for what vLLM depends on")
    options = parser.parse_args()
    if platform.machine() != "x86_64" or not shutil.which("g++") or not find_spec("torch"):
        sys.exit("Building vLLM for the CPU needs an x86-64 machine, g++ and torch.")
    pins = [f"--constraint={options.constraint}"] if options.constraint else []

    pip("install", *pins, "setuptools>=77,<81", "setuptools-scm", "setuptools-rust", "wheel")
    built = cache_folder(options.version)
    if not built.exists():
        build(options.version, built)
    pip("install", *pins, f"--requirement={built}/common.txt", "numba")
    pip("install", "--no-deps", "--force-reinstall", *built.glob("*.whl"))
    for name in ("_C", "_C_AVX2", "_C_AVX512"):  # vLLM imports the name that suits the CPU
        shutil.copyfile(built / "kernels.so", SITE / f"vllm/{name}.abi3.so")
    print(f"Installed vLLM {options.version} for the CPU, from {built}")


def cache_folder(version: str) -> Path:
    """Named after all that the build depends on, so that a stale one is never used."""
    inputs = [Path(__file__).read_text(), sys.version, metadata.version("torch")]
    inputs += [*platform.libc_ver(), subprocess.getoutput("g++ --version")]
    digest = hashlib.sha256("\n".join(inputs).encode()).hexdigest()[:16]
    caches = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return caches / f"ayaserver/vllm-{version}-{digest}"


def build(version: str, folder: Path) -> None:
    """Make `folder`, whole or not at all, with a wheel, its requirements and the kernels."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as name:
        scratch, parts = Path(name), Path(name, "parts")
        source = fetch(version, scratch)
        mend(source / STAND_INS, MENDS.get(version, {}))
        alone = ["--no-deps", "--no-build-isolation"]
        # The suffix is how vLLM knows its platform.
        pip("wheel", *alone, f"--wheel-dir={parts}", source, label=f"{version}+cpu")
        shutil.copy(source / "requirements/common.txt", parts)
        link(compile_kernels(source / "csrc", scratch), parts / "kernels.so")
        if not folder.exists():  # another run may have got there first
            parts.rename(folder)


def pip(*arguments: str | Path, label: str = "") -> None:
    env = os.environ | {"VLLM_TARGET_DEVICE": "empty"}
    if label:
        # With no cargo on the path, the build leaves out vLLM's optional Rust front end.
        env |= {"VLLM_VERSION_OVERRIDE": label, "PATH": os.defpath}
    subprocess.run([sys.executable, "-m", "pip", "--quiet", *arguments], env=env, check=True)


def fetch(version: str, scratch: Path) -> Path:
    only_source = ["--no-deps", "--no-binary=vllm", "--no-build-isolation"]
    pip("download", *only_source, f"--dest={scratch}", f"vllm=={version}", label=version)
    subprocess.run(["tar", "-xf", f"vllm-{version}.tar.gz"], cwd=scratch, check=True)
    return scratch / f"vllm-{version}"


def mend(file: Path, replacements: dict[str, str]) -> None:
    for pattern, replacement in replacements.items():
        file.write_text(re.sub(pattern, replacement, file.read_text()))


def compile_kernels(csrc: Path, scratch: Path) -> list[Path]:
    cpu = csrc / "cpu"
    write_dispatch_header = runpy.run_path(str(cpu / "generate_cpu_attn_dispatch.py"))["main"]
    write_dispatch_header.__globals__.update(HEAD_DIMS_32=HEAD_SIZES, HEAD_DIMS_16=[])
    write_dispatch_header()

    files = [cpu / f"{name}.cpp" for name in FAST_SOURCES]
    kernels = "\n".join(file.read_text() for file in files if file.exists())  # versions differ
    defined = set(re.findall(r"(\w+)\(", kernels))
    bindings = BINDING.sub(
        lambda binding: binding[0] if binding["function"] in defined else "",
        (cpu / "torch_bindings.cpp").read_text(),
    )
    torch_headers = SITE / "torch/include"
    headers = [cpu, csrc, torch_headers, torch_headers / "torch/csrc/api/include"]
    command = ["g++", "-c", "-xc++", "-", "-std=c++20", "-w", "-fPIC", "-fopenmp"]
    command += ["-mavx2", "-mf16c", "-DVLLM_CPU_EXTENSION", "-DVLLM_NUMA_DISABLED"]
    command += [
        "-DPy_LIMITED_API=3",
        *(f"-I{at}" for at in [*headers, sysconfig.get_path("include")]),
    ]

    def compile_unit(name: str, code: str, level: str) -> Path:
        built = scratch / f"{name}.o"
        subprocess.run([*command, level, f"-o{built}"], input=code, text=True, check=True)
        return built

    with ThreadPoolExecutor(2) as pool:
        jobs = [
            pool.submit(compile_unit, "kernels", kernels, "-O2"),
            pool.submit(compile_unit, "bindings", bindings, "-O0"),
            pool.submit(compile_unit, "rest", (cpu / f"{SLOW_SOURCE}.cpp").read_text(), "-O0"),
        ]
    return [job.result() for job in jobs]


def link(objects: list[Path], library: Path) -> None:
    torch = [f"-L{SITE}/torch/lib", "-ltorch", "-ltorch_cpu", "-lc10"]
    subprocess.run(
        ["g++", "-shared", "-s", "-fopenmp", *objects, *torch, "-o", library], check=True
    )


if __name__ == "__main__":
    main()
