"""Writes the networks of gpu.py with stock TensorFlow, small enough to carry to a machine that lacks it.

Each folder has a SavedModel with no checkpoint, a graph that draws the checkpoint from seeds, an input and
stock's answer to it.
"""

import shutil
import sys
from collections.abc import Callable
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
import workloads

MOST_STORED_ELEMENTS = 4096
PREFIX = "model/variables/variables"


def draw(shape: tuple[int, ...], seed: int, limit: float) -> tf.Tensor:
    return tf.random.stateless_uniform(shape, [seed, 1], -limit, limit)


def write_weights_graph(folder: Path, recipes: dict[bytes, tuple[int, float]]) -> None:
    checkpoint = tf.train.load_checkpoint(str(folder / PREFIX))
    names = [name for name in checkpoint.get_variable_to_shape_map() if name.endswith("VARIABLE_VALUE")]
    with tf.Graph().as_default() as graph:
        tensors = []
        for value in map(checkpoint.get_tensor, names):
            recipe = recipes.get(value.tobytes()[:64])
            tensors.append(draw(value.shape, *recipe) if recipe else tf.constant(value))
        save = tf.raw_ops.SaveV2(
            prefix=PREFIX, tensor_names=names, shape_and_slices=[""] * len(names), tensors=tensors
        )
        with tf.control_dependencies([save]):
            tf.constant(True, name="saved")
    (folder / "weights.pb").write_bytes(graph.as_graph_def().SerializeToString())
    shutil.rmtree((folder / PREFIX).parent)


def write(folder: Path, network: keras.Model, example: Callable[[], np.ndarray]) -> None:
    recipes = {}
    for seed, variable in enumerate(network.variables):
        if variable.numpy().size > MOST_STORED_ELEMENTS:
            limit = float(np.std(variable.numpy()) * np.sqrt(3))
            variable.assign(draw(variable.shape, seed, limit))
            recipes[variable.numpy().tobytes()[:64]] = (seed, limit)
    workloads.settle_batch_norms(network, np.concatenate([example() for _ in range(4)]))
    x = example()
    workloads.save_model(folder, network, tf.TensorSpec((None, *x.shape[1:]), x.dtype, name="x"))
    write_weights_graph(folder, recipes)
    np.save(folder / "x.npy", x)
    np.save(folder / "y.npy", network(x).numpy())


def main() -> None:
    images = workloads.floats(1, 224, 224, 3)
    headless = {"weights": None, "classifier_activation": None}
    networks = {
        "resnet50": (lambda: keras.applications.ResNet50(**headless), images),
        "mobilenet_v2": (lambda: keras.applications.MobileNetV2(**headless), images),
        "transformer": (workloads.transformer, workloads.ids(30_000, 1, 128)),
        "lstm": (workloads.lstm, workloads.floats(1, 100, 40)),
        "recommender": (workloads.recommender, workloads.ids(10_000, 16, 26)),
    }
    for name, (build, example) in networks.items():
        keras.utils.set_random_seed(0)
        write(Path(sys.argv[1]) / name, build(), example)


if __name__ == "__main__":
    main()
