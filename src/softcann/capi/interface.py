"""What a built library and the installed package must agree on: the C source and the operators."""

import hashlib
from functools import cache
from pathlib import Path

from softcann.ops import OPERATORS

NATIVE = Path(__file__).with_name("native")  # every C file in it becomes part of the library
NUMBERED_OPERATORS = tuple(OPERATORS[name] for name in sorted(OPERATORS))  # C refers to one by its index


@cache
def fingerprint() -> str:
    """A hash of both, which the library checks when it starts."""
    signatures = [
        (
            operator.name,
            operator.header,
            [(each.name, each.c_type, each.kind.name) for each in operator.parameters],
        )
        for operator in NUMBERED_OPERATORS
    ]
    sources = b"".join(path.read_bytes() for path in sorted(NATIVE.glob("*.[ch]")))
    return hashlib.sha256(repr(signatures).encode() + sources).hexdigest()[:16]
