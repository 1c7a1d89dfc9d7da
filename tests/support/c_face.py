"""Calling any operator through the C library, with NumPy arrays in host memory."""

import ctypes
from ctypes import byref, c_int64, c_uint64, c_void_p

import numpy as np

import softcann as sc
from softcann.dtypes import resolve
from softcann.ops import OPERATORS

_NUMBERS = {"double": ctypes.c_double, "float": ctypes.c_float, "bool": ctypes.c_bool, "uint64_t": c_uint64}
_ARRAYS = {"aclIntArray": c_int64, "aclFloatArray": ctypes.c_float, "aclBoolArray": ctypes.c_bool}
_ND = 2


def _array(element, values):
    return (element * len(values))(*values), c_uint64(len(values))


class CFace:
    def __init__(self, path):
        self.library, self.made = ctypes.CDLL(path), []
        self.library.aclGetRecentErrMsg.restype = ctypes.c_char_p
        assert self.library.aclrtSetDevice(0) == 0

    def _create(self, kind, *arguments):
        function = self.library[f"aclCreate{kind}"]
        function.restype = c_void_p
        handle = c_void_p(function(*arguments))
        assert handle, self.library.aclGetRecentErrMsg()
        return handle

    def _member(self, kind, value):
        if value is None:
            return c_void_p()
        array = np.asarray(value)
        address, number = c_void_p(array.ctypes.data), sc.tensor(array).dtype.number
        if kind == "Scalar":
            return self._create(kind, address, number)
        strides = [stride // array.itemsize for stride in array.strides]
        reach = 1 + sum(stride * (length - 1) for stride, length in zip(strides, array.shape, strict=True))
        shape, storage = _array(c_int64, array.shape), _array(c_int64, [max(reach, 0)])
        return self._create(
            kind, *shape, number, _array(c_int64, strides)[0], c_int64(0), _ND, *storage, address
        )

    def _argument(self, c_type, value):
        name = c_type.removeprefix("const ").removesuffix(" *")
        kind = name.removeprefix("acl")
        if value is None:
            return c_void_p()
        if name == "aclDataType":
            return resolve(value).number
        if name == "char":
            return value.encode()
        if name == kind:
            return _NUMBERS.get(name, c_int64)(value)
        if name in _ARRAYS:
            handle = self._create(kind, *_array(_ARRAYS[name], value))
        elif kind.endswith("List"):
            members = [self._member(kind.removesuffix("List"), each) for each in value]
            handle = self._create(kind, *_array(c_void_p, members))
        else:
            handle = self._member(kind, value)
        self.made.append((kind, handle))
        return handle

    def __call__(self, name, arguments):
        assert self.status(name, arguments) == 0, self.library.aclGetRecentErrMsg()

    def status(self, name, arguments):
        """Both phases, and the first status that is not 0."""
        library, size, executor = self.library, c_uint64(), c_void_p()
        pairs = zip(OPERATORS[name].parameters, arguments, strict=True)
        given = [self._argument(parameter.c_type, value) for parameter, value in pairs]
        name = OPERATORS[name].c_name
        status = library[f"{name}GetWorkspaceSize"](*given, byref(size), byref(executor))
        workspace = np.full(size.value, 0xFF, np.uint8)
        status = status or library[name](c_void_p(workspace.ctypes.data), size, executor, None)
        status = status or library.aclrtSynchronizeStream(None)
        while self.made:
            kind, handle = self.made.pop()
            assert library[f"aclDestroy{kind}"](handle) == 0
        return status
