"""The model server's versions, batches, limits and guards."""

import shutil
import signal
import ssl
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from product import BUILD, DIGITS, ROOT, run
from served import (
    COUNTDOWN,
    FLOAT,
    FOR_EVER,
    STAND_IN,
    answer_of,
    config_text,
    constant,
    eventually,
    fed,
    node,
    publish,
    serve,
    stand_in,
    times,
)

ONE = {"inputs": [1]}
PREDICT = "/v1/models/m:predict"


def factor(server, model="m"):
    return server.predict(ONE, model)[1].get("outputs", [None])[0]


def test_versions_come_and_go_under_traffic(tmp_path):
    base, seen = publish(tmp_path / "m", 1), []

    def traffic():
        while None not in seen:
            seen.append(factor(server))

    with serve(tmp_path, base) as server, ThreadPoolExecutor() as pool:
        callers = [pool.submit(traffic) for _ in range(2)]
        try:
            for version in range(2, 22):
                publish(base, version)
                eventually(lambda version=version: server.states()[version - 1][0] == "END")
                assert factor(server) == version
            shutil.rmtree(base / "21")
            eventually(lambda: factor(server) == 20)
            base.rename(tmp_path / "gone")
            eventually(lambda: "holds no version" in server.log)
            assert factor(server) == 20
            assert None not in seen and len(server.states()) < 20
        finally:
            seen.append(None)
        for caller in callers:
            caller.result()


@pytest.mark.parametrize(
    ("lacking", "phrase"),
    [
        ("saved_model.pb", "holds no saved_model.pb"),
        ("variables", "variables"),
        ("variables/variables.data-00000-of-00001", "variables.data"),
    ],
)
def test_a_half_copied_version_waits_until_it_is_whole(tmp_path, lacking, phrase):
    base = publish(tmp_path / "m", 1)
    shutil.copytree(DIGITS / "model", base / "2")
    (base / "2" / lacking).rename(tmp_path / "rest")
    with serve(tmp_path, base) as server:
        state, why = server.states()[2]
        assert state == "END" and phrase in why and factor(server) == 1
        assert why in run(BUILD / "runnel", "status", f"grpc://{server.target}")
        (tmp_path / "rest").rename(base / "2" / lacking)
        eventually(lambda: server.states() == {2: ("AVAILABLE", ""), 1: ("END", "")})


UNSET = node("unset", "VarHandleOp", dtype="type: DT_FLOAT", shape="shape {}")
OTHER = "signature_def { key: 'other' value { outputs { key: 'z' value { name: 'z:0' } } } }"


@pytest.mark.parametrize(
    ("nodes", "phrase"),
    [
        (fed("x") + node("y", "NoSuchOp", "x") + constant("z", 1), "NoSuchOp"),
        (times(2) + node("z", "NoSuchOp"), "signature 'other'"),
        (
            fed("x")
            + UNSET
            + node("y", "ReadVariableOp", "unset", dtype="type: DT_FLOAT")
            + constant("z", 1),
            "a trial run",
        ),
    ],
    ids=range(3),
)
def test_a_version_that_cannot_run_displaces_nothing(tmp_path, nodes, phrase):
    base = publish(tmp_path / "m", 1, times(1) + constant("z", 1), more=OTHER)
    with serve(tmp_path, base) as server:
        publish(base, 2, nodes, more=OTHER)
        eventually(lambda: server.states().get(2, " ")[0] in ("END", "AVAILABLE"))
        assert phrase in server.states()[2][1] and factor(server) == 1


def test_a_version_whose_asset_grows_is_loaded_again(tmp_path):
    asset = "asset_file_def { tensor_info { name: 'x:0' } filename: 'words' }"
    base = publish(tmp_path / "m", 1)
    with serve(tmp_path, base) as server:
        publish(base, 2, more=asset)
        eventually(lambda: "words" in server.states().get(2, "  ")[1])
        (base / "2/assets").mkdir()
        (base / "2/assets/words").write_text("a\n")
        eventually(lambda: factor(server) == 2)
        loads = server.log.count("is available")
        (base / "2/assets/words").write_text("a\nb\n")
        eventually(lambda: server.log.count("is available") > loads)


def test_a_config_file_is_followed_and_a_bad_one_changes_nothing(tmp_path):
    def write(text):
        (tmp_path / "draft").write_text(text)
        (tmp_path / "draft").rename(tmp_path / "models")

    for version in (1, 2, 3):
        publish(tmp_path / "m", version)
    path, stable = f"base_path: '{tmp_path}/m' ", "version_labels {{ key: 'stable' value: {} }} "
    two = "model_version_policy { latest { num_versions: 2 } } "
    write(config_text(m=path + two + stable.format(2), old=path + "threads: 1 precision: 'bfloat16'"))
    with serve(tmp_path, f"--models={tmp_path}/models") as server:
        assert [factor(server, name) for name in ("m", "m/labels/stable", "m/versions/1", "old")] == [
            3,
            2,
            None,
            3,
        ]
        for text, phrase in [
            ("model_config_list {", "line 1"),
            (config_text(m=path + stable.format(1)), "not available"),
            (config_text(m=path + "precision: 'half'"), "half"),
        ]:
            write(text)
            eventually(lambda phrase=phrase: phrase in server.log)
            assert [factor(server, name) for name in ("m/labels/stable", "old")] == [2, 3]
        write(config_text(m=path + "model_version_policy { all {} } " + stable.format(3)))
        eventually(lambda: factor(server, "m/versions/1") == 1 and server.states("old") == {3: ("END", "")})
        assert factor(server, "m/labels/stable") == 3
        write(config_text(m=path + "model_version_policy { specific { versions: 1 } }"))
        eventually(lambda: factor(server) == 1)


def test_the_stand_in_is_not_ready_until_it_has_a_version(tmp_path):
    flags = ["--model_name=m", f"--model_base_path={tmp_path}/m", "--rest_api_enable_cors_support"]
    idle = [
        "--num_load_threads=2",
        "--num_load_threads=3",
        "--ssl_config_file=",
        "--use_alts_credentials=false",
    ]
    with stand_in(tmp_path, *idle, *flags) as server:
        assert server.log.count("--num_load_threads has no effect") == 1
        assert [server.rest(path)[0] for path in ("/v2/health/live", "/v2/health/ready", "/metrics")] == [
            200,
            503,
            404,
        ]
        publish(tmp_path / "m", 4)
        eventually(lambda: server.rest("/v2/health/ready")[0] == 200)
        assert server.send(PREDICT, ONE).getresponse().headers["Access-Control-Allow-Origin"] == "*"


@pytest.mark.parametrize(
    ("words", "phrase"),
    [
        ([STAND_IN], "nothing to serve"),
        ([STAND_IN, "--model_base_path=m", "--use_alts_credentials"], "not supported"),
        ([STAND_IN, "--model_base_path=m", "--ssl_config=a"], "sounds like protection"),
        ([STAND_IN, "--model_base_path=m", "--ssl_config_file=empty"], "needs a server_key"),
        ([STAND_IN, "--model_base_path=m", "--batching_parameters_file=empty"], "--enable_batching"),
        ([STAND_IN, "--model_config_file=m/1/saved_model.pbtxt"], "as a ModelServerConfig: line 1"),
        ([STAND_IN, "--model_base_path=unknown"], "NoSuchOp"),
        ([BUILD / "runnel", "serve", "nowhere"], "is no folder"),
        ([BUILD / "runnel", "serve", "."], "holds no version"),
        ([BUILD / "runnel", "serve", "m", "--tls-ca=empty"], "--tls-cert"),
        ([BUILD / "runnel", "serve", "m", "--cluster=a=b:1"], "is for a task"),
        ([BUILD / "runnel", "serve", "--batch"], "name a MODEL"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_it_refuses_to_start(tmp_path, words, phrase):
    publish(tmp_path / "m", 1)
    publish(tmp_path / "unknown", 1, fed("x") + node("y", "NoSuchOp", "x"))
    (tmp_path / "empty").touch()
    done = subprocess.run(words, cwd=tmp_path, capture_output=True, text=True, timeout=30)
    assert done.returncode == 1 and phrase in done.stderr, done.stderr


def test_a_bad_request_does_not_fail_its_batch(tmp_path):
    nodes = fed("x") + node("y", "CheckNumerics", "x", message="s: 'x'", **FLOAT)
    (tmp_path / "batching").write_text("max_batch_size { value: 4 } batch_timeout_micros { value: 60000000 }")
    with serve(tmp_path, publish(tmp_path / "m", 1, nodes), f"--batching={tmp_path}/batching") as server:
        calls = [server.send(PREDICT, {"inputs": [x]}) for x in (1, float("nan"), 3, 4)]
        answers = [answer_of(call) for call in calls]
        assert [reply.get("outputs", code) for code, reply in answers] == [[1], 400, [3], [4]]
        assert server.metric(":tensorflow:serving:batching_session:queuing_latency_count") == 4
        assert "max_batch_size" in server.predict({"inputs": [1] * 5})[1]["error"]


def in_hand(server):
    return server.metric("runnel_queued_requests")


def test_a_full_queue_sheds_load_and_a_hang_up_cancels_work(tmp_path):
    base = publish(tmp_path / "m", 1, COUNTDOWN)
    (tmp_path / "models").write_text(
        config_text(m=f"base_path: '{base}' threads: 1", other=f"base_path: '{base}'")
    )
    with serve(tmp_path, f"--models={tmp_path}/models", "--max-queue=3") as server:
        assert [server.predict({"inputs": 2}) for _ in range(5)] == [(200, {"outputs": 0})] * 5
        eventually(lambda: in_hand(server) == 0)
        calls = [server.send(PREDICT, FOR_EVER) for _ in range(3)]
        eventually(lambda: in_hand(server) == 3)
        assert [server.predict({"inputs": 2}, name)[0] for name in ("m", "other")] == [429, 200]
        for call in calls:
            call.close()
        eventually(lambda: in_hand(server) == 0)
        assert server.metric(":tensorflow:serving:request_count", status="CANCELLED") == 3


def test_a_deadline_cancels_work(tmp_path):
    with serve(tmp_path, publish(tmp_path / "m", 1, COUNTDOWN), "--timeout=0.1") as server:
        assert server.predict(FOR_EVER)[0] == 504
        eventually(lambda: in_hand(server) == 0)


def test_an_old_version_drains_and_so_does_the_server(tmp_path):
    base = publish(tmp_path / "m", 1, COUNTDOWN)
    with serve(tmp_path, base) as server:
        endless = server.send(PREDICT, FOR_EVER)
        eventually(lambda: in_hand(server) == 1)
        half_sent = server.connect()
        half_sent.request("POST", PREDICT, b'{"inputs"', {"Content-Length": 15})
        publish(base, 2)
        eventually(lambda: server.states()[1][0] == "UNLOADING")
        server.process.send_signal(signal.SIGTERM)
        eventually(lambda: server.rest("/v2/health/ready")[0] == 503 and server.predict(ONE)[0] == 503)
        half_sent.send(b": [4]}")
        assert answer_of(half_sent) == (200, {"outputs": [8]})
        assert server.process.poll() is None
        endless.close()
        assert server.process.wait(20) == 0 and "did not end" not in server.log


def test_allow_from_leaves_strangers_only_the_probes(tmp_path):
    with serve(tmp_path, publish(tmp_path / "m", 1), "--allow-from=127.0.0.2") as server:
        assert server.predict(ONE, source="127.0.0.2")[0] == 200
        assert server.predict(ONE)[0] == 403
        assert [server.rest(path)[0] for path in ("/v1/models/m", "/metrics", "/v2/health/ready")] == [
            403,
            403,
            200,
        ]
        status = subprocess.run(
            [BUILD / "runnel", "status", f"grpc://{server.target}"], capture_output=True, text=True
        )
        assert "--allow-from" in status.stderr


@pytest.mark.parametrize("is_mutual", [False, True])
def test_tls(tmp_path, is_mutual):
    keys = tmp_path / "keys"
    run(ROOT / "tools/make_certificates.sh", keys, "127.0.0.1")
    own, authority = (
        [f"--tls-cert={keys}/127.0.0.1.crt", f"--tls-key={keys}/127.0.0.1.key"],
        f"--tls-ca={keys}/ca.crt",
    )
    with serve(tmp_path, publish(tmp_path / "m", 5), *own, *[authority] * is_mutual) as server:
        with pytest.raises(OSError):
            server.predict(ONE)
        server.tls = ssl.create_default_context(cafile=keys / "ca.crt")
        if is_mutual:
            with pytest.raises(OSError):
                server.predict(ONE)
            server.tls.load_cert_chain(keys / "127.0.0.1.crt", keys / "127.0.0.1.key")
        assert server.predict({"inputs": [1] * 50_000})[1]["outputs"] == [5] * 50_000
        assert "outputs" in run("sh", "-c", server.process.stdout.readline())
        assert "AVAILABLE" in run(
            BUILD / "runnel", "status", f"grpc://{server.target}", authority, *own * is_mutual
        )


def test_a_model_reads_only_its_own_folder_and_the_allowed_ones(tmp_path):
    base = publish(tmp_path / "m", 1, fed("x", "STRING", "") + node("y", "ReadFile", "x"))
    for folder in (base / "1", tmp_path / "shared", tmp_path):
        folder.mkdir(exist_ok=True)
        (folder / "note").write_text("hello")
    (base / "1/link").symlink_to(tmp_path / "note")
    with serve(tmp_path, base, f"--allow-path={tmp_path}/shared") as server:
        paths = ["m/1/note", "shared/note", "note", "m/1/link", "m/1/../../note"]
        assert [server.predict({"inputs": f"{tmp_path}/{path}"})[0] for path in paths] == [
            200,
            200,
            403,
            403,
            403,
        ]


def test_warming_up_changes_no_state(tmp_path):
    counter = ROOT / "tests/frontends/cpp/counter/saved_model.pbtxt"
    text = (
        counter.read_text()
        .replace("key: 'add'", "key: 'serving_default'")
        .replace("input: 'count' input: 'delta'", "input: 'count' input: 'one'")
    )
    for folder in ("m/1", "draft"):
        (tmp_path / folder).mkdir(parents=True)
        (tmp_path / folder / counter.name).write_text(text)
    with serve(tmp_path, tmp_path / "m") as server:
        assert [server.predict({"inputs": 0})[1]["outputs"] for _ in range(2)] == [2, 3]
        (tmp_path / "draft").rename(tmp_path / "m/2")
        eventually(lambda: server.states()[1][0] == "END")
        assert server.predict({"inputs": {}, "signature_name": "get"}) == (200, {"outputs": 1})
        assert server.predict({"inputs": {}, "signature_name": "broken"})[0] == 501


def test_a_platform_file_sets_batching(tmp_path):
    (tmp_path / "platform").write_text(
        "platform_configs { key: 'tensorflow' value { source_adapter_config {"
        "[type.googleapis.com/tensorflow.serving.SavedModelBundleSourceAdapterConfig] { legacy_config {"
        "saved_model_tags: 'serve' enable_session_metadata: true "
        "batching_parameters { max_batch_size { value: 1 }"
        "thread_pool_name { value: 'a' } } } } } } }"
    )
    publish(tmp_path / "m", 2)
    flags = [
        "--model_name=m",
        f"--model_base_path={tmp_path}/m",
        f"--platform_config_file={tmp_path}/platform",
    ]
    with stand_in(tmp_path, *flags) as server:
        assert factor(server) == 2
        assert "max_batch_size" in server.predict({"inputs": [1, 2]})[1]["error"]
