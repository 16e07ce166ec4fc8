"""Steps a second on two cores that are shared: among callers, with a busy process, or under a CPU quota."""

import argparse
import os
import statistics
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path

from compare import bench_runnel, prepare

ROUNDS = 3
CGROUPS = Path("/sys/fs/cgroup")
# Each gives a prefix for the command that is timed.
Surroundings = Callable[[], AbstractContextManager[list[str]]]


@contextmanager
def busy_core(core: int) -> Iterator[list[str]]:
    with subprocess.Popen(["taskset", "-c", str(core), sys.executable, "-c", "while True: pass"]) as process:
        try:
            yield []
        finally:
            process.kill()


@contextmanager
def quota_of_one_core() -> Iterator[list[str]]:
    """Gives a prefix that runs a command in a new control group, which takes root to make."""
    is_first_version = (CGROUPS / "cpu").is_dir()
    group = (CGROUPS / "cpu" if is_first_version else CGROUPS) / f"runnel-benchmark-{os.getpid()}"
    group.mkdir()
    try:
        (group / ("cpu.cfs_quota_us" if is_first_version else "cpu.max")).write_text("100000")
        yield ["sh", "-c", 'echo $$ > "$0" && exec "$@"', str(group / "cgroup.procs")]
    finally:
        group.rmdir()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=["recommender", "mobilenet_v2", "resnet50"])
    parser.add_argument("--seconds", type=float, default=1.5, help="for each timing")
    options = parser.parse_args()
    cores = sorted(os.sched_getaffinity(0))[:2]
    os.sched_setaffinity(0, cores)
    settings: dict[str, tuple[list[str], Surroundings]] = {
        "1 thread": (["--threads=1"], lambda: nullcontext([])),
        "1 caller": ([], lambda: nullcontext([])),
        "8 callers": (["--callers=8"], lambda: nullcontext([])),
        "Beside a busy process": ([], lambda: busy_core(cores[-1])),
        "Under a quota of one core": ([], quota_of_one_core),
    }
    if os.geteuid() != 0:
        del settings["Under a quota of one core"]

    def steps_per_second(folder: Path, name: str) -> float:
        flags, surroundings = settings[name]
        with surroundings() as under:
            return bench_runnel(folder, options.seconds, *flags, under=under)["steps_per_second"]

    print(f"| Workload | {' | '.join(settings)} |\n|---|{'--:|' * len(settings)}")
    for folder in map(prepare, options.workloads):
        rounds = [[steps_per_second(folder, name) for name in settings] for _ in range(ROUNDS)]
        gains = (
            statistics.median(rates[column] / rates[0] for rates in rounds)
            for column in range(1, len(settings))
        )
        alone = statistics.median(rates[0] for rates in rounds)
        print(
            f"| {folder.name} | {alone:,.0f} | {' | '.join(f'{gain:.2f}×' for gain in gains)} |", flush=True
        )


if __name__ == "__main__":
    main()
