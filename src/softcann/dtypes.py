"""Element formats as data, and the spellings that name them."""

import difflib
import math
import re
from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum, auto
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np

from softcann.errors import AclnnError


class Kind(Enum):
    """The family of a dtype."""

    FLOAT = auto()
    COMPLEX = auto()
    SIGNED = auto()
    UNSIGNED = auto()
    BOOL = auto()
    QUANTISED = auto()


class Encoding(Enum):
    """How a float's bits divide into fields."""

    FIXED = auto()  # sign, exponent, mantissa, with subnormals and a negative zero
    TAPERED = auto()  # HiFloat8: a prefix says how many mantissa bits follow
    EXPONENT = auto()  # an unsigned power of two


@dataclass(frozen=True, eq=False, repr=False)
class DType:
    """One element type. Each exists once, so compare with `is` or `==`."""

    name: str
    number: int  # its value in CANN's dtype enums
    bits: int
    kind: Kind
    mantissa_bits: int = 0  # at most, for a tapered format
    bias: int = 0
    has_infinity: bool = False
    has_nan: bool = False
    encoding: Encoding = Encoding.FIXED
    part: "DType | None" = None  # the type of each half of a complex value

    @property
    def exponent_bits(self) -> int:
        return self.bits - 1 - self.mantissa_bits

    @property
    def is_integer(self) -> bool:
        return self.kind in (Kind.SIGNED, Kind.UNSIGNED)

    @property
    def integer_range(self) -> tuple[int, int]:
        lowest = -self.sign_mask if self.kind is Kind.SIGNED else 0
        return lowest, lowest + (1 << self.bits) - 1

    @property
    def sign_mask(self) -> int:
        return 1 << (self.bits - 1)

    @property
    def largest_code(self) -> int:
        """The code of the largest finite value of a fixed-field float. Infinity, if any, is the next."""
        all_ones = self.sign_mask - 1
        if self.has_infinity:  # the top exponent is kept for infinity and the NaNs
            return all_ones - (1 << self.mantissa_bits)
        return all_ones - 1 if self.has_nan else all_ones

    @property
    def largest(self) -> float:
        """The largest finite value of an integer or a signed float."""
        if self.is_integer:
            return self.integer_range[1]
        if self.encoding is Encoding.TAPERED:
            return 32768.0
        exponent, mantissa = divmod(self.largest_code, 1 << self.mantissa_bits)
        return math.ldexp(1 + mantissa / (1 << self.mantissa_bits), exponent - self.bias)

    def __repr__(self) -> str:
        return f"softcann.{self.name}"

    def __str__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[Any, ...]:
        return resolve, (self.name,)


def _ieee(name: str, number: int, bits: int, mantissa_bits: int) -> DType:
    """A float with IEEE 754's rules for its bias, infinities and NaNs."""
    exponent_bits = bits - 1 - mantissa_bits
    bias = (1 << (exponent_bits - 1)) - 1
    return DType(name, number, bits, Kind.FLOAT, mantissa_bits, bias, has_infinity=True, has_nan=True)


float16 = _ieee("float16", 1, 16, 10)
bfloat16 = _ieee("bfloat16", 27, 16, 7)
float32 = _ieee("float32", 0, 32, 23)
float64 = _ieee("float64", 11, 64, 52)
float8_e5m2 = _ieee("float8_e5m2", 35, 8, 2)
float8_e4m3fn = DType("float8_e4m3fn", 36, 8, Kind.FLOAT, 3, bias=7, has_nan=True)
hifloat8 = DType("hifloat8", 34, 8, Kind.FLOAT, 3, has_infinity=True, has_nan=True, encoding=Encoding.TAPERED)
float8_e8m0 = DType("float8_e8m0", 37, 8, Kind.FLOAT, bias=127, has_nan=True, encoding=Encoding.EXPONENT)
float4_e2m1 = DType("float4_e2m1", 40, 4, Kind.FLOAT, 1, bias=1)
float4_e1m2 = DType("float4_e1m2", 41, 4, Kind.FLOAT, 2, bias=1)
int4 = DType("int4", 29, 4, Kind.SIGNED)
int8 = DType("int8", 2, 8, Kind.SIGNED)
int16 = DType("int16", 6, 16, Kind.SIGNED)
int32 = DType("int32", 3, 32, Kind.SIGNED)
int64 = DType("int64", 9, 64, Kind.SIGNED)
uint1 = DType("uint1", 30, 1, Kind.UNSIGNED)
uint8 = DType("uint8", 4, 8, Kind.UNSIGNED)
uint16 = DType("uint16", 7, 16, Kind.UNSIGNED)
uint32 = DType("uint32", 8, 32, Kind.UNSIGNED)
uint64 = DType("uint64", 10, 64, Kind.UNSIGNED)
bool_ = DType("bool", 12, 8, Kind.BOOL)
complex32 = DType("complex32", 33, 32, Kind.COMPLEX, part=float16)
complex64 = DType("complex64", 16, 64, Kind.COMPLEX, part=float32)
complex128 = DType("complex128", 17, 128, Kind.COMPLEX, part=float64)
qint8 = DType("qint8", 18, 8, Kind.QUANTISED)
qint16 = DType("qint16", 19, 16, Kind.QUANTISED)
qint32 = DType("qint32", 20, 32, Kind.QUANTISED)
quint8 = DType("quint8", 21, 8, Kind.QUANTISED)
quint16 = DType("quint16", 22, 16, Kind.QUANTISED)

BY_NAME = {value.name: value for value in list(globals().values()) if isinstance(value, DType)}

DTypeLike: TypeAlias = Any  # a DType, a name, or a NumPy, ml_dtypes, en_dtypes, JAX or PyTorch dtype

# The groups that `named` takes beside single dtypes.
_GROUPS = {
    "ints": "int8 int16 int32 int64 uint8 uint16 uint32 uint64",
    "fp8": "hifloat8 float8_e5m2 float8_e4m3fn",
    "fp4": "float4_e2m1 float4_e1m2",
    "base14": "ints bool float16 float32 float64 complex64 complex128",  # the 14 that every chip's Cast takes
    "castable": "base14 bfloat16 complex32 fp8 fp4 int4",
    "quantised": "qint8 qint16 qint32 quint8 quint16",
}

_OTHER_SPELLINGS = {
    float16: "fp16 f16 half",
    bfloat16: "bf16",
    float32: "fp32 f32 float single",
    float64: "fp64 f64 double",
    float8_e5m2: "fp8_e5m2 f8_e5m2 e5m2",
    float8_e4m3fn: "fp8_e4m3 fp8_e4m3fn f8_e4m3 e4m3 e4m3fn",
    hifloat8: "hif8 hifp8",
    float8_e8m0: "float8_e8m0fnu fp8_e8m0 f8_e8m0 e8m0",
    float4_e2m1: "float4_e2m1fn float4_e2m1fn_x2 fp4_e2m1 f4_e2m1 e2m1",
    float4_e1m2: "fp4_e1m2 f4_e1m2 e1m2",
    int16: "i16",
    int32: "i32",
    int64: "i64 long",
    uint16: "u16",
    uint32: "u32",
    uint64: "u64",
    complex32: "chalf",
    complex64: "c64 cfloat",
    complex128: "c128 cdouble",
}
_SPELLINGS = BY_NAME | {name: dtype for dtype, names in _OTHER_SPELLINGS.items() for name in names.split()}


def named(names: str) -> frozenset[DType]:
    """The dtypes in a list of names and groups, where a minus removes: `"ints bool -uint64"`."""
    found: frozenset[DType] = frozenset()
    for name in names.split():
        if name.startswith("-"):
            found -= named(name[1:])
        else:
            found |= named(_GROUPS[name]) if name in _GROUPS else {BY_NAME[name]}
    return found


def listed(dtypes: Iterable[DType]) -> str:
    """Names for a message, in a fixed order."""
    chosen = set(dtypes)
    return ", ".join(name for name, dtype in BY_NAME.items() if dtype in chosen)


def resolve(dtype: DTypeLike) -> DType:
    """The DType that a name or another library's dtype stands for."""
    if isinstance(dtype, DType):
        return dtype
    if isinstance(dtype, str) or type(dtype).__module__ == "torch":
        return _from_spelling(dtype)
    if dtype is None:
        raise AclnnError("dtype is None. Name one, such as 'float16'.")
    if isinstance(dtype, np.generic):
        raise AclnnError(f"{dtype!r} is a number, not a dtype. Pass its dtype.")
    try:
        numpy_dtype = np.dtype(dtype)
    except (TypeError, ValueError):
        raise AclnnError(f"{dtype!r} is not a dtype. Name one, such as 'float16'.") from None
    if not numpy_dtype.isnative:
        raise AclnnError(
            f"dtype {numpy_dtype.str} has foreign byte order; tensors are little-endian. "
            "Convert the array with x.astype(x.dtype.newbyteorder())."
        )
    return _from_spelling(numpy_dtype)


@lru_cache(256)
def _from_spelling(spelling: object) -> DType:
    text = str(spelling)
    name = text.strip().lower().replace("-", "_")
    for prefix in ("acl_", "dt_", "torch."):
        name = name.removeprefix(prefix)
    if name in _SPELLINGS:
        return _SPELLINGS[name]
    if not isinstance(spelling, str):
        raise AclnnError(f"Unknown dtype {text!r}. Convert the array to one of {', '.join(BY_NAME)}.")
    raise AclnnError(f"Unknown dtype {text!r}. {_hint(name)}")


def _hint(name: str) -> str:
    if name in ("mxfp8", "mxfp4", "nvfp4"):
        return "That format has scales beside its elements: see softcann.quantize and `softcann convert`."
    if family := re.fullmatch(r"(?:fp|float)([48])", name):
        return f"Name one of {listed(named(f'fp{family[1]}'))}."
    if re.fullmatch(r"[<=|]?(f[248]|[iu][1248]|c8|c16)", name):
        return f"Its number could count bits or bytes; NumPy means {np.dtype(name).name}. Write the name out."
    nearest = dict.fromkeys(_SPELLINGS[match].name for match in difflib.get_close_matches(name, _SPELLINGS))
    return f"Did you mean {' or '.join(nearest)}?" if nearest else f"Choose from {', '.join(BY_NAME)}."
