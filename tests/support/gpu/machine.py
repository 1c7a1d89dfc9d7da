"""What this machine has, and the tests' buffers on a GPU, real or not."""

import ctypes
import functools
import importlib.util
import shutil
from pathlib import Path

import numpy as np

import softcann as sc
from support.memory import HostMemory


@functools.cache
def _real_driver():
    try:
        library = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None
    return library if hasattr(library, "cuInit") else None  # the stand-in has no such symbol


def has_driver():
    return _real_driver() is not None


def has_gpu():
    return has_driver() and _real_driver().cuInit(0) == 0


def find_ptxas():
    """NVIDIA's assembler, from its wheel or from a CUDA toolkit."""
    wheels = importlib.util.find_spec("nvidia")
    folders = wheels.submodule_search_locations if wheels else []
    found = (path for folder in folders for path in Path(folder).glob("*/bin/ptxas"))
    return next(found, None) or shutil.which("ptxas")


class DeviceMemory(HostMemory):
    def place(self, data, misalignment=0):
        padded = np.concatenate([np.zeros(misalignment, np.uint8), data])
        return sc.tensor(padded).to("cuda")[misalignment:]

    def read(self, buffer):
        return buffer.numpy()
