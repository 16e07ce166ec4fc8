"""An embedding model under ParameterServerStrategy, from one stock client, on stock and on Runnel tasks."""

import contextlib
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator

from compare import RUNNEL
from tasks import SERVE_STOCK, free_addresses, running, tf_config

TASKS = [("ps", 0), ("ps", 1), ("worker", 0), ("worker", 1)]
ROLES = {"stock": (), "Runnel ps": ("ps",), "Runnel ps and workers": ("ps", "worker")}
ROWS, WIDTH, IDS, HIDDEN, BATCH = 100_000, 32, 8, 64, 128
STEPS_A_CALL, CALLS, ROUNDS = 100, 12, 3


def train() -> None:
    """The client. It prints the steps a second, and the last loss."""
    import numpy as np
    import tensorflow as tf

    resolver = tf.distribute.cluster_resolver.TFConfigClusterResolver()
    strategy = tf.distribute.ParameterServerStrategy(
        resolver, tf.distribute.experimental.partitioners.MinSizePartitioner(1 << 20, max_shards=2)
    )
    coordinator = tf.distribute.coordinator.ClusterCoordinator(strategy)
    dice = np.random.default_rng(0)
    ids = np.minimum(dice.zipf(1.2, (1 << 15, IDS)), ROWS) * 7919 % ROWS
    labels = np.float32((ids % 2).sum(1) > IDS / 2)
    shapes = [(ROWS, WIDTH), (IDS * WIDTH, HIDDEN), (HIDDEN,), (HIDDEN, 1)]
    with strategy.scope():
        table, first, bias, last = weights = [
            tf.Variable(dice.normal(0, 0.05, s).astype("f")) for s in shapes
        ]
        shards = [shard for weight in weights for shard in getattr(weight, "variables", [weight])]
        sums = []
        for shard in shards:
            with strategy.extended.colocate_vars_with(shard):
                sums.append(tf.Variable(tf.fill(shard.shape, 0.1)))

    # Keras 3's optimisers fail on sharded variables, so this is Adagrad on the kernels of Keras 2's.
    def step(ids: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
        with tf.GradientTape() as tape:
            x = tf.reshape(tf.nn.embedding_lookup(table, ids), [BATCH, -1])
            logits = (tf.nn.relu(x @ first + bias) @ last)[:, 0]
            loss = tf.reduce_mean(tf.nn.sigmoid_cross_entropy_with_logits(labels, logits))
        for gradient, shard, total in zip(tape.gradient(loss, shards), shards, sums, strict=True):
            state = {"var": shard.handle, "accum": total.handle, "lr": 0.2, "epsilon": 1e-7}
            if isinstance(gradient, tf.IndexedSlices):
                rows, places = tf.unique(gradient.indices)
                summed = tf.math.unsorted_segment_sum(gradient.values, places, tf.size(rows))
                tf.raw_ops.ResourceSparseApplyAdagradV2(grad=summed, indices=rows, **state)
            else:
                tf.raw_ops.ResourceApplyAdagradV2(grad=gradient, **state)
        return loss

    @tf.function
    def steps(batches: tf.data.Iterator) -> tf.Tensor:
        loss = 0.0
        for _ in tf.range(STEPS_A_CALL):
            loss += strategy.run(step, next(batches))
        return loss / STEPS_A_CALL

    def dataset() -> tf.data.Dataset:
        examples = tf.data.Dataset.from_tensor_slices((ids, labels)).shuffle(1024).repeat()
        return examples.batch(BATCH, drop_remainder=True).prefetch(2)

    batches = iter(coordinator.create_per_worker_dataset(dataset))
    rates = []
    for _ in range(1 + ROUNDS):
        start = time.perf_counter()
        losses = [coordinator.schedule(steps, (batches,)) for _ in range(CALLS)]
        coordinator.join()
        rates.append(CALLS * STEPS_A_CALL / (time.perf_counter() - start))
    print(statistics.median(rates[1:]), losses[-1].fetch())


@contextlib.contextmanager
def cluster(runnel_jobs: tuple[str, ...], flags: list[str]) -> Iterator[dict[str, str]]:
    """Yields the client's environment."""
    addresses = free_addresses(5)
    jobs = {"chief": addresses[:1], "ps": addresses[1:3], "worker": addresses[3:]}
    with contextlib.ExitStack() as stack:
        for job, index in TASKS:
            is_runnel = job in runnel_jobs
            command = [f"{RUNNEL}", "serve", *flags] if is_runnel else SERVE_STOCK
            sign_of_life = b"is listening" if is_runnel else b"Started server"
            stack.enter_context(
                running([["env", f"TF_CONFIG={tf_config(jobs, job, index)}", *command]], sign_of_life)
            )
        yield {**os.environ, "TF_CONFIG": tf_config(jobs, "chief", 0), "TF_CPP_MIN_LOG_LEVEL": "2"}


def main() -> None:
    print("| Tasks | Steps a second | Against stock | Last loss |\n|---|---|---|---|")
    stock_rate = 0.0
    for role, runnel_jobs in ROLES.items():
        with cluster(runnel_jobs, sys.argv[1:]) as environment:
            said = subprocess.check_output([sys.executable, __file__, "--client"], env=environment, text=True)
        rate, loss = map(float, said.split())
        stock_rate = stock_rate or rate
        print(f"| {role} | {rate:.0f} | {rate / stock_rate:.1f}× | {loss:.3f} |", flush=True)


if __name__ == "__main__":
    train() if sys.argv[1:] == ["--client"] else main()
