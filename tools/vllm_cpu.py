"""Install a real vLLM for the CPU into the Python that runs this. Needs torch, pip and g++.

PyPI's wheel is for CUDA, and vLLM's own CPU build fetches oneDNN from GitHub. So this takes the
source package from PyPI, installs its Python unchanged, and compiles only the kernels that a dense
model needs. Without oneDNN, vLLM multiplies with torch. Attention heads must be 64 or 128 wide.
"""

import argparse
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
from importlib.util import find_spec
from pathlib import Path

HEAD_SIZES = [64, 128]  # each costs most of a minute of compiling
SITE = Path(sysconfig.get_path("platlib"))

# Parsing torch's headers is the larger part of the work, so the sources are joined into few units.
FAST_SOURCES = ("cpu_attn", "utils", "activation", "layernorm", "pos_encoding", "sampling_kernels")
SLOW_SOURCE = "spec_decode_utils"  # imported, but never called here

# A statement of torch_bindings.cpp that names a C++ function.
BINDING = re.compile(r"\bops\.(?:def|impl)\([^;]*?&(?P<function>\w+)\);")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("version", help="such as 0.24.0")
    parser.add_argument("--constraint", type=Path, help="pins for what vLLM depends on")
    options = parser.parse_args()
    if platform.machine() != "x86_64" or not shutil.which("g++") or not find_spec("torch"):
        sys.exit("Building vLLM for the CPU needs an x86-64 machine, g++ and torch.")
    pins = [f"--constraint={options.constraint}"] if options.constraint else []

    with tempfile.TemporaryDirectory() as scratch:
        pip("install", *pins, "setuptools>=77,<81", "setuptools-scm", "setuptools-rust", "wheel")
        source = fetch(options.version, Path(scratch))
        pip("install", *pins, f"--requirement={source}/requirements/common.txt", "numba")
        # The suffix is how vLLM knows its platform.
        pip("install", "--no-deps", "--no-build-isolation", source, label=f"{options.version}+cpu")
        link(compile_kernels(source / "csrc", Path(scratch)))
    print(f"Installed vLLM {options.version} for the CPU")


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

    def build(name: str, code: str, level: str) -> Path:
        built = scratch / f"{name}.o"
        subprocess.run([*command, level, f"-o{built}"], input=code, text=True, check=True)
        return built

    with ThreadPoolExecutor(2) as pool:
        jobs = [
            pool.submit(build, "kernels", kernels, "-O2"),
            pool.submit(build, "bindings", bindings, "-O0"),
            pool.submit(build, "rest", (cpu / f"{SLOW_SOURCE}.cpp").read_text(), "-O0"),
        ]
    return [job.result() for job in jobs]


def link(objects: list[Path]) -> None:
    library = SITE / "vllm/_C.abi3.so"
    torch = [f"-L{SITE}/torch/lib", "-ltorch", "-ltorch_cpu", "-lc10"]
    subprocess.run(
        ["g++", "-shared", "-s", "-fopenmp", *objects, *torch, "-o", library], check=True
    )
    for features in ("AVX2", "AVX512"):  # vLLM imports the name that suits the CPU
        shutil.copyfile(library, library.with_name(f"_C_{features}.abi3.so"))


if __name__ == "__main__":
    main()
