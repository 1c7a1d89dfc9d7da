"""A staging buffer: a block of a transposed result on the stack, on its way to the output.

A plain transpose touches many rows of both sides at once. Where those lie a power of two apart they evict
each other from the cache, and streaming stores, which must fill whole cache lines, cannot be used at all.
The buffer is filled along the input's rows and emptied along the output's, so each side is walked in order.
"""

from softcann.kernels.function import Function
from softcann.kernels.target import LINE_BYTES
from softcann.kernels.vector import U8, Vector, where


class StagingBuffer:
    """Room for `rows` rows of a block that is `block_bytes` wide. The last block may be twice that."""

    def __init__(self, function: Function, rows: int, block_bytes: int, streams: bool) -> None:
        self._function, self.rows, self._streams = function, rows, streams
        # An odd count of cache lines spreads the rows over the cache's sets.
        self.pitch_bytes = 2 * block_bytes + LINE_BYTES
        self.address = function.reserve_lines(rows * self.pitch_bytes)

    def flush(
        self,
        output: Vector,
        *,
        first_row: Vector,
        stride_bytes: Vector,
        size_bytes: Vector,
        is_first: Vector,
        is_last: Vector,
    ) -> None:
        """Copy the rows to the output: each cache line of it that starts within a row's `size_bytes`.

        Every block but the last has staged one line more than that, so only the two ends of the output's
        rows are ragged.
        """
        function = self._function
        with function.count(first_row, self.rows) as row:
            source, target = self.address + row * self.pitch_bytes, output + row * stride_bytes
            last_start = size_bytes - LINE_BYTES
            skipped = (row.like(0) - target) & (LINE_BYTES - 1)  # bytes before the first line starts
            lines = (where(is_last, size_bytes, size_bytes + (LINE_BYTES - 1)) - skipped) // LINE_BYTES
            with function.when(is_first & skipped.differs(0)):
                self._copy_line(target, source, streaming=False)
            with function.count(0, lines) as line:
                at = skipped + line * LINE_BYTES
                self._copy_line(target + at, source + at, streaming=self._streams)
            with function.when(is_last & ((target + size_bytes) & (LINE_BYTES - 1)).differs(0)):
                self._copy_line(target + last_start, source + last_start, streaming=False)

    def _copy_line(self, target: Vector, source: Vector, streaming: bool) -> None:
        function = self._function
        store = function.store_streaming if streaming else function.store
        step = function.target.vector_bits // 8
        for at in range(0, LINE_BYTES, step):
            store(target + at, function.load(source + at, U8, step))
