"""Times typical layers alone, and shows how near each comes to what the machine can do."""

import argparse
import json
import math
import subprocess
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import tensorflow.compat.v1 as tf

from compare import RUNNEL, bench_runnel

# Numbers in a word of four bytes. One instruction multiplies a vector of words.
PRECISIONS = {"float32": 1, "bfloat16": 2, "int8": 4}
# More than this is taken to come from memory, and less from the last cache.
CACHE_BYTES = 24e6


@dataclass
class Kernel:
    shape: tuple[int, ...]
    build: Callable[[tf.Tensor], tf.Tensor]
    # Those of products with weights, which a precision narrows, and the others.
    multiply_adds: float = 0
    float_multiply_adds: float = 0
    weights: int = 0


def constant(*shape: int) -> tf.Tensor:
    return tf.constant(np.random.normal(0, math.prod(shape[:-1]) ** -0.5, shape).astype(np.float32))


def convolution(side: int, size: int, inputs: int, outputs: int, stride: int = 1) -> Kernel:
    def build(x: tf.Tensor) -> tf.Tensor:
        return tf.nn.relu(
            tf.nn.conv2d(x, constant(size, size, inputs, outputs), stride, "SAME") + constant(outputs)
        )

    weights = size * size * inputs * outputs
    return Kernel((1, side, side, inputs), build, (side // stride) ** 2 * weights, weights=weights)


def dense(rows: int, inputs: int, outputs: int) -> Kernel:
    def build(x: tf.Tensor) -> tf.Tensor:
        return x @ constant(inputs, outputs) + constant(outputs)

    return Kernel((rows, inputs), build, rows * inputs * outputs, weights=inputs * outputs)


def depthwise(x: tf.Tensor, size: int) -> tf.Tensor:
    return tf.nn.relu6(tf.nn.depthwise_conv2d(x, constant(size, size, x.shape[3], 1), [1] * 4, "SAME"))


def bottleneck(side: int, narrow: int) -> Kernel:
    def build(x: tf.Tensor) -> tf.Tensor:
        wide = tf.nn.relu6(tf.nn.conv2d(x, constant(1, 1, narrow, 6 * narrow), 1, "SAME"))
        return x + tf.nn.conv2d(depthwise(wide, 3), constant(1, 1, 6 * narrow, narrow), 1, "SAME")

    weights = 12 * narrow**2
    return Kernel((1, side, side, narrow), build, side**2 * weights, side**2 * 54 * narrow, weights)


def attention(x: tf.Tensor) -> tf.Tensor:
    return tf.nn.softmax(tf.matmul(x, x, transpose_b=True) / 8) @ x


def layer_norm(x: tf.Tensor) -> tf.Tensor:
    mean, variance = tf.nn.moments(x, [-1], keep_dims=True)
    return tf.nn.batch_normalization(x, mean, variance, constant(x.shape[-1]), constant(x.shape[-1]), 1e-3)


KERNELS = {
    "dense 512 x 768 x 3072": dense(512, 768, 3072),
    "dense 64 x 256 x 256": dense(64, 256, 256),
    "dense 1 x 8192 x 16384": dense(1, 8192, 16384),
    "7x7 stem on 224": convolution(224, 7, 3, 64, 2),
    "1x1 on 56, 64 to 256": convolution(56, 1, 64, 256),
    "1x1 on 7, 2048 to 512": convolution(7, 1, 2048, 512),
    "3x3 on 56, 64 to 64": convolution(56, 3, 64, 64),
    "3x3 on 28, 128 to 32": convolution(28, 3, 128, 32),
    "3x3 on 14, 256 to 256": convolution(14, 3, 256, 256),
    "3x3 on 7, 512 to 512": convolution(7, 3, 512, 512),
    "depthwise 5x5 on 28, 240": Kernel((1, 28, 28, 240), lambda x: depthwise(x, 5), 0, 28**2 * 25 * 240),
    "bottleneck on 56, 24": bottleneck(56, 24),
    "bottleneck on 14, 96": bottleneck(14, 96),
    "attention 12 x 384 x 64": Kernel((1, 12, 384, 64), attention, 0, 12 * 384**2 * 128),
    "layer norm 512 x 768": Kernel((512, 768), layer_norm),
    "max pool on 112, 64": Kernel((1, 112, 112, 64), lambda x: tf.nn.max_pool(x, 3, 2, "SAME")),
}


def write(kernel: Kernel, folder: Path) -> int:
    """Returns the bytes of its input and output."""
    np.random.seed(0)
    with tf.Graph().as_default(), tf.Session() as session:
        x = tf.placeholder(tf.float32, kernel.shape)
        y = kernel.build(x)
        tf.saved_model.simple_save(session, str(folder / "model"), {"x": x}, {"y": y})
    np.save(folder / "x.npy", np.random.uniform(-1, 1, kernel.shape).astype(np.float32))
    return 4 * (math.prod(kernel.shape) + math.prod(y.shape.as_list()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=0.3, help="for each kernel in each precision")
    options = parser.parse_args()
    tf.logging.set_verbosity(tf.logging.ERROR)
    limits = json.loads(subprocess.check_output([RUNNEL.with_name("machine_limits")]))
    with tempfile.TemporaryDirectory() as scratch:
        print(f"In a nanosecond: {limits}\n")
        headings = " | ".join(f"{name}: µs, of the limit" for name in PRECISIONS)
        print(f"| Kernel | {headings} |\n|---|--:|--:|--:|")
        for index, (name, kernel) in enumerate(KERNELS.items()):
            folder = Path(scratch, str(index))
            activations, cells = write(kernel, folder), []
            for precision, per_word in list(PRECISIONS.items())[: 3 if kernel.weights else 1]:
                ns = 1e6 * bench_runnel(folder, options.seconds, f"--precision={precision}")["median_ms"]
                arithmetic = (kernel.multiply_adds / per_word + kernel.float_multiply_adds) / limits[
                    "multiply_adds"
                ]
                moved = activations + 4 * kernel.weights / per_word
                memory = moved / limits["memory_bytes" if moved > CACHE_BYTES else "cache_bytes"]
                bound = "arithmetic" if arithmetic > memory else "bandwidth"
                cells.append(f"{ns / 1e3:.0f}, {max(arithmetic, memory) / ns:.0%} of {bound}")
            print(f"| {name} | {' | '.join([*cells, '', ''][:3])} |", flush=True)


if __name__ == "__main__":
    main()
