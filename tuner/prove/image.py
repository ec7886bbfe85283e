"""A picture large enough to take a vision projector to its limit."""

import base64
import struct
import zlib

SIDE = 2048
IMAGE_TOKENS = 4096  # what Qwen's projectors make of that size, which is the most that they take by default


def large_image() -> str:
    """A data URL of a grey gradient, as a PNG."""
    rows = b"".join(b"\0" + bytes([256 * row // SIDE]) * SIDE for row in range(SIDE))
    chunks = (b"IHDR" + struct.pack(">IIB4x", SIDE, SIDE, 8), b"IDAT" + zlib.compress(rows), b"IEND")
    png = b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks
    )
    return "data:image/png;base64," + base64.b64encode(png).decode()
