import os

import pytest

pytest.register_assert_rewrite("support")
os.environ.pop("SOFTCANN_CHIP", None)  # the tests choose their chips themselves


@pytest.fixture
def memory():
    """Where value and layout tests keep their buffers. Override it to run them on another device."""
    from support.memory import HostMemory

    return HostMemory()


@pytest.fixture
def threads():
    """An odd number of threads, so that work splits unevenly however many cores there are."""
    import softcann as sc

    before = sc.get_num_threads()
    sc.set_num_threads(3)
    yield
    sc.set_num_threads(before)
