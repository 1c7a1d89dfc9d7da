"""The environment variables that the library reads at a program's first call."""

import os
import re
from fractions import Fraction
from typing import NamedTuple

from softcann.capi.parts import Part, find_part
from softcann.errors import AclnnError, SoftcannError
from softcann.runtime.journal import JOURNAL

CHIP, MEMORY, CHECK, STRICT = (f"SOFTCANN_{name}" for name in ("CHIP", "MEMORY", "CHECK", "STRICT"))

_LARGEST_MEMORY = 1 << 46  # half of the addresses that a process has


class Settings(NamedTuple):
    """What the environment asks of the library."""

    part: Part
    is_checking: bool  # for races and for tensors in host memory
    prints_findings: bool
    is_strict: bool
    journal: str  # a path, or "" outside `softcann run`


def memory_bytes(text: str, name: str) -> int:
    """The bytes in a size such as "32GiB" or "24 GB". `name` is the setting's, for the message."""
    if match := re.fullmatch(r"(\d{1,20}(?:\.\d{1,20})?)\s*(?:([KMGT])(I?))?(B?)", text.strip().upper()):
        number, prefix, binary, byte = match.groups()
        base = 1000 if byte and not binary else 1024
        size = int(Fraction(number) * base ** " KMGT".index(prefix or " "))
        if (prefix or byte) and 0 < size <= _LARGEST_MEMORY:
            return size
    raise SoftcannError(
        f"{name} is {text!r}; expected a size up to 64TiB with its unit, such as 32GiB or 24GB."
    )


def switch(name: str) -> bool | None:
    """A variable that is 0 or 1, or None if it is not set."""
    text = os.environ.get(name, "").strip()
    if text not in ("", "0", "1"):
        raise SoftcannError(f"{name} is {text!r}; expected 0 or 1.")
    return text == "1" if text else None


def read_settings(default_chip: str) -> Settings:
    try:
        part = find_part(os.environ.get(CHIP) or default_chip)
    except AclnnError as error:
        raise SoftcannError(f"{CHIP}: {error.message}") from None
    if text := os.environ.get(MEMORY):
        part = part._replace(memory_bytes=memory_bytes(text, MEMORY))
    check, journal = switch(CHECK), os.environ.get(JOURNAL, "")
    is_strict = bool(switch(STRICT))
    is_checking = is_strict or (bool(journal) if check is None else check)
    return Settings(part, is_checking, bool(check), is_strict, journal)
