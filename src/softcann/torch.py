"""Fake quantisation as a PyTorch operator, `torch.ops.softcann.fake_quantize`. The import registers it."""

from collections.abc import Sequence
from typing import Any

import torch

from softcann.arrays import scaled
from softcann.arrays.rounding import RoundingName
from softcann.backends.cpu.memory import prefer_huge_pages
from softcann.dtypes import DTypeLike
from softcann.errors import AclnnError

__all__ = ["fake_quantize"]

_SCHEMA = (
    "(Tensor x, str format, SymInt[]? axis, str? named_block, SymInt[]? block, float? peak, str? scale_rule, "
    "str? rounding, Tensor? seed, Tensor? tensor_scale) -> Tensor"
)
_LARGEST_INT64 = 2**63 - 1


def _empty_result(x: torch.Tensor, *options: object) -> torch.Tensor:
    return x.new_empty(x.shape)


def _run(
    x: torch.Tensor,
    format: str,
    axis: list[int] | None,
    named_block: Any,
    block: list[int] | None,
    peak: float | None,
    scale_rule: Any,
    rounding: RoundingName | None,
    seed: torch.Tensor | None,
    tensor_scale: torch.Tensor | None,
) -> torch.Tensor:
    result = _empty_result(x)
    if result.is_cpu:  # faulting in small pages takes several times longer than the arithmetic
        prefer_huge_pages(result.data_ptr(), result.nbytes)
    return scaled.fake_quantize(
        x,
        format,
        result,
        axis=None if axis is None else tuple(axis),
        block=named_block if block is None else tuple(block),
        peak=peak,
        scale_rule=scale_rule,
        rounding=rounding,
        seed=None if seed is None else seed.item() % 2**64,
        tensor_scale=tensor_scale,
    )


def _straight_through(context: Any, gradient: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
    """The backward formula: the gradient of `x` is that of the result, and the options have none."""
    return gradient, *[None] * (len(context.needs_input_grad) - 1)


_OPERATOR = torch.library.custom_op("softcann::fake_quantize", _run, mutates_args=(), schema=_SCHEMA)
_OPERATOR.register_fake(_empty_result)
_OPERATOR.register_autograd(_straight_through)


class _Transformable(torch.autograd.Function):  # type: ignore[misc]
    """The operator for `torch.func` and forward-mode gradients, which `register_autograd` leaves out."""

    generate_vmap_rule = True
    backward = staticmethod(_straight_through)

    @staticmethod
    def forward(x: torch.Tensor, *options: object) -> torch.Tensor:
        return _OPERATOR(x, *options)

    @staticmethod
    def setup_context(context: Any, inputs: object, output: object) -> None:
        """Nothing is saved."""

    @staticmethod
    def jvp(context: Any, tangent: torch.Tensor, *others: object) -> torch.Tensor:
        return tangent.clone()


def _listed(lengths: Any) -> list[int] | None:
    if lengths is None:
        return None
    return list(lengths) if isinstance(lengths, tuple | list) else [lengths]


def _as_tensor(number: Any, dtype: torch.dtype) -> torch.Tensor | None:
    """A number as a tensor. `torch.compile` reads a tensor at run time, but recompiles for each number."""
    if number is None or isinstance(number, torch.Tensor):
        return number
    return torch.tensor(number, dtype=dtype, device="cpu")


def fake_quantize(
    x: torch.Tensor,
    format: DTypeLike,
    *,
    axis: int | Sequence[int] | None = None,
    block: scaled.BlockLike | None = None,
    peak: float | None = None,
    scale_rule: str | None = None,
    rounding: RoundingName | None = None,
    seed: int | torch.Tensor | None = None,
    tensor_scale: float | torch.Tensor | None = None,
) -> torch.Tensor:
    """`softcann.fake_quantize`, through which the gradient passes unchanged.

    Stochastic rounding with no `seed` draws one from PyTorch's generator, so `torch.manual_seed` repeats it.
    """
    if rounding == "stochastic" and seed is None:
        seed = torch.randint(_LARGEST_INT64, (), device="cpu")
    elif seed is not None and not isinstance(seed, torch.Tensor):
        if isinstance(seed, float | str) or not 0 <= seed < 2**64:
            raise AclnnError(f"seed is {seed!r}; expected an integer from 0 to 2^64 - 1.")
        seed = int(seed) - 2**64 if seed > _LARGEST_INT64 else seed  # the same bits as an int64
    blocks = (block, None) if isinstance(block, str) else (None, _listed(block))
    numbers = _as_tensor(seed, torch.int64), _as_tensor(tensor_scale, torch.float32)
    # The compiler cannot trace a function that has a `jvp`.
    run = _OPERATOR if torch.compiler.is_compiling() else _Transformable.apply
    return run(x, str(format), _listed(axis), *blocks, peak, scale_rule, rounding, *numbers)
