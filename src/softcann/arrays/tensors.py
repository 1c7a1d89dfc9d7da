"""The public Tensor, and the ways to make one."""

import math
import sys
from collections.abc import Callable, Iterable
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np

from softcann import dtypes
from softcann.arrays import exports
from softcann.backends import backend_for, device_name
from softcann.dtypes import DTypeLike, Kind, resolve
from softcann.errors import AclnnError
from softcann.guards import before_queueing
from softcann.interop import READERS, bytes_of, dlpack, pytorch, view_of
from softcann.views import (
    Format,
    HasLayout,
    Layout,
    Shape,
    View,
    inferred_shape,
    integers,
    refuse_blocked,
    reinterpreted,
    strided,
)

# For `repr`, as in NumPy: a larger tensor shows only the ends of each axis.
_MOST_SHOWN, _SHOWN_AT_EACH_END = 1000, 3
_KEYS = Integral, slice, type(None), type(...)


def _method(name: str, *, is_reflected: bool = False, is_in_place: bool = False) -> Callable[..., Any]:
    """A method for one of Python's operators, which calls the array function of that name.

    It finds the function when it is called, because the array functions import this module.
    """

    def method(self: "Tensor", *others: object) -> Any:
        function = getattr(sys.modules["softcann"], name)
        if is_reflected:
            return function(*others, self)
        return function(self, *others, self) if is_in_place else function(self, *others)

    return method


def _methods(name: str) -> tuple[Callable[..., Any], Callable[..., Any], Callable[..., Any]]:
    """An operator's plain, reflected and in-place methods."""
    return _method(name), _method(name, is_reflected=True), _method(name, is_in_place=True)


class Tensor(View, HasLayout):
    """A strided view of memory, in any of CANN's dtypes. Sub-byte types are packed."""

    __slots__ = ("__weakref__",)

    @property
    def ndim(self) -> int:
        return len(self.layout.shape)

    @property
    def size(self) -> int:
        return self.layout.size

    @property
    def nbytes(self) -> int:
        """The length of `tobytes()`."""
        return -(-self.size * self.dtype.bits // 8)

    @property
    def strides(self) -> Shape:
        """The strides, in elements."""
        return tuple(map(self._in_elements, self.layout.stride_bits))

    @property
    def offset(self) -> int:
        """The offset in elements, from the start of the buffer or array that the tensor was made over."""
        return self._in_elements(self.layout.offset_bits)

    def _in_elements(self, bits: int) -> int:
        if bits % self.layout.width_bits:
            raise AclnnError("This tensor's strides or offset are not whole elements. Ask numpy() for bytes.")
        return bits // self.layout.width_bits

    @property
    def device(self) -> str:
        return self.layout.device

    @property
    def T(self) -> "Tensor":
        refuse_blocked(self.layout)
        return Tensor.of(self, self.layout.restrided(self.shape[::-1], self.layout.stride_bits[::-1]))

    def reshape(self, *shape: Any) -> "Tensor":
        """The same memory of a contiguous tensor, in another shape. One dim may be -1."""
        refuse_blocked(self.layout)
        dims = inferred_shape(integers(shape[0] if len(shape) == 1 else shape, "shape"), self.size)
        if math.prod(dims) != self.size or not self.layout.is_contiguous:
            raise AclnnError(
                f"Cannot view shape {self.shape} as {dims}: it takes a contiguous tensor of that size."
            )
        return Tensor.of(self, self.layout.restrided(dims))

    def view(self, dtype: DTypeLike) -> "Tensor":
        """The same bits as another dtype. If the widths differ, the last dim grows or shrinks."""
        return Tensor.of(self, reinterpreted(self.layout, resolve(dtype)))

    def to(self, device: object) -> "Tensor":
        """This tensor if it is on `device` ("cpu", "cuda" or "cuda:N"), otherwise a row-major copy there."""
        name = device_name(device)
        if name == self.device or not self.layout.blocking:
            return tensor(exports.moved(self, name))
        return Tensor.of(exports.moved(self._whole_storage(), name), replace(self.layout, device=name))

    def _whole_storage(self) -> "Tensor":
        """All the storage of a blocked tensor, padding included, as a vector."""
        count = self.offset + math.prod(self.storage_shape)
        return Tensor.of(self, self.layout.restrided((count,), None, -self.layout.offset_bits))

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("A 0-d tensor has no length.")
        return self.shape[0]

    def __bool__(self) -> bool:
        return bool(self._readable())

    def __int__(self) -> int:
        return int(self._readable())

    def __float__(self) -> float:
        return float(self._readable())

    def __complex__(self) -> complex:
        return complex(self._readable())

    def __eq__(self, other: object) -> Any:
        """Element by element, as a NumPy array."""
        return self._readable() == (other._readable() if isinstance(other, Tensor) else other)

    def __ne__(self, other: object) -> Any:
        return np.logical_not(self == other)

    __hash__ = View.__hash__

    __add__, __radd__, __iadd__ = _methods("add")
    __sub__, __rsub__, __isub__ = _methods("subtract")
    __mul__, __rmul__, __imul__ = _methods("multiply")
    __truediv__, __rtruediv__, __itruediv__ = _methods("divide")
    __floordiv__, __rfloordiv__, __ifloordiv__ = _methods("floor_divide")
    __mod__, __rmod__, __imod__ = _methods("remainder")
    __pow__, __rpow__, __ipow__ = _methods("pow")
    __matmul__, __rmatmul__, __imatmul__ = _methods("matmul")
    __and__, __rand__, __iand__ = _methods("bitwise_and")
    __or__, __ror__, __ior__ = _methods("bitwise_or")
    __xor__, __rxor__, __ixor__ = _methods("bitwise_xor")
    __lt__, __le__ = _method("less"), _method("less_equal")
    __gt__, __ge__ = _method("greater"), _method("greater_equal")
    __neg__, __abs__, __invert__ = _method("negative"), _method("abs"), _method("bitwise_invert")

    def __getitem__(self, key: Any) -> "Tensor":
        """A view, by integers, slices, None and an ellipsis."""
        refuse_blocked(self.layout)
        keys = list(key) if isinstance(key, tuple) else [key]
        if any(isinstance(each, bool) or not isinstance(each, _KEYS) for each in keys):
            raise TypeError(
                "A Tensor is indexed only by integers, slices, None and an ellipsis. "
                "To pick by a list or a mask, index numpy()."
            )
        at = next((at for at, each in enumerate(keys) if each is ...), len(keys))
        unnamed = self.ndim - sum(each is not None and each is not ... for each in keys)
        if unnamed < 0 or keys.count(...) > 1:
            raise IndexError(f"Too many indices or ellipses for shape {self.shape}.")
        keys[at : at + 1] = [slice(None)] * unnamed
        axes = zip(self.shape, self.layout.stride_bits, strict=True)
        shape, strides, moved_bits = [], [], 0
        for each in keys:
            length, stride = (1, 0) if each is None else next(axes)
            if isinstance(each, Integral) and not -length <= int(each) < length:
                raise IndexError(f"Index {each} is outside a dim of {length}; the shape is {self.shape}.")
            picked: Any = range(length)[slice(None) if each is None else each]
            if isinstance(picked, range):
                shape.append(len(picked))
                strides.append(stride * (picked.step if len(picked) > 1 else 1))
                picked = picked.start if picked else 0
            moved_bits += picked * stride
        return Tensor.of(self, self.layout.restrided(tuple(shape), tuple(strides), moved_bits))

    def tobytes(self) -> bytes:
        """Row-major, with sub-byte types packed as on Ascend: the earlier element in the lower bits."""
        return exports.to_bytes(self)

    def numpy(self) -> np.ndarray[Any, Any]:
        """An array over the same memory; a copy from a GPU, or of a packed type, with one element a byte."""
        return exports.to_numpy(self)

    def torch(self) -> Any:
        """A PyTorch tensor over the same memory; a copy if that is read-only or has a negative stride."""
        import torch

        if self.dtype in dtypes.named("int4 uint1"):
            raise BufferError(f"PyTorch has no packed {self.dtype}. Export view('uint8'), or cast to int8.")
        stream = None if self.device == "cpu" else torch.cuda.current_stream(self.device).cuda_stream
        return pytorch.lend(self, lambda view: exports.to_dlpack(view, self.device, stream=stream))

    def tolist(self) -> Any:
        return self._readable().tolist()

    def _readable(self) -> np.ndarray[Any, Any]:
        """The exact values, in a type that NumPy has by itself."""
        dtype = self.dtype
        if dtype in dtypes.named("base14 quantised"):
            return self.numpy()
        wider = {Kind.FLOAT: dtypes.float32, Kind.COMPLEX: dtypes.complex64}.get(dtype.kind, dtypes.int8)
        return exports.to_numpy(exports.copied(self, wider))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
        if copy is False and self.device != "cpu":
            raise ValueError(f"NumPy cannot hold a tensor on {self.device} without a copy.")
        if copy is False and self.layout.width_bits < 8:
            raise ValueError(f"NumPy cannot hold packed {self.dtype} without a copy.")
        return np.array(self.numpy(), dtype, copy=copy)

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        if dl_device is None or tuple(dl_device) == self.__dlpack_device__():
            return exports.to_dlpack(self, self.device, max_version=max_version, copy=copy, stream=stream)
        if tuple(dl_device) != (dlpack.CPU, 0) or copy is False:
            raise BufferError(
                f"The tensor is on {self.device}, not on the device asked for. Move it with to()."
            )
        return exports.to_dlpack(self, "cpu", max_version=max_version, copy=copy)

    def __dlpack_device__(self) -> tuple[int, int]:
        return dlpack.device_of(self.layout)

    def __reduce__(self) -> tuple[Any, ...]:
        stored, offset, storage_shape = self, 0, self.shape
        if self.layout.blocking:
            stored, offset, storage_shape = self._whole_storage(), self.offset, self.storage_shape
        description = self.dtype.name, self.shape, offset, self.format.name, storage_shape, self.device
        return _unpickle, (bytearray(stored.tobytes()), *description)

    def __repr__(self) -> str:
        # Of a large tensor only the edges are converted, with one element between them to be left out.
        is_whole = self.size <= _MOST_SHOWN
        plain = Tensor.of(exports.copied(self)) if self.layout.blocking else self
        values = plain._readable() if is_whole else plain._edges(0)
        text = np.array2string(
            values,
            separator=", ",
            prefix="Tensor(",
            threshold=_MOST_SHOWN if is_whole else 0,
            edgeitems=_SHOWN_AT_EACH_END,
        )
        shape = "" if is_whole and self.size else f", shape={self.shape}"
        device = "" if self.device == "cpu" else f", device={self.device}"
        return f"Tensor({text}, dtype={self.dtype}{shape}{device})"

    def _edges(self, axis: int) -> np.ndarray[Any, Any]:
        """The values at both ends of each long axis from this one on, for `repr`."""
        edge = _SHOWN_AT_EACH_END
        if axis == self.ndim:
            return self._readable()
        if self.shape[axis] <= 2 * edge + 1:
            return self._edges(axis + 1)
        ends = (self[(*[slice(None)] * axis, end)] for end in (slice(edge + 1), slice(-edge, None)))
        return np.concatenate([end._edges(axis + 1) for end in ends], axis)


def _unpickle(
    data: bytearray, dtype: str, shape: Shape, offset: int, format: str, storage_shape: Shape, device: str
) -> Tensor:
    return frombuffer(data, dtype, shape, None, offset, format=format, storage_shape=storage_shape).to(device)


def _over(view: View, layout: Layout | None = None) -> Tensor:
    """A Tensor over a view's memory, which from now on must not move."""
    before_queueing(view.owner, writes=False)
    return Tensor.of(view, layout)


def tensor(array: object) -> Tensor:
    """A Tensor over an array's memory, which it keeps alive."""
    return array if isinstance(array, Tensor) else _over(view_of(array))


def layout_of(array: object) -> Layout:
    """The layout of any accepted array."""
    return array.layout if type(array) is Tensor else READERS[type(array)](array)[0]


def empty(
    shape: int | Iterable[int],
    dtype: DTypeLike,
    *,
    device: object = "cpu",
    format: Format | str = Format.ND,
    storage_shape: Iterable[int] | None = None,
) -> Tensor:
    """A new row-major tensor, whose values are not set."""
    dims = integers(shape, "shape")
    storage = dims if storage_shape is None else integers(storage_shape, "storage_shape")
    layout = strided(
        resolve(dtype), dims, format=Format.resolve(format), storage_shape=storage, device=device_name(device)
    )
    whole = layout if math.prod(storage) <= layout.size else layout.dense(shape=storage)
    owner, address = backend_for(layout.device).allocate(whole)
    return Tensor(layout, address, owner)


def frombuffer(
    buffer: object,
    dtype: DTypeLike,
    shape: int | Iterable[int],
    strides: Iterable[int] | None = None,
    offset: int = 0,
    *,
    format: Format | str = Format.ND,
    storage_shape: Iterable[int] | None = None,
) -> Tensor:
    """A Tensor over a buffer's bytes. `strides` and `offset` count elements."""
    memory, size_bytes = bytes_of(buffer, "buffer")
    element, dims = resolve(dtype), integers(shape, "shape")
    capacity = size_bytes * 8 // element.bits
    storage = (capacity,) if storage_shape is None else integers(storage_shape, "storage_shape")
    stride_bits = None if strides is None else tuple(n * element.bits for n in integers(strides, "strides"))
    (offset,) = integers([offset], "offset")
    layout = strided(
        element,
        dims,
        stride_bits,
        offset * element.bits,
        format=Format.resolve(format),
        storage_shape=storage,
        device=memory.layout.device,
    )
    low, high = (bits // element.bits for bits in layout.reach_bits)
    if low < 0 or max(high, math.prod(storage)) > capacity:
        raise AclnnError(
            f"The view reaches elements {low} to {high - 1} of a storage of {math.prod(storage)}, but the "
            f"buffer's {size_bytes} bytes hold {capacity} of {element}. Check the shape, strides and offset."
        )
    return _over(memory, layout)
