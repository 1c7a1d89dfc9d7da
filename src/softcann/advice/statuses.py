"""What CANN's statuses mean, and what usually causes them. The text is in statuses.toml."""

import re
import tomllib
from functools import cache
from importlib.resources import files
from typing import NamedTuple

from softcann.errors import SoftcannError


class Cause(NamedTuple):
    """A usual cause of a status, and its remedy."""

    cause: str
    remedy: str


class Explanation(NamedTuple):
    """An entry of statuses.toml."""

    code: str  # as logs show it: a number, or a tag such as EZ1001
    name: str
    meaning: str
    causes: tuple[Cause, ...]


@cache
def explanations() -> tuple[Explanation, ...]:
    """Every entry of statuses.toml. The most common come first."""
    entries = tomllib.loads(files(__package__).joinpath("statuses.toml").read_text(encoding="utf-8"))
    return tuple(
        Explanation(code, entry["name"], entry["meaning"], tuple(map(Cause._make, entry.get("causes", ()))))
        for code, entry in entries.items()
    )


def explain(text: str) -> list[Explanation]:
    """The explanation of each code or name in `text`, which may be a whole line of a log."""
    known = {key.upper(): each for each in explanations() for key in (each.code, each.name)}
    words = re.findall(r"\w+", text.upper(), re.ASCII)  # Chinese has no spaces around a code
    # In a line of a log, a 0 is a device or a dim.
    found = [known[word] for word in words if word in known and (word != "0" or len(words) == 1)]
    if whole := known.get(text.strip().upper()):  # a name of several words
        found.append(whole)
    if not found:
        raise SoftcannError(
            f"{text[:200]!r} holds no status that softcann knows. `softcann explain` lists those; "
            "for any other, see CANN's documents."
        )
    return list(dict.fromkeys(found))
