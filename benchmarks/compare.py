"""Times Runnel beside stock TensorFlow, in turns, and checks that their answers agree."""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import tensorflow.compat.v1 as tf
from google.protobuf import text_format

from workloads import WORKLOADS, Writer

RUNNEL = Path(os.environ.get("RUNNEL", "build/runnel"))
MODELS = RUNNEL.parent / "benchmark-models"
WARM_UP_STEPS = 3


def prepare(name: str, write: Writer | None = None) -> Path:
    folder = MODELS / name
    if not folder.exists():
        MODELS.mkdir(exist_ok=True)
        draft = Path(tempfile.mkdtemp(dir=MODELS))
        (write or WORKLOADS[name])(draft)
        shutil.move(draft, folder)
    return folder


def time_stock(folder: Path, seconds: float) -> tuple[float, np.ndarray]:
    config = tf.ConfigProto()
    if (folder / "config.pbtxt").exists():
        text_format.Parse((folder / "config.pbtxt").read_text(), config)
    with tf.Session(graph=tf.Graph(), config=config) as session:
        signature = tf.saved_model.load(session, ["serve"], str(folder / "model")).signature_def[
            "serving_default"
        ]
        step = session.make_callable(signature.outputs["y"].name, [signature.inputs["x"].name])
        x = np.load(folder / "x.npy")
        for _ in range(WARM_UP_STEPS):
            y = step(x)
        marks = [time.perf_counter()]
        while marks[-1] - marks[0] < seconds:
            step(x)
            marks.append(time.perf_counter())
    return float(np.median(np.diff(marks))) * 1e3, y


def output_of(command: Sequence[str]) -> bytes:
    """What the command says besides is shown only if it fails."""
    result = subprocess.run(command, capture_output=True)
    if result.returncode != 0:
        raise RuntimeError(f"{' '.join(command)}: {result.stderr.decode()}")
    return result.stdout


def bench_runnel(folder: Path, seconds: float, *flags: str, under: Sequence[str] = ()) -> dict[str, float]:
    command = [*under, f"{RUNNEL}", "bench", f"{folder}/model", "--json", f"--seconds={seconds}", *flags]
    command += [f"--input=x={folder}/x.npy", f"--output=y={folder}/y.npy"]
    if (folder / "config.pbtxt").exists():
        command.append(f"--config={folder}/config.pbtxt")
    report: dict[str, float] = json.loads(output_of(command))
    return report


def time_runnel(folder: Path, seconds: float, *flags: str) -> tuple[float, np.ndarray]:
    return bench_runnel(folder, seconds, *flags)["median_ms"], np.load(folder / "y.npy")


def thread_counts() -> list[int]:
    """Powers of two, and all the cores."""
    cores = len(os.sched_getaffinity(0))
    return sorted({cores, *(2**power for power in range(cores.bit_length()))})


def print_curve(folders: list[Path], seconds: float) -> None:
    counts = thread_counts()
    print(
        f"\n| Runnel's ms on so many threads | {' | '.join(map(str, counts))} |\n|---|{'--:|' * len(counts)}"
    )
    for folder in folders:
        times = (time_runnel(folder, seconds, f"--threads={count}")[0] for count in counts)
        print(f"| {folder.name} | {' | '.join(f'{ms:.3g}' for ms in times)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", help=f"any of {', '.join(WORKLOADS)} (default: all)")
    parser.add_argument("--seconds", type=float, default=2, help="for each engine in each round")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    if unknown := set(options.workloads) - set(WORKLOADS):
        parser.error(f"there is no workload {min(unknown)}")
    tf.logging.set_verbosity(tf.logging.ERROR)
    folders = [prepare(name) for name in options.workloads or WORKLOADS]

    print("| Workload | Stock, ms | Runnel, ms | Speed-up |\n|---|--:|--:|--:|")
    for folder in folders:
        stock_times, runnel_times = [], []
        for _ in range(options.rounds):
            stock_ms, expected = time_stock(folder, options.seconds)
            runnel_ms, actual = time_runnel(folder, options.seconds)
            np.testing.assert_allclose(
                actual, expected, atol=2e-3 * np.abs(expected).max(), err_msg=folder.name
            )
            stock_times.append(stock_ms)
            runnel_times.append(runnel_ms)
        stock, runnel = statistics.median(stock_times), statistics.median(runnel_times)
        print(f"| {folder.name} | {stock:.3g} | {runnel:.3g} | {stock / runnel:.1f}× |", flush=True)
    print_curve(folders, options.seconds)


if __name__ == "__main__":
    main()
