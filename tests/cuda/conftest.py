import functools
import os

import pytest
from support.gpu import machine

from softcann.backends import llvm


@pytest.fixture
def driver(monkeypatch):
    """The stand-in. Whatever it finds wrong, in a driver call or in a kernel, fails the test."""
    if machine.has_driver():
        pytest.skip("the stand-in cannot take the place of an installed driver")
    from support.gpu.driver import install

    driver, assembly = install(), llvm.assembly

    def remember_source(module, target):
        text = assembly(module, target)
        driver.sources[text] = functools.partial(llvm.optimised_ir, module, target)
        return text

    monkeypatch.setattr(llvm, "assembly", remember_source)
    driver.engine = os.environ.get("SOFTCANN_TEST_EMULATOR", "ptx")
    for record in (driver.calls, driver.launches, driver.faults):
        record.clear()
    yield driver
    driver.refusals.clear()
    driver.finish_all()
    if driver.faults:
        raise driver.faults[0]
    assert not driver.events and not any(driver.contexts.values())


@pytest.fixture
def gpu(request):
    """A real GPU where there is one, otherwise the stand-in."""
    if not machine.has_gpu():
        request.getfixturevalue("driver")


@pytest.fixture
def memory(gpu):
    return machine.DeviceMemory()


@pytest.fixture(params=["ptx", "ir"])
def each_emulator(request, gpu):
    """Without a GPU, run once on the PTX and once on the IR."""
    if not machine.has_gpu():
        request.getfixturevalue("driver").engine = request.param
