"""The C library's Python side: the methods that native/python.c calls.

C sends a method's name, a Python object from an earlier reply (or None) and some bytes. It gets a `Reply`.
A word is an int64.
"""

import atexit
import ctypes
import json
import os
import re
import sys
from array import array
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from softcann.backends.cpu import get_num_threads
from softcann.backends.cpu.compiled import on_overflow
from softcann.capi import planning
from softcann.capi.codes import ALL_CHIPS, AclError, Code
from softcann.capi.interface import fingerprint
from softcann.capi.parts import HOST_BYTES
from softcann.capi.places import current_place, place_of
from softcann.capi.planning import Call
from softcann.capi.settings import read_settings
from softcann.chips import CHOSEN
from softcann.chips.choice import WAS_EVER_CHOSEN
from softcann.errors import AclnnError, SoftcannError, Status

_RECORD_FINDING = ctypes.PYFUNCTYPE(ctypes.c_int64, *[ctypes.c_char_p] * 4, ctypes.c_bool)
_SOC_NAME_BYTES = 64  # in `Settings` of native/calls.h

_ACLOP_MESSAGE = (
    "{name} was asked for through aclop, CANN's older path, which softcann does not run. torch_npu takes it "
    "under jit_compile, for private formats, and for an aclnn operator that softcann lacks. Call "
    "torch.npu.set_compile_mode(jit_compile=False) and set torch.npu.config.allow_internal_format = False; "
    "if that does not help, compute this step on the CPU or with other operators."
)
_MISSING_MESSAGE = (
    "softcann does not implement {name}; a device has it. Compute this step on the CPU, or with other "
    "operators."
)


class Reply(NamedTuple):
    """What a method of the bridge returns to C."""

    words: Sequence[int] = ()
    text: str = ""
    kept: object = None  # C holds it until it is done with the words


def _encoded(text: str) -> bytes:
    return text.encode(errors="backslashreplace")


class Bridge:
    """The Python state of one loaded library, and the methods that it may call."""

    def __init__(
        self, *, chip: str, built_for: str, is_own_interpreter: bool, record_finding: int, forget_plans: int
    ) -> None:
        self._default_chip, self._built_for = chip, built_for
        self._is_own_interpreter = is_own_interpreter
        self._record_finding = _RECORD_FINDING(record_finding)
        on_overflow(ctypes.PYFUNCTYPE(None)(forget_plans))

    def dispatch(self, method: str, kept: object, data: bytes) -> tuple[int, bytes, bytes, object]:
        """Call a method, to get a status and the reply's fields. After an error, the text is its message."""
        try:
            reply = getattr(self, method)(kept, data)
        except (AclError, AclnnError) as error:
            return error.status, b"", _encoded(error.message), None
        except SoftcannError as error:
            return Code.ACL_ERROR_INTERNAL_ERROR, b"", _encoded(str(error)), None
        except Exception as error:
            is_operator = method in ("plan", "check_frame", "run_frame", "check_repeating")
            status = Status.ACLNN_ERR_INNER if is_operator else Code.ACL_ERROR_INTERNAL_ERROR
            return status, b"", _encoded(repr(error)), None
        return 0, array("q", reply.words).tobytes(), os.fsencode(reply.text), reply.kept

    def _record(self, kind: str, subject: str, detail: str, place: str, *, counts: bool = True) -> int:
        """Put a finding in the journal, and return the address of its entry."""
        return int(self._record_finding(*map(_encoded, (kind, subject, detail, place)), counts))

    # ---- The process ----

    def start(self, _: None, __: bytes) -> Reply:
        """Read the settings. Returns the words of `Settings` in native/calls.h, and the journal's path."""
        if self._built_for != fingerprint():
            raise AclError("The library was built by another version of softcann. Run `softcann sdk` again.")
        get_num_threads()  # a bad setting fails now, and not in the middle of an operator
        self._settings = settings = read_settings(self._default_chip)
        if not self._is_own_interpreter:
            # torch_npu's queue would run phase 2 on a thread that needs the GIL, which its caller holds.
            os.environ["TASK_QUEUE_ENABLE"] = "0"
            atexit.register(self._record_fatal_exception)
        part = settings.part
        words = [
            ALL_CHIPS.index(part.chip),
            *(part.memory_bytes, HOST_BYTES),
            *(part.cube_cores, part.vector_cores, part.l2_bytes),
            *(settings.is_checking, settings.prints_findings, settings.is_strict),
            ctypes.addressof(WAS_EVER_CHOSEN),
            *array("q", _encoded(part.soc_name)[: _SOC_NAME_BYTES - 1].ljust(_SOC_NAME_BYTES, b"\0")),
        ]
        return Reply(words, settings.journal)

    def _record_fatal_exception(self) -> None:
        """At exit, record the exception that ended the program, if one did."""
        if (error := getattr(sys, "last_value", None)) is not None:
            summary = ": ".join([type(error).__name__, *str(error).strip().splitlines()[:1]])
            self._record("exception", summary, summary, place_of(error.__traceback__))

    def read_configuration(self, _: None, data: bytes) -> Reply:
        """Check `aclInit`'s file, and say whether it names a default device."""
        path = Path(os.fsdecode(data))
        if not (os.access(path, os.R_OK) and path.is_file()):  # in this order, neither can raise
            raise AclError(
                f"{str(path)!r} is not a readable file. Pass a JSON file, or NULL.",
                Code.ACL_ERROR_INVALID_FILE,
            )
        content = path.read_bytes()
        try:
            configuration = json.loads(content) if content.strip() else {}
        except (ValueError, RecursionError) as error:
            raise AclError(
                f"{str(path)!r} is not JSON ({error}). Correct it, or pass NULL.", Code.ACL_ERROR_PARSE_FILE
            ) from None
        return Reply([isinstance(configuration, dict) and "defaultDevice" in configuration])

    def chosen_chip(self, _: None, __: bytes) -> Reply:
        """The chip of the caller's `use_chip` block, or else the library's."""
        return Reply([ALL_CHIPS.index(CHOSEN.get() or self._settings.part.chip)])

    def locate(self, _: None, __: bytes) -> Reply:
        """The user's source line that led to this call."""
        return Reply(text=current_place())

    # ---- Operators ----

    def _record_refusal(self, call: Call, error: AclnnError) -> None:
        if self._settings.journal:
            self._record("refused", call.signature(), str(error), current_place())

    def plan(self, _: None, data: bytes) -> Reply:
        """Check and plan a call. Returns the words of `Replay` in native/operators.h."""
        call = Call(array("q", data))
        try:
            call.make_plan()
        except AclnnError as error:
            self._record_refusal(call, error)
            raise
        slow_steps = 0
        if steps := call.slow_steps():
            name = f"aclnn{call.operator.name}"
            detail = f"{name} on {call.chip}: {steps} falls to the AI CPU, which is slow."
            slow_steps = self._record("slow", f"{name}: {steps}", detail, current_place(), counts=False)
        return Reply(call.replay(slow_steps, with_footprints=self._settings.is_checking), kept=call)

    def check_frame(self, call: Call, data: bytes) -> Reply:
        """Repeat in Python a phase 1 check that native code did not pass, to get its message."""
        try:
            call.plan.check_frame(array("q", data))
        except AclnnError as error:
            self._record_refusal(call, error)
            raise
        return Reply()

    def run_frame(self, call: Call, data: bytes) -> Reply:
        """Run a plan in Python. Returns the slot, rank and dims of each output that the data shapes."""
        try:
            shapes = call.plan.run_frame(array("q", data))
        except AclnnError as error:
            self._record_refusal(call, error)
            raise
        return Reply([word for slot, shape in shapes.items() for word in (slot, len(shape), *shape)])

    def check_repeating(self, call: Call, data: bytes) -> Reply:
        """Refuse if an executor with these operands cannot be made repeatable."""
        call.plan.refuse_repeating(planning.read_views(array("q", data)))
        return Reply()

    def record_missing_operator(self, _: None, message: bytes) -> Reply:
        """Record the operator that an error message from torch_npu says it could not find."""
        if missing := re.search(rb"(aclnn\w+) or \1GetWorkspaceSize not (in|found)", message):
            name = missing[1].decode()
            self._record("refused", name, detail := _MISSING_MESSAGE.format(name=name), current_place())
            if not self._settings.journal:
                print(f"softcann: {detail}", file=sys.stderr)
        return Reply()

    def refuse_aclop(self, _: None, data: bytes) -> Reply:
        name = data.decode(errors="replace")
        self._record("refused", f"aclop {name}", detail := _ACLOP_MESSAGE.format(name=name), current_place())
        raise AclError(detail, Code.ACL_ERROR_FEATURE_UNSUPPORTED)
