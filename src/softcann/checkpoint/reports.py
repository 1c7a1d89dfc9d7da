"""The result of a conversion, with each tensor's error."""

import math
from dataclasses import asdict, dataclass, field
from pathlib import Path

from softcann.checkpoint.formats import WeightEncoding
from softcann.checkpoint.output.arithmetic import ErrorSums
from softcann.checkpoint.plan import ConversionPlan
from softcann.checkpoint.source.json_files import Json

REPORT_KIND = "softcann conversion report"


@dataclass(frozen=True)
class TensorReport:
    """What happened to one tensor. Errors compare the new values with the source's, both decoded."""

    source: str
    target: str
    relative_error: float  # the norm of the error over the norm of the values
    rms_error: float


@dataclass(frozen=True)
class Conversion:
    """The outcome of `convert`."""

    source: Path
    destination: Path
    source_format: str
    format: str
    source_bytes: int
    output_bytes: int
    resumed_bytes: int  # what an earlier, unfinished run had already written
    notes: list[str]
    tensors: dict[str, TensorReport] = field(repr=False)

    def largest_errors(self, count: int = 5) -> list[tuple[str, TensorReport]]:
        """The tensors that changed most, worst first."""
        changed = [(name, report) for name, report in self.tensors.items() if report.relative_error > 0]
        return sorted(changed, key=lambda item: -item[1].relative_error)[:count]

    def as_json(self) -> Json:
        paths = {"source": str(self.source), "destination": str(self.destination)}
        return {"kind": REPORT_KIND} | asdict(self) | paths


def tensor_reports(plan: ConversionPlan, sums: dict[str, ErrorSums]) -> dict[str, TensorReport]:
    reports = {}
    for name, (weight, encoding) in plan.weights.items():
        measured = sums.get(name, ErrorSums())
        reports[name] = TensorReport(
            source=_label(weight.encoding),
            target=_label(encoding),
            relative_error=math.sqrt(measured.error / measured.signal) if measured.signal else 0.0,
            rms_error=math.sqrt(measured.error / max(weight.tensor.elements, 1)),
        )
    return reports


def _label(encoding: WeightEncoding) -> str:
    return f"scaled {encoding.element}" if encoding.block else encoding.element
