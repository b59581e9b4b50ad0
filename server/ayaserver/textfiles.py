"""Files as people save them: UTF-8, or UTF-16 with its byte-order mark."""

from pathlib import Path

import webencodings

from ayaserver.errors import StartupError


def decode(data: bytes, name: object) -> str:
    """`name` stands for the file in the error."""
    try:
        text, _ = webencodings.decode(data, "utf-8", errors="strict")
    except UnicodeDecodeError as error:
        place = len(data) - len(error.object) + error.start  # `object` lacks the mark
        raise unreadable(name, f"{error.reason} at byte {place:,}") from None
    if "\0" in text:  # how UTF-32, or UTF-16 without its mark, comes out
        raise unreadable(name, "it holds NUL characters")
    return text


def read_text(path: Path) -> str:
    return decode(path.read_bytes(), path)


def unreadable(name: object, reason: str) -> StartupError:
    return StartupError(
        f"{name} is neither UTF-8, nor UTF-16 with a byte-order mark ({reason}). Save it as UTF-8."
    )
