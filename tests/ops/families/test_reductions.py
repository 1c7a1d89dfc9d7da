import numpy as np
from support.calls import refused, two_phase
from support.samples import seeded


def test_a_trace_of_narrow_integers_does_not_wrap():
    out = np.empty((), np.int64)
    two_phase("Trace", np.full((3, 3), 100, np.int8), out)
    assert out == 300


def test_the_variance_of_more_elements_than_one_sweep_takes():
    x, variance, mean = (
        seeded("variance").normal(1000, 1, (3, 70_001)).astype(np.float32),
        *np.empty((2, 1), np.float32),
    )
    two_phase("VarMean", x, None, 1, False, variance.reshape(()), mean.reshape(()))
    np.testing.assert_allclose(
        [*variance, *mean], [x.var(dtype=float, ddof=1), x.mean(dtype=float)], rtol=1e-6
    )


def test_a_single_result_goes_into_any_output_of_one_element():
    x = np.arange(4, dtype=np.float32)
    for shape in (), (1,), (1, 1):
        for keep in False, True:
            out = np.zeros(shape, np.float32)
            two_phase("ReduceSum", x, [0], keep, "float32", out)
            assert out.item() == 6
    with refused(naming=["the result has shape"]):
        two_phase("ReduceSum", x.reshape(2, 2), [0], False, "float32", np.zeros((1, 2), np.float32))


def test_a_single_pick_or_join_goes_into_any_output_of_one_element():
    x, value, index = np.float32([2, 9, 1]), np.zeros((1, 1), np.float32), np.zeros((1, 1), np.int64)
    for name, expected in ("ArgMax", 1), ("ArgMin", 2):
        two_phase(name, x, 0, False, index)
        assert index.item() == expected
    two_phase("Topk", x, 1, 0, True, True, value, index)
    assert (value.item(), index.item()) == (9, 1)
    two_phase("Cat", [x[:1]], 0, value)
    assert value.item() == 2


def test_a_long_sum_at_the_highest_rank():
    x = seeded("rank").integers(0, 9, (2, *[1] * 62, 70000), np.int32)
    out = np.empty((2, *[1] * 63), np.int32)
    two_phase("ReduceSum", x, [1, 63], True, "int32", out)
    assert out.ravel().tolist() == x.reshape(2, -1).sum(1).tolist()
