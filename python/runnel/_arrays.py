"""Between NumPy's arrays and the library's tensors."""

import ctypes
import functools
import importlib
import math
import weakref
from contextlib import ExitStack, suppress
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from runnel._library import Error, c

# By TensorFlow's number. Quantised types are their integer codes, and strings are objects of `bytes`.
_PLAIN_NUMBERS = {
    "float16": [19],
    "float32": [1],
    "float64": [2],
    "int8": [6, 11],
    "int16": [5, 15],
    "int32": [3, 13],
    "int64": [9],
    "uint8": [4, 12],
    "uint16": [17, 16],
    "uint32": [22],
    "uint64": [23],
    "complex64": [8],
    "complex128": [18],
    "bool": [10],
    "object": [7],
}
_BFLOAT16 = 14
# The dtypes that the package ml_dtypes adds to NumPy.
_EXTRA_NUMBERS = {
    "bfloat16": _BFLOAT16,
    "float8_e5m2": 24,
    "float8_e4m3fn": 25,
    "float8_e4m3fnuz": 26,
    "float8_e4m3b11fnuz": 27,
    "float8_e5m2fnuz": 28,
    "int4": 29,
    "uint4": 30,
}
_STRING_BYTES = 24


@functools.cache
def dtype_of(number: int) -> "np.dtype[Any] | None":
    """Without ml_dtypes, bfloat16 is shown as float32, which holds it exactly."""
    for name, numbers in _PLAIN_NUMBERS.items():
        if number in numbers:
            return np.dtype(name)
    for name, extra in _EXTRA_NUMBERS.items():
        if number == extra:
            with suppress(ImportError, AttributeError):
                return np.dtype(getattr(importlib.import_module("ml_dtypes"), name))
    return np.dtype(np.float32) if number == _BFLOAT16 else None


@functools.cache
def _number_of(dtype: "np.dtype[Any]") -> int | None:
    return _PLAIN_NUMBERS[dtype.name][0] if dtype.name in _PLAIN_NUMBERS else _EXTRA_NUMBERS.get(dtype.name)


def _as_array(name: str, value: ArrayLike) -> NDArray[Any]:
    try:
        array = np.asarray(value, order="C")
    except ValueError as error:
        raise Error("INVALID_ARGUMENT", f"input '{name}' is no array: {error}") from None
    # NumPy's own string types drop trailing zero bytes, and turn numbers beside strings into text.
    if array.dtype.kind in "SUT":
        return np.asarray(value, object)
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


def _texts(name: str, array: NDArray[Any]) -> list[bytes]:
    texts = [text.encode() if isinstance(text, str) else text for text in array.flat]
    if not all(isinstance(text, bytes) for text in texts):
        raise Error("INVALID_ARGUMENT", f"input '{name}' must hold numbers, or only bytes or str")
    return texts


def to_tensor(name: str, value: ArrayLike, cleanup: ExitStack) -> int:
    """In the value's own dtype. The tensor, and any memory that it points into, last until `cleanup`."""
    array = _as_array(name, value)
    number = _number_of(array.dtype)
    if number is None:
        raise Error(
            "INVALID_ARGUMENT", f"input '{name}' is {array.dtype}, which no tensor is; convert it first"
        )
    if array.dtype.kind == "O":
        texts = _texts(name, array)
        memory = np.zeros((len(texts), _STRING_BYTES // 8), np.uint64)
        for index, text in enumerate(texts):
            c.TF_StringAssignView(memory.ctypes.data + index * _STRING_BYTES, text, len(text))
    else:
        memory, texts = array, []
    sizes = (ctypes.c_int64 * array.ndim)(*array.shape)
    tensor: int = c.TF_NewTensor(number, sizes, array.ndim, memory.ctypes.data, memory.nbytes, None, None)
    cleanup.callback(lambda *_kept: c.TF_DeleteTensor(tensor), memory, texts)
    return tensor


class OwnedTensor:
    """It is freed with the last array that shows its elements."""

    def __init__(self, tensor: int) -> None:
        self._tensor = tensor
        weakref.finalize(self, c.TF_DeleteTensor, tensor).atexit = False

    def to_array(self, name: str) -> NDArray[Any]:
        number = c.TF_TensorType(self._tensor)
        dtype = dtype_of(number)
        if dtype is None:
            remedy = "install ml_dtypes" if number in _EXTRA_NUMBERS.values() else "fetch what it holds"
            raise Error("UNIMPLEMENTED", f"NumPy lacks the dtype of '{name}'; {remedy}")
        shape = tuple(c.TF_Dim(self._tensor, axis) for axis in range(c.TF_NumDims(self._tensor)))
        start, length = c.TF_TensorData(self._tensor), c.TF_TensorByteSize(self._tensor)
        if length == 0:
            return np.empty(shape, dtype)
        if dtype.kind == "O":
            texts = [
                ctypes.string_at(c.TF_StringGetDataPointer(string), c.TF_StringGetSize(string))
                for string in range(start, start + length, _STRING_BYTES)
            ]
            return np.array(texts, object).reshape(shape)
        self.__array_interface__ = {
            "version": 3,
            "shape": shape,
            "typestr": f"V{length // math.prod(shape)}",
            "data": (start, False),
        }
        if number == _BFLOAT16 and dtype == np.float32:
            return np.asarray(np.asarray(self).view(np.uint16).astype(np.uint32) << np.uint32(16)).view(dtype)
        return np.asarray(self).view(dtype)
