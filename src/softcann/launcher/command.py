"""Running a command as a child, with its signals forwarded and its exit status passed back."""

import ctypes
import os
import resource
import signal
import subprocess
import sys
from collections.abc import Sequence
from typing import NamedTuple, NoReturn

_STOP_SIGNALS = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT}
_FORWARDED = _STOP_SIGNALS | {signal.SIGUSR1, signal.SIGUSR2}
_SET_PARENT_DEATH_SIGNAL = 1  # prctl's PR_SET_PDEATHSIG
_POLL_SECONDS = 0.05  # in case another thread took SIGCHLD


class Ending(NamedTuple):
    """How a command ended."""

    status: int  # the exit status, or minus the signal that killed the command
    was_stopped: bool  # this process got a signal to stop


def run_command(command: Sequence[str], environment: dict[str, str]) -> Ending:
    """Run a command. It gets this process's streams and signals, and dies if this process is killed."""
    watched = {each for each in _FORWARDED if signal.getsignal(each) is not signal.SIG_IGN}  # as under nohup
    pending: list[int] = []
    was_stopped = False
    # The handlers catch signals that come while the child starts, or that go to another thread.
    handlers = {each: signal.signal(each, lambda number, _: pending.append(number)) for each in watched}
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, [])
    prctl = ctypes.CDLL(None).prctl
    try:
        child = subprocess.Popen(
            command,
            env=os.environ | environment,
            close_fds=False,  # make's job server, for one, passes its own
            preexec_fn=lambda: prctl(_SET_PARENT_DEATH_SIGNAL, ctypes.c_ulong(signal.SIGKILL)),
        )
        signal.pthread_sigmask(signal.SIG_BLOCK, watched | {signal.SIGCHLD})
        while child.poll() is None:
            while pending:
                was_stopped |= pending[0] in _STOP_SIGNALS
                child.send_signal(pending.pop(0))
            received = signal.sigtimedwait(watched | {signal.SIGCHLD}, _POLL_SECONDS)
            if received and received.si_signo in watched:
                was_stopped |= received.si_signo in _STOP_SIGNALS
                # The terminal sends Ctrl-C to the child too, so forwarding it would deliver it twice.
                is_typed = received.si_code > 0 and received.si_signo in (signal.SIGINT, signal.SIGQUIT)
                if not is_typed:
                    pending.append(received.si_signo)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        for number, handler in handlers.items():
            signal.signal(number, handler)
    return Ending(child.returncode, was_stopped or bool(_STOP_SIGNALS.intersection(pending)))


def end_as(status: int) -> NoReturn:
    """Exit with a command's status, or die of the signal that killed it, so that a shell sees the same."""
    if status < 0:
        sys.stderr.flush()
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # the command's core is the one to keep
        if -status != signal.SIGKILL:
            signal.signal(-status, signal.SIG_DFL)
        signal.raise_signal(-status)
    sys.exit(status if status >= 0 else 128 - status)
