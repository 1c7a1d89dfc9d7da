"""PyTorch's tensors: reading them, lending memory to them, and keeping autograd informed of writes."""

import sys
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from softcann.dtypes import float4_e2m1, resolve
from softcann.errors import AclnnError
from softcann.guards import Guard, loan_guard, register_loan
from softcann.interop import dlpack
from softcann.views import CACHE_SIZE, Fields, Layout, Shape, View


class _VersionGuard(Guard):
    """A guard that reports each write to a tensor's version counter, as PyTorch's in-place operators do."""

    __slots__ = ("tensor",)
    tensor: Any

    def before_access(self, writes: bool) -> None:
        if writes:
            sys.modules["torch"].autograd.graph.increment_version(self.tensor)


class _StorageGuard(_VersionGuard):
    """The owner of a PyTorch tensor's memory. PyTorch frees that memory when it moves the storage."""

    __slots__ = ("size_bytes", "start", "storage")

    def __init__(self, tensor: Any) -> None:
        # One that requires gradients is never written, and would keep its whole graph alive.
        self.tensor = None if tensor.requires_grad else tensor
        self.storage = storage = tensor.untyped_storage()
        self.start, self.size_bytes = storage.data_ptr(), storage.nbytes()

    def before_access(self, writes: bool) -> None:
        if self.storage.data_ptr() != self.start or self.storage.nbytes() < self.size_bytes:
            raise AclnnError(
                "A PyTorch tensor's storage has moved since softcann was given it: it was resized, or put "
                "in shared memory for another process. Pass the PyTorch tensor to softcann again."
            )
        if writes and self.tensor.requires_grad:
            raise AclnnError(
                "A PyTorch tensor has come to require gradients since softcann was given it, and autograd "
                "cannot follow a write to it. Write to its detach(), or to a copy."
            )
        _VersionGuard.before_access(self, writes)

    def pin(self) -> None:
        if self.storage.resizable() and self.storage.device.type == "cpu":
            # A storage cannot be resized once NumPy has seen it.
            torch = sys.modules["torch"]
            torch.empty(0, dtype=torch.uint8, device="cpu").set_(self.storage).numpy()


class _ResolvedGuard(Guard):
    """The owner of a copy that holds the values of a tensor with a pending negation or conjugation."""

    __slots__ = ("copy", "original")

    def __init__(self, tensor: Any) -> None:
        self.original = tensor.detach()
        self.copy = self.original.resolve_conj().resolve_neg()

    def before_access(self, writes: bool) -> None:
        with sys.modules["torch"].inference_mode():  # which may write to any kind of tensor
            self.copy.copy_(self.original)  # it may have changed since


class _LoanGuard(_VersionGuard):
    """The guard of memory that is lent to PyTorch. Its tensor holds the version counter and no data."""

    __slots__ = ("__weakref__", "owner")

    def __init__(self, owner: object) -> None:
        self.owner, self.tensor = owner, sys.modules["torch"].empty(0, device="cpu")
        register_loan(owner, self)


@lru_cache(CACHE_SIZE)
def _layout(torch_dtype: Any, shape: Shape, strides: Shape, device: str) -> Layout:
    dtype = resolve(torch_dtype)
    per_item = 2 if dtype is float4_e2m1 else 1
    return dlpack.item_layout(dtype, tuple(shape), strides, 8 * torch_dtype.itemsize, per_item, device)


def read(tensor: Any) -> Fields:
    """Read a PyTorch tensor. Its owner is a guard, which notices if the storage moves."""
    if tensor.is_neg() or tensor.is_conj():
        # The memory does not hold these values yet. A copy does, but writing to it would be lost.
        resolved = _ResolvedGuard(tensor)
        return *read(resolved.copy)[:2], resolved, False
    device = "cpu"
    if not tensor.is_cpu:
        if not tensor.is_cuda or sys.modules["torch"].version.hip:  # which calls AMD's GPUs "cuda" too
            return dlpack.read(tensor.detach())
        device = str(tensor.device)  # its __dlpack__ would refuse any GPU but the current one
    try:
        layout = _layout(tensor.dtype, tensor.shape, tensor.stride(), device)
        address, guard = tensor.data_ptr(), _StorageGuard(tensor)
    except (RuntimeError, AttributeError, TypeError) as error:  # sparse, nested or symbolic
        raise AclnnError(f"This PyTorch tensor is not strided memory ({error}). Pass a dense one.") from None
    if layout.size and (not guard.start or address + layout.reach_bytes[1] > guard.start + guard.size_bytes):
        raise AclnnError(
            "This PyTorch tensor has no data for some of its elements. Pass one whose storage is allocated."
        )
    # A write would ignore a quantised tensor's scale and zero point.
    return layout, address, guard, guard.tensor is not None and not tensor.is_quantized


def lend(view: View, export: Callable[[View], object]) -> Any:
    """A PyTorch tensor from the capsule `export(view)`, whose version counter sees softcann's writes."""
    torch, owner = sys.modules["torch"], view.owner
    with torch.inference_mode(False):  # in which a tensor has no version counter
        if isinstance(owner, _ResolvedGuard):
            return torch.from_dlpack(export(view))  # a copy, as the view is read-only
        if isinstance(owner, _StorageGuard):
            guard: Any = owner
        else:
            guard = loan_guard(owner) or _LoanGuard(owner)
            view = View(view.layout, view.address, guard, view.writable)  # the capsule keeps the guard alive
        lent = torch.from_dlpack(export(view))
        if lent.data_ptr() != view.address + view.layout.offset_bits // 8 or not lent.numel():
            return lent  # a copy, or nothing
        if isinstance(guard, _StorageGuard):
            # Share the storage itself, so that the result follows it if it moves.
            offset, misalignment = divmod(lent.data_ptr() - guard.start, lent.itemsize)
            if not misalignment:
                lent = lent.new_empty(0).set_(guard.storage, offset, lent.shape, lent.stride())
        if guard.tensor.is_inference():
            return lent
        # `detach` shares a version counter, and assigning `data` keeps it.
        alias = guard.tensor.detach()
        alias.data = lent
        return alias
