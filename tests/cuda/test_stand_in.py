"""The stand-in must notice the faults that it is there to notice."""

import re

import numpy as np
import pytest
from support.gpu import ptx

import softcann as sc


@pytest.mark.parametrize(
    ("pattern", "replacement", "complaint"),
    [
        (r"bar\.sync\s+0;", "", "no barrier"),
        (r"(ld\.global.*)\]", r"\1+4]", "misaligned"),
        (r"(ld\.global.*)\]", r"\1+16]", "not allocated"),
        (r"%ctaid\.x", "0", "two threads write one byte"),
        (r"cvt\.rn", "cvt.rn.ftz", "is not known"),
    ],
)
def test_a_broken_kernel_is_caught(driver, monkeypatch, pattern, replacement, complaint):
    x, out = sc.empty((128, 128), "float32", device="cuda"), sc.empty((128, 128), "float16", device="cuda")
    run, launches = ptx.Program.run, []
    with monkeypatch.context() as patch:
        patch.setattr(ptx.Program, "run", lambda program, *arguments: launches.append(arguments))
        driver.engine = "ptx"
        sc.cast(x.T, "float16", out=out)
        driver.finish_all()
    ((_, text),), (arguments,) = driver.launches, launches
    run(ptx.Program(text, driver.heap), *arguments)
    with pytest.raises(AssertionError, match=complaint):
        run(ptx.Program(re.sub(pattern, replacement, text), driver.heap), *arguments)


def test_work_that_nothing_waits_for_has_not_run(driver):
    x = sc.tensor(np.ones(4, np.uint8)).to("cuda")
    sc.zero_(x)
    assert driver.heap.at(x.address, 4).tolist() == [1] * 4
    assert x.tolist() == [0] * 4
