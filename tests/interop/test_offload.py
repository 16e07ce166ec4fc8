"""One model on Hexagon through each front door, against stock TensorFlow's answers."""

import re
import shutil
import subprocess

import numpy as np
import pytest
import tensorflow.compat.v1 as tf
from google.protobuf import text_format

from cluster import RUNNEL, Cluster
from program_sessions import LocalSession, start_session_host

pytestmark = pytest.mark.skipif(not shutil.which("qemu-hexagon"), reason="it needs qemu-user")
CONFIG = 'device_count { key: "HEXAGON" value: 1 } log_device_placement: true'


class Network:
    """A convolution and a dense layer with variables, and between them a Sin, which Hexagon lacks."""

    def __init__(self):
        dice = np.random.default_rng(0)
        self.graph = tf.Graph()
        with self.graph.as_default():
            kernel, weights = (tf.Variable(dice.normal(size=s).astype("f")) for s in [(3, 3, 3, 4), (64, 5)])
            self.x = tf.placeholder(tf.float32, [None, 6, 6, 3], "x")
            features = tf.sin(tf.nn.relu(tf.nn.conv2d(self.x, kernel, 1, "VALID")))
            self.y = tf.tanh(tf.reshape(features, [-1, 64]) @ weights / 8, "y")
            self.init = tf.global_variables_initializer()
        self.batches = [dice.normal(size=(rows, 6, 6, 3)).astype("f") for rows in (2, 1)]

    def answers(self, session):
        session.run(self.init)
        return [session.run(self.y, {self.x: batch}) for batch in self.batches]


def command_line(network, folder):
    with tf.Session(graph=network.graph) as session:
        session.run(network.init)
        tf.saved_model.simple_save(session, str(folder / "model"), {"x": network.x}, {"y": network.y})
    (folder / "config.pbtxt").write_text(CONFIG)
    command = [RUNNEL, "run", "model", "--config=config.pbtxt", "--input=x=x.npy", "--output=y=y.npy"]
    answers = []
    for batch in network.batches:
        np.save(folder / "x.npy", batch)
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=60, check=True)
        answers.append(np.load(folder / "y.npy"))
    return answers, done.stderr


def c_api_session(network, folder):
    config = text_format.Parse(CONFIG, tf.ConfigProto()).SerializeToString()
    with (folder / "log").open("w") as log, start_session_host(stderr=log) as host:
        session = LocalSession(host, network.graph, config)
        assert session.run([], [network.init], {}) == []
        answers = [session.run([network.y], [], {network.x: batch})[0] for batch in network.batches]
        session.close()
    return answers, (folder / "log").read_text()


def served_graph(network, folder):
    with Cluster(folder, config=CONFIG, worker=1) as cluster, cluster.session(network.graph) as session:
        return network.answers(session), cluster.log("worker")


@pytest.mark.parametrize("door", [command_line, c_api_session, served_graph])
def test_every_front_door_offloads(door, tmp_path):
    network = Network()
    with tf.Session(graph=network.graph) as stock:
        expected = network.answers(stock)
    answers, log = door(network, tmp_path)
    for actual, wanted in zip(answers, expected, strict=True):
        np.testing.assert_allclose(actual, wanted, atol=1e-4)
    assert {"Conv2D", "Relu", "MatMul", "Tanh"} <= set(re.findall(r"\((\w+)\): \S+/device:HEXAGON:0", log))
    assert re.search(r"\(Sin\): \S+/device:CPU:0 \(the device has no such op\)", log)
