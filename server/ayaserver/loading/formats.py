"""bitsandbytes' formats: its arithmetic, in torch, and the tensors that it saves."""

import json
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from ayaserver.errors import StartupError
from ayaserver.kernels.matrices import NF4_VALUES, STRIP, scale_group
from ayaserver.loading.reader import Reader

NF4_STATE = ".quant_state.bitsandbytes__nf4"
_NF4_BOUNDS = [(low + high) / 2 for low, high in pairwise(NF4_VALUES)]


class Quantized(NamedTuple):
    """Whole rows of a matrix, from a row at which a block starts."""

    codes: Tensor  # [rows, columns], one a weight: int8, or uint8 places in NF4's table
    maxima: Tensor  # the largest magnitude of each row (int8), or of each 64 weights (NF4)

    def scales(self) -> Tensor:
        """In the form that `QuantizedMatrix.write` takes."""
        if self.codes.dtype == torch.int8:
            return self.maxima / 127
        rows, columns = self.codes.shape
        group = scale_group(columns)
        by_group = self.maxima[:, None].expand(-1, STRIP // group).flatten()
        return by_group[: rows * columns // group].view(rows, -1)


def quantize(weights: Tensor, bits: int) -> Quantized:
    if bits == 8:
        maxima = weights.abs().amax(1).float()
        codes = (weights * (127 / maxima.clamp(min=1e-30))[:, None]).round_()
        return Quantized(codes.to(torch.int8), maxima)
    blocks = pad(weights.flatten(), (0, -weights.numel() % STRIP)).view(-1, STRIP)
    maxima = blocks.abs().amax(1).float()
    bounds = torch.tensor(_NF4_BOUNDS, device=weights.device)
    codes = torch.bucketize(blocks * (1 / maxima.clamp(min=1e-30))[:, None], bounds, out_int32=True)
    return Quantized(codes.byte().flatten()[: weights.numel()].view(weights.shape), maxima)


def saved_tensors(name: str, matrix: Quantized, dtype: str) -> dict[str, Tensor]:
    """What a checkpoint holds for the weight `name`."""
    if matrix.codes.dtype == torch.int8:
        module, row_major = name.removesuffix(".weight"), torch.tensor(0, dtype=torch.uint8)
        return {name: matrix.codes, f"{module}.SCB": matrix.maxima, f"{name}_format": row_major}
    pairs = matrix.codes.view(-1, 2)
    state = {"quant_type": "nf4", "blocksize": STRIP, "dtype": dtype, "shape": matrix.codes.shape}
    return {
        name: pairs[:, :1] << 4 | pairs[:, 1:],
        f"{name}.absmax": matrix.maxima,
        f"{name}.quant_map": torch.tensor(NF4_VALUES),
        name + NF4_STATE: torch.tensor(list(json.dumps(state).encode()), dtype=torch.uint8),
    }


def read_int8(reader: Reader, name: str, rows: slice, device: torch.device) -> Quantized:
    if f"{name}_format" in reader and reader.whole(f"{name}_format").item() != 0:
        raise _unreadable(reader, name, "a tiled int8 layout of an old bitsandbytes")
    maxima = reader.rows(name.removesuffix("weight") + "SCB", rows, device)
    return Quantized(reader.rows(name, rows, device), maxima.float())


def read_nf4(
    reader: Reader, name: str, shape: tuple[int, ...], rows: slice, device: torch.device
) -> Quantized:
    first, end = rows.start * shape[1], rows.stop * shape[1]
    packed = reader.rows(name, slice(first // 2, end // 2), device)
    codes = torch.cat((packed >> 4, packed & 15), 1).view(-1, shape[1])
    try:
        state = json.loads(bytes(reader.whole(name + NF4_STATE).tolist()))
        block = state["blocksize"]
        if tuple(state["shape"]) != shape or block % STRIP:
            raise _unreadable(reader, name, f"the shape {state['shape']} in blocks of {block}")
        if not torch.allclose(
            reader.whole(f"{name}.quant_map").float(), torch.tensor(NF4_VALUES), atol=4e-3
        ):
            raise _unreadable(reader, name, "a table of values other than NF4's")
        # A block of 128, as bitsandbytes 0.49.1 wrote on ROCm, is two of ours.
        blocks = torch.arange(first, end, STRIP) // block
        maxima = reader.whole(f"{name}.absmax")[blocks]
        if "nested_blocksize" in state:
            outer = reader.whole(f"{name}.nested_absmax")[blocks // state["nested_blocksize"]]
            inner = reader.whole(f"{name}.nested_quant_map")[maxima.long()]
            maxima = inner * outer + state["nested_offset"]
    except (ValueError, LookupError, TypeError, ZeroDivisionError) as error:
        message = f"{reader.locate(name)} has a damaged quantization state. Download it again."
        raise StartupError(message) from error
    return Quantized(codes, maxima.to(device, torch.float32))


def _unreadable(reader: Reader, name: str, what: str) -> StartupError:
    return StartupError(
        f"{reader.locate(name)} has {what}. Make the checkpoint again from the original weights, "
        "with `ayaserver quantize`."
    )
