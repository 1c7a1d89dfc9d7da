"""Finding the user's source line, as "file:number", in a Python program's stack."""

import os
import sys
import sysconfig
import threading
import traceback
from collections.abc import Iterable
from pathlib import Path
from types import FrameType, TracebackType

_OWN_FOLDER = f"{Path(__file__).parents[1]}{os.sep}"
_STANDARD_LIBRARY = sysconfig.get_path("stdlib") + os.sep


def _is_the_users(file: str) -> bool:
    is_installed = "-packages" + os.sep in file  # site-packages, or Debian's dist-packages
    return not (is_installed or file.startswith((_OWN_FOLDER, _STANDARD_LIBRARY, "<frozen")))


def _innermost(lines: Iterable[tuple[FrameType, int]]) -> str:
    places = ((frame.f_code.co_filename, line) for frame, line in lines)
    return next((f"{file}:{line}" for file, line in places if _is_the_users(file)), "")


def current_place() -> str:
    """The user's line that led to this call, or "" in a program that is not Python."""
    # PyTorch runs `backward()` on a thread of its own, while the main thread waits at the user's line.
    frames = sys._getframe(), sys._current_frames().get(threading.main_thread().ident or 0)
    return next(filter(None, (_innermost(traceback.walk_stack(each)) for each in frames if each)), "")


def place_of(trace: TracebackType | None) -> str:
    """The user's innermost line in a traceback."""
    return _innermost(reversed(list(traceback.walk_tb(trace))))
