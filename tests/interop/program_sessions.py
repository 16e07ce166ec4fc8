"""The sessions that a random program runs in: stock's own, and each way to reach Runnel."""

import contextlib
import dataclasses
import os
import pickle
import subprocess
import sys
from pathlib import Path

import grpc
import numpy as np
import tensorflow.compat.v1 as tf

from cluster import AS_WRITTEN, RUNNEL, Cluster

# A stock session in this process has this device too, so one graph suits every session.
DEVICE = "/job:localhost/task:0"
CODE_NAMES = {code.value[0]: code.name for code in grpc.StatusCode}


@dataclasses.dataclass
class Failure:
    code: str
    message: str = dataclasses.field(compare=False)


class StockClient:
    def __init__(self, session):
        self.session = session

    def run(self, fetches, targets, feeds):
        try:
            return self.session.run([fetches, targets], feeds)[0]
        except tf.errors.OpError as error:
            return Failure(CODE_NAMES[error.error_code], error.message[-500:])

    def close(self):
        self.session.close()


def open_stock(graph):
    """Grappler would take most of the time. Calls are inlined all the same, as it would inline them."""
    options = {**AS_WRITTEN, "optimizer_options": {"opt_level": "L0", "do_function_inlining": True}}
    return StockClient(tf.Session("", graph, config=tf.ConfigProto(graph_options=options)))


class LocalSession:
    """A session of Runnel's C API, in a process that runs local_session_host.py."""

    def __init__(self, host, graph, config=b""):
        self.host, self.graph, self.nodes_sent = host, graph, 0
        self.call("open", config)

    def call(self, *words):
        pickle.dump(words, self.host.stdin)
        self.host.stdin.flush()
        code, result = pickle.load(self.host.stdout)
        return Failure(code, result) if code else result

    def run(self, fetches, targets, feeds):
        if self.graph.version > self.nodes_sent:
            more = self.graph.as_graph_def()
            sent, self.nodes_sent = self.nodes_sent, len(more.node)
            del more.node[:sent]
            assert (failure := self.call("extend", more.SerializeToString())) is None, failure
        arrays = {x.name: np.asarray(value, x.dtype.as_numpy_dtype) for x, value in feeds.items()}
        return self.call("run", arrays, [x.name for x in fetches], [x.name for x in targets])

    def close(self):
        self.call("close")


def start_session_host(**options):
    paths = {
        "PYTHONPATH": str(Path(__file__).parents[2] / "python"),
        "RUNNEL_LIBRARY": str(RUNNEL.with_name("librunnel.so")),
    }
    command = [sys.executable, Path(__file__).with_name("local_session_host.py")]
    return subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env={**os.environ, **paths}, **options
    )


@contextlib.contextmanager
def runnel_sessions(folder):
    """By name, functions that open a session on a graph. All programs share the processes behind them."""
    with Cluster(folder, chief=1, localhost=1) as cluster, start_session_host() as host:
        yield {
            "a local session": lambda graph: LocalSession(host, graph),
            "a Runnel master": lambda graph: StockClient(cluster.through("localhost").session(graph)),
            "a stock master": lambda graph: StockClient(cluster.session(graph)),
        }
