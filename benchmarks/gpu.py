"""Checks the networks of gpu_models.py on a GPU, and races two of them against PyTorch. It needs no TensorFlow."""

import argparse
import itertools
import json
import os
import subprocess
import time
from pathlib import Path

import numpy as np

RUNNEL = str(Path(os.environ.get("RUNNEL", "build/runnel")).resolve())
# Of the largest value in an answer. An untrained ResNet magnifies the rounding of its first layers.
TOLERANCES = {"float": 1e-3, "tf32": 0.1, "half": 0.1}


def runnel(folder: Path, *arguments: str) -> str:
    return subprocess.run(
        [RUNNEL, *arguments], cwd=folder, check=True, stdout=subprocess.PIPE, text=True
    ).stdout


def error_of(folder: Path, got: str, expected: str, precision: str) -> float:
    a, b = np.load(folder / got), np.load(folder / expected)
    error = float(np.abs(a - b).max() / np.abs(b).max())
    if not error <= TOLERANCES[precision]:
        raise SystemExit(f"{folder / got} is {error:.1e} away from {expected}")
    return error


def check(folder: Path) -> None:
    (folder / "model/variables").mkdir(exist_ok=True)
    runnel(folder, "run", "weights.pb", "--output", "saved")
    steps = {}
    for device in ("cpu", "cuda"):
        flags = ["--input", "x=x.npy", "--output", f"y={device}.npy", "--device", device]
        steps[device] = json.loads(runnel(folder, "bench", "model", *flags, "--seconds", "0.2", "--json"))[
            "median_ms"
        ]
    errors = [f"{error_of(folder, 'cuda.npy', other, 'float'):.1e}" for other in ("cpu.npy", "y.npy")]
    print(
        f"| {folder.name} | {errors[0]} | {errors[1]} | {steps['cpu']:.3f} | {steps['cuda']:.3f} |",
        flush=True,
    )


def race(folder: Path, batch: int, precisions: list[str], seconds: float) -> None:
    from gpu_rival import time_pytorch

    example, random = np.load(folder / "x.npy"), np.random.default_rng(0)
    x = np.stack([random.permutation(example[0]) for _ in range(batch)])
    np.save(folder / "batch.npy", x)
    model = ["model", "--input", "x=batch.npy"]
    runnel(folder, "run", *model, "--output", "y=cpu.npy")
    for precision in precisions:
        flags = [
            "--device",
            "cuda",
            "--gpu-precision",
            precision,
            "--trace",
            f"trace-{batch}-{precision}.json",
        ]
        start = time.perf_counter()
        report = runnel(
            folder, "bench", *model, "--output", "y=cuda.npy", *flags, "--seconds", str(seconds), "--json"
        )
        loading = time.perf_counter() - start - seconds
        ours, error = json.loads(report)["median_ms"], error_of(folder, "cuda.npy", "cpu.npy", precision)
        whole, replay = time_pytorch(folder.name, x, precision, seconds)
        times = f"{ours:.3f} | {whole:.3f} | {whole / ours:.2f} | {replay:.3f}"
        print(
            f"| {folder.name} | {batch} | {precision} | {times} | {error:.1e} | {loading:.1f} |", flush=True
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--race", nargs="*", default=["resnet50", "transformer"])
    parser.add_argument("--batches", nargs="+", type=int, default=[1, 64])
    parser.add_argument("--precisions", nargs="+", choices=TOLERANCES, default=list(TOLERANCES))
    parser.add_argument("--seconds", type=float, default=0.5)
    options = parser.parse_args()
    print("| Network | Error against the CPU | Against stock | CPU, ms | GPU, ms |")
    for folder in sorted(options.folder.iterdir()):
        check(folder)
    print(
        "| Network | Batch | Precision | Runnel, ms | PyTorch, ms | Ratio | Its replay alone | Error | Load, s |"
    )
    for name, batch in itertools.product(options.race, options.batches):
        race(options.folder / name, batch, options.precisions, options.seconds)


if __name__ == "__main__":
    main()
