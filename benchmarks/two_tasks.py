"""Steps that span two tasks, on stock and on Runnel's two paths. The answers must agree."""

import contextlib
import statistics
import time
from collections.abc import Callable

import numpy as np
import tensorflow.compat.v1 as tf
from tensorflow.python.ops import collective_ops

from tasks import runnel_tasks, stock_tasks

TASKS = "/job:worker/task:0", "/job:worker/task:1"
SECONDS, ROUNDS = 1, 3


def variable(task: int, *shape: int) -> tf.Variable:
    with tf.device(TASKS[task]):
        seed = [len(tf.global_variables()), 1]
        return tf.Variable(tf.random.stateless_uniform(shape, seed, -0.05, 0.05))


def hops() -> tf.Tensor:
    offsets, x = [variable(0), variable(1)], tf.constant(1.0)
    for hop in range(200):
        with tf.device(TASKS[hop % 2]):
            x = tf.sin(x + offsets[hop % 2])
    return x


def pulls(count: int, floats: int) -> tf.Tensor:
    sources = [variable(1, floats) for _ in range(count)]
    with tf.device(TASKS[0]):
        return tf.add_n([tf.reduce_max(source) for source in sources])


def training(x: tf.Tensor, widths: list[int], optimizer: tf.train.Optimizer) -> tf.Tensor:
    for width in widths:
        weights = variable(1, x.shape[1], width)
        with tf.device(TASKS[0]):
            x = tf.tanh(x @ weights)
    with tf.device(TASKS[0]):
        loss = tf.reduce_mean(tf.square(x - 0.5))
        with tf.control_dependencies([optimizer.minimize(loss)]):
            return tf.identity(loss)


def recommender() -> tf.Tensor:
    tables = [variable(1, 100_000, 16) for _ in range(26)]
    with tf.device(TASKS[0]):
        ids = tf.identity(
            tf.Variable(np.random.default_rng(0).integers(100_000, size=(26, 256)), trainable=False)
        )
        rows = [tf.nn.embedding_lookup(table, ids[index]) for index, table in enumerate(tables)]
        return training(tf.concat(rows, 1), [256, 128, 1], tf.train.AdagradOptimizer(0.01))


def all_reduces(count: int, floats: int, first_key: int) -> tf.Tensor:
    ends = []
    for task in range(2):
        for key in range(first_key, first_key + count):
            source = variable(task, floats)
            with tf.device(TASKS[task]):
                ends.append(collective_ops.all_reduce_v2(source, 2, 1, key, "Add", "Div")[-1])
    return tf.add_n(ends)


WORKLOADS: dict[str, Callable[[], tf.Tensor]] = {
    "200 hops of a scalar": hops,
    "one 64 MB tensor": lambda: pulls(1, 2**24),
    "300 tensors of 4 KB": lambda: pulls(300, 1024),
    "small training step": lambda: training(tf.ones([32, 16]), [32, 32, 1], tf.train.AdamOptimizer()),
    "recommender step": recommender,
    "all-reduce, 64 MB": lambda: all_reduces(1, 2**24, 1),
    "all-reduce, 100 of 4 KB": lambda: all_reduces(100, 1024, 2),
}


def median_ms(step: Callable[[], object]) -> float:
    marks = [time.perf_counter()]
    while marks[-1] - marks[0] < SECONDS or len(marks) < 4:
        step()
        marks.append(time.perf_counter())
    return float(np.median(np.diff(marks))) * 1e3


def measure(build: Callable[[], tf.Tensor], targets: list[str]) -> list[float]:
    with tf.Graph().as_default(), contextlib.ExitStack() as stack:
        result, steps = build(), []
        for target in targets:
            session = stack.enter_context(
                tf.Session(target, config=tf.ConfigProto(isolate_session_state=True))
            )
            session.run(tf.global_variables_initializer())
            steps.append(session.make_callable(result))
        answers = [[step() for _ in range(3)] for step in steps]
        np.testing.assert_allclose(answers[1:], [answers[0]] * 2, rtol=1e-2, atol=1e-5)
        rounds = [[median_ms(step) for step in steps] for _ in range(ROUNDS)]
    return [statistics.median(column) for column in zip(*rounds, strict=True)]


def main() -> None:
    tf.logging.set_verbosity(tf.logging.ERROR)
    print(
        "| Step | Stock, ms | Shared memory, ms | Speed-up | TCP, ms | Speed-up |\n|---|--:|--:|--:|--:|--:|"
    )
    with (
        stock_tasks(2) as theirs,
        runnel_tasks(2, []) as near,
        runnel_tasks(2, ["--no-shared-memory"]) as far,
    ):
        for name, build in WORKLOADS.items():
            stock, *ours = measure(build, [theirs, near, far])
            print(
                f"| {name} | {stock:.3g} |", *(f"{ms:.3g} | {stock / ms:.1f}× |" for ms in ours), flush=True
            )


if __name__ == "__main__":
    main()
