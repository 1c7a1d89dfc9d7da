"""From a kernel's description to its module."""

import ctypes
import itertools
from collections.abc import Callable, Hashable
from functools import cache
from typing import Any

from softcann.backends import llvm
from softcann.kernels.function import Function, new_module
from softcann.kernels.gpu.loops import GpuKernel, build_kernel
from softcann.kernels.target import Target
from softcann.kernels.vector import U32, Vector

_numbers = itertools.count()


def build_module(kernel: GpuKernel, architecture: str) -> tuple[Any, Target]:
    target = Target("nvptx64-nvidia-cuda", architecture)
    return build_kernel(kernel, target, _tabulate), target


@cache
def _tabulate(encode: Callable[..., Vector], bits: int, *parameters: Hashable) -> bytes:
    """Run an encoder on this processor, for each pattern of an F32's leading bits."""
    target, name = llvm.host_target(), f"tabulate_{next(_numbers)}"
    module = new_module(target)
    function = Function(module, target, name, 1)
    with function.count(0, 1 << bits) as index:
        value = (index.to(U32).splat(1) << (32 - bits)).as_float()
        function.store(function.arguments[0] + index, encode(value, *parameters))
    function.finish()
    table = ctypes.create_string_buffer(1 << bits)
    ctypes.CFUNCTYPE(None, ctypes.c_char_p)(*llvm.load(module, name))(table)
    return table.raw
