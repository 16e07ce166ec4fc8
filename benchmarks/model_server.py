"""The model server beside reloads, across swaps, at ten times its capacity, and over many requests.

Arguments choose among the parts "reloads", "swaps", "overload" and "soak". The last needs wrk.
"""

import asyncio
import contextlib
import gc
import itertools
import os
import random
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Event

import numpy as np

RUNNEL = Path(os.environ.get("RUNNEL", "build/runnel")).resolve()
MODELS = RUNNEL.parent / "served_models"
WIDTH = 512
# How many rows of WIDTH each model computes for a request.
ROWS = {"quick": 1, "medium": 128, "slow": 1536}
BODY = b'{"instances": [1.0]}'
CLIENT_TIMEOUT = 2.0


def export_models() -> None:
    """Each has two versions, since equal weights would be held only once."""
    import keras
    import tensorflow as tf

    for seed in (0, 1):
        keras.utils.set_random_seed(seed)
        keras.applications.ResNet50(weights=None).export(str(MODELS / f"resnet{seed}"), verbose=False)
        for name, rows in ROWS.items():
            module = tf.Module()
            module.weights = [tf.Variable(tf.random.normal((WIDTH, WIDTH), stddev=0.05)) for _ in range(4)]

            def serve(x: tf.Tensor, module: tf.Module = module, rows: int = rows) -> tf.Tensor:
                y = tf.broadcast_to(x, (rows, WIDTH))
                for weights in module.weights:
                    y = tf.nn.relu(y @ weights)
                return tf.reduce_mean(y)[None]

            signature = tf.function(serve, input_signature=[tf.TensorSpec([1])])
            tf.saved_model.save(module, str(MODELS / f"{name}{seed}"), signature)


class Server:
    def __init__(self, folder: Path, process: subprocess.Popen, port: int) -> None:
        self.folder, self.process, self.port = folder, process, port

    def megabytes(self, field: str = "VmRSS") -> float:
        return (
            int(re.findall(rf"{field}:\s*(\d+)", Path(f"/proc/{self.process.pid}/status").read_text())[0])
            / 1024
        )

    def swap(self, name: str, version: int) -> None:
        """Returns when the version before it has gone."""
        (self.folder / name / str(version)).symlink_to(MODELS / f"{name}{version % 2}")
        while f"version {version - 1} of '{name}' is unloaded" not in (self.folder / "log").read_text():
            time.sleep(0.02)


@contextlib.contextmanager
def serving(*names: str) -> Iterator[Server]:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for name in names:
            (folder / name).mkdir()
            (folder / name / "1").symlink_to(MODELS / f"{name}1")
        entries = "".join(f"config {{ name: '{name}' base_path: '{folder / name}' }}" for name in names)
        (folder / "models").write_text(f"model_config_list {{ {entries} }}")
        command = [
            f"{RUNNEL}",
            "serve",
            f"--models={folder}/models",
            "--poll=0.02",
            "--http=127.0.0.1:0",
            "--listen=127.0.0.1:0",
        ]
        with (
            (folder / "log").open("w") as log,
            subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log, text=True) as process,
        ):
            try:
                port = int(re.findall(r":(\d+)/", next(iter(process.stdout or [])))[0])
                yield Server(folder, process, port)
            finally:
                process.kill()


class Client:
    """Keeps its connections, and records each request's status and seconds. Status 0 is a timeout."""

    def __init__(self, server: Server, name: str) -> None:
        self.port = server.port
        self.request = (
            f"POST /v1/models/{name}:predict HTTP/1.1\r\nContent-Length: {len(BODY)}\r\n\r\n".encode() + BODY
        )
        self.idle: list[tuple[asyncio.StreamReader, asyncio.StreamWriter]] = []
        self.answers: list[tuple[int, float]] = []

    async def call(self) -> None:
        start = time.perf_counter()
        reader, writer = (
            self.idle.pop() if self.idle else await asyncio.open_connection("127.0.0.1", self.port)
        )
        writer.write(self.request)
        try:
            async with asyncio.timeout(CLIENT_TIMEOUT):
                status = int((await reader.readuntil(b"}\n"))[9:12])
            self.idle.append((reader, writer))
        except TimeoutError:
            status = 0
            writer.close()
        self.answers.append((status, time.perf_counter() - start))

    async def in_turn(self, seconds: float, callers: int) -> None:
        async def repeat() -> None:
            while time.perf_counter() < end:
                await self.call()

        end = time.perf_counter() + seconds
        await asyncio.gather(*(repeat() for _ in range(callers)))

    async def at_rate(self, seconds: float, rate: float, stop: Event) -> None:
        """At random times, whatever the server does."""
        due, draw = time.perf_counter(), random.Random(0)
        end = due + seconds
        async with asyncio.TaskGroup() as calls:
            while (due := due + draw.expovariate(rate)) < end and not stop.is_set():
                await asyncio.sleep(due - time.perf_counter())
                calls.create_task(self.call())


def capacity(server: Server, name: str) -> float:
    client, seconds = Client(server, name), 3
    asyncio.run(client.in_turn(seconds, 2 * len(os.sched_getaffinity(0))))
    return len(client.answers) / seconds


def offer(server: Server, name: str, seconds: float, rate: float, stop: Event | None = None) -> np.ndarray:
    client = Client(server, name)
    asyncio.run(client.at_rate(seconds, rate, stop or Event()))
    return np.array(client.answers)


def reloads() -> None:
    def reload(stop: Event) -> int:
        count = 0
        while not stop.is_set():
            server.swap("resnet", next(versions))
            count += 1
        return count

    versions = itertools.count(2)
    with serving(*ROWS, "resnet") as server, ThreadPoolExecutor() as pool:
        for name in ROWS:
            rate, stop = capacity(server, name) / 3, Event()
            quiet = offer(server, name, 8, rate)
            count = pool.submit(reload, stop)
            busy = offer(server, name, 8, rate)
            stop.set()
            before, after = (1e3 * np.percentile(answers[:, 1], 99) for answers in (quiet, busy))
            print(f"{name} at {rate:.0f}/s: 99th percentile {before:.2f} ms, and {after:.2f} ms", end=" ")
            print(f"beside {count.result()} loads of ResNet-50: {after / before:.2f}x")


def swaps() -> None:
    for name, traffic in [("medium", "medium"), ("resnet", "quick")]:
        with serving(*{name, traffic}) as server, ThreadPoolExecutor() as pool:
            stop, sizes = Event(), []
            answers = pool.submit(offer, server, traffic, 3600, 200, stop)
            for version in range(2, 102):
                server.swap(name, version)
                sizes.append(server.megabytes())
            stop.set()
            statuses = answers.result()[:, 0]
            print(
                f"100 swaps of {name}: {np.sum(statuses != 200)} of {len(statuses)} requests failed;", end=" "
            )
            print(f"{sizes[9]:.0f} MB after 10, {sizes[49]:.0f} MB after 50, {sizes[99]:.0f} MB after 100")


def overload() -> None:
    with serving("slow") as server:
        most, seconds, before = capacity(server, "slow"), 10, server.megabytes()
        start = time.perf_counter()
        statuses = offer(server, "slow", seconds, 10 * most)[:, 0]
        # The replies to the last requests come after the offering ends.
        good = np.sum(statuses == 200) / (time.perf_counter() - start)
        print(f"capacity {most:.0f}/s; offered {len(statuses) / seconds:.0f}/s: {good:.0f}/s good,", end=" ")
        print(f"{np.sum(statuses == 429)} refused, {np.sum(statuses == 0)} given up;", end=" ")
        print(f"{before:.0f} MB before, at most {server.megabytes('VmHWM'):.0f} MB")


def soak() -> None:
    with serving("quick") as server:
        (script := server.folder / "post.lua").write_text(
            f"wrk.method = 'POST'; wrk.body = '{BODY.decode()}'"
        )
        command = [
            "wrk",
            "-t1",
            "-c32",
            "-d5",
            "-s",
            f"{script}",
            f"http://127.0.0.1:{server.port}/v1/models/quick:predict",
        ]
        total = 0
        while total < 1_100_000:
            report = subprocess.check_output(command, text=True)
            assert "Non-2xx" not in report and "errors" not in report, report
            total += int(re.findall(r"(\d+) requests in", report)[0])
            print(f"{total} requests: {server.megabytes():.1f} MB")


if __name__ == "__main__":
    if not (MODELS / "slow1").exists():
        export_models()
    # Its pauses would count as the server's.
    gc.disable()
    for part in (reloads, swaps, overload, soak):
        if part.__name__ in (sys.argv[1:] or [part.__name__]):
            part()
