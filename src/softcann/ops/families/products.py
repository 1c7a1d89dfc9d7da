"""Products of matrices and vectors, alone or added to a tensor."""

from softcann import graph
from softcann.chips import current_chip
from softcann.dtypes import Kind, bool_, float16, float32
from softcann.graph import Value, matmul
from softcann.graph.products import weighted_sum
from softcann.graph.promotion import is_inexact
from softcann.ops.checks import expect, fitted, is_chip
from softcann.ops.cube import check_float32_addition, narrowed
from softcann.ops.operator import operator
from softcann.views import Format, Layout, broadcast_shape


def _expect_rank(rank: int, **tensors: Value) -> None:
    for name, x in tensors.items():
        expect(x.ndim == rank, f"{name} has shape {list(x.shape)}; expected rank {rank}. Reshape it.")


def _multiplied(
    left: Value,
    right: Value,
    cube_math_type: int,
    out: Layout | None,
    *,
    addend: Value | None = None,
    beta: Value | None = None,
    alpha: Value | None = None,
) -> Value:
    """`beta * addend + alpha * left @ right`, as the matrix unit computes it."""
    dtype = graph.common_dtype(*(each for each in (left, right, addend, beta, alpha) if each is not None))
    if out is not None and dtype.kind is out.dtype.kind is Kind.FLOAT:
        dtype = out.dtype  # the float32 totals are rounded only once
    had_float32 = float32 in (left.dtype, right.dtype)
    left, right = narrowed(left, right, cube_math_type)
    if had_float32 and left.dtype is right.dtype is float16 and is_chip("910B 950"):
        # These chips narrow the product along with its operands.
        return weighted_sum(matmul(left, right).widened(), alpha, addend, beta).labelled(dtype)
    return matmul(left, right, dtype, addend=addend, alpha=alpha, beta=beta)


@operator("Matmul", takes_strides=True)
def product(left: Value, right: Value, cube_math_type: int, *, out: Layout | None) -> Value:
    """NumPy's `matmul`.

    Unlike PyTorch, it takes operands of two dtypes, and a chip fills any `out` of the result's size.
    """
    expect(left.ndim and right.ndim, "a 0-d tensor has no matrix product. Use Mul.")
    added_axes = []  # a vector becomes a matrix, and the result loses that axis again
    if left.ndim == 1:
        left = left[None]
        added_axes.append(-2)
    if right.ndim == 1:
        right = right[:, None]
        added_axes.append(-1)
    result = _multiplied(left, right, cube_math_type, out).squeeze(added_axes)
    return fitted(result, out) if current_chip().is_real else result


@operator("Mm", takes_strides=True)
def mm(left: Value, right: Value, cube_math_type: int, *, out: Layout | None) -> Value:
    _expect_rank(2, self=left, mat2=right)
    return _multiplied(left, right, cube_math_type, out)


@operator("BatchMatMul", takes_strides=True)
def bmm(left: Value, right: Value, cube_math_type: int, *, out: Layout | None) -> Value:
    _expect_rank(3, self=left, mat2=right)
    return _multiplied(left, right, cube_math_type, out)


@operator("Mv", takes_strides=True)
def mv(matrix: Value, vector: Value, cube_math_type: int, *, out: Layout | None) -> Value:
    _expect_rank(2, self=matrix)
    _expect_rank(1, vec=vector)
    return _multiplied(matrix, vector[:, None], cube_math_type, out)[:, 0]


@operator("Addmm", "InplaceAddmm", takes_strides=True)
def addmm(
    addend: Value,
    left: Value,
    right: Value,
    beta: Value,
    alpha: Value,
    cube_math_type: int,
    *,
    out: Layout | None,
) -> Value:
    _expect_rank(2, mat1=left, mat2=right)
    check_float32_addition(cube_math_type)
    return _multiplied(left, right, cube_math_type, out, addend=addend, beta=beta, alpha=alpha)


@operator("Baddbmm", "InplaceBaddbmm", takes_strides=True)
def baddbmm(
    addend: Value,
    left: Value,
    right: Value,
    beta: Value,
    alpha: Value,
    cube_math_type: int,
    *,
    out: Layout | None,
) -> Value:
    _expect_rank(3, batch1=left, batch2=right)
    return _multiplied(left, right, cube_math_type, out, addend=addend, beta=beta, alpha=alpha)


@operator("Addbmm", "InplaceAddbmm", takes_strides=True)
def addbmm(
    addend: Value,
    left: Value,
    right: Value,
    beta: Value,
    alpha: Value,
    cube_math_type: int,
    *,
    out: Layout | None,
) -> Value:
    """The sum of a batch of products is one product, with the batch as part of its depth."""
    _expect_rank(3, batch1=left, batch2=right)
    (batch,) = broadcast_shape(left.shape[:1], right.shape[:1])
    rows, depth, columns = left.shape[1], left.shape[2], right.shape[2]
    expect(
        depth == right.shape[1],
        f"batch1 has {depth} columns, but batch2 has {right.shape[1]} rows. Make them equal.",
    )
    wide = left.broadcast_to((batch, rows, depth)).swapaxes(0, 1).reshape((rows, batch * depth))
    tall = right.broadcast_to((batch, depth, columns)).reshape((batch * depth, columns))
    return _multiplied(wide, tall, cube_math_type, out, addend=addend, beta=beta, alpha=alpha)


@operator("Addmv", takes_strides=True)
def addmv(
    addend: Value,
    matrix: Value,
    vector: Value,
    alpha: Value,
    beta: Value,
    cube_math_type: int,
    *,
    out: Layout | None,
) -> Value:
    """Unlike its siblings, it takes `alpha` before `beta`, and integers."""
    _expect_rank(2, mat=matrix)
    _expect_rank(1, vec=vector)
    column = addend.broadcast_to(matrix.shape[:1])[:, None]
    if is_inexact(graph.common_dtype(matrix, vector)):
        result = _multiplied(
            matrix, vector[:, None], cube_math_type, out, addend=column, beta=beta, alpha=alpha
        )
    else:
        result = weighted_sum(matmul(matrix, vector[:, None]), alpha, column, beta)
    return result[:, 0]


@operator("Dot")
def dot(x: Value, y: Value) -> Value:
    _expect_rank(1, self=x, tensor=y)
    expect(x.shape == y.shape, f"self has {x.size} elements, but tensor has {y.size}. Make them equal.")
    return graph.sum(x * y, [0]).reshape(())


@operator("Ger")
def outer(x: Value, y: Value) -> Value:
    _expect_rank(1, self=x, vec2=y)
    return x[:, None] * y


@operator("Addr", "InplaceAddr")
def addr(addend: Value, x: Value, y: Value, beta: Value | None, alpha: Value | None) -> Value:
    _expect_rank(1, vec1=x, vec2=y)
    dtype = graph.common_dtype(addend, x, y)
    for name, weight in {"beta": beta, "alpha": alpha}.items():
        if weight is not None:
            if weight.dtype is bool_:
                fits = dtype is bool_
            else:
                fits = is_inexact(dtype) or not is_inexact(weight.dtype)
            expect(
                fits,
                f"{name} is {weight.dtype}, but the tensors are {dtype}. Pass a number of their kind.",
            )
    addend, x, y = graph.promoted(addend, x, y)
    if alpha is not None:  # here an alpha of 0 keeps a NaN
        x = x & (alpha != 0) if dtype is bool_ else x * alpha
    return weighted_sum(x[:, None] * y, None, addend, beta)


@operator("TransMatmulWeight")
def prepare_weight(weight: Value, *, out: Layout) -> Value:
    """A chip rearranges the weight into FRACTAL_NZ. Our products need no such order, so it stays in ND."""
    expect(
        out.format is Format.ND or not current_chip().is_real,
        f"mmWeightRef has the format {out.format.name}; expected ND. A weight is converted only once.",
    )
    return weight
