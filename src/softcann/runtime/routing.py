"""The L0 steps that a chip would run for a call, the unit that runs each, and what those steps refuse.

None of this computes anything: the graph does, with no copies between steps.
"""

from softcann.chips import CastRule, Chip, Support, Unit, cast_rule, cast_unit, facts
from softcann.dtypes import BY_NAME, DType, int4, listed, named
from softcann.errors import AclnnError, Status
from softcann.runtime.steps import Step
from softcann.views import Format, Layout, Shape

MAXIMUM_CHIP_RANK = 8

VIEW_COPY_AICORE = Support({"all": "ints float16 float32 bool", "910B 950": "bfloat16", "950": "fp8"})
_VIEW_COPY_AICPU = named("base14 bfloat16")
_NEVER_STRIDED = named("complex32 fp4 int4 uint1")


def refusal(message: str) -> AclnnError:
    """The error for a refusal inside an L0 step. Whatever its cause, CANN's callers see this one status."""
    return AclnnError(message, Status.ACLNN_ERR_INNER_NULLPTR)


def check_zeros(chip: Chip, dtype: DType, shape: Shape) -> None:
    """Refuse a ZerosLike that would run on the AI CPU above its rank limit."""
    if facts("InplaceZero").unit(chip, dtype) is Unit.AICPU and len(shape) > MAXIMUM_CHIP_RANK and all(shape):
        raise refusal(
            f"ZerosLike: {dtype} runs on the AI CPU, which takes rank {MAXIMUM_CHIP_RANK} at most, "
            f"not {len(shape)}. Merge some dims."
        )


class Routing:
    """The steps of one plan, in order."""

    def __init__(self, chip: Chip) -> None:
        self.chip = chip
        self.steps: list[Step] = []
        self.plain_copies: list[tuple[int, int]] = []  # the slots of each copy that only moves bytes
        self.direct_outputs: list[int] = []  # slots that a step writes into, with no ViewCopy

    def add(self, name: str, unit: Unit, source: DType, target: DType, shape: Shape) -> None:
        self.steps.append(Step(name, unit if self.chip.is_real else Unit.HOST, source, target, shape))

    def contiguous(self, layout: Layout) -> None:
        """Add the Contiguous step that an input needs, if any."""
        if self.chip.is_real:
            _check_addressable("Contiguous", layout)
            if not layout.is_contiguous and layout.exceeds_storage:
                raise refusal(
                    "Contiguous: a strided view reaches outside its storage shape. Describe the whole buffer "
                    "in the storage shape."
                )
        if not layout.is_contiguous:
            self.add("Contiguous", Unit.UNKNOWN, layout.dtype, layout.dtype, layout.shape)

    def cast(
        self, source: DType, target: DType, shape: Shape, saturate: bool = False, name: str = "Cast"
    ) -> CastRule:
        """Add a conversion, and say how it rounds. Only Cast itself refuses a pair that has no route."""
        chip, unit = self.chip, cast_unit(self.chip, source, target)
        if unit is Unit.REFUSED and name == "Cast":
            stops = listed(
                stop
                for stop in BY_NAME.values()
                if unit not in (cast_unit(chip, source, stop), cast_unit(chip, stop, target))
            )
            remedy = (
                f"Go through one of {stops}." if stops else "`softcann route` shows a longer way, if any."
            )
            raise refusal(f"Cast: there is no route from {source} to {target}. {remedy}")
        if chip.is_real and target is int4 and (shape or (1,))[-1] % 2:
            raise AclnnError(
                f"{name}: an int4 result needs an even last dim, but the shape is {list(shape)}. Pad it.",
                Status.ACLNN_ERR_INNER_TILING_ERROR,
            )
        self.add(name, Unit.AICPU if unit is Unit.REFUSED else unit, source, target, shape)
        rule = cast_rule(chip, source, target)
        return rule._replace(saturate=True, nan_to_zero=False) if saturate else rule

    def check_format(self, format: Format, output: Layout) -> None:
        """Refuse a result whose format ViewCopy cannot write into this output."""
        if self.chip.is_real and format not in (Format.ND, output.format):
            raise refusal(
                f"ViewCopy: the result has format {format.name}, but out has {output.format.name}. "
                "Give both the same format, or give the input ND."
            )

    def view_copy(self, slot: int, output: Layout, source: tuple[int, Layout] | None = None) -> None:
        """Add the ViewCopy step that takes a result into an output, if one is needed.

        `source` is the result's slot and layout, if it is itself an argument.
        """
        unit = Unit.AICORE if output.dtype in VIEW_COPY_AICORE.on(self.chip) else Unit.AICPU
        if self.chip.is_real:
            _check_addressable("ViewCopy", output)
            is_permutation = output.reach_bits[1] - output.reach_bits[0] == output.size * output.width_bits
            can_scatter = output.dtype in _VIEW_COPY_AICPU or unit is Unit.AICORE
            if not (output.is_contiguous or can_scatter or (is_permutation and min(output.stride_bits) >= 0)):
                raise refusal(
                    f"ViewCopy: {self.chip} cannot scatter {output.dtype} into a strided out. "
                    "Use a dense one."
                )
        elif output.overlaps_itself:
            raise AclnnError(
                "out overlaps itself (a stride is 0, or too small), so its values would be ambiguous. "
                "Pass an out whose elements are distinct."
            )
        if output.is_contiguous and source is None:
            self.direct_outputs.append(slot)
            return
        if output.is_contiguous and source and source[1].is_contiguous:
            self.plain_copies.append((slot, source[0]))
            unit = Unit.COPY
        self.add("ViewCopy", unit, output.dtype, output.dtype, output.shape)


def _check_addressable(name: str, layout: Layout) -> None:
    """Refuse a view that a chip's copying steps cannot address."""
    if layout.offset_bits % 8:
        raise AclnnError(
            f"{name}: the {layout.dtype} view starts inside a byte, where the chip would silently start at "
            "the byte's first element. Use an offset that falls on a byte."
        )
    if not layout.is_contiguous and layout.dtype in _NEVER_STRIDED:
        raise refusal(
            f"{name}: the {layout.dtype} view is not contiguous, as this dtype must be. Use a dense one."
        )
