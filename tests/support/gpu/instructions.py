"""What PTX's arithmetic instructions compute, after NVIDIA's PTX ISA, for many threads at once.

Each function takes an instruction's modifiers and its operands' bits as uint64 arrays. Its result is cut to
the destination's width afterwards. An instruction or a modifier that is not here fails the test, and those
that flush to zero, approximate or fuse a multiply with an add are left out on purpose.
"""

import operator

import numpy as np

U64 = np.uint64
_ROUNDINGS = {"rni": np.rint, "rzi": np.trunc, "rmi": np.floor, "rpi": np.ceil}
_MODIFIERS = {
    *(kind + bits for kind in "bus" for bits in ("8", "16", "32", "64")),
    *[
        "f16",
        "f16x2",
        "s16x2",
        "u16x2",
        "f32",
        "f64",
        "pred",
        "rn",
        "lo",
        "hi",
        "wide",
        "l",
        "r",
        "wrap",
        "clamp",
    ],
    *["eq", "ne", "lt", "le", "gt", "ge", "equ", "neu", "ltu", "leu", "gtu", "geu", "nan", "num"],
    *_ROUNDINGS,
}


def width(type):
    return 1 if type == "pred" else int(type[1:])


def value(bits, type):
    """Bits as a float of their own width, or as a 64-bit integer."""
    if type == "pred":
        return bits
    narrow = bits.astype(f"u{width(type) // 8}")
    if type[0] == "f":
        return narrow.view(f"f{width(type) // 8}")
    return narrow.view(f"i{width(type) // 8}").astype(np.int64) if type[0] == "s" else narrow.astype(U64)


def encoded(result):
    """The bits of a result. In 16 and 32 bits, a GPU's arithmetic gives one NaN, whatever came in."""
    if result.dtype.kind != "f":
        return result.astype(U64)
    bits = result.view(f"u{result.itemsize}").astype(U64)
    return (
        bits
        if result.itemsize == 8
        else np.where(np.isnan(result), U64(2 ** (8 * result.itemsize - 1) - 1), bits)
    )


def _plain(function):
    return lambda modifiers, *operands: encoded(function(*(value(each, modifiers[-1]) for each in operands)))


def _rounded(function):
    def run(modifiers, *operands):
        assert modifiers[-1][0] != "f" or "rn" in modifiers, "the assembler may fuse this with its neighbour"
        return _plain(function)(modifiers, *operands)

    return run


def _multiply(modifiers, first, second, addend=0):
    type = modifiers[-1]
    if "hi" not in modifiers:
        return _rounded(operator.mul)(modifiers, first, second) + addend
    product = value(first, type).astype(object) * value(second, type).astype(object)
    return (product >> width(type) & 2**64 - 1).astype(U64) + addend


def _extreme(wins, merge_zeros):
    """A number beats a NaN, and -0 is less than +0."""

    def run(modifiers, *operands):
        first, second = (value(each, modifiers[-1]) for each in operands)
        chosen = encoded(np.where(wins(first, second) | (second != second), first, second))
        return np.where((first == 0) & (second == 0), merge_zeros(*operands), chosen)

    return run


def _shift(function):
    def run(modifiers, bits, amount):
        number = value(bits, modifiers[-1])
        return encoded(function(number, np.minimum(amount & 0xFFFFFFFF, 64).astype(number.dtype)))

    return run


def _funnel(modifiers, low, high, amount):
    amount = amount & 31 if "wrap" in modifiers else np.minimum(amount, 32)
    pair = high << 32 | low & 0xFFFFFFFF
    return pair << amount >> 32 if "l" in modifiers else pair >> amount


def _compare(modifiers, *operands):
    relation, type = modifiers
    first, second = (value(each, type) for each in operands)
    unordered = (first != first) | (second != second)
    if relation in ("nan", "num"):
        return encoded(unordered == (relation == "nan"))
    holds = getattr(operator, relation[:2])(first, second)
    return encoded(np.where(unordered, relation.endswith("u"), holds))


def _convert(modifiers, bits, low=None):
    *rounding, target, source = modifiers
    if target == "f16x2":
        return _convert([*rounding, "f16", source], bits) << 16 | _convert([*rounding, "f16", source], low)
    number = value(bits, source)
    if rounding and rounding != ["rn"]:
        number = _ROUNDINGS[rounding[0]](number)
    if target[0] == "f":
        return encoded(number.astype(f"f{width(target) // 8}"))
    if source[0] != "f":
        return encoded(value(encoded(number), target))
    integer = np.dtype(f"{'i' if target[0] == 's' else 'u'}{width(target) // 8}")
    limits, number = np.iinfo(integer), np.nan_to_num(number.astype(np.float64))
    inside = np.maximum(number, limits.min).astype(integer)
    return encoded(np.where(number >= float(limits.max + 1), integer.type(limits.max), inside))


def _permute(modifiers, low, high, selectors):
    pair, result = high << 32 | low & 0xFFFFFFFF, 0
    for place in range(4):
        selector = selectors >> 4 * place & 15
        byte = pair >> 8 * (selector & 7) & 255
        result = result | np.where(selector > 7, (byte >> 7) * 255, byte) << 8 * place
    return result


def _extract(modifiers, bits, start, length):
    assert np.all((length > 0) & (start + length <= width(modifiers[-1])))
    top = bits << 64 - start - length
    return (
        encoded(top.view(np.int64) >> (64 - length).view(np.int64))
        if modifiers[-1][0] == "s"
        else top >> 64 - length
    )


def _copy_sign(modifiers, sign, magnitude):
    mask = U64(1 << width(modifiers[-1]) - 1)
    return sign & mask | magnitude & ~mask


_INSTRUCTIONS = {
    "add": _rounded(operator.add),
    "sub": _rounded(operator.sub),
    "div": _rounded(lambda first, second: np.true_divide(first, second, dtype=first.dtype)),
    "mul": _multiply,
    "mad": _multiply,
    "neg": _plain(operator.neg),
    "abs": _plain(np.abs),
    "min": _extreme(operator.lt, operator.or_),
    "max": _extreme(operator.gt, operator.and_),
    "and": _plain(operator.and_),
    "or": _plain(operator.or_),
    "xor": _plain(operator.xor),
    "not": _plain(operator.invert),
    "shl": _shift(operator.lshift),
    "shr": _shift(operator.rshift),
    "shf": _funnel,
    "setp": _compare,
    "selp": lambda modifiers, chosen, otherwise, condition: np.where(condition != 0, chosen, otherwise),
    "cvt": _convert,
    "prmt": _permute,
    "bfe": _extract,
    "copysign": _copy_sign,
}


def compute(name, modifiers, operands):
    assert name in _INSTRUCTIONS and set(modifiers) <= _MODIFIERS, (
        f"{name}.{'.'.join(modifiers)} is not known"
    )
    if not modifiers[-1].endswith("x2"):
        return _INSTRUCTIONS[name](modifiers, *operands)
    single = [*modifiers[:-1], modifiers[-1].removesuffix("x2")]
    low, high = (compute(name, single, [each >> shift & 0xFFFF for each in operands]) for shift in (0, 16))
    return high << 16 | low & 0xFFFF
