"""softcann's call for each case."""

import numpy as np

import softcann as sc
from softcann import aclnn

from .cases import FILL_VALUES
from .operands import PACKED, Contender, pack, same_bytes
from .peers import to_torch


def _argument(case, view, storage, dtype):
    """The argument that softcann gets for `view`, and the memory behind it."""
    if case.face == "torch-tensors":
        return to_torch(view, dtype), storage
    if dtype not in (*PACKED, "complex32"):
        return view, storage
    memory = pack(storage) if dtype in PACKED else storage.view(np.uint8)
    strides = tuple(stride // view.itemsize for stride in view.strides)
    offset = (view.ctypes.data - storage.ctypes.data) // view.itemsize
    return sc.frombuffer(memory, dtype, view.shape, strides, offset), memory


def _call(case, x, shape, out):
    function, dtype = getattr(sc, case.operator), getattr(sc, case.target)
    plan, run = aclnn.aclnnCastGetWorkspaceSize, aclnn.aclnnCast
    if case.face == "two-phase":

        def both_phases():
            size, executor = plan(x, dtype, out)
            run(None, size, executor, None)

        return both_phases
    if case.face == "repeatable":
        size, executor = plan(x, dtype, out)
        aclnn.aclSetAclOpExecutorRepeatable(executor)
        return lambda: run(None, size, executor, None)
    match case.operator:
        case "cast":
            return lambda: function(x, dtype, out=out)
        case "expand":
            return lambda: function(x, shape, out=out)
        case "copy_":
            return lambda: function(out, x)
        case "fill_":
            value = FILL_VALUES["fill_"]
            return lambda: function(out, value)
        case "zero_" | "one_" | "ceil_":
            return lambda: function(out)
    return lambda: function(x, out=out)


def contender(operands, mode):
    case = operands.case
    x, _ = _argument(case, operands.source, operands.storage, case.source)
    expected = pack(operands.expected) if case.target in PACKED else operands.expected
    if mode == "out":
        out, memory = _argument(case, operands.out, operands.out_storage, case.target)
        call = _call(case, x, operands.shape, out)
        return Contender("softcann", "", call, lambda _: same_bytes(memory, expected))

    def is_right(result):
        return result.shape == operands.shape and same_bytes(np.frombuffer(result.tobytes(), "u1"), expected)

    return Contender("softcann", "", _call(case, x, operands.shape, None), is_right)
