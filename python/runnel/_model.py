"""A model, as a thin layer over the library's own."""

import ctypes
import itertools
import math
import os
import weakref
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from runnel._arrays import OwnedTensor, dtype_of, to_tensor
from runnel._library import Error, LoadOptions, c, checked
from runnel._threads import interruptible, set_threads

_LONGEST_TIMEOUT_SECONDS = 1e9


@dataclass(frozen=True)
class TensorSpec:
    """None stands for a dtype that NumPy lacks, and for a size or a rank that may vary."""

    dtype: "np.dtype[Any] | None"
    shape: tuple[int | None, ...] | None


@dataclass(frozen=True)
class Signature:
    inputs: dict[str, TensorSpec] = field(default_factory=dict)
    outputs: dict[str, TensorSpec] = field(default_factory=dict)


class Model:
    """A SavedModel, a GraphDef, a MetaGraph with its `checkpoint`, or a .gti file.

    Any threads may run it at once, and all runs share its variables. `signature` is the one that runs take by
    default: unless it is given, "serving_default" or the only one. It is compiled now. A bare graph has none:
    its inputs are its placeholders, and each run names its outputs. `threads` is as for `set_threads`, and so
    holds for the whole process. `calibration` holds inputs of the default signature, for "int8".
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        tags: Sequence[str] | None = None,
        signature: str | None = None,
        checkpoint: str | os.PathLike[str] | None = None,
        device: str = "cpu",
        precision: str | None = None,
        calibration: Sequence[Mapping[str, ArrayLike]] = (),
        threads: int | None = None,
    ) -> None:
        if device not in ("cpu", "hexagon"):
            raise Error("INVALID_ARGUMENT", f"there is no device '{device}'; choose 'cpu' or 'hexagon'")
        if threads is not None:
            set_threads(threads)
        # The library takes one empty tag for a graph that has none.
        tags = [] if tags is None else _listed(tags) or [""]
        texts = (os.fsencode(text or "") for text in (signature, checkpoint, device, precision))
        names = sorted(calibration[0]) if calibration else []
        if any(sorted(sample) != names for sample in calibration):
            raise Error(
                "INVALID_ARGUMENT", "the calibration samples differ in their inputs; give each the same"
            )
        with ExitStack() as cleanup:
            samples = _tensors([(name, sample[name]) for sample in calibration for name in names], cleanup)
            options = LoadOptions(
                _texts(tags), len(tags), *texts, _texts(names), len(names), samples, len(samples)
            )
            self._model = checked(c.Runnel_LoadModel, os.fsencode(path), options)
        # At exit, a daemon thread may still be running the model.
        weakref.finalize(self, c.Runnel_DeleteModel, self._model).atexit = False
        self.signatures = _read_signatures(self._model)
        self._unnamed = self.signatures.pop("", Signature())
        if signature is None:
            keys = list(self.signatures)
            signature = keys[0] if len(keys) == 1 else "serving_default" if "serving_default" in keys else ""
        self._default = signature
        self._find(signature)

    @property
    def inputs(self) -> dict[str, TensorSpec]:
        return dict(self._find(self._default).inputs)

    @property
    def outputs(self) -> dict[str, TensorSpec]:
        return dict(self._find(self._default).outputs)

    def run(
        self,
        inputs: Mapping[str, ArrayLike],
        outputs: Sequence[str] | None = None,
        signature: str | None = None,
        timeout: float | None = None,
    ) -> dict[str, NDArray[Any]]:
        """Names are keys of the signature, or tensors such as "dense/Relu:0".

        `outputs` are by default the signature's. Numbers are converted within their kind, such as from
        float64 to float32. Strings may be `str` or `bytes`, and come back as `bytes`. A step that takes over
        `timeout` seconds ends with DEADLINE_EXCEEDED.
        """
        key = self._default if signature is None else signature
        declared = self._find(key)
        names = list(declared.outputs) if outputs is None else _listed(outputs)
        if not names:
            choice = f", or a signature from {list(self.signatures)}" if self.signatures else ""
            raise Error("INVALID_ARGUMENT", f"there is nothing to compute; name some outputs{choice}")
        # In this order, the step is the one that was compiled when the model loaded.
        if inputs.keys() == declared.inputs.keys():
            inputs = {name: inputs[name] for name in declared.inputs}
        results = (ctypes.c_void_p * len(names))()
        with ExitStack() as cleanup:
            values = _tensors(list(inputs.items()), cleanup)
            step = _texts(list(inputs)), values, len(values), _texts(names), results, len(names)
            interruptible(
                checked, c.Runnel_RunModel, self._model, key.encode(), *step, _milliseconds(timeout)
            )
        tensors = [OwnedTensor(result) for result in results if result]
        return {name: tensor.to_array(name) for name, tensor in zip(names, tensors, strict=True)}

    def close(self) -> None:
        """Cancels the runs and frees the variables. The arrays that it gave stay valid."""
        c.Runnel_CloseModel(self._model)

    def __enter__(self) -> "Model":
        return self

    def __exit__(self, *_exception: object) -> None:
        self.close()

    def __reduce__(self) -> str:
        raise TypeError("a Model cannot be copied or pickled; load it again")

    def _find(self, key: str) -> Signature:
        if key and key not in self.signatures:
            raise Error(
                "NOT_FOUND", f"the model has no signature '{key}'; choose from {list(self.signatures)}"
            )
        return self.signatures.get(key, self._unnamed)


def _read_signatures(model: int) -> dict[str, Signature]:
    signatures: dict[str, Signature] = {}
    for pointer in itertools.takewhile(bool, (c.Runnel_ModelPort(model, n) for n in itertools.count())):
        port = pointer.contents
        shape = (
            tuple(size if size >= 0 else None for size in port.dims[: port.rank]) if port.rank >= 0 else None
        )
        signature = signatures.setdefault(port.signature.decode(), Signature())
        side = signature.outputs if port.is_output else signature.inputs
        side[port.name.decode()] = TensorSpec(dtype_of(port.dtype), shape)
    return signatures


def _listed(names: Sequence[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def _texts(names: Sequence[str]) -> "ctypes.Array[ctypes.c_char_p]":
    return (ctypes.c_char_p * len(names))(*(name.encode() for name in names))


def _tensors(values: Sequence[tuple[str, ArrayLike]], cleanup: ExitStack) -> "ctypes.Array[ctypes.c_void_p]":
    return (ctypes.c_void_p * len(values))(*(to_tensor(name, value, cleanup) for name, value in values))


def _milliseconds(timeout: float | None) -> int:
    """The library takes 0 for no limit."""
    if timeout is None:
        return 0
    if not timeout > 0:
        raise Error(
            "INVALID_ARGUMENT", f"the timeout is {timeout} seconds; give more than 0, or None for no limit"
        )
    return math.ceil(min(timeout, _LONGEST_TIMEOUT_SECONDS) * 1000)
