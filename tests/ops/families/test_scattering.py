import numpy as np
import pytest
from support.calls import two_phase

import softcann as sc


@pytest.mark.parametrize("chip", [None, "310P"])
@pytest.mark.parametrize("length", [8, 2000])
def test_float16_updates_round_once_and_leave_other_bits_alone(length, chip):
    """Each 1 alone would be lost in 2048. The other elements are NaNs with payloads, infinities and -0."""
    codes = np.resize(np.uint16([0x7C01, 0xFE55, 0x7C00, 0xFC00, 0x8000]), length)
    x = codes.copy().view(np.float16)
    x[5] = 2048
    with sc.use_chip(chip):
        two_phase("InplaceScatter", x, 0, np.full(6, 5), np.ones(6, np.float16), 1)
    codes[5] = np.float16(2054).view(np.uint16)
    np.testing.assert_array_equal(x.view(np.uint16), codes)
