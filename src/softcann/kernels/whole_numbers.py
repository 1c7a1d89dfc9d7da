"""Functions of integer vectors that processors lack, or leave undefined for some operands."""

from softcann.kernels.arithmetic import floor_divide
from softcann.kernels.elementary.branches import repeated
from softcann.kernels.vector import Vector, where


def truncating_divide(dividend: Vector, divisor: Vector) -> Vector:
    """C's division. A divisor of 0 gives 0."""
    quotient = floor_divide(dividend, divisor)
    return where((quotient < 0) & (quotient * divisor).differs(dividend), quotient + 1, quotient)


def power(base: Vector, exponent: Vector) -> Vector:
    """An integer power, which wraps. A negative exponent gives 0, unless the base is 1 or -1."""

    def step(product: Vector, square: Vector, bits: Vector) -> tuple[list[Vector], Vector]:
        product = where((bits & 1).differs(0), product * square, product)
        return [product, square * square, bits >> 1], (bits > 1).any()

    product, _, _ = repeated(step, base.like(1), base, where(exponent < 0, exponent & 1, exponent))
    return where((exponent < 0) & abs(base).differs(1), 0, product)


def gcd(first: Vector, second: Vector) -> Vector:
    """The greatest common divisor of the magnitudes, by Euclid's algorithm."""

    def step(larger: Vector, smaller: Vector) -> tuple[list[Vector], Vector]:
        is_done = smaller.equals(0)
        rest = larger % where(is_done, 1, smaller)
        return [where(is_done, larger, smaller), rest], rest.differs(0).any()

    return repeated(step, abs(first).as_unsigned(), abs(second).as_unsigned())[0]


def shift_left(x: Vector, count: Vector) -> Vector:
    """`x << count`. A count that is negative, or the width or more, shifts every bit out."""
    return where(count.as_unsigned() < x.type.bits, x << (count & (x.type.bits - 1)), 0)


def shift_right(x: Vector, count: Vector) -> Vector:
    """`x >> count`, with the counts of `shift_left`. A signed value keeps its sign."""
    last = x.type.bits - 1
    return where(count.as_unsigned() <= last, x >> (count & last), (x >> last) >> 1)
