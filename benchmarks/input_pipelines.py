"""What one IteratorGetNext costs inside a loop, on a stock task and on a Runnel task. The sums must agree."""

import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import tensorflow as tf

from tasks import runnel_tasks, stock_tasks

Dataset, AUTOTUNE = tf.data.Dataset, tf.data.AUTOTUNE
ROWS = np.random.default_rng(0).integers(0, 1000, (4096, 16))
STEPS, ROUNDS, BATCH = 1000, 3, 64


def batches() -> tf.data.Dataset:
    return Dataset.from_tensor_slices(ROWS).shuffle(len(ROWS), seed=1).repeat().batch(BATCH)


def write_examples(folder: str) -> None:
    for part, rows in enumerate(np.split(ROWS, 4)):
        with tf.io.TFRecordWriter(str(Path(folder, f"{part}.tfrecord"))) as writer:
            for row in rows:
                example = tf.train.Example()
                example.features.feature["ids"].int64_list.value.extend(row)
                writer.write(example.SerializeToString())


def examples(folder: str) -> tf.data.Dataset:
    files = Dataset.list_files(f"{folder}/*.tfrecord", seed=1).repeat()
    records = files.interleave(tf.data.TFRecordDataset, 4, num_parallel_calls=AUTOTUNE)
    spec = {"ids": tf.io.FixedLenFeature([16], tf.int64)}
    parsed = records.batch(BATCH).map(lambda batch: tf.io.parse_example(batch, spec)["ids"], AUTOTUNE)
    return parsed.prefetch(AUTOTUNE)


PIPELINES: dict[str, Callable[[str], tf.data.Dataset]] = {
    "range": lambda _: Dataset.range(1 << 40),
    "slices, shuffle, repeat, batch": lambda _: batches(),
    "the same, map, prefetch(2)": lambda _: batches().map(lambda x: x % 7).prefetch(2),
    "map each row, batch": lambda _: (
        Dataset.from_tensor_slices(ROWS).repeat().map(lambda x: x % 7).batch(BATCH)
    ),
    "the same, with a tuned parallel map": lambda _: (
        Dataset.from_tensor_slices(ROWS).repeat().map(lambda x: x % 7, AUTOTUNE).batch(BATCH)
    ),
    "TFRecord, interleave, batch, parse, prefetch": examples,
}


def measure(target: str, pipeline: Callable[[str], tf.data.Dataset], folder: str) -> tuple[float, list[int]]:
    """The microseconds of a step in the best round, and each round's sum."""
    with tf.Graph().as_default(), tf.compat.v1.Session(target) as session:
        iterator = tf.compat.v1.data.make_initializable_iterator(pipeline(folder))
        _, total = tf.while_loop(
            lambda step, _: step < STEPS,
            lambda step, total: (step + 1, total + tf.reduce_sum(iterator.get_next())),
            (0, tf.constant(0, tf.int64)),
            parallel_iterations=1,
        )
        session.run(iterator.initializer)
        seconds, sums = [], []
        for _ in range(ROUNDS + 1):
            start = time.perf_counter()
            sums.append(session.run(total))
            seconds.append(time.perf_counter() - start)
    return min(seconds[1:]) / STEPS * 1e6, sums


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        write_examples(folder)
        with stock_tasks(1) as stock, runnel_tasks(1, [f"--allow-path={folder}"]) as runnel:
            print("| Pipeline | Stock, µs | Runnel, µs |\n|---|---|---|")
            for name, pipeline in PIPELINES.items():
                (theirs, expected), (ours, sums) = (
                    measure(task, pipeline, folder) for task in (stock, runnel)
                )
                if sums != expected:
                    raise RuntimeError(f"{name}: the sums are {sums}, not {expected}")
                print(f"| {name} | {theirs:.1f} | {ours:.1f} |", flush=True)


if __name__ == "__main__":
    main()
