"""Unchanged TensorFlow 2 programs, with Runnel as their parameter servers, their workers or both."""

import contextlib
import json
import os
import re
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from cluster import RUNNEL, SERVE_STOCK, free_addresses, wait_until

HERE = Path(__file__).parent
EXAMPLE = HERE.parents[1] / "examples/keras_ps"
# The one that connect_to_cluster chooses. A stock task takes its leader only from its own configuration.
LEADER = 'experimental { collective_group_leader: "/job:worker/replica:0/task:0" }'


class Tasks(contextlib.ExitStack):
    def __init__(self, folder, runnel_jobs):
        super().__init__()
        addresses = free_addresses(5)
        self.jobs = {"chief": addresses[:1], "ps": addresses[1:3], "worker": addresses[3:]}
        self.folder, self.runnel_jobs, self.processes = folder, runnel_jobs, {}

    def __enter__(self):
        for job in ("ps", "worker"):
            for task in (0, 1):
                self.start(job, task)
        wait_until(
            lambda: all(
                re.search("is listening|Started server", log.read_text()) for log in self.folder.glob("*.log")
            )
        )
        return self

    def launch(self, command, job, task, variables=(), **streams):
        config = json.dumps({"cluster": self.jobs, "task": {"type": job, "index": task}})
        environment = {**os.environ, "TF_CONFIG": config, **dict(variables)}
        process = self.enter_context(
            subprocess.Popen(command, cwd=self.folder, env=environment, text=True, **streams)
        )
        self.callback(process.kill)
        return process

    def start(self, job, task):
        command = [RUNNEL, "serve"] if job in self.runnel_jobs else [*SERVE_STOCK, LEADER]
        with (self.folder / f"{job}{task}.log").open("w") as log:
            self.processes[job, task] = self.launch(
                command, job, task, {"TF_CPP_MIN_LOG_LEVEL": "0"}, stderr=log
            )

    def run_chief(self, *arguments, variables=()):
        """Returns its lines up to DONE, after which a chief with a coordination service may hang."""
        chief = self.launch(
            [sys.executable, *arguments], "chief", 0, variables, stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        (watchdog := threading.Timer(180, chief.kill)).start()
        self.callback(watchdog.cancel)
        lines = []
        for line in chief.stdout:
            lines.append(line.strip())
            match line.split():
                case ["DONE"]:
                    break
                case ["KILL" | "RESTART" as order, job, task]:
                    self.processes[job, int(task)].kill()
                    self.processes[job, int(task)].wait()
                    if order == "RESTART":
                        self.start(job, int(task))
                    print(file=chief.stdin, flush=True)
        return lines


@pytest.mark.parametrize("runnel_jobs", ["ps", "worker", "ps worker"])
@pytest.mark.parametrize("program", ["functions", "strategy_features", "datasets", "faults"])
def test_program(program, runnel_jobs, tmp_path):
    with Tasks(tmp_path, runnel_jobs) as tasks:
        assert "DONE" in tasks.run_chief(HERE / "tf2_client.py", program, tmp_path)


def test_seeded_ops_go_on_and_start_again_as_on_stock(tmp_path):
    with Tasks(tmp_path, "ps worker") as tasks:
        assert "DONE" in tasks.run_chief(HERE / "tf2_client.py", "seeded_ops")


@pytest.mark.parametrize("runnel_jobs", ["worker", "ps worker"])
def test_lambdas_collectives_the_profiler_and_debug_dumps(runnel_jobs, tmp_path):
    with Tasks(tmp_path, runnel_jobs) as tasks:
        assert "DONE" in tasks.run_chief(HERE / "tf2_client.py", "job_features", tmp_path)


def test_an_unsupported_op_is_named(tmp_path):
    with Tasks(tmp_path, "ps worker") as tasks:
        assert "DONE" in tasks.run_chief(HERE / "tf2_client.py", "unsupported_ops")


def test_faults_with_the_coordination_service(tmp_path):
    variables = {"TF_PSS_ENABLE_COORDINATION_SERVICE": "1"}
    with Tasks(tmp_path, "ps worker") as tasks:
        assert "DONE" in tasks.run_chief(HERE / "tf2_client.py", "faults", variables=variables)


def test_the_keras_example_reaches_stocks_loss(tmp_path):
    def last_loss(said):
        return float(re.findall(r"held-out loss (\S+)", said)[-1])

    with Tasks(tmp_path, "") as tasks:
        stocks = last_loss("\n".join(tasks.run_chief(EXAMPLE / "ratings.py", "stock")))
    environment = {**os.environ, "RUNNEL": str(RUNNEL), "PYTHON": sys.executable}
    ours = last_loss(
        subprocess.check_output([EXAMPLE / "run.sh"], cwd=tmp_path, env=environment, text=True, timeout=180)
    )
    print(f"held-out loss: {stocks} on stock, {ours} on Runnel")
    # The noise in the ratings alone gives 0.01, and the order of the workers' updates differs between runs.
    assert 0.009 < ours < min(0.02, 1.05 * stocks)
    assert (tmp_path / "checkpoints/model-1.index").exists()
