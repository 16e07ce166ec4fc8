"""The model server over gRPC, on what stock TensorFlow exports. The cases follow TensorFlow Serving's own."""

import os
import struct
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import numpy as np
import pytest
import tensorflow as tf
from google.protobuf import descriptor_pb2, descriptor_pool, json_format, message_factory, text_format
from tensorflow.python.saved_model import loader_impl

from served import COUNTDOWN, config_text, eventually, publish, serve, stand_in

ROOT = Path(__file__).parents[2]

tf1 = tf.compat.v1
PREDICTIONS, MODELS = "tensorflow.serving.PredictionService", "tensorflow.serving.ModelService"
OPEN = "inference.GRPCInferenceService"
# The service, the request and the reply of each method.
METHODS = {
    "Predict": (PREDICTIONS, "wire.PredictRequest", "wire.PredictResponse"),
    "Classify": (PREDICTIONS, "wire.ExamplesRequest", "wire.ClassificationResponse"),
    "Regress": (PREDICTIONS, "wire.ExamplesRequest", "wire.RegressionResponse"),
    "MultiInference": (PREDICTIONS, "wire.MultiInferenceRequest", "wire.MultiInferenceResponse"),
    "GetModelMetadata": (PREDICTIONS, "wire.GetModelMetadataRequest", "wire.GetModelMetadataResponse"),
    "GetModelStatus": (MODELS, "wire.GetModelMetadataRequest", "wire.GetModelStatusResponse"),
    "HandleReloadConfigRequest": (MODELS, "wire.ReloadConfigRequest", "wire.ReloadConfigResponse"),
    "ModelInfer": (OPEN, "oip.InferRequest", "oip.InferResponse"),
    "ModelMetadata": (OPEN, "oip.ModelName", "oip.ModelMetadata"),
    "ModelReady": (OPEN, "oip.ModelName", "oip.Answer"),
}


def load_schemas():
    sources = [ROOT / f"proto/{name}.proto" for name in ("serving", "serving_config", "open_inference")]
    command = ["protoc", f"-Irunnel/proto={ROOT}/proto", "--include_imports", "-o/dev/stdout", *sources]
    pool = descriptor_pool.DescriptorPool()
    for file in descriptor_pb2.FileDescriptorSet.FromString(subprocess.check_output(command)).file:
        pool.Add(file)
    return lambda name: message_factory.GetMessageClass(pool.FindMessageTypeByName(f"runnel.serving.{name}"))


message = load_schemas()


def predict_request(inputs, name="m", signature="", **fields):
    request = message("wire.PredictRequest")(model_spec={"name": name, "signature_name": signature}, **fields)
    for key, value in inputs.items():
        request.inputs.add(key=key).value.ParseFromString(tf.make_tensor_proto(value).SerializeToString())
    return request


class Client:
    def __init__(self, target, credentials=None):
        self.channel = (
            grpc.secure_channel(target, credentials) if credentials else grpc.insecure_channel(target)
        )

    def call(self, method, request=None, timeout=30, **fields):
        service, asked, answered = METHODS[method]
        send = self.channel.unary_unary(f"/{service}/{method}", None, message(answered).FromString)
        return send((request or message(asked)(**fields)).SerializeToString(), timeout=timeout)

    def predict(self, inputs, *names, timeout=30, **fields):
        reply = self.call("Predict", predict_request(inputs, *names, **fields), timeout)
        as_stocks = type(tf.make_tensor_proto(0)).FromString
        return {one.key: tf.make_ndarray(as_stocks(one.value.SerializeToString())) for one in reply.outputs}

    def reload(self, text):
        config = text_format.Parse(text, message("wire.ModelServerConfig")())
        return self.call("HandleReloadConfigRequest", config=config).status.error_code


def refusal(call, *arguments, **fields):
    with pytest.raises(grpc.RpcError) as caught:
        call(*arguments, **fields)
    return f"{caught.value.code().name}: {caught.value.details()}"


def export(folder, function, module=None, **dtypes):
    signature = [tf.TensorSpec([None], dtype, name) for name, dtype in dtypes.items()]
    tf.saved_model.save(module or tf.Module(), str(folder), tf.function(function, input_signature=signature))
    return folder.parent


def one_model(base, *flags):
    return stand_in(base.parent, "--model_name=m", f"--model_base_path={base}", *flags)


def parse_x(examples):
    return tf.io.parse_example(examples, {"x": tf.io.FixedLenFeature([1], tf.float32)})["x"]


def export_with_tf1(folder):
    with tf.Graph().as_default(), tf1.Session() as session:
        examples = tf1.placeholder(tf.string)
        x = tf.identity(parse_x(examples))
        y = x * tf1.Variable(0.5, use_resource=False) + 2
        session.run(tf1.global_variables_initializer())
        signatures = {
            "serving_default": tf1.saved_model.predict_signature_def({"x": x}, {"y": y, "same": x}),
            "classify": tf1.saved_model.classification_signature_def(examples, tf.as_string(x, 0), y),
            "regress": tf1.saved_model.regression_signature_def(examples, y),
        }
        builder = tf1.saved_model.Builder(str(folder))
        builder.add_meta_graph_and_variables(session, ["serve"], signatures)
        builder.save()


def export_with_tf2(folder):
    module = tf.Module()
    module.half = tf.Variable(0.5)
    traced = lambda function, *spec: tf.function(function, input_signature=[tf.TensorSpec(*spec)])  # noqa: E731
    text = ([None], tf.string, "inputs")
    signatures = {
        "serving_default": traced(lambda x: {"y": x * module.half + 2, "same": x}, [1], tf.float32, "x"),
        "classify": traced(
            lambda inputs: {"classes": tf.as_string(x := parse_x(inputs), 0), "scores": x * module.half + 2},
            *text,
        ),
        "regress": traced(lambda inputs: {"outputs": parse_x(inputs) * module.half + 2}, *text),
    }
    tf.saved_model.save(module, str(folder), signatures)


def examples_of(*values):
    made = [
        tf.train.Example(features={"feature": {"x": {"float_list": {"value": [x]}}} if x else {}})
        for x in values
    ]
    return [example.SerializeToString() for example in made]


@pytest.fixture(scope="module", params=[export_with_tf1, export_with_tf2])
def halving(request, tmp_path_factory):
    """A server of y = x / 2 + 2."""
    folder = tmp_path_factory.mktemp("halving")
    request.param(folder / "m/00000123")
    (folder / "monitoring").write_text("prometheus_config { enable: true }")
    flags = [f"--grpc_socket_path={folder}/socket", f"--monitoring_config_file={folder}/monitoring"]
    with one_model(
        folder / "m",
        *flags,
        "--grpc_channel_arguments=grpc.max_connection_age_ms=2000,grpc.lb_policy_name=grpclb",
    ) as server:
        server.folder, server.grpc = folder, Client(server.target)
        yield server


def test_predict(halving):
    reply = halving.grpc.call("Predict", predict_request({"x": [2.0]}, output_filter=["y"]))
    assert [(one.key, one.value.float_val) for one in reply.outputs] == [("y", [3])]
    assert (reply.model_spec.version.value, reply.model_spec.signature_name) == (123, "serving_default")
    assert Client(f"unix:{halving.folder}/socket").predict({"x": [2.0]}) == {"y": [3], "same": [2]}
    assert halving.predict({"inputs": [2.0, 3.0, 4.0]})[1]["outputs"]["y"] == [3, 3.5, 4]
    assert halving.predict({"instances": [2.0]})[1] == {"predictions": [{"y": 3, "same": 2}]}
    assert 'entrypoint="GRPC"' in halving.rest("/monitoring/prometheus/metrics")[1]


def test_classify_and_regress(halving):
    shared = {"example_list_with_context": {"examples": examples_of(2, None), "context": examples_of(4)[0]}}
    specs = {name: {"name": "m", "signature_name": name} for name in ("classify", "regress")}
    classes = halving.grpc.call("Classify", model_spec=specs["classify"], input=shared).result
    values = halving.grpc.call("Regress", model_spec=specs["regress"], input=shared).result
    assert [[(one.label, one.score) for one in row.classes] for row in classes.classifications] == [
        [(b"2", 3)],
        [(b"4", 4)],
    ]
    assert [one.value for one in values.regressions] == [3, 4]
    tasks = [
        {"model_spec": spec, "method_name": f"tensorflow/serving/{name}"} for name, spec in specs.items()
    ]
    first, second = halving.grpc.call("MultiInference", tasks=tasks, input=shared).results
    assert (first.classification_result, second.regression_result, second.model_spec.version.value) == (
        classes,
        values,
        123,
    )
    assert "two tasks" in refusal(halving.grpc.call, "MultiInference", tasks=tasks * 2, input=shared)
    assert "Input is empty" in refusal(halving.grpc.call, "Regress", model_spec=specs["regress"])
    for name, results in [("classify", [[["2", 3]], [["4", 4]]]), ("regress", [3, 4])]:
        body = {"examples": [{"x": 2.0}, {}], "context": {"x": [4.0]}, "signature_name": name}
        assert halving.rest(f"/v1/models/m:{name}", body) == (200, {"results": results})


def test_status_and_metadata(halving):
    (status,) = halving.grpc.call("GetModelStatus", model_spec={"name": "m"}).model_version_status
    assert (status.version, status.state, status.status.error_code) == (123, 30, 0)
    assert halving.states() == {123: ("AVAILABLE", "")}
    (entry,) = halving.grpc.call(
        "GetModelMetadata", model_spec={"name": "m"}, metadata_field=["signature_def"]
    ).metadata
    ours = message("wire.SignatureDefMap").FromString(entry.value.value).signature_def
    stocks = loader_impl.parse_saved_model(f"{halving.folder}/m/00000123").meta_graphs[0].signature_def
    assert {key: type(stocks[key]).FromString(one.SerializeToString()) for key, one in ours.items()} == dict(
        stocks
    )
    shown = halving.rest("/v1/models/m/metadata")[1]
    assert shown["model_spec"] == {"name": "m", "signature_name": "", "version": "123"}
    regress = shown["metadata"]["signature_def"]["signature_def"]["regress"]
    options = {"always_print_fields_with_no_presence": True, "preserving_proto_field_name": True}
    assert regress == json_format.MessageToDict(stocks["regress"], **options)


def test_the_profiler_sees_requests(halving):
    # duration_ms: 100. TensorFlow's own client is left out of conda-forge's build.
    profile = halving.grpc.channel.unary_unary("/tensorflow.ProfilerService/Profile").future(
        b"\x08\x64", timeout=30
    )
    while not profile.done():
        halving.predict({"inputs": [2.0]})
    assert b"SessionRun" in profile.result()


def test_bad_requests(halving):
    predict, x = halving.grpc.predict, {"x": [1.0]}
    huge = predict_request(x)
    huge.inputs[0].value.tensor_shape.dim[0].size = 1 << 40
    assert refusal(halving.grpc.call, "Predict", huge).startswith("RESOURCE_EXHAUSTED")
    assert refusal(predict, {"x": [1]}).startswith("INVALID_ARGUMENT: input 'x' must be of dtype float")
    assert refusal(predict, x, "m", "other").startswith("FAILED_PRECONDITION")
    assert refusal(predict, x, "other").startswith("NOT_FOUND")
    assert "no output 'z'" in refusal(predict, x, output_filter=["z"])
    assert "twice" in refusal(predict, x, output_filter=["y", "y"])


DTYPES = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
DTYPES += ["bool", "float16", "bfloat16", "float32", "float64", "complex64", "complex128", "string"]


@pytest.mark.parametrize("flags", [[], ["--enable_serialization_as_tensor_content"]])
def test_every_dtype_comes_back(tmp_path, flags):
    base = export(
        tmp_path / "m/1",
        lambda *values: dict(zip(DTYPES, values, strict=True)),
        **{name: name for name in DTYPES},
    )
    inputs = {name: np.array([0, -100, 7]).astype(tf.as_dtype(name).as_numpy_dtype) for name in DTYPES[:-1]}
    with one_model(base, *flags) as server:
        reply = Client(server.target).call("Predict", predict_request(inputs | {"string": [b"\xff"]}))
        assert [bool(one.value.tensor_content) for one in reply.outputs] == [bool(flags)] * len(DTYPES)
        as_stocks = lambda one: tf.io.parse_tensor(one.value.SerializeToString(), one.key).numpy()  # noqa: E731
        np.testing.assert_equal(
            {one.key: as_stocks(one) for one in reply.outputs}, inputs | {"string": [b"\xff"]}
        )


def test_a_signature_is_chosen_by_name_and_takes_any_shape(tmp_path):
    def constant(value):
        return tf.function(lambda x: {"y": value}, input_signature=[tf.TensorSpec(None, name="x")])

    tf.saved_model.save(
        tf.Module(), f"{tmp_path}/m/1", {"serving_default": constant(1.0), "other": constant(2.0)}
    )
    with one_model(tmp_path / "m") as server:
        assert [Client(server.target).predict({"x": [[2.0]]}, "m", name)["y"] for name in ("", "other")] == [
            1,
            2,
        ]


def test_the_open_inference_protocol(tmp_path):
    base = export(tmp_path / "m/2", lambda n, text: {"n": n + 1, "text": text + "!"}, n="int8", text="string")
    ports = [
        {"name": "n", "datatype": "INT8", "shape": [1]},
        {"name": "text", "datatype": "BYTES", "shape": [1]},
    ]

    def listed(n):
        return [
            ports[0] | {"contents": {"int_contents": [n]}},
            ports[1] | {"contents": {"bytes_contents": [b"a"]}},
        ]

    with one_model(base) as server:
        call = Client(server.target).call
        for form in [
            {"inputs": listed(-3)},
            {"inputs": ports, "raw_input_contents": [b"\xfd", b"\1\0\0\0a"]},
        ]:
            reply = call("ModelInfer", model_name="m", model_version="2", id="7", **form)
            assert (reply.id, reply.raw_output_contents) == ("7", [b"\xfe", struct.pack("<I2s", 2, b"a!")])
        assert "input 'n': 128 is no int8" in refusal(call, "ModelInfer", model_name="m", inputs=listed(128))
        assert [call("ModelReady", name="m", version=version).yes for version in ("", "2", "3")] == [
            True,
            True,
            False,
        ]
        assert [port.datatype for port in call("ModelMetadata", name="m").outputs] == ["INT8", "BYTES"]


def test_sparse_and_ragged_values_travel_as_their_parts(tmp_path):
    def split(text):
        words = tf.strings.split(text)
        return {"words": words, "sparse": words.to_sparse()}

    with one_model(export(tmp_path / "m/1", split, text="string"), "--enable_batching") as server:
        outputs = server.predict({"inputs": ["a b", "c"]})[1]["outputs"]
        assert Client(server.target).predict({"text": ["a b"]})["words.row_splits"].tolist() == [0, 2]
    assert outputs == {
        "words.values": ["a", "b", "c"],
        "words.row_splits": [0, 2, 3],
        "sparse.indices": [[0, 0], [0, 1], [1, 0]],
        "sparse.values": ["a", "b", "c"],
        "sparse.dense_shape": [2, 2],
    }


def test_a_sparse_input_and_a_default(tmp_path):
    with tf.Graph().as_default(), tf1.Session() as session:
        x, scale, info = (
            tf1.sparse_placeholder(tf.float32),
            tf1.placeholder(tf.float32),
            tf1.saved_model.build_tensor_info,
        )
        signature = tf1.saved_model.build_signature_def(
            {"x": info(x), "scale": info(scale)}, {"y": info(tf.sparse.to_dense(x) * scale)}
        )
        signature.defaults["scale"].CopyFrom(tf.make_tensor_proto(2.0))
        builder = tf1.saved_model.Builder(str(tmp_path / "m/1"))
        builder.add_meta_graph_and_variables(session, ["serve"], {"serving_default": signature})
        builder.save()
    parts = {"x.indices": [[1]], "x.values": [5], "x.dense_shape": [2]}
    with one_model(tmp_path / "m") as server:
        assert [server.predict({"inputs": parts | more})[1] for more in ({}, {"scale": 3})] == [
            {"outputs": [0, 10]},
            {"outputs": [0, 15]},
        ]


@pytest.mark.parametrize("is_mirrored", [False, True])
def test_a_keras_model(tmp_path, is_mirrored):
    script = f"""
import keras, tensorflow as tf
cpu = tf.config.list_physical_devices()[0]
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
mirrored = tf.distribute.MirroredStrategy(["/cpu:0", "/cpu:1"])
with (mirrored if {is_mirrored} else tf.distribute.get_strategy()).scope():
    model = keras.Sequential([keras.Input((1,), name="x"), keras.layers.Dense(1, kernel_initializer="ones")])
model.export("{tmp_path}/m/1", verbose=False)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
    with one_model(tmp_path / "m") as server:
        assert Client(server.target).predict({"x": [[2.0]]}) == {"output_0": [[2]]}


def write_warm_up(folder, records):
    (folder / "assets.extra").mkdir()
    with tf.io.TFRecordWriter(f"{folder}/assets.extra/tf_serving_warmup_requests") as file:
        for inputs in records:
            log = message("wire.PredictionLog")(predict_log={"request": predict_request(inputs)})
            file.write(log.SerializeToString())


@pytest.mark.parametrize("source", ["warm-up file", "flag"])
def test_int8_learns_from_samples(tmp_path, source):
    draw = np.random.default_rng(0)
    images, filters = np.float32(draw.random((4, 16, 16, 64))), np.float32(draw.normal(size=(3, 3, 64, 64)))
    convolve = tf.function(
        lambda x: {"y": tf.nn.conv2d(x, filters, 1, "SAME"), "x": x},
        input_signature=[tf.TensorSpec([None, 16, 16, 64], name="x")],
    )
    tf.saved_model.save(tf.Module(), f"{tmp_path}/m/1", convolve)
    np.save(tmp_path / "x.npy", images)
    if source != "flag":
        write_warm_up(tmp_path / "m/1", [{"x": images}])
    with serve(
        tmp_path,
        tmp_path / "m",
        "--precision=int8",
        *[f"--calibrate=x={tmp_path}/x.npy"] * (source == "flag"),
    ) as server:
        whole, part = (
            Client(server.target).predict({"x": images}, output_filter=names)["y"] for names in ([], ["y"])
        )
        assert "Products in int8: 1" in server.log
    exact = convolve(images)["y"].numpy()
    assert np.array_equal(whole, part) and 1e-4 < np.linalg.norm(whole - exact) / np.linalg.norm(exact) < 0.03


def test_a_warm_up_file_is_run_and_a_bad_one_stops_its_version(tmp_path):
    def export_counter(version, *records):
        module = tf.Module()
        module.total = tf.Variable(0.0)
        export(tmp_path / "m/draft", lambda x: {"y": module.total.assign_add(x[0])}, module, x="float32")
        write_warm_up(tmp_path / "m/draft", records)
        (tmp_path / "m/draft").rename(tmp_path / f"m/{version}")

    export_counter(1, {"x": [1.0]}, {"x": [10.0]})
    with one_model(tmp_path / "m", "--num_request_iterations_for_warmup=2") as server:
        export_counter(2, {"z": [1.0]})
        eventually(lambda: "record 0" in server.states().get(2, "  ")[1])
        assert server.predict({"inputs": [0]})[1] == {"outputs": 22}


def test_a_reload_and_a_config_file_that_is_read_once(tmp_path):
    paths = {
        name: f"base_path: '{publish(tmp_path / name, version)}' model_platform: 'tensorflow'"
        for name, version in [("a", 2), ("b", 3)]
    }
    (config := tmp_path / "models").write_text(config_text(m=paths["a"]))
    with stand_in(tmp_path, f"--model_config_file={config}") as server:
        client = Client(server.target)
        config.write_text(config_text(m=paths["b"]))
        publish(tmp_path / "a", 4)
        eventually(lambda: client.predict({"x": [1.0]}) == {"y": [4]})
        assert client.reload(config_text(m=paths["b"], other=paths["a"])) == 0
        assert [client.predict({"x": [1.0]}, name)["y"] for name in ("m", "other")] == [3, 4]
        assert "holds no version" in refusal(
            client.reload, config_text(m=paths["b"], new=f"base_path: '{tmp_path}/none'")
        )
        assert client.predict({"x": [1.0]}) == {"y": [3]}


@pytest.mark.skipif(os.geteuid() != 0, reason="it takes root to call as another user")
@pytest.mark.parametrize(("flags", "may_reload"), [([], False), (["--allow-from=127.0.0.1"], True)])
def test_another_user_may_predict_but_reload_only_if_named(tmp_path, flags, may_reload):
    with serve(tmp_path, publish(tmp_path / "m", 2), *flags) as server:
        os.seteuid(65534)
        try:
            client = Client(server.target)
            assert client.predict({"x": [1.0]}) == {"y": [2]}
        finally:
            os.seteuid(0)
        text = config_text(m=f"base_path: '{tmp_path}/m'")
        assert (
            client.reload(text) == 0
            if may_reload
            else refusal(client.reload, text).startswith("PERMISSION_DENIED")
        )


@pytest.mark.parametrize("verifies", [False, True])
def test_an_ssl_config(tmp_path, verifies):
    subprocess.run([ROOT / "tools/make_certificates.sh", tmp_path / "keys", "127.0.0.1"], check=True)
    authority, key, certificate = (
        (tmp_path / "keys" / name).read_bytes() for name in ("ca.crt", "127.0.0.1.key", "127.0.0.1.crt")
    )
    config = message("wire.SSLConfig")(
        server_key=key, server_cert=certificate, custom_ca=authority, client_verify=verifies
    )
    (tmp_path / "keys/ssl").write_text(str(config))
    with one_model(publish(tmp_path / "m", 2), f"--ssl_config_file={tmp_path}/keys/ssl") as server:
        anonymous, named = (
            Client(server.target, grpc.ssl_channel_credentials(authority, *own))
            for own in ([], [key, certificate])
        )
        for client, is_let_in in [(Client(server.target), False), (anonymous, not verifies), (named, True)]:
            if is_let_in:
                assert client.predict({"x": [1.0]}) == {"y": [2]}
            else:
                assert refusal(client.predict, {"x": [1.0]}).startswith("UNAVAILABLE")


def test_a_deadline_cancels_work_and_health_follows_the_models(tmp_path):
    with one_model(tmp_path / "m") as server:
        client = Client(server.target)
        check = client.channel.unary_unary("/grpc.health.v1.Health/Check")
        assert check(b"") == b"\x08\x02"
        publish(tmp_path / "m", 1, COUNTDOWN)
        eventually(lambda: check(b"") == b"\x08\x01")
        assert refusal(client.predict, {"x": 1e9}, timeout=0.2).startswith("DEADLINE_EXCEEDED")
        # A version ends only when its work has.
        publish(tmp_path / "m", 2)
        eventually(lambda: server.states()[1][0] == "END")


@pytest.mark.parametrize("where", ["graph", "server"])
def test_requests_share_batches_and_a_bad_one_fails_alone(tmp_path, where):
    module = tf.Module()
    module.table = tf.Variable([10.0, 11.0, 12.0])

    def look_up(n):
        return tf.gather(module.table, n), tf.fill(tf.shape(n), tf.size(n))

    if where == "graph":
        look_up = tf.nondifferentiable_batch_function(1, 4, 60_000_000)(look_up)
    base = export(
        tmp_path / "m/1", lambda n: dict(zip(("y", "size"), look_up(n), strict=True)), module, n="int32"
    )
    if where == "server":
        (base / "1/batching_params.pbtxt").write_text(
            "max_batch_size { value: 4 } batch_timeout_micros { value: 60000000 }"
        )
    with (
        one_model(base, "--enable_batching", "--enable_per_model_batching_parameters") as server,
        ThreadPoolExecutor(4) as pool,
    ):
        answers = lambda *rows: list(pool.map(lambda n: server.predict({"instances": [n]})[1], rows))  # noqa: E731
        assert answers(0, 1, 2, 0) == [{"predictions": [{"y": 10 + n, "size": 4}]} for n in (0, 1, 2, 0)]
        assert [
            reply["predictions"][0]["y"] if "predictions" in reply else None for reply in answers(0, 9, 2, 1)
        ] == [10, None, 12, 11]
