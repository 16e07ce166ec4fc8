"""The job "worker" on loopback, as Runnel's or as stock's tasks. Each yields the first task's target."""

import contextlib
import json
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from compare import RUNNEL

CONFIG = 'experimental { collective_group_leader: "/job:worker/replica:0/task:0" }'
SERVE_STOCK = [sys.executable, f"{Path(__file__).parents[1]}/tools/serve_stock.py"]


def free_addresses(count: int) -> list[str]:
    with contextlib.ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        ports = [held.getsockname()[1] for held in sockets]
    return [f"127.0.0.1:{port}" for port in ports]


def tf_config(jobs: dict[str, list[str]], job: str, index: int) -> str:
    return json.dumps({"cluster": jobs, "task": {"type": job, "index": index}})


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
        config.write_text(CONFIG)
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
    settings = [f"TF_CONFIG={tf_config({'worker': addresses}, 'worker', task)}" for task in range(count)]
    with running([["env", setting, *SERVE_STOCK, CONFIG] for setting in settings], b"Started server"):
        yield f"grpc://{addresses[0]}"
