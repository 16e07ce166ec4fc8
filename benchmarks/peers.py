"""Other engines on a SavedModel from x to y: `peers.py ENGINE FOLDER X.npy SECONDS` prints the median ms.

It leaves the answer in FOLDER/peer.npy. Each engine gets a static shape, on which it is fastest, and its own process.
"""

import ctypes
import os
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

Step = Callable[[], np.ndarray]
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


def litert(folder: Path, x: np.ndarray) -> Step:
    import tensorflow as tf

    converted = folder / "model.tflite"
    if not converted.exists():
        converted.write_bytes(tf.lite.TFLiteConverter.from_saved_model(str(folder / "model")).convert())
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


ENGINES: dict[str, Callable[[Path, np.ndarray], Step]] = {
    "stock": stock,
    "xla": xla,
    "litert": litert,
    "openvino": openvino,
    "openvino_bf16": lambda folder, x: openvino(folder, x, b"bf16"),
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
