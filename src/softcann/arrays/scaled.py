"""Scaled formats as array functions. docs/quantisation.md has the formats and the options."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from numbers import Real
from typing import Any, Literal, TypeAlias, TypedDict, Unpack

from softcann.arrays.calls import apply_extension
from softcann.arrays.rounding import RoundingName, find_rounding, seed_for
from softcann.arrays.tensors import Tensor, tensor
from softcann.dtypes import DType, DTypeLike, float8_e8m0, float32, resolve
from softcann.errors import AclnnError
from softcann.interop import view_of
from softcann.ops.extensions import DEQUANTIZE, FAKE_QUANTIZE, QUANTIZE, Request
from softcann.ops.parameters import NEW
from softcann.quantisation import PER_ROW, PER_TENSOR, SCHEMES, Block, ScaleRule, Scheme
from softcann.views import Shape, integers

BlockLike: TypeAlias = Literal["tensor", "row"] | int | Sequence[int]

_NAMED_BLOCKS = {"tensor": PER_TENSOR, "row": PER_ROW}
_BY_ELEMENT = {scheme.element: scheme for scheme in SCHEMES.values() if scheme.scale is float32}


class Options(TypedDict, total=False):
    """The keywords of `quantize` and `fake_quantize`. None is the same as leaving one out."""

    axis: int | Sequence[int] | None
    block: BlockLike | None
    peak: float | None
    scale_rule: Literal["ratio", "floor", "ceil"] | None
    rounding: RoundingName | None
    seed: int | None
    tensor_scale: Any


@dataclass(frozen=True, eq=False)
class QuantizedTensor:
    """Codes and their scales. A value is its code, times its block's scale, times any `tensor_scale`."""

    codes: Tensor
    scales: Tensor  # as many dims as the codes, each counting blocks
    block: tuple[int | None, ...]  # a block's length along each axis, where None is the whole axis
    dtype: DType = float32  # what `dequantize` gives by default
    tensor_scale: Tensor | None = None

    def __post_init__(self) -> None:
        fields = {
            "codes": tensor(self.codes),
            "scales": tensor(self.scales),
            "block": _lengths(self.block),
            "dtype": resolve(self.dtype),
            "tensor_scale": None if self.tensor_scale is None else tensor(self.tensor_scale),
        }
        self.__dict__.update(fields)

    @property
    def shape(self) -> Shape:
        return self.codes.shape

    @property
    def nbytes(self) -> int:
        """The size of the codes and the scales together."""
        return sum(each.nbytes for each in (self.codes, self.scales, self.tensor_scale) if each is not None)

    def dequantize(self, dtype: DTypeLike = None, out: object = None) -> Any:
        """The values, computed in float32 and rounded to `dtype`, or to `out`'s."""
        if dtype is None:
            dtype = self.dtype if out is None else view_of(out).layout.dtype
        parts = self.codes, self.scales, self.tensor_scale, self.block
        return apply_extension(DEQUANTIZE, *parts, dtype, NEW if out is None else out)


def _lengths(block: Any) -> tuple[int | None, ...]:
    given = block if isinstance(block, tuple | list) else [block]
    lengths = tuple(None if length is None else integers([length], "block")[0] for length in given)
    if any(length is not None and length < 1 for length in lengths):
        raise AclnnError(f"block is {block!r}; expected lengths of 1 or more.")
    return lengths


def _find_scheme(format: DTypeLike) -> Scheme:
    if isinstance(format, str) and format.lower() in SCHEMES:
        return SCHEMES[format.lower()]
    try:
        return _BY_ELEMENT[resolve(format)]
    except (AclnnError, KeyError):
        raise AclnnError(f"format is {format!r}; expected one of {', '.join(SCHEMES)}.") from None


def _find_block(block: BlockLike) -> Block:
    if not isinstance(block, str):
        return _lengths(block)
    if block not in _NAMED_BLOCKS:
        raise AclnnError(f"block is {block!r}; expected 'tensor', 'row', a length or a tuple of lengths.")
    return _NAMED_BLOCKS[block]


def _with_rule(scheme: Scheme, name: str) -> Scheme:
    rules = {rule.value: rule for rule in ScaleRule}
    if name not in rules:
        raise AclnnError(f"scale_rule is {name!r}; expected one of {', '.join(rules)}.")
    if rules[name] is scheme.rule:
        return scheme
    if scheme.has_tensor_scale:
        raise AclnnError(f"scale_rule is {name!r}, but nvfp4's scales are no powers of two. Use mxfp4.")
    return replace(scheme, rule=rules[name], scale=float32 if rules[name] is ScaleRule.RATIO else float8_e8m0)


@lru_cache(256, typed=True)
def _request(
    format: DTypeLike,
    axis: int | Sequence[int] | None = None,
    block: BlockLike | None = None,
    peak: float | None = None,
    scale_rule: str | None = None,
    rounding: str | None = None,
) -> Request:
    """Parses the options that decide which kernel runs."""
    scheme = replace(_find_scheme(format), rounding=find_rounding(rounding))
    if block is not None:
        scheme = replace(scheme, block=_find_block(block))
    if peak is not None:
        largest = scheme.element.largest
        if not isinstance(peak, Real) or not 1 <= float(peak) <= largest:
            raise AclnnError(f"peak is {peak!r}; expected 1 to {largest:g}, the largest {scheme.element}.")
        scheme = replace(scheme, peak=float(peak))
    if scale_rule is not None:
        scheme = _with_rule(scheme, scale_rule)
    rank = len(scheme.block or ())
    axes = tuple(range(-rank, 0)) if axis is None else integers(axis, "axis")
    if scheme.block is not None and not axes:
        raise AclnnError("axis or block is empty. Name an axis or a length, or pass block='tensor'.")
    if scheme.block == PER_ROW:  # a row may span several axes
        scheme = replace(scheme, block=(None,) * len(axes))
    elif scheme.block is not None and len(axes) != rank:
        raise AclnnError(f"axis is {axis!r}, but the block is {scheme.block}. Name an axis for each length.")
    return Request(scheme, axes)


def _arguments(format: DTypeLike, options: Options) -> tuple[Request, int, Any]:
    """The quantising operators' arguments after `x`: the request, the seed and the tensor scale."""
    if unknown := options.keys() - Options.__optional_keys__:
        raise TypeError(f"{min(unknown)!r} is no option. They are {', '.join(Options.__annotations__)}.")
    seed, tensor_scale = options.pop("seed", None), options.pop("tensor_scale", None)
    try:
        request = _request(format, **options)
    except TypeError:  # a list cannot be a cache key
        request = _request.__wrapped__(format, **options)
    if tensor_scale is not None and not request.scheme.has_tensor_scale:
        raise AclnnError(f"tensor_scale is given, but only nvfp4 has one, not {format}. Leave it out.")
    return request, seed_for(request.scheme.rounding, seed), tensor_scale


def quantize(x: object, format: DTypeLike, **options: Unpack[Options]) -> QuantizedTensor:
    """The codes and scales of `x` in a scaled format, such as "int8", "hifloat8", "mxfp4" or "nvfp4".

    axis          the axis that blocks run along; by default the last
    block         "tensor", "row", a length, or a tuple of lengths along as many axes
    peak          the element that a block's largest magnitude is brought to
    scale_rule    "ratio" for float32 scales; "floor" or "ceil" for powers of two
    rounding      of the elements, with `seed` as in `cast`
    tensor_scale  nvfp4's second scale, in place of the one that `x` gives
    """
    request, *others = _arguments(format, options)
    scheme, layout = request.scheme, view_of(x).layout
    outputs = NEW, NEW, NEW if scheme.has_tensor_scale else None
    codes, scales, *tensor_scale = apply_extension(QUANTIZE, x, request, *others, *outputs)
    return QuantizedTensor(codes, scales, request.block_of(len(layout.shape)), layout.dtype, *tensor_scale)


def dequantize(quantized: QuantizedTensor, dtype: DTypeLike = None, out: object = None) -> Any:
    """Decodes a `QuantizedTensor`, by default to the dtype that was quantised."""
    if not isinstance(quantized, QuantizedTensor):
        raise AclnnError(
            f"dequantize takes a QuantizedTensor, not a {type(quantized).__name__}. "
            "Make one with quantize, or from codes and scales."
        )
    return quantized.dequantize(dtype, out)


def fake_quantize(x: object, format: DTypeLike, out: object = None, **options: Unpack[Options]) -> Any:
    """`quantize(x, format, ...).dequantize()`, without storing the codes. `out` may be `x`."""
    return apply_extension(FAKE_QUANTIZE, x, *_arguments(format, options), NEW if out is None else out)
