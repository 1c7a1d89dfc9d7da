"""Each operator beside what the reference says it gives."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import reference
from reference.formats import QUANTISED, SOURCES, TARGETS, WIDE_FLOATS, code_dtype

import softcann as sc
from support.samples import encode
from support.views import pick


class Operation(NamedTuple):
    name: str
    source: str
    target: str
    run: Callable  # (x, out) -> out
    expect: Callable  # codes of the source -> codes of the target, element by element

    def __repr__(self):
        return f"{self.name}({self.source} -> {self.target})"


def cast(source, target, saturate=False, chip=None):
    def run(x, out):
        with sc.use_chip(chip):
            return sc.cast(x, target, out=out, saturate=saturate)

    name = "cast" + "_saturating" * saturate + (f"_on_{chip}" if chip else "")
    return Operation(
        name,
        source,
        target,
        run,
        lambda codes: reference.cast(codes, source, target, saturate=saturate, chip=chip),
    )


def copy(source, target):
    return cast(source, target)._replace(name="copy_", run=lambda x, out: sc.copy_(out, x))


def rounding(name, dtype):
    function = getattr(sc, name)
    return Operation(
        name,
        dtype,
        dtype,
        lambda x, out: function(x, out=out),
        lambda codes: reference.to_integral(codes, dtype, name),
    )


def expand(dtype):
    return Operation(
        "expand", dtype, dtype, lambda x, out: sc.expand(x, out.shape, out=out), lambda codes: codes
    )


def constant(name, dtype, run, code):
    """An operation that ignores its input."""
    return Operation(name, dtype, dtype, lambda _, out: run(out), lambda codes: np.full(codes.shape, code))


def zero(dtype):
    return constant("zero_", dtype, sc.zero_, np.zeros((), code_dtype(dtype)))


def one(dtype):
    return constant("one_", dtype, sc.one_, encode([1], dtype)[0])


def fill(dtype, value):
    return constant("fill_", dtype, lambda out: sc.fill_(out, value), encode([value], dtype)[0])


def random_operation(random):
    kind = pick(random, ["cast"] * 6 + ["rounding", "expand", "zero", "fill"])
    if kind == "cast":
        return cast(pick(random, SOURCES), pick(random, TARGETS), bool(random.random() < 0.2))
    if kind == "rounding":
        return rounding(pick(random, list(reference.ROUNDINGS)), pick(random, WIDE_FLOATS))
    if kind == "zero":
        return zero(pick(random, (*TARGETS, "uint1", *QUANTISED)))
    return expand(pick(random, (*TARGETS, "uint1"))) if kind == "expand" else fill(pick(random, TARGETS), 3)
