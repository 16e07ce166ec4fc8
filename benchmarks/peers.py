"""Other engines, and Runnel's libraries, on a SavedModel from x to y.

`peers.py ENGINE FOLDER X.npy SECONDS` prints the median ms, and leaves the answer in FOLDER/peer.npy. Each
engine has its own process, and the peers get a static shape, on which they are fastest.
"""

import ctypes
import importlib
import os
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

Step = Callable[[], np.ndarray]
BUILD = Path(os.environ.get("RUNNEL", "build/runnel")).resolve().parent
OPENVINO = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "runnel/openvino"


def stock(folder: Path, x: np.ndarray) -> Step:
    import tensorflow.compat.v1 as tf

    session = tf.Session(graph=tf.Graph())
    with session.graph.as_default():
        graph = tf.saved_model.load(session, ["serve"], str(folder / "model"))
    signature = graph.signature_def["serving_default"]
    step = session.make_callable(signature.outputs["y"].name, [signature.inputs["x"].name])
    return lambda: step(x)


def xla(folder: Path, x: np.ndarray) -> Step:
    import tensorflow as tf

    model, tensor = tf.saved_model.load(str(folder / "model")), tf.constant(x)
    compiled = tf.function(lambda x: model.signatures["serving_default"](x=x)["y"], jit_compile=True)
    return lambda: compiled(tensor).numpy()


def litert(folder: Path, x: np.ndarray, quantizes: bool = False) -> Step:
    import tensorflow as tf

    converted = folder / ("int8.tflite" if quantizes else "model.tflite")
    if not converted.exists():
        converter = tf.lite.TFLiteConverter.from_saved_model(str(folder / "model"))
        if quantizes:
            converter.optimizations = [tf.lite.Optimize.DEFAULT]
            converter.representative_dataset = lambda: [[x]]
        converted.write_bytes(converter.convert())
    interpreter = tf.lite.Interpreter(str(converted), num_threads=len(os.sched_getaffinity(0)))
    fed, fetched = interpreter.get_input_details()[0]["index"], interpreter.get_output_details()[0]["index"]
    interpreter.resize_tensor_input(fed, x.shape)
    interpreter.allocate_tensors()

    def step() -> np.ndarray:
        interpreter.set_tensor(fed, x)
        interpreter.invoke()
        return np.asarray(interpreter.get_tensor(fetched))

    return step


class PartialShape(ctypes.Structure):
    _fields_ = (("least_rank", ctypes.c_int64), ("most_rank", ctypes.c_int64), ("dims", ctypes.c_void_p))


class StaticShape(ctypes.Structure):
    _fields_ = (("rank", ctypes.c_int64), ("dims", ctypes.POINTER(ctypes.c_int64)))


def openvino(folder: Path, x: np.ndarray, precision: bytes = b"f32") -> Step:
    if not OPENVINO.exists():
        parts = ["libopenvino-tensorflow-frontend", "libopenvino-intel-cpu-plugin"]
        command = ["micromamba", "create", "-yq", "-p", str(OPENVINO), "-c", "conda-forge", *parts]
        subprocess.run(command, check=True, stdout=sys.stderr)
    library = ctypes.CDLL(str(min(OPENVINO.glob("lib/libopenvino_c.so*"))))

    def call(function: str, *arguments: object) -> None:
        if getattr(library, function)(*arguments):
            raise RuntimeError(f"{function} failed")

    def make(function: str, *before: object, after: tuple[bytes, ...] = ()) -> ctypes.c_void_p:
        handle = ctypes.c_void_p()
        call(function, *before, ctypes.byref(handle), *after)
        return handle

    def view(port: str, dtype: np.dtype) -> np.ndarray:
        tensor, shape = make(f"ov_infer_request_get_{port}_tensor", request), StaticShape()
        call("ov_tensor_get_shape", tensor, ctypes.byref(shape))
        data = ctypes.cast(make("ov_tensor_data", tensor), ctypes.POINTER(np.ctypeslib.as_ctypes_type(dtype)))
        return np.ctypeslib.as_array(data, shape.dims[: shape.rank])

    core = make("ov_core_create")
    network = make("ov_core_read_model", core, str(folder / "model").encode(), None)
    bounds = np.repeat(np.array(x.shape, "int64"), 2)
    call("ov_model_reshape_single_input", network, PartialShape(x.ndim, x.ndim, bounds.ctypes.data))
    hint = (b"INFERENCE_PRECISION_HINT", precision)
    compiled = make("ov_core_compile_model", core, network, b"CPU", ctypes.c_size_t(2), after=hint)
    request = make("ov_compiled_model_create_infer_request", compiled)
    view("input", x.dtype)[:] = x
    call("ov_infer_request_infer", request)
    y = view("output", np.dtype("float32"))

    def step() -> np.ndarray:
        call("ov_infer_request_infer", request)
        return y

    return step


def runnel_python(folder: Path, x: np.ndarray) -> Step:
    os.environ.setdefault("RUNNEL_LIBRARY", str(BUILD / "librunnel.so"))
    sys.path.append(str(Path(__file__).parents[1] / "python"))
    model = importlib.import_module("runnel").Model(folder / "model")
    return lambda: model.run({"x": x})["y"]


class Port(ctypes.Structure):
    _fields_ = (("operation", ctypes.c_void_p), ("index", ctypes.c_int))


def runnel_c(folder: Path, x: np.ndarray) -> Step:
    """TF_SessionRun, on the nodes to which tf.saved_model.save gives a signature's input and output."""
    library = ctypes.CDLL(str(BUILD / "tf-compat/libtensorflow.so"))

    def call(function: str, *arguments: object) -> ctypes.c_void_p:
        getattr(library, function).restype = ctypes.c_void_p
        return ctypes.c_void_p(getattr(library, function)(*arguments))

    status, graph, tags = call("TF_NewStatus"), call("TF_NewGraph"), (ctypes.c_char_p * 1)(b"serve")
    model = call("TF_NewSessionOptions"), None, bytes(folder / "model"), tags, 1
    session = call("TF_LoadSessionFromSavedModel", *model, graph, None, status)
    names = b"serving_default_x", b"StatefulPartitionedCall"
    feed, fetch = (ctypes.byref(Port(call("TF_GraphOperationByName", graph, name), 0)) for name in names)
    sizes, data = (ctypes.c_int64 * x.ndim)(*x.shape), ctypes.c_void_p(x.ctypes.data)
    dtype = {"float32": 1, "int32": 3}[x.dtype.name]
    fed, y = (
        call("TF_NewTensor", dtype, sizes, x.ndim, data, ctypes.c_size_t(x.nbytes), None, None),
        ctypes.c_void_p(),
    )
    arguments = session, None, feed, ctypes.byref(fed), 1, fetch, ctypes.byref(y), 1, None, 0, None, status
    library.TF_SessionRun(*arguments)
    shape = [library.TF_Dim(y, axis) for axis in range(library.TF_NumDims(y))]
    answer = np.ctypeslib.as_array(
        ctypes.cast(call("TF_TensorData", y), ctypes.POINTER(ctypes.c_float)), shape
    ).copy()

    def step() -> np.ndarray:
        library.TF_DeleteTensor(y)
        library.TF_SessionRun(*arguments)
        return np.asarray(answer)

    return step


ENGINES: dict[str, Callable[[Path, np.ndarray], Step]] = {
    "stock": stock,
    "xla": xla,
    "litert": litert,
    "openvino": openvino,
    "openvino_bf16": lambda folder, x: openvino(folder, x, b"bf16"),
    "litert_int8": lambda folder, x: litert(folder, x, quantizes=True),
    "runnel_python": runnel_python,
    "runnel_c": runnel_c,
}


def median_ms(step: Callable[[], object], seconds: float) -> float:
    for _ in range(3):
        step()
    marks = [time.perf_counter()]
    while marks[-1] - marks[0] < seconds:
        step()
        marks.append(time.perf_counter())
    return float(np.median(np.diff(marks))) * 1e3


def main() -> None:
    engine, folder, x, seconds = sys.argv[1:]
    step = ENGINES[engine](Path(folder), np.load(x))
    np.save(Path(folder, "peer.npy"), step())
    print(median_ms(step, float(seconds)))


if __name__ == "__main__":
    main()
