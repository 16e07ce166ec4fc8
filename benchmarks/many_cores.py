"""Simulates models on more cores than this machine has, and checks the simulation on those that it has."""

import argparse
import bisect
import json
import statistics
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from compare import prepare, thread_counts, time_runnel
from replay import Costs, Replay, parse
from workloads import UNOPTIMISED

MODELS = ["resnet50", "mobilenet_v2", "transformer", "resnet50_batch32"]
SIMULATED_CORES = [4, 16, 64]
ROUNDS = 3
LOOPS = 100


def lost_in_a_loop_ns(elements: int, config: str, seconds: float) -> float:
    """How much longer a loop takes on two threads than half its time on one."""
    with tempfile.TemporaryDirectory() as name, tf.Graph().as_default(), tf.compat.v1.Session() as session:
        folder = Path(name)
        y = x = tf.compat.v1.placeholder(tf.float32, [elements])
        for _ in range(LOOPS):
            y = tf.tanh(y)
        tf.compat.v1.saved_model.simple_save(session, str(folder / "model"), {"x": x}, {"y": y})
        np.save(folder / "x.npy", np.ones(elements, np.float32))
        (folder / "config.pbtxt").write_text(UNOPTIMISED + config)
        times = (
            [time_runnel(folder, seconds / 4, f"--threads={n}")[0] for n in (1, 2)] for _ in range(ROUNDS)
        )
        return statistics.median(two - one / 2 for one, two in times) * 1e6 / LOOPS


def measure_costs(seconds: float) -> Costs:
    # A late helper costs half its delay, since the owner works meanwhile. A loop has a handover at each end.
    handover = max(lost_in_a_loop_ns(1 << 16, "", seconds) / 1.5, 100)
    return Costs(
        handover, 2 * lost_in_a_loop_ns(1 << 19, "experimental { disable_thread_spinning: true }", seconds)
    )


def record(folder: Path, seconds: float) -> dict[str, Any]:
    time_runnel(folder, seconds, "--threads=1", f"--tasks={folder}/tasks.json")
    tasks: dict[str, Any] = json.loads((folder / "tasks.json").read_text())
    return tasks


def print_losses(tasks: dict[str, Any], cores: int, costs: Costs) -> None:
    """The loops and serial parts that take longest beyond their share of the one-thread time."""
    nodes = sorted(tasks["nodes"], key=lambda node: node["span"])
    starts = [node["span"] for node in nodes]
    alone, shared = Replay(1, costs), Replay(cores, costs)
    alone.run(parse(tasks))
    shared.run(parse(tasks))
    losses: Counter[str] = Counter()
    for span, ns in shared.ns_by_span.items():
        is_loop = span > 0 and tasks["events"][span - 1] == "("
        node = nodes[max(bisect.bisect_right(starts, span) - 1, 0)]
        losses[f"{'a loop of' if is_loop else 'serial, up to'} {node['node']} ({node['op']})"] += (
            ns - alone.ns_by_span[span] // cores
        )
    for name, ns in losses.most_common(12):
        print(f"    {ns / 1e3:8.1f} us  {name}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=MODELS)
    parser.add_argument("--seconds", type=float, default=1.5, help="for each timing")
    parser.add_argument("--losses", type=int, metavar="CORES", help="list where so many cores lose most time")
    options = parser.parse_args()
    tf.compat.v1.logging.set_verbosity(tf.compat.v1.logging.ERROR)
    folders = [prepare(name) for name in options.workloads]
    costs = measure_costs(options.seconds)
    print(f"A handover takes {costs.handover_ns / 1e3:.2f} us, and a wake-up {costs.wake_ns / 1e3:.0f} us.\n")

    real = thread_counts()
    headings = [f"ms on {n}: real, simulated" for n in real] + [
        f"Simulated gain on {n}" for n in SIMULATED_CORES
    ]
    print(f"| Workload | {' | '.join(headings)} |\n|---|{'--:|' * len(headings)}")
    for folder in folders:
        tasks = record(folder, options.seconds)
        ms = {cores: Replay(cores, costs).run(parse(tasks)) / 1e6 for cores in {*real, *SIMULATED_CORES}}
        measured = {cores: time_runnel(folder, options.seconds, f"--threads={cores}")[0] for cores in real}
        cells = [f"{measured[cores]:.3g}, {ms[cores]:.3g}" for cores in real]
        # Recording slows a step down, which must not pass for a gain.
        cells += [f"{min(ms[1], measured[1]) / ms[cores]:.1f}×" for cores in SIMULATED_CORES]
        print(f"| {folder.name} | {' | '.join(cells)} |", flush=True)
        if options.losses:
            print_losses(tasks, options.losses, costs)


if __name__ == "__main__":
    main()
