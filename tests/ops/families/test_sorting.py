import numpy as np
import pytest
from support.calls import two_phase
from support.samples import seeded

import softcann as sc
from softcann import aclnn


@pytest.mark.parametrize("dtype", ["int32", "uint32", "int64", "uint64", "float32", "float64"])
def test_the_ends_of_a_dtype_sort_in_order(dtype):
    limits = np.finfo(dtype) if "float" in dtype else np.iinfo(dtype)
    x, order = np.array([1, limits.max, limits.min, limits.max, 2], dtype), np.empty(5, np.int64)
    for descending, expected in [(False, [2, 0, 4, 1, 3]), (True, [1, 3, 4, 0, 2])]:
        two_phase("Argsort", x, 0, descending, order)
        assert order.tolist() == expected


def test_the_top_of_a_vocabulary_takes_the_first_of_equals():
    scores = seeded("vocabulary").integers(0, 3000, (2, 50_000)).astype(np.float16)
    values, indices = np.empty((2, 50), np.float16), np.empty((2, 50), np.int64)
    two_phase("Topk", scores, 50, -1, True, True, values, indices)
    np.testing.assert_array_equal(indices, np.argsort(-scores, stable=True)[:, :50])
    np.testing.assert_array_equal(values, np.take_along_axis(scores, indices, 1))


@pytest.mark.parametrize(
    ("chip", "dtype", "unit"),
    [
        ("910B", "int64", "aicpu"),
        ("910B", "float32", "aicore"),
        ("910A", "float32", "aicpu"),
        ("950", "int64", "aicore"),
    ],
)
def test_where_a_chip_sorts(chip, dtype, unit):
    with sc.use_chip(chip):
        _, executor = aclnn.aclnnArgsortGetWorkspaceSize(np.zeros(9, dtype), 0, False, np.empty(9, np.int64))
    (step,) = (line for line in str(executor).splitlines() if "Sort" in line)
    assert unit in step


def test_equal_64_bit_keys_keep_their_order():
    x, order = seeded("ties").integers(-20, 20, (3, 2000)) << 40, np.empty((3, 2000), np.int64)
    two_phase("Argsort", x, 1, False, order)
    np.testing.assert_array_equal(order, np.argsort(x, stable=True))
