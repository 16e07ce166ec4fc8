"""The model server's REST bodies, and its HTTP."""

import gzip
import json
import math
import socket
import struct
import subprocess
import time

import numpy as np
import pytest

from product import DIGITS
from served import FLOAT, answer_of, config_text, fed, node, publish, serve, times

ECHO = "".join(
    [
        fed("text", "STRING"),
        fed("n", "INT64", "dim { size: -1 } dim { size: 2 }"),
        node("same", "Identity", "text", T="type: DT_STRING"),
        node("same_bytes", "Identity", "text", T="type: DT_STRING"),
        node("twice", "AddV2", "n", "n", T="type: DT_INT64"),
    ]
)
ODD_NAME = 'a "b"\n/é'


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rest")
    publish(folder / "m", 3)
    publish(folder / "echo", 1, ECHO, inputs=["text", "n"], outputs=["same", "same_bytes", "twice"])
    column = fed("x", shape="dim { size: -1 } dim { size: 1 }")
    publish(folder / "column", 1, column + node("y", "Shape", "x", **FLOAT))
    publish(folder / "size", 1, fed("x") + node("y", "Size", "x", **FLOAT))
    models = {name: f"base_path: '{folder / name}'" for name in ["m", "echo", "column", "size"]}
    models[ODD_NAME.replace("\n", "\\n")] = models["m"]
    models["m"] += " version_labels { key: 'stable' value: 3 }"
    # As Windows saves it.
    (folder / "models").write_text(config_text(**models), encoding="utf-8-sig", newline="\r\n")
    with serve(
        folder, f"--models={folder}/models", "--max-request-size=1MB", "--client-timeout=1"
    ) as running:
        yield running


@pytest.mark.parametrize(
    ("path", "body", "reply"),
    [
        ("m:predict", {"instances": [1, 2.5]}, {"predictions": [3, 7.5]}),
        ("m/versions/3:predict", {"instances": [{"x": 1}, {"x": 2}]}, {"predictions": [3, 6]}),
        (
            "m/labels/stable:PREDICT?a=b",
            {"inputs": [1], "signature_name": "serving_default"},
            {"outputs": [3]},
        ),
        ("m:predict", {"inputs": {"x": [], "unused": [None]}}, {"outputs": []}),
        ("m:predict", b'\xef\xbb\xbf{\r\n"in\\u0070uts": [-Infinity]}\r\n', {"outputs": [-math.inf]}),
        ("a%20%22b%22%0A%2F%C3%A9:predict", {"inputs": [1]}, {"outputs": [3]}),
        ("column:predict", {"inputs": [1, 2, 3]}, {"outputs": [3]}),
        ("size:predict", {"inputs": [1, 2]}, {"outputs": 2}),
        (
            "echo:predict",
            {"instances": [{"text": "é\n", "n": [2**61, -1]}, {"n": [0, 1], "text": {"b64": "/w=="}}]},
            {
                "predictions": [
                    {"same": "é\n", "same_bytes": {"b64": "w6kK"}, "twice": [2**62, -2]},
                    {"same": {"b64": "/w=="}, "same_bytes": {"b64": "/w=="}, "twice": [0, 2]},
                ]
            },
        ),
    ],
)
def test_predictions(server, path, body, reply):
    # The first runs on a worker, and a later one where it is read.
    for _ in range(3):
        assert server.rest(f"/v1/models/{path}", body) == (200, reply)


def infer(name="x", datatype="FP32", shape=(1,), data=(1,), **more):
    return {"inputs": [{"data": data, "name": name, "shape": shape, "datatype": datatype}], **more}


@pytest.mark.parametrize(
    ("path", "body", "status", "phrase"),
    [
        ("1/models/m:predict", b"", 400, "JSON"),
        ("1/models/m:predict", b'{"instances": [1', 400, "malformed"),
        ("1/models/m:predict", b'{"instances": [1]} {}', 400, "more follows"),
        ("1/models/m:predict", b'{"instances": [1], "a": tru}', 400, "tru"),
        (
            "1/models/m:predict",
            b'{"inputs": ' + b"[" * 9999 + b"]" * 9999 + b"}",
            400,
            "input 'x': the lists nest",
        ),
        ("1/models/m:predict", '{"instances": [1]}'.encode("utf-16"), 400, "UTF-16"),
        ("1/models/m:predict", {"instances": []}, 400, "empty"),
        ("1/models/m:predict", {"instances": [1], "inputs": [1]}, 400, "one of"),
        (
            "1/models/m:predict",
            {"instances": [[1], [1, 2]]},
            400,
            "instance 1: input 'x': the lists are ragged",
        ),
        ("1/models/m:predict", {"instances": ["one"]}, 400, "input 'x': expected a value of dtype float"),
        ("1/models/m:predict", {"instances": [[1, 2]]}, 400, "input 'x' must have shape [?]"),
        ("1/models/m:predict", {"instances": [{"z": 1}]}, 400, "no input 'z'; choose from 'x'"),
        ("1/models/m:predict", {"inputs": {"z": [1]}}, 400, "'x' is missing"),
        ("1/models/m:predict", {"inputs": [1], "signature_name": "a"}, 400, "'serving_default'"),
        ("1/models/m:classify", {"examples": [{"x": 1.0}]}, 400, "does not take tf.Examples"),
        ("1/models/m:regress", {"examples": [{"x": [1, 2.5]}]}, 400, "feature 'x'"),
        ("1/models/echo:predict", {"instances": [1]}, 400, "not named"),
        ("1/models/echo:predict", {"instances": [{"text": "", "n": [1, 2]}, {"text": ""}]}, 400, "input 'n'"),
        ("1/models/size:predict", {"instances": [1]}, 400, "do not form rows"),
        ("1/models/other:predict", {"instances": [1]}, 404, "no model 'other'"),
        ("1/models/m/versions/2:predict", {"instances": [1]}, 404, "version 2"),
        ("1/models/m/labels/new:predict", {"instances": [1]}, 400, "no label 'new'"),
        ("1/models/m:guess", {"instances": [1]}, 400, "Malformed request"),
        ("1/models/%22%FF", None, 404, "no model '\"?'"),
        ("2/models/m/infer", infer(shape=[2]), 400, "input 'x': a float[2] tensor cannot have 1"),
        ("2/models/m/infer", infer(shape=[-1]), 400, "input 'x'"),
        ("2/models/m/infer", infer(datatype="INT32"), 400, "input 'x' must be of dtype float"),
        ("2/models/m/infer", infer(datatype="FLOAT"), 400, "no datatype 'FLOAT'"),
        ("2/models/m/infer", infer(outputs=[{"name": "z"}]), 400, "no output 'z'"),
        (
            "2/models/m/infer",
            infer(outputs=[{"name": "y", "parameters": {"classification": 1}}]),
            501,
            "as it is",
        ),
        ("2/models/other/ready", None, 404, "no model 'other'"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_bad_requests_are_told_why(server, path, body, status, phrase):
    code, reply = server.rest(f"/v{path}", body)
    assert code == status and phrase in reply["error"], reply


def test_the_open_inference_protocol(server):
    port = {"name": "x", "datatype": "FP32", "shape": [-1]}
    assert server.rest("/v2/health/ready") == (200, {"ready": True})
    assert server.rest("/v2")[1]["extensions"] == ["binary_tensor_data"]
    assert server.rest("/v2/models/m/versions/3")[1]["inputs"] == [port]
    output = {"name": "y", "datatype": "FP32", "shape": [1], "data": [3]}
    reply = {"model_name": "m", "model_version": "3", "id": '"', "outputs": [output]}
    assert server.rest("/v2/models/m/infer", infer(id='"', parameters=None)) == (200, reply)


def test_binary_tensors_follow_the_json(server):
    text = struct.pack("<I2s", 2, b"\xff\0")
    inputs = [
        {"name": "n", "datatype": "INT64", "shape": [1, 2], "data": [[1, 2]]},
        {"name": "text", "datatype": "BYTES", "shape": [1], "parameters": {"binary_data_size": len(text)}},
    ]
    outputs = [{"name": "twice"}, {"name": "same", "parameters": {"binary_data": True}}]
    head = json.dumps({"inputs": inputs, "outputs": outputs}).encode()
    field = "Inference-Header-Content-Length"
    reply = server.send("/v2/models/echo/infer", head + text, {field: len(head)}).getresponse()
    listed, tail = json.loads(reply.read(int(reply.headers[field])))["outputs"], reply.read()
    assert (listed[0]["data"], listed[1]["parameters"], tail) == ([2, 4], {"binary_data_size": 6}, text)
    for damaged in [text[:-1], text + b"!", b"\xff" * len(text)]:
        assert server.rest("/v2/models/echo/infer", head + damaged, {field: len(head)})[0] == 400


def test_names_stay_text_in_metrics_and_logs(server):
    server.predict({"inputs": [1]}, "a%20%22b%22%0A%2F%C3%A9")
    server.predict({"inputs": [1]}, "unheard")
    page = server.rest("/metrics")[1]
    assert 'model_name="a \\"b\\"\\n/' in page and "unheard" not in page
    assert all(line.startswith("[2") for line in server.log.splitlines())


def test_metrics_count_by_model_and_version(server):
    series = [
        (":tensorflow:serving:request_count", {"model_name": "size", "status": "OK"}),
        (":tensorflow:serving:request_count", {"model_name": "size", "status": "INVALID_ARGUMENT"}),
        (":tensorflow:serving:request_latency_count", {"version": 1, "API": "predict", "entrypoint": "REST"}),
        (":tensorflow:serving:runtime_latency_count", {"model_name": "size", "version": 1}),
    ]
    before = [server.metric(name, **labels) for name, labels in series]
    assert [server.predict({"inputs": value}, "size")[0] for value in ([1], "a")] == [200, 400]
    assert [server.metric(name, **labels) - 1 for name, labels in series] == before


BODY = b'{"inputs": [1]}'
START = b"POST /v1/models/m:predict HTTP/1.1\r\n"
WHOLE = START + b"Content-Length: 15\r\n\r\n" + BODY


def exchange(server, *parts):
    """Sends the parts apart, and returns all that comes until the server closes the connection."""
    with socket.create_connection(("127.0.0.1", server.port), timeout=30) as client:
        for part in parts:
            client.sendall(part)
            time.sleep(0.02)
        return b"".join(iter(lambda: client.recv(1 << 16), b""))


@pytest.mark.parametrize(
    ("parts", "statuses"),
    [
        ([WHOLE * 3 + b"GET /v2 HTTP/1.0\r\n\r\n"], [200] * 4),
        (
            [
                START,
                b"Connection: close\r\nTransfer-Encoding: chunked\r\n\r\n2\r\n{",
                b'"\r\nd\r\n',
                BODY[2:],
                b"\r\n0\r\n\r\n",
            ],
            [200],
        ),
        (
            [START + b"Connection: close\r\nExpect: 100-continue\r\nContent-Length: 15\r\n\r\n", BODY],
            [100, 200],
        ),
        ([START + b"Content-Length: 1000001\r\n\r\n"], [413]),
        (
            [START + b"Transfer-Encoding: chunked\r\n\r\n" + (b"ffff\r\n" + b" " * 0xFFFF + b"\r\n") * 16],
            [413],
        ),
        ([START + b"A: " + b"a" * 40_000], [431]),
        ([b"\x16\x03\x01 what\r\n\r\n"], [400]),
        ([START], [408]),
        ([WHOLE, WHOLE[:-1]], [200, 408]),
        ([], []),
    ],
    ids=range(10),
)
def test_http(server, parts, statuses):
    replies = exchange(server, *parts).split(b"HTTP/1.1 ")[1:]
    assert [int(reply[:3]) for reply in replies if reply[:3].isdigit()] == statuses
    assert server.predict(BODY)[0] == 200


def test_large_and_compressed_bodies(server):
    rows = {"instances": list(range(100_000))}
    reply = (200, {"predictions": [3 * row for row in rows["instances"]]})
    zipped = {"Content-Encoding": "gzip"}
    assert server.predict(rows) == reply
    assert server.predict(gzip.compress(json.dumps(rows).encode()), headers=zipped) == reply
    assert server.predict(gzip.compress(b" " * 2_000_000 + BODY), headers=zipped)[0] == 429
    assert server.predict(BODY, headers=zipped)[0] == 400
    assert answer_of(server.send("/v1/models/m:predict", b" " * 20_000_000))[0] == 413


@pytest.mark.parametrize("kind", ["digits", "wide", "odd name"])
def test_the_printed_line_works(tmp_path, kind):
    wide = times(2).replace("size: -1", "size: 500")
    arguments = {
        "digits": lambda: [DIGITS / "model"],
        "wide": lambda: [publish(tmp_path / "wide", 7, wide)],
        "odd name": lambda: [publish(tmp_path / "m", 1), "--name=it's $(odd)"],
    }[kind]()
    with serve(tmp_path, *arguments) as server:
        line = server.process.stdout.readline()
        outputs = json.loads(subprocess.check_output(line, shell=True, timeout=30))["outputs"]
    assert (
        np.shape(outputs["probabilities"] if kind == "digits" else outputs)
        == {"digits": (1, 10), "wide": (500,), "odd name": (1,)}[kind]
    )
