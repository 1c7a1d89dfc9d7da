"""What a user asked a run to be, and the environment that makes it so."""

import os
from pathlib import Path
from typing import NamedTuple

from softcann.capi import settings
from softcann.capi.parts import Part, find_part
from softcann.capi.sdk.cache import DEFAULT_CHIP
from softcann.capi.sdk.tree import variables
from softcann.launcher.wheels import has_torch_npu_on_cuda
from softcann.runtime.journal import JOURNAL


class Setup(NamedTuple):
    spelling: str  # of the chip
    memory: str | None  # if it is not the part's own
    part: Part
    is_strict: bool
    checks_races: bool

    def environment(self, root: Path, journal: Path) -> dict[str, str]:
        """The variables to set, for the tree at `root`."""
        own = {
            settings.CHIP: self.spelling,
            settings.MEMORY: self.memory or "",
            JOURNAL: str(journal),
        }
        # Python then prints the line whose access to device memory faulted.
        strict = {settings.STRICT: "1", "PYTHONFAULTHANDLER": "1"} if self.is_strict else {}
        # torch_npu refuses to load while PyTorch sees a GPU.
        no_gpu = {"CUDA_VISIBLE_DEVICES": ""} if has_torch_npu_on_cuda() else {}
        return variables(root) | own | strict | no_gpu


def choose_setup(chip: str | None, memory: str | None, *, is_strict: bool = False) -> Setup:
    """What is not given comes from the environment, and then from the chip."""
    spelling = chip or os.environ.get(settings.CHIP) or DEFAULT_CHIP
    part = find_part(spelling)
    name = "The memory"
    if memory is None:
        memory, name = os.environ.get(settings.MEMORY) or None, settings.MEMORY
    if memory is not None:
        part = part._replace(memory_bytes=settings.memory_bytes(memory, name))
    is_strict = is_strict or bool(settings.switch(settings.STRICT))
    return Setup(spelling, memory, part, is_strict, is_strict or settings.switch(settings.CHECK) is not False)
