"""Install ayaserver into an image, for the Dockerfile and blubber.yaml alike.

    python3 image/install.py dependencies | test-tools | server

Everything goes into a virtual environment that also sees the base image's packages. The base is
never changed, and its versions stay in use wherever they are good enough, because its vLLM was
built against them. What has to be added comes at the version in constraints/.
"""

import json
import re
import shutil
import site
import subprocess
import sys
import sysconfig
import tempfile
import tomllib
import venv
from importlib import metadata
from pathlib import Path

PROJECT = Path(__file__).resolve().parents[1]
PYPROJECT = tomllib.loads((PROJECT / "pyproject.toml").read_text())
PREFIX = Path("/opt/lib/venv")  # Blubber's builders may write only here and in /srv/app
# Built for the base's GPUs. PyPI's packages of these names are built for NVIDIA's.
GPU_BUILDS = {"torch", "torchaudio", "torchvision", "triton", "vllm"}


def main(step: str) -> None:
    python = environment(PREFIX)
    if step == "dependencies":
        check_compiler()
        install_dependencies(python)
    elif step == "test-tools":
        wanted = PYPROJECT["dependency-groups"]["dev"]
        install(python, wanted, read_pins(PROJECT / "constraints/cpu.txt"))
    elif step == "server":
        # An isolated build would still see the base's setuptools first, however old.
        pip(python, "--no-deps", "--no-build-isolation", str(PROJECT))
        check_imports(python)
        Path(shutil.copy(PROJECT / "image/entrypoint.sh", PROJECT)).chmod(0o755)
        Path(shutil.copy(PROJECT / "image/vllm.sh", python.with_name("vllm"))).chmod(0o755)
    else:
        sys.exit(__doc__)


def environment(prefix: Path) -> Path:
    python = prefix / "bin/python"
    if not python.exists():
        venv.create(prefix, symlinks=True)
        # Not --system-site-packages, which misses a base whose own Python is a virtual environment.
        lines = [f"import site; site.addsitedir({path!r})\n" for path in site.getsitepackages()]
        next(prefix.glob("lib/python*/site-packages")).joinpath("base.pth").write_text(
            "".join(lines)
        )
    return python


def install_dependencies(python: Path) -> None:
    project = PYPROJECT["project"]
    wanted = project["dependencies"] + project["optional-dependencies"]["bitsandbytes"]
    wanted += PYPROJECT["build-system"]["requires"]
    install(python, wanted, read_pins(PROJECT / "constraints/image.txt"))


def install(python: Path, wanted: list[str], pins: dict[str, str]) -> None:
    base = {canonical(package.name or ""): package.version for package in metadata.distributions()}
    if "torch" not in base:
        print("WARNING: this base has no torch. PyPI's cannot use AMD GPUs.", file=sys.stderr)
    held = {name: version for name, version in pins.items() if name not in base}
    with tempfile.TemporaryDirectory() as folder:
        constraints, report = Path(folder, "constraints.txt"), Path(folder, "report.json")
        arguments = ["--constraint", str(constraints), *wanted]
        # A package of the base that proves too old gets its pin, which may outdate another.
        while True:
            constraints.write_text("".join(f"{name}=={held[name]}\n" for name in held))
            pip(python, "--quiet", "--dry-run", "--report", str(report), *arguments)
            planned = json.loads(report.read_text())["install"]
            changes = {canonical(item["metadata"]["name"]) for item in planned}
            if replaced := sorted(changes & GPU_BUILDS & base.keys()):
                sys.exit(
                    f"pip would replace the base image's {replaced[0]} {base[replaced[0]]} with a "
                    "build from PyPI. Choose a base whose version pyproject.toml allows."
                )
            outdated = changes & pins.keys() - held.keys()
            if not outdated:
                break
            held |= {name: pins[name] for name in outdated}
        before = conflicts(python)
        pip(python, *arguments)
    if new := [line for need, line in conflicts(python).items() if need not in before]:
        sys.exit(
            "\n".join(["What was added conflicts with the base image:", *new])
            + "\nPin versions in constraints/ that suit the base, or choose another base."
        )


def conflicts(python: Path) -> dict[str, str]:
    """What pip finds amiss, by the requirement that is not met."""
    done = subprocess.run([python, "-m", "pip", "check"], capture_output=True, text=True)
    lines = re.findall(r"^\S+ \S+ (?:has requirement|requires) .*", done.stdout, re.MULTILINE)
    return {line.partition(", but you have")[0]: line for line in lines}


def check_compiler() -> None:
    """Triton compiles a C module against Python's headers before it launches its first kernel."""
    # Triton's scheme. On some Ubuntu builds of Python the default one names an empty folder.
    headers = sysconfig.get_path("include", "posix_prefix")
    command = ["gcc", "-fsyntax-only", "-xc", "-I", headers, "-"]
    if subprocess.run(command, input=b"#include <Python.h>\n").returncode:
        sys.exit(f"Triton needs the headers of {sys.executable}. Add its -dev package to the base.")


def check_imports(python: Path) -> None:
    modules = ["ayaserver.commands.serve", "ayaserver.backends.torch", "bitsandbytes", "kserve"]
    if any(metadata.distributions(name="vllm")):
        modules.append("vllm")  # no deeper: its engine looks for a GPU, and builders have none
    else:
        print("WARNING: this base has no vLLM, so only the torch backend works.", file=sys.stderr)
    # What the imports leave in the caches would belong to the builder, and block the server's user.
    with tempfile.TemporaryDirectory() as folder:
        caches = ["HOME", "TMPDIR", "XDG_CACHE_HOME", "XDG_CONFIG_HOME", "TRITON_CACHE_DIR"]
        command = ["env", *(f"{name}={folder}" for name in caches), str(python), "-I", "-c"]
        subprocess.run([*command, f"import {', '.join(modules)}"], check=True)


def pip(python: Path, *arguments: str) -> None:
    command = [str(python), "-m", "pip", "install", "--no-cache-dir", *arguments]
    if subprocess.run(command).returncode:
        sys.exit("pip failed: see its message above.")


def read_pins(path: Path) -> dict[str, str]:
    pairs = re.findall(r"^([\w.-]+)==(\S+)", path.read_text(), re.MULTILINE)
    return {canonical(name): version for name, version in pairs}


def canonical(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


if __name__ == "__main__":
    main(" ".join(sys.argv[1:]))
