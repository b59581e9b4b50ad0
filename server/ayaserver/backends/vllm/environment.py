"""What vLLM's processes find when they start: variables, and AITER's kernels."""

import os
import subprocess
import sys
from collections.abc import Sequence
from importlib.util import find_spec

from ayaserver.backends.vllm.arguments import is_one_node
from ayaserver.hardware.cards import Gpu, identify
from ayaserver.logs import event, stage
from ayaserver.settings import Settings

_ALWAYS = {
    "VLLM_WORKER_MULTIPROC_METHOD": "spawn",
    "VLLM_COMPUTE_NANS_IN_LOGITS": "1",  # our scheduler ends those requests
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_LOGGING_COLOR": "0",
    "PYTHONUNBUFFERED": "1",
}
_LOOPBACK = {"VLLM_HOST_IP": "127.0.0.1", "GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}


def prepare(settings: Settings, gpus: Sequence[Gpu]) -> None:
    """The operator's own values win."""
    has_aiter = find_spec("aiter") is not None
    for_cards = card_variables(gpus, has_aiter)
    for name, value in (variables(settings) | for_cards).items():
        os.environ.setdefault(name, value)
    if not os.environ.get("VLLM_PORT", "0").isdecimal():
        del os.environ["VLLM_PORT"]  # Kubernetes sets it to a URL if a Service is named vllm
    if for_cards:
        event(f"settings for {gpus[0].target}", **{name: os.environ[name] for name in for_cards})
    if has_aiter and len(gpus) > 1:
        # Its first import may copy its kernels to the home folder, without a lock. vLLM's workers
        # would all do that at once. They also report it if the import fails.
        with stage("AITER"):
            subprocess.run([sys.executable, "-P", "-c", "import aiter"], check=False)


def variables(settings: Settings) -> dict[str, str]:
    ours = {
        "VLLM_LOGGING_LEVEL": settings.log_level.upper(),
        "VLLM_ALLOW_LONG_MAX_MODEL_LEN": str(int(settings.allow_long_max_model_len)),
    }
    return _ALWAYS | ours | (_LOOPBACK if is_one_node(settings) else {})


def card_variables(gpus: Sequence[Gpu], has_aiter: bool) -> dict[str, str]:
    amd = [gpu for gpu in gpus if gpu.target.startswith("gfx")]
    if not amd:
        return {}
    recent = all(gpu.target.startswith("gfx9") and gpu.has_fp8 for gpu in amd)
    whole = not any(spec and spec.is_partition for spec in map(identify, amd))
    # AITER's kernels exist for MI300 and later, and are tuned for whole cards.
    chosen = {"VLLM_ROCM_USE_AITER": str(int(recent and whole and has_aiter))}
    if (recent and not whole) or any(gpu.target == "gfx908" for gpu in amd):
        # hipBLASLt has been very slow on partitions, and is not tuned for the MI100.
        chosen["TORCH_BLAS_PREFER_HIPBLASLT"] = "0"
    return chosen
