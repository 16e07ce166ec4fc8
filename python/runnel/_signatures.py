"""The tensor names in a MetaGraphDef's signatures. Reading three kinds of field needs no protobuf package."""

from collections.abc import Iterator

_SIGNATURES, _INPUTS, _OUTPUTS, _NAME = 5, 1, 2, 1
_VARINT, _BYTES = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}


def _varint(message: memoryview) -> tuple[int, memoryview]:
    length = next(index for index, byte in enumerate(message) if byte < 128) + 1
    return sum((byte & 127) << 7 * index for index, byte in enumerate(message[:length])), message[length:]


def _fields(message: memoryview, number: int) -> Iterator[memoryview]:
    while message:
        key, message = _varint(message)
        if key & 7 == _VARINT:
            message = _varint(message)[1]
            continue
        length, message = _varint(message) if key & 7 == _BYTES else (_FIXED_SIZES[key & 7], message)
        if key >> 3 == number:
            yield message[:length]
        message = message[length:]


def _field(message: memoryview, number: int) -> memoryview:
    return next(_fields(message, number), memoryview(b""))


def _map(message: memoryview, number: int) -> dict[str, memoryview]:
    return {str(_field(entry, 1), "utf-8"): _field(entry, 2) for entry in _fields(message, number)}


def _tensor_names(signature: memoryview, side: int) -> dict[str, str]:
    return {key: str(_field(tensor, _NAME), "utf-8") for key, tensor in sorted(_map(signature, side).items())}


def read_signatures(meta_graph: bytes) -> dict[str, tuple[dict[str, str], dict[str, str]]]:
    """By key, the inputs and the outputs. A sparse or composite tensor has an empty name."""
    return {
        key: (_tensor_names(signature, _INPUTS), _tensor_names(signature, _OUTPUTS))
        for key, signature in _map(memoryview(meta_graph), _SIGNATURES).items()
        if not key.startswith("__saved_model_")
    }
