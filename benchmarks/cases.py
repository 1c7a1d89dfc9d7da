"""What the benchmark runs: operators, dtypes, layouts and sizes."""

from collections.abc import Callable
from dataclasses import dataclass
from math import isqrt

SIZES = {"100": 100, "64K": 2**16, "256K": 2**18, "4M": 4_000_037, "16M": 2**24, "32M": 32_000_000}
DEFAULT_SIZES = ("100", "256K", "4M", "32M")
SWEEP_SIZES = ("64K", "4M")
MODES = ("out", "allocating")

DTYPES = {
    "f32": "float32", "f16": "float16", "bf16": "bfloat16", "f64": "float64",
    "i8": "int8", "i16": "int16", "i32": "int32", "i64": "int64",
    "u8": "uint8", "u16": "uint16", "u32": "uint32", "u64": "uint64",
    "bool": "bool", "c32": "complex32", "c64": "complex64", "c128": "complex128",
    "hif8": "hifloat8", "e5m2": "float8_e5m2", "e4m3": "float8_e4m3fn",
    "e2m1": "float4_e2m1", "e1m2": "float4_e1m2", "i4": "int4",
}  # fmt: skip
SHORT_NAMES = {name: short for short, name in DTYPES.items()}

ROUNDINGS = ("ceil", "floor", "trunc", "round")
FILL_VALUES = {"zero_": 0, "one_": 1, "fill_": 2.5}


@dataclass(frozen=True)
class Layout:
    """The view `storage[index].transpose(axes)`, broadcast along one axis if `expand` says so.

    No layout skips a whole cache line, so the memory that a view touches is its storage.
    """

    name: str
    storage_shape: Callable[[int], tuple[int, ...]]  # for a result of about so many elements
    index: tuple[slice, ...] = ()
    axes: tuple[int, ...] = ()
    expand: tuple[int, int] | None = None  # the axis and its new length

    def view(self, storage):
        """Take the view, before any broadcast, of a NumPy or JAX array."""
        view = storage[self.index] if self.index else storage
        return view.transpose(self.axes) if self.axes else view


def _matrix(count):
    return isqrt(count), count // isqrt(count)


def _images(channels):
    def shape(count):
        side = min(isqrt(count // channels), 224)
        return round(count / (channels * side * side)), side, side, channels

    return shape


def _expanded(position, length):
    axis = ("first", "middle", "last").index(position)

    def shape(count):
        others = _matrix(count // length)
        return *others[:axis], 1, *others[axis:]

    return Layout(f"{position}-axis-by-{length}", shape, expand=(axis, length))


CONTIGUOUS = Layout("", lambda count: (count,))
UNALIGNED = Layout("unaligned", lambda count: (count + 1,), index=(slice(1, None),))
TRANSPOSED = Layout("transposed", _matrix, axes=(1, 0))
EVERY_OTHER = Layout("every-other", lambda count: (2 * count,), index=(slice(None, None, 2),))
THREE_OF_FOUR = Layout("3-of-4", lambda count: (count // 3, 4), index=(slice(None), slice(3)))
CHANNELS_3 = Layout("channels-first-3", _images(3), axes=(0, 3, 1, 2))
CHANNELS_64 = Layout("channels-first-64", _images(64), axes=(0, 3, 1, 2))


@dataclass(frozen=True)
class Case:
    operator: str  # softcann's array function
    source: str
    target: str
    layout: Layout = CONTIGUOUS
    out_layout: Layout | None = None  # None is row-major
    face: str = ""  # how softcann is called, if not as an array function on NumPy arrays
    sizes: tuple[str, ...] = DEFAULT_SIZES

    @property
    def name(self):
        dtypes = "->".join(SHORT_NAMES[name] for name in dict.fromkeys((self.source, self.target)))
        out = self.out_layout and f"into-{self.out_layout.name}"
        return " ".join(filter(None, (self.operator, dtypes, self.layout.name, out, self.face)))

    @property
    def fewest_elements(self):
        return self.layout.expand[1] if self.layout.expand else 1

    @property
    def modes(self):
        needs_out = self.operator.endswith("_") or self.out_layout or self.face in ("two-phase", "repeatable")
        return ("out",) if needs_out else MODES


def _cases(operator, pairs, layout=CONTIGUOUS, **fields):
    """One case for each of the `pairs`, written as in "f32>f16 bf16"."""
    split = (pair.split(">") for pair in pairs.split())
    return [Case(operator, DTYPES[names[0]], DTYPES[names[-1]], layout, **fields) for names in split]


CASES = [
    *_cases("cast", "f32>e4m3 e4m3>bf16 f32>hif8", sizes=("100", "256K", "4M", "16M", "32M")),
    *_cases("cast", "f16>hif8 bf16>hif8 hif8>f32 hif8>bf16"),
    *_cases("cast", "bf16>e4m3 f32>e5m2 f16>e5m2 e4m3>f32 e5m2>f16 e4m3>e5m2"),
    *_cases("cast", "f32>e2m1 bf16>e2m1 f16>e1m2 e2m1>bf16 e1m2>f32"),
    *_cases("cast", "f32>f16 f32>bf16 f16>f32 bf16>f32 f16>bf16 f64>f32 f32>f64 f64>bf16"),
    *_cases("cast", "f32>i32 f32>i8 i32>f32 i64>f32 u8>f32 i8>f16 i64>i32 i8>i4 i4>f16"),
    *_cases("cast", "f32>bool bool>f16 f32>c64 c128>c64 c64>c32"),
    *_cases("cast", "f32>f16 bf16>f32 f32>e4m3", TRANSPOSED),
    *_cases("cast", "f32>f16 bf16>e4m3", EVERY_OTHER),
    *_cases("cast", "f32>f16 u8>f32", THREE_OF_FOUR),
    *_cases("cast", "u8>f32 f32>f16", CHANNELS_3),
    *_cases("cast", "f32>f16", CHANNELS_64),
    *_cases("cast", "f32>f16", UNALIGNED, out_layout=UNALIGNED),
    *_cases("cast", "f32>f16", out_layout=EVERY_OTHER),
    *_cases("cast", "f32>bf16", THREE_OF_FOUR, out_layout=THREE_OF_FOUR),
    *_cases("cast", "e2m1>bf16", TRANSPOSED),
    *_cases("cast", "e2m1>bf16", EVERY_OTHER),
    *_cases("cast", "f32>e2m1", out_layout=EVERY_OTHER),
    *_cases("expand", "f32", _expanded("first", 3)),
    *_cases("expand", "f32", _expanded("middle", 3)),
    *_cases("expand", "f32", _expanded("last", 3)),
    *_cases("expand", "f32", _expanded("first", 1000)),
    *_cases("expand", "f32", _expanded("middle", 1000)),
    *_cases("expand", "f32", _expanded("last", 1000)),
    *_cases("zero_", "f32"),
    *_cases("zero_", "f32", out_layout=EVERY_OTHER),
    *_cases("one_", "f16"),
    *_cases("fill_", "f32"),
    *_cases("copy_", "f32"),
    *_cases("copy_", "f16", TRANSPOSED),
    *_cases("ceil", "f32 f16 bf16 f64"),
    *_cases("ceil_", "f32"),
    *_cases("floor", "f32"),
    *_cases("trunc", "f16"),
    *_cases("round", "bf16"),
    *_cases("cast", "f32>f16", face="two-phase"),
    *_cases("cast", "f32>f16", face="repeatable"),
    *_cases("cast", "f32>bf16", face="torch-tensors"),
]

SWEEP = [Case("cast", source, target, sizes=SWEEP_SIZES) for source in SHORT_NAMES for target in SHORT_NAMES]
