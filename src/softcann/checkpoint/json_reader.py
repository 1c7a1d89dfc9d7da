"""An incremental JSON reader for safetensors headers.

`json.loads` builds the whole value first, so a header of junk could take gigabytes before it is refused.
"""

import json
import re
from collections.abc import Iterator

from softcann.checkpoint.errors import quote

_SPACE = re.compile(r"[ \t\n\r]*")


def _without_repeats(pairs: list[tuple[str, object]]) -> dict[str, object]:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        raise ValueError("an entry of its header names a field twice")
    return fields


_DECODER = json.JSONDecoder(object_pairs_hook=_without_repeats)


class JsonReader:
    """A cursor in a JSON text. Its methods raise `ValueError`, or `JSONDecodeError` for bad syntax."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._move_to(0)

    def is_at(self, token: str) -> bool:
        return self._text.startswith(token, self._position)

    def skip(self, token: str) -> bool:
        """Steps over `token` if it comes next, and says whether it did."""
        if is_next := self.is_at(token):
            self._move_to(self._position + len(token))
        return is_next

    def keys_of_object(self, what: str) -> Iterator[str]:
        """The keys of the object that comes next. The caller reads each one's value."""
        if not self.skip("{"):
            raise ValueError(f"{what} is not a JSON object")
        seen: set[str] = set()
        while not self.skip("}"):
            self._expect(not seen or self.skip(","), "','")
            key = self.string()
            if key in seen:
                raise ValueError(f"{what} names {quote(key)} twice")
            seen.add(key)
            self._expect(self.skip(":"), "':'")
            yield key

    def string(self) -> str:
        self._expect(self.is_at('"'), "a string")
        value, end = _DECODER.raw_decode(self._text, self._position)
        value.encode()  # JSON can spell half of a surrogate pair, which no UTF-8 header could hold again
        self._move_to(end)
        return str(value)

    def small_value(self, what: str, max_characters: int) -> object:
        """Reads the next value, which must fit in `max_characters`. `what` names it in errors."""
        try:
            value, length = _DECODER.raw_decode(self._text[self._position : self._position + max_characters])
        except json.JSONDecodeError:
            raise ValueError(f"{what} is not valid JSON of up to {max_characters:,} characters") from None
        self._move_to(self._position + length)
        return value

    def finish(self) -> None:
        self._expect(self._position == len(self._text), "the end")

    def _expect(self, is_met: bool, what: str) -> None:
        if not is_met:
            raise json.JSONDecodeError(f"Expecting {what}", self._text, self._position)

    def _move_to(self, position: int) -> None:
        space = _SPACE.match(self._text, position)
        assert space is not None
        self._position = space.end()
