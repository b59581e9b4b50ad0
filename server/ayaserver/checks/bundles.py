"""Which AMD targets a shared library holds code for, read from its clang offload bundles."""

import re
import struct
import zlib
from collections.abc import Iterator
from contextlib import suppress

import zstandard

_PLAIN = b"__CLANG_OFFLOAD_BUNDLE__"
_COMPRESSED_HEADERS = {1: 20, 2: 24, 3: 32}  # bytes, by version
_ZSTD = 1  # 0 is zlib


def bundled_targets(library: bytes) -> set[str]:
    """The targets that every bundle has: a kernel from any of them may be launched."""
    bundles = [targets for targets in map(_targets, _bundles(library)) if targets]
    return set.intersection(*bundles) if bundles else set()


def _bundles(library: bytes) -> Iterator[memoryview]:
    view = memoryview(library)
    for match in re.finditer(_PLAIN, library):
        yield view[match.start() :]
    for match in re.finditer(b"CCOB", library):
        # These four bytes also occur by chance, and what follows them then makes no sense.
        with suppress(KeyError, struct.error, zlib.error, zstandard.ZstdError):
            version, method = struct.unpack_from("<HH", library, match.end())
            stream = view[match.start() + _COMPRESSED_HEADERS[version] :]
            codec = zstandard.ZstdDecompressor() if method == _ZSTD else zlib
            yield memoryview(codec.decompressobj().decompress(stream))


def _targets(bundle: memoryview) -> set[str]:
    targets = set()
    with suppress(struct.error):
        (count,) = struct.unpack_from("<Q", bundle, len(_PLAIN))
        position = len(_PLAIN) + 8
        for _ in range(count if count < 1000 else 0):  # compressed data may hold the magic too
            _, size, length = struct.unpack_from("<QQQ", bundle, position)
            if length > 1000:
                return set()
            name = bytes(bundle[position + 24 : position + 24 + length])
            position += 24 + length
            if size and (match := re.search(rb"amdhsa--?(gfx[0-9a-f]+)(?::|$)", name)):
                targets.add(match[1].decode())
    return targets
