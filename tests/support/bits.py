"""Comparing bits, with a message that shows where they differ."""

import ml_dtypes
import numpy as np
import pytest
from reference.formats import code_dtype


def hexadecimal(code):
    return "(" + ", ".join(f"{part:X}" for part in code) + ")" if code.dtype.names else f"{code:X}"


def assert_same_codes(actual, expected, inputs=None, context=""):
    __tracebackhide__ = True
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype), context
    wrong = np.flatnonzero(actual != expected)
    if wrong.size:
        lines = [
            f"  [{index}] {'' if inputs is None else hexadecimal(inputs.flat[index])} gave "
            f"{hexadecimal(actual.flat[index])}, not {hexadecimal(expected.flat[index])}"
            for index in wrong[:6]
        ]
        pytest.fail("\n".join([f"{wrong.size} of {actual.size} differ: {context}", *lines]))


def numpy_dtype(name):
    """NumPy's, ml_dtypes' or en_dtypes' dtype of that name. The 4-bit ones take a byte for each element."""
    if name in ("hifloat8", "float4_e1m2"):
        return np.dtype(getattr(pytest.importorskip("en_dtypes"), name))
    name = {"float4_e2m1": "float4_e2m1fn", "float8_e8m0": "float8_e8m0fnu"}.get(name, name)
    return np.dtype(getattr(ml_dtypes, name, name))


def as_numpy(codes, name):
    return np.array(codes, code_dtype(name)).view(numpy_dtype(name))
