"""The plain record of a strided view: its layout, and the memory that it lies in."""

import math
import operator
import weakref
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import IntEnum
from functools import lru_cache
from typing import Any, Generic, Self, TypeVar

import numpy as np

from softcann.blocking import BlockedAxis, find_blocking
from softcann.dtypes import DType
from softcann.errors import AclnnError

CACHE_SIZE = 8192  # entries in each cache of layouts and plans; a model cycles through thousands
MAXIMUM_RANK = 64
MAXIMUM_BITS = 1 << 60  # of a view's elements or its reach, so that no 64-bit index overflows

Shape = tuple[int, ...]
Computed = TypeVar("Computed")


class computed_once(Generic[Computed]):
    """`functools.cached_property` without Python 3.11's lock, which a forked child can inherit held."""

    def __init__(self, method: Callable[[Any], Computed]) -> None:
        self._method = method

    def __get__(self, instance: object, owner: type) -> Computed:
        if instance is None:
            raise AttributeError(self._method.__name__)
        result: Computed = vars(instance).setdefault(self._method.__name__, self._method(instance))
        return result


class Format(IntEnum):
    """`aclFormat`. A private one names a blocked device layout; see `softcann.blocking`."""

    UNDEFINED = -1
    NCHW = 0
    NHWC = 1
    ND = 2
    NC1HWC0 = 3
    FRACTAL_Z = 4
    NC1HWC0_C04 = 12
    HWCN = 16
    NDHWC = 27
    FRACTAL_NZ = 29
    NCDHW = 30
    NDC1HWC0 = 32
    FRACTAL_Z_3D = 33
    NC = 35
    NCL = 47
    FRACTAL_NZ_C0_16 = 50
    FRACTAL_NZ_C0_32 = 51
    FRACTAL_NZ_C0_2 = 52
    FRACTAL_NZ_C0_4 = 53
    FRACTAL_NZ_C0_8 = 54

    @property
    def is_private(self) -> bool:
        return self in _PRIVATE_FORMATS

    @classmethod
    def resolve(cls, value: "Format | int | str") -> "Format":
        try:
            return cls[value.upper().removeprefix("ACL_FORMAT_")] if isinstance(value, str) else cls(value)
        except (KeyError, ValueError):
            raise AclnnError(f"Unknown format {value!r}. Choose from {', '.join(cls.__members__)}.") from None


_PRIVATE_FORMATS = frozenset(each for each in Format if "C0" in each.name or "FRACTAL" in each.name)


@dataclass(frozen=True, eq=False)
class Layout:
    """Where each element lies, counted in bits from a base address.

    Bits serve packed types and NumPy's byte strides alike. Layouts hash by identity, which is what makes
    them quick cache keys; `strided` hands out the same object for the same arguments.
    """

    dtype: DType
    shape: Shape
    stride_bits: Shape
    offset_bits: int
    width_bits: int  # of a stored element: 8 for a sub-byte type that is held one to a byte
    format: Format = Format.ND
    storage_shape: Shape | None = None  # None where the array's owner does not say
    device: str = "cpu"

    @computed_once
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def moving_strides(self) -> list[int]:
        """The strides, in bits, of the axes that have more than one element. No other stride matters."""
        return [stride for length, stride in zip(self.shape, self.stride_bits, strict=True) if length > 1]

    @computed_once
    def blocking(self) -> tuple[BlockedAxis, ...] | None:
        """Where the elements really lie, if the storage shape is a private format's blocking of the view."""
        if self.format.is_private and self.storage_shape and self.size:
            return find_blocking(self.format.name, self.shape, self.storage_shape)
        return None

    @computed_once
    def exceeds_storage(self) -> bool:
        """Whether the view reaches outside its storage shape."""
        low, high = self.reach_bits
        return self.storage_shape is not None and (
            low < 0 or high > math.prod(self.storage_shape) * self.width_bits
        )

    @computed_once
    def folded(self) -> tuple["Layout", int]:
        """The layout as a plan's key, and the whole bytes of offset that move into the address instead.

        So views that differ only in their offset, or in a storage shape that changes nothing, share a plan.
        """
        offset_bytes, offset_bits = divmod(self.offset_bits, 8)
        storage_shape = self.storage_shape
        if not self.blocking:  # all that matters then is whether the view fits
            storage_shape = (0,) if self.exceeds_storage else None
        fields = self.stride_bits, offset_bits, self.width_bits, self.format, storage_shape, self.device
        return strided(self.dtype, self.shape, *fields), offset_bytes

    @computed_once
    def reach_bits(self) -> tuple[int, int]:
        """The first bit of the lowest element, and the bit after the highest."""
        if not self.size:
            return 0, 0
        if self.blocking and self.storage_shape:
            return self.offset_bits, self.offset_bits + math.prod(self.storage_shape) * self.width_bits
        spans = [(length - 1) * stride for length, stride in zip(self.shape, self.stride_bits, strict=True)]
        low = self.offset_bits + sum(span for span in spans if span < 0)
        return low, low + sum(map(abs, spans)) + self.width_bits

    @computed_once
    def reach_bytes(self) -> tuple[int, int]:
        """The first byte that the view touches, and the byte after its last."""
        low, high = self.reach_bits
        return low // 8, -(-high // 8)

    @computed_once
    def is_contiguous(self) -> bool:
        dense = row_major(self.shape, self.width_bits)
        pairs = zip(self.shape, self.stride_bits, dense, strict=True)
        return not self.size or all(length == 1 or stride == wanted for length, stride, wanted in pairs)

    @computed_once
    def overlaps_itself(self) -> bool:
        """Whether two elements share a bit."""
        if self.is_contiguous:
            return False
        pairs = zip(self.stride_bits, self.shape, strict=True)
        covered = self.width_bits
        for stride, length in sorted((abs(stride), length) for stride, length in pairs if length > 1):
            if stride < covered:
                break
            covered += stride * (length - 1)
        else:
            return False
        # Axes interleave. Two indices that collide differ first on some axis, which splits them apart.
        bits = _bit_array(self, 0)
        fronts = (bits[(0,) * axis] for axis, length in enumerate(self.shape) if length > 1)
        return any(_share_memory(front[:1], front[1:]) for front in fronts)

    def broadcast_to(self, shape: Shape) -> "Layout":
        if shape == self.shape:
            return self
        kept = [
            0 if length == 1 else stride for length, stride in zip(self.shape, self.stride_bits, strict=True)
        ]
        return self.restrided(shape, (*[0] * (len(shape) - len(kept)), *kept))

    def restrided(self, shape: Shape, stride_bits: Shape | None = None, moved_bits: int = 0) -> "Layout":
        """Another view of the same storage."""
        format = Format.ND if self.format.is_private else self.format
        rest = self.width_bits, format, self.storage_shape, self.device
        return strided(self.dtype, shape, stride_bits, self.offset_bits + moved_bits, *rest)

    def reshaped(self, shape: Shape) -> "Layout | None":
        """The same elements in row-major order under another shape, if strides can express that."""
        if shape == self.shape:
            return self
        if self.size <= 1:
            return self.restrided(shape)
        # Take the new axes, from the last, out of runs of old axes that follow one another in memory.
        old = [
            (length, stride)
            for length, stride in zip(self.shape, self.stride_bits, strict=True)
            if length > 1
        ]
        strides, left, step = [], 1, self.width_bits
        for length in reversed(shape):
            while left % length:
                more, stride = old.pop()
                if left == 1:
                    step = stride
                elif stride != step * left:
                    return None
                left *= more
            strides.append(step)
            left, step = left // length, step * length
        return self.restrided(shape, tuple(reversed(strides)))

    def whole_storage(self) -> "Layout":
        """A blocked tensor's storage as a plain tensor, padding included."""
        return self.restrided(self.storage_shape or ())

    def on(self, device: str) -> "Layout":
        """The same strides on another device, with no format or storage shape."""
        return strided(
            self.dtype, self.shape, self.stride_bits, self.offset_bits, self.width_bits, device=device
        )

    def dense(
        self, dtype: DType | None = None, shape: Shape | None = None, format: Format | None = None
    ) -> "Layout":
        """A new row-major tensor on the same device, like this one in all that is not given."""
        shape, format = self.shape if shape is None else shape, self.format if format is None else format
        return strided(dtype or self.dtype, shape, format=format, device=self.device)


def row_major(shape: Shape, unit: int = 1) -> Shape:
    """The strides of a dense row-major tensor whose elements are `unit` apart."""
    strides = []
    for length in reversed(shape):
        strides.append(unit)
        unit *= max(length, 1)
    return tuple(reversed(strides))


def broadcast_shape(*shapes: Shape) -> Shape:
    """The shape that these broadcast to, by NumPy's rule."""
    result = max(shapes, key=len)
    for shape in shapes:
        padded = (1,) * (len(result) - len(shape)) + shape
        result = tuple(theirs if mine == 1 else mine for mine, theirs in zip(result, padded, strict=True))
        if not broadcasts(shape, result):
            raise AclnnError(
                f"shapes {' and '.join(str(list(each)) for each in shapes)} do not broadcast together. "
                "Aligned at the right, their dims must be equal or 1."
            )
    return result


def broadcasts(shape: Shape, target: Shape) -> bool:
    """Whether a shape broadcasts to the target."""
    pairs = zip(reversed(shape), reversed(target), strict=False)
    return len(shape) <= len(target) and all(length in (1, wanted) for length, wanted in pairs)


def inferred_shape(shape: Shape, size: int) -> Shape:
    """The shape, with a lone -1 replaced by the length that gives it `size` elements."""
    if shape.count(-1) == 1 and (known := -math.prod(shape)):
        return tuple(size // known if length == -1 else length for length in shape)
    return shape


def integers(values: int | Iterable[int], name: str) -> Shape:
    """A caller's shape or strides as a tuple of ints."""
    try:
        return tuple(map(operator.index, values if hasattr(values, "__iter__") else [values]))
    except TypeError:
        raise AclnnError(f"{name} is {values!r}; expected a sequence of integers.") from None


_layouts: weakref.WeakValueDictionary[tuple[Any, ...], Layout] = weakref.WeakValueDictionary()


@lru_cache(CACHE_SIZE)
def strided(
    dtype: DType,
    shape: Shape,
    stride_bits: Shape | None = None,
    offset_bits: int = 0,
    width_bits: int | None = None,
    format: Format = Format.ND,
    storage_shape: Shape | None = None,
    device: str = "cpu",
) -> Layout:
    """A checked layout: row-major unless strides are given. A blocked tensor has no strides of its own."""
    width_bits = width_bits or dtype.bits
    if len(shape) > MAXIMUM_RANK:
        raise AclnnError(f"The shape has {len(shape)} dims; the limit is {MAXIMUM_RANK}. Merge some.")
    for dims in (shape, storage_shape or ()):
        if any(length < 0 for length in dims):
            raise AclnnError(f"Shape {dims} has a negative dim. Pass the real length.")
    if stride_bits is None or (format.is_private and find_blocking(format.name, shape, storage_shape or ())):
        stride_bits = row_major(shape, width_bits)
    if len(stride_bits) != len(shape):
        raise AclnnError(f"Shape {shape} needs {len(shape)} strides, not {len(stride_bits)}.")
    fields = dtype, shape, stride_bits, offset_bits, width_bits, format, storage_shape, device
    if layout := _layouts.get(fields):
        return layout
    layout = Layout(*fields)
    dense_bits = math.prod(filter(None, shape)) * width_bits
    if max(dense_bits, *map(abs, (offset_bits, *stride_bits, *layout.reach_bits))) >= MAXIMUM_BITS:
        raise AclnnError(
            f"A view of shape {shape} overflows 64-bit indices. Check its shape, strides and offset."
        )
    return _layouts.setdefault(fields, layout)


def refuse_blocked(layout: Layout) -> None:
    """Raise if a tensor is stored in a private format's blocks."""
    if layout.blocking:
        raise AclnnError(
            f"This tensor is stored in {layout.format.name} blocks, which strides cannot describe. "
            "Copy it into an ordinary tensor with copy_ first."
        )


def reinterpreted(layout: Layout, dtype: DType) -> Layout:
    """The same bits as another dtype. If the widths differ, the last dim grows or shrinks."""
    shape, strides, width = layout.shape, layout.stride_bits, dtype.bits
    if width != layout.dtype.bits:
        refuse_blocked(layout)
    if width == layout.dtype.bits:
        width = layout.width_bits
    elif width != layout.width_bits:
        *outer, length = shape or (1,)
        has_gaps = length > 1 and layout.size and strides[-1] != layout.width_bits
        if has_gaps or (length * layout.width_bits) % width:
            raise AclnnError(
                f"To view {layout.dtype} as {dtype}, the last dim must be contiguous and hold a whole number "
                f"of {width}-bit elements; the shape is {list(shape)}. Copy or pad the tensor."
            )
        shape, strides = (*outer, length * layout.width_bits // width), (*strides[:-1], width)
    moves = [stride for length, stride in zip(shape, strides, strict=True) if length > 1]
    if layout.size and any(bits % min(width, 8) for bits in (layout.offset_bits, *moves)):
        raise AclnnError(
            f"These {layout.dtype} rows do not start where a {dtype} can. Copy the tensor first."
        )
    if width == layout.width_bits:
        return strided(
            dtype,
            shape,
            strides,
            layout.offset_bits,
            width,
            format=layout.format,
            storage_shape=layout.storage_shape,
            device=layout.device,
        )
    return strided(dtype, shape, strides, layout.offset_bits, width, device=layout.device)


Fields = tuple[Layout, int, object, bool]  # a View's layout, address, owner and writability


class HasLayout:
    """The properties that a tensor takes straight from its layout."""

    __slots__ = ()
    layout: Layout

    @property
    def dtype(self) -> DType:
        return self.layout.dtype

    @property
    def shape(self) -> Shape:
        return self.layout.shape

    @property
    def format(self) -> Format:
        return self.layout.format

    @property
    def storage_shape(self) -> Shape:
        return self.shape if self.layout.storage_shape is None else self.layout.storage_shape


class View:
    """A layout at an address. `owner` keeps the memory alive; see `guards.before_access`."""

    __slots__ = ("address", "layout", "owner", "writable")

    def __init__(self, layout: Layout, address: int, owner: object, writable: bool = True) -> None:
        self.layout = layout
        self.address = address
        self.owner = owner
        self.writable = writable

    @classmethod
    def of(cls, view: "View", layout: Layout | None = None) -> Self:
        """The same memory, through another layout if one is given."""
        return cls(layout or view.layout, view.address, view.owner, view.writable)

    def overlaps(self, other: "View") -> bool:
        """Whether some bit belongs to both views."""
        if not (self.layout.size and other.layout.size):
            return False
        mine, theirs = (_bit_array(view.layout, view.address) for view in (self, other))
        return _share_memory(mine, theirs)


class ArrayInterface:
    """Describes memory to `numpy.asarray`, which then keeps `owner` alive."""

    def __init__(
        self, address: int, itemsize: int, shape: Shape, strides: Shape, writable: bool, owner: object
    ) -> None:
        self.owner = owner
        self.__array_interface__ = {
            "version": 3,
            "data": (address, not writable),
            "typestr": f"|V{itemsize}",
            "descr": [("", f"|V{itemsize}")],  # optional, but NumPy 2.1 crashes without it
            "shape": shape,
            "strides": strides,
        }


def _bit_array(layout: Layout, address: int) -> np.ndarray[Any, Any]:
    """An array with a byte for each of a view's bits, for NumPy's overlap solver. It must never be read."""
    if layout.blocking:
        layout = layout.whole_storage()
    start = MAXIMUM_BITS + address * 8 + layout.offset_bits
    return np.asarray(ArrayInterface(start, layout.width_bits, layout.shape, layout.stride_bits, False, None))


def _share_memory(first: np.ndarray[Any, Any], second: np.ndarray[Any, Any]) -> bool:
    # The question is NP-complete. Past the work limit this answers yes, the safe side.
    return np.may_share_memory(first, second, max_work=100_000)  # type: ignore[arg-type]
