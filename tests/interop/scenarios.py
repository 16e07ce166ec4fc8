"""A scenario is a list of steps, which must end alike on a stock and on a Runnel task."""

import dataclasses
import re

import numpy as np
import tensorflow.compat.v1 as tf

from cluster import device
from op_cases import attempt


@dataclasses.dataclass
class Refused:
    """A step that both must refuse, with the same code and in words that match `phrase`."""

    fetches: object
    phrase: str


def hidden(value, dtype=None):
    """A constant whose shape and value the client cannot check ahead."""
    return tf.placeholder_with_default(tf.constant(value, dtype), None)


def make_graph_old(version):
    """Stock runs a deprecated op only in a graph from before its removal."""
    tf.import_graph_def(tf.GraphDef(versions={"producer": version}))


def outcome(session, step):
    if not isinstance(step, Refused):
        return attempt(session, step, {})
    error = attempt(session, step.fetches, {})
    assert isinstance(error, Exception), f"{step} gave {error}"
    said = error.message.partition("Original stack")[0]
    assert re.search(step.phrase, said), said[-500:]
    return error


class Scenarios:
    def __init__(self):
        self.builders = {}

    def __call__(self, *variants):
        def register(build):
            for variant in variants or [None]:
                arguments = () if variant is None else variant if isinstance(variant, tuple) else (variant,)
                self.builders["-".join([build.__name__, *map(str, arguments)])] = lambda a=arguments: build(
                    *a
                )

        return register

    def run(self, cluster, name, job):
        with tf.Graph().as_default(), tf.device(device(job)):
            tf.disable_control_flow_v2()
            try:
                steps = self.builders[name]()
            finally:
                tf.enable_control_flow_v2()
            with cluster.session() as session:
                return [outcome(session, step) for step in steps]

    def compare(self, cluster, name):
        stock, runnel = (self.run(cluster, name, job) for job in ("chief", "worker"))
        for number, (actual, expected) in enumerate(zip(runnel, stock, strict=True)):
            where = f"step {number}: got {actual!r}, expected {expected!r}"
            if isinstance(expected, Exception) or isinstance(actual, Exception):
                assert type(actual) is type(expected), where
                continue
            for a, b in zip(tf.nest.flatten(actual), tf.nest.flatten(expected), strict=True):
                assert np.shape(a) == np.shape(b), where
                assert np.allclose(a, b, 1e-4, 1e-5) if np.asarray(b).dtype.kind == "f" else np.all(a == b), (
                    where
                )
