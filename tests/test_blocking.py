"""Tensors in a private format's blocks give right values, or are refused."""

import pickle

import numpy as np
import pytest
from support.calls import INVALID, refused, two_phase

import softcann as sc
from softcann import aclnn

PADDING = -1


def split(x, axis, block):
    """An axis as whole blocks, padded."""
    widths = [(0, -length % block * (each == axis)) for each, length in enumerate(x.shape)]
    x = np.pad(x, widths, constant_values=PADDING)
    return x.reshape(*x.shape[:axis], -1, block, *x.shape[axis + 1 :])


def fractal_z(x):
    blocks = split(split(x, 1, 16), 0, 16)  # N n C c h w
    return blocks.transpose(2, 4, 5, 0, 1, 3).reshape(-1, len(blocks), 16, 16)


FORMATS = [
    ("FRACTAL_NZ", (3, 3), lambda x: split(split(x, 1, 16), 0, 16).transpose(2, 0, 1, 3)),
    ("FRACTAL_NZ", (2, 20, 40), lambda x: split(split(x, 2, 16), 1, 16).transpose(0, 3, 1, 2, 4)),
    ("FRACTAL_NZ_C0_32", (32, 64), lambda x: split(split(x, 1, 32), 0, 16).transpose(2, 0, 1, 3)),
    ("NC1HWC0", (2, 20, 3, 5), lambda x: split(x, 1, 16).transpose(0, 1, 3, 4, 2)),
    ("NC1HWC0", (2, 3, 5, 20), lambda x: split(x, 3, 16).transpose(0, 3, 1, 2, 4)),
    ("NDC1HWC0", (2, 20, 3, 4, 5), lambda x: split(x, 1, 16).transpose(0, 3, 1, 4, 5, 2)),
    ("FRACTAL_Z", (20, 35, 3, 2), fractal_z),
]


@pytest.mark.parametrize(("format", "shape", "block"), FORMATS)
def test_values_are_read_and_written_where_the_blocks_hold_them(format, shape, block):
    values = np.arange(np.prod(shape), dtype=np.float32).reshape(shape)
    storage = np.ascontiguousarray(block(values))
    x = sc.frombuffer(storage, "float32", shape, format=format, storage_shape=storage.shape)
    assert x.tolist() == pickle.loads(pickle.dumps(x)).tolist() == values.tolist()
    assert x.tobytes() == np.from_dlpack(x).tobytes() == values.tobytes()
    assert sc.cast(x, "int32").tolist() == values.tolist()
    two_phase("InplaceMuls", x, 2)
    assert np.array_equal(storage, block(2 * values))
    sc.copy_(x, values[..., ::-1])
    assert np.array_equal(storage, block(values[..., ::-1]))
    size, executor = aclnn.aclnnInplaceCeilGetWorkspaceSize(x)
    aclnn.aclnnInplaceCeil(None, 0, executor)
    assert size == 0
    sc.zero_(x)
    assert np.array_equal(storage, block(0 * values))


def test_views_that_strides_cannot_give_are_refused():
    x = sc.empty((3, 4), "float16", format="FRACTAL_NZ", storage_shape=(1, 1, 16, 16))
    for view in (lambda: x[0], lambda: x.T, lambda: x.reshape(12), lambda: x.view("float32")):
        with refused(INVALID, naming=["FRACTAL_NZ", "copy_"]):
            view()
    assert "Tensor([[" in repr(x)


def test_a_result_that_is_smaller_than_its_blocked_output_is_refused():
    out = sc.frombuffer(
        np.zeros(256, np.int64), "int64", (2, 4), format="FRACTAL_NZ", storage_shape=(1, 1, 16, 16)
    )
    with refused(INVALID, naming=["FRACTAL_NZ"]):
        two_phase("NonzeroV2", np.float32([[0, 1], [1, 0]]), out)
    inverse, counts = np.full((2, 2), 7, np.int64)
    with refused(INVALID, naming=["FRACTAL_NZ"], untouched=[inverse, counts]):
        two_phase("UniqueDim", np.ones((2, 4), np.int64), True, True, 0, out, inverse, counts)
