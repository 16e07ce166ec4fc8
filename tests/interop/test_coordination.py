"""Runnel's coordination leader answers as stock's does, and each works with the other's members."""

import contextlib
import json
import subprocess
import sys

import grpc
import pytest
import tensorflow.compat.v1 as tf
from google.protobuf import message_factory, text_format

import stock_schema
from cluster import Cluster, free_addresses, wait_until

PATIENT = "service_type: 'standalone' heartbeat_timeout_in_ms: 600000"
SERVICE = "tensorflow.CoordinationService"


@pytest.fixture(scope="module")
def pool():
    return stock_schema.load_pool()


def message(pool, name, text=""):
    return text_format.Parse(text, message_factory.GetMessageClass(pool.FindMessageTypeByName(name))())


def start_call(pool, channel, service, method, text):
    request = message(pool, f"tensorflow.{method}Request", text).SerializeToString()
    return channel.unary_unary(f"/{service}/{method}").future(request, timeout=60)


def outcome(pool, method, call):
    """The reply, or else the code and the payloads, without what the two may word or draw differently."""
    if call.exception():
        container = message(pool, "tensorflow.distributed_runtime.GrpcPayloadContainer")
        container.ParseFromString(dict(call.trailing_metadata()).get("grpc-status-details-bin", b""))
        return call.code(), dict(container.payloads)
    reply = message(pool, f"tensorflow.{method}Response")
    reply.ParseFromString(call.result())
    if method in ("RegisterTask", "Heartbeat"):
        return reply.leader_incarnation != 0
    for state in getattr(reply, "task_state", ()):
        state.error_message = state.error_message and "some text"
    return reply


def task(index, field="source_task"):
    return f"{field} {{ job_name: 'member' task_id: {index} }} "


def barrier(name, index, more="", timeout=600_000):
    return "Barrier", f"barrier_id: '{name}' barrier_timeout_in_ms: {timeout} {task(index)} {more}"


def register(index, incarnation=1):
    return "RegisterTask", f"{task(index)} incarnation: {incarnation}"


def heartbeat(index, incarnation=1):
    return "Heartbeat", f"{task(index)} incarnation: {incarnation}"


def crash(index):
    return "ReportErrorToService", f"{task(index, 'error_origin')} error_code: 15 error_message: 'disk lost'"


def waiting(step):
    return *step, "waits"


STATES = ("GetTaskState", task(0) + task(1) + task(2))
PAIR = task(0, "tasks") + task(2, "tasks")
SCRIPTS = {
    "tasks": (
        "",
        [
            *(STATES, register(3), heartbeat(3), heartbeat(0), crash(0), ("ResetTask", task(0))),
            *(
                register(0),
                register(0),
                heartbeat(0),
                STATES,
                register(0, 2),
                STATES,
                heartbeat(0),
                register(0),
            ),
            *(
                ("ResetTask", task(0)),
                register(0, 2),
                heartbeat(0, 1),
                register(1),
                crash(1),
                crash(1),
                STATES,
            ),
            *(register(2), ("PollForError", task(2)), ("ShutdownTask", task(2)), heartbeat(2), STATES),
            *(("ShutdownTask", task(2)), ("ShutdownTask", task(3)), ("ReportErrorToTask", "error_code: 13")),
        ],
    ),
    "keys": (
        "",
        [
            waiting(("GetKeyValue", "key: '/x//y/'")),
            ("TryGetKeyValue", "key: 'x/y'"),
            *(
                ("InsertKeyValue", f"kv {{ key: '{key}' value: 'v' }}")
                for key in ["x/y", "/x/y", "a", "a/b/c"]
            ),
            *(("InsertKeyValue", f"kv {{ key: '{key}' value: 'w' }}") for key in ["a0", "a//d/", ""]),
            ("InsertKeyValue", r"kv { key: 'a/d' value: '\377' } allow_overwrite: true"),
            *(("GetKeyValueDir", f"directory_key: '{key}'") for key in ["a", "/a/b/", "", "none"]),
            ("DeleteKeyValue", "key: 'a/'"),
            ("DeleteKeyValue", "key: 'none'"),
            *(("TryGetKeyValue", f"key: '{key}'") for key in ["a", "a/d", "/a0", "/"]),
        ],
    ),
    "barriers": (
        "",
        [
            *(waiting(barrier("pair", 0, PAIR)), barrier("pair", 2, PAIR), barrier("pair", 2, PAIR)),
            *(waiting(barrier("pair", 0, PAIR + "counter: 1")), barrier("pair", 2, PAIR + "counter: 1")),
            *(barrier("pair", 2, PAIR + "counter: 7"), ("CancelBarrier", "barrier_id: 'pair' counter: 1")),
            *(barrier("outsider", 1, PAIR), barrier("stranger", 0, PAIR + task(9, "tasks"))),
            *(waiting(barrier("conflict", 0, PAIR)), barrier("conflict", 2)),
            *(barrier("late", 0, timeout=1), barrier("late", 1), ("CancelBarrier", "barrier_id: 'late'")),
            *(register(1), crash(1), barrier("after", 0), barrier("without", 0, task(0, "tasks"))),
        ],
    ),
    "gathering": (
        "cluster_register_with_barrier: true shutdown_barrier_timeout_in_ms: 600000",
        [
            *(waiting(register(0)), waiting(register(1)), register(2), STATES),
            *(
                waiting(("WaitForAllTasks", f"{task(i)} device_info {{ device {{ value: '{i}' }} }}"))
                for i in (2, 0)
            ),
            ("WaitForAllTasks", task(1)),
            ("GetAliveTasks", task(0, "requesting_task") + task(0, "tasks") + task(9, "tasks")),
            *(
                waiting(("ShutdownTask", task(0))),
                waiting(("ShutdownTask", task(1))),
                ("ShutdownTask", task(2)),
            ),
            STATES,
        ],
    ),
    "late registration": (
        "cluster_register_with_barrier: true cluster_register_timeout_in_ms: 1",
        [register(0), STATES, register(1)],
    ),
    "late shutdown": (
        "shutdown_barrier_timeout_in_ms: 1",
        [register(0), register(1), ("ShutdownTask", task(0)), STATES, heartbeat(1)],
    ),
}


def play(pool, address, steps):
    with grpc.insecure_channel(address) as channel:
        calls = []
        for method, text, *waits in steps:
            calls.append((method, text, start_call(pool, channel, SERVICE, method, text)))
            if not waits:
                calls[-1][2].exception()
        return [(method, text, outcome(pool, method, call)) for method, text, call in calls]


def start_stock_leader(pool, config):
    """A worker session starts the service. The tasks' addresses are its own, where reports end quickly."""
    (address,) = free_addresses(1)
    server = tf.train.Server({"worker": [address]}, "worker", 0)
    workers = " ".join(f"tasks {{ key: {index} value: '{address}' }}" for index in range(3))
    cluster = (
        f"job {{ name: 'worker' tasks {{ key: 0 value: '{address}' }} }} job {{ name: 'member' {workers} }}"
    )
    text = f"""session_handle: 'first' server_def {{ cluster {{ {cluster} }} job_name: 'worker'
               protocol: 'grpc' default_session_config {{ {config} }} }}"""
    with grpc.insecure_channel(address) as channel:
        start_call(pool, channel, "tensorflow.WorkerService", "CreateWorkerSession", text).result()
    return server, address


@pytest.mark.parametrize("name", SCRIPTS)
def test_leader_answers_as_stock(tmp_path, pool, name):
    fields, steps = SCRIPTS[name]
    jobs = "coordinated_job_list { name: 'member' num_tasks: 3 }"
    config = f"experimental {{ coordination_config {{ {PATIENT} {jobs} {fields} }} }}"
    _server, address = start_stock_leader(pool, config)
    expected = play(pool, address, steps)
    with Cluster(tmp_path, config=config, worker=1) as cluster:
        assert play(pool, cluster.jobs["worker"][0], steps) == expected


STOCK_MEMBER = """
import json, os, sys, time
import tensorflow as tf
from tensorflow.python.eager import context

jobs, leader = json.loads(sys.argv[1]), sys.argv[2]
c = context.context()
c.configure_collective_ops(collective_leader="/job:worker/replica:0/task:0")
c.configure_coordination_service("standalone", leader, heartbeat_timeout_in_ms=4000)
cluster = tf.train.ClusterSpec(jobs).as_cluster_def()
c.enable_collective_ops(tf.train.ServerDef(cluster=cluster, job_name="worker", protocol="grpc",
                                           default_session_config=c.config))
c.ensure_initialized()
c.set_config_key_value("/run//name", "seven")
devices = [device.name for device in c.list_logical_devices()]
# Only heartbeats keep a task healthy for this long.
time.sleep(6)
states = c.get_task_states([("worker", 1), ("ps", 1)])
print(json.dumps([c.get_config_key_value("run/name"), devices, [str(state) for state in states]]), flush=True)
c.report_error_to_cluster(tf.errors.DATA_LOSS, "disk lost")
sys.stdin.read()
os._exit(0)
"""


@pytest.mark.parametrize("leader", ["ps", "worker"], ids=["runnel leads", "stock leads"])
def test_mixed_members(tmp_path, leader):
    name = f"/job:{leader}/replica:0/task:0"
    config = f"""experimental {{
        coordination_service: 'standalone' fetch_remote_devices_in_multi_client: true
        coordination_config {{ service_leader: '{name}' heartbeat_timeout_in_ms: 4000 }} }}"""
    cluster = Cluster(tmp_path, ps=1, worker=1)
    (tmp_path / "config.pbtxt").write_text(config)
    with contextlib.ExitStack() as stack:
        stack.push(cluster).start("ps")
        command = [sys.executable, "-c", STOCK_MEMBER, json.dumps(cluster.jobs), name]
        stock = stack.enter_context(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE))
        stack.callback(stock.kill)
        wait_until(lambda: stock.poll() is not None or "coordination error" in cluster.log("ps"))

        log = cluster.log("ps")
        assert "devices are /job:ps/replica:0/task:0/device:CPU:0 /job:worker/replica:0/task:0/device:" in log
        assert "error DATA_LOSS: reported from /job:worker/replica:0/task:0: disk lost" in log
        value, devices, states = json.loads(stock.stdout.readline())
        assert (value, states) == ("seven", ["None", "None"])
        assert "/job:ps/replica:0/task:0/device:CPU:0" in devices
        assert cluster.processes["ps", 0].poll() is None
