"""Graphs that a stock client places on /device:GPU:0. The kernels' CPU twins stand in for a card, unless
RUNNEL_CUDA_LIBRARY names the real engine."""

import os

import numpy as np
import pytest
import tensorflow.compat.v1 as tf
from cluster import RUNNEL, Cluster

GPU = "/job:worker/task:0/device:GPU:0"


@pytest.fixture(scope="module")
def with_gpus(tmp_path_factory):
    engine = os.environ.get("RUNNEL_CUDA_LIBRARY", str(RUNNEL.with_name("librunnel_cuda_twin.so")))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RUNNEL_CUDA_LIBRARY", engine)
        with Cluster(tmp_path_factory.mktemp("gpus")) as running:
            yield running


def train(session_for, compute_on, store_on):
    random = np.random.default_rng(1)
    with tf.Graph().as_default():
        x = tf.placeholder(tf.float32, [None, 6, 6, 2])
        with tf.device(store_on):
            shapes = [(3, 3, 2, 8), (8,), (72, 4)]
            kernel, bias, head = (tf.Variable(random.normal(0, 0.3, shape).astype("f")) for shape in shapes)
        with tf.device(compute_on):
            pooled = tf.nn.max_pool(tf.nn.relu(tf.nn.conv2d(x, kernel, 1, "SAME") + bias), 2, 2, "VALID")
            y = tf.reshape(pooled, [tf.shape(pooled)[0], -1]) @ head
            y = tf.while_loop(lambda n, _: n < 3, lambda n, y: (n + 1, tf.tanh(y * 1.5)), (0, y))[1]
            loss = tf.reduce_mean(tf.square(y - 0.5))
        step = tf.train.MomentumOptimizer(0.05, 0.5).minimize(loss)
        with session_for() as session:
            session.run(tf.global_variables_initializer())
            losses, trace = [], tf.RunMetadata()
            for batch in (3, 3, 5, 5, 3, 5):
                feed = {x: random.normal(size=(batch, 6, 6, 2))}
                session.run(step, feed)
                losses.append(session.run(loss, feed, tf.RunOptions(trace_level="FULL_TRACE"), trace))
    lanes = [lane for lane in trace.step_stats.dev_stats if lane.device.endswith("GPU:0/stream:all")]
    return losses, " ".join(entry.timeline_label for lane in lanes for entry in lane.node_stats)


@pytest.mark.parametrize("store_on", [GPU, "/job:worker/cpu:0", "/job:ps", "/job:chief"])
def test_a_network_trains_as_on_the_cpu(with_gpus, store_on):
    losses, on_gpu = train(with_gpus.through("worker").session, GPU, store_on)
    np.testing.assert_allclose(losses, train(tf.Session, "", "")[0], rtol=1e-4)
    assert all(op in on_gpu for op in ("Conv2D", "MaxPool", "MatMul"))


@pytest.mark.parametrize("master", ["chief", "worker"])
def test_a_gpu_is_listed_and_used_only_when_asked_for(with_gpus, master):
    with tf.Graph().as_default(), with_gpus.through(master).session() as session:
        assert "/job:worker/replica:0/task:0/device:GPU:0" in [device.name for device in session.list_devices()]
        x, trace = tf.placeholder(tf.float32), tf.RunMetadata()
        with tf.device("/job:worker"):
            y = x * 2
        assert session.run(y, {x: [1, 2]}, tf.RunOptions(trace_level="FULL_TRACE"), trace).tolist() == [2, 4]
        assert not any("GPU" in lane.device for lane in trace.step_stats.dev_stats)
