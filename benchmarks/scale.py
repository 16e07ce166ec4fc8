"""Step time and all-reduce on 2, 8 and 32 Runnel tasks, with the traffic that the algorithms should cause."""

import math
import re
import subprocess
import sys
import time
from collections.abc import Callable

import numpy as np
import tensorflow.compat.v1 as tf
from tensorflow.python.ops import collective_ops

from compare import RUNNEL
from tasks import runnel_tasks

SECONDS = 1.5
SMALL, LARGE = 4 << 10, 4 << 20
PIECE = 512 << 10


def traffic(target: str) -> np.ndarray:
    """The bytes and frames that all tasks have sent."""
    report = subprocess.check_output([f"{RUNNEL}", "status", target], text=True)
    counts = re.findall(r"(\d+) bytes sent in (\d+) frames", report)
    return np.array([(0, 0), *((int(sent), int(frames)) for sent, frames in counts)]).sum(axis=0)


def on_each_task(tasks: int, size: int, compute: Callable[[tf.Tensor], tf.Tensor]) -> tf.Tensor:
    """The sum over the tasks of one element of each one's result."""
    results = []
    for task in range(tasks):
        with tf.device(f"/job:worker/task:{task}"):
            results.append(compute(tf.Variable(tf.ones([size // 4])))[-1])
    return tf.add_n(results)


def all_reduce_model(tasks: int, size: int) -> tuple[int, int]:
    """Its messages and their elements' bytes, over all tasks."""
    if size == SMALL:
        messages = tasks * (tasks - 1) if tasks <= 4 else 2 * (tasks - 1)
        return tasks + messages, messages * size
    return tasks + 2 * (tasks - 1) * tasks * math.ceil(size / PIECE / tasks), 2 * (tasks - 1) * size


def measure(target: str, tasks: int, size: int) -> tuple[float, np.ndarray]:
    """A size of 0 stands for a step with no collective."""
    with (
        tf.Graph().as_default(),
        tf.Session(target, config=tf.ConfigProto(isolate_session_state=True)) as session,
    ):
        if size == 0:
            total, expected = on_each_task(tasks, 4, tf.identity), tasks
        else:
            total, expected = (
                on_each_task(tasks, size, lambda x: collective_ops.all_reduce_v2(x, tasks, 1, 1)),
                tasks**2,
            )
        session.run(tf.global_variables_initializer())
        step = session.make_callable(total)
        assert all(step() == expected for _ in range(5))
        before, marks = traffic(target), [time.perf_counter()]
        while marks[-1] - marks[0] < SECONDS:
            step()
            marks.append(time.perf_counter())
        return float(np.median(np.diff(marks))) * 1e3, (traffic(target) - before) / (len(marks) - 1)


def main() -> None:
    tf.logging.set_verbosity(tf.logging.ERROR)
    print("| Tasks | All-reduce | Step, ms | Frames | Bytes | Model: messages | Model: bytes of elements |")
    print("|--:|---|--:|--:|--:|--:|--:|")
    for tasks in (2, 8, 32):
        with runnel_tasks(tasks, sys.argv[1:]) as target:
            for name, size in (("none", 0), ("4 KiB", SMALL), ("4 MiB", LARGE)):
                ms, (sent, frames) = measure(target, tasks, size)
                messages, elements = all_reduce_model(tasks, size) if size else (0, 0)
                counts = " | ".join(f"{count:,.0f}" for count in (frames, sent, messages, elements))
                print(f"| {tasks} | {name} | {ms:.3g} | {counts} |", flush=True)


if __name__ == "__main__":
    main()
