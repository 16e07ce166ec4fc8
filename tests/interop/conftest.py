"""Fixtures for the tests that need stock TensorFlow. The variable RUNNEL names the program under test."""

import os

import pytest

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
# Stock turns oneDNN on or off by the CPU's model, and a few kernels answer differently without it.
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    """A stock master and two Runnel tasks, for tests that leave them running."""
    # Imported here, so that TensorFlow loads after its log level is set.
    from cluster import Cluster

    with Cluster(tmp_path_factory.mktemp("cluster")) as running:
        yield running


@pytest.fixture(params=["chief", "worker"], ids=["stock master", "runnel master"])
def either_master(cluster, request):
    return cluster.through(request.param)


def pytest_addoption(parser):
    parser.addoption("--every-op", action="store_true", help="fail if some op is in no test")


def pytest_sessionfinish(session):
    if not session.config.getoption("every_op"):
        return
    from cluster import TRIED_OPS, registered_ops

    ops = {op for op in registered_ops() if not op.startswith("_")}
    print(f"\n{len(ops & TRIED_OPS)} of {len(ops)} ops were tried.", *sorted(ops - TRIED_OPS))
    if ops - TRIED_OPS:
        session.exitstatus = pytest.ExitCode.TESTS_FAILED
