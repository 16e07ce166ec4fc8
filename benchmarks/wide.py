"""Times many kinds of model, at batch 1 and a large batch, beside the other engines for a CPU."""

import argparse
import statistics
import subprocess
import sys
from pathlib import Path

import numpy as np

import peers
from compare import bench_runnel, prepare
from networks import NETWORKS
from workloads import WORKLOADS

PEERS = {
    "float32": ["stock", "xla", "litert", "openvino"],
    "bfloat16": ["openvino_bf16"],
    "int8": ["openvino_bf16", "litert_int8"],
}


def agrees(actual: np.ndarray, expected: np.ndarray) -> bool:
    return actual.shape == expected.shape and bool(
        np.abs(actual - expected).max() <= 2e-3 * np.abs(expected).max()
    )


def time_peer(engine: str, folder: Path, seconds: float) -> tuple[float, np.ndarray] | None:
    """None if it cannot run the model."""
    command = [sys.executable, peers.__file__, engine, str(folder), f"{folder}/x.npy", str(seconds)]
    result = subprocess.run(command, capture_output=True, text=True)
    return (
        (float(result.stdout.split()[-1]), np.load(folder / "peer.npy")) if result.returncode == 0 else None
    )


def measure(folder: Path, engines: list[str], precision: str, seconds: float) -> tuple[list[str], float]:
    """A row's cells, and how many times as fast as the best peer Runnel is. It takes its turn after each."""
    bench_runnel(folder, 0)
    exact = np.load(folder / "y.npy")
    cells, rounds = [], []
    for engine in engines:
        peer = time_peer(engine, folder, seconds)
        ours = bench_runnel(folder, seconds, f"--precision={precision}")["median_ms"]
        is_right = peer is not None and (precision != "float32" or agrees(peer[1], exact))
        if engine == "stock" and not is_right:
            raise RuntimeError(f"{folder}: Runnel's answer is not stock's")
        cells.append(f"{peer[0]:.3g}" if peer and is_right else "")
        if peer and is_right:
            rounds.append((peer[0] / ours, ours))
    ratio, ours = min(rounds)
    return [*cells, f"{ours:.3g}", f"{ratio:.2f}×"], ratio


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", help=f"any of {', '.join(NETWORKS)} (default: all)")
    parser.add_argument(
        "--peers", nargs="+", choices=list(peers.ENGINES), help="default: those of the precision"
    )
    parser.add_argument("--precision", choices=list(PEERS), default="float32")
    parser.add_argument("--seconds", type=float, default=1, help="for each engine")
    options = parser.parse_args()
    if unknown := set(options.models) - set(NETWORKS) - set(WORKLOADS):
        parser.error(f"there is no model {min(unknown)}")
    engines = options.peers or PEERS[options.precision]
    columns = ["Batch", *engines, "Runnel", "Against the best"]
    print(f"| Model | {' | '.join(columns)} |\n|---|{'--:|' * len(columns)}")
    ratios = []
    for name in options.models or NETWORKS:
        network = NETWORKS.get(name)
        folder = prepare(name, network.write if network else None)
        for batch in (1, network.large_batch) if network else (None,):
            if batch:
                np.save(folder / "x.npy", np.load(folder / f"x{batch}.npy"))
            cells, ratio = measure(folder, engines, options.precision, options.seconds)
            ratios.append(ratio)
            print(f"| {name} | {len(np.load(folder / 'x.npy'))} | {' | '.join(cells)} |", flush=True)
    print(
        f"\nThe geometric mean is {statistics.geometric_mean(ratios):.2f}, and the least {min(ratios):.2f}."
    )


if __name__ == "__main__":
    main()
