"""Choosing the type that the model computes in, and the format of its weights."""

from collections.abc import Sequence

from ayaserver.checkpoint.checkpoint import Checkpoint
from ayaserver.errors import StartupError
from ayaserver.formats import DENSE, find
from ayaserver.hardware.cards import Gpu
from ayaserver.hardware.host import Host
from ayaserver.units import ITEMSIZE

MAX_DENORMAL_SHARE = 0.005  # of a matrix's norm; bfloat16 rounds away about half as much


def float16_loss(checkpoint: Checkpoint, gpus: Sequence[Gpu]) -> str | None:
    """What these cards would lose of this model in float16, if that matters."""
    card = next((gpu for gpu in gpus if gpu.drops_denormals), None)
    if not card or checkpoint.denormal_share <= MAX_DENORMAL_SHARE:
        return None
    return (
        f"{card.name} reads float16 values under 0.00006 as zero, which changes one of the model's "
        f"matrices by {checkpoint.denormal_share:.1%}"
    )


def choose_dtype(
    asked: str, checkpoint: Checkpoint, gpus: Sequence[Gpu], host: Host
) -> tuple[str, str | None]:
    """Return the type, and what the user should know about it. Cards decide, if any are used."""

    def lacking(dtype: str) -> str | None:
        if gpus:
            return next((f"{g.name} ({g.target})" for g in gpus if dtype not in g.dtypes), None)
        return None if dtype in host.dtypes else "this CPU"

    if asked != "auto":
        device = lacking(asked)
        if device and gpus:
            raise StartupError(f"{device} cannot compute in {asked}. Use --dtype float16.")
        return asked, device and f"This CPU only emulates {asked}: --dtype float32 is faster."
    if (saved := checkpoint.dtype or "") not in ITEMSIZE:
        dtype = "float32" if not gpus else "float16" if lacking("bfloat16") else "bfloat16"
        return dtype, f"The checkpoint names no dtype to compute in, so {dtype} is used."
    if device := lacking(saved):
        dtype = "float16" if gpus else "float32"
        return dtype, f"The checkpoint is {saved}, which {device} lacks, so {dtype} is used."
    if saved == "float16" and (loss := float16_loss(checkpoint, gpus)):
        return "bfloat16", f"{loss}, so bfloat16 is used."
    return saved, None


def choose_quantization(asked: str, saved: str) -> str:
    if saved == DENSE.name and not find(asked).made_by:
        raise StartupError(
            f"--quantization {asked} needs a checkpoint saved as {asked.upper()}, and this one is "
            "not quantized. Serve such a checkpoint, or leave out --quantization."
        )
    if saved == DENSE.name:
        return asked
    if asked not in (DENSE.name, saved):
        raise StartupError(
            f"The checkpoint is already quantized as {saved}, and cannot become {asked}. "
            "Leave out --quantization, or start from the unquantized model."
        )
    return saved
