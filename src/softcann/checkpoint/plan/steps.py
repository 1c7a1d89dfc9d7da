"""What a plan consists of: output files, their parts, and the steps that write each part."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from softcann.checkpoint.formats import TargetFormat, WeightEncoding
from softcann.checkpoint.source.storage import Weight

PART_BYTES = 1 << 27  # about the most work that an interruption loses in each thread
MAX_ROW_ELEMENTS = 1 << 22  # a row that has scales of its own is held whole


@dataclass(frozen=True, slots=True)
class Copy:
    """A step that copies bytes unchanged."""

    source: Path
    source_offset_bytes: int
    size_bytes: int
    offset_bytes: int = 0


@dataclass(frozen=True, slots=True)
class Recode:
    """A step that writes a weight in another encoding, with its new scales if it has any."""

    name: str  # in the report
    weight: Weight
    format: TargetFormat
    size_bytes: int
    offset_bytes: int = 0
    scale_offset_bytes: int = 0
    # If not 0, each matrix is written transposed, with this distance between the starts of its new rows.
    transposed_stride_bytes: int = 0

    @property
    def has_rows(self) -> bool:
        """Whether the weight must be read row by row. Otherwise it is read as one flat run."""
        weight = self.weight
        has_grid = weight.scale is not None and weight.scale.elements > 1
        return bool(self.format.is_quantised or self.transposed_stride_bytes or weight.packing or has_grid)


@dataclass(frozen=True, slots=True)
class Zeros:
    """A step that writes zero bytes."""

    size_bytes: int
    offset_bytes: int = 0


Step = Copy | Recode | Zeros


@dataclass(frozen=True)
class FilePart:
    """Steps that fill a stretch of one file. Parts run in parallel, and a run resumes at whole parts."""

    file: str
    number: int
    steps: tuple[Step, ...]

    @property
    def size_bytes(self) -> int:
        return sum(step.size_bytes for step in self.steps)


@dataclass(frozen=True)
class OutputFile:
    """A file to write: its `head`, whose bytes are known beforehand, and the parts that write the rest."""

    name: str
    head: bytes
    parts: tuple[FilePart, ...] = ()
    origin: str | None = None  # the source's file whose permissions it takes, if that has another name

    @property
    def size_bytes(self) -> int:
        return len(self.head) + sum(part.size_bytes for part in self.parts)


@dataclass(frozen=True)
class ConversionPlan:
    """The files that a conversion writes, and the steps that write them."""

    files: tuple[OutputFile, ...]
    format: str  # the name of the result's format or scheme
    weights: dict[str, tuple[Weight, WeightEncoding]]  # each with its new encoding, by its name in the report
    notes: list[str]

    @property
    def size_bytes(self) -> int:
        return sum(file.size_bytes for file in self.files)

    @property
    def ambiguous_weight(self) -> Weight | None:
        """A weight that would be decoded, although its scales fit several layouts."""
        steps = (step for file in self.files for part in file.parts for step in part.steps)
        weights = (step.weight for step in steps if isinstance(step, Recode))
        return next((weight for weight in weights if weight.possible_layouts), None)


def split_into_parts(file: str, steps: Iterable[Step]) -> tuple[FilePart, ...]:
    """Groups a file's steps into parts of up to `PART_BYTES`. A larger step is a part of its own."""
    runs: list[list[Step]] = []
    room_bytes = 0
    for step in steps:
        if not runs or step.size_bytes > room_bytes:
            runs.append([])
            room_bytes = PART_BYTES
        runs[-1].append(step)
        room_bytes -= step.size_bytes
    return tuple(FilePart(file, number, tuple(run)) for number, run in enumerate(runs))
