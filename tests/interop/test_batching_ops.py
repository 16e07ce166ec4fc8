"""The batching ops, on a Runnel task and on stock's."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tensorflow.compat.v1 as tf

from cluster import device

STEPS = 4
QUEUE = {"num_batch_threads": 1, "max_batch_size": STEPS, "batch_timeout_micros": 30_000_000}


def in_steps(cluster, job, build, feeds):
    """Runs one step for each feed, all at once."""
    with tf.Graph().as_default(), tf.device(device(job)):
        x = tf.placeholder(tf.float32, [None, 2])
        fetches = build(x)
        with cluster.session() as session, ThreadPoolExecutor(len(feeds)) as pool:
            return list(pool.map(lambda feed: session.run(fetches, {x: feed}), feeds))


def batch_and_unbatch(x):
    (batch,), index, key = tf.raw_ops.Batch(in_tensors=[x], grad_timeout_micros=0, **QUEUE)
    y = tf.raw_ops.Unbatch(
        batched_tensor=batch + tf.reduce_sum(batch), batch_index=index, id=key, timeout_micros=30_000_000
    )
    gradients = tf.raw_ops.UnbatchGrad(original_input=batch, batch_index=index, grad=2 * x, id=key)
    # The order within a batch differs from run to run.
    return y, tf.reduce_all(tf.equal(gradients, 2 * batch))


def batch_function(x, **options):
    offset = tf.constant([1.0, 2.0])

    @tf.function
    def body(rows, captured):
        return rows + captured + tf.cast(tf.shape(rows)[0], tf.float32)

    f = body.get_concrete_function(x, offset)
    return tf.raw_ops.BatchFunction(
        in_tensors=[x], captured_tensors=[offset], f=f, Tout=[tf.float32], **QUEUE | options
    )


@pytest.mark.parametrize(
    ("build", "steps", "rows"),
    [
        (batch_and_unbatch, STEPS, 1),
        (batch_function, STEPS, 1),
        (lambda x: batch_function(x, batch_timeout_micros=0, allowed_batch_sizes=[2, 4]), 1, 3),
        (
            lambda x: batch_function(
                x, batch_timeout_micros=0, allowed_batch_sizes=[2], enable_large_batch_splitting=True
            ),
            1,
            3,
        ),
    ],
)
def test_steps_get_what_stocks_do(cluster, build, steps, rows):
    feeds = np.arange(steps * rows * 2, dtype=np.float32).reshape(steps, rows, 2)
    np.testing.assert_equal(*(in_steps(cluster, job, build, feeds) for job in ("worker", "chief")))
