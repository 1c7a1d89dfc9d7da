"""A matrix product, as a back end receives it."""

from typing import NamedTuple

from softcann.backends.job import have_same_elements
from softcann.views import Layout

GROUP_MULTIPLE = 32
EXTRAS = "addend", "scales", "offsets", "alpha", "beta", "shifts", "visible"  # the optional operands


class Product(NamedTuple):
    """`output[..., m, n] = alpha * left[..., m, k] @ right[..., k, n] + beta * addend[..., m, n]`.

    No length is 0. Every operand has the output's batch dims, broadcast by stride 0, and any strides. Floats
    of 32 bits or fewer, in any mix, are summed in float32 and rounded once. With an int8 or int4 `left`, so
    is `right`, and the sum, the addend and the output are int32.

    A quantised `right` stands for `(right + offsets) * scales`. Those two are `[..., groups, n]`, and each of
    their rows serves `group` rows of `right`: a multiple of GROUP_MULTIPLE, or 0 for all.

    With int64 `shifts` of `[..., taps, 1]` and bool `visible` of `[..., taps, n]`, `right` is
    `[..., channels, n]`, with an even count of channels and no gap within one. It stands for the matrix whose
    `[channel * taps + tap, i]` is `right[channel, i + shifts[tap]]` where `visible[tap, i]`, and 0 elsewhere.
    """

    output: Layout
    left: Layout
    right: Layout
    addend: Layout | None = None
    scales: Layout | None = None
    offsets: Layout | None = None  # only beside scales
    # Each is one float32, broadcast to the output's shape. 0 drops its term, NaN and all.
    alpha: Layout | None = None
    beta: Layout | None = None
    shifts: Layout | None = None
    visible: Layout | None = None
    scratch: Layout | None = None  # as many bytes as the back end asks for
    group: int = 0
    saturate: bool = False  # a narrow result clamps to its largest finite value, and NaN becomes 0
    mantissa_bits: tuple[int, int] = (0, 0)  # that a float32 `left` and `right` are rounded to; 0 is all

    @property
    def operands(self) -> dict[str, Layout]:
        """Those that are present, by name, in the order of their addresses."""
        names = "output", "scratch", "left", "right", *EXTRAS
        return {name: layout for name in names if (layout := getattr(self, name)) is not None}

    @property
    def layouts(self) -> tuple[Layout, ...]:
        return tuple(self.operands.values())

    def runs_in_place(self, output: int, source: int) -> bool:
        is_addend = output == 0 and list(self.operands)[source] == "addend"
        return is_addend and have_same_elements(self.output, self.layouts[source])
