"""The third stage: decides what each tensor becomes, and lays out the output from headers alone."""

from softcann.checkpoint.plan.layout import make_plan
from softcann.checkpoint.plan.steps import (
    MAX_ROW_ELEMENTS,
    ConversionPlan,
    Copy,
    FilePart,
    OutputFile,
    Recode,
    Zeros,
)

__all__ = [
    "MAX_ROW_ELEMENTS",
    "ConversionPlan",
    "Copy",
    "FilePart",
    "OutputFile",
    "Recode",
    "Zeros",
    "make_plan",
]
