"""A case's random input, its output buffer and the result that NumPy expects."""

from collections.abc import Callable
from dataclasses import dataclass
from math import prod

import en_dtypes
import ml_dtypes
import numpy as np

from .cases import FILL_VALUES, ROUNDINGS, SHORT_NAMES

PACKED = ("float4_e2m1", "float4_e1m2", "int4")
_EXTENSION_DTYPES = {
    "bfloat16": ml_dtypes.bfloat16,
    "float8_e5m2": ml_dtypes.float8_e5m2,
    "float8_e4m3fn": ml_dtypes.float8_e4m3fn,
    "float4_e2m1": ml_dtypes.float4_e2m1fn,
    "int4": ml_dtypes.int4,
    "hifloat8": en_dtypes.hifloat8,
    "float4_e1m2": en_dtypes.float4_e1m2,
    "complex32": [("real", "f2"), ("imag", "f2")],
}
NUMPY_DTYPES = {name: np.dtype(_EXTENSION_DTYPES.get(name, name)) for name in SHORT_NAMES}
_LIMITS = {"float4_e2m1": 6, "float4_e1m2": 1.5, "int4": 7}

# Inputs repeat one random block, so that a slow reference converts only the block. Its length is
# prime: a misplaced row or chunk still shows.
_NORMAL = np.random.default_rng(0).standard_normal(100_003, np.float32)
_UNWRITTEN = 3  # the byte that an output starts with; also a valid 4-bit code


@dataclass
class Contender:
    """One way to run a case."""

    library: str
    form: str
    call: Callable[[], object]
    is_right: Callable[[object], bool] = lambda result: True  # given what `call` returned

    @property
    def key(self):
        return self.library, self.form


def aligned_empty(shape, dtype):
    """An array that starts on a cache line, as PyTorch's and JAX's own do."""
    length = prod(shape) * np.dtype(dtype).itemsize
    memory = np.empty(length + 64, np.uint8)
    start = -memory.ctypes.data % 64
    return memory[start : start + length].view(dtype).reshape(shape)


def raw_bytes(array):
    return array.reshape(-1).view(np.uint8)


def pack(array):
    """4-bit values, one a byte, as two a byte; a spare nibble is 0."""
    codes = raw_bytes(array) & 15
    packed = aligned_empty(((codes.size + 1) // 2,), np.uint8)
    packed[:] = codes[::2]
    packed[: codes.size // 2] |= codes[1::2] << 4
    return packed


def same_bytes(left, right):
    left, right = raw_bytes(left), raw_bytes(right)
    step = 2**18  # keeps the comparison's temporary in cache
    return left.size == right.size and all(
        np.array_equal(left[start : start + step], right[start : start + step])
        for start in range(0, left.size, step)
    )


def _widen(block):
    """The block's exact values: float32 holds every value that is drawn."""
    if block.dtype.names:
        return block.view(np.float16).astype(np.float32).view(np.complex64)
    return block.astype(np.complex64 if block.dtype.kind == "c" else np.float32)


def _narrow(values, dtype):
    if dtype == "complex32":
        return values.astype(np.complex64).view(np.float32).astype(np.float16).view(NUMPY_DTYPES[dtype])
    if dtype != "bool" and "complex" not in dtype:
        values = values.real
    return values.astype(NUMPY_DTYPES[dtype])


def _random_block(source, target):
    """Normally distributed values that both dtypes can hold."""
    limit = min(_LIMITS.get(source, 100), _LIMITS.get(target, 100))
    values = np.clip(_NORMAL * (limit / 3), -limit, limit)
    if "bool" in (source, target):
        values = np.maximum(values, 0)
    elif "uint" in source + target:
        values = np.abs(values)
    return _narrow(values + 1j * values[::-1], source) if "complex" in source else _narrow(values, source)


def _result_block(case, block):
    values = _widen(block)
    if case.operator in FILL_VALUES:
        values = np.full_like(values, FILL_VALUES[case.operator])
    elif (rounding := case.operator.rstrip("_")) in ROUNDINGS:
        values = getattr(np, rounding)(values)
    return _narrow(values, case.target)


def _tile(block, shape):
    array = aligned_empty(shape, block.dtype)
    memory, pattern = raw_bytes(array), raw_bytes(block)
    for start in range(0, memory.size, pattern.size):
        memory[start : start + pattern.size] = pattern[: memory.size - start]
    return array


def _stored_bytes(array, dtype):
    return array.nbytes // 2 if dtype in PACKED else array.nbytes


class Operands:
    """The memory that all contenders share. 4-bit values take a byte each here, as the peers need."""

    def __init__(self, case, count):
        self.case = case
        block = _random_block(case.source, case.target)
        self.storage = _tile(block, case.layout.storage_shape(count))
        self.source = case.layout.view(self.storage)
        self.shape = self.source.shape
        if case.layout.expand:
            axis, length = case.layout.expand
            self.shape = (*self.shape[:axis], length, *self.shape[axis + 1 :])

        out_shape = case.out_layout.storage_shape(count) if case.out_layout else self.shape
        self.out_storage = aligned_empty(out_shape, NUMPY_DTYPES[case.target])
        self.out = case.out_layout.view(self.out_storage) if case.out_layout else self.out_storage
        self.reset()

        self.expected = _tile(_result_block(case, block), self.storage.shape)
        if case.out_layout or case.layout.name:
            self.out[...] = case.layout.view(self.expected)
            self.expected = self.out_storage.copy()  # gaps included
            self.reset()

        self.bytes_read = 0 if case.operator in FILL_VALUES else _stored_bytes(self.storage, case.source)
        self.bytes_written = _stored_bytes(self.out_storage, case.target)

    def reset(self):
        """Put the output back as it was before any contender ran."""
        if self.case.operator == "ceil_":
            self.out[...] = self.source
        else:
            raw_bytes(self.out_storage).fill(_UNWRITTEN)

    def is_expected(self, array):
        """Whether `array` is row-major and has the expected bits."""
        return array.flags.c_contiguous and same_bytes(array, self.expected)

    def out_is_expected(self, _result):
        return self.is_expected(self.out_storage)
