"""What the benchmark runs: two graphs that cost only the executor, and models with seeded weights."""

from collections.abc import Callable
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from keras import layers

# Each writes FOLDER/model, a SavedModel from x to y, and FOLDER/x.npy, and may add FOLDER/config.pbtxt.
Writer = Callable[[Path], None]

UNOPTIMISED = """graph_options {
  optimizer_options { opt_level: L0 }
  rewrite_options { disable_meta_optimizer: true }
}
"""


def scalar_graph(compute: Callable[[tf.Tensor], tf.Tensor]) -> Writer:
    def write(folder: Path) -> None:
        with tf.Graph().as_default(), tf.compat.v1.Session() as session:
            x = tf.compat.v1.placeholder(tf.float32, [])
            tf.compat.v1.saved_model.simple_save(session, str(folder / "model"), {"x": x}, {"y": compute(x)})
        np.save(folder / "x.npy", np.float32(0.9995))
        (folder / "config.pbtxt").write_text(UNOPTIMISED)

    return write


def chain(x: tf.Tensor) -> tf.Tensor:
    y = x
    for _ in range(2500):
        y = (y + 0.25) * x
    return y


def loop(x: tf.Tensor) -> tf.Tensor:
    return tf.while_loop(lambda turn, _: turn < 10_000, lambda turn, y: (turn + 1, x * y + x), (0, x))[1]


def settle_batch_norms(network: keras.Model, batch: np.ndarray) -> None:
    """With their initial statistics, they shrink the activations to nothing."""
    for layer in network.layers:
        if isinstance(layer, layers.BatchNormalization):
            layer.momentum = 0
    network(batch, training=True)


def save_model(folder: Path, network: keras.Model, spec: tf.TensorSpec) -> None:
    module = tf.Module()
    module.weights = [variable.value for variable in network.variables]
    signature = tf.function(lambda x: {"y": network(x)}, input_signature=[spec])
    tf.saved_model.save(module, str(folder / "model"), signatures=signature)


def keras_model(
    build: Callable[[], keras.Model], example: Callable[[], np.ndarray], archives: bool = False
) -> Writer:
    """Keras's own archive holds the weights twice."""

    def write(folder: Path) -> None:
        keras.utils.set_random_seed(0)
        network, x = build(), example()
        settle_batch_norms(network, np.concatenate([x, example(), example()]))
        spec = tf.TensorSpec(x.shape, x.dtype, name="x")
        if archives:
            archive = keras.export.ExportArchive()
            archive.track(network)
            archive.add_endpoint("serve", lambda x: {"y": network(x)}, [spec])
            archive.write_out(str(folder / "model"), verbose=False)
        else:
            save_model(folder, network, spec)
        np.save(folder / "x.npy", x)

    return write


def floats(*shape: int) -> Callable[[], np.ndarray]:
    return lambda: np.random.uniform(-1, 1, shape).astype(np.float32)


def ids(limit: int, *shape: int) -> Callable[[], np.ndarray]:
    return lambda: np.random.randint(limit, size=shape, dtype=np.int32)


def image_classifier(
    application: Callable[..., keras.Model], batch: int = 1, archives: bool = False
) -> Writer:
    return keras_model(
        lambda: application(weights=None, classifier_activation=None), floats(batch, 224, 224, 3), archives
    )


def training_step(network: Callable[[tf.Tensor], tf.Tensor], *shape: int) -> Writer:
    """y is the first weights' gradient. The rate is tiny, so y does not depend on how many steps have run."""

    def write(folder: Path) -> None:
        v1 = tf.compat.v1
        np.random.seed(0)
        with tf.Graph().as_default(), v1.Session() as session:
            x = v1.placeholder(tf.float32, shape)
            labels = np.random.randint(10, size=shape[0])
            loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels, network(x)))
            optimizer = v1.train.MomentumOptimizer(1e-12, 0.9)
            gradients = optimizer.compute_gradients(loss)
            with tf.control_dependencies([optimizer.apply_gradients(gradients)]):
                y = tf.identity(gradients[0][0])
            session.run(v1.global_variables_initializer())
            v1.saved_model.simple_save(session, str(folder / "model"), {"x": x}, {"y": y})
        np.save(folder / "x.npy", floats(*shape)())

    return write


def weights(*shape: int) -> tf.Variable:
    spread = np.sqrt(2 / np.prod(shape[:-1])) if len(shape) > 1 else 0.1
    return tf.Variable(np.random.normal(0, spread, shape).astype(np.float32))


def dense(x: tf.Tensor, width: int) -> tf.Tensor:
    return tf.nn.bias_add(x @ weights(x.shape[1], width), weights(width))


def small_convnet(x: tf.Tensor) -> tf.Tensor:
    for channels in (32, 64):
        for _ in range(2):
            x = tf.nn.conv2d(x, weights(3, 3, x.shape[3], channels), 1, "SAME")
            x = tf.nn.relu(tf.nn.bias_add(x, weights(channels)))
        x = tf.nn.max_pool2d(x, 2, 2, "VALID")
    return dense(tf.nn.relu(dense(tf.reshape(x, [x.shape[0], -1]), 128)), 10)


def deep_perceptron(x: tf.Tensor) -> tf.Tensor:
    for _ in range(24):
        x = dense(x, 256)
        x *= tf.sigmoid(x)
    return dense(x, 10)


def transformer(blocks: int = 4, width: int = 512, heads: int = 8) -> keras.Model:
    tokens = keras.Input((128,), dtype="int32")
    state = layers.Embedding(30_000, width)(tokens)
    for _ in range(blocks):
        attended = layers.MultiHeadAttention(heads, width // heads)(state, state)
        state = layers.LayerNormalization()(state + attended)
        expanded = layers.Dense(4 * width, "gelu")(state)
        state = layers.LayerNormalization()(state + layers.Dense(width)(expanded))
    return keras.Model(tokens, state)


def lstm() -> keras.Model:
    stack = [layers.LSTM(128, return_sequences=True), layers.LSTM(128), layers.Dense(12)]
    return keras.Sequential([keras.Input((100, 40)), *stack])


def recommender(features: int = 26) -> keras.Model:
    categories = keras.Input((features,), dtype="int32")
    embedded = layers.concatenate([layers.Embedding(10_000, 16)(categories[:, n]) for n in range(features)])
    tower = keras.Sequential([*(layers.Dense(width, "relu") for width in (256, 128, 64)), layers.Dense(1)])
    return keras.Model(categories, tower(embedded))


WORKLOADS: dict[str, Writer] = {
    "chain": scalar_graph(chain),
    "loop": scalar_graph(loop),
    "resnet50": image_classifier(keras.applications.ResNet50),
    "mobilenet_v2": image_classifier(keras.applications.MobileNetV2),
    "transformer": keras_model(transformer, ids(30_000, 1, 128)),
    "lstm": keras_model(lstm, floats(1, 100, 40)),
    "recommender": keras_model(recommender, ids(10_000, 16, 26)),
    "resnet50_archive": image_classifier(keras.applications.ResNet50, archives=True),
    "resnet50_batch32": image_classifier(keras.applications.ResNet50, 32),
    "convnet_training": training_step(small_convnet, 64, 32, 32, 3),
    "deep_training": training_step(deep_perceptron, 8192, 256),
}
