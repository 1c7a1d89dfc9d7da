"""Decoding an operator's call from C, planning it, and encoding the plan for C.

native/arguments.c writes a call as int64 words: the chip's index, the operator's, and then each argument.

    a null pointer       -1
    a tensor             its rank, dtype, format and so on, as drawn in native/descriptors.h
    a scalar             its dtype
    an array or a list   its length, then its items
    a string             its length, then its bytes, padded to whole words
    an attribute         its value; other numbers take no word, since they travel in the frame
"""

import math
import struct
from array import array
from collections.abc import Callable, Hashable, Iterator
from itertools import islice

from softcann.capi.codes import ALL_CHIPS, dtype_of
from softcann.capi.interface import NUMBERED_OPERATORS
from softcann.chips import Unit
from softcann.dtypes import DType, uint8
from softcann.errors import AclnnError, Status
from softcann.ops.parameters import Parameter, ParameterKind
from softcann.ops.planning import plan
from softcann.views import Format, Layout, View, strided

_NULL = -1
_FOOTPRINT_AXES = 4  # as in native/memory.h
_DENSE = (0,) * (1 + 2 * _FOOTPRINT_AXES)  # the footprint that covers a whole range
_FORMATS = {format.value: format for format in Format}
# `ParameterKind` in native/operators.h. All others are numbers that stay out of the key.
_LETTERS = {
    ParameterKind.TENSOR: "t",
    ParameterKind.TENSORS: "T",
    ParameterKind.SCALAR: "s",
    ParameterKind.SCALARS: "S",
    ParameterKind.INTEGERS: "I",
    ParameterKind.FLOATS: "F",
    ParameterKind.BOOLEANS: "B",
    ParameterKind.TEXT: "x",
    ParameterKind.DTYPE: "a",
    ParameterKind.ATTRIBUTE: "a",
}


def letter_of(parameter: Parameter) -> str:
    """The letter by which C knows a parameter's kind."""
    return _LETTERS.get(parameter.kind, "n")


def _float(word: int) -> float:
    return float(struct.unpack("d", struct.pack("q", word))[0])


def _read_layout(rank: int, words: Iterator[int]) -> Layout:
    number, format, _ = islice(words, 3)
    shape, strides = tuple(islice(words, rank)), tuple(islice(words, rank))
    storage_shape, offset = tuple(islice(words, next(words))), next(words)
    if 0 in shape:  # CANN never looks at an empty tensor's storage, and llama.cpp gives some a negative one
        storage_shape = tuple(max(length, 0) for length in storage_shape)
    dtype = dtype_of(number)
    stride_bits = tuple([stride * dtype.bits for stride in strides])
    return strided(dtype, shape, stride_bits, offset * dtype.bits, None, _FORMATS[format], storage_shape)


def read_views(data: "array[int]") -> list[View]:
    """An executor's operands, as `describe_operands` in native/executors.c gives them."""
    words, views = iter(data), []
    for address in words:
        rank = next(words)
        views.append(View(strided(uint8, ()) if rank == _NULL else _read_layout(rank, words), address, None))
    return views


def _footprint(layout: Layout) -> tuple[int, ...]:
    """The words of native/memory.h's `Footprint`. With too many axes, the finest count as dense."""
    axes = sorted(
        (abs(stride), length - 1) for length, stride in zip(layout.shape, layout.stride_bits, strict=True)
    )
    axes = [(stride, last) for stride, last in axes if stride and last]
    run_bits = layout.width_bits
    while axes and (axes[0][0] <= run_bits or len(axes) > _FOOTPRINT_AXES):
        run_bits += math.prod(axes.pop(0))
    if not axes or any(
        bits % 8 for bits in (run_bits, layout.reach_bits[0], *(stride for stride, _ in axes))
    ):
        return _DENSE
    words = run_bits // 8, *(word for stride, last in axes for word in (last, stride // 8))
    return (*words, *_DENSE[len(words) :])


class Call:
    """One call of an operator from C: its decoded arguments and, after `make_plan`, its plan."""

    def __init__(self, data: "array[int]") -> None:
        self._words = words = iter(data)
        self.chip, self.operator = ALL_CHIPS[next(words)], NUMBERED_OPERATORS[next(words)]
        self._operands: list[Layout | None] = []  # by slot of the frame; None for what is not a tensor
        self._problem: AclnnError | None = None  # the first malformed tensor's error
        self._key = tuple([self._read(each) for each in self.operator.parameters])

    def _tensor(self, name: str) -> Layout | None:
        if (rank := next(self._words)) == _NULL:
            return None
        try:
            layout, _ = _read_layout(rank, self._words).folded
        except AclnnError as error:
            self._problem = self._problem or AclnnError(f"{name}: {error.message}", error.status)
            layout = strided(uint8, ())
        self._operands.append(layout)
        return layout

    def _scalar(self) -> DType | None:
        if (number := next(self._words)) == _NULL:
            return None
        self._operands.append(None)
        return dtype_of(number)

    def _sequence(self, read_item: Callable[[], Hashable]) -> tuple[Hashable, ...] | None:
        length = next(self._words)
        return None if length == _NULL else tuple([read_item() for _ in range(length)])

    def _text(self) -> str | None:
        if (size := next(self._words)) == _NULL:
            return None
        return array("q", islice(self._words, (size + 7) // 8)).tobytes()[:size].decode(errors="replace")

    def _attribute(self, c_type: str) -> Hashable:
        word = next(self._words)
        kind = c_type.removeprefix("const ")
        if kind in ("float", "double"):
            return _float(word)
        if kind == "bool":
            return bool(word)
        return word % (1 << 64) if kind == "uint64_t" else word

    def _read(self, parameter: Parameter) -> Hashable:
        words = self._words
        match parameter.kind:
            case ParameterKind.TENSOR:
                return self._tensor(parameter.name)
            case ParameterKind.TENSORS:
                return self._sequence(lambda: self._tensor(parameter.name))
            case ParameterKind.SCALAR:
                return self._scalar()
            case ParameterKind.SCALARS:
                return self._sequence(self._scalar)
            case ParameterKind.INTEGERS:
                return self._sequence(words.__next__)
            case ParameterKind.FLOATS:
                return self._sequence(lambda: _float(next(words)))
            case ParameterKind.BOOLEANS:
                return self._sequence(lambda: bool(next(words)))
            case ParameterKind.TEXT:
                return self._text()
            case ParameterKind.DTYPE:
                return dtype_of(next(words))
            case ParameterKind.ATTRIBUTE:
                return self._attribute(parameter.c_type)
        self._operands.append(None)
        return parameter.cell

    def make_plan(self) -> None:
        if self._problem is None:
            self.plan = plan(self.operator, self.chip, self._key, True)
            return
        try:
            plan(self.operator, self.chip, self._key)
        except AclnnError as error:
            if error.status is Status.ACLNN_ERR_PARAM_NULLPTR:  # CANN checks for null arguments first
                raise
        raise self._problem

    def signature(self) -> str:
        """The operator with its tensors' dtypes, each named once."""
        dtypes = dict.fromkeys(str(layout.dtype) for layout in self._operands if layout)
        return f"aclnn{self.operator.name}({', '.join(dtypes)})"

    def slow_steps(self) -> str:
        """The names and dtypes of the steps that run on the AI CPU."""
        slow = (step for step in self.plan.steps if step.unit is Unit.AICPU)
        return ", ".join(dict.fromkeys(f"{step.name} {step.dtypes}" for step in slow))

    def replay(self, slow_steps: int, *, with_footprints: bool) -> list[int]:
        """The words of `Replay` in native/operators.h. `slow_steps` is the address of their count."""
        plan = self.plan
        words = [*plan.native, plan.workspace_bytes, slow_steps]
        written, read = set(plan.written_slots), set(plan.read_slots)
        for slot, layout in enumerate(self._operands):
            words += plan.reach_bytes[slot] if slot in written or slot in read else (0, 0)
            words.append(slot in written)
            words += _footprint(layout) if layout and with_footprints and not layout.is_contiguous else _DENSE
        return words
