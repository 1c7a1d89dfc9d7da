"""A fuzzer: it spoils an operator's valid calls, and checks that each is carried out or cleanly refused.

Every case is planned, which is cheap. Running one may compile kernels, so the caller says what share to run.
A case depends only on its operator and its number, so `Fuzzer(name, calls).check(number)` repeats it.
"""

import contextlib
import math
import os
import resource
import runpy
import signal
import traceback
from collections import Counter
from pathlib import Path

import ml_dtypes
import numpy as np
import psutil

import softcann as sc
from softcann import aclnn
from softcann.ops import OPERATORS
from softcann.ops.binding import BINDERS
from softcann.ops.parameters import New, ParameterKind
from support.memory import FencedMemory, cases
from support.processes import TESTS
from support.samples import seeded
from support.views import pick

INTEGERS = [
    0,
    0,
    1,
    1,
    -1,
    -1,
    2,
    -2,
    3,
    5,
    -7,
    64,
    1000,
    70_000,
    2**31 - 1,
    -(2**31),
    2**40,
    2**63 - 1,
    -(2**63),
]
FLOATS = [0.0, -0.0, 1.0, -1.0, 0.5, 7.5, 1e-300, 1e9, 1e300, -1e300, math.inf, -math.inf, math.nan, math.nan]
LENGTHS = [0, 0, 1, 1, 2, 3, 17, 70_000, 2**31, 2**40]
DTYPES = [
    *("float32", "float16", "float64", "int64", "int32", "int8", "uint8", "uint64", "bool", "complex64"),
    *(ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.int4),
]
MOST_ELEMENTS = 1 << 16  # a larger tensor is one element, broadcast, and its call is only planned
# Of processor time. Most cases take a millisecond, but tens of thousands of blocks take longer.
RUNAWAY_SECONDS = 120
RUNAWAY_BYTES = 2 << 30


def filled_like(array, shape):
    """An array of another shape, with the same values as far as they go."""
    if math.prod(filter(None, shape)) > MOST_ELEMENTS:
        is_possible = math.prod(filter(None, shape)) < 2**58
        return np.lib.stride_tricks.as_strided(
            np.ones(1, array.dtype),
            shape if is_possible else [2**57],
            [0] * (len(shape) if is_possible else 1),
        )
    return np.resize(array.flat[:MOST_ELEMENTS] if array.size else np.ones(1, array.dtype), shape)


def tensors_in(call):
    members = (each for argument in call for each in (argument if isinstance(argument, list) else [argument]))
    return [each for each in members if isinstance(each, np.ndarray)]


def changed(function, argument):
    return [*map(function, argument)] if isinstance(argument, list | tuple) else function(argument)


class Mutations:
    """Ways to spoil a call. Each returns a changed copy."""

    def __init__(self, parameters, random):
        self.parameters, self.random = parameters, random

    def pick(self, choices):
        return pick(self.random, choices)

    def one_argument(self, call):
        at = self.random.integers(len(call))
        return [*call[:at], self._argument(self.parameters[at], call[at], call), *call[at + 1 :]]

    def one_attribute(self, call):
        places = [
            at
            for at, each in enumerate(self.parameters)
            if each.kind not in (ParameterKind.TENSOR, ParameterKind.TENSORS)
        ]
        at = self.pick(places or range(len(call)))
        return [*call[:at], self._argument(self.parameters[at], call[at], call), *call[at + 1 :]]

    def one_length_everywhere(self, call):
        """The shapes still agree with each other, so this gets past the first checks."""
        old, new = self.pick([n for each in tensors_in(call) for n in each.shape] or [1]), self.pick(LENGTHS)

        def resized(each):
            if isinstance(each, np.ndarray):
                return filled_like(each, [new if length == old else length for length in each.shape])
            return new if type(each) is int and each == old > 2 else each

        return [changed(resized, argument) for argument in call]

    def one_dtype_everywhere(self, call):
        old, new = self.pick([each.dtype for each in tensors_in(call)] or [None]), self.pick(DTYPES)
        return self._each_tensor(call, lambda each: self._converted(each, new) if each.dtype == old else each)

    def every_rank(self, call):
        change = self.pick(
            [lambda s: (), lambda s: s[1:], lambda s: s[:-1], lambda s: (1, *s), lambda s: (*s, 2)]
        )
        return self._each_tensor(call, lambda each: filled_like(each, change(each.shape)))

    def wild_values(self, call):
        return self._each_tensor(call, lambda each: self._wild(each) if self.random.random() < 0.6 else each)

    @staticmethod
    def _each_tensor(call, function):
        return [changed(lambda x: function(x) if isinstance(x, np.ndarray) else x, each) for each in call]

    @staticmethod
    def _converted(array, dtype):
        few = array.flat[:MOST_ELEMENTS].real.astype(np.float64)
        return filled_like(few.astype(dtype), array.shape)

    def _wild(self, array):
        if not 0 < array.size <= MOST_ELEMENTS:
            return array
        array, values = array.copy(), np.array(INTEGERS if array.dtype.kind in "iu" else FLOATS)
        count = self.pick([1, 1, 3, array.size])
        array.flat[self.random.integers(array.size, size=count)] = self.random.choice(values, count).astype(
            array.dtype
        )
        return array

    def _tensor(self, array):
        shape, axis = [*array.shape], self.random.integers(array.ndim + 1)
        nearby = [length + step for length in shape[axis : axis + 1] for step in (-1, 1) if length]
        shapes = [
            [],
            [0],
            [array.size],
            shape[::-1],
            [*shape[:axis], *shape[axis + 1 :]],
            [*shape[:axis], self.pick([1, 2]), *shape[axis:]],
            [1] * 9 + shape,
            *(
                [*shape[:axis], length, *shape[axis + 1 :]]
                for length in [*nearby, *nearby, 0, 1, self.pick(LENGTHS)]
            ),
        ]
        if self.random.random() < 0.2:
            return self._converted(array, self.pick(DTYPES))
        return filled_like(array, self.pick(shapes))

    def _argument(self, parameter, value, call):
        kind, c_type = parameter.kind, parameter.c_type.removeprefix("const ")
        if c_type.endswith("*") and self.random.random() < 0.06:
            return None
        if kind is ParameterKind.DTYPE:
            return np.dtype(self.pick(DTYPES)).name
        if kind is ParameterKind.TEXT:
            return self.pick(["", "none", "BSH", "TND", "\N{SNOWMAN}{}%s", "x" * 1000])
        if kind is ParameterKind.TENSOR:
            return self._tensor(self.pick(tensors_in(call) or [np.ones(2)]) if value is None else value)
        if kind in (ParameterKind.SCALAR, ParameterKind.NUMBER, ParameterKind.ATTRIBUTE):
            return self._number(c_type, value)
        members = [*(value or ())]
        if not members:
            like = tensors_in(call)[:1] if kind is ParameterKind.TENSORS else [self._number(c_type, 1)]
            return like * self.pick([1, 2, 3])
        if self.random.random() < 0.35:
            return self.pick([[], members[1:], members + members[:1], members * 2, members[:1] * 400])
        at = self.random.integers(len(members))
        if members[at] is not None:
            members[at] = (
                self._tensor(members[at])
                if kind is ParameterKind.TENSORS
                else self._number(c_type, members[at])
            )
        return members[at : at + 1] * len(members) if self.random.random() < 0.25 else members

    def _number(self, c_type, value):
        if "bool" in c_type.lower():
            return not value
        if "Scalar" in c_type:
            return self.pick([*INTEGERS, *FLOATS, True, 1j])
        if c_type in ("double", "float") or "Float" in c_type:
            return self.pick(FLOATS)
        nearby = [value - 1, value + 1] * 3 if type(value) is int and abs(value) < 100 else []
        limits = np.iinfo(
            c_type.removesuffix("_t") if c_type.endswith("_t") else "int32" if c_type == "int" else "int64"
        )
        return min(max(self.pick([*INTEGERS, *nearby]), limits.min), limits.max)


class RunawayError(Exception):
    pass


def limit_runaways():
    """From here on, a case that loops or allocates without bound raises. This is for a process of its own."""

    def stop(*_):
        raise RunawayError

    signal.signal(signal.SIGPROF, stop)
    limit = psutil.Process().memory_info().vms + RUNAWAY_BYTES
    resource.setrlimit(resource.RLIMIT_AS, (limit, resource.getrlimit(resource.RLIMIT_AS)[1]))


@contextlib.contextmanager
def refusal_allowed():
    """But not the one with which a plan stops a stray access that the operator's own checks missed."""
    try:
        yield
    except sc.AclnnError as error:
        if error.status == 561000:
            raise


class Fuzzer:
    """`calls` are valid, with their outputs. With a `c_face`, C must do just what Python does."""

    def __init__(self, name, calls, run_share=0.0, c_face=None):
        self.name, self.calls, self.run_share, self.c_face = name, calls, run_share, c_face
        self.parameters, self.outcomes = OPERATORS[name].parameters, Counter()
        self.phases = getattr(aclnn, f"aclnn{name}GetWorkspaceSize"), getattr(aclnn, f"aclnn{name}")

    def faults(self, numbers):
        """A report of each case that went wrong, by the line that raised."""
        found = {}
        for number in numbers:
            os.write(2, f"{self.name} {number}\n".encode())  # for when the process dies
            signal.setitimer(signal.ITIMER_PROF, RUNAWAY_SECONDS)
            try:
                self.check(number)
            except Exception as error:
                frames = traceback.extract_tb(error.__traceback__)
                places = [f"{Path(each.filename).name}:{each.lineno}" for each in frames[-4:]]
                shown = [changed(self._shown, each) for each in self.call]
                found.setdefault(
                    places[-1], f"{self.name} {number}: {error!r:.200} at {places} for {shown!s:.300}"
                )
            finally:
                signal.setitimer(signal.ITIMER_PROF, 0)
        return [*found.values()]

    @staticmethod
    def _shown(each):
        return f"{each.dtype}{list(each.shape)}" if isinstance(each, np.ndarray) else each

    def check(self, number):
        random = seeded("fuzz", self.name, number)
        self.call, ways = pick(random, self.calls), Mutations(self.parameters, random)
        choices = [ways.one_argument, ways.one_attribute, ways.one_length_everywhere] * 3
        choices += [ways.one_dtype_everywhere, ways.every_rank, ways.wild_values, ways.wild_values]
        with np.errstate(all="ignore"):
            for _ in range(pick(random, [1, 1, 1, 2, 3])):
                self.call = pick(random, choices)(self.call)
        chip = "none" if self.c_face else pick(random, ["none"] * 10 + ["910B", "950"])
        with sc.use_chip(chip):
            executor = self._planned() or (self._refit_outputs() and self._planned())
            self.outcomes["planned" if executor else "refused"] += 1
            if random.random() < self.run_share and (
                self._is_small(executor.plan) if executor else self.c_face
            ):
                self._run(FencedMemory(pick(random, ["start", "end"])))

    def _planned(self):
        with refusal_allowed():
            return self.phases[0](*self.call)[1]

    def _refit_outputs(self):
        """Give the outputs the shapes that the spoilt inputs call for, if there are any."""
        places = [
            at
            for at, each in enumerate(self.parameters)
            if not each.is_read and isinstance(self.call[at], np.ndarray)
        ]
        call = [
            New(sc.tensor(np.ones(1, each.dtype)).dtype) if at in places else each
            for at, each in enumerate(self.call)
        ]
        with refusal_allowed():
            plan, slots, _ = BINDERS[OPERATORS[self.name]](*call)
            layouts = [layout for layout, slot in zip(plan.layouts, slots, strict=True) if slot is None]
            for at, layout in zip(places, layouts, strict=True):
                call[at] = filled_like(self.call[at], layout.shape)
            self.call = call
            return True

    def _is_small(self, plan):
        sizes = [layout.size for each in plan.passes for layout in each.job.layouts]
        sizes += [each.size for each in tensors_in(self.call)]
        return max(sizes, default=0) <= MOST_ELEMENTS and len(plan.passes) < 50 and plan.scratch_bytes < 2**26

    def _fenced(self, memory):
        def placed(each):
            if not isinstance(each, np.ndarray) or not 0 < each.size <= MOST_ELEMENTS:
                return each
            return memory.place(np.frombuffer(each.tobytes(), np.uint8)).view(each.dtype).reshape(each.shape)

        return [changed(placed, argument) for argument in self.call]

    def _bytes(self, call, is_written):
        chosen = [
            each
            for each, parameter in zip(call, self.parameters, strict=True)
            if parameter.is_written == is_written
        ]
        return [each.tobytes() for each in tensors_in(chosen) if each.size <= MOST_ELEMENTS]

    def _run(self, memory):
        call, status = self._fenced(memory), 0
        try:
            size, executor = self.phases[0](*call)
            self.phases[1](
                memory.place(np.full(size, 0xFF, np.uint8)) if size else None, size, executor, None
            )
        except sc.AclnnError as error:
            status = error.status
        self.outcomes["failed" if status else "ran"] += 1
        assert self._bytes(call, False) == self._bytes(self.call, False), "an input changed"
        assert not status or self._bytes(call, True) == self._bytes(self.call, True), "a refused call wrote"
        if self.c_face and not any(
            each.dtype == ml_dtypes.int4 or each.size > MOST_ELEMENTS for each in tensors_in(call)
        ):
            from_c = self._fenced(memory)
            assert bool(self.c_face.status(self.name, from_c)) == bool(status), (
                f"only one face refused: {status}"
            )
            assert self._bytes(from_c, True) == self._bytes(call, True), "C wrote something else"


def fuzz(chosen, count, **options):
    """Check so many cases, times the effort, for a slice of the operators. This takes over its process."""
    table = runpy.run_path(str(TESTS / "ops/test_operators.py"))
    fuzzers = []
    for name, row in sorted(table["ROWS"].items())[chosen]:
        dtype = table["sampled_dtypes"](row)[0]
        samples = (table["Sample"](row, dtype, each) for each in table["samples_of"](row, dtype))
        fuzzers.append(Fuzzer(name, [each.call(table["Memory"]()) for each in samples], **options))
    limit_runaways()
    faults = [fault for each in fuzzers for fault in each.faults(cases(count))]
    if faults:
        print(*faults, sep="\n")
    outcomes = sum((each.outcomes for each in fuzzers), Counter())
    assert not faults and outcomes["planned"] and outcomes["refused"], outcomes
