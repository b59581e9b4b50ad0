"""Print constraints/image.txt: all that the server needs, at the versions installed here."""

import tomllib
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

HEADER = """\
# Written by `make image-pins`. These versions apply to whatever the base image lacks or has too
# old. The base's tag pins the rest: vLLM, and ROCm's torch and Triton.
"""


def needed() -> dict[str, str]:
    pyproject = Path(__file__).resolve().parents[1] / "pyproject.toml"
    project = tomllib.loads(pyproject.read_text())["project"]
    roots = project["dependencies"] + project["optional-dependencies"]["bitsandbytes"]
    queue = [(Requirement(line), "") for line in roots]
    seen: set[tuple[str, str]] = set()
    while queue:
        requirement, parent_extra = queue.pop()
        name = canonicalize_name(requirement.name)
        if requirement.marker and not requirement.marker.evaluate({"extra": parent_extra}):
            continue
        for extra in {"", *requirement.extras}:
            if (name, extra) not in seen:
                seen.add((name, extra))
                queue += [(Requirement(line), extra) for line in metadata.requires(name) or []]
    # These vary with torch's build and with Python's version, so cpu.txt does not pin them either.
    loose = ("cuda-", "nvidia-", "setuptools", "triton")
    names = sorted({name for name, _ in seen if not name.startswith(loose)})
    return {name: metadata.version(name).partition("+")[0] for name in names}


if __name__ == "__main__":
    print(HEADER + "\n".join(f"{name}=={version}" for name, version in needed().items()))
