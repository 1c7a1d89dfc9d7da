"""Checks and converts safetensors checkpoints, so that they fit an Ascend chip.

A conversion has four stages, each a subpackage:

    source   finds the files, reads their headers and configs, and pairs each weight with its scales
    layers   finds the linear layers, which are what an 8-bit format quantises
    plan     decides what each tensor becomes, and where its bytes go
    output   streams the values into a hidden folder, and moves that into place

`checking` runs the first three, and `conversion` all four.
"""

from softcann.checkpoint.checking import Check, RefusedTensor, Remedy, check
from softcann.checkpoint.conversion import convert
from softcann.checkpoint.errors import CheckpointError
from softcann.checkpoint.reports import Conversion, TensorReport
from softcann.checkpoint.serving import Serving

__all__ = [
    "Check",
    "CheckpointError",
    "Conversion",
    "RefusedTensor",
    "Remedy",
    "Serving",
    "TensorReport",
    "check",
    "convert",
]
