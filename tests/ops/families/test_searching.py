import numpy as np
import pytest
from support.calls import two_phase

SPECIAL = [-np.inf, -0.0, np.inf, np.nan]


@pytest.mark.parametrize("side", ["left", "right"])
def test_every_place_among_boundaries_of_many_lengths(side):
    x = np.float32([*np.arange(-1, 18, 0.5), *SPECIAL])
    for length in [*range(1, 10), 31, 32, 33]:
        boundaries = np.sort(np.float32([*SPECIAL, *np.arange(length) // 2])[-length - 4 * (length % 2) :])
        places = np.empty(x.shape, np.int64)
        two_phase("SearchSorted", boundaries, x, False, side == "right", None, places)
        np.testing.assert_array_equal(places, np.searchsorted(boundaries, x, side))
