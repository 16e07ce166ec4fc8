"""Runnel workers under a stock master, and under Runnel's."""

import contextlib
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tensorflow.compat.v1 as tf

from cluster import Cluster, device

CHIEF, PS, WORKER = map(device, ["chief", "ps", "worker"])


@pytest.fixture(autouse=True)
def graph():
    with tf.Graph().as_default():
        yield


def noise(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype("f")


def relay(first, second):
    x = tf.placeholder("float32")
    with tf.device(first):
        y = tf.sin(x, name="sine")
    with tf.device(second):
        return x, y * x


def losses(open_session, ps, worker, resource):
    with tf.Graph().as_default():
        x = tf.placeholder("float32", [32, 6])
        with tf.device(ps):
            w0, b0, w1 = (
                tf.Variable(noise(*s) / 3, use_resource=resource) for s in [(6, 16), (16,), (16, 1)]
            )
        with tf.device(worker):
            loss = tf.reduce_mean(tf.square(tf.nn.relu(x @ w0 + b0) @ w1 - x[:, :1]))
            optimizer = tf.train.AdamOptimizer(0.02)
            # No update may overtake a gradient, or the result would depend on timing.
            gradients = tf.tuple(tf.gradients(loss, [w0, b0, w1]), control_inputs=[loss])
            step = optimizer.apply_gradients(zip(gradients, [w0, b0, w1], strict=True))
        with open_session() as session:
            session.run(tf.global_variables_initializer())
            return [session.run([loss, step], {x: noise(32, 6)})[0] for _ in range(30)]


@pytest.mark.parametrize("resource", [True, False])
@pytest.mark.parametrize("ps, worker", [(PS, WORKER), (PS, CHIEF), (CHIEF, WORKER)])
def test_training_follows_stock(either_master, ps, worker, resource):
    expected = losses(tf.Session, "/cpu:0", "/cpu:0", resource)
    assert expected[-1] < expected[0] / 4
    np.testing.assert_allclose(losses(either_master.session, ps, worker, resource), expected, rtol=1e-3)


def test_a_loop_spans_tasks_with_large_tensors(either_master):
    def body(i, x):
        with tf.device(PS):
            return i + 1, x * 2

    start = tf.placeholder("float32")
    with tf.device(WORKER):
        end = tf.while_loop(lambda i, _: i < 5, body, [0, start])[1]
    with either_master.session() as session:
        np.testing.assert_array_equal(session.run(end, {start: noise(600, 600)}), noise(600, 600) * 32)


def test_a_propagated_cluster_renames_the_tasks(either_master):
    renamed = tf.train.ClusterSpec(
        {"a": either_master.jobs["chief"], "b": either_master.jobs["worker"] + either_master.jobs["ps"]}
    )
    x, y = relay("/job:b/task:0", "/job:b/task:1")
    with either_master.session(cluster_def=renamed.as_cluster_def()) as session:
        assert session.run(y, {x: 2}) == pytest.approx(np.sin(2) * 2)


def test_partial_run(either_master):
    (a, first), (b, second) = relay(PS, WORKER), relay(WORKER, PS)
    with either_master.session() as session:
        handle = session.partial_run_setup([first, second], [a, b])
        value = session.partial_run(handle, first, {a: 1})
        assert session.partial_run(handle, second, {b: value}) == pytest.approx(np.sin(np.sin(1)) * np.sin(1))


def test_a_traced_step_shows_its_nodes_and_partitions(either_master):
    x, y = relay(PS, WORKER)
    options, metadata = (
        tf.RunOptions(trace_level="FULL_TRACE", output_partition_graphs=True),
        tf.RunMetadata(),
    )
    with either_master.session() as session:
        session.run(y, {x: 1}, options, metadata)
    assert (PS, "sine") in {
        (d.device, n.node_name) for d in metadata.step_stats.dev_stats for n in d.node_stats
    }
    assert (PS, "sine") in {(n.device, n.name) for g in metadata.partition_graphs for n in g.node}


def test_a_timeout_frees_a_blocked_dequeue(either_master):
    with tf.device(PS):
        queue = tf.FIFOQueue(1, "int32", [[]])
        put, take = queue.enqueue(7), queue.dequeue()
    with either_master.session() as session:
        # A stock master can miss a timeout that passes while it still prepares the step.
        session.run(put)
        session.run(take)
        with pytest.raises(tf.errors.DeadlineExceededError):
            session.run(take, options=tf.RunOptions(timeout_in_ms=1000))
        session.run(put)
        assert session.run(take) == 7


def test_files_are_confined_to_the_allowed_folders(tmp_path):
    home, allowed, private = (tmp_path / name for name in ["home", "allowed", "allowed_not"])
    for folder in (home, allowed, private):
        folder.mkdir()
    (home / "link").symlink_to(private)
    path = tf.placeholder("string", [])
    with tf.device(PS):
        write = tf.io.write_file(path, "text")
    with Cluster(home, ["--allow-path", allowed]) as cluster, cluster.session() as session:
        for name in ["here", f"{allowed}/there"]:
            session.run(write, {path: name})
            assert (home / name).read_text() == "text"
        for name in [f"{private}/x", "link/x", "../allowed_not/x"]:
            with pytest.raises(tf.errors.PermissionDeniedError, match="--allow-path"):
                session.run(write, {path: name})
    assert not list(private.iterdir())


def test_concurrent_steps_survive_their_neighbours_failing_and_timing_out(either_master):
    turns, index = tf.placeholder("int32", []), tf.placeholder("int32", [])

    def body(i, total):
        with tf.device(PS):
            return i + 1, total + tf.gather([1, 2], index)

    with tf.device(WORKER):
        total = tf.while_loop(lambda i, _: i < turns, body, [0, 0])[1]

    def client(seed):
        dice = np.random.default_rng(seed)
        with either_master.session(graph=total.graph) as session:
            for count in dice.integers(1, 9, 10):
                with pytest.raises(tf.errors.InvalidArgumentError, match="Gather"):
                    session.run(total, {turns: count, index: 2})
                # A stock master can miss so short a timeout, and the loop then runs to its end.
                hurried = tf.RunOptions(timeout_in_ms=count * 3)
                with contextlib.suppress(tf.errors.DeadlineExceededError):
                    assert session.run(total, {turns: 300, index: 0}, hurried) == 300
                assert session.run(total, {turns: count, index: 1}) == count * 2

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(client, range(6)))


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGTERM])
def test_losing_a_task_mid_step_names_it(tmp_path, fault):
    with tf.device(PS):
        queue = tf.FIFOQueue(1, "int32", [[]])
        endless = tf.while_loop(lambda i: i >= 0, lambda i: i * i % 7, [queue.dequeue()])
        start, size = queue.enqueue(2), queue.size()
    with tf.device(WORKER):
        result = endless + 1
    with Cluster(tmp_path) as cluster, cluster.session() as session, ThreadPoolExecutor() as pool:
        step = pool.submit(session.run, result)
        # There is room for the second only once the step has taken the first.
        session.run(start)
        session.run(start)
        assert session.run(size) == 1
        cluster.processes["ps", 0].send_signal(fault)
        with pytest.raises(tf.errors.UnavailableError, match="job:ps"):
            step.result()
        assert cluster.processes["ps", 0].wait(30) == (0 if fault == signal.SIGTERM else -fault)
        # The master waits for every task when it closes the session.
        cluster.start("ps")


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_stopped_task_exits_cleanly_and_a_restart_heals(tmp_path, stop):
    x, y = relay(PS, WORKER)
    with Cluster(tmp_path) as cluster:
        session = cluster.session()
        expected = session.run(y, {x: 1})
        cluster.processes["ps", 0].send_signal(stop)
        assert cluster.processes["ps", 0].wait(30) == 0
        cluster.start("ps")
        with pytest.raises((tf.errors.AbortedError, tf.errors.UnavailableError), match="job:ps"):
            session.run(y, {x: 1})
        with cluster.session() as again:
            assert again.run(y, {x: 1}) == expected
        with pytest.raises(tf.errors.AbortedError, match="job:ps"):
            session.run(y, {x: 1})
        session.close()
