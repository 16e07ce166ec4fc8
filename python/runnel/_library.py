"""The C functions that the package uses, and their errors."""

import ctypes
import os
from ctypes import POINTER, c_char_p, c_int, c_int64, c_size_t, c_void_p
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


class Output(ctypes.Structure):
    _fields_ = [("operation", c_void_p), ("index", c_int)]


class Buffer(ctypes.Structure):
    _fields_ = [("data", c_void_p), ("length", c_size_t), ("deallocator", c_void_p)]


_P = c_void_p
# The result, and then the arguments.
_PROTOTYPES: dict[str, list[Any]] = {
    "Runnel_SetThreads": [None, c_int],
    "Runnel_Threads": [c_int],
    "Runnel_NewCanceller": [_P],
    "Runnel_Cancel": [None, _P],
    "Runnel_DeleteCanceller": [None, _P],
    "TF_NewStatus": [_P],
    "TF_DeleteStatus": [None, _P],
    "TF_GetCode": [c_int, _P],
    "TF_Message": [c_char_p, _P],
    "TF_NewBuffer": [POINTER(Buffer)],
    "TF_DeleteBuffer": [None, _P],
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
    "TF_NewGraph": [_P],
    "TF_DeleteGraph": [None, _P],
    "TF_NewImportGraphDefOptions": [_P],
    "TF_DeleteImportGraphDefOptions": [None, _P],
    "TF_GraphImportGraphDef": [None, _P, _P, _P, _P],
    "TF_GraphOperationByName": [_P, _P, c_char_p],
    "TF_GraphNextOperation": [_P, _P, _P],
    "TF_GraphGetTensorNumDims": [c_int, _P, Output, _P],
    "TF_GraphGetTensorShape": [None, _P, Output, _P, c_int, _P],
    "TF_OperationName": [c_char_p, _P],
    "TF_OperationOpType": [c_char_p, _P],
    "TF_OperationOutputType": [c_int, Output],
    "TF_NewSessionOptions": [_P],
    "TF_DeleteSessionOptions": [None, _P],
    "TF_NewSession": [_P, _P, _P, _P],
    "TF_LoadSessionFromSavedModel": [_P, _P, _P, c_char_p, _P, c_int, _P, _P, _P],
    "TF_SessionRun": [None, _P, _P, _P, _P, c_int, _P, _P, c_int, _P, c_int, _P, _P],
    "TF_CloseSession": [None, _P, _P],
    "TF_DeleteSession": [None, _P, _P],
}


def _load() -> ctypes.CDLL:
    try:
        library = ctypes.CDLL(os.environ.get("RUNNEL_LIBRARY", "librunnel.so.0"))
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
