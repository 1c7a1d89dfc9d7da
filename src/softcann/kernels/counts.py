"""Rounding of counts and sizes, for planners and for traced code alike."""

from typing import TypeVar

from softcann.kernels.vector import Vector

Number = TypeVar("Number", int, Vector)


def divide_up(count: Number, divisor: int) -> Number:
    """The quotient by a positive divisor, rounded up."""
    return (count + (divisor - 1)) // divisor


def round_up(count: int, multiple: int) -> int:
    return divide_up(count, multiple) * multiple


def floor_power_of_two(limit: int) -> int:
    """The largest power of two up to `limit`, and at least 1."""
    return 1 << (max(limit, 1).bit_length() - 1)


def ceil_power_of_two(count: int) -> int:
    """The least power of two that is at least `count`, which is positive."""
    return 1 << (count - 1).bit_length()
