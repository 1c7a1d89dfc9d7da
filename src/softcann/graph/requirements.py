"""Conditions on data and on run-time numbers. A call that breaks one fails before it writes anything.

A kernel reduces a condition to one uint64, its *verdict*. That is 0 if the condition holds everywhere.
Otherwise it encodes a *witness*, an offending value for the message, as that value's 64 bits with the top one
flipped. The one witness that would so give 0 is moved up by one.
"""

import struct
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

from softcann import dtypes
from softcann.errors import AclnnError
from softcann.graph.elements import maximum, where
from softcann.graph.nodes import Result
from softcann.graph.promotion import is_inexact
from softcann.graph.reductions import amax
from softcann.graph.values import Value, full

_TOP_BIT = 1 << 63
_INT64_MIN = -_TOP_BIT


class Failure(NamedTuple):
    """How to report a broken requirement."""

    message: str
    is_float: bool  # whether the witness is a float64, and not an int64

    def raise_for(self, verdict: int) -> None:
        if verdict:
            witness_bytes = struct.pack("<Q", verdict ^ _TOP_BIT)
            (witness,) = struct.unpack("<d" if self.is_float else "<q", witness_bytes)
            raise AclnnError(self.message.replace("{}", str(witness)))


class Requirement(NamedTuple):
    """A condition that a call must meet."""

    verdict: Value
    failure: Failure

    @property
    def is_on_numbers(self) -> bool:
        """Whether it depends only on scalar arguments, so that phase 1 can check it."""
        return self.verdict.is_number and not any(
            isinstance(load.source, Result) for load in self.verdict.loads
        )


_COLLECTED: ContextVar[list[Requirement]] = ContextVar("softcann_requirements")


@contextmanager
def collecting_requirements() -> Iterator[list[Requirement]]:
    """Collect the requirements that `require` makes inside the block."""
    token = _COLLECTED.set([])
    try:
        yield _COLLECTED.get()
    finally:
        _COLLECTED.reset(token)


def require(condition: Value, message: str, witness: Value | None = None) -> None:
    """Fail unless the condition holds everywhere. `{}` in the message shows a `witness` where it does not.

    A condition on numbers alone is checked in phase 1, and any other in phase 2.
    """
    witness = full((), 0, dtypes.int64) if witness is None else witness
    is_float = is_inexact(witness.dtype)
    bits = witness.converted(dtypes.float64 if is_float else dtypes.int64).reinterpreted(dtypes.int64)
    verdict = where(condition, 0, maximum(bits, _INT64_MIN + 1) ^ _INT64_MIN).reinterpreted(dtypes.uint64)
    if verdict.size:
        worst = amax(verdict, range(verdict.ndim)) if verdict.size > 1 else verdict
        _COLLECTED.get().append(Requirement(worst.reshape(()), Failure(message, is_float)))
