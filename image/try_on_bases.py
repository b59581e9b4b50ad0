"""Run install.py's step for dependencies on a likeness of each of vLLM's ROCm images.

An image takes tens of gigabytes, but pip decides from metadata alone. So a likeness has only the
metadata of what that vLLM's requirements/rocm.txt resolved to on the day of its release.
"""

import json
import subprocess
import sys
import tarfile
import tempfile
import venv
from importlib import metadata
from pathlib import Path
from typing import Any

import httpx

from image.install import PROJECT

# What each version's docker/Dockerfile.rocm_base builds, and what its Dockerfile.rocm adds.
BASES = {
    "0.24.0": ["torch==2.11.0", "torchvision==0.26.0"],
    "0.32.0": ["torch==2.13.0", "torchvision==0.28.0", "opentelemetry-api<=1.40.0"],
}
NVIDIA = ("cuda-", "nvidia-")  # PyPI's torch needs these, and ROCm's does not


def main() -> None:
    for version in BASES:
        print(f"== vLLM {version}", flush=True)
        with tempfile.TemporaryDirectory() as name:
            python = make_base(version, Path(name))
            code = f"install_dependencies(environment(Path({name!r}, 'venv')))"
            command = [python, "-c", f"from image.install import *; {code}"]
            if subprocess.run(command, cwd=PROJECT).returncode:
                sys.exit(f"The image would not build on vLLM {version}.")
    print(f"The dependencies install on vLLM {' and '.join(BASES)}, with no new conflict.")


def make_base(version: str, folder: Path) -> Path:
    released = fetch_requirements(version, folder)
    requirements = folder / f"vllm-{version}/requirements"
    venv.create(folder / "base")
    [site] = folder.glob("base/lib/python*/site-packages")
    (site / "pip").symlink_to(str(metadata.distribution("pip").locate_file("pip")))
    for package in resolve(requirements / "rocm.txt", BASES[version], released):
        needs = package.get("requires_dist", [])
        write_metadata(site, package["name"], package["version"], needs)
    text = "\n".join((requirements / name).read_text() for name in ("common.txt", "rocm.txt"))
    lines = (line.partition("#")[0].strip() for line in text.splitlines())
    write_metadata(site, "vllm", version, [line for line in lines if line[:1].isalpha()])
    return folder / "base/bin/python"


def fetch_requirements(version: str, folder: Path) -> str:
    """Unpack them from the source package, and return the time of its release."""
    accept = {"Accept": "application/vnd.pypi.simple.v1+json"}
    with httpx.Client(headers=accept, follow_redirects=True, timeout=180) as http:
        files = http.get("https://pypi.org/simple/vllm/").raise_for_status().json()["files"]
        [source] = (file for file in files if file["filename"] == f"vllm-{version}.tar.gz")
        (folder / "source").write_bytes(http.get(source["url"]).raise_for_status().content)
    with tarfile.open(folder / "source") as archive:
        wanted = (member for member in archive if "/requirements/" in member.name)
        archive.extractall(folder, wanted, filter="data")
    return source["upload-time"]


def resolve(requirements: Path, more: list[str], before: str) -> list[dict[str, Any]]:
    """The metadata of each package that these came to at that time."""
    pinned = requirements.with_name("pinned.txt")
    uv = [sys.executable, "-m", "uv", "pip", "compile", "--quiet", "--system-certs"]
    uv += ["--no-annotate", "--no-header", f"--exclude-newer={before}", str(requirements), "-"]
    pins = subprocess.check_output(uv, input="\n".join(more), text=True).split()
    pinned.write_text("\n".join(pin for pin in pins if not pin.startswith(NVIDIA)))
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--dry-run", "--report=-"]
    pip += ["--no-deps", "--ignore-installed", f"--requirement={pinned}"]
    return [item["metadata"] for item in json.loads(subprocess.check_output(pip))["install"]]


def write_metadata(site: Path, name: str, version: str, needs: list[str]) -> None:
    info = site / f"{name.replace('-', '_')}-{version}.dist-info"
    info.mkdir()
    lines = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    lines += [f"Requires-Dist: {need}" for need in needs if not need.startswith(NVIDIA)]
    (info / "METADATA").write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main()
