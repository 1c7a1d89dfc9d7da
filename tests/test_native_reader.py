"""NumPy arrays are read by native code, which must agree with NumPy and count references rightly."""

import pickle
import sys

import numpy as np
import pytest

import softcann as sc


@pytest.mark.parametrize("rank", [0, 1, 2, 5, 64])
def test_every_rank_is_described_as_numpy_describes_it(rank):
    array = np.zeros([2, 3, 4][:rank] + [1] * (rank - 3), np.int16).T
    for _ in range(2):  # the second reading comes from the cache
        tensor = sc.tensor(array)
        assert (tensor.shape, tensor.address) == (array.shape, array.ctypes.data)
        assert tensor.strides == tuple(stride // 2 for stride in array.strides)


def test_a_dtype_that_takes_a_freed_ones_address_is_not_mistaken_for_it():
    names = ("int32", "float32", "uint32")
    for number in range(100):
        name = names[number % 3]
        assert sc.tensor(np.zeros(3, pickle.loads(pickle.dumps(np.dtype(name))))).dtype.name == name


def test_a_change_of_flags_is_seen_at_once():
    out = np.ones(3, np.float32)
    sc.ceil_(out)
    out.flags.writeable = False
    with pytest.raises(sc.AclnnError, match="read-only"):
        sc.zero_(out)
    assert out.all()


def test_references_balance_after_hits_and_refusals():
    good, foreign = np.zeros(7, np.float32), np.zeros(7, ">f4")
    watched = good, foreign, sc.tensor(good).layout
    sc.ceil(good, good)
    before = [sys.getrefcount(each) for each in watched]
    for _ in range(100):
        sc.ceil(good, good)
        with pytest.raises(sc.AclnnError):
            sc.tensor(foreign)
    assert [sys.getrefcount(each) for each in watched] == before
