"""Factorisations and solvers, through NumPy, for batches of matrices; and the cross product."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from softcann import graph
from softcann.errors import AclnnError
from softcann.graph import Value
from softcann.graph.calls import Array
from softcann.ops.checks import expect
from softcann.ops.operator import operator
from softcann.views import Shape, broadcast_shape


def _matrices(x: Value, name: str = "self", *, square: bool = False) -> tuple[Shape, int, int]:
    """The batch's shape, and the rows and columns of each matrix."""
    is_right = x.ndim >= 2 and (not square or x.shape[-2] == x.shape[-1])
    expect(is_right, f"{name} has shape {list(x.shape)}; expected (..., {'N' if square else 'M'}, N).")
    return x.shape[:-2], x.shape[-2], x.shape[-1]


def _checked(function: Callable[[Array], Any], x: Array) -> Any:
    """A NumPy factorisation, whose failure becomes an AclnnError."""
    try:
        return function(x)
    except np.linalg.LinAlgError as error:
        raise AclnnError(f"a matrix cannot be factorised: {str(error).lower()}. Check the input.") from None


def _factors(function: Callable[[Array], Any], x: Value, *shapes: Shape) -> list[Value]:
    return graph.numpy_calls(partial(_checked, function), [x], [(x.dtype, shape) for shape in shapes])


@operator("Svd")
def singular_values(x: Value, full: bool, with_vectors: bool) -> tuple[Value | None, ...]:
    """The singular value decomposition: sigma, u and v, where input = u diag(sigma) v^T.

    Unlike PyTorch, it gives v untransposed, and sigma in the input's dtype even if that is complex.
    """
    batch, rows, columns = _matrices(x, "input")
    rank = min(rows, columns)
    graph.require(x - x == 0, "input holds an infinity or a NaN. Pass finite matrices.")
    if not with_vectors:
        return *_factors(partial(np.linalg.svd, compute_uv=False), x, (*batch, rank)), None, None
    shapes = (
        (*batch, rows, rows if full else rank),
        (*batch, rank),
        (*batch, columns if full else rank, columns),
    )
    left, sigma, right = _factors(partial(np.linalg.svd, full_matrices=full), x, *shapes)
    return sigma, left, right.swapaxes(-2, -1)


@operator("Inverse")
def inverse(x: Value) -> Value:
    _matrices(x, square=True)
    return _factors(np.linalg.inv, x, x.shape)[0]


@operator("LinalgQr")
def qr(x: Value, mode: int) -> tuple[Value | None, ...]:
    expect(mode in (0, 1, 2), f"mode is {mode}; expected 0 (reduced), 1 (complete) or 2 (R alone).")
    batch, rows, columns = _matrices(x)
    inner = rows if mode == 1 else min(rows, columns)
    if mode == 2:
        return None, *_factors(partial(np.linalg.qr, mode="r"), x, (*batch, inner, columns))
    function = partial(np.linalg.qr, mode="complete") if mode == 1 else np.linalg.qr
    return tuple(_factors(function, x, (*batch, rows, inner), (*batch, inner, columns)))


@operator("LinalgCholesky")
def cholesky(x: Value, upper: bool) -> Value:
    _matrices(x, square=True)
    return _factors(partial(np.linalg.cholesky, upper=upper), x, x.shape)[0]


@operator("Slogdet")
def log_determinant(x: Value) -> tuple[Value, ...]:
    """The determinant's sign, and the logarithm of its magnitude."""
    batch, _, _ = _matrices(x, square=True)
    return tuple(_factors(np.linalg.slogdet, x, batch, batch))


def _substituted(right: Array, matrix: Array, upper: bool, has_unit_diagonal: bool) -> Array:
    """The solution of a triangular system, by forward or back substitution in 64 bits."""
    solution = np.array(right, np.promote_types(right.dtype, np.float64))
    size = matrix.shape[-1]
    for row in reversed(range(size)) if upper else range(size):
        this, known = slice(row, row + 1), slice(row + 1, size) if upper else slice(row)
        solution[..., this, :] -= matrix[..., this, known] @ solution[..., known, :]
        if not has_unit_diagonal:
            solution[..., this, :] /= matrix[..., this, this]
    return solution


@operator("TriangularSolve")
def triangular_solve(
    right: Value, matrix: Value, upper: bool, transposes: bool, has_unit_diagonal: bool
) -> tuple[Value, Value]:
    """The solution of A x = self by substitution, and a copy of A."""
    (batch, rows, columns), (matrix_batch, size, _) = _matrices(right), _matrices(matrix, "A", square=True)
    expect(rows == size, f"self has {rows} rows, but A has {size}. Make them equal.")
    batch = broadcast_shape(batch, matrix_batch)
    right = right.broadcast_to((*batch, rows, columns))
    function = partial(_substituted, upper=upper != transposes, has_unit_diagonal=has_unit_diagonal)
    operands = [right, matrix.swapaxes(-2, -1) if transposes else matrix]
    solution = graph.numpy_call(function, operands, right.dtype, right.shape)
    return solution, matrix.broadcast_to((*batch, size, size))


@operator("LinalgCross")
def cross(x: Value, y: Value, dim: int) -> Value:
    shape = broadcast_shape(x.shape, y.shape)
    x, y = x.broadcast_to(shape), y.broadcast_to(shape)
    axis = x.axis(dim)
    expect(shape[axis : axis + 1] == (3,), f"shape {list(shape)} does not have the length 3 in dim {dim}.")
    first, second = ([each.along(axis, slice(at, at + 1)) for at in range(3)] for each in (x, y))
    return graph.concatenate(
        [first[at - 2] * second[at - 1] - first[at - 1] * second[at - 2] for at in range(3)], axis
    )
