"""Between NumPy's arrays and the library's tensors."""

import ctypes
import weakref
from contextlib import ExitStack
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from runnel._library import Error, c

# By TensorFlow's number. Quantised types are their integer codes, and strings are objects of `bytes`.
DTYPES: dict[int, "np.dtype[Any]"] = {
    number: np.dtype(name)
    for name, numbers in {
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
    }.items()
    for number in numbers
}
_STRING_BYTES = 24


def _dtype(name: str, number: int) -> "np.dtype[Any]":
    if number not in DTYPES:
        raise Error("UNIMPLEMENTED", f"NumPy lacks the dtype of '{name}'; cast it in the model")
    return DTYPES[number]


def _numbers(name: str, value: ArrayLike, dtype: "np.dtype[Any]") -> NDArray[Any]:
    given = np.asarray(value)
    both_integers = given.dtype.kind in "iu" and dtype.kind in "iu"
    if given.size > 0 and not both_integers and not np.can_cast(given.dtype, dtype, "same_kind"):
        raise Error("INVALID_ARGUMENT", f"input '{name}' must be {dtype} but is {given.dtype}; convert it")
    array = given.astype(dtype, order="C", copy=False)
    if both_integers and given.dtype != dtype and not np.array_equal(array, given):
        raise Error("INVALID_ARGUMENT", f"input '{name}' has values that do not fit in {dtype}")
    return array


def _texts(name: str, array: NDArray[Any]) -> list[bytes]:
    texts = [text.encode() if isinstance(text, str) else text for text in array.flat]
    if not all(isinstance(text, bytes) for text in texts):
        raise Error("INVALID_ARGUMENT", f"input '{name}' must hold only bytes or str")
    return texts


def to_tensor(name: str, value: ArrayLike, number: int, cleanup: ExitStack) -> int:
    """The tensor, and the memory that it may point into, last as long as `cleanup`."""
    dtype = _dtype(name, number)
    if dtype.kind == "O":
        array = np.asarray(value, object)
        texts = _texts(name, array)
        memory = np.zeros((len(texts), _STRING_BYTES // 8), np.uint64)
        for index, text in enumerate(texts):
            c.TF_StringAssignView(memory.ctypes.data + index * _STRING_BYTES, text, len(text))
    else:
        array = memory = _numbers(name, value, dtype)
        texts = []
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
        dtype = _dtype(name, c.TF_TensorType(self._tensor))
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
            "typestr": dtype.str,
            "data": (start, False),
        }
        return np.asarray(self)
