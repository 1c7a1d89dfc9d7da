"""The `chip` fixture. pytest loads it in every run, so softcann is imported only for a test that asks."""

from collections.abc import Iterator

import pytest


@pytest.fixture(params=["910A", "310P", "610Lite", "910B", "950"])
def chip(request: pytest.FixtureRequest) -> Iterator[str]:
    """Run the test once under each chip, whose name it receives."""
    from softcann import use_chip

    with use_chip(request.param):
        yield request.param
