"""Writes training.meta beside this file: the graph that `make demo` trains on a cluster.

The variables lie on the parameter server. Each of two workers draws its own batch of digits and computes its
gradients, and one step applies their sum.
"""

from pathlib import Path

import numpy as np
import tensorflow.compat.v1 as tf

from train import GLYPHS, SIZE, STROKES

WORKERS = 2
BATCH = 16
LAYERS = {"first": (3, 3, 1, 8), "second": (3, 3, 8, 16), "last": (400, 10)}


def draw_batch() -> tuple[tf.Tensor, tf.Tensor]:
    """As train.draw, in the graph. A digit with fewer than seven strokes repeats some."""
    strokes = np.array([[STROKES[name] for name in (glyph * 4)[:7]] for glyph in GLYPHS], "f") - 0.5
    digits = tf.random.uniform([BATCH], 0, 10, tf.int32)

    def between(low: float, high: float) -> tf.Tensor:
        return tf.random.uniform([BATCH, 1, 1], low, high)

    ends = tf.gather(strokes, digits)
    y = ends[..., 1::2] * between(8, 12) + tf.random.normal([BATCH, 7, 2], 0, 0.4)
    x = ends[..., ::2] * between(4, 7) + tf.random.normal([BATCH, 7, 2], 0, 0.4) + between(-0.25, 0.25) * y
    along = np.linspace([1, 0], [0, 1], 12, dtype=np.float32).T

    def squared_offsets(axis: tf.Tensor) -> tf.Tensor:
        points = tf.reshape(axis @ along, [BATCH, 1, -1]) + between(-1.5, 1.5) + SIZE / 2
        return tf.square(points - np.arange(SIZE, dtype=np.float32)[:, None])

    nearest = tf.reduce_min(squared_offsets(y)[:, :, None] + squared_offsets(x)[:, None], -1)
    ink = tf.exp(-nearest / tf.square(between(0.6, 1.1)))
    return (ink + tf.random.normal([BATCH, SIZE, SIZE], 0, 0.25))[..., None], digits


def logits_of(images: tf.Tensor, weights: dict[str, tf.Variable]) -> tf.Tensor:
    x = tf.nn.max_pool2d(tf.nn.relu(tf.nn.conv2d(images, weights["first"], 1, "VALID")), 2, 2, "VALID")
    x = tf.nn.relu(tf.nn.conv2d(x, weights["second"], 1, "VALID"))
    return tf.reshape(x, [-1, LAYERS["last"][0]]) @ weights["last"]


def main() -> None:
    tf.disable_eager_execution()
    tf.set_random_seed(0)
    with tf.device("/job:ps/task:0"):
        weights = {name: tf.get_variable(name, shape) for name, shape in LAYERS.items()}
    losses = []
    for worker in range(WORKERS):
        with tf.device(f"/job:worker/task:{worker}"), tf.name_scope(f"worker{worker}"):
            images, digits = draw_batch()
            losses.append(tf.losses.sparse_softmax_cross_entropy(digits, logits_of(images, weights)))
    loss = tf.multiply(tf.add_n(losses), 1 / WORKERS, "loss")
    tf.train.AdamOptimizer(0.01).minimize(loss, colocate_gradients_with_ops=True, name="train")
    tf.global_variables_initializer()
    tf.argmax(
        logits_of(tf.placeholder(tf.float32, [None, SIZE, SIZE, 1], "images"), weights), 1, name="digit"
    )
    saver = tf.train.Saver(weights)
    path = Path(__file__).with_name("training.meta")
    meta = tf.train.export_meta_graph(
        saver_def=saver.saver_def, collection_list=[""], strip_default_attrs=True
    )
    meta.meta_info_def.ClearField("stripped_op_list")
    for node in meta.graph_def.node:
        node.attr.pop("_output_shapes", None)
    path.write_bytes(meta.SerializeToString(deterministic=True))


if __name__ == "__main__":
    main()
