"""Models that stock TensorFlow trained or ran, as tables on the host's executor and on Hexagon."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

from cluster import RUNNEL

needs_hexagon = pytest.mark.skipif(not shutil.which("qemu-hexagon"), reason="it needs qemu-user")


def runnel(*arguments):
    result = subprocess.run([RUNNEL, *map(str, arguments)], capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr
    return result.stdout


def export(model, folder):
    serve = tf.function(
        lambda x: {"y": model(x)}, input_signature=[tf.TensorSpec(model.input_shape, name="x")]
    )
    archive = keras.export.ExportArchive()
    archive.track(model)
    archive.add_endpoint("serve", serve.python_function, serve.input_signature)
    archive.write_out(str(folder / "model"), verbose=False)
    return folder / "model"


def answers(model, x, device, folder):
    np.save(folder / "x.npy", x)
    runnel("run", model, "--device", device, "--input", f"x={folder}/x.npy", "--output", f"y={folder}/y.npy")
    return np.load(folder / "y.npy")


def test_mobilenet_transfers_whole_into_a_tight_arena(tmp_path):
    keras.utils.set_random_seed(1)
    model = keras.applications.MobileNetV2(weights=None, classifier_activation=None)
    x = np.random.default_rng(1).normal(size=(1, 224, 224, 3)).astype("f")
    # Without statistics of its own, an untrained network's signal dies out.
    for layer in model.layers:
        if isinstance(layer, layers.BatchNormalization):
            layer.momentum = 0.0
    model(x, training=True)
    said = runnel(
        "transfer", export(model, tmp_path), "--shape", "x=1,224,224,3", "--save", tmp_path / "m.gti"
    )
    sizes = {name: int(size) for name, size in re.findall(r"^(\w+) +(\d+) bytes", said, re.M)}
    assert sizes["alive"] == 4 * 96 * (112 * 112 + 56 * 56) and sizes["arena"] <= 1.1 * sizes["alive"]
    expected = model(x).numpy()
    actual = answers(tmp_path / "m.gti", x, "cpu", tmp_path)
    np.testing.assert_allclose(actual[0, 0], expected, atol=1e-3 * abs(expected).max())


@needs_hexagon
def test_a_trained_classifier_loses_under_a_point_in_8_bits(tmp_path):
    sys.path.insert(0, str(Path(__file__).parents[2] / "examples/digits"))
    from train import draw

    keras.utils.set_random_seed(2)
    dice = np.random.default_rng(2)
    digits = dice.integers(0, 10, 7200)
    images = np.float32([draw(digit, dice) for digit in digits]).reshape(-1, 16, 16, 1)
    images += dice.normal(0, 0.15, images.shape).astype("f")
    model = keras.Sequential(
        [
            layers.Input((16, 16, 1)),
            layers.Conv2D(16, 3, padding="same", use_bias=False),
            layers.BatchNormalization(momentum=0.9),
            layers.ReLU(),
            layers.MaxPool2D(),
            layers.SeparableConv2D(32, 3, activation="relu6"),
            layers.Flatten(),
            layers.Dense(10, activation="softmax"),
        ]
    )
    model.compile(keras.optimizers.Adam(3e-3), "sparse_categorical_crossentropy")
    model.fit(images[:6000], digits[:6000], epochs=6, verbose=0)
    np.save(tmp_path / "samples.npy", images[6000:6200])
    held_out, truth = images[6200:], digits[6200:]

    flags = ["--shape", "x=200,16,16,1", "--quantize", "--calibrate", f"x={tmp_path}/samples.npy"]
    assert "Error against float" in runnel(
        "transfer", export(model, tmp_path), *flags, "--save", tmp_path / "q.gti"
    )
    batches = [
        answers(tmp_path / "q.gti", batch, "hexagon", tmp_path)[0, 0] for batch in np.split(held_out, 5)
    ]
    quantised = np.mean(np.concatenate(batches).argmax(1) == truth)
    floats = np.mean(model(held_out).numpy().argmax(1) == truth)
    print(f"accuracy: {floats:.1%} in float, {quantised:.1%} in 8 bits")
    assert floats > 0.9 and quantised >= floats - 0.01


@needs_hexagon
def test_a_recurrent_layer_between_offloaded_ones(tmp_path):
    keras.utils.set_random_seed(3)
    model = keras.Sequential(
        [
            layers.Input((9, 4)),
            layers.Conv1D(5, 3, dilation_rate=2, activation="gelu"),
            layers.LSTM(6),
            layers.Dense(2),
        ]
    )
    x = np.random.default_rng(3).normal(size=(2, 9, 4)).astype("f")
    np.testing.assert_allclose(answers(export(model, tmp_path), x, "hexagon", tmp_path), model(x), atol=1e-5)
