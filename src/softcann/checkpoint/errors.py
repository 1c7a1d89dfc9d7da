"""The converter's exception, and quoting for its messages."""

from pathlib import Path

from softcann.errors import SoftcannError


class CheckpointError(SoftcannError):
    """A checkpoint cannot be read, or cannot be converted as asked."""


def quote(name: str | Path) -> str:
    """A name from a file or a user, with its control characters escaped, short enough for a message."""
    text = str(name)
    return repr(text if len(text) <= 300 else f"{text[:150]}...{text[-150:]}")


def quote_some(names: list[str], count: int = 3) -> str:
    """The first few names, and a count of the rest."""
    shown = ", ".join(map(quote, names[:count]))
    return shown if len(names) <= count else f"{shown} and {len(names) - count} more"
