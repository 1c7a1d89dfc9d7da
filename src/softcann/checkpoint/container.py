"""The safetensors container: headers in and out, so that tensor data can be streamed.

The safetensors library cannot read FP8 without PyTorch, and writes only from memory.
"""

import json
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeGuard

from softcann.checkpoint.errors import CheckpointError, quote
from softcann.checkpoint.json_reader import JsonReader

MAX_HEADER_BYTES = 100_000_000  # the safetensors library's limit
MAX_RANK = 64
MAX_ENTRY_CHARACTERS = 4096  # one tensor's dtype, shape and offsets
MAX_METADATA_KEYS = 100_000
LFS_POINTER = b"version https://git-lfs"

# The container's name for a dtype: ours (ml_dtypes' where softcann has no such type), and its bits.
_DTYPES = {
    "BOOL": ("bool", 8),
    "U8": ("uint8", 8),
    "I8": ("int8", 8),
    "U16": ("uint16", 16),
    "I16": ("int16", 16),
    "U32": ("uint32", 32),
    "I32": ("int32", 32),
    "U64": ("uint64", 64),
    "I64": ("int64", 64),
    "F16": ("float16", 16),
    "BF16": ("bfloat16", 16),
    "F32": ("float32", 32),
    "F64": ("float64", 64),
    "C64": ("complex64", 64),
    "F8_E4M3": ("float8_e4m3fn", 8),
    "F8_E5M2": ("float8_e5m2", 8),
    "F8_E4M3FNUZ": ("float8_e4m3fnuz", 8),
    "F8_E5M2FNUZ": ("float8_e5m2fnuz", 8),
    "F8_E8M0": ("float8_e8m0", 8),
    "F6_E2M3": ("float6_e2m3", 6),
    "F6_E3M2": ("float6_e3m2", 6),
    "F4": ("float4_e2m1", 4),
}
_CODES = {name: code for code, (name, _) in _DTYPES.items()}
BITS = dict(_DTYPES.values())


@dataclass(frozen=True, slots=True)
class Entry:
    """A tensor's name, dtype and shape, as a safetensors header lists them."""

    name: str
    dtype: str
    shape: tuple[int, ...]

    @property
    def elements(self) -> int:
        return math.prod(self.shape)

    @property
    def size_bytes(self) -> int:
        return self.elements * BITS[self.dtype] // 8


@dataclass(frozen=True, slots=True)
class StoredTensor(Entry):
    """A tensor in a file."""

    path: Path
    offset_bytes: int  # from the start of the file

    def read(self) -> bytes:
        """All its bytes. This is for small tensors, such as shapes and markers."""
        with self.path.open("rb") as file:
            file.seek(self.offset_bytes)
            return file.read(self.size_bytes)

    def __str__(self) -> str:
        return f"{quote(self.name)} in {quote(self.path)}"


@dataclass(frozen=True)
class Header:
    """A file's tensors, in the order of their data, and its metadata."""

    tensors: tuple[StoredTensor, ...]
    metadata: dict[str, str]


def read_header(path: Path) -> Header:
    """Reads a file's header, and checks that it accounts for every byte of the file."""
    try:
        return _read_header(path)
    except ValueError as cause:
        raise CheckpointError(
            f"{quote(path)} is not a whole safetensors file: {cause}. Download or save it again."
        ) from None


def _read_header(path: Path) -> Header:
    file_bytes = path.stat().st_size
    with path.open("rb") as file:
        start = file.read(len(LFS_POINTER))
        if start == LFS_POINTER:
            raise CheckpointError(
                f"{quote(path)} is a Git LFS pointer, not the weights. Run `git lfs pull` in its folder."
            )
        if file_bytes < 8:
            raise ValueError(f"it is truncated to {file_bytes} bytes")
        header_bytes = int.from_bytes(start[:8], "little")
        if header_bytes > MAX_HEADER_BYTES:
            raise ValueError(
                f"its header claims {header_bytes:,} bytes, over the limit of {MAX_HEADER_BYTES:,} "
                f"(the file starts with {start[:16]!r}, so it may be in another format)"
            )
        if 8 + header_bytes > file_bytes:
            raise ValueError(f"it is truncated: its header claims {header_bytes:,} of {file_bytes:,} bytes")
        file.seek(8)
        try:
            tensors, metadata = _parse(file.read(header_bytes).decode(), path, 8 + header_bytes)
        except (json.JSONDecodeError, UnicodeError, RecursionError) as cause:
            raise ValueError(f"its header is not valid JSON ({cause})") from None
    tensors.sort(key=lambda tensor: (tensor.offset_bytes, tensor.size_bytes))
    _check_coverage(tensors, 8 + header_bytes, file_bytes)
    return Header(tuple(tensors), metadata)


def _parse(text: str, path: Path, data_start: int) -> tuple[list[StoredTensor], dict[str, str]]:
    """A header's tensors and metadata. Entries are checked one by one, so junk cannot fill memory."""
    reader = JsonReader(text)
    tensors, metadata = [], {}
    for name in reader.keys_of_object("its header"):
        if name != "__metadata__":
            field = reader.small_value(f"the entry of {quote(name)}", MAX_ENTRY_CHARACTERS)
            tensors.append(_tensor(name, field, path, data_start))
        elif not reader.skip("null"):
            for key in reader.keys_of_object("its __metadata__"):
                if not reader.is_at('"'):
                    raise ValueError("its __metadata__ does not map strings to strings")
                metadata[key] = reader.string()
                if len(metadata) > MAX_METADATA_KEYS:
                    raise ValueError(f"its __metadata__ is over the limit of {MAX_METADATA_KEYS:,} keys")
    reader.finish()
    return tensors, metadata


def _are_counts(value: object) -> TypeGuard[list[int]]:
    return isinstance(value, list) and all(type(item) is int and 0 <= item < 2**63 for item in value)


def _tensor(name: str, field: object, path: Path, data_start: int) -> StoredTensor:
    if not isinstance(field, dict):
        raise ValueError(f"the entry of {quote(name)} is not a JSON object")
    code, shape, offsets = field.get("dtype"), field.get("shape"), field.get("data_offsets")
    if not isinstance(code, str) or code not in _DTYPES:
        raise ValueError(f"{quote(name)} has the unknown dtype {quote(str(code))}")
    if not _are_counts(shape) or len(shape) > MAX_RANK:
        raise ValueError(f"the shape of {quote(name)} is not a list of up to {MAX_RANK} sizes")
    if not _are_counts(offsets) or len(offsets) != 2:
        raise ValueError(f"the data_offsets of {quote(name)} are not two byte positions")
    dtype, bits = _DTYPES[code]
    if math.prod(filter(None, shape)) >= 2**63:  # an empty tensor's other sizes are bounded by nothing else
        raise ValueError(f"the shape of {quote(name)} overflows 64 bits")
    if math.prod(shape) * bits != (offsets[1] - offsets[0]) * 8:
        raise ValueError(f"{quote(name)} is {code} {shape}, which does not match its data_offsets {offsets}")
    return StoredTensor(name, dtype, tuple(shape), path, data_start + offsets[0])


def _check_coverage(tensors: list[StoredTensor], data_start: int, file_bytes: int) -> None:
    """Raises `ValueError` unless the tensors, in order, fill the file without gaps or overlaps."""
    end, previous = data_start, ""
    for tensor in tensors:
        if tensor.offset_bytes < end:
            raise ValueError(f"the data of {quote(tensor.name)} overlaps that of {quote(previous)}")
        if tensor.offset_bytes > end:
            raise ValueError(f"its offsets leave a gap before {quote(tensor.name)}")
        end, previous = end + tensor.size_bytes, tensor.name
    if end > file_bytes:
        raise ValueError(f"it is truncated: its header describes {end:,} bytes and it has {file_bytes:,}")
    if end < file_bytes:
        raise ValueError(f"{file_bytes - end:,} bytes follow the last tensor that its header describes")


def build_header(entries: Iterable[Entry], metadata: Mapping[str, str]) -> tuple[bytes, dict[str, int]]:
    """The bytes that start a file of these tensors, and where in the file each tensor's data goes."""
    fields: dict[str, Any] = {"__metadata__": dict(metadata)}
    starts = {}
    end = 0
    for entry in sorted(entries, key=lambda entry: -BITS[entry.dtype]):  # widest first keeps all aligned
        starts[entry.name], end = end, end + entry.size_bytes
        offsets = [starts[entry.name], end]
        fields[entry.name] = {"dtype": _CODES[entry.dtype], "shape": entry.shape, "data_offsets": offsets}
    text = json.dumps(fields, separators=(",", ":"), ensure_ascii=False).encode()
    text += b" " * (-len(text) % 8)
    header = len(text).to_bytes(8, "little") + text
    return header, {name: len(header) + start for name, start in starts.items()}
