"""The channel between Runnel tasks, on each carrier."""

import contextlib
import os
import re
import select
import shutil
import signal
import socket
import socketserver
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import tensorflow.compat.v1 as tf
from tensorflow.python.ops import collective_ops

from cluster import AS_WRITTEN, RUNNEL, Cluster, device, free_addresses, wait_until

PS, WORKER = device("ps"), device("worker")
CARRIERS = {
    "shared memory": (),
    "socket": ("--no-shared-memory",),
    "gRPC stream": ("--no-shared-memory", "--transport", "grpc"),
    "UCX": ("--transport", "ucx"),
}
STEPS_OF_EACH_CLIENT = int(os.environ.get("STRESS_STEPS", "40"))
PATH_LINE = r"  (\S+) by ([\w ]+): (\d+) bytes sent in (\d+) frames, (\d+) bytes received"


@pytest.fixture(autouse=True)
def graph():
    with tf.Graph().as_default():
        yield


@pytest.fixture(params=CARRIERS)
def carrier(request):
    return request.param


@pytest.fixture
def pair(tmp_path, carrier):
    with Cluster(tmp_path, CARRIERS[carrier], ps=1, worker=1) as cluster:
        yield cluster


def sent_by_ps(target):
    """Bytes and frames by path."""
    report = subprocess.check_output([RUNNEL, "status", target], text=True)
    lines = re.findall(PATH_LINE, report)
    return {path: (int(size), int(frames)) for peer, path, size, frames, _ in lines if "job:ps" not in peer}


def pulled_sum(count, dtype="int32"):
    size = tf.placeholder_with_default(np.int64(count), [])
    with tf.device(PS):
        ones = tf.fill([size], tf.constant(1, dtype))
    with tf.device(WORKER):
        return tf.reduce_sum(ones)


def loopback_bytes():
    return int(Path("/proc/net/dev").read_text().split("lo:")[1].split()[0])


def cpu_seconds(process):
    return (
        sum(
            int((task / "schedstat").read_text().split()[0])
            for task in Path(f"/proc/{process.pid}/task").iterdir()
        )
        / 1e9
    )


def peak_mb(process):
    return int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]) / 1024


def test_the_bytes_take_the_carrier(pair, carrier):
    total = pulled_sum(2**24)
    with pair.session() as session:
        before = loopback_bytes()
        assert session.run(total) == 2**24
        assert (loopback_bytes() - before < 2**25) == (carrier == "shared memory")
    paths = sent_by_ps(pair.target)
    assert paths.pop(carrier)[0] > 2**26
    assert all(size < 1000 for size, _ in paths.values())
    assert "warning" not in pair.log("worker") + pair.log("ps")


def test_small_tensors_share_frames(pair, carrier):
    with tf.device(PS):
        variables = [tf.Variable(np.full(8, index, "f")) for index in range(200)]
        values = [tf.identity(variable) for variable in variables]
    with tf.device(WORKER):
        total = tf.add_n(values)
    with pair.session() as session:
        session.run(tf.global_variables_initializer())
        for _ in range(20):
            np.testing.assert_array_equal(session.run(total), np.full(8, 199 * 100))
    assert sent_by_ps(pair.target)[carrier][1] < 20 * 200 / 4


def test_strings_lists_and_dead_tensors_cross(pair):
    chooses = tf.placeholder("bool", [])
    with tf.device(PS):
        text = tf.strings.as_string(tf.range(tf.cast(chooses, "int32") * 9000))
        items = tf.raw_ops.TensorListFromTensor(
            tensor=tf.cast([chooses], "float32"), element_shape=np.int32([])
        )

    def on_ps():
        with tf.device(PS):
            return tf.size(text)

    with tf.device(WORKER):
        fetches = (
            tf.identity(text),
            tf.raw_ops.TensorListLength(input_handle=items),
            tf.cond(chooses, on_ps, lambda: -1),
        )
    with pair.session(graph_options=AS_WRITTEN) as session:
        text, length, size = session.run(fetches, {chooses: True})
        assert (text[-1], length, size) == (b"8999", 1, 9000)
        assert session.run(fetches, {chooses: False})[2] == -1


def test_a_slow_receiver_slows_its_sender(pair):
    """The sender's loop needs nothing from the receiver, and would otherwise pile up 600 MB."""

    def body(turn, total):
        with tf.device(PS):
            block = tf.fill([2**19], tf.cast(turn, "float32"))
        with tf.device(WORKER):
            square = tf.reshape(block, [512, 1024])
            total += tf.reduce_max(tf.matmul(square, square, transpose_b=True)) / 1024
        return turn + 1, total

    with tf.device(PS):
        total = tf.while_loop(lambda turn, _: turn < 300, body, [0, 0.0])[1]
    with pair.session(graph_options=AS_WRITTEN) as session:
        np.testing.assert_allclose(session.run(total), np.sum(np.arange(300) ** 2), rtol=1e-4)
    assert max(map(peak_mb, pair.processes.values())) < 200


@pytest.mark.parametrize("victim", ["ps", "worker"])
def test_a_peer_dies_in_the_middle(tmp_path, carrier, victim):
    shared_before = set(os.listdir("/dev/shm"))
    total = pulled_sum(2**28)
    with Cluster(tmp_path, CARRIERS[carrier], ps=1, worker=1, master=1) as cluster:
        cluster.target = cluster.target_of("master")
        survivor = cluster.processes["worker" if victim == "ps" else "ps", 0]
        with cluster.session() as session, ThreadPoolExecutor() as threads:
            step = threads.submit(session.run, total)
            wait_until(lambda: peak_mb(cluster.processes["worker", 0]) > 100)
            cluster.processes[victim, 0].send_signal(signal.SIGSTOP)
            time.sleep(0.2)
            cluster.kill(victim)
            with pytest.raises(tf.errors.UnavailableError, match=f"/job:{victim}"):
                step.result()
        cluster.start(victim)
        with cluster.session() as session:
            assert session.run(pulled_sum(1000)) == 1000
        assert survivor.poll() is None
    assert set(os.listdir("/dev/shm")) <= shared_before


def test_an_idle_cluster_uses_no_cpu(pair):
    total = pulled_sum(1000)
    with pair.session() as session:
        for _ in range(20):
            session.run(total)
        time.sleep(0.5)
        before = sum(map(cpu_seconds, pair.processes.values()))
        time.sleep(2)
        assert sum(map(cpu_seconds, pair.processes.values())) - before < 0.02


@pytest.mark.parametrize("disabled", [False, True])
def test_disable_thread_spinning_stops_the_polling(tmp_path, disabled):
    """A task that polls takes the hops without sleeping, and one that does not sleeps for each."""

    def sleeps(process):
        statuses = [(task / "status").read_text() for task in Path(f"/proc/{process.pid}/task").iterdir()]
        return sum(int(re.search(r"^voluntary_ctxt_switches:\s+(\d+)", text, re.M)[1]) for text in statuses)

    x = start = tf.placeholder("float32", [])
    for hop in range(2000):
        with tf.device((PS, WORKER)[hop % 2]):
            x = tf.cos(x)
    config = f"experimental {{ disable_thread_spinning: {disabled} }}"
    with (
        Cluster(tmp_path, config=config, ps=1, worker=1) as cluster,
        cluster.session(graph_options=AS_WRITTEN) as session,
    ):
        counts = []
        for _ in range(5):
            before = sleeps(cluster.processes["ps", 0])
            assert session.run(x, {start: 1}) == pytest.approx(0.739085)
            counts.append(sleeps(cluster.processes["ps", 0]) - before)
    assert (min(counts) > 500) == disabled


def test_a_tensor_over_2_gib_crosses_only_between_runnel_tasks(tmp_path, carrier):
    count = 2_500_000_000 // 8
    total = pulled_sum(count, "int64")
    with tf.device(device("chief")):
        on_stock = tf.reduce_sum(total.op.inputs[0])
    with Cluster(tmp_path, CARRIERS[carrier]) as cluster, cluster.session() as session:
        assert session.run(total) == count
        with pytest.raises(tf.errors.InternalError, match="2 GiB"):
            session.run(on_stock)


def test_without_ucx_the_stream_is_used(tmp_path, monkeypatch):
    monkeypatch.setenv("UCX_TLS", "none_such")
    with Cluster(tmp_path, CARRIERS["UCX"], ps=1, worker=1) as cluster:
        with cluster.session() as session:
            assert session.run(pulled_sum(2**24)) == 2**24
        assert sent_by_ps(cluster.target)["gRPC stream"][0] > 2**26
        assert "instead of UCX" in cluster.log("ps")


@pytest.mark.parametrize("token", [bytes(16), b"short"])
def test_a_wrong_token_closes_only_its_socket(tmp_path, token):
    total = pulled_sum(2**22)
    with Cluster(tmp_path, CARRIERS["socket"], ps=1, worker=1) as cluster, cluster.session() as session:
        assert session.run(total) == 2**22
        host, port = cluster.target_of("ps").removeprefix("grpc://").rsplit(":", 1)
        with socket.create_connection((host, int(port)), timeout=20) as stranger:
            stranger.sendall(b"RUNNEL/1" + token)
            with contextlib.suppress(ConnectionResetError):
                while stranger.recv(4096):
                    pass
        assert session.run(total) == 2**22
        assert sent_by_ps(cluster.target)["socket"][0] > 2**23
        assert "warning" not in cluster.log("worker")


class Http2Only(socketserver.BaseRequestHandler):
    """A proxy that drops every other connection, as one of a service mesh does."""

    def handle(self):
        if self.request.recv(3, socket.MSG_PEEK | socket.MSG_WAITALL) != b"PRI":
            return
        with contextlib.suppress(ConnectionError), socket.create_connection(self.server.behind) as behind:
            ends = {self.request: behind, behind: self.request}
            while data := (source := select.select(ends, [], [])[0][0]).recv(2**20):
                ends[source].sendall(data)


def test_a_blocked_socket_gives_way_to_the_stream(tmp_path):
    cluster = Cluster(tmp_path, CARRIERS["socket"], ps=1, worker=1)
    public, private = (address.split(":") for address in (cluster.jobs["ps"][0], *free_addresses(1)))
    with cluster:
        cluster.kill("ps")
        cluster.flags += ("--listen", ":".join(private))
        cluster.start("ps")
        proxy = socketserver.ThreadingTCPServer((public[0], int(public[1])), Http2Only)
        proxy.behind, proxy.daemon_threads = private, True
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        try:
            with cluster.session() as session:
                assert [session.run(pulled_sum(2**22)) for _ in range(2)] == [2**22] * 2
            paths = sent_by_ps(cluster.target)
            assert paths["gRPC stream"][0] > 2**22 and paths.get("socket", [0])[0] < 1000
            assert "socket" in cluster.log("worker")
        finally:
            proxy.shutdown()
            proxy.server_close()


@pytest.fixture
def namespaces():
    """Two, each with one end of a link, and the addresses 10.77.0.1 and 10.77.0.2."""
    names = [f"runnel-{os.getpid()}-{side}" for side in "ab"]
    if (
        shutil.which("ip") is None
        or subprocess.run(["ip", "netns", "add", names[0]], check=False).returncode != 0
    ):
        pytest.skip("network namespaces cannot be made here")
    try:
        commands = [
            f"netns add {names[1]}",
            f"-n {names[0]} link add wire type veth peer name wire netns {names[1]}",
        ]
        for number, name in enumerate(names, 1):
            commands += [f"-n {name} address add 10.77.0.{number}/24 dev wire"]
            commands += [f"-n {name} link set {link} up" for link in ("wire", "lo")]
        for command in commands:
            subprocess.run(["ip", *command.split()], check=True)
        for name in names:
            show = ["ip", "-n", name, "link", "show", "wire"]
            wait_until(lambda show=show: b"state UP" in subprocess.check_output(show))
        yield names
    finally:
        for name in names:
            subprocess.run(["ip", "netns", "delete", name], check=False)


@pytest.mark.parametrize("flags, path", [((), "socket"), (CARRIERS["UCX"], "UCX")])
def test_a_job_trains_across_network_namespaces(namespaces, tmp_path, flags, path):
    x = np.random.default_rng(0).normal(size=(64, 8)).astype("f")
    with tf.device(PS):
        weights = tf.Variable(np.zeros((8, 1), "f"))
    with tf.device(WORKER):
        loss = tf.reduce_mean((x @ weights - x[:, :1]) ** 2, name="loss")
        tf.train.GradientDescentOptimizer(0.2).minimize(loss, name="train")
    tf.global_variables_initializer()
    tf.train.export_meta_graph(str(tmp_path / "job.meta"))
    inside = [["ip", "netns", "exec", name, RUNNEL] for name in namespaces]
    serve = ["serve", "--cluster", "worker=10.77.0.1:2222", "--cluster", "ps=10.77.0.2:2222", *flags, "--job"]
    tasks = [
        subprocess.Popen([*inside[side], *serve, job], stderr=subprocess.PIPE)
        for side, job in enumerate(["worker", "ps"])
    ]
    try:
        assert not flags or all(b"anyone who can reach UCX" in task.stderr.readline() for task in tasks)
        assert all(b"is listening" in task.stderr.readline() for task in tasks)
        target = "grpc://10.77.0.1:2222"
        train = [
            "train",
            tmp_path / "job.meta",
            "--target",
            target,
            "--init",
            "init",
            "--step",
            "train",
            "--steps",
            "200",
        ]
        subprocess.run([*inside[0], *train, "--output", f"loss={tmp_path}/loss.npy"], check=True, timeout=60)
        assert np.load(tmp_path / "loss.npy") < 1e-6
        report = subprocess.check_output([*inside[0], "status", target], text=True)
        assert {line[1] for line in re.findall(PATH_LINE, report)} - {"stock calls"} == {path}
    finally:
        for task in tasks:
            task.kill()
            print(task.communicate()[1].decode())


def test_concurrent_steps_fail_and_time_out_alone(tmp_path, carrier):
    size, fails, turns = tf.placeholder("int32", []), tf.placeholder("bool", []), tf.placeholder("int32", [])

    def body(turn, x):
        with tf.device(device("worker", 1)):
            x += 1
        with tf.device(device("worker", 2)):
            return turn + 1, x + 1

    with tf.device(device("worker", 1)):
        end = tf.while_loop(lambda turn, _: turn < turns, body, [0, tf.zeros([size])])[1]
    with tf.device(device("worker", 2)), tf.control_dependencies([tf.assert_equal(fails, False)]):
        end = collective_ops.all_reduce_v2(end, 2, 1, 1)
    other = collective_ops.all_reduce_v2(tf.ones([size]), 2, 1, 1)

    def client(seed):
        random = np.random.default_rng(seed)
        for _ in range(STEPS_OF_EACH_CLIENT):
            fate = random.choice(["ends", "fails", "hangs"], p=[0.8, 0.1, 0.1])
            count = 2**30 if fate == "hangs" else random.integers(4)
            feeds = {size: random.choice([1, 5000, 400_000]), fails: fate == "fails", turns: count}
            options = tf.RunOptions(timeout_in_ms=random.integers(1, 9) if fate == "hangs" else 30_000)
            if fate == "ends":
                for result in session.run([end, other], feeds, options):
                    np.testing.assert_array_equal(result, np.full(feeds[size], 2 * count + 1))
                continue
            with pytest.raises(
                tf.errors.InvalidArgumentError if fate == "fails" else tf.errors.DeadlineExceededError
            ):
                session.run([end, other], feeds, options)

    with Cluster(tmp_path, CARRIERS[carrier], worker=3) as cluster:
        config = {"experimental": {"collective_group_leader": "/job:worker/task:1"}}
        with cluster.session(**config) as session, ThreadPoolExecutor(6) as threads:
            list(threads.map(client, range(6)))
