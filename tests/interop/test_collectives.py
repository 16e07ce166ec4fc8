"""Collectives among Runnel tasks, and beside a stock one."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tensorflow.compat.v1 as tf
from tensorflow.python.ops import collective_ops

from cluster import Cluster, device

KEYS = itertools.count(100)
WORKERS = [device("worker", task) for task in range(3)]
# The leader's job, and every member's device.
GROUPS = {
    "runnel": ("worker", [device("worker", task, cpu) for task in range(3) for cpu in range(2)]),
    "runnel leads": ("worker", [device(job, 0, cpu) for job in ("chief", "worker") for cpu in range(2)]),
    "stock leads": ("chief", [device("chief"), device("worker"), device("worker", 0, 1), WORKERS[1]]),
}


def served(leader, extra=""):
    return f"""device_count {{ key: "CPU" value: 2 }}
        experimental {{ collective_group_leader: "/job:{leader}/replica:0/task:0" {extra} }}"""


@pytest.fixture(scope="module", params=GROUPS)
def group(request, tmp_path_factory):
    leader, devices = GROUPS[request.param]
    sizes = {"worker": 3} if request.param == "runnel" else {"chief": 1, "worker": 2}
    with Cluster(tmp_path_factory.mktemp("group"), config=served(leader), **sizes) as cluster:
        yield cluster, devices


@pytest.fixture
def trio(tmp_path):
    with Cluster(tmp_path, config=served("worker"), worker=3) as cluster:
        yield cluster


def with_key(key):
    return tf.RunOptions(experimental={"collective_graph_key": key})


def noise(shape, rank, dtype="float32"):
    return (np.random.default_rng(rank).normal(size=shape) * 4).astype(tf.as_dtype(dtype).as_numpy_dtype)


def run(cluster, devices, collective, values, **config):
    """`collective(x, rank, key)` on each device, in two steps of one graph."""
    key = next(KEYS)
    with tf.Graph().as_default(), cluster.session(**config) as session:
        results, feeds = [], {}
        for rank, (where, value) in enumerate(zip(devices, values, strict=True)):
            with tf.device(where):
                x = tf.placeholder(value.dtype, value.shape)
                results.append(collective(x, rank, key))
                feeds[x] = value
        session.run(results, feeds, with_key(key))
        return session.run(results, feeds, with_key(key))


@pytest.mark.parametrize(
    "dtype, merge, final, size, options",
    [
        ("float32", "Add", "Div", 0, {}),
        ("float32", "Add", "Div", 49, {}),
        ("float32", "Add", "Id", 9_000_001, {"max_subdivs_per_device": 0}),
        ("float64", "Mul", "Id", 1000, {}),
        ("float16", "Max", "Id", 77, {}),
        ("bfloat16", "Min", "Id", 77, {}),
        ("int32", "Add", "Div", 1000, {}),
        ("int64", "Min", "Id", 40_000, {}),
        ("float32", "Add", "Div", 1000, {"subdiv_offsets": (0, -1, 3)}),
    ],
)
@pytest.mark.parametrize("master", ["own", "worker"])
def test_all_reduce(group, master, dtype, merge, final, size, options):
    cluster, devices = group
    count = len(devices)
    reduce = collective_ops.all_reduce if "subdiv_offsets" in options else collective_ops.all_reduce_v2
    values = [noise(size, rank, dtype) for rank in range(count)]
    results = run(
        cluster if master == "own" else cluster.through(master),
        devices,
        lambda x, _, key: reduce(x, count, 1, key, merge, final, **options),
        values,
    )
    expected = {"Add": np.sum, "Mul": np.prod, "Max": np.max, "Min": np.min}[merge](np.float64(values), 0)
    expected = (expected / (count if final == "Div" else 1)).astype(values[0].dtype)
    np.testing.assert_allclose(np.float64(results[0]), np.float64(expected), rtol=1e-5, atol=1e-5)
    assert all(result.tobytes() == results[0].tobytes() for result in results)


@pytest.mark.parametrize("shape", [(2, 3), (300, 700)])
@pytest.mark.parametrize("gather", [collective_ops.all_gather, collective_ops.all_gather_v2])
def test_gather(group, gather, shape):
    cluster, devices = group
    values = [noise(shape, rank) for rank in range(len(devices))]
    for result in run(cluster, devices, lambda x, _, key: gather(x, len(devices), 1, key), values):
        np.testing.assert_array_equal(result, np.concatenate(values))


@pytest.mark.parametrize(
    "source, shape, dtype", [(0, (), "bool"), (1, (500, 600), "f"), (2, (0, 2), "i"), (3, (5,), "d")]
)
@pytest.mark.parametrize("generation", [1, 2])
def test_broadcast(group, generation, source, shape, dtype):
    cluster, devices = group

    def broadcast(x, rank, key):
        keys = len(devices), 1, key
        if generation == 1 and rank == source:
            return collective_ops.broadcast_send(x, x.shape, x.dtype, *keys)
        if rank == source:
            return collective_ops.broadcast_send_v2(x, *keys)
        receive = collective_ops.broadcast_recv if generation == 1 else collective_ops.broadcast_recv_v2
        return receive(x.shape, x.dtype, *keys)

    values = [
        np.asarray(np.random.default_rng(rank).integers(0, 2, shape), dtype) for rank in range(len(devices))
    ]
    for result in run(cluster, devices, broadcast, values):
        np.testing.assert_array_equal(result, values[source])


def test_all_to_all(group):
    cluster, devices = group
    count = len(devices)
    values = [noise((count, 5), rank) for rank in range(count)]
    results = run(cluster, devices, lambda x, _, key: collective_ops.all_to_all_v2(x, count, 1, key), values)
    np.testing.assert_array_equal(results, np.swapaxes(values, 0, 1))


def test_inside_loops_and_functions(group):
    cluster, devices = group
    count = len(devices)

    def twice_in_a_function(x, _, key):
        mean = tf.function(
            lambda x: collective_ops.all_reduce_v2(x, count, 1, key, "Add", "Div"),
            experimental_attributes={"_noinline": True},
        )
        return mean(mean(x) + 1)

    values = [noise(20, rank) for rank in range(count)]
    for result in run(cluster, devices, twice_in_a_function, values):
        np.testing.assert_allclose(result, np.mean(values, 0) + 1, atol=1e-5)

    def body(turn, *xs):
        sums = []
        for where, x in zip(devices, xs, strict=True):
            with tf.device(where):
                sums.append(collective_ops.all_reduce_v2(x, count, 1, 7, "Add", "Id"))
        return turn + 1, *sums

    with tf.Graph().as_default(), cluster.session() as session:
        ends = tf.while_loop(lambda turn, *_: turn < 3, body, [0, *values], parallel_iterations=1)[1:]
        for result in session.run(ends, options=with_key(7)):
            np.testing.assert_allclose(result, np.sum(values, 0) * count**2, rtol=1e-4, atol=1e-3)


def test_reduce_scatter(trio):
    def scatter(x, _, key):
        keys = {"group_size": 3, "group_key": 1, "instance_key": key, "ordering_token": []}
        return tf.raw_ops.CollectiveReduceScatterV2(input=x, merge_op="Add", final_op="Div", **keys)

    values = [noise((6, 4), rank) for rank in range(3)]
    np.testing.assert_allclose(
        np.concatenate(run(trio, WORKERS, scatter, values)), np.mean(values, 0), atol=1e-6
    )
    with pytest.raises(tf.errors.InvalidArgumentError, match="multiple of the group's size"):
        run(trio, WORKERS, scatter, [value[:4] for value in values])


def test_communicators_place_slices_by_their_ranks(trio):
    ranks = [1, 2, 0]

    def both(x, position, key):
        size, group_key = collective_ops.assign_group_v2([[9, 8, 7], [0, 1, 2]], position, key)
        communicator = collective_ops.initialize_communicator(group_key, ranks[position], size)
        return collective_ops.all_reduce_v3(communicator, x, "Max"), collective_ops.all_to_all_v3(
            communicator, x
        )

    values = [noise((3, 2), rank) for rank in range(3)]
    for position, (largest, slices) in enumerate(run(trio, WORKERS, both, values)):
        np.testing.assert_array_equal(largest, np.max(values, 0))
        np.testing.assert_array_equal(slices[ranks], [value[position] for value in values])


class Replica:
    """One worker's own client, as in between-graph replication."""

    def __init__(self, cluster, task, timeout=0, key=1):
        # Every graph of V2 collectives derives one graph key, so another group must name its own.
        self.options = None if key == 1 else with_key(key)
        with tf.Graph().as_default() as graph, tf.device(WORKERS[task]):
            self.x = tf.placeholder("float32")
            self.sum = collective_ops.all_reduce_v2(self.x, 3, key, key, timeout=timeout)
        self.session = tf.Session(
            cluster.target_of("worker", task), graph, tf.ConfigProto(operation_timeout_in_ms=30_000)
        )

    def step(self, size):
        try:
            return self.session.run(self.sum, {self.x: np.ones(size)}, self.options)[0]
        except tf.errors.OpError as error:
            return error


def step_all(replicas, sizes=(4, 4, 4)):
    with ThreadPoolExecutor(3) as threads:
        return list(threads.map(Replica.step, replicas, sizes))


@pytest.fixture
def replicas(trio):
    clients = [Replica(trio, task, timeout=2) for task in range(3)]
    yield clients
    for client in clients:
        client.session.close()


@pytest.mark.parametrize("odd_size", [5, 1_000_000])
def test_another_shape_fails_every_member_and_does_not_stick(replicas, odd_size):
    for _ in range(2):
        for error in step_all(replicas, (4, odd_size, 4)):
            assert isinstance(error, tf.errors.InvalidArgumentError)
            assert f"{WORKERS[1]} has an all-reduce by Add of float[{odd_size}]" in error.message
        assert step_all(replicas) == [3, 3, 3]


def test_a_missing_member_is_named(replicas):
    for error in step_all(replicas[:2]):
        assert isinstance(error, tf.errors.DeadlineExceededError)
        assert "none from /job:worker/replica:0/task:2" in error.message
    assert step_all(replicas) == [3, 3, 3]
    for error in step_all(replicas[:2]):
        assert f"has not begun on {WORKERS[2]}" in error.message
    # That collective fails on the late member too.
    assert f"has not begun on {WORKERS[2]}" in replicas[2].step(4).message
    assert step_all(replicas) == [3, 3, 3]


def test_a_missing_member_holds_up_and_fails_no_other_group(trio, replicas):
    patient = [Replica(trio, task, key=2) for task in range(3)]
    with ThreadPoolExecutor() as threads:
        early = [threads.submit(replica.step, 4) for replica in patient[:2]]
        assert step_all(replicas) == [3, 3, 3]
        assert all(isinstance(error, tf.errors.DeadlineExceededError) for error in step_all(replicas[:2]))
        assert [patient[2].step(4), *(step.result() for step in early)] == [3, 3, 3]
    for replica in patient:
        replica.session.close()


def test_a_missing_member_is_given_up_without_any_timeout(tmp_path):
    with Cluster(tmp_path, ["--start-timeout=3"], served("worker"), worker=3) as cluster:
        replicas = [Replica(cluster, task) for task in range(3)]
        assert step_all(replicas) == [3, 3, 3]
        for error in step_all(replicas[:2]):
            assert isinstance(error, tf.errors.DeadlineExceededError)
            assert f"has not begun on {WORKERS[2]}" in error.message and "--start-timeout" in error.message
        for replica in replicas:
            replica.session.close()


def test_a_steps_timeout_names_the_member(trio):
    with pytest.raises(tf.errors.DeadlineExceededError, match="none from /job:worker/replica:0/task:2"):
        values = [noise(3, rank) for rank in range(2)]
        run(
            trio,
            WORKERS[:2],
            lambda x, _, key: collective_ops.all_reduce_v2(x, 3, 1, key),
            values,
            operation_timeout_in_ms=700,
        )


@pytest.mark.parametrize("dead", [0, 2], ids=["leader", "follower"])
def test_a_dead_member_is_named_and_may_come_back(trio, replicas, dead):
    assert step_all(replicas) == [3, 3, 3]
    replicas.pop(dead).session.close()
    trio.kill("worker", dead)
    for error in step_all(replicas):
        assert isinstance(error, tf.errors.UnavailableError)
        assert f"/job:worker/replica:0/task:{dead}" in error.message
    trio.start("worker", dead)
    replicas.insert(dead, Replica(trio, dead, timeout=2))
    assert step_all(replicas) == [3, 3, 3]


def test_sequential_execution_orders_by_instance_key(trio):
    with tf.Graph().as_default():
        sums = []
        for where in WORKERS:
            with tf.device(where):
                sums += [collective_ops.all_reduce(tf.random.normal([2]), 3, 1, key) for key in (1, 3, 2)]
        metadata = tf.RunMetadata()
        with trio.session(experimental={"collective_deterministic_sequential_execution": True}) as session:
            session.run(sums, options=tf.RunOptions(output_partition_graphs=True), run_metadata=metadata)
    assert len(metadata.partition_graphs) == 3
    for graph in metadata.partition_graphs:
        nodes = {node.attr["instance_key"].i: node for node in graph.node if node.op == "CollectiveReduce"}
        assert [nodes[key].input[1:] for key in (3, 2, 1)] == [
            [],
            [f"^{nodes[3].name}"],
            [f"^{nodes[2].name}"],
        ]


def test_a_stock_member_with_other_settings(tmp_path):
    config = (
        served("chief", "collective_nccl: true recv_buf_max_chunk: -1")
        + "rpc_options { cache_rpc_response: true }"
    )
    with Cluster(tmp_path, config=config, chief=1, worker=1) as cluster:
        values = [noise(100_000, rank) for rank in range(2)]
        devices = [device("chief"), WORKERS[0]]
        for result in run(
            cluster, devices, lambda x, _, key: collective_ops.all_reduce_v2(x, 2, 1, key), values
        ):
            np.testing.assert_array_equal(result, values[0] + values[1])
