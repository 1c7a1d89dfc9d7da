"""The options of a run, and the environment variables that pass them to the C library."""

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
    """The options of one run."""

    spelling: str  # the chip, as the user named it
    memory: str | None  # a size such as "32GiB", or None for the part's own
    part: Part
    is_strict: bool
    checks_races: bool

    def environment(self, root: Path, journal: Path) -> dict[str, str]:
        """The variables to set, for the SDK tree at `root`."""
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
    """Resolve a run's options. Those not given come from the environment, or else are the defaults."""
    spelling = chip or os.environ.get(settings.CHIP) or DEFAULT_CHIP
    part = find_part(spelling)
    name = "The memory"
    if memory is None:
        memory, name = os.environ.get(settings.MEMORY) or None, settings.MEMORY
    if memory is not None:
        part = part._replace(memory_bytes=settings.memory_bytes(memory, name))
    is_strict = is_strict or bool(settings.switch(settings.STRICT))
    checks_races = is_strict or settings.switch(settings.CHECK) is not False
    return Setup(spelling, memory, part, is_strict=is_strict, checks_races=checks_races)
