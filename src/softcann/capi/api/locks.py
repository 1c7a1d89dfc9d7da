"""Locks that a forked child never inherits held."""

import os
import threading


def new_lock() -> threading.Lock:
    lock = threading.Lock()
    os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)
    return lock
