"""KServe parses its routes' bodies on the event loop, so it gets only small and plain JSON."""

import json
from typing import Any

from ayaserver.api import limits
from ayaserver.api.body import parse_body
from ayaserver.api.http.uploads import check_size
from ayaserver.errors import RequestError

JSON_LENGTH = "inference-header-content-length"
ONE_PROMPT = "Send the prompt as one input of datatype BYTES and shape [1]."


def check_values(body: bytes) -> None:
    limit = limits.KSERVE_VALUES
    outside_strings = body.replace(b"\\\\", b"").replace(b'\\"', b"").split(b'"', 4 * limit)[::2]
    if sum(part.count(b",") for part in outside_strings) >= limit:
        message = f"The body has more than {limit} values. Send one text prompt."
        raise RequestError(message, status=413, code="body_too_large")


def plain_inference(body: bytes, json_length: str | None) -> bytes:
    """A v2 request as well-formed JSON, into which a prompt in the binary extension has moved."""
    length = len(body)
    if json_length is not None:
        length = int(json_length) if json_length.isdecimal() and len(json_length) < 19 else -1
        if not 0 <= length <= len(body):
            raise RequestError(
                f"Inference-Header-Content-Length must be a number from 0 to {len(body)}, the "
                "length of the body."
            )
    check_values(body[:length])
    request = parse_body(body[:length])
    if binary := body[length:]:
        _move_prompt(binary, request)
    plain = json.dumps(request, ensure_ascii=False, separators=(",", ":")).encode()
    check_size(len(plain))
    return plain


def _move_prompt(binary: bytes, request: dict[str, Any]) -> None:
    match request.get("inputs"):
        case [{"datatype": "BYTES", "parameters": {"binary_data_size": size}} as prompt] if (
            size == len(binary) == 4 + int.from_bytes(binary[:4], "little")
        ):
            del prompt["parameters"]["binary_data_size"]
        case _:
            raise RequestError(f"The binary part of the body is not one text. {ONE_PROMPT}")
    try:
        prompt["data"] = [binary[4:].decode()]
    except UnicodeDecodeError:
        raise RequestError("The prompt is not UTF-8 text.") from None
