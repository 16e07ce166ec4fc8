"""A stock client uses Runnel as its master."""

import collections
import functools
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tensorflow.compat.v1 as tf
from tensorflow.core.protobuf.config_pb2 import CallableOptions

from cluster import AS_WRITTEN, Cluster, device, wait_until

CHIEF, PS, WORKER = map(device, ["chief", "ps", "worker"])


@pytest.fixture(autouse=True)
def graph():
    with tf.Graph().as_default():
        yield


@pytest.fixture
def runnel(cluster):
    return cluster.through("worker")


def partition_nodes(session, fetches, feeds=None):
    metadata = tf.RunMetadata()
    session.run(fetches, feeds, tf.RunOptions(output_partition_graphs=True), metadata)
    return [node for graph in metadata.partition_graphs for node in graph.node]


def branch_on(where):
    x = tf.placeholder("float32", [])
    with tf.device(where):
        return x, tf.cond(x > 0, lambda: x * 2, lambda: x - 1)


def test_nodes_lie_where_stock_puts_them(cluster, runnel):
    x = tf.placeholder("float32", [None], "x")
    with tf.device("/job:ps"):
        ref, resource = tf.Variable([1.0], use_resource=False), tf.Variable([2.0])
        doubled = tf.add(x, x, "doubled")
    with tf.device("/job:chief/cpu:0"):
        updates = [tf.raw_ops.AssignAdd(ref=ref, value=x, name="ref_update")]
        updates.append(tf.raw_ops.AssignAddVariableOp(resource=resource.handle, value=x, name="update"))
        noise = tf.sin(x, "sine")
    with tf.colocate_with(doubled):
        follower = tf.cos(noise, "follower")
    fetches = [*updates, follower, tf.shape(doubled, "shape")]
    names = ["doubled", "ref_update", "update", "sine", "follower", "shape"]
    places = []
    for master in (cluster, runnel):
        with master.session(graph_options=AS_WRITTEN) as session:
            session.run(tf.global_variables_initializer())
            places.append(
                {n.name: n.device for n in partition_nodes(session, fetches, {x: [1]}) if n.name in names}
            )
    assert places[1] == places[0]
    assert len(places[0]) == len(names)


def test_a_tensor_crosses_once_to_each_task(runnel):
    x = tf.placeholder("float32")
    with tf.device(PS):
        y = tf.sin(x)
    readers = []
    for where in (WORKER, CHIEF):
        with tf.device(where):
            readers += [tf.cos(y), tf.exp(y), y * y]
    with runnel.session() as session:
        sends = [n for n in partition_nodes(session, readers, {x: 1}) if n.op == "_Send" and n.device == PS]
    assert sorted(n.attr["recv_device"].s.decode() for n in sends) == [CHIEF, WORKER]


def test_a_ref_is_read_after_its_readers_control_inputs(runnel):
    with tf.device(PS):
        v = tf.Variable(0, use_resource=False)
    with tf.device(CHIEF):
        late = tf.cast(tf.random_uniform([]) < 2, "int32")
    with tf.device(WORKER), tf.control_dependencies([v.assign_add(late)]):
        seen = tf.negative(v._ref())
    with runnel.session() as session:
        session.run(v.initializer)
        assert [session.run(seen) for _ in range(3)] == [-1, -2, -3]


def test_a_stock_task_runs_an_op_that_runnel_lacks(runnel):
    with tf.device(CHIEF):
        on_stock = tf.identity(tf.raw_ops.Fact())
    with tf.device(PS):
        on_runnel = tf.identity(tf.raw_ops.Fact())
    with runnel.session() as session:
        assert session.run(on_stock)
        with pytest.raises(tf.errors.UnimplementedError, match="Fact"):
            session.run(on_runnel)


@pytest.mark.parametrize("failing", [PS, WORKER, CHIEF])
def test_the_client_gets_the_root_cause_and_goes_on(runnel, failing):
    index = tf.placeholder("int32", [])
    with tf.device(failing):
        picked = tf.gather([1, 2], index, name="culprit")
    results = []
    for where in (PS, WORKER, CHIEF):
        with tf.device(where):
            results.append(picked + 1)
    with runnel.session() as session:
        for _ in range(10):
            with pytest.raises(tf.errors.InvalidArgumentError) as caught:
                session.run(results, {index: 2})
            assert caught.value.op.name == "culprit"
            assert "cannot receive" not in caught.value.message
            assert session.run(results, {index: 1}) == [3, 3, 3]


def test_a_callable_connects_tensors_and_repeats_fetches(either_master):
    x, other = tf.placeholder("float32"), tf.placeholder("float32")
    with tf.device(PS):
        y, z = x + 1, other * 10
    options = CallableOptions(feed=[x.name], fetch=[z.name, y.name])
    options.tensor_connection.add(from_tensor=y.name, to_tensor=other.name)
    with either_master.session() as session:
        assert session._make_callable_from_options(options)(np.float32(2)) == [30, 3]


def test_a_partial_run_refuses_what_it_cannot_compute_yet(runnel):
    a, b = tf.placeholder("float32"), tf.placeholder("float32")
    with tf.device(CHIEF):
        first = a + 1
    with tf.device(PS):
        second = first * b
    with runnel.session() as session:
        handle = session.partial_run_setup([first, second], [a, b])
        with pytest.raises(tf.errors.InvalidArgumentError, match="can't be computed"):
            session.partial_run(handle, second, {a: 1})
        assert session.partial_run(handle, first, {a: 1}) == 2
        with pytest.raises(tf.errors.InvalidArgumentError, match="already been fed"):
            session.partial_run(handle, second, {a: 1, b: 1})
        assert session.partial_run(handle, second, {b: 4}) == 8


def test_reset_clears_only_the_named_containers(tmp_path):
    with tf.device(PS):
        kept = tf.Variable(1)
        with tf.container("scratch"):
            cleared = tf.Variable(2)
    with Cluster(tmp_path, ps=1, worker=1) as cluster:
        old = cluster.session(isolate_session_state=False)
        old.run([kept.initializer, cleared.initializer])
        tf.Session.reset(cluster.target, ["scratch"])
        with pytest.raises(tf.errors.AbortedError):
            old.run(kept)
        del old
        with tf.Session(cluster.target) as session:
            assert session.run([tf.is_variable_initialized(v) for v in (kept, cleared)]) == [True, False]


@pytest.mark.parametrize("master", ["chief", "worker"])
def test_each_cpu_device_has_its_own_state_and_a_loop_spans_them(tmp_path, master):
    places = [device(job, cpu=cpu) for job in ("ps", "chief") for cpu in (0, 2)]
    variables = []
    for number, where in enumerate(places):
        with tf.device(where):
            variables.append(tf.raw_ops.VarHandleOp(dtype="int32", shape=[], shared_name="same"))
            tf.add_to_collection(
                "init", tf.raw_ops.AssignVariableOp(resource=variables[-1], value=number + 1)
            )

    def body(turn, total):
        for handle in variables:
            with tf.device(handle.device):
                total = total * 2 + tf.raw_ops.ReadVariableOp(resource=handle, dtype="int32")
        return turn + 1, total

    total = tf.while_loop(lambda turn, _: turn < 2, body, [0, 0])[1]
    with (
        Cluster(tmp_path, config="device_count { key: 'CPU' value: 3 }") as cluster,
        cluster.through(master).session() as session,
    ):
        assert len(session.list_devices()) == 9
        session.run(tf.get_collection("init"))
        assert session.run(total) == 26 * 16 + 26


def test_an_absent_task_holds_up_only_the_graphs_that_name_it(tmp_path):
    here = tf.constant(1) + 1
    with Cluster(tmp_path, ps=1, worker=1) as cluster, ThreadPoolExecutor() as pool:
        cluster.kill("ps")
        session = cluster.session(operation_timeout_in_ms=0)
        assert session.run(here) == 2
        with cluster.session(device_filters=["/job:worker"]) as filtered:
            assert [d.name for d in filtered.list_devices()] == [WORKER]
        with tf.device(PS):
            there = here + 1
        with pytest.raises(tf.errors.DeadlineExceededError, match="waiting for /job:ps.*start it"):
            session.run(there, options=tf.RunOptions(timeout_in_ms=1000))
        with (
            pytest.raises(tf.errors.DeadlineExceededError, match="waiting for /job:ps"),
            cluster.session(operation_timeout_in_ms=1000) as hasty,
        ):
            hasty.run(there)
        step = pool.submit(session.run, there)
        cluster.start("ps")
        assert step.result(60) == 3
        session.close()


def test_closing_a_session_ends_its_steps(runnel):
    with tf.device(PS):
        queue = tf.FIFOQueue(1, "int32", [[]])
        fill, size = queue.enqueue_many([[1, 2]]), queue.size()
    with ThreadPoolExecutor() as pool:
        with runnel.session() as session:
            step = pool.submit(session.run, fill)
            wait_until(lambda: session.run(size) == 1)
        with pytest.raises(tf.errors.CancelledError):
            step.result(60)


@pytest.mark.parametrize("shares", [False, True])
def test_a_propagated_cluster_shares_state_on_request(either_master, shares):
    spec = tf.train.ClusterSpec({"all": sum(either_master.jobs.values(), [])}).as_cluster_def()
    config = {"cluster_def": spec, "experimental": {"share_session_state_in_clusterspec_propagation": shares}}
    with tf.device("/job:all/task:1"):
        v = tf.Variable(1, name=f"propagated_{shares}_{either_master.target[-5:]}")
    with either_master.session(**config) as first, either_master.session(**config) as second:
        first.run(v.initializer)
        assert second.run(tf.is_variable_initialized(v)) == shares


@pytest.mark.parametrize("where", [PS, CHIEF])
@pytest.mark.parametrize(
    "experimental, op",
    [
        ({}, "Switch"),
        ({"disable_functional_ops_lowering": True}, "StatelessIf"),
        ({"executor_type": "SINGLE_THREADED_EXECUTOR"}, "StatelessIf"),
    ],
)
def test_functional_ops_are_lowered_unless_asked(runnel, experimental, op, where):
    x, y = branch_on(where)
    with runnel.session(experimental=experimental) as session:
        assert {n.op for n in partition_nodes(session, y, {x: 1})} & {"Switch", "StatelessIf"} == {op}
        assert [session.run(y, {x: value}) for value in (2, -2)] == [4, -3]


@pytest.mark.parametrize(
    "experimental, error",
    [
        ({"executor_type": "OTHER"}, tf.errors.NotFoundError),
        ({"session_metadata": {"version": -1}}, tf.errors.InvalidArgumentError),
        ({"disable_output_partition_graphs": True}, tf.errors.InvalidArgumentError),
    ],
)
def test_settings_that_refuse(runnel, experimental, error):
    x, y = branch_on(PS)
    with pytest.raises(error, match=next(iter(experimental))):
        partition_nodes(runnel.session(experimental=experimental), y, {x: 1})


def test_settings_that_pythons_sessions_live_with(runnel):
    label = {"name": "model", "version": 3}
    inert = {"use_tfrt": True, "enable_mlir_bridge": True, "xla_fusion_autotuner_thresh": 2}
    experimental = {"session_metadata": label, "optimize_for_static_graph": True, **inert}
    x, y = branch_on(CHIEF)
    for _ in range(2):
        with runnel.session(experimental=experimental, share_cluster_devices_in_session=True) as session:
            metadata = tf.RunMetadata()
            assert session.run(y, {x: 1}, run_metadata=metadata) == 2
            assert session.run(y + 1, {x: 1}) == 3
            assert metadata.session_metadata == type(metadata.session_metadata)(**label)
    assert [runnel.log("worker").count(f"{name} has no effect") for name in inert] == [1, 1, 1]


def test_floats_cross_as_bfloat16_on_request(either_master):
    x = tf.placeholder("float32")
    with tf.device(PS):
        third = x / 3
    with tf.device(CHIEF):
        y = third * 2
    with either_master.session(graph_options={"enable_bfloat16_sendrecv": True}) as session:
        assert session.run(y, {x: 1}) == 0.6640625


def test_an_unneeded_node_must_be_placeable_unless_the_graph_is_pruned(runnel):
    y = tf.constant(1)
    with tf.device("/job:absent"):
        tf.negative(y, "stray")
    with runnel.session(graph_options={"place_pruned_graph": True}) as session:
        assert session.run(y) == 1
    with runnel.session() as session, pytest.raises(tf.errors.InvalidArgumentError, match="stray"):
        session.run(y)


def test_placement_is_logged(runnel):
    with tf.device(PS):
        y = tf.constant(1, name="logged")
    with runnel.session(log_device_placement=True) as session:
        session.run(y)
    assert f"logged: (Const): {PS}\n" in runnel.log("worker")


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGTERM])
def test_synchronous_replicas_train_and_outlive_their_parameter_server(tmp_path, monkeypatch, fault):
    # A worker otherwise looks only every 30 s for the chief to have restored the model.
    manager = tf.train.SessionManager
    monkeypatch.setattr(
        manager, "__init__", functools.partialmethod(manager.__init__, recovery_wait_secs=0.1)
    )
    last_step, crash_after, truth = 150, 60, np.float32([[1], [-2], [0.5]])
    history = collections.defaultdict(list)

    def replica(cluster, task):
        dice = np.random.default_rng(task)
        setter = tf.train.replica_device_setter(
            cluster=cluster.jobs, worker_device=f"/job:worker/task:{task}"
        )
        with tf.Graph().as_default(), tf.device(setter):
            x, ids = tf.placeholder("float32", [16, 3]), tf.placeholder("int32", [16])
            weights, offsets = tf.Variable(tf.zeros([3, 1])), tf.Variable(tf.ones([4, 1]))
            loss = tf.reduce_mean(tf.square(x @ weights + tf.gather(offsets, ids) - x @ truth))
            tf.summary.scalar("loss", loss)
            step = tf.train.get_or_create_global_step()
            optimizer = tf.train.SyncReplicasOptimizer(tf.train.GradientDescentOptimizer(0.2), 2, 2)
            train = optimizer.minimize(loss, step)
            with tf.train.MonitoredTrainingSession(
                cluster.target_of("worker", task),
                is_chief=task == 0,
                checkpoint_dir=str(tmp_path / "checkpoints"),
                hooks=[optimizer.make_session_run_hook(task == 0)],
                save_checkpoint_steps=20,
                stop_grace_period_secs=5,
                config=tf.ConfigProto(operation_timeout_in_ms=60_000),
            ) as session:
                while not finished(task) and not session.should_stop():
                    feeds = {x: dice.normal(size=(16, 3)), ids: dice.integers(0, 4, 16)}
                    history[task].append(session.run([step, loss, train], feeds)[:2])
                    if task == 0 and history[0][-1][0] >= crash_after and "crash" not in history:
                        history["crash"] = len(history[0])
                        cluster.processes["ps", 0].send_signal(fault)
                        cluster.processes["ps", 0].wait(30)
                        cluster.start("ps")

    def finished(task):
        return task == 0 and history[0] and history[0][-1][0] >= last_step

    with Cluster(tmp_path, ps=1, worker=2) as cluster, ThreadPoolExecutor() as pool:
        follower = pool.submit(replica, cluster, 1)
        pool.submit(replica, cluster, 0).result(300)
        follower.result(300)

    (step_before, _), (step_after, loss_after) = history[0][history["crash"] - 1 : history["crash"] + 1]
    assert step_before - 25 <= step_after <= step_before + 2
    assert loss_after < history[0][0][1] / 10
    assert history[1][-1][0] > step_before
    saved = tf.train.load_checkpoint(tf.train.latest_checkpoint(tmp_path / "checkpoints"))
    np.testing.assert_allclose(saved.get_tensor("Variable"), truth, atol=0.01)
