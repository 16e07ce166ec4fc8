"""Trains while its tasks are killed, frozen and cut off. test_chaos.py gives it a network namespace.

Every task is a victim, the master too. Each has its own namespace, so channels use sockets. The session has
no timeouts, so only Runnel's own limits end a wait.
"""

import collections
import contextlib
import faulthandler
import os
import random
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import tensorflow.compat.v1 as tf

from cluster import RUNNEL, wait_until

FAULTS, SEED, HUB = int(sys.argv[1]), int(sys.argv[2]), sys.argv[3]
JOBS = {"chief": ["10.78.0.1"], "ps": ["10.78.0.2", "10.78.0.3"], "worker": ["10.78.0.4"]}
PEER_TIMEOUT = 0.6


def ip(*words):
    subprocess.run(["ip", *words], check=True)


class Task:
    def __init__(self, job, index, stack):
        self.name, host = f"{job}{index}", JOBS[job][index]
        clusters = [
            f"--cluster={name}={','.join(f'{h}:2222' for h in hosts)}" for name, hosts in JOBS.items()
        ]
        self.command = [RUNNEL, "serve", *clusters, f"--job={job}", f"--task={index}"]
        self.command += [f"--peer-timeout={PEER_TIMEOUT}", "--allow-from=10.78.0.0/24"]
        space = f"{HUB}-{self.name}"
        ip("link", "add", self.name, "type", "veth", "peer", "name", "wire", "netns", space)
        ip("link", "set", self.name, "master", "hub", "up")
        ip("-n", space, "address", "add", f"{host}/24", "dev", "wire")
        for link in ("wire", "lo"):
            ip("-n", space, "link", "set", link, "up")
        self.command = ["ip", "netns", "exec", space, *self.command]
        self.start()
        stack.callback(self.kill)

    def start(self):
        with open(f"{self.name}.log", "a") as log:
            self.process = subprocess.Popen(self.command, stderr=log)

    def kill(self):
        assert self.process.poll() is None, f"{self.name} has crashed"
        self.process.kill()
        self.process.wait()

    def faults(self):
        """Each with its cure."""
        send = self.process.send_signal
        return {
            "kill": (self.kill, self.start),
            "restart": (lambda: self.process.terminate() or self.process.wait(), self.start),
            "freeze": (lambda: send(signal.SIGSTOP), lambda: send(signal.SIGCONT)),
            "partition": (
                lambda: ip("link", "set", self.name, "nomaster"),
                lambda: ip("link", "set", self.name, "master", "hub"),
            ),
        }


class Trainer(threading.Thread):
    """As a MonitoredTrainingSession does, it goes back to the last checkpoint after each failure."""

    def __init__(self):
        super().__init__(daemon=True)
        self.steps, self.recoveries, self.loss, self.is_done = 0, 0, np.inf, False
        with tf.Graph().as_default() as self.graph:
            truth = np.random.default_rng(SEED).normal(size=(128, 512)).astype("f")
            halves = []
            for task in (0, 1):
                with tf.device(f"/job:ps/task:{task}"):
                    halves.append(tf.Variable(tf.zeros([64, 512])))
            with tf.device("/job:worker/task:0"):
                x = tf.random.normal([64, 128])
                self.objective = tf.reduce_mean(tf.square(x @ (tf.concat(halves, 0) - truth)))
                self.train = tf.train.GradientDescentOptimizer(20).minimize(self.objective)
            self.initialize = tf.global_variables_initializer()
            self.saver = tf.train.Saver(sharded=True, max_to_keep=3)

    def run(self):
        while not self.is_done:
            try:
                with tf.Session(f"grpc://{JOBS['chief'][0]}:2222", self.graph) as session:
                    self.resume(session)
            except (tf.errors.UnavailableError, tf.errors.AbortedError):
                self.recoveries += 1

    def resume(self, session):
        if latest := tf.train.latest_checkpoint("saved"):
            reader = tf.train.load_checkpoint(latest)
            assert [
                np.isfinite(reader.get_tensor(name)).all() for name in reader.get_variable_to_shape_map()
            ] == [True] * 2
            self.saver.restore(session, latest)
        else:
            session.run(self.initialize)
        while not self.is_done:
            self.loss = session.run([self.objective, self.train])[0]
            self.steps += 1
            if self.steps % 5 == 0:
                self.saver.save(session, "saved/model", self.steps, write_meta_graph=False)

    def await_steps(self, count):
        goal = self.steps + count
        wait_until(lambda: self.steps >= goal or not self.is_alive())
        assert self.is_alive(), "training failed"


def main():
    # Otherwise a bridge takes the least address of its ports, and a partition can change the client's.
    ip("link", "add", "hub", "address", "02:00:0a:4e:00:09", "type", "bridge")
    ip("address", "add", "10.78.0.9/24", "dev", "hub")
    for link in ("hub", "lo"):
        ip("link", "set", link, "up")
    os.mkdir("saved")
    dice, kinds = random.Random(SEED), collections.Counter()
    with contextlib.ExitStack() as stack:
        stack.push(lambda kind, *_: kind and faulthandler.dump_traceback())
        victims = [Task(job, index, stack) for job, hosts in JOBS.items() for index in range(len(hosts))]
        (trainer := Trainer()).start()
        for _ in range(FAULTS):
            trainer.await_steps(dice.randint(6, 10))
            time.sleep(dice.uniform(0, 0.02))
            kind, (fault, cure) = dice.choice(list(dice.choice(victims).faults().items()))
            kinds[kind] += 1
            fault()
            time.sleep(dice.choice([0.01, 0.1, 1.5 * PEER_TIMEOUT]))
            cure()
        trainer.await_steps(300)
        trainer.is_done = True
        trainer.join()
        report = subprocess.check_output([RUNNEL, "status", f"grpc://{JOBS['chief'][0]}:2222"], text=True)
        assert "by socket" in report and "by gRPC stream" not in report, report
    print(f"{dict(kinds)}: {trainer.steps} steps, {trainer.recoveries} recoveries, loss {trainer.loss:.2g}")
    assert trainer.loss < 1e-6 and trainer.recoveries > FAULTS / 4


if __name__ == "__main__":
    main()
