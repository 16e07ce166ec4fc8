"""SavedModels that `tf.saved_model.load` runs, and that their own restore and init ops do not set up."""

import json
import shutil
import subprocess

import keras
import numpy as np
import pytest
import tensorflow as tf
from tensorflow.compat import v1

from cluster import RUNNEL


def run(model, x, *flags):
    command = [RUNNEL, "run", model, "--json", "--input", json.dumps(x), *flags]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    return json.loads(result.stdout) if result.returncode == 0 else result.stderr


def save(path, function, owner=None, dtype="float32", shape=(None,)):
    serve = tf.function(lambda x: function(x), input_signature=[tf.TensorSpec(shape, dtype, "x")])
    tf.saved_model.save(tf.Module() if owner is None else owner, str(path), serve)
    return path


@pytest.fixture
def scaled(tmp_path):
    owner = tf.Module()
    owner.scale = tf.Variable(3.0)
    return save(tmp_path / "model", lambda x: {"y": x * owner.scale}, owner)


def test_a_keras_model_that_was_saved_as_a_module_finds_its_variables(tmp_path):
    model = keras.Sequential([keras.Input([2]), keras.layers.Dense(3), keras.layers.BatchNormalization()])
    path = save(tmp_path, lambda x: {"y": model(x)}, model, shape=[None, 2])
    np.testing.assert_allclose(run(path, [[1, 2]])["y"], model(np.float32([[1, 2]])), 1e-5)


def test_a_module_with_no_tags_saver_or_init_op_is_set_up(tmp_path):
    builder = v1.saved_model.Builder(str(tmp_path / "model"))
    for tags in (["train"], []):
        with tf.Graph().as_default(), v1.Session() as session:
            x = v1.placeholder("int64")
            table = v1.lookup.StaticHashTable(
                v1.lookup.KeyValueTensorInitializer(np.arange(2), ["ash", "elm"]), "?"
            )
            y = table.lookup(x + len(tags))
            signatures = {"default": v1.saved_model.predict_signature_def({"x": x}, {"y": y})}
            if tags:
                builder.add_meta_graph_and_variables(session, tags, signatures)
            else:
                builder.add_meta_graph(tags, signatures)
    builder.save()
    assert run(tmp_path / "model", [1, 7], "--tags", "", "--signature", "default") == {"y": ["elm", "?"]}


def test_ragged_and_sparse_outputs_come_in_parts(tmp_path):
    path = save(tmp_path, lambda x: {"r": tf.ragged.range(x), "s": tf.sparse.from_dense(x)}, dtype="int32")
    assert run(path, [2, 0, 1]) == {
        "r.values": [0, 1, 0],
        "r.row_splits": [0, 2, 2, 3],
        "s.indices": [[0], [2]],
        "s.values": [2, 1],
        "s.dense_shape": [3],
    }


def test_a_folder_of_versions_gives_its_highest(scaled, tmp_path):
    save(tmp_path / "versions/9", lambda x: {"y": x})
    shutil.move(scaled, tmp_path / "versions/10")
    assert run(tmp_path / "versions", [2]) == {"y": [6]}


def test_an_incomplete_download_is_named(scaled):
    (data,) = scaled.glob("variables/*.data*")
    data.write_text(f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 1234\n")
    assert "Git LFS" in run(scaled, [2])
    shutil.rmtree(scaled / "variables")
    assert "variables' is missing" in run(scaled, [2])
