"""Triton's own clients, over HTTP and gRPC. `make clients` installs them and runs this."""

import numpy as np
import pytest
import tritonclient.grpc
import tritonclient.http
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

from served import FLOAT, fed, node, publish, serve

INPUTS = {"x": np.float32([1.5, -2]), "text": np.array([b"a", "é".encode()], object)}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("triton")
    nodes = (
        fed("x")
        + fed("text", "STRING")
        + node("y", "Neg", "x", **FLOAT)
        + node("same", "Identity", "text", T="type: DT_STRING")
    )
    with serve(folder, publish(folder / "m", 3, nodes, inputs=INPUTS, outputs=["y", "same"])) as running:
        yield running


@pytest.mark.parametrize(
    ("kind", "of_inputs", "of_call"),
    [
        (tritonclient.grpc, {}, {}),
        (tritonclient.grpc, {}, {"compression_algorithm": "gzip", "model_version": "3"}),
        (tritonclient.http, {}, {}),
        (tritonclient.http, {"binary_data": False}, {"request_compression_algorithm": "gzip"}),
        (tritonclient.http, {}, {"request_compression_algorithm": "deflate", "model_version": "3"}),
    ],
)
def test_a_client(server, kind, of_inputs, of_call):
    client = kind.InferenceServerClient(
        server.target if kind is tritonclient.grpc else f"127.0.0.1:{server.port}"
    )
    assert client.is_server_live() and client.is_server_ready()
    assert [client.is_model_ready(name) for name in ("m", "other")] == [True, False]
    assert "runnel" in str(client.get_server_metadata()) and "FP32" in str(client.get_model_metadata("m"))
    inputs = [
        kind.InferInput(name, value.shape, np_to_triton_dtype(value.dtype)) for name, value in INPUTS.items()
    ]
    for one in inputs:
        one.set_data_from_numpy(INPUTS[one.name()], **of_inputs)
    result = client.infer("m", inputs, request_id="7", **of_call)
    np.testing.assert_equal([result.as_numpy("y"), result.as_numpy("same")], [-INPUTS["x"], INPUTS["text"]])
    result = client.infer("m", inputs, outputs=[kind.InferRequestedOutput("y", **of_inputs)], **of_call)
    assert (result.as_numpy("y").tolist(), result.as_numpy("same")) == ([-1.5, 2], None)
    with pytest.raises(InferenceServerException, match="'text' is missing"):
        client.infer("m", inputs[:1])
