"""Which of other libraries' streams may be using a tensor's memory."""

import sys
from dataclasses import dataclass

STREAM = 1  # the legacy default stream, on which all of softcann's work runs


def current_streams(ordinal: int) -> set[int]:
    """The streams, other than ours, on which this thread's PyTorch and CuPy calls now run."""
    streams = set()
    if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
        streams.add(torch.cuda.current_stream(ordinal).cuda_stream)
    if cupy := sys.modules.get("cupy"):
        streams.add(cupy.cuda.get_current_stream(ordinal).ptr)
    return streams - {0, STREAM}


@dataclass
class Sharing:
    """How one allocation is shared with other libraries."""

    has_unknown_streams: bool = False  # so that only waiting for the whole device is safe
    is_exported: bool = False  # its consumer may move it to any stream, and never says so


class Address(int):
    """An address in device memory that knows how the memory is shared.

    A launch is given nothing but addresses. A plain int means memory of PyTorch or CuPy.
    """

    sharing: Sharing

    def __new__(cls, value: int, sharing: Sharing) -> "Address":
        address = super().__new__(cls, value)
        address.sharing = sharing
        return address

    def __add__(self, distance: int) -> "Address":
        return Address(int(self) + distance, self.sharing)


def foreign_address(address: int, array: object) -> int:
    """The address of an array that came through DLPack, which says nothing of later work on its memory."""
    is_cupy = isinstance(array, getattr(sys.modules.get("cupy"), "ndarray", ()))
    return address if is_cupy else Address(address, Sharing(has_unknown_streams=True))


def has_unknown_streams(address: int) -> bool:
    return isinstance(address, Address) and address.sharing.has_unknown_streams
