"""Lets a command that writes files clean up when it is told to stop."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager

_STOP_SIGNALS = [each for each in signal.Signals if each.name in ("SIGTERM", "SIGHUP")]


@contextmanager
def ending_tidily() -> Iterator[None]:
    """Treat `kill`, `timeout` and a closed terminal as Ctrl-C. What `nohup` ignores stays ignored."""
    fatal = [each for each in _STOP_SIGNALS if signal.getsignal(each) is signal.SIG_DFL]

    def interrupt(*_: object) -> None:
        for each in fatal:  # a second signal, as a closed terminal sends, must not stop the clean-up
            signal.signal(each, lambda *_: None)
        raise KeyboardInterrupt

    for each in fatal:
        signal.signal(each, interrupt)
    try:
        yield
    finally:
        for each in fatal:
            signal.signal(each, signal.SIG_DFL)
