"""`softcann.attach`: loading the C library into a running Python."""

import atexit
import ctypes
import os
import sys
import threading
from contextlib import ExitStack
from pathlib import Path

from softcann.capi.sdk.cache import cached_sdk
from softcann.capi.sdk.tree import CANN_LIBRARIES, LIBRARY
from softcann.errors import SoftcannError
from softcann.launcher.setup import Setup, choose_setup
from softcann.launcher.summary import Summary
from softcann.launcher.wheels import wheel_mismatch
from softcann.runtime.journal import JOURNAL, new_journal, read_journal


class Attachment:
    """The simulated device that `attach` returns. Printing it gives the summary so far."""

    def __init__(self, setup: Setup, journal: Path) -> None:
        self.setup, self._journal = setup, journal

    def _summary(self) -> Summary:
        return Summary(self.setup, read_journal(self._journal))

    def report(self) -> dict[str, object]:
        """What `softcann run --report` would write if the program ended now."""
        return self._summary().report()

    def __repr__(self) -> str:
        return "\n".join(self._summary().lines())


_lock = threading.Lock()
_attached: Attachment | None = None


class _TorchNpuImportHook:
    """An entry of `sys.meta_path` that finds nothing, but acts just before torch_npu's extension loads."""

    def __init__(self, library: ctypes.CDLL) -> None:
        self._library = library

    def find_spec(self, name: str, path: object, target: object = None) -> None:
        if name == "torch_npu._C":
            self._library.softcann_rename_cuda_options()  # see capi/native/torch_npu.c


def _load(root: Path) -> None:
    library = ctypes.CDLL(str(root / LIBRARY))
    library.softcann_claim_name.restype = ctypes.c_bool
    for name in CANN_LIBRARIES:
        if not library.softcann_claim_name(name.encode()):
            raise SoftcannError(
                f"This process has loaded another {name}. Call softcann.attach before importing torch."
            )
    sys.meta_path.insert(0, _TorchNpuImportHook(library))


def _start(setup: Setup) -> Attachment:
    if mismatch := wheel_mismatch():
        raise SoftcannError(mismatch)
    root = cached_sdk()
    _load(root)
    files, owner = ExitStack(), os.getpid()
    journal = files.enter_context(new_journal())
    os.environ.update(setup.environment(root, journal))
    attachment = Attachment(setup, journal)

    @atexit.register
    def finish() -> None:
        if os.getpid() == owner:  # and not a forked child
            with files:
                print(attachment, file=sys.stderr)

    return attachment


def attach(chip: str | None = None, *, memory: str | None = None) -> Attachment:
    """Do what `softcann run` does, for this process and its children. Call it before importing torch.

    `memory` is a size such as "32GiB". Under `softcann run` this changes nothing: that command's chip holds.
    """
    global _attached
    with _lock:
        if _attached is None:
            journal = Path(os.environ.get(JOURNAL, ""))
            if journal.is_file():
                return Attachment(choose_setup(None, None), journal)
            _attached = _start(choose_setup(chip, memory))
        elif choose_setup(chip, memory).part != (part := _attached.setup.part):
            raise SoftcannError(
                f"This process is already attached as {part.soc_name}, and a program cannot change its "
                "device. Start a new process, or restart the notebook's kernel."
            )
        return _attached
