"""Each peer's calls for a case. A peer may offer several forms, or none if it lacks the operation."""

import warnings

import jax
import jax.numpy as jnp
import numkong
import numpy as np
import torch

from .cases import FILL_VALUES, ROUNDINGS
from .operands import NUMPY_DTYPES, Contender

jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_enable_x64", True)
jax.config.update("jax_cpu_enable_async_dispatch", False)  # each result is awaited: spare the hand-over
warnings.filterwarnings("ignore", "ComplexHalf support is experimental")

_NOT_IN_TORCH = {"hifloat8", "float4_e2m1", "float4_e1m2", "int4"}  # it casts to or from none of them
_NOT_IN_JAX = {"hifloat8", "float4_e1m2", "complex32"}
_NOT_IN_NUMKONG = _NOT_IN_TORCH | {"bool"}


def _numpy_calls(operands, mode):
    case, x, out = operands.case, operands.source, operands.out
    dtype, operator = out.dtype, case.operator
    if operator in FILL_VALUES:
        value = FILL_VALUES[operator]
        yield "fill", lambda: out.fill(value)
    elif operator.rstrip("_") in ROUNDINGS:
        function = getattr(np, operator.rstrip("_").replace("round", "rint"))
        x = out if operator == "ceil_" else x
        yield "ufunc", (lambda: function(x, out)) if mode == "out" else (lambda: function(x))
    elif operator == "expand" and mode == "allocating":
        (axis, length), shape = case.layout.expand, operands.shape

        def broadcast():
            result = np.empty(shape, dtype)
            result[...] = x
            return result

        yield "broadcast", broadcast
        yield "repeat", lambda: x.repeat(length, axis)
    elif not np.can_cast(x.dtype, dtype, "unsafe"):  # en_dtypes and ml_dtypes do not know each other
        if mode == "out":
            middle = np.empty(x.shape, np.float32)
            yield (
                "through float32",
                lambda: (np.copyto(middle, x, "unsafe"), np.copyto(out, middle, "unsafe")),
            )
        else:
            yield "through float32", lambda: x.astype(np.float32, "C").astype(dtype)
    elif mode == "out":
        yield "copyto", lambda: np.copyto(out, x, "unsafe")
    else:
        yield "astype", lambda: x.astype(dtype, "C")


def _numpy(operands, mode):
    if operands.case.target == "complex32":
        return
    is_right = operands.out_is_expected if mode == "out" else operands.is_expected
    for form, call in _numpy_calls(operands, mode):
        yield Contender("numpy", form, call, is_right)


def to_torch(array, dtype):
    """A PyTorch tensor over the array's memory."""
    if array.dtype.kind != "c":
        array = array.view(f"i{array.itemsize}")  # from_numpy refuses extension dtypes
    return torch.from_numpy(array).view(getattr(torch, dtype))


def _torch_call(operands, mode):
    case, shape = operands.case, operands.shape
    x, out = to_torch(operands.source, case.source), to_torch(operands.out, case.target)
    dtype, row_major = out.dtype, torch.contiguous_format
    match case.operator, mode:
        case "zero_", _:
            return lambda: out.zero_()
        case "one_" | "fill_", _:
            value = FILL_VALUES[case.operator]
            return lambda: out.fill_(value)
        case "ceil_", _:
            return lambda: out.ceil_()
        case operator, _ if operator in ROUNDINGS:
            function = getattr(torch, operator)
            return (lambda: function(x, out=out)) if mode == "out" else (lambda: function(x))
        case _, "out":
            return lambda: out.copy_(x)
        case "expand", _:
            return lambda: x.expand(shape).contiguous()
    return (lambda: x.to(dtype)) if x.is_contiguous() else (lambda: x.to(dtype, memory_format=row_major))


def _torch(operands, mode):
    if _NOT_IN_TORCH & {operands.case.source, operands.case.target}:
        return

    def is_right(result):
        return result.is_contiguous() and operands.is_expected(result.flatten().view(torch.uint8).numpy())

    call = _torch_call(operands, mode)
    yield Contender("torch", "", call, operands.out_is_expected if mode == "out" else is_right)


def _jax(operands, mode):
    case, shape = operands.case, operands.shape
    if _NOT_IN_JAX & {case.source, case.target}:
        return
    dtype = NUMPY_DTYPES[case.target]

    def compute(storage):
        if case.operator in FILL_VALUES:
            return jnp.full(shape, FILL_VALUES[case.operator], dtype)
        x = case.layout.view(storage)
        if (rounding := case.operator.rstrip("_")) in ROUNDINGS:
            return getattr(jnp, rounding)(x)
        return jnp.broadcast_to(x.astype(dtype), shape)

    def update(storage, out):
        result = compute(out if case.operator == "ceil_" else storage)
        return out.at[case.out_layout.index].set(result) if case.out_layout else result

    def is_right(result):
        return operands.is_expected(np.asarray(result))

    x = jax.device_put(operands.storage)
    # Without donation a large result pays for its page faults, so it cannot stand in for out=.
    if mode == "allocating" or (not case.out_layout and operands.out.nbytes < 2**25):
        allocating = jax.jit(compute)
        yield Contender("jax", "jit", lambda: allocating(x).block_until_ready(), is_right)
    if mode == "allocating":
        return
    donating = jax.jit(update, donate_argnums=1, keep_unused=True)
    out = jax.device_put(operands.out_storage.copy())

    def donate():
        nonlocal out
        out = donating(x, out).block_until_ready()
        return out

    yield Contender("jax", "donated", donate, is_right)


def _to_numkong(array, dtype):
    return numkong.from_pointer(array.ctypes.data, array.shape, dtype, strides=array.strides, owner=array)


def _numkong(operands, mode):
    case, dtype = operands.case, operands.case.target
    if case.operator not in ("cast", "copy_") or _NOT_IN_NUMKONG & {case.source, dtype}:
        return
    x, astype = _to_numkong(operands.source, case.source), numkong.astype

    def is_right(result):
        return result.is_contiguous and operands.is_expected(np.frombuffer(result, np.uint8))

    if mode == "allocating":
        yield Contender("numkong", "astype", lambda: astype(x, dtype), is_right)

        # NumPy's allocator asks for huge pages, and NumKong's does not.
        def into_numpy():
            result = np.empty(operands.shape, operands.out.dtype)
            astype(x, dtype, out=_to_numkong(result, dtype))
            return result

        yield Contender("numkong", "into np.empty", into_numpy, operands.is_expected)
    elif operands.out.flags.c_contiguous:
        out = _to_numkong(operands.out, dtype)
        yield Contender("numkong", "astype", lambda: astype(x, dtype, out=out), operands.out_is_expected)


def contenders(operands, mode):
    return [form for peer in (_torch, _jax, _numkong, _numpy) for form in peer(operands, mode)]
