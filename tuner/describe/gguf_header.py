"""The header of one GGUF file. The gguf package parses the whole vocabulary, which takes 15 s at Qwen's size."""

import hashlib
import io
import math
import struct
from dataclasses import dataclass
from typing import Any, BinaryIO, NoReturn

from gguf.constants import GGML_QUANT_SIZES, GGMLQuantizationType, GGUFValueType

from tuner.core.errors import BadInput

# A remote stream pays a round trip for each read, and for each byte past the header. So reads start small, and double.
_FIRST_BLOCK_BYTES, _LARGEST_BLOCK_BYTES = 2**18, 2**22
_MAX_HEADER_BYTES = 256 * 2**20  # the largest vocabularies take about 16 MiB
_MAX_ENTRIES = 2**17  # the largest models have a few thousand tensors
_MAX_KEPT_ITEMS = 4096  # arrays by layer are kept; those by token only counted
_SAMPLED_BLOCKS, _SAMPLED_BYTES = 128, 1024  # an MTP head is about a fiftieth of its file
_FETCH_AGAIN = "Download it again."
_SCALARS = {
    GGUFValueType[name].value: code
    for name, code in {
        **{"UINT8": "B", "UINT16": "H", "UINT32": "I", "UINT64": "Q", "FLOAT32": "f", "BOOL": "?"},
        **{"INT8": "b", "INT16": "h", "INT32": "i", "INT64": "q", "FLOAT64": "d"},
    }.items()
}


@dataclass(frozen=True)
class Skipped:
    """An array of which only the length was read."""

    length: int


@dataclass(frozen=True)
class GgufHeader:
    metadata: dict[str, Any]
    tensor_bytes: dict[str, int]
    file_bytes: int
    digest: bytes
    sample: bytes  # of the weights


def read_header(path: str, stream: BinaryIO) -> GgufHeader:
    file_bytes = stream.seek(0, io.SEEK_END)
    stream.seek(0)
    cursor = _Cursor(path, stream, file_bytes)
    _check_is_gguf(path, bytes(cursor.data[:256]))
    _, version, tensor_count, key_count = cursor.unpack("4sIQQ")
    if version not in (2, 3):
        raise BadInput(f"{path} has GGUF version {version}; 2 and 3 can be read.", "Get a current conversion.")
    if max(tensor_count, key_count) > _MAX_ENTRIES:
        cursor.damaged(f"it claims {tensor_count:,} tensors and {key_count:,} keys")
    metadata = {cursor.string(): cursor.value() for _ in range(key_count)}
    tensors = sorted(cursor.tensor() for _ in range(tensor_count))

    alignment = metadata.get("general.alignment", 32)
    if not isinstance(alignment, int) or alignment < 1:
        cursor.damaged("its alignment is not a positive number")
    data_bytes = file_bytes - -(-cursor.at // alignment) * alignment
    sizes = {}
    for index, (offset, name, size) in enumerate(tensors):
        end = tensors[index + 1][0] if index + 1 < len(tensors) else data_bytes
        # A fork's own tensor type has no known size, but the next tensor shows where it ends.
        sizes[name] = max(end - offset, 1) if size is None else size
    missing = max((offset + sizes[name] - data_bytes for offset, name, _ in tensors), default=0)
    if missing > 0:
        raise BadInput(f"{path} is truncated: {file_bytes:,} of {file_bytes + missing:,} bytes.", _FETCH_AGAIN)
    digest = hashlib.sha256(memoryview(cursor.data)[: cursor.at]).digest()
    return GgufHeader(metadata, sizes, file_bytes, digest, _sample(stream, file_bytes - data_bytes, file_bytes))


def _sample(stream: BinaryIO, start: int, end: int) -> bytes:
    """Training leaves a header as it was. Nothing is taken of a remote file, where every seek is dear."""
    if not isinstance(getattr(stream, "raw", None), io.FileIO):
        return b""
    blocks = []
    for number in range(_SAMPLED_BLOCKS):
        stream.seek(start + (end - start) * number // _SAMPLED_BLOCKS)
        blocks.append(stream.read(_SAMPLED_BYTES))
    return b"".join(blocks)


def _check_is_gguf(path: str, start: bytes) -> None:
    if start.startswith(b"GGUF"):
        return
    if not start:
        raise BadInput(f"{path} is empty.", _FETCH_AGAIN)
    if start.startswith(b"version https://git-lfs"):
        raise BadInput(f"{path} is a Git LFS pointer, not the model.", "Run 'git lfs pull' in its repository.")
    if start[4:9] == b"\0\0\0\0{":
        raise BadInput(
            f"{path} is a safetensors file, and llama-server needs GGUF.",
            "Download a GGUF of the model, or convert it with llama.cpp's convert_hf_to_gguf.py.",
        )
    if b"<html" in start.lower() or b"<!doctype html" in start.lower():
        raise BadInput(
            f"{path} is a web page, not the model.",
            "Download the file itself: on huggingface.co its address has /resolve/ in place of /blob/.",
        )
    raise BadInput(f"{path} is not a GGUF file.", "Give the path of a .gguf model.")


class _Cursor:
    def __init__(self, path: str, stream: BinaryIO, file_bytes: int) -> None:
        self._path, self._stream, self._file_bytes = path, stream, file_bytes
        self.data = bytearray()
        self.at = 0
        self._load(min(file_bytes, 256))

    def damaged(self, sign: str) -> NoReturn:
        raise BadInput(f"{self._path} has a damaged GGUF header: {sign}.", _FETCH_AGAIN)

    def _load(self, end: int) -> None:
        if end > _MAX_HEADER_BYTES:
            self.damaged(f"it claims to be {end:,} bytes long")
        while len(self.data) < end:
            block = self._stream.read(min(len(self.data) or _FIRST_BLOCK_BYTES, _LARGEST_BLOCK_BYTES))
            if not block:
                cause = f"{self._path} is truncated: it ends within its header, after {self._file_bytes:,} bytes."
                raise BadInput(cause, _FETCH_AGAIN)
            self.data += block

    def _advance(self, size: int) -> int:
        self._load(self.at + size)
        self.at += size
        return self.at - size

    def unpack(self, codes: str) -> tuple[Any, ...]:
        return struct.unpack_from(f"<{codes}", self.data, self._advance(struct.calcsize(f"<{codes}")))

    def string(self) -> str:
        start = self._advance(*self.unpack("Q"))
        return self.data[start : self.at].decode(errors="replace")

    def value(self) -> Any:
        (kind,) = self.unpack("I")
        if kind == GGUFValueType.STRING:
            return self.string()
        if kind != GGUFValueType.ARRAY:
            return self.unpack(self._code(kind))[0]
        kind, length = self.unpack("IQ")
        if kind == GGUFValueType.STRING:
            self._skip_strings(length)
        elif length <= _MAX_KEPT_ITEMS:
            return self.unpack(f"{length}{self._code(kind)}")
        else:
            self._advance(length * struct.calcsize(f"<{self._code(kind)}"))
        return Skipped(length)

    def _code(self, kind: int) -> str:
        if kind not in _SCALARS:
            self.damaged(f"it has a value of unknown type {kind}")
        return _SCALARS[kind]

    def _skip_strings(self, count: int) -> None:
        """The hot loop: a vocabulary and its merges are half a million strings."""
        self._load(self.at + 8 * count)
        length_at, data, at = struct.Struct("<Q").unpack_from, self.data, self.at
        for _ in range(count):
            if at + 8 > len(data):
                self._load(at + 8)
            at += 8 + length_at(data, at)[0]
        self._advance(at - self.at)

    def tensor(self) -> tuple[int, str, int | None]:
        """Its offset, its name and, if its type is known, its size."""
        name = self.string()
        (rank,) = self.unpack("I")
        if rank > 4:
            self.damaged(f"a tensor claims {rank:,} dimensions")
        *dimensions, kind, offset = self.unpack(f"{rank}QIQ")
        if kind not in GGML_QUANT_SIZES:
            return offset, name, None
        block_values, block_bytes = GGML_QUANT_SIZES[GGMLQuantizationType(kind)]
        return offset, name, math.prod(dimensions) // block_values * block_bytes
