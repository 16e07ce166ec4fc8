"""Runs TensorFlow's own Python kernel tests, in graph mode, with their sessions on `runnel serve`.

    kernel_tests.py TENSORFLOW/python/kernel_tests array_ops math_ops/topk_op_test.py ...

A test that fails is tried on a stock server too, and counts only if it passes there.
"""

import argparse
import collections
import json
import multiprocessing
import os
import random
import re
import runpy
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

import tensorflow.compat.v1 as tf
from absl import flags
from tensorflow.python import kernel_tests
from tensorflow.python.client import session
from tensorflow.python.platform import googletest, test

from cluster import SERVE_STOCK, Cluster, free_addresses

LOAD_SECONDS = 120


def point_sessions_at(target, opened):
    plain = session.BaseSession.__init__

    def remote(self, _="", graph=None, config=None, **__):
        opened.append(True)
        isolated = tf.ConfigProto(isolate_session_state=True)
        isolated.MergeFrom(config or tf.ConfigProto())
        plain(self, target, graph, isolated)

    session.BaseSession.__init__ = remote


def skip_eager_halves():
    """They would run in the client, and so say nothing about the server."""
    plain = unittest.TestCase.subTest

    def graph_only(self, *message, **parameters):
        if message == ("eager_mode",):
            raise unittest.SkipTest("eager")
        return plain(self, *message, **parameters)

    unittest.TestCase.subTest = graph_only


def run_file(file, target, choose, pipe):
    """In a child process: sends the chosen names, then each one's outcome."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    os.dup2(1, 2)
    opened = []
    point_sessions_at(target, opened)
    skip_eager_halves()

    def main(*_, **__):
        suites = unittest.defaultTestLoader.loadTestsFromModule(sys.modules["__main__"])
        cases = {case.id().removeprefix("__main__."): case for suite in suites for case in suite}
        names = choose(sorted(cases))
        pipe.send(names)
        for name in names:
            opened.clear()
            result = unittest.TestResult()
            unittest.TestSuite([cases[name]]).run(result)
            faults = [text for _, text in result.errors + result.failures]
            pipe.send(
                ("no session", "") if not opened else ("failed", faults[0]) if faults else ("passed", "")
            )
        os._exit(0)

    test.create_local_cluster = lambda *_, **__: ([], [])
    # Many files add their tests just before they call main.
    test.main = googletest.main = main
    runpy.run_path(str(file), run_name="__main__")


def outcomes(file, target, choose, seconds, restart):
    """Each chosen test's outcome and its traceback. After one that hangs or crashes, a new child goes on."""
    found = {}
    while True:
        ours, theirs = multiprocessing.Pipe()

        def remaining(names):
            return [name for name in choose(names) if name not in found]

        child = multiprocessing.get_context("fork").Process(
            target=run_file, args=(file, target, remaining, theirs)
        )
        child.start()
        theirs.close()
        name = None
        try:
            for name in receive(ours, LOAD_SECONDS):
                found[name] = receive(ours, seconds)
            return found
        except (EOFError, TimeoutError) as error:
            if name is None:
                print(f"{file} does not load", flush=True)
                return found
            found[name] = ("failed", repr(error))
        finally:
            child.kill()
            child.join()
            restart()


def receive(pipe, seconds):
    if not pipe.poll(seconds):
        raise TimeoutError
    return pipe.recv()


class StockServer:
    def __init__(self):
        self.address, self.process = free_addresses(1)[0], None
        self.revive()

    def revive(self):
        if self.process is None or self.process.poll() is not None:
            config = json.dumps(
                {"cluster": {"worker": [self.address]}, "task": {"type": "worker", "index": 0}}
            )
            environment = {**os.environ, "TF_CONFIG": config}
            self.process = subprocess.Popen(SERVE_STOCK, env=environment, stderr=subprocess.DEVNULL)


def judge(file, cluster, stock, options):
    def sample(names):
        names = [name for name in names if re.search(options.only, name) and "test_session" not in name]
        return sorted(random.Random(options.seed).sample(names, min(len(names), options.per_file)))

    def restart():
        if cluster.processes["worker", 0].poll() is not None:
            print(f"runnel serve ended in {file}:\n{cluster.log('worker')[-2000:]}", flush=True)
        cluster.kill("worker")
        cluster.start("worker")

    ours = outcomes(file, cluster.target, sample, options.seconds, restart)
    failed = [name for name, (outcome, _) in ours.items() if outcome == "failed"]
    if failed:
        stocks = outcomes(file, f"grpc://{stock.address}", lambda _: failed, options.seconds, stock.revive)
        ours |= {name: ("fails on stock", "") for name in failed if stocks.get(name, [""])[0] != "passed"}
    return ours


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("root", type=Path)
    parser.add_argument("parts", nargs="+", help="folders or files under the root")
    parser.add_argument("--only", default="", help="a pattern for the tests' names")
    parser.add_argument("--per-file", type=int, default=50, help="a file with more tests is sampled")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--seconds", type=float, default=10, help="the time that one test may take")
    parser.add_argument(
        "--failures", type=argparse.FileType("a"), help="a file for tracebacks, as JSON lines"
    )
    options = parser.parse_args()

    flags.FLAGS.mark_as_parsed()
    tf.disable_v2_behavior()
    kernel_tests.__path__.insert(0, str(options.root))
    paths = [options.root / part for part in options.parts]
    files = [file for path in paths for file in (sorted(path.glob("*_test.py")) if path.is_dir() else [path])]
    total, stock = collections.Counter(), StockServer()
    with tempfile.TemporaryDirectory() as folder, Cluster(Path(folder), worker=1) as cluster:
        # The tests take it as a prefix.
        os.environ["TEST_TMPDIR"] = flags.FLAGS.test_tmpdir = tempfile.tempdir = folder + "/"
        try:
            for file in files:
                found = judge(file, cluster, stock, options)
                counts = collections.Counter(outcome for outcome, _ in found.values())
                total += counts
                print(file.relative_to(options.root), dict(counts), flush=True)
                for name, (outcome, text) in found.items():
                    if outcome == "failed" and options.failures:
                        print(json.dumps([file.name, name, text]), file=options.failures, flush=True)
        finally:
            stock.process.kill()
    print(f"{total['passed']} of {total['passed'] + total['failed']} passed;", dict(total))


if __name__ == "__main__":
    main()
