"""Reads a pipeline on a Runnel task and on a stock one, whole or across a checkpoint."""

import contextlib
import tempfile

import numpy as np
import tensorflow as tf

from cluster import TRIED_OPS, device

v1, raw = tf.compat.v1, tf.raw_ops
MOST_STEPS = 90


def drain(session, fetches):
    """What each step gives until the end, with the class of an error in its place."""
    outcomes = []
    for _ in range(MOST_STEPS):
        try:
            outcomes.append(session.run(fetches))
        except tf.errors.OutOfRangeError as error:
            assert "End of sequence" in error.message
            return outcomes
        except tf.errors.OpError as error:
            outcomes.append(type(error))
    raise AssertionError(f"there is no end after {outcomes}")


def read(cluster, job, pipeline, in_function=False):
    """The cardinality and the elements. Inside a function, Python emits the newer ops."""
    with tf.Graph().as_default() as graph, tf.device(device(job)):
        dataset = tf.function(pipeline, autograph=False)() if in_function else pipeline()
        iterator = v1.data.make_initializable_iterator(dataset)
        fetches, cardinality = iterator.get_next(), dataset.cardinality()
        TRIED_OPS.update(node.op for f in graph.as_graph_def().library.function for node in f.node_def)
        with cluster.session() as session:
            session.run(iterator.initializer)
            return session.run(cardinality), drain(session, fetches)


def assert_reads_alike(cluster, pipeline, in_function=False):
    expected = read(cluster, "chief", pipeline, in_function)
    np.testing.assert_equal(read(cluster, "worker", pipeline, in_function), expected)
    return expected[1]


def assert_resumes(cluster, pipeline, cuts, carrier="worker"):
    """From each cut, a restored iterator goes on as the saved one did. The state passes through `carrier`."""
    with tf.Graph().as_default(), tf.device(device("worker")), cluster.through("worker").session() as session:
        iterator = v1.data.make_initializable_iterator(pipeline())
        fetches, handle = iterator.get_next(), iterator._iterator_resource
        prefix = tempfile.mkdtemp(dir=cluster.folder) + "/state"
        state = raw.SerializeIterator(resource_handle=handle)
        with tf.device(device(carrier)):
            save = raw.SaveV2(prefix=prefix, tensor_names=["s"], shape_and_slices=[""], tensors=[state])
            (stored,) = raw.RestoreV2(
                prefix=prefix, tensor_names=["s"], shape_and_slices=[""], dtypes=[tf.variant]
            )
        restore = raw.DeserializeIterator(resource_handle=handle, serialized=stored)
        TRIED_OPS.update(["SerializeIterator", "DeserializeIterator"])
        for cut in cuts:
            session.run(iterator.initializer)
            for _ in range(cut):
                with contextlib.suppress(tf.errors.OpError):
                    session.run(fetches)
            session.run(save)
            rest = drain(session, fetches)
            session.run(iterator.initializer)
            # Saved again before it has been pulled.
            for step in (restore, save, restore):
                session.run(step)
            np.testing.assert_equal(drain(session, fetches), rest, f"after {cut}")
