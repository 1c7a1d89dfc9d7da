"""Calls to named kernels, and to NumPy for operators that have no kernel of their own."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from softcann.backends.job import AnyJob, NumPyJob
from softcann.dtypes import DType
from softcann.graph.nodes import Call, Result
from softcann.graph.promotion import computed_in
from softcann.graph.values import Value, result_of
from softcann.views import Layout, Shape, strided

Array = np.ndarray[Any, Any]  # what a function of `numpy_calls` takes and gives


def call(
    job: Callable[[tuple[Layout, ...], tuple[Layout, ...]], AnyJob],
    inputs: Sequence[Value],
    results: Sequence[tuple[DType, Shape]],
    scratch_bytes: Callable[[Any], int] | None = None,
) -> list[Value]:
    """Call a named kernel, described by `job(output layouts, input layouts)`. Both may have any strides.

    The inputs arrive in their held dtypes. A result that nobody reads serves as scratch memory. If the size
    of scratch memory depends on the layouts, `scratch_bytes(job)` gives it, and it becomes the last output.
    """
    layouts = tuple(strided(dtype, shape) for dtype, shape in results)
    stage = Call(job, tuple(each.in_memory() for each in inputs), layouts, scratch_bytes)
    return [result_of(Result(stage, number)) for number in range(len(layouts))]


def numpy_calls(
    function: Callable[..., Any], inputs: Sequence[Value], results: Sequence[tuple[DType, Shape]]
) -> list[Value]:
    """Call `function(*arrays)`, which returns an array or a tuple of them. Narrow floats travel as float32.

    It runs in phase 2, and may raise AclnnError. If it returns a smaller array than was declared, and that
    result goes unchanged into an output, the output takes the array's shape. The operator must then declare
    `has_dynamic_shape`.
    """
    arrays = [each.widened() for each in inputs]
    carriers = [(computed_in(dtype), shape) for dtype, shape in results]
    values = call(partial(NumPyJob, function), arrays, carriers)
    return [value.labelled(dtype) for value, (dtype, _) in zip(values, results, strict=True)]


def numpy_call(function: Callable[..., Any], inputs: Sequence[Value], dtype: DType, shape: Shape) -> Value:
    """`numpy_calls` for a function with one result."""
    return numpy_calls(function, inputs, [(dtype, shape)])[0]
