"""The wide benchmark's models: one of each family that people ship, with seeded weights and an open batch."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from keras import applications, layers, ops

from workloads import floats, ids, save_model, settle_batch_norms

VOCABULARY = 8000


@dataclass
class Network:
    build: Callable[[], keras.Model]
    # Draws a batch of the given size.
    example: Callable[[int], np.ndarray]
    large_batch: int

    def write(self, folder: Path) -> None:
        """FOLDER/model, a SavedModel from x to y, and FOLDER/xN.npy for each batch size."""
        keras.utils.set_random_seed(0)
        network, x = self.build(), self.example(4)
        settle_batch_norms(network, x)
        save_model(folder, network, tf.TensorSpec((None, *x.shape[1:]), x.dtype, name="x"))
        for batch in (1, self.large_batch):
            np.save(folder / f"x{batch}.npy", self.example(batch))


def signals(*shape: int) -> Callable[[int], np.ndarray]:
    return lambda batch: floats(batch, *shape)()


def tokens(length: int) -> Callable[[int], np.ndarray]:
    return lambda batch: ids(VOCABULARY, batch, length)()


def padded_tokens(batch: int) -> np.ndarray:
    lengths = np.random.randint(64, 193, (batch, 1))
    return np.where(np.arange(192) < lengths, np.maximum(tokens(192)(batch), 1), 0).astype(np.int32)


def classifier(application: Callable[..., keras.Model], side: int = 224, **options: bool) -> Network:
    def build() -> keras.Model:
        return application(weights=None, classifier_activation=None, **options)

    return Network(build, signals(side, side, 3), 8)


def transformer_block(x: keras.KerasTensor, heads: int, **attention: object) -> keras.KerasTensor:
    width = x.shape[-1]
    normed = layers.LayerNormalization()(x)
    x += layers.MultiHeadAttention(heads, width // heads)(normed, normed, **attention)
    return x + layers.Dense(width)(layers.Dense(4 * width, "gelu")(layers.LayerNormalization()(x)))


def vision_transformer() -> keras.Model:
    image = keras.Input((224, 224, 3))
    x = layers.Reshape((196, 192))(layers.Conv2D(192, 16, 16)(image)) + floats(196, 192)()
    for _ in range(12):
        x = transformer_block(x, 3)
    return keras.Model(image, layers.Dense(1000)(ops.mean(layers.LayerNormalization()(x), 1)))


def masked_encoder() -> keras.Model:
    words = keras.Input((192,), dtype="int32")
    mask = ops.expand_dims(ops.not_equal(words, 0), 1)
    x = layers.Embedding(VOCABULARY, 384)(words)
    for _ in range(6):
        x = transformer_block(x, 12, attention_mask=mask)
    return keras.Model(words, layers.Dense(384, "tanh")(x[:, 0]))


def causal_decoder() -> keras.Model:
    words = keras.Input((512,), dtype="int32")
    x = layers.Embedding(VOCABULARY, 256)(words)
    for _ in range(4):
        x = transformer_block(x, 4, use_causal_mask=True)
    return keras.Model(words, layers.Dense(VOCABULARY)(x[:, -1]))


class Generator(keras.Model):
    """Feeds tokens one at a time through a decoder with a key-value cache, and gives the last logits."""

    WIDTH, HEADS, BLOCKS = 384, 6, 4

    def __init__(self) -> None:
        super().__init__()
        self.embed = layers.Embedding(VOCABULARY, self.WIDTH)
        self.norms = [layers.LayerNormalization() for _ in range(2 * self.BLOCKS)]
        sizes = [(3, None), (1, None), (4, "gelu"), (1, None)] * self.BLOCKS
        self.dense = [layers.Dense(factor * self.WIDTH, activation) for factor, activation in sizes]
        self.logits = layers.Dense(VOCABULARY)

    def step(self, token: tf.Tensor, cache: list[tf.Tensor]) -> tuple[tf.Tensor, list[tf.Tensor]]:
        x, grown = self.embed(token), []
        for block in range(self.BLOCKS):
            project, merge, expand, shrink = self.dense[4 * block : 4 * block + 4]
            parts = tf.split(project(self.norms[2 * block](x)), 3, 1)
            query, key, value = (tf.reshape(p, (-1, self.HEADS, 1, self.WIDTH // self.HEADS)) for p in parts)
            grown += [tf.concat([cache[2 * block], key], 2), tf.concat([cache[2 * block + 1], value], 2)]
            weights = tf.nn.softmax(tf.matmul(query, grown[-2], transpose_b=True) / 8)
            x += merge(tf.reshape(weights @ grown[-1], (-1, self.WIDTH)))
            x += shrink(expand(self.norms[2 * block + 1](x)))
        return self.logits(x), grown

    def call(self, words: tf.Tensor) -> tf.Tensor:
        shape = (self.HEADS, 0, self.WIDTH // self.HEADS)
        logits, cache = self.step(words[:, 0], [tf.zeros((tf.shape(words)[0], *shape))] * 2 * self.BLOCKS)
        growing = tf.TensorShape((None, self.HEADS, None, shape[2]))
        return tf.while_loop(
            lambda turn, *_: turn < words.shape[1],
            lambda turn, _, cache: (turn + 1, *self.step(words[:, turn], cache)),
            (1, logits, cache),
            (tf.TensorShape(()), tf.TensorShape((None, VOCABULARY)), [growing] * len(cache)),
        )[1]


def unet() -> keras.Model:
    def convolve(x: keras.KerasTensor, channels: int) -> keras.KerasTensor:
        for _ in range(2):
            x = layers.ReLU()(layers.BatchNormalization()(layers.Conv2D(channels, 3, padding="same")(x)))
        return x

    x = image = keras.Input((128, 128, 3))
    skips = []
    for channels in (32, 64, 128):
        skips.append(convolve(x, channels))
        x = layers.MaxPooling2D()(skips[-1])
    x = convolve(x, 256)
    for skip in reversed(skips):
        larger = layers.Conv2DTranspose(skip.shape[-1], 2, 2)(x)
        x = convolve(layers.concatenate([larger, skip]), skip.shape[-1])
    return keras.Model(image, layers.Conv2D(2, 1)(x))


def wavenet() -> keras.Model:
    sound = keras.Input((4000, 1))
    x, skips = layers.Conv1D(64, 2, padding="causal")(sound), []
    for dilation in (1, 2, 4, 8, 16, 32, 64, 128):
        signal, gate = (
            layers.Conv1D(64, 2, padding="causal", dilation_rate=dilation, activation=activation)(x)
            for activation in ("tanh", "sigmoid")
        )
        skips.append(layers.Conv1D(64, 1)(signal * gate))
        x += skips[-1]
    return keras.Model(sound, layers.Conv1D(32, 1)(ops.relu(layers.add(skips))))


def speech_encoder() -> keras.Model:
    x = frames = keras.Input((400, 64))
    x = layers.Conv1D(256, 11, 2, "same", activation="relu")(x)
    for size in (9, 13, 17, 21, 25):
        y = layers.BatchNormalization()(layers.SeparableConv1D(256, size, padding="same")(x))
        x = ops.relu(x + y)
    return keras.Model(frames, layers.Dense(32)(x))


def tagger() -> keras.Model:
    recurrent = [layers.Bidirectional(layers.LSTM(128, return_sequences=True)) for _ in range(2)]
    words = keras.Input((64,), dtype="int32")
    return keras.Sequential([words, layers.Embedding(VOCABULARY, 128), *recurrent, layers.Dense(16)])


def gru() -> keras.Model:
    recurrent = [layers.GRU(256, return_sequences=True), layers.GRU(256)]
    return keras.Sequential([keras.Input((80, 80)), *recurrent, layers.Dense(35)])


def embeddings(categories: keras.KerasTensor) -> list[keras.KerasTensor]:
    return [layers.Embedding(VOCABULARY, 32)(categories[:, n]) for n in range(categories.shape[1])]


def tower(x: keras.KerasTensor) -> keras.KerasTensor:
    return layers.Dense(1)(layers.Dense(256, "relu")(layers.Dense(512, "relu")(x)))


def dot_ranker() -> keras.Model:
    categories = keras.Input((20,), dtype="int32")
    x = ops.stack(embeddings(categories), 1)
    pairs = ops.matmul(x, ops.transpose(x, (0, 2, 1)))
    return keras.Model(categories, tower(layers.concatenate([layers.Flatten()(pairs), x[:, 0]])))


def cross_ranker() -> keras.Model:
    categories = keras.Input((12,), dtype="int32")
    x = first = layers.concatenate(embeddings(categories))
    for _ in range(3):
        x += first * layers.Dense(first.shape[1])(x)
    return keras.Model(categories, tower(x))


NETWORKS = {
    "mobilenet_v3_small": classifier(applications.MobileNetV3Small, include_preprocessing=False),
    "mobilenet_v3_large": classifier(applications.MobileNetV3Large, include_preprocessing=False),
    "efficientnet_b0": classifier(applications.EfficientNetB0),
    "densenet121": classifier(applications.DenseNet121),
    "inception_v3": classifier(applications.InceptionV3, 299),
    "resnet50_v2": classifier(applications.ResNet50V2),
    "vision_transformer": Network(vision_transformer, signals(224, 224, 3), 8),
    "masked_encoder": Network(masked_encoder, padded_tokens, 8),
    "causal_decoder": Network(causal_decoder, tokens(512), 4),
    "generation": Network(Generator, tokens(32), 16),
    "unet": Network(unet, signals(128, 128, 3), 8),
    "wavenet": Network(wavenet, signals(4000, 1), 8),
    "speech_encoder": Network(speech_encoder, signals(400, 64), 16),
    "tagger": Network(tagger, tokens(64), 32),
    "gru": Network(gru, signals(80, 80), 32),
    "dot_ranker": Network(dot_ranker, tokens(20), 512),
    "cross_ranker": Network(cross_ranker, tokens(12), 512),
}
