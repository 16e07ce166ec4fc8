"""The C functions that the package uses, and their errors."""

import ctypes
import os
from ctypes import POINTER, c_char_p, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path
from typing import Any

_CODES = (
    "OK CANCELLED UNKNOWN INVALID_ARGUMENT DEADLINE_EXCEEDED NOT_FOUND ALREADY_EXISTS PERMISSION_DENIED "
    "RESOURCE_EXHAUSTED FAILED_PRECONDITION ABORTED OUT_OF_RANGE UNIMPLEMENTED INTERNAL UNAVAILABLE "
    "DATA_LOSS UNAUTHENTICATED"
)


class Error(Exception):
    """`code` is TensorFlow's name for the failure, such as "NOT_FOUND"."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return f"{self.code}: {self.message}"


class Port(ctypes.Structure):
    _fields_ = [
        ("signature", c_char_p),
        ("name", c_char_p),
        ("is_output", c_int),
        ("dtype", c_int),
        ("rank", c_int),
        ("dims", POINTER(c_int64)),
    ]


class LoadOptions(ctypes.Structure):
    _fields_ = [
        ("tags", POINTER(c_char_p)),
        ("num_tags", c_int),
        ("signature", c_char_p),
        ("checkpoint", c_char_p),
        ("device", c_char_p),
        ("precision", c_char_p),
        ("sample_names", POINTER(c_char_p)),
        ("num_sample_names", c_int),
        ("samples", POINTER(c_void_p)),
        ("num_sample_tensors", c_int),
    ]


# A wheel carries the library and the program in this folder.
BUNDLE = Path(__file__).with_name("libs")

_P = c_void_p
# The result, and then the arguments.
_PROTOTYPES: dict[str, list[Any]] = {
    "Runnel_LoadModel": [_P, c_char_p, POINTER(LoadOptions), _P],
    "Runnel_ModelPort": [POINTER(Port), _P, c_size_t],
    "Runnel_RunModel": [None, _P, c_char_p, _P, _P, c_int, _P, _P, c_int, c_int64, _P],
    "Runnel_CloseModel": [None, _P],
    "Runnel_DeleteModel": [None, _P],
    "Runnel_SetThreads": [None, c_int],
    "Runnel_Threads": [c_int],
    "Runnel_NewCanceller": [_P],
    "Runnel_Cancel": [None, _P],
    "Runnel_DeleteCanceller": [None, _P],
    "TF_NewStatus": [_P],
    "TF_DeleteStatus": [None, _P],
    "TF_GetCode": [c_int, _P],
    "TF_Message": [c_char_p, _P],
    "TF_NewTensor": [_P, c_int, _P, c_int, _P, c_size_t, _P, _P],
    "TF_DeleteTensor": [None, _P],
    "TF_TensorType": [c_int, _P],
    "TF_NumDims": [c_int, _P],
    "TF_Dim": [c_int64, _P, c_int],
    "TF_TensorData": [_P, _P],
    "TF_TensorByteSize": [c_size_t, _P],
    "TF_StringAssignView": [None, _P, c_char_p, c_size_t],
    "TF_StringGetDataPointer": [_P, _P],
    "TF_StringGetSize": [c_size_t, _P],
}


def _load() -> ctypes.CDLL:
    name = "librunnel.so.0"
    try:
        library = ctypes.CDLL(
            os.environ.get("RUNNEL_LIBRARY") or (str(BUNDLE / name) if BUNDLE.is_dir() else name)
        )
    except OSError as error:
        raise ImportError(f"{error}; install Runnel, or set RUNNEL_LIBRARY to its librunnel.so") from error
    for name, (result, *arguments) in _PROTOTYPES.items():
        function = getattr(library, name)
        function.restype, function.argtypes = result, arguments
    return library


c = _load()


def checked(function: Any, *arguments: Any) -> Any:
    """Calls a function whose last argument is a status."""
    status = c.TF_NewStatus()
    try:
        result = function(*arguments, status)
        if code := c.TF_GetCode(status):
            raise Error(_CODES.split()[code], c.TF_Message(status).decode(errors="replace"))
        return result
    finally:
        c.TF_DeleteStatus(status)
