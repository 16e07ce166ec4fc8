"""The job "worker" on loopback, as Runnel's or as stock's tasks. Each yields the first task's target."""

import contextlib
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from compare import RUNNEL

LEADER = "/job:worker/replica:0/task:0"
SERVE_STOCK = f"""
import sys, tensorflow.compat.v1 as tf
config = tf.ConfigProto(experimental={{"collective_group_leader": "{LEADER}"}})
server = tf.train.Server({{"worker": sys.argv[1].split(",")}}, "worker", int(sys.argv[2]), config=config)
server.join()
"""


def free_addresses(count: int) -> list[str]:
    with contextlib.ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        ports = [held.getsockname()[1] for held in sockets]
    return [f"127.0.0.1:{port}" for port in ports]


@contextlib.contextmanager
def running(commands: list[list[str]], sign_of_life: bytes) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for command in commands:
            process = stack.enter_context(subprocess.Popen(command, stderr=subprocess.PIPE))
            stack.callback(process.kill)
            if not any(sign_of_life in line for line in process.stderr or []):
                raise RuntimeError(f"{command[0]} did not start")
        yield


@contextlib.contextmanager
def runnel_tasks(count: int, flags: list[str]) -> Iterator[str]:
    addresses = free_addresses(count)
    with tempfile.TemporaryDirectory() as folder:
        config = Path(folder, "config.pbtxt")
        config.write_text(f'experimental {{ collective_group_leader: "{LEADER}" }}')
        serve = [
            f"{RUNNEL}",
            "serve",
            f"--cluster=worker={','.join(addresses)}",
            f"--config={config}",
            *flags,
        ]
        with running([[*serve, f"--task={task}"] for task in range(count)], b"is listening"):
            yield f"grpc://{addresses[0]}"


@contextlib.contextmanager
def stock_tasks(count: int) -> Iterator[str]:
    addresses = free_addresses(count)
    serve = [sys.executable, "-c", SERVE_STOCK, ",".join(addresses)]
    with running([[*serve, f"{task}"] for task in range(count)], b"Started server"):
        yield f"grpc://{addresses[0]}"
