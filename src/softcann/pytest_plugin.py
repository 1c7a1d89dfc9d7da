"""A pytest plugin, loaded wherever softcann is installed: the `chip` fixture."""

from collections.abc import Iterator

import pytest

from softcann.chips import CHIPS, use_chip


@pytest.fixture(params=[each.name for each in CHIPS])
def chip(request: pytest.FixtureRequest) -> Iterator[str]:
    """Run the test once under each chip, whose name it receives."""
    with use_chip(request.param):
        yield request.param
