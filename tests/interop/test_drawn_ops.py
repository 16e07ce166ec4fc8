"""Every op that is a plain function gives stock's values and error codes on calls drawn from its signature.

DRAWN_SEED draws other calls, and DRAWN_OPS is a pattern for the ops to try.
"""

import os
import pickle
import re
import subprocess
import sys

import grpc
import numpy as np
import pytest
import tensorflow as tf
from google.protobuf import message_factory
from tensorflow.python.framework import op_def_registry

import drawn_cases
import stock_schema
from cluster import AS_WRITTEN, TRIED_OPS, Cluster, registered_ops
from known_differences import is_known
from op_cases import difference

OPS = [
    name
    for name in registered_ops()
    if re.fullmatch(os.environ.get("DRAWN_OPS", ".*"), name)
    and (op := op_def_registry.get(name))
    and drawn_cases.can_draw(op)
]


@pytest.fixture(scope="module")
def calls(tmp_path_factory):
    path = tmp_path_factory.mktemp("drawn") / "calls"
    command = [sys.executable, drawn_cases.__file__, path, os.environ.get("DRAWN_SEED", "0"), *OPS]
    result = subprocess.run(command, capture_output=True, text=True, errors="replace")
    assert result.returncode == 0, result.stderr[-3000:]
    with path.open("rb") as file:
        return {
            name: [drawn_cases.Drawn(*call) for call in drawn]
            for name, drawn in (pickle.load(file) for _ in OPS)
        }


class Master:
    """Calls a master without Python's Session, which would refuse a bad node before Runnel saw it."""

    def __init__(self, cluster):
        self.cluster, self.pool = cluster, stock_schema.load_pool()
        options = [("grpc.enable_http_proxy", 0), ("grpc.max_receive_message_length", -1)]
        self.channel = grpc.insecure_channel(cluster.jobs["worker"][0], options)

    def message(self, name):
        return message_factory.GetMessageClass(self.pool.FindMessageTypeByName(f"tensorflow.{name}"))

    def call(self, method, request):
        stub = self.channel.unary_unary(f"/tensorflow.MasterService/{method}")
        reply = stub(request.SerializeToString(), timeout=60, wait_for_ready=True)
        return self.message(f"{method}Response").FromString(reply)

    def revive(self):
        if self.cluster.processes["worker", 0].poll() is not None:
            self.cluster.start("worker")


@pytest.fixture(scope="module")
def master(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("drawn"), worker=1) as cluster:
        yield Master(cluster)


def to_array(message):
    return tf.io.parse_tensor(message.SerializeToString(), message.dtype).numpy()


def ask_runnel(master, call, inputs_are_fed):
    graph, feeds = drawn_cases.graph_of(call, inputs_are_fed)
    opening = master.message("CreateSessionRequest")(
        config={"graph_options": {**AS_WRITTEN, "infer_shapes": True}}
    )
    opening.graph_def.ParseFromString(graph.SerializeToString())
    handle = master.call("CreateSession", opening).session_handle
    fetches = [f"op:{port}" for port in range(len(call.answer) if isinstance(call.answer, list) else 0)]
    step = master.message("RunStepRequest")(
        session_handle=handle, fetch=fetches, target=["op"], store_errors_in_response_body=True
    )
    for name, tensor in feeds.items():
        step.feed.add(name=name).tensor.ParseFromString(tensor.SerializeToString())
    step.options.output_partition_graphs = True
    reply = master.call("RunStep", step)
    master.call("CloseSession", master.message("CloseSessionRequest")(session_handle=handle))
    if reply.status_code:
        return (reply.status_code, reply.status_error_message), []
    answer = [to_array(x.tensor) for x in reply.tensor]
    node = next((node for node in reply.metadata.partition_graphs[0].node if node.name == "op"), None)
    if node is None:  # It was built from other ops.
        return answer, [tf.TensorShape(np.shape(output)) for output in answer]
    shapes = next((entry.list.shape for name, entry in node.attr.items() if name == "_output_shapes"), [])
    shapes = [
        tf.TensorShape(None if s.unknown_rank else [d.size if d.size >= 0 else None for d in s.dim])
        for s in shapes
    ]
    return answer, shapes


def shape_fault(call, answer, shapes, inputs_are_fed):
    for ours, stocks, output in zip(shapes, call.shapes, answer, strict=True):
        if not ours.is_compatible_with(np.shape(output)):
            return "misinfers", f"got {ours} for {np.shape(output)}"
        if stocks.is_fully_defined() and not ours.is_fully_defined() and not inputs_are_fed:
            return "vague", f"got {ours} for {stocks}"
    return None


def fault(master, call, inputs_are_fed):
    """Its kind and a description, or None."""
    answer, shapes = ask_runnel(master, call, inputs_are_fed)
    call.runnels_answer = answer
    if isinstance(call.answer, tuple):
        if isinstance(answer, list):
            return "accepts", f"stock says {call.answer[1][-250:]!r}"
        return None if answer[0] == call.answer[0] else ("code", f"{answer}, but stock says {call.answer}")
    if isinstance(answer, tuple):
        return "refuses", str(answer)
    call.tolerance = 1e-4 if any(np.asarray(x).dtype.char in "fF" for x in call.answer) else 1e-7
    wrong = next(
        filter(None, (difference(call, *pair) for pair in zip(answer, call.answer, strict=True))), None
    )
    return ("differs", wrong) if wrong else shape_fault(call, answer, shapes, inputs_are_fed)


@pytest.mark.parametrize("op", OPS)
def test_drawn_calls_end_as_on_stock(calls, master, op):
    master.revive()
    found = []
    for number, call in enumerate(calls[op]):
        problem = fault(master, call, number % 2 > 0)
        if problem and not is_known(call, problem[0]):
            found.append(f"{problem[0]}: {call}\n    {problem[1]}")
        elif not problem and isinstance(call.answer, list):
            TRIED_OPS.add(op)
    assert not found, "\n".join(found)
