"""A loopback cluster of Runnel tasks, and of a stock TensorFlow task in this process."""

import contextlib
import copy
import json
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import tensorflow.compat.v1 as tf
from google.protobuf import text_format

RUNNEL = Path(os.environ.get("RUNNEL", "build/runnel")).resolve()
SERVE_STOCK = [sys.executable, Path(__file__).parents[2] / "tools/serve_stock.py"]
# The ops of every graph that a test has given to a cluster.
TRIED_OPS = set()
AS_WRITTEN = {"rewrite_options": {"disable_meta_optimizer": True}}


def device(job, task=0, cpu=0):
    return f"/job:{job}/replica:0/task:{task}/device:CPU:{cpu}"


def signatures():
    return subprocess.check_output([RUNNEL.with_name("list_signatures")], text=True).split("\0")[:-1]


def registered_ops():
    return [text.partition("(")[0].split()[-1] for text in signatures()]


def free_addresses(count):
    with contextlib.ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [f"127.0.0.1:{held.getsockname()[1]}" for held in sockets]


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


class Cluster(contextlib.AbstractContextManager):
    """By default the jobs "chief", "ps" and "worker", of one task each. A chief is stock's, and is the
    master. The Runnel tasks run in `folder`. Every task has the ConfigProto `config`.

    Close each session first: a stock client waits for ever to close one whose master has gone."""

    def __init__(self, folder, flags=(), config="", **sizes):
        self.folder, self.flags, self.config, self.processes = folder, flags, config, {}
        sizes = sizes or {"chief": 1, "ps": 1, "worker": 1}
        addresses = free_addresses(sum(sizes.values()))
        self.jobs = {job: [addresses.pop() for _ in range(size)] for job, size in sizes.items()}
        self.target = self.target_of("chief" if "chief" in sizes else "worker")

    def __enter__(self):
        (self.folder / "config.pbtxt").write_text(self.config)
        for job, addresses in self.jobs.items():
            for task in range(len(addresses)):
                if job == "chief":
                    config = text_format.Parse(self.config, tf.ConfigProto())
                    self.stock = tf.train.Server(self.jobs, job, task, config=config)
                else:
                    self.start(job, task)
        return self

    def __exit__(self, *_):
        for task in list(self.processes):
            self.kill(*task)

    def start(self, job, task=0):
        config = json.dumps({"cluster": self.jobs, "task": {"type": job, "index": task}})
        with (self.folder / f"{job}{task}.log").open("w") as log:
            self.processes[job, task] = subprocess.Popen(
                [RUNNEL, "serve", "--config", "config.pbtxt", *self.flags],
                cwd=self.folder,
                env={**os.environ, "TF_CONFIG": config},
                stderr=log,
            )
        wait_until(lambda: "is listening" in self.log(job, task))

    def kill(self, job, task=0):
        process = self.processes.pop((job, task))
        process.kill()
        process.wait()

    def log(self, job, task=0):
        return (self.folder / f"{job}{task}.log").read_text()

    def target_of(self, job, task=0):
        return f"grpc://{self.jobs[job][task]}"

    def through(self, job):
        """The same cluster, with that job's first task as the master."""
        view = copy.copy(self)
        view.target = self.target_of(job)
        return view

    def session(self, graph=None, **config):
        TRIED_OPS.update(op.type for op in (graph or tf.get_default_graph()).get_operations())
        config = {"operation_timeout_in_ms": 60_000, "isolate_session_state": True, **config}
        return tf.Session(self.target, graph, config=tf.ConfigProto(**config))
