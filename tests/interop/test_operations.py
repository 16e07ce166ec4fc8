"""A task as its operator sees it, and as a stock client does when things go wrong."""

import json
import os
import re
import signal
import subprocess
import sys
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import grpc
import pytest
import tensorflow.compat.v1 as tf

from cluster import RUNNEL, Cluster, device, free_addresses, wait_until

ROOT = Path(__file__).parents[2]
PS, WORKER = device("ps"), device("worker")


@pytest.fixture(autouse=True)
def graph():
    with tf.Graph().as_default():
        yield


def runnel(*arguments):
    return subprocess.run([RUNNEL, *map(str, arguments)], capture_output=True, text=True, timeout=120)


def resident_mb(cluster):
    pages = (Path(f"/proc/{task.pid}/statm").read_text().split()[1] for task in cluster.processes.values())
    return sum(map(int, pages)) * os.sysconf("SC_PAGESIZE") / 2**20


def field(number, content):
    size, length = len(content), b""
    while size > 127:
        size, length = size >> 7, length + bytes([size & 127 | 128])
    return bytes([number << 3 | 2]) + length + bytes([size]) + content


def pulled(floats):
    with tf.device(PS):
        source = tf.random.uniform([floats], 1, 1)
    with tf.device(WORKER):
        return tf.reduce_sum(source)


@pytest.mark.parametrize("flags, path", [((), "shared memory"), (["--no-shared-memory"], "gRPC stream")])
def test_a_cluster_trains_over_tls(tmp_path, flags, path):
    subprocess.run([ROOT / "tools/make_certificates.sh", tmp_path / "tls", "127.0.0.1"], check=True)
    files = {"cert": "127.0.0.1.crt", "key": "127.0.0.1.key", "ca": "ca.crt"}
    tls = [f"--tls-{role}={tmp_path}/tls/{name}" for role, name in files.items()]
    with Cluster(tmp_path, [*tls, "--allow-from=127.0.0.1", *flags], ps=1, worker=2) as cluster:
        train = ["train", ROOT / "examples/digits/training.meta", "--init=init", "--step=train", "--steps=50"]
        assert runnel(*train, "--output=loss", "--target", cluster.target, *tls).returncode == 0
        assert f"by {path}" in runnel("status", cluster.target, *tls).stdout
        assert "whether it wants TLS" in runnel("status", cluster.target).stderr


def test_health_metrics_and_json_logs(tmp_path):
    (address,) = free_addresses(1)
    with Cluster(tmp_path, ["--metrics", address, "--log-format=json"], worker=1) as cluster:
        channel = grpc.insecure_channel(cluster.jobs["worker"][0])
        serving = b"\x08\x01"
        assert channel.unary_unary("/grpc.health.v1.Health/Check")(b"", timeout=10) == serving
        watch = channel.unary_stream("/grpc.health.v1.Health/Watch")(b"", timeout=60)
        assert next(watch) == serving
        with cluster.session() as session:
            session.run(tf.Variable(tf.random.uniform([1 << 20])).initializer)
            page = (
                urllib.request.build_opener(urllib.request.ProxyHandler({}))
                .open(f"http://{address}/metrics")
                .read()
                .decode()
            )
        metrics = {name: float(value) for name, value in re.findall(r"^runnel_(\S+) (\S+)$", page, re.M)}
        assert metrics["sessions"] == metrics["steps_total"] == 1 and metrics["tensor_bytes"] >= 4 << 20
        assert metrics['calls_total{code="OK"}'] >= 3 and metrics["open_calls"] >= 1
        documented = (ROOT / "docs/guides/operating.md").read_text()
        assert all(f"`{name.partition('{')[0]}" in documented for name in metrics)

        cluster.processes["worker", 0].terminate()
        with pytest.raises(grpc.RpcError, match="shutting down"):
            next(watch)
        assert cluster.processes["worker", 0].wait() == 0
        lines = [json.loads(line) for line in cluster.log("worker").splitlines()]
        assert lines[-1]["level"] == "info" and lines[-1]["message"].endswith("is stopping on SIGTERM")


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can be another user")
def test_a_stranger_may_probe_health_and_nothing_else(tmp_path):
    script = """if True:
        import grpc, os, sys
        channel = grpc.insecure_channel(sys.argv[1])
        os.setuid(54321)
        assert channel.unary_unary("/grpc.health.v1.Health/Check")(b"", timeout=30) == b"\\x08\\x01"
        for method in ["grpc.health.v1.Health/Watch", "runnel.Channel/Open", "runnel.StatusService/Describe"]:
            try:
                channel.unary_unary(f"/{method}")(b"", timeout=30)
            except grpc.RpcError as error:
                print(error.code().name, "user 54321" in error.details())
    """
    with Cluster(tmp_path, worker=1) as cluster:
        said = subprocess.check_output([sys.executable, "-c", script, cluster.jobs["worker"][0]], text=True)
        assert said.splitlines() == ["PERMISSION_DENIED True"] * 3
        assert "--allow-from cluster,127.0.0.1" in cluster.log("worker")


def test_the_systemd_units_command_starts_a_task(tmp_path):
    unit = (ROOT / "examples/systemd/runnel.service").read_text()
    program, verb, *flags = re.search("^ExecStart=(.*)", unit, re.M)[1].split()
    assert (Path(program).name, verb) == ("runnel", "serve")
    (flags[flags.index("--metrics") + 1],) = free_addresses(1)
    with Cluster(tmp_path, flags, worker=1) as cluster:
        assert runnel("status", cluster.target).returncode == 0
        assert {json.loads(line)["level"] for line in cluster.log("worker").splitlines()} == {"info"}


def test_metrics_keep_to_the_allowed_addresses(tmp_path):
    (address,) = free_addresses(1)
    with (
        Cluster(tmp_path, ["--metrics", address, "--allow-from=127.0.0.2"], worker=1),
        pytest.raises(OSError),
    ):
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
            f"http://{address}/metrics", timeout=10
        )


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_waiting_step_is_shown_and_a_stopping_master_answers_it(tmp_path, stop):
    with Cluster(tmp_path, worker=1) as cluster, ThreadPoolExecutor() as threads:
        channel = grpc.insecure_channel(cluster.jobs["worker"][0])
        tf.FIFOQueue(1, "float32").dequeue(name="starved")
        # The calls are made by hand, since a stock session cannot be closed once its master has gone.
        definition = tf.get_default_graph().as_graph_def().SerializeToString()
        create = field(1, definition)
        handle = channel.unary_unary("/tensorflow.MasterService/CreateSession")(create)[:18]
        step = threads.submit(
            channel.unary_unary("/tensorflow.MasterService/RunStep"), handle + field(3, b"starved")
        )
        wait_until(
            lambda: "for node 'starved' (op QueueDequeueV2)" in runnel("status", cluster.target).stdout
        )
        cluster.processes["worker", 0].send_signal(stop)
        assert step.exception().code() == grpc.StatusCode.UNAVAILABLE
        assert cluster.processes["worker", 0].wait() == 0


def test_a_frozen_peer_is_lost_and_a_busy_one_is_not(tmp_path):
    total, turns = pulled(1 << 20), tf.placeholder("int32", [])
    with tf.device(PS):
        slow = tf.while_loop(
            lambda i, _: i < turns, lambda i, x: (i + 1, tf.sin(x)), [0, tf.ones([1 << 20])]
        )[0]
    with Cluster(tmp_path, ["--peer-timeout=2"], ps=1, worker=1) as cluster, cluster.session() as session:
        assert session.run(total) == 1 << 20
        for count in (4**power for power in range(5, 12)):
            began = time.monotonic()
            assert session.run(slow, {turns: count}) == count
            if time.monotonic() - began > 3:
                break

        before = resident_mb(cluster)
        cluster.processes["ps", 0].send_signal(signal.SIGSTOP)
        with pytest.raises(tf.errors.DeadlineExceededError, match="/job:ps"):
            session.run(total, options=tf.RunOptions(timeout_in_ms=1000))
        for _ in range(50):
            with pytest.raises((tf.errors.DeadlineExceededError, tf.errors.UnavailableError)):
                session.run(total, options=tf.RunOptions(timeout_in_ms=20))
        with pytest.raises(tf.errors.UnavailableError, match="/job:ps"):
            session.run(total)
        cluster.processes["ps", 0].send_signal(signal.SIGCONT)
        assert session.run(total) == 1 << 20
        assert resident_mb(cluster) - before < 100


def test_an_oversized_step_fails_alone_and_closing_gives_memory_back(tmp_path):
    size = tf.placeholder("int64", [])
    kept = tf.Variable(tf.random.uniform([50 << 20]))
    total = tf.reduce_sum(tf.random.uniform([size]))
    with Cluster(tmp_path, ["--memory-limit=512MiB"], worker=1) as cluster:
        with cluster.session() as session:
            before = resident_mb(cluster)
            session.run(kept.initializer)
            for floats in (100 << 20, 2 << 30, 1 << 40):
                with pytest.raises(tf.errors.ResourceExhaustedError, match="--memory-limit"):
                    session.run(total, {size: floats})
            assert session.run(total, {size: 50 << 20}) > 0 and resident_mb(cluster) > before + 190
        wait_until(lambda: resident_mb(cluster) < before + 20)


def test_a_graph_past_a_limit_is_refused_and_the_task_goes_on(tmp_path):
    too_many, attr = field(1, b"") * 5_000_001, b""
    for _ in range(40):
        attr = field(10, field(2, field(1, b"f") + field(2, attr)))
    too_deep = field(1, field(5, field(1, b"f") + field(2, attr)))
    with Cluster(tmp_path, worker=1) as cluster:
        channel = grpc.insecure_channel(cluster.jobs["worker"][0])
        for method, number in (("MasterService/CreateSession", 1), ("WorkerService/RegisterGraph", 2)):
            for graph, code, cause in (
                (too_many, grpc.StatusCode.RESOURCE_EXHAUSTED, "5000001 nodes, and the limit is 5000000"),
                (too_deep, grpc.StatusCode.INVALID_ARGUMENT, "nest"),
            ):
                with pytest.raises(grpc.RpcError, match=cause) as refusal:
                    channel.unary_unary(f"/tensorflow.{method}")(field(number, graph), timeout=120)
                assert refusal.value.code() == code
        with cluster.session() as session:
            assert session.run(tf.constant(2) + 1) == 3


def test_closed_sessions_leave_no_memory_or_threads(tmp_path):
    total = pulled(1 << 16)
    with Cluster(tmp_path, ps=1, worker=1) as cluster:

        def threads():
            return sum(len(os.listdir(f"/proc/{task.pid}/task")) for task in cluster.processes.values())

        def come_and_go(sessions):
            for _ in range(sessions):
                with cluster.session() as session:
                    assert session.run(total) == 1 << 16

        come_and_go(20)
        memory_before, threads_before = resident_mb(cluster), threads()
        come_and_go(300)
        wait_until(lambda: threads() <= threads_before + 4)
        assert resident_mb(cluster) - memory_before < 8


def test_a_session_closes_although_its_peer_is_frozen(tmp_path):
    total = pulled(1)
    with Cluster(tmp_path, ["--peer-timeout=2"], ps=1, worker=1) as cluster, ThreadPoolExecutor() as threads:
        session = cluster.session(operation_timeout_in_ms=0)
        assert session.run(total) == 1
        cluster.processes["ps", 0].send_signal(signal.SIGSTOP)
        closed = wait([threads.submit(session.close)], timeout=60).done
        cluster.processes["ps", 0].send_signal(signal.SIGCONT)
        assert closed


def test_a_second_task_on_a_port_says_so_and_the_first_goes_on(tmp_path):
    with Cluster(tmp_path, worker=1) as cluster:
        (address,) = cluster.jobs["worker"]
        second = runnel("serve", "--cluster", f"worker={address}")
        assert second.returncode == 1 and f"cannot listen on {address}" in second.stderr
        assert runnel("status", cluster.target).returncode == 0


def test_64_clients_lose_no_update_and_memory_stays_flat(tmp_path):
    clients, rounds = 64, 5
    steps = -(-int(os.environ.get("SOAK_STEPS", "10000")) // (clients * rounds))
    with tf.device(PS):
        counts = tf.Variable(tf.zeros([256], "int64"), use_resource=True)
    with tf.device(WORKER):
        add = counts.assign_add(tf.random.uniform([256], 1, 2, "int64"), read_value=False)
    with Cluster(tmp_path, ps=1, worker=1) as cluster, ThreadPoolExecutor(clients) as threads:

        def client(_):
            with cluster.session(add.graph, isolate_session_state=False) as session:
                for _ in range(steps):
                    session.run(add)

        with cluster.session(isolate_session_state=False) as owner:
            owner.run(counts.initializer)
            memory = []
            for _ in range(rounds):
                list(threads.map(client, range(clients)))
                memory.append(round(resident_mb(cluster), 1))
            print(f"{steps * clients * rounds} steps; MiB after each fifth: {memory}")
            assert set(owner.run(counts)) == {steps * clients * rounds}
            assert memory[-1] - memory[1] < 16
