"""A repeated call skips the binder. It must still see everything that has changed since the first."""

import gc
import pickle
import sys

import numpy as np
import pytest
import torch

import softcann as sc
from softcann.arrays import calls


@pytest.fixture
def without_binder(monkeypatch):
    """Call it once the first calls are made: from then on only replays work."""
    return lambda: monkeypatch.setattr(calls, "BINDERS", {})


CALLS = {
    "a number": (lambda x: sc.multiply(x, 3.0), lambda x: x * 3),
    "an axis": (lambda x: sc.sum(x, 1), lambda x: x.sum(1)),
    "a workspace": (lambda x: sc.sum(x, 0), lambda x: x.sum(0)),
    "a list": (lambda x: sc.concat([x, x[:2]]), lambda x: np.concatenate([x, x[:2]])),
    "a list of numbers": (lambda x: sc.add(x, [1.0, 2.0, 3.0] * 4), lambda x: x + [1, 2, 3] * 4),
    "a Tensor with an offset": (lambda x: sc.negative(sc.tensor(x)[3:]), lambda x: -x[3:]),
    "in place": (lambda x: sc.add(x := x.copy(), x, x), lambda x: x + x),
    "two outputs": (
        lambda x: sc.rms_norm(np.ones_like(x), x[0], 0.0),
        lambda x: np.broadcast_to(x[0], x.shape),
    ),
}


@pytest.mark.parametrize("name", CALLS)
def test_a_replay_reads_its_own_arrays(name, without_binder):
    ours, expected = CALLS[name]
    first, second = np.random.default_rng(0).integers(-9, 9, (2, 700, 12)).astype(np.float32)
    earlier = ours(first)
    without_binder()
    gc.collect()
    np.testing.assert_array_equal(ours(second), expected(second))
    np.testing.assert_array_equal(earlier, expected(first))


@pytest.mark.parametrize("kind", [float, np.float32, np.array, lambda value: sc.tensor(np.array(value))])
def test_a_changed_number_is_seen(kind):
    x = np.empty(3, np.float32)
    for value in (0.0, -0.0, 2.5, 0.0):
        assert sc.fill_(x, kind(value)).tobytes() == np.full(3, value, np.float32).tobytes()


def test_numbers_that_compare_equal_keep_their_kinds():
    x = np.array([True, False])
    assert [sc.multiply(x, each).dtype for each in (True, 1, 1.0)] == [sc.bool, sc.int64, sc.float32]
    out = np.empty(1, np.uint64)
    values = [2**63 - 1, 2**63, 2**64 - 1]
    assert [int(sc.fill_(out, each)[0]) for each in values] == values


def test_an_array_that_is_read_as_a_shape_is_read_again():
    x, size = np.ones(1, np.float32), np.array([2, 3])
    assert sc.expand(x, size).shape == (2, 3)
    size[0] = 5
    assert sc.expand(x, size).shape == (5, 3)


def test_an_array_that_changes_in_place_is_seen():
    x, out = np.arange(6, dtype=np.int32), np.zeros(6, np.int32)
    sc.negative(x, out), sc.negative(x)
    out.flags.writeable = False
    with pytest.raises(sc.AclnnError, match="read-only"):
        sc.negative(x, out)
    x.resize(2, 3)
    assert sc.negative(x).shape == (2, 3)


def test_a_dtype_whose_address_is_reused_is_not_mistaken():
    for dtype in ("int32", "float32", "uint32") * 20:
        x = pickle.loads(pickle.dumps(np.arange(4, dtype=dtype)))  # its dtype object is its own
        assert sc.cast(x, "float64").numpy().tolist() == [0, 1, 2, 3]
        del x


def test_a_replay_tells_pytorch_of_its_write(without_binder):
    theirs = torch.zeros(4)
    ours = sc.tensor(theirs)
    sc.one_(ours)
    without_binder()
    version = theirs._version
    sc.one_(ours)
    assert theirs._version > version
    theirs.share_memory_()
    with pytest.raises(sc.AclnnError, match="storage has moved"):
        sc.one_(ours)


def test_a_replay_still_checks_indices_and_overlap():
    x = np.arange(9, dtype=np.float32)
    sc.take(x, np.array([8]), 0)
    with pytest.raises(sc.AclnnError, match="holds 9"):
        sc.take(x, np.array([9]), 0)
    sc.copy_(np.empty(8, np.float32), x[:8])
    assert sc.copy_(x[1:], x[:8]).tolist() == [*range(8)]


def test_long_and_endless_arguments_have_no_signature():
    members = [np.full(1, each, np.int32) for each in range(300)]
    for _ in range(2):
        assert sc.concat(members).numpy().tolist() == [*range(300)]
    members.append(members)
    with pytest.raises(sc.AclnnError):
        sc.concat(members)


def test_a_replay_holds_no_array():
    x = np.ones(5, np.float32)
    tensor = sc.tensor(x)
    watched = x, tensor, tensor.address
    before = [*map(sys.getrefcount, watched)]
    for _ in range(50):
        sc.add(x, tensor, x)
    assert [*map(sys.getrefcount, watched)] == before


def test_a_read_only_output_is_not_mistaken_for_a_broadcast_one():
    x = np.ones((1, 3), np.float32)
    broadcast, _ = np.broadcast_arrays(np.zeros(3, np.float32), x)  # writable, though its buffer is not
    sc.negative(x, broadcast)
    frozen = np.frombuffer(bytes(12), np.float32).reshape(1, 3)
    with pytest.raises(sc.AclnnError, match="read-only"):
        sc.negative(x, frozen)
    assert not frozen.any()
