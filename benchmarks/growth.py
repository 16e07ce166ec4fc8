"""How time and memory grow when a graph, a tensor or the number of clients is ten times as large."""

import re
import subprocess
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

import tensorflow.compat.v1 as tf

from compare import RUNNEL
from tasks import free_addresses

TASKS = "/job:worker/task:0", "/job:worker/task:1"


@contextmanager
def two_tasks() -> Iterator[tuple[str, Callable[[], float]]]:
    """Yields the target, and a function for how far the tasks' peak memory has grown, in MiB."""
    addresses = free_addresses(2)
    with ExitStack() as stack:
        processes = []
        for task in (0, 1):
            command = [f"{RUNNEL}", "serve", f"--cluster=worker={','.join(addresses)}", f"--task={task}"]
            processes.append(
                process := stack.enter_context(subprocess.Popen(command, stderr=subprocess.PIPE))
            )
            stack.callback(process.kill)
            next(line for line in process.stderr or [] if b"is listening" in line)

        def peak() -> float:
            texts = "".join(Path(f"/proc/{process.pid}/status").read_text() for process in processes)
            return sum(map(int, re.findall(r"VmHWM:\s+(\d+)", texts))) / 1024

        idle = peak()
        yield f"grpc://{addresses[0]}", lambda: peak() - idle


def timed(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def graph(target: str, nodes: int) -> float:
    """The first step of a chain that changes task every 100 nodes."""
    x = tf.random.uniform([8])
    for node in range(nodes):
        with tf.device(TASKS[node // 100 % 2]):
            x = tf.sin(x)
    with tf.Session(target) as session:
        return timed(lambda: session.run(x))


def tensor(target: str, megabytes: int) -> float:
    """Ten steps that each pull one tensor."""
    with tf.device(TASKS[1]):
        source = tf.Variable(tf.random.uniform([megabytes << 18]))
    with tf.device(TASKS[0]):
        total = tf.reduce_max(source)
    with tf.Session(target) as session:
        session.run(source.initializer)
        session.run(total)
        return timed(lambda: [session.run(total) for _ in range(10)])


def clients(target: str, count: int) -> float:
    """Each has a session, and runs 200 steps on both tasks."""
    with tf.device(TASKS[1]):
        x = tf.random.uniform([256])
    with tf.device(TASKS[0]):
        total = tf.reduce_sum(x)

    def client(_: int) -> None:
        with tf.Session(target, total.graph) as session:
            for _ in range(200):
                session.run(total)

    with ThreadPoolExecutor(count) as threads:
        return timed(lambda: list(threads.map(client, range(count))))


def main() -> None:
    print("| What grows | Size | Seconds | Peak memory over idle, MiB |\n|---|---|---|---|")
    for label, case, usual in [
        ("nodes", graph, 10_000),
        ("MB a tensor", tensor, 64),
        ("clients", clients, 16),
    ]:
        results = []
        for size in (usual, 10 * usual):
            with tf.Graph().as_default(), two_tasks() as (target, growth):
                results.append((case(target, size), growth()))
        (short, small), (long, large) = results
        sizes = f"{usual:,} to {10 * usual:,}"
        print(f"| {label} | {sizes} | {short:.2f} to {long:.2f} | {small:.0f} to {large:.0f} |")


if __name__ == "__main__":
    main()
