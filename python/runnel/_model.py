import ctypes
import os
import re
import weakref
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from runnel._arrays import DTYPES, OwnedTensor, to_tensor
from runnel._library import Buffer, Error, Output, c, checked
from runnel._signatures import read_signatures
from runnel._threads import interruptible

# An output that refers to a variable has its dtype's number plus this.
_REFERENCE = 100


@dataclass(frozen=True)
class TensorSpec:
    """None stands for a dtype that NumPy lacks, and for a size or a rank that may vary."""

    dtype: "np.dtype[Any] | None"
    shape: tuple[int | None, ...] | None


class Model:
    """A SavedModel's folder, or a frozen GraphDef in binary form. Any threads may run it at once.

    `signature` is by default "serving_default", or the only one. A GraphDef has none: its inputs are its
    placeholders, and each run names its outputs.
    """

    def __init__(
        self, path: str | os.PathLike[str], *, tags: Sequence[str] = (), signature: str | None = None
    ) -> None:
        self._graph = c.TF_NewGraph()
        self._at_end(c.TF_DeleteGraph, self._graph)
        self._input_names: dict[str, str] = {}
        self._output_names: dict[str, str] = {}
        with ExitStack() as cleanup:
            options = c.TF_NewSessionOptions()
            cleanup.callback(c.TF_DeleteSessionOptions, options)
            # A Path would fold the slashes of a URL, which the library reads.
            name = os.fspath(path)
            local = Path(re.sub("^file://(localhost)?/", "/", name))
            if local.is_file() and local.stem != "saved_model":
                self._load_graph(local, options, cleanup)
            else:
                self._load_saved_model(name, _listed(tags), signature, options, cleanup)

    @property
    def inputs(self) -> dict[str, TensorSpec]:
        return {key: self._describe(self._find(key, self._input_names)) for key in self._input_names}

    @property
    def outputs(self) -> dict[str, TensorSpec]:
        return {key: self._describe(self._find(key, self._output_names)) for key in self._output_names}

    def run(
        self, inputs: Mapping[str, ArrayLike], outputs: Sequence[str] | None = None
    ) -> dict[str, NDArray[Any]]:
        """Names are keys of the signature, or tensors such as "dense/Relu:0".

        `outputs` are by default the signature's. Numbers are converted within their kind, such as from
        float64 to float32. Strings may be `str` or `bytes`, and come back as `bytes`.
        """
        names = list(self._output_names) if outputs is None else _listed(outputs)
        if not names:
            raise Error("INVALID_ARGUMENT", "there is nothing to compute; name some outputs")
        # A signature may give one tensor two keys. As in TensorFlow, the later value counts.
        found = {name: self._find(name, self._input_names) for name in inputs}
        fed = {(tensor.operation, tensor.index): (name, tensor) for name, tensor in found.items()}
        feeds = (Output * len(fed))(*(tensor for _, tensor in fed.values()))
        fetches = (Output * len(names))(*(self._find(name, self._output_names) for name in names))
        results = (ctypes.c_void_p * len(names))()
        with ExitStack() as cleanup:
            values = (ctypes.c_void_p * len(feeds))()
            for index, (name, tensor) in enumerate(fed.values()):
                values[index] = to_tensor(name, inputs[name], _type_number(tensor), cleanup)
            step = feeds, values, len(feeds), fetches, results, len(names)
            interruptible(checked, c.TF_SessionRun, self._session, None, *step, None, 0, None)
        tensors = [OwnedTensor(result) for result in results if result]
        return {name: tensor.to_array(name) for name, tensor in zip(names, tensors, strict=True)}

    def close(self) -> None:
        """Cancels the runs and frees the variables. The arrays that it gave stay valid."""
        checked(c.TF_CloseSession, self._session)

    def __enter__(self) -> "Model":
        return self

    def __exit__(self, *_exception: object) -> None:
        self.close()

    def __reduce__(self) -> str:
        raise TypeError("a Model cannot be copied or pickled; load it again")

    def _at_end(self, function: Any, *arguments: Any) -> None:
        # At exit, a daemon thread may still be running the model.
        weakref.finalize(self, function, *arguments).atexit = False

    def _keep(self, session: int) -> None:
        self._session = session
        self._at_end(c.TF_DeleteSession, session, None)

    def _load_graph(self, path: Path, options: int, cleanup: ExitStack) -> None:
        data = path.read_bytes()
        how = c.TF_NewImportGraphDefOptions()
        cleanup.callback(c.TF_DeleteImportGraphDefOptions, how)
        buffer = Buffer(ctypes.cast(ctypes.c_char_p(data), ctypes.c_void_p), len(data))
        try:
            checked(c.TF_GraphImportGraphDef, self._graph, ctypes.byref(buffer), how)
        except Error as error:
            remedy = "`runnel optimize --save` turns a text graph or a MetaGraph into one"
            raise Error(error.code, f"{path}, read as a binary GraphDef: {error.message}; {remedy}") from None
        self._keep(checked(c.TF_NewSession, self._graph, options))
        self._input_names = {name: name for name in self._placeholders()}

    def _load_saved_model(
        self, path: str, tags: list[str], key: str | None, options: int, cleanup: ExitStack
    ) -> None:
        buffer = c.TF_NewBuffer()
        cleanup.callback(c.TF_DeleteBuffer, buffer)
        texts = (ctypes.c_char_p * len(tags))(*(tag.encode() for tag in tags))
        load = c.TF_LoadSessionFromSavedModel
        self._keep(checked(load, options, None, os.fsencode(path), texts, len(tags), self._graph, buffer))
        signatures = read_signatures(ctypes.string_at(buffer.contents.data, buffer.contents.length))
        if key is None and not signatures:
            return
        if key is None:
            key = next(iter(signatures)) if len(signatures) == 1 else "serving_default"
        if key not in signatures:
            raise Error("NOT_FOUND", f"{path} has no signature '{key}'; choose from {sorted(signatures)}")
        self._input_names, self._output_names = signatures[key]

    def _placeholders(self) -> Iterator[str]:
        position = ctypes.c_size_t()
        while operation := c.TF_GraphNextOperation(self._graph, ctypes.byref(position)):
            if c.TF_OperationOpType(operation) in (b"Placeholder", b"PlaceholderV2"):
                yield c.TF_OperationName(operation).decode()

    def _find(self, name: str, known: Mapping[str, str]) -> Output:
        if known.get(name) == "":
            raise Error("UNIMPLEMENTED", f"'{name}' is sparse or composite; name the tensors of its parts")
        node, colon, port = known.get(name, name).partition(":")
        operation = c.TF_GraphOperationByName(self._graph, node.encode())
        if not operation or (colon and not (port.isdecimal() and int(port) < 2**31)):
            raise Error(
                "NOT_FOUND", f"the model has no '{name}'; give a tensor's name or one of {list(known)}"
            )
        return Output(operation, int(port or 0))

    def _describe(self, tensor: Output) -> TensorSpec:
        dtype = DTYPES.get(_type_number(tensor))
        rank = checked(c.TF_GraphGetTensorNumDims, self._graph, tensor)
        if rank < 0:
            return TensorSpec(dtype, None)
        sizes = (ctypes.c_int64 * rank)()
        checked(c.TF_GraphGetTensorShape, self._graph, tensor, sizes, rank)
        return TensorSpec(dtype, tuple(size if size >= 0 else None for size in sizes))


def _listed(names: Sequence[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def _type_number(tensor: Output) -> int:
    return int(c.TF_OperationOutputType(tensor)) % _REFERENCE
