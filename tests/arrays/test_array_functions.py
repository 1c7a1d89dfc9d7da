"""The array functions and a Tensor's operators mean what NumPy's do."""

import operator

import en_dtypes
import ml_dtypes
import numpy as np
import pytest
import torch
from support.samples import seeded
from torch.nn import functional

import softcann as sc
from softcann.arrays import elementwise

X, Y = seeded("arrays").uniform(0.1, 0.9, (2, 3, 20)).astype(np.float32)
INTEGERS, OTHER_INTEGERS = seeded("integers").integers(-9, 9, (2, 3, 20), np.int32)
FROM_PYTORCH = {
    name: lambda x, name=name: getattr(functional if name in ("gelu", "silu") else torch, name)(
        torch.tensor(x)
    ).numpy()
    for name in ("erf", "relu", "rsqrt", "sigmoid", "silu", "gelu")
}
NAMES = [name for name in sc.__all__ if getattr(sc, name) is getattr(elementwise, name, None)]


def assert_like(got, expected):
    assert isinstance(got, sc.Tensor)
    np.testing.assert_allclose(got.numpy(), expected, rtol=2e-6, atol=1e-6, strict=True)


@pytest.mark.parametrize(
    "name", sorted(set(NAMES) - {"AclnnError", "cast", "clip", "where", "tensor", "use_chip"})
)
def test_element_functions(name):
    function, reference = getattr(sc, name), FROM_PYTORCH.get(name) or getattr(np, name)
    x, y, number = (
        (INTEGERS, OTHER_INTEGERS, 3) if name.startswith("bitwise") else (X + (name == "acosh"), Y, 0.5)
    )
    if getattr(reference, "nin", 1) == 1:
        assert_like(function(x), reference(x))
        out = np.zeros_like(reference(x))
        assert function(x, out=out) is out
        assert_like(sc.tensor(out), reference(x))
        return
    for operands in [(x, y[0]), (x, number), (number, y)]:
        assert_like(function(*operands), reference(*operands))


@pytest.mark.parametrize("name", ["sum", "mean", "max", "min", "var", "std", "all", "any"])
def test_reductions(name):
    for options in [{}, {"axis": 0}, {"axis": (-1, 0), "keepdims": True}, {"axis": ()}]:
        assert_like(getattr(sc, name)(X, **options), getattr(np, name)(X, **options))


@pytest.mark.parametrize("name", ["argmax", "argmin", "prod"])
def test_reductions_along_one_axis_or_all(name):
    for options in [{}, {"keepdims": True}, {"axis": 0}, {"axis": -1, "keepdims": True}]:
        assert_like(getattr(sc, name)(X.T, **options), getattr(np, name)(X.T, **options))


CALLS = {
    "sum": [(INTEGERS.astype(np.int8),), (X > 0.5,)],
    "clip": [(X, 0.3, 0.6), (X, None, 0.5), (X, Y, 0.95)],
    "where": [(X > Y, X, Y), (X > Y, 0, Y)],
    "matmul": [(X, Y.T), (X[0], Y.T)],
    "concat": [([X, Y],), ([X, Y[:, :2]], 1), ([X.T, Y], None)],
    "stack": [([X, Y], -1)],
    "take": [(X, np.array([2, 0]), 1), (X.T, np.array([7, 59])), (X, np.array([[-1, 3], [-20, 0]]), 1)],
    "permute_dims": [(X, (1, 0))],
    "flip": [(X,), (X, 1)],
    "roll": [(X, 2), (X, -1, (0, 1))],
    "tril": [(X, 1)],
    "triu": [(X,)],
    "sort": [(X,), (X, 0)],
    "argsort": [(X,)],
}


@pytest.mark.parametrize("name", CALLS)
def test_other_functions(name):
    for arguments in CALLS[name]:
        assert_like(getattr(sc, name)(*arguments), getattr(np, name)(*arguments))


def test_running_totals_softmax_and_norms():
    x, weight, bias = (torch.tensor(each) for each in (X, Y[0], Y[1]))
    assert_like(sc.cumulative_sum(X, axis=1), X.cumsum(1))
    assert_like(sc.cumulative_sum(INTEGERS), INTEGERS.cumsum())
    assert_like(sc.softmax(x), x.softmax(-1).numpy())
    assert_like(sc.log_softmax(x, axis=0), x.log_softmax(0).numpy())
    assert_like(sc.rms_norm(x, weight), functional.rms_norm(x, [20], weight, 1e-6).numpy())
    assert_like(sc.layer_norm(x, weight, bias), functional.layer_norm(x, [20], weight, bias).numpy())


@pytest.mark.parametrize(
    "name", ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and_", "or_", "xor"]
)
def test_a_tensor_s_operators(name):
    x, y = (X, Y) if name not in ("and_", "or_", "xor") else (INTEGERS, OTHER_INTEGERS)
    operation, in_place = getattr(operator, name), getattr(operator, f"i{name.strip('_')}")
    assert_like(operation(sc.tensor(x), y), operation(x, y))
    assert_like(operation(2, sc.tensor(y)), operation(2, y))
    memory = x.copy()
    in_place(sc.tensor(memory), y)
    assert_like(sc.tensor(memory), operation(x, y))


def test_a_tensor_s_other_operators():
    x = sc.tensor(X)
    assert_like(abs(-x) @ Y.T, X @ Y.T)
    assert_like(~(x < Y) & (x >= 0.5) | (x > 0.8) ^ (x <= Y), ~(X < Y) & (X >= 0.5) | (X > 0.8) ^ (X <= Y))


@pytest.mark.parametrize("dtype", [en_dtypes.hifloat8, ml_dtypes.float8_e4m3fn, ml_dtypes.bfloat16])
def test_each_step_on_narrow_floats_rounds_once(dtype):
    def rounded(values):
        return values.astype(np.float32).astype(dtype).astype(np.float64)

    x, weights = X.astype(dtype), (Y.T - 0.5).astype(dtype)
    got = sc.relu(sc.tensor(x) @ weights) * 3 - 0.25
    hidden = rounded(x.astype(np.float64) @ weights.astype(np.float64))
    assert got.dtype is sc.tensor(x).dtype
    assert got.tolist() == rounded(rounded(np.maximum(hidden, 0) * 3) - 0.25).tolist()


def test_a_repeated_call_still_sees_what_has_changed():
    x = np.arange(101, dtype=np.float32) + 0.5
    out = np.zeros(100, np.float32)
    for _ in range(2):
        assert sc.ceil(x[:-1], out=out).tolist() == sc.ceil(x[:-1]).tolist() == list(range(1, 101))
    with sc.record_steps() as steps:
        sc.ceil(x[:-1], out=out)
    assert [step.name for step in steps] == ["Ceil"]
    assert sc.ceil(x[:-1], out=x[1:]).tolist() == list(range(1, 101))
    out.flags.writeable = False
    with pytest.raises(sc.AclnnError, match="read-only"):
        sc.ceil(x[:-1], out=out)
    for size in ([2, 3], [1, 3]):
        assert sc.expand(x[:3], np.array(size)).shape == tuple(size)
    for value in (1, 2):
        assert sc.fill_(x, np.array(value))[0] == value


def test_a_python_int_is_never_wrapped_where_that_changes_the_result():
    x = np.int8([10, -100])
    for function in (sc.less, sc.equal, sc.maximum, sc.floor_divide, sc.pow, sc.clip, sc.logical_and):
        with pytest.raises(sc.AclnnError, match="266 is outside int8's range"):
            function(x, 266)
    for call in (lambda: sc.greater(-129, x), lambda: sc.where(x > 0, x, 128), lambda: sc.clip(x, 0, 128)):
        with pytest.raises(sc.AclnnError, match="outside int8's range"):
            call()
    assert sc.maximum(x, -128).tolist() == [10, -100]
    assert sc.bitwise_and(x, 0xF0).tolist() == [0, -112]
    assert sc.divide(1000, x).tolist() == [100, -10]
