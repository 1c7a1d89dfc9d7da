"""Small tools for tests of the API's behaviour."""

import contextlib
import math

import numpy as np
import pytest
from reference.formats import BITS, unpack

import softcann as sc
from softcann import aclnn

NULLPTR, INVALID, INNER, TILING, INNER_NULLPTR = 161001, 161002, 561000, 561002, 561103


@contextlib.contextmanager
def refused(status=None, *, naming=(), untouched=()):
    """Expect an AclnnError whose message holds the words `naming`, with the arrays `untouched` unchanged."""
    __tracebackhide__ = True
    before = [array.tobytes() for array in untouched]
    with pytest.raises(sc.AclnnError) as caught:
        yield
    assert status in (None, caught.value.status), caught.value
    for word in naming:
        assert word in str(caught.value)
    assert [array.tobytes() for array in untouched] == before


def status_of(function, *arguments, **options):
    """0 if the call succeeds, else the status of its refusal."""
    try:
        function(*arguments, **options)
    except sc.AclnnError as error:
        return error.status
    return 0


def two_phase(name, *arguments):
    """Run an operator, such as "Cast", through both of CANN's phases."""
    size, executor = getattr(aclnn, f"aclnn{name}GetWorkspaceSize")(*arguments)
    getattr(aclnn, f"aclnn{name}")(bytearray(size) if size else None, size, executor, None)


def filled(dtype, shape=(2, 4), strides=None, offset=0, **options):
    """A tensor within a roomy buffer of 0x11 bytes."""
    buffer = np.full((math.prod(shape) * 4 + 64) * max(BITS[dtype] // 8, 1), 0x11, np.uint8)
    return sc.frombuffer(buffer, dtype, shape, strides, offset, **options)


def codes_of(tensor):
    return unpack(tensor.tobytes(), tensor.dtype.name)[: math.prod(tensor.shape)].reshape(tensor.shape)
