"""The plain copy that moves as many bytes as a case, made of libc's and PyTorch's loops alone."""

from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import torch

from .machine import CORES
from .operands import Contender, aligned_empty

_LARGE_BYTES = 8 * 2**20  # from here on, waking a thread costs little and page faults cost much
_POOL = ThreadPoolExecutor(CORES)


def _libc(target, source):
    """NumPy hands contiguous bytes to memmove and memset. A source that is a number means a fill."""
    return (lambda: target.fill(source)) if isinstance(source, int) else (lambda: np.copyto(target, source))


def _torch(target, source):
    target = torch.from_numpy(target)
    if isinstance(source, int):
        return lambda: target.fill_(source)
    source = torch.from_numpy(source)
    return lambda: target.copy_(source)


def _libc_on_threads(target, source):
    sources = [source] * CORES if isinstance(source, int) else np.array_split(source, CORES)
    first, *others = map(_libc, np.array_split(target, CORES), sources)

    def call():
        futures = [_POOL.submit(other) for other in others]
        first()
        for future in futures:
            future.result()

    return call


@cache
def _buffers(length):
    source, target = aligned_empty((length,), np.uint8), aligned_empty((length,), np.uint8)
    source.fill(1)
    target.fill(1)
    return source, target


def _call(mover, read, written, mode, fill_byte):
    is_fill = read <= written // 100
    length = written if is_fill else (read + written) // 2
    source, target = (buffer[:length] for buffer in _buffers(1 << length.bit_length()))
    if is_fill:
        source = fill_byte
    if mode == "out":
        return mover(target, source)
    if is_fill or length < _LARGE_BYTES:
        return lambda: mover(np.empty(length, np.uint8), source)()

    def allocate_as_much_as_the_case():
        result, common = np.empty(written, np.uint8), min(read, written)
        mover(result[:common], source[:common])()
        if written > read:
            mover(result[common:], fill_byte)()
        elif read > written:
            mover(target[common:], source[common:])()

    return allocate_as_much_as_the_case


def contenders(read, written, mode, *, zeroes=False):
    """The copy's forms for a case that reads and writes so many bytes.

    Some processors fill with zeroes twice as fast as with anything else, so only Zero is held to that.
    """
    movers = [_torch, _libc] + [_libc_on_threads] * (read + written >= _LARGE_BYTES)
    return [
        Contender("copy", mover.__name__, _call(mover, read, written, mode, 0 if zeroes else 1))
        for mover in movers
    ]
