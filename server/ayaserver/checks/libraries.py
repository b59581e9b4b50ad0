"""Checks of torch, bitsandbytes and the kernels.

Each runs as `python -m ayaserver.checks.libraries NAME [TARGET]`, since GPU code that was not
built for a card can end the process that tries it. Without a target they try the cards present.
"""

import os
import re
import sys
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

from ayaserver import isolated
from ayaserver.checks import Check
from ayaserver.checks.bundles import bundled_targets
from ayaserver.hardware.cards import Gpu
from ayaserver.units import GIB

_SECONDS = 900  # compiling every kernel on a small machine takes minutes
_LARGE_CACHE_GIB = 4  # with the context and the other inputs
_GET_TORCH = "Use the ayaserver image, or install a build of torch for this card."
_SLOWER = "The server runs slower references in place of kernels that fail."
_WITHOUT_BITSANDBYTES = "int8 and NF4 work without it on the torch backend, but not on vLLM."


def run_isolated(name: str, target: str | None) -> Check:
    arguments = name, *filter(None, [target])
    try:
        found = isolated.ask(__name__, *arguments, answer_type=tuple[bool, str], seconds=_SECONDS)
    except isolated.NoAnswerError as error:
        way_out = f"To see all of its output, run: {error.command}"
        if error.hung:
            way_out = "Look for GPU faults in `dmesg`."
        return Check(name, False, f"The check {error}. {way_out}")
    return Check(name, *found)


def check_torch(target: str | None) -> tuple[bool, str]:
    import torch

    from ayaserver.hardware.detect import detect

    gpus = () if target else detect().gpus
    targets = sorted({target} if target else {gpu.target for gpu in gpus})
    # `torch.cuda.get_arch_list` is empty unless a card is present.
    built = (getattr(torch._C, "_cuda_getArchFlags", str)() or "").split()
    found = f"torch {torch.__version__} is built for {', '.join(built) or 'the CPU only'}"
    if missing := [each for each in targets if not covers(built, each)]:
        return False, f"{found}, not for {', '.join(missing)}. {_GET_TORCH}"
    if target:
        return True, f"{found}."
    for index, gpu in enumerate(gpus):
        ones = torch.ones(64, 64, device=f"cuda:{index}", dtype=torch.float16)
        if not (ones @ ones == 64).all():
            return False, f"{found}, but multiplies wrongly on {gpu.name}. {_GET_TORCH}"
    if not gpus and torch.version.hip:
        hiding = "HIP_VISIBLE_DEVICES and ROCR_VISIBLE_DEVICES"
        return False, f"{found}, but sees no card. Check device access, {hiding}."
    return True, f"{found}, and sees {', '.join(gpu.name for gpu in gpus) or 'no GPU'}."


def covers(built: list[str], target: str) -> bool:
    """Whether code built for these architectures runs on the target."""
    if target.startswith("gfx"):
        return target in (name.partition(":")[0] for name in built)
    wanted = int(target.removeprefix("sm_"))
    return any(
        int(number) <= wanted and (kind == "compute" or int(number) // 10 == wanted // 10)
        for kind, number in re.findall(r"(sm|compute)_(\d+)", " ".join(built))
    )


def check_bitsandbytes(target: str | None) -> tuple[bool, str]:
    spec = find_spec("bitsandbytes")
    if not spec or not spec.origin:
        return True, f"Not installed. {_WITHOUT_BITSANDBYTES}"
    name = f"bitsandbytes {metadata.version('bitsandbytes')}"
    way_out = f"{_WITHOUT_BITSANDBYTES} Install a release or a build that covers this card."
    if target and target.startswith("gfx"):
        import torch

        ok, found = read_rocm_builds(Path(spec.origin).parent, target, torch.version.hip)
        return ok, f"{name} {found}." + ("" if ok else f" {way_out}")
    if target:
        return True, f"{name} was not checked: for {target} that needs the card."
    from ayaserver.loading.bitsandbytes import probe

    device = next(iter(_cards()), "cpu")
    if problem := probe(device):
        return False, f"{name} fails on {device}: {problem.rstrip('.')}. {way_out}"
    return True, f"{name} quantizes on {device}."


def read_rocm_builds(folder: Path, target: str, rocm: str | None) -> tuple[bool, str]:
    """bitsandbytes loads one library of ROCm's major version, so each of those needs the target.

    Where torch has no `rocm`, any library may be the one.
    """
    major = (rocm or "").partition(".")[0]
    files, kind = sorted(folder.glob(f"libbitsandbytes_rocm{major}*.so")), f"ROCm {major}".strip()
    if not files:
        return False, f"has no {kind} library"
    lacking = [file.name for file in files if target not in bundled_targets(file.read_bytes())]
    if not lacking:
        return True, f"has code for {target} in each of its {len(files)} {kind} libraries"
    if not rocm and len(lacking) < len(files):
        return True, f"has code for {target} in its ROCm libraries, except {', '.join(lacking)}"
    return False, f"has no code for {target} in {', '.join(lacking)}"


def check_kernels(target: str | None) -> tuple[bool, str]:
    cards = {} if target else _cards()
    on_cpu = not (target or cards)
    if not find_spec("triton"):
        if on_cpu:
            return True, "Not needed on a CPU."
        return False, f"Triton is not installed. Install the one that torch names. {_SLOWER}"
    os.environ["TRITON_INTERPRET"] = "1" if on_cpu else "0"
    from ayaserver.kernels.checking.survey import check_device, check_target, without_spills

    if target:
        problems, passed = check_target(target), f"compiles for {target}"
    elif on_cpu:
        problems, passed = check_device("cpu"), "matches its reference under Triton's interpreter"
    else:
        problems, places = [], []
        for device, gpu in cards.items():
            found, place = _check_card(device, gpu)
            problems += found
            places.append(place)
        passed = f"matches its reference {'; '.join(places)}"
    problems, spills = without_spills(problems)
    if problems:
        way_out = "Fix any other failed check, then try the Triton version that torch names."
        return False, f"{'; '.join(problems).rstrip('.')}. {_SLOWER} {way_out}"
    worst = ", ".join(f"{name} up to {count}" for name, count in spills.items())
    slow = f" Some spill registers, which costs only speed: {worst}." if spills else ""
    return True, f"Every kernel {passed}.{slow}"


def _check_card(device: str, gpu: Gpu) -> tuple[list[str], str]:
    """What went wrong, and what was tried. Beside a running server, memory may be short."""
    import torch

    from ayaserver.kernels.checking.survey import check_device

    names = [name for name in gpu.dtypes if name != "float32"]
    has_room = gpu.free_bytes >= _LARGE_CACHE_GIB * GIB
    cache = "also with a cache past 2 GiB"
    if not has_room:
        cache = f"but a cache past 2 GiB was not tried: that needs {_LARGE_CACHE_GIB} GiB free"
    problems = check_device(device, [getattr(torch, name) for name in names], has_room)
    return problems, f"on {device} in {' and '.join(names)}, {cache}"


def _cards() -> dict[str, Gpu]:
    """One of each kind, by its device."""
    from ayaserver.hardware.detect import detect_in_subprocess

    kinds: dict[str, tuple[str, Gpu]] = {}
    for index, gpu in enumerate(detect_in_subprocess().gpus):
        kinds.setdefault(gpu.target, (f"cuda:{index}", gpu))
    return dict(kinds.values())


CHECKS = {"torch": check_torch, "bitsandbytes": check_bitsandbytes, "kernels": check_kernels}

if __name__ == "__main__":
    isolated.answer(CHECKS[sys.argv[1]](sys.argv[2] if sys.argv[2:] else None))
