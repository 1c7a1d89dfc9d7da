"""The operators: for each, its checks in CANN's order and its L0 steps."""

from softcann.ops import cast, copy, expand, fill, one, rounding, zero

OPERATORS = (
    cast.CAST,
    expand.EXPAND,
    rounding.CEIL,
    rounding.INPLACE_CEIL,
    zero.INPLACE_ZERO,
    rounding.FLOOR,
    rounding.INPLACE_FLOOR,
    rounding.TRUNC,
    rounding.INPLACE_TRUNC,
    rounding.ROUND,
    rounding.INPLACE_ROUND,
    one.INPLACE_ONE,
    fill.INPLACE_FILL_SCALAR,
    copy.INPLACE_COPY,
)
"""Those with a two-phase form, in Python and in C."""
