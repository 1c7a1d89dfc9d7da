"""Guards: hooks that run before softcann reads or writes memory that it shares with another library."""

import weakref


class Guard:
    """The owner of memory that another library may move, or whose writes that library must be told of."""

    __slots__ = ()

    def before_access(self, writes: bool) -> None:
        """Raise if the memory can no longer be used; otherwise report a write."""

    def pin(self) -> None:
        """Forbid the library to resize the memory, from now on."""


# The guards of memory that is lent to another library, by the id of its owner, which the guard keeps alive.
LOANS: dict[int, weakref.ref[Guard]] = {}


def register_loan(owner: object, guard: Guard) -> None:
    """Tell `guard` of each write to `owner`'s memory, for as long as the guard lives."""
    key, forget = id(owner), LOANS.pop
    LOANS[key] = weakref.ref(guard, lambda _: forget(key, None))


def loan_guard(owner: object) -> Guard | None:
    """The guard of `owner`'s memory, if that is lent to another library."""
    reference = LOANS.get(id(owner))
    return reference() if reference else None


def before_access(owner: object, writes: bool) -> None:
    """The hook for each run of a kernel: call it with each view's owner, after all other checks.

    It raises if the memory has moved, and reports a write to the library that shares the memory.
    """
    if isinstance(owner, Guard):
        owner.before_access(writes)
    elif writes and LOANS and (guard := loan_guard(owner)):
        guard.before_access(True)


def before_queueing(owner: object, writes: bool) -> None:
    """The hook for an access that comes later and may overlap the caller's code: a stream's, an export's."""
    before_access(owner, writes)
    if isinstance(owner, Guard):
        owner.pin()
