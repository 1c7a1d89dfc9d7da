"""The memory that one thread of a conversion works in."""

from collections import defaultdict
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from softcann.arrays.tensors import frombuffer
from softcann.checkpoint.container import BITS
from softcann.checkpoint.formats import stored_dtype
from softcann.graph import Value
from softcann.runtime.executor import Executor
from softcann.runtime.programs import program

_PLANNED_TRANSPOSITIONS = 64  # the executors that each thread keeps
_CACHE_LINE_BYTES = 64


class Buffers:
    """Named buffers at fixed addresses, so that an executor is planned once and run on every chunk."""

    def __init__(self, capacity_bytes: int) -> None:
        # The capacity costs nothing: pages that no chunk touches are never backed by memory.
        memory: dict[str, NDArray[np.uint8]] = defaultdict(lambda: _aligned(capacity_bytes))

        def plan(source: str, target: str, dtype: str, rows: int, width: int, columns: range) -> Executor:
            read = frombuffer(memory[source], dtype, (len(columns), rows), (1, width), columns.start)
            return program(_same, [read], [frombuffer(memory[target], dtype, read.shape)], 1)

        self._memory, self._transposition = memory, lru_cache(_PLANNED_TRANSPOSITIONS)(plan)

    def array(self, name: str, dtype: str, rows: int, columns: int) -> NDArray[Any]:
        """The start of a buffer as a matrix: of float32 for that dtype, and otherwise of raw codes."""
        item_bytes = BITS[stored_dtype(dtype)] // 8
        memory = self._memory[name][: rows * columns * item_bytes]
        return memory.view(np.float32 if dtype == "float32" else f"<u{item_bytes}").reshape(rows, columns)

    def transposed(self, source: str, target: str, matrix: NDArray[Any], columns: range) -> NDArray[Any]:
        """Transposes some columns of `matrix`, which starts the buffer `source`, into the buffer `target`."""
        dtype, (rows, width) = f"uint{8 * matrix.itemsize}", matrix.shape
        self._transposition(source, target, dtype, rows, width, columns).run()
        return self.array(target, dtype, len(columns), rows)


def _same(values: Value) -> list[Value]:
    return [values]


def _aligned(size_bytes: int) -> NDArray[np.uint8]:
    memory = np.empty(size_bytes + _CACHE_LINE_BYTES, np.uint8)
    return memory[-memory.ctypes.data % _CACHE_LINE_BYTES :]
