"""Data, checkpoints, summaries and models in buckets. Every address here is a server of the test's own."""

import base64
import contextlib
import itertools
import json
import os
import subprocess
import time
import urllib.parse
import urllib.request
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from cluster import RUNNEL, Cluster, device, free_addresses, wait_until
from object_store import KEY, SECRET, Minio, Proxy
from served import serve

v1, raw = tf.compat.v1, tf.raw_ops
BYTES = np.random.default_rng(0).bytes(22 << 20)
DIGITS = Path(__file__).parents[2] / "examples/digits"


@pytest.fixture(scope="module")
def minio(tmp_path_factory):
    with Minio(tmp_path_factory.mktemp("minio")) as server:
        server.curl("PUT", "public")
        grant = {"Effect": "Allow", "Principal": "*", "Action": "s3:*", "Resource": "arn:aws:s3:::public*"}
        server.curl(
            "PUT", "public?policy=", json.dumps({"Version": "2012-10-17", "Statement": [grant]}).encode()
        )
        yield server


@pytest.fixture
def proxy(minio, tmp_path, monkeypatch):
    """Tasks that start after it reach every store through it, and find none of the user's credentials."""
    for name in list(os.environ):
        if name.startswith(("AWS_", "S3_", "GOOGLE_", "GCE_", "CLOUDSDK_", "RUNNEL_INSTANCE")):
            monkeypatch.delenv(name)
    with Proxy(minio.address) as server:
        variables = {
            "HOME": tmp_path,
            "no_proxy": "*",
            "AWS_ACCESS_KEY_ID": KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET,
        }
        variables |= dict.fromkeys(
            ["AWS_ENDPOINT_URL", "AWS_EC2_METADATA_SERVICE_ENDPOINT", "STORAGE_EMULATOR_HOST"], server.url
        )
        variables |= {
            "GCE_METADATA_HOST": server.url.removeprefix("http://"),
            "RUNNEL_STORAGE_ATTEMPTS": 3,
            "RUNNEL_STORAGE_TIMEOUT": 1,
        }
        for name, value in variables.items():
            monkeypatch.setenv(name, str(value))
        yield server


@contextlib.contextmanager
def task(folder, allowed="s3://bucket"):
    """Gives a session on one task, whose log must hold no secret."""
    with Cluster(folder, ["--allow-path", allowed], worker=1) as cluster:
        with tf.Graph().as_default(), cluster.session() as session:
            yield session
        assert SECRET not in cluster.log("worker")


def test_a_model_server_finds_its_versions_in_a_bucket(minio, proxy, tmp_path):
    def upload(version, files):
        for file in files:
            minio.curl(
                "PUT", f"bucket/served/{version}/{file.relative_to(DIGITS / 'model')}", file.read_bytes()
            )

    files = sorted(file for file in (DIGITS / "model").rglob("*") if file.is_file())
    upload(1, files)
    with serve(tmp_path, "s3://bucket/served") as server:
        upload(2, files[:-1])
        wait_until(lambda: "variables" in server.states("served").get(2, "  ")[1])
        upload(2, files[-1:])
        wait_until(lambda: server.states("served") == {2: ("AVAILABLE", ""), 1: ("END", "")})
        outputs = server.predict({"inputs": np.load(DIGITS / "images.npy").tolist()}, "served")[1]["outputs"]
        assert outputs["digit"] == [3, 1, 4, 1, 5, 9, 2, 6]


def save(prefix, value):
    return raw.SaveV2(prefix=prefix, tensor_names=["v"], shape_and_slices=[""], tensors=[value])


def restore(prefix):
    return raw.RestoreV2(prefix=prefix, tensor_names=["v"], shape_and_slices=[""], dtypes=[tf.float32])[0]


def exercise(session, root):
    for name, contents in {"a b+ü&%?#=.txt": b"odd", "empty": b"", "large": BYTES}.items():
        session.run(tf.io.write_file(f"{root}/files/{name}", contents))
        assert session.run(tf.io.read_file(f"{root}/files/{name}")) == contents
    assert session.run(tf.io.matching_files(f"{root}/f*/a*")).tolist() == [
        f"{root}/files/a b+ü&%?#=.txt".encode()
    ]
    for value in (1.0, 2.0):
        session.run(save(f"{root}/checkpoint", tf.fill([3 << 20], value)))
        assert session.run(tf.reduce_min(restore(f"{root}/checkpoint"))) == value
    assert len(session.run(tf.io.matching_files(f"{root}/checkpoint*"))) == 2
    with pytest.raises(tf.errors.NotFoundError, match=f"{root}/absent"):
        session.run(tf.io.read_file(f"{root}/absent"))


def test_objects_are_written_in_parts_and_read_by_ranges(minio, proxy, tmp_path):
    with task(tmp_path) as session:
        exercise(session, "s3://bucket/s3")
    assert minio.curl("GET", "bucket/s3/files/large") == BYTES
    assert sum("large?partNumber" in path for _, path, _ in proxy.seen) == 3
    assert len({span for _, path, span in proxy.seen if path.endswith("large") and span}) == 7


def test_a_long_listing_comes_in_pages(proxy, tmp_path):
    with task(tmp_path, "s3://public") as session:

        def write(n):
            with tf.control_dependencies([tf.io.write_file("s3://public/many/" + tf.as_string(n), "")]):
                return n + 0

        session.run(tf.data.Dataset.range(1005).map(write, 8).reduce(np.int64(0), tf.add))
        proxy.seen.clear()
        assert len(session.run(tf.io.matching_files("s3://public/many/*"))) == 1005
    assert len(proxy.seen) == 2


def test_only_the_allowed_prefix_is_reached(proxy, tmp_path):
    with task(tmp_path, "s3://bucket/mine") as session:
        for path in (
            "s3://bucket/mine2/x",
            "s3://bucket/mine/../x",
            "s3://public/mine/x",
            "gs://bucket/mine/x",
        ):
            with pytest.raises(tf.errors.PermissionDeniedError, match="--allow-path"):
                session.run(tf.io.write_file(path, "x"))
    assert not proxy.seen


def test_summaries_reach_the_bucket_unasked(minio, proxy, tmp_path):
    with task(tmp_path) as session:
        writer = tf.summary.create_file_writer("s3://bucket/logs", flush_millis=1)
        session.run(writer.init())
        session.run(raw.WriteScalarSummary(writer=writer._resource, step=3, tag="the loss", value=0.5))
        (path,) = session.run(tf.io.matching_files("s3://bucket/logs/*"))
        wait_until(lambda: b"the loss" in minio.curl("GET", path.decode().removeprefix("s3://")))


def stall(_):
    time.sleep(15)
    return Proxy.DROP


FAULTS = {
    "throttles": (lambda _: (503, b"<Error><Code>SlowDown</Code></Error>"), tf.errors.UnavailableError),
    "refuses": (
        lambda request: (403, f"<Error><Code>X</Code>{SECRET}</Error>".encode()),
        tf.errors.PermissionDeniedError,
    ),
    "dies": (lambda _: Proxy.DROP, tf.errors.UnavailableError),
    "dies unheard": (lambda request: request.forward() and Proxy.DROP, tf.errors.UnavailableError),
    "stalls": (stall, tf.errors.DeadlineExceededError),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_store_that_fails_at_any_point_of_a_save_leaves_a_whole_checkpoint(
    proxy, tmp_path, fault, monkeypatch
):
    monkeypatch.setenv("RUNNEL_STORAGE_ATTEMPTS", "1")
    answer, error = FAULTS[fault]
    with task(tmp_path) as session:
        value = v1.placeholder(tf.float32, [])
        for point in range(1, 2 if fault == "stalls" else 30):
            prefix = f"s3://bucket/{fault}/{point}"
            saving, restored = save(prefix, tf.fill([9], value)), restore(prefix)
            session.run(saving, {value: 1})
            requests = itertools.count()
            proxy.intercept = lambda request, n=requests, p=point: answer(request) if next(n) >= p else None
            try:
                session.run(saving, {value: 2})
            except error as caught:
                assert prefix in caught.message and SECRET not in caught.message
            else:
                assert point > 5
                break
            finally:
                proxy.intercept = lambda _: None
            assert session.run(restored).tolist() in ([1] * 9, [2] * 9)


def test_passing_faults_are_retried(proxy, tmp_path, monkeypatch):
    monkeypatch.setenv("RUNNEL_STORAGE_ATTEMPTS", "8")
    answers = itertools.cycle([(503, b""), None, None, Proxy.DROP, None, None, (429, b""), None])
    proxy.intercept = lambda _: next(answers)
    with task(tmp_path) as session:
        exercise(session, "s3://bucket/retried")


def test_a_failed_upload_is_aborted(minio, proxy, tmp_path):
    proxy.intercept = lambda request: (400, b"") if "partNumber=2" in request.path else None
    with task(tmp_path) as session:
        with pytest.raises(tf.errors.FailedPreconditionError, match="s3://bucket/aborted"):
            session.run(tf.io.write_file("s3://bucket/aborted", BYTES))
        wait_until(lambda: b"<UploadId>" not in minio.curl("GET", "bucket?prefix=aborted&uploads="))


def test_an_object_that_is_replaced_while_it_is_read_is_not_mixed(minio, proxy, tmp_path):
    minio.curl("PUT", "bucket/replaced", BYTES[: 2 << 20])
    proxy.intercept = lambda request: (
        "If-Match" in request.headers and minio.curl("PUT", "bucket/replaced", BYTES[-2 << 20 :])
    )
    with task(tmp_path) as session, pytest.raises(tf.errors.DataLossError, match="replaced meanwhile"):
        session.run(tf.io.read_file("s3://bucket/replaced"))


def give_out_keys(request):
    keys = {"AccessKeyId": KEY, "SecretAccessKey": SECRET}
    if b"WebIdentityToken=jwt" in request.body:
        return 200, "".join(f"<{name}>{value}</{name}>" for name, value in keys.items()).encode()
    if request.path.endswith(("/token", "/security-credentials/")):
        return 200, b"role"
    return (200, json.dumps(keys).encode()) if request.path.endswith("/role") else None


@pytest.mark.parametrize("source", ["none", "profile", "web identity", "container", "instance"])
def test_credentials_are_found_where_aws_keeps_them(proxy, tmp_path, monkeypatch, source):
    (tmp_path / ".aws").mkdir()
    text = f"\ufeff[other]\naws_access_key_id=x\n[job]\naws_access_key_id = {KEY}\n"
    (tmp_path / ".aws/credentials").write_text(f"{text}aws_secret_access_key={SECRET}", newline="\r\n")
    (tmp_path / "token").write_text("jwt\n")
    variables = {
        "profile": ("AWS_PROFILE", "job"),
        "web identity": ("AWS_WEB_IDENTITY_TOKEN_FILE", f"{tmp_path}/token"),
        "container": ("AWS_CONTAINER_CREDENTIALS_FULL_URI", f"{proxy.url}/role"),
        "instance": ("RUNNEL_INSTANCE_METADATA", "1"),
    }
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    if source in variables:
        monkeypatch.setenv(*variables[source])
    proxy.intercept = give_out_keys
    refusal = pytest.raises(tf.errors.PermissionDeniedError, match="RUNNEL_INSTANCE_METADATA")
    with task(tmp_path) as session, refusal if source == "none" else contextlib.nullcontext():
        session.run(tf.io.write_file("s3://bucket/entered", "x"))
    assert any("/latest/" in path for _, path, _ in proxy.seen) == (source == "instance")


@pytest.mark.parametrize("kind", ["service_account", "authorized_user"])
def test_cloud_storage_is_entered_with_a_token(proxy, tmp_path, monkeypatch, kind):
    def openssl(*words, **options):
        return subprocess.run(
            ["openssl", *words], cwd=tmp_path, check=True, capture_output=True, **options
        ).stdout

    (tmp_path / "key.pem").write_bytes(openssl("genrsa", "2048"))
    file = {
        "type": kind,
        "token_uri": f"{proxy.url}/token",
        "client_email": "job@test",
        "refresh_token": SECRET,
    }
    (tmp_path / "key.json").write_text(json.dumps(file | {"private_key": (tmp_path / "key.pem").read_text()}))
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", f"{tmp_path}/key.json")

    def is_granted(form):
        if kind == "authorized_user":
            return form["refresh_token"] == SECRET
        signed, _, signature = form["assertion"].rpartition(".")
        claims = json.loads(base64.urlsafe_b64decode(signed.split(".")[1] + "=="))
        expected = openssl("dgst", "-sha256", "-sign", "key.pem", input=signed.encode())
        return claims["aud"] == file["token_uri"] and base64.urlsafe_b64decode(signature + "==") == expected

    def play_google(request):
        if request.path == "/token":
            granted = is_granted(dict(urllib.parse.parse_qsl(request.body.decode())))
            return (200, b'{"access_token": "granted", "expires_in": 3599}') if granted else (400, b"{}")
        if request.headers["Authorization"] != "Bearer granted":
            return 401, b""
        del request.headers["Authorization"]
        if source := request.headers["x-goog-copy-source"]:
            request.headers["x-amz-copy-source"] = source
        return None

    proxy.intercept = play_google
    with task(tmp_path, "gs://public") as session:
        exercise(session, f"gs://public/{kind}")
    assert sum(path == "/token" for _, path, _ in proxy.seen) == 1


def test_a_job_trains_from_a_bucket_loses_a_parameter_server_and_is_served(minio, proxy, tmp_path):
    root, truth = "s3://bucket/job", np.float32([1, -2, 3, 4])
    for part, rows in enumerate(np.random.default_rng(0).normal(size=(3, 64, 4))):
        with tf.io.TFRecordWriter(str(tmp_path / "part")) as writer:
            for row in rows:
                features = {
                    "x": {"float_list": {"value": row}},
                    "y": {"float_list": {"value": [row @ truth]}},
                }
                writer.write(tf.train.Example(features={"feature": features}).SerializeToString())
        minio.curl("PUT", f"bucket/job/data/{part}.tfrecord", (tmp_path / "part").read_bytes())

    def model(x, place=device):
        halves = []
        for index in (0, 1):
            with tf.device(place("ps", index)):
                halves.append(v1.get_variable(f"half{index}", [2], initializer=v1.zeros_initializer()))
        return tf.linalg.matvec(x, tf.concat(halves, 0))

    with Cluster(tmp_path, ["--allow-path", root], ps=2, worker=1) as cluster, tf.Graph().as_default():
        with tf.device(device("worker")):
            spec = {"x": tf.io.FixedLenFeature([4], tf.float32), "y": tf.io.FixedLenFeature([], tf.float32)}
            files = tf.data.Dataset.list_files(f"{root}/data/*.tfrecord")
            records = files.interleave(tf.data.TFRecordDataset, 2, num_parallel_calls=2).shuffle(50).repeat()
            batches = v1.data.make_initializable_iterator(
                records.batch(16).apply(tf.data.experimental.parse_example_dataset(spec))
            )
            batch = batches.get_next()
            step = v1.train.get_or_create_global_step()
            train = v1.train.GradientDescentOptimizer(0.1).minimize(
                tf.reduce_mean((model(batch["x"]) - batch["y"]) ** 2), step
            )
            v1.add_to_collection(
                v1.GraphKeys.SAVEABLE_OBJECTS, tf.data.experimental.make_saveable_from_iterator(batches)
            )
            # The ops alone, since this client has no plugin for S3.
            saver = v1.train.Saver(sharded=True).as_saver_def()
        with cluster.session() as session:
            session.run([v1.global_variables_initializer(), batches.initializer])
            for _ in range(10):
                session.run(train)
            session.run(saver.save_tensor_name, {saver.filename_tensor_name: f"{root}/checkpoint"})
            next_batch = session.run(batch)
            cluster.kill("ps", 1)
            with pytest.raises(tf.errors.UnavailableError):
                session.run(train)
        cluster.start("ps", 1)
        with cluster.session() as session:
            session.run(batches.initializer)
            session.run(saver.restore_op_name, {saver.filename_tensor_name: f"{root}/checkpoint"})
            np.testing.assert_equal(session.run([step, batch]), [10, next_batch])
            for _ in range(90):
                session.run(train)
            session.run(
                saver.save_tensor_name, {saver.filename_tensor_name: f"{root}/export/1/variables/variables"}
            )

    with tf.Graph().as_default(), v1.Session() as local:
        x = v1.placeholder(tf.float32, [None, 4])
        y = model(x, lambda *_: None)
        local.run(v1.global_variables_initializer())
        v1.saved_model.simple_save(local, str(tmp_path / "export"), {"x": x}, {"y": y})
    grpc, rest = free_addresses(2)
    command = [RUNNEL, "serve", f"{root}/export", "--name", "job", "--listen", grpc, "--http", rest]
    with subprocess.Popen(command) as server, contextlib.ExitStack() as stack:
        stack.callback(server.kill)
        minio.curl(
            "PUT", "bucket/job/export/1/saved_model.pb", (tmp_path / "export/saved_model.pb").read_bytes()
        )
        answers = []

        def is_served():
            assert server.poll() is None
            question = json.dumps({"instances": np.eye(4).tolist()}).encode()
            with contextlib.suppress(OSError):
                answers.append(
                    json.load(urllib.request.urlopen(f"http://{rest}/v1/models/job:predict", question))
                )
            return answers

        wait_until(is_served)
    np.testing.assert_allclose(answers[0]["predictions"], truth, atol=1e-3)


def test_the_command_line_runs_a_model_from_a_bucket(minio, proxy, tmp_path):
    for path in filter(Path.is_file, (DIGITS / "model").rglob("*")):
        minio.curl("PUT", f"bucket/{path.relative_to(DIGITS)}", path.read_bytes())

    def run(model):
        return subprocess.check_output([RUNNEL, "run", model, "--input", f"images={DIGITS}/images.npy"])

    assert run("s3://bucket/model") == run(DIGITS / "model")
