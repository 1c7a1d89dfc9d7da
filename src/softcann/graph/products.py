"""Matrix products of values."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, cast

import numpy as np

from softcann import dtypes
from softcann.backends.cpu.products import scratch_bytes
from softcann.backends.products import GROUP_MULTIPLE, Product
from softcann.chips import cast_rule, current_chip
from softcann.dtypes import DType, float32, int32, named
from softcann.errors import AclnnError
from softcann.graph.calls import call, numpy_call
from softcann.graph.elements import where
from softcann.graph.values import Value, common_dtype, full, mapped
from softcann.kernels.expression import Apply
from softcann.kernels.floats import keep_mantissa
from softcann.views import Layout, broadcast_shape

_RESULTS = named("float16 bfloat16 float32")  # the dtypes that the kernels can round their totals to
_FLOATS = _RESULTS | named("fp8 fp4")
_QUANTISED = named("int8 uint8 int4 fp8 fp4")
_SMALL_INTEGERS = named("int8 int4")


class TapShifts(NamedTuple):
    """A convolution's window, for a product that reads it straight from the images.

    A *tap* is one element of the window. See `backends.products.Product` for the matrix that these describe.
    """

    shifts: Value  # [taps, 1]: how many pixels each tap lies from its output's pixel
    visible: Value  # [taps, pixels]: False where a tap falls on padding


def takes_taps(left: Value, right: Value, dtype: DType) -> bool:
    """Whether a product of these operands can take `taps`. Each row of `right` must also be contiguous."""
    return {left.held, right.held, dtype} <= _RESULTS and right.shape[-2] % 2 == 0


def with_short_mantissa(x: Value, mantissa_bits: int) -> Value:
    """Round a float32 to a shorter mantissa, as HF32 needs.

    `matmul` recognises the result, and has its kernel round while it reads, which saves a copy.
    """
    return mapped(keep_mantissa, x, parameters=(mantissa_bits,))


def _without_rounding(x: Value) -> tuple[Value, int]:
    """The arguments of `with_short_mantissa` if that made this value, or else the value itself and 0."""
    node = x.expression
    if isinstance(node, Apply) and getattr(node.function, "function", None) is keep_mantissa:
        return replace(x, expression=node.operands[0]), cast(int, node.parameters[0])
    return x, 0


def operand_in_memory(x: Value) -> Value:
    """`x.in_memory()` for a product's operand: a rounding of the mantissa is left to the product's kernel."""
    plain, mantissa_bits = _without_rounding(x)
    return with_short_mantissa(plain.in_memory(), mantissa_bits) if mantissa_bits else x.in_memory()


def matmul(
    left: Value,
    right: Value,
    dtype: DType | None = None,
    *,
    addend: Value | None = None,
    alpha: Value | None = None,
    beta: Value | None = None,
    scales: Value | None = None,
    offsets: Value | None = None,
    group: int = 0,
    taps: TapShifts | None = None,
) -> Value:
    """`alpha * left[..., m, k] @ right[..., k, n] + beta * addend`, whose leading dims broadcast.

    Floats are summed in float32 or wider, and rounded once to `dtype`, by default the operands' common one:
    ask for float32 if more arithmetic follows. `alpha` and `beta` are 0-d, and a 0 drops its term.

    With `scales` of `[..., groups, n]`, an 8- or 4-bit `right` stands for `(right + offsets) * scales`. Each
    group is `group` of its rows: a multiple of 32, or 0 for all.

    With `taps`, each row of `right` stands for one shifted row for each tap.
    The operands must suit `takes_taps`.
    """
    depth = left.shape[-1]
    if depth != right.shape[-2] * (taps.shifts.size if taps else 1):
        raise AclnnError(
            f"shapes {list(left.shape)} and {list(right.shape)} cannot be multiplied: the inner dims differ."
        )
    assert group % GROUP_MULTIPLE == 0
    assert scales is None or (left.held in _FLOATS and right.held in _QUANTISED)
    batch = broadcast_shape(left.shape[:-2], right.shape[:-2])
    shape = (*batch, left.shape[-2], right.shape[-1])
    dtype = dtype or common_dtype(left, right if scales is None else scales)
    if not (left.size and right.size):
        return weighted_sum(full(shape, 0, dtype), alpha, addend, beta).labelled(dtype)
    factors = {left.held, right.held}
    is_integer = factors <= _SMALL_INTEGERS and dtype is int32 and alpha is None and beta is None
    is_float = scales is not None or (factors <= _FLOATS and dtype in _FLOATS)
    if not (is_integer or is_float):
        common = common_dtype(left, right)
        exact = numpy_call(np.matmul, [left.converted(common), right.converted(common)], common, shape)
        return weighted_sum(exact, alpha, addend, beta).labelled(dtype)

    result = dtype if is_integer or dtype in _RESULTS else float32
    if addend is not None:
        addend = addend.held_in(int32) if is_integer else _readable(addend)
    per_group = (*batch, -(-depth // group) if group else 1, shape[-1])
    (left, left_bits), (right, right_bits) = _without_rounding(left), _without_rounding(right)
    operands = {  # each with the shape that the kernels take it in
        "left": (left, (*batch, *left.shape[-2:])),
        "right": (right, (*batch, *right.shape[-2:])),
        "addend": (addend, shape),
        "scales": (None if scales is None else _readable(scales), per_group),
        "offsets": (None if offsets is None else _readable(offsets), per_group),
        "alpha": (None if alpha is None else alpha.held_in(float32), shape),
        "beta": (None if beta is None or addend is None else beta.held_in(float32), shape),
    }
    if taps:
        operands |= {name: (each, (*batch, *each.shape)) for name, each in taps._asdict().items()}
    inputs = {name: x.in_memory().broadcast_to(to) for name, (x, to) in operands.items() if x is not None}
    saturate = cast_rule(current_chip(), float32, result).saturate
    job = partial(
        _product, names=tuple(inputs), group=group, saturate=saturate, mantissa_bits=(left_bits, right_bits)
    )
    return call(job, list(inputs.values()), [(result, shape)], scratch_bytes)[0].labelled(dtype)


def _readable(x: Value) -> Value:
    """An addend, scale or offset in a dtype that the kernels decode."""
    return x if x.held in _RESULTS or x.held is dtypes.float8_e8m0 else x.held_in(float32)


def _product(
    outputs: Sequence[Layout], inputs: Sequence[Layout], names: Sequence[str], **options: Any
) -> Product:
    """The job for these layouts. `names` are the fields of `Product` that the inputs go to."""
    operands = dict(zip(("output", "scratch"), outputs, strict=False)) | dict(zip(names, inputs, strict=True))
    fields: dict[str, Any] = options | operands
    return Product(**fields)


def weighted_sum(product: Value, alpha: Value | None, addend: Value | None, beta: Value | None) -> Value:
    """`alpha * product + beta * addend`, in the product's shape. A 0 drops its term, NaN and all."""

    def weighted(term: Value, weight: Value | None) -> Value:
        if weight is not None and term.dtype is dtypes.bool_:
            return term & (weight != 0)
        return term if weight is None else where(weight == 0, False, term * weight)

    result = weighted(product, alpha)
    return result if addend is None else result + weighted(addend.broadcast_to(product.shape), beta)
