"""What bfloat16 and int8 cost a trained classifier, and models that were exported narrow."""

import json
import os
import subprocess

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

CLASSES = 10


def runnel(folder, *words, command="run"):
    arguments = [folder / "model", f"--input=x={folder}/x.npy", f"--output=y={folder}/y.npy", *words]
    result = subprocess.run([os.environ["RUNNEL"], command, *arguments], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    if "has no instructions" in result.stderr:
        pytest.skip(result.stderr)
    return np.load(folder / "y.npy"), result


def export(folder, network, x):
    module = tf.Module()
    module.weights = [variable.value for variable in network.variables]
    spec = tf.TensorSpec((None, *x.shape[1:]), x.dtype, "x")
    serve = tf.function(lambda x: {"y": tf.cast(network(x), tf.float32)}, input_signature=[spec])
    tf.saved_model.save(module, str(folder / "model"), signatures=serve)
    np.save(folder / "x.npy", x)
    return serve(x)["y"].numpy()


def noisy_patterns(count, seed):
    """Each class is a texture, shifted and under so much noise that some images are taken for another."""
    textures = np.random.default_rng(0).normal(size=(CLASSES, 4, 4, 3))
    rng = np.random.default_rng(seed)
    labels = rng.integers(CLASSES, size=count)
    images = [
        np.roll(np.tile(textures[label], (4, 4, 1)), rng.integers(4, size=2), (0, 1)) for label in labels
    ]
    return (np.stack(images) + rng.normal(0, 3.5, (count, 16, 16, 3))).astype(np.float32), labels


@pytest.fixture(scope="module")
def classifier(tmp_path_factory):
    def normed(layer, x):
        return layers.ReLU(6)(layers.BatchNormalization(momentum=0.9)(layer(x)))

    keras.utils.set_random_seed(0)
    image = keras.Input((16, 16, 3))
    x = normed(layers.Conv2D(32, 3, padding="same"), normed(layers.Conv2D(32, 5, 2, "same"), image))
    x += layers.Conv2D(32, 1)(
        normed(layers.DepthwiseConv2D(3, padding="same"), normed(layers.Conv2D(96, 1), x))
    )
    x = layers.Dense(64, "relu")(layers.GlobalAveragePooling2D()(x))
    network = keras.Model(image, layers.Dense(CLASSES)(x))
    network.compile(
        keras.optimizers.Adam(0.005), keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    )
    network.fit(*noisy_patterns(6000, 1), batch_size=64, epochs=2, verbose=0)
    folder = tmp_path_factory.mktemp("classifier")
    images, labels = noisy_patterns(2000, 2)
    np.save(folder / "samples.npy", noisy_patterns(2000, 3)[0])
    return folder, labels, export(folder, network, images)


@pytest.mark.parametrize(("precision", "points"), [("float32", 0.05), ("bfloat16", 0.3), ("int8", 1)])
def test_a_trained_classifier_keeps_its_accuracy(classifier, precision, points):
    folder, labels, expected = classifier
    actual, result = runnel(folder, f"--precision={precision}", f"--calibrate=x={folder}/samples.npy")
    before, after = (100 * np.mean(logits.argmax(1) == labels) for logits in (expected, actual))
    print(f"{precision}: {before:.2f}% to {after:.2f}%")
    assert 50 < before < 99
    assert after >= before - points
    if precision != "float32":
        assert f"Products in {precision}: 6\n" in result.stderr
        assert "of rows have the same top element" in result.stderr
        assert 1e-4 < np.abs(actual - expected).max() / np.abs(expected).max() < 0.1


def test_the_configuration_asks_for_bfloat16_as_the_flag_does(classifier):
    folder = classifier[0]
    config = folder / "config.pbtxt"
    config.write_text("graph_options { rewrite_options { auto_mixed_precision_onednn_bfloat16: ON } }")
    np.testing.assert_array_equal(
        runnel(folder, f"--config={config}")[0], runnel(folder, "--precision=bfloat16")[0]
    )
    overruled = runnel(folder, f"--config={config}", "--precision=float32")[0]
    np.testing.assert_array_equal(overruled, runnel(folder)[0])


@pytest.mark.parametrize(
    ("policy", "tolerance"),
    [("float32", 1e-5), ("int8", 0.02), ("mixed_bfloat16", 0.04), ("mixed_float16", 0.005)],
)
def test_a_narrow_transformer_gives_stocks_answers_on_fused_kernels(tmp_path, policy, tolerance):
    keras.utils.set_random_seed(0)
    dtype = "float32" if policy == "int8" else policy
    frames = keras.Input((20, 64))
    x = layers.MultiHeadAttention(4, 16, dtype=dtype)(frames, frames, use_causal_mask=True)
    x = layers.Dense(128, "gelu", dtype=dtype)(layers.LayerNormalization(dtype=dtype)(x))
    network = keras.Model(frames, layers.Dense(8, dtype=dtype)(x))
    if policy == "int8":
        network.quantize("int8")
    expected = export(tmp_path, network, np.random.default_rng(0).normal(size=(3, 20, 64)).astype(np.float32))
    actual, result = runnel(tmp_path, "--json", "--profile", "--seconds=0", command="bench")
    np.testing.assert_allclose(actual, expected, atol=tolerance * np.abs(expected).max())
    ops = {op["name"] for op in json.loads(result.stdout)["ops"]}
    assert "_RunnelAttention" in ops
    assert "MatMul" not in ops
