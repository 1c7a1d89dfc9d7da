"""Cast's element function: decode the source exactly, then round once into the target."""

from collections.abc import Sequence
from dataclasses import replace

from softcann.dtypes import DType, Encoding, Kind, bfloat16
from softcann.kernels import floats, hifloat8, integers
from softcann.kernels.floats import code_type
from softcann.kernels.lookup import lookup_traced, padded
from softcann.kernels.target import Target
from softcann.kernels.vector import U8, Emitter, Vector, interleave, where


def cast(
    code: Vector,
    source: DType,
    target: DType,
    saturate: bool = False,
    through: DType | None = None,
    nan_to_zero: bool = False,
) -> Vector:
    """The target's code for each source code.

    The options are those of a chip's cast rule: `saturate` clamps to the target's finite range, `through` is
    a dtype to round to on the way, and `nan_to_zero` replaces NaNs first.
    """

    def convert(part: Vector) -> Vector:
        start = source.part or source
        if nan_to_zero and start.has_nan:
            part = where(_decode(part, start).is_nan(), 0, part)
        if through:
            part, start = _cast_real(part, start, through, saturate=False), through
        return _cast_real(part, start, target.part or target, saturate)

    parts = [code]
    if source.part:
        halves = code.view(code_type(source.part))
        parts = [halves.shuffle(range(start, halves.lanes, 2)) for start in (0, 1)]
        if target.part:
            return convert(halves).view(code_type(target))
        if target.kind is Kind.BOOL:
            return convert(parts[0] | parts[1])
    real = convert(parts[0])
    return interleave(real, real.like(0)).view(code_type(target)) if target.part else real


def _cast_real(code: Vector, source: DType, target: DType, saturate: bool) -> Vector:
    if source is target:
        return _clamp_infinities(code, source) if saturate and source.has_infinity else code
    if floats.shares_exponent(source, target):
        return floats.resize_mantissa(code, source, target, saturate, may_be_nan=True)
    if (
        source.bits == 16
        and target.bits == 4
        and {source.kind, target.kind} == {Kind.FLOAT}
        and code.emitter.target.shuffle_entries
    ):
        return _to_float4_by_table(code, source, target)
    if not _is_quicker_by_table(code.emitter.target, source, target):
        return _compute(code, source, target, saturate)
    if target.bits > 16:
        # Every value of a tabulated format is exact in bfloat16.
        halves = _cast_real(code, source, bfloat16, saturate=False)
        return _encode(floats.decode(halves, bfloat16), source, target, saturate)
    return _by_table(code, range(1 << source.bits), source, target, saturate)


def _by_table(index: Vector, codes: Sequence[int], source: DType, target: DType, saturate: bool) -> Vector:
    """The conversion of `codes[index]`, from a table that LLVM works out while it compiles."""
    # Without processor features the trace has no intrinsic that LLVM cannot evaluate.
    portable = Emitter(index.emitter.builder, replace(index.emitter.target, triple="", features=frozenset()))
    table = _compute(portable.constants(padded(codes), code_type(source)), source, target, saturate)
    return lookup_traced(Vector(index.emitter, table.llvm, table.type, table.lanes), index, len(codes))


def _to_float4_by_table(code: Vector, source: DType, target: DType) -> Vector:
    """Convert a 16-bit float to a 4-bit one.

    The magnitude is clamped to the few binades where the result varies, and rounded to odd. That leaves a few
    dozen codes, which index a table.
    """
    extra_bits = source.mantissa_bits - target.mantissa_bits
    dropped = extra_bits - floats.GUARD_BITS
    # From half of the least subnormal, which ties to zero, up to the largest value, at which all saturates.
    first = (source.bias - target.bias - target.mantissa_bits) << source.mantissa_bits
    last = (target.largest_code << extra_bits) + ((source.bias - target.bias) << source.mantissa_bits)
    magnitude = floats.magnitude_of(code, source)
    steps = floats.round_to_odd(magnitude.at_least(first).at_most(last) - first, dropped) >> dropped
    result = _by_table(steps.to(U8), range(first, last + 1, 1 << dropped), source, target, saturate=True)
    sign = (code.high_half() >> (8 - target.bits)) & target.sign_mask
    signed = result | sign
    return where(magnitude > source.largest_code + 1, floats.nan_code(target), signed)


def _is_quicker_by_table(processor: Target, source: DType, target: DType) -> bool:
    if not 4 <= source.bits <= 8 or not processor.shuffle_entries:
        return False
    if source.kind is not Kind.FLOAT and target.kind is not Kind.FLOAT:
        return False
    # A look-up takes a shuffle for each byte of the result and each `shuffle_entries` of the table. So a
    # long table pays only for narrow results, or against a slow decoder. Integers decode quickly.
    is_short = (1 << source.bits) <= 2 * processor.shuffle_entries
    if source.kind is Kind.FLOAT:
        return is_short or target.bits <= 16 or source.encoding is Encoding.TAPERED
    return target.bits <= (16 if is_short else 8)


def _compute(code: Vector, source: DType, target: DType, saturate: bool) -> Vector:
    """Convert by arithmetic, with no table of results."""
    if target.kind is Kind.BOOL:
        has_negative_zero = source.kind is Kind.FLOAT and source.encoding is Encoding.FIXED
        if source.encoding is Encoding.EXPONENT:
            return code.like(1)
        return (floats.magnitude_of(code, source) if has_negative_zero else code).differs(0).to(U8)
    return _encode(_decode(code, source), source, target, saturate)


def _decode(code: Vector, dtype: DType) -> Vector:
    if dtype.kind is not Kind.FLOAT:
        return integers.decode(code, dtype)
    return hifloat8.decode(code) if dtype.encoding is Encoding.TAPERED else floats.decode(code, dtype)


def _encode(value: Vector, source: DType, target: DType, saturate: bool) -> Vector:
    if target.is_integer:
        if value.type.is_float:
            return integers.from_float(value, source, target, saturate)
        return integers.encode(value, target, saturate)
    if not value.type.is_float:
        value = integers.to_float(value, target)
    if target.bits < 32:
        value = floats.narrow(value)
    if target.encoding is Encoding.TAPERED:
        return hifloat8.encode(value, saturate, source.has_nan)
    return floats.encode(value, target, saturate, source.has_nan)


def _clamp_infinities(code: Vector, dtype: DType) -> Vector:
    if dtype.encoding is Encoding.TAPERED:
        return hifloat8.clamp_infinities(code)
    return floats.clamp_infinities(code, dtype)
