"""A job outlives seeded faults. CHAOS_FAULTS and CHAOS_SEED choose how many, and which."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.fixture
def hub():
    """The name of a network namespace, beside which each task has one."""
    name = f"runnel-chaos-{os.getpid()}"
    spaces = [name, *(f"{name}-{task}" for task in ("chief0", "ps0", "ps1", "worker0"))]
    try:
        if shutil.which("ip") is None or any(
            subprocess.call(["ip", "netns", "add", space]) for space in spaces
        ):
            pytest.skip("network namespaces cannot be made here")
        yield name
    finally:
        for space in spaces if shutil.which("ip") else []:
            subprocess.call(["ip", "netns", "delete", space])


def test_a_job_converges_through_kills_freezes_and_partitions(hub, tmp_path):
    job = [sys.executable, Path(__file__).with_name("chaos_job.py")]
    arguments = [os.environ.get("CHAOS_FAULTS", "20"), os.environ.get("CHAOS_SEED", "0"), hub]
    subprocess.run(["ip", "netns", "exec", hub, *job, *arguments], cwd=tmp_path, check=True)
