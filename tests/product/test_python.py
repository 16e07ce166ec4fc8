import copy
import gc
import locale
import os
import shutil
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from product import BUILD, DIGITS, ROOT, run

os.environ["RUNNEL_LIBRARY"] = str(BUILD / "librunnel.so")
sys.path.insert(0, str(ROOT / "python"))
import runnel  # noqa: E402

IMAGES = np.load(DIGITS / "images.npy")
TYPES = {
    "DT_HALF": "float16",
    "DT_FLOAT": "float32",
    "DT_DOUBLE": "float64",
    "DT_INT8": "int8",
    "DT_INT16": "int16",
    "DT_INT32": "int32",
    "DT_INT64": "int64",
    "DT_UINT8": "uint8",
    "DT_UINT16": "uint16",
    "DT_UINT32": "uint32",
    "DT_UINT64": "uint64",
    "DT_COMPLEX64": "complex64",
    "DT_COMPLEX128": "complex128",
    "DT_BOOL": "bool",
    "DT_QUINT8": "uint8",
}


@pytest.fixture(scope="module")
def digits():
    return runnel.Model(DIGITS / "model")


@pytest.fixture(scope="module")
def echo(tmp_path_factory):
    """Copies an input of each dtype."""
    folder = tmp_path_factory.mktemp("graph")
    names = [*TYPES, "DT_STRING", "DT_BFLOAT16"]
    nodes = """node { name: 'X' op: 'Placeholder' attr { key: 'dtype' value { type: X } } }
        node { name: 'X/copy' op: 'Identity' input: 'X' attr { key: 'T' value { type: X } } }"""
    (folder / "echo.pbtxt").write_text("\n".join(nodes.replace("X", name) for name in names))
    outputs = [f"--output={name}/copy" for name in names]
    run(BUILD / "runnel", "optimize", folder / "echo.pbtxt", *outputs, "--save", folder / "echo.pb")
    model = runnel.Model(folder / "echo.pb")
    assert list(model.inputs) == names
    return lambda name, value: model.run({name: value}, [f"{name}/copy"])[f"{name}/copy"]


def test_a_saved_model_gives_stocks_answers(digits):
    assert digits.inputs == {"images": runnel.TensorSpec(np.dtype("float32"), (None, 16, 16, 1))}
    assert digits.outputs["digit"] == runnel.TensorSpec(np.dtype("int64"), (None,))
    expected = np.load(DIGITS / "probabilities.npy")
    for images in [IMAGES, IMAGES.tolist(), np.asfortranarray(IMAGES), IMAGES.astype(">f8")]:
        np.testing.assert_allclose(digits.run({"images": images})["probabilities"], expected, atol=1e-5)
    assert list(digits.run({"serving_default_images:0": IMAGES}, "digit")) == ["digit"]


def test_of_two_names_for_one_input_the_later_counts(digits):
    assert digits.run({"serving_default_images": IMAGES, "images": IMAGES[:1]})["digit"].tolist() == [3]


def test_signatures_share_their_variables():
    model = runnel.Model(ROOT / "tests/frontends/cpp/counter")
    scalar = runnel.TensorSpec(np.dtype("float32"), ())
    assert list(model.signatures) == ["add", "broken", "get", "wait"]
    assert model.signatures["add"] == runnel.Signature({"delta": scalar}, {"count": scalar})
    for count in [1, 3, 5]:
        assert model.run({}, signature="get") == {"count": count}
        assert model.run({"delta": 2}, signature="add") == {"count": count + 2}
    assert model.run({}, ["get:0"]) == {"get:0": 7}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "INVALID_ARGUMENT: .*'get'"),
        ({"signature": "other"}, "NOT_FOUND: .*'get'"),
        ({"signature": "broken"}, "UNIMPLEMENTED: .*NoSuchOp"),
        ({"signature": "wait", "timeout": 0.001}, "DEADLINE_EXCEEDED"),
        ({"signature": "get", "timeout": 0}, "INVALID_ARGUMENT: .*timeout"),
        ({"signature": "get", "timeout": float("nan")}, "INVALID_ARGUMENT: .*timeout"),
    ],
)
def test_a_failed_run_leaves_the_model_usable(options, message):
    model = runnel.Model(ROOT / "tests/frontends/cpp/counter")
    with pytest.raises(runnel.Error, match=message):
        model.run({}, **options)
    assert model.run({}, signature="get", timeout=float("inf")) == {"count": 1}


def test_closing_cancels_a_run():
    model = runnel.Model(ROOT / "tests/frontends/cpp/counter")
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(model.run, {}, signature="wait", timeout=30)
        time.sleep(0.05)
        model.close()
    assert waiting.exception().code == "CANCELLED"


def test_ctrl_c_ends_a_run_and_no_later_one():
    model = runnel.Model(ROOT / "tests/frontends/cpp/counter")
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        model.run({}, signature="wait")
    signal.signal(signal.SIGINT, before)
    assert model.run({}, signature="get") == {"count": 1}


def test_any_number_of_threads_and_a_forked_child_give_the_same_bits(digits):
    def bits(model):
        return model.run({"images": np.tile(IMAGES, (32, 1, 1, 1))})["probabilities"].tobytes()

    default, expected = runnel.get_threads(), bits(digits)
    for threads in [1, 3, 16]:
        runnel.set_threads(threads)
        assert (runnel.get_threads(), bits(digits)) == (threads, expected)
    if (child := os.fork()) == 0:
        signal.alarm(30)
        try:
            os._exit(not bits(digits) == bits(runnel.Model(DIGITS / "model")) == expected)
        finally:
            os._exit(2)
    runnel.set_threads(0)
    assert (os.waitpid(child, 0)[1], runnel.get_threads()) == (0, default)


@pytest.mark.skipif(not shutil.which("qemu-hexagon"), reason="it needs qemu-user")
def test_a_model_offloads(digits):
    offloaded = runnel.Model(DIGITS / "model", device="hexagon").run({"images": IMAGES})["probabilities"]
    np.testing.assert_allclose(offloaded, np.load(DIGITS / "probabilities.npy"), atol=1e-4)
    # The device's kernels round in their own way, which shows that they ran.
    assert offloaded.tobytes() != digits.run({"images": IMAGES})["probabilities"].tobytes()
    with pytest.raises(runnel.Error, match="no device 'gpu'"):
        runnel.Model(DIGITS / "model", device="gpu")


def test_threads_share_a_model(digits):
    with ThreadPoolExecutor(4) as pool:
        found = pool.map(lambda n: digits.run({"images": IMAGES[n % 8, None]})["digit"].item(), range(200))
    assert list(found) == [3, 1, 4, 1, 5, 9, 2, 6] * 25


@pytest.mark.parametrize("shape", [(), (0, 2), (2, 3)])
@pytest.mark.parametrize("name", TYPES)
def test_numbers_pass_unchanged(echo, name, shape):
    value = np.arange(np.prod(shape)).reshape(shape).astype(TYPES[name])
    np.testing.assert_array_equal(echo(name, value), value, strict=True)


def test_strings_come_back_as_bytes(echo):
    assert echo("DT_STRING", [["é", b"a\0"], ["", "x" * 99]]).tolist() == [
        [b"\xc3\xa9", b"a\0"],
        [b"", b"x" * 99],
    ]
    assert echo("DT_STRING", np.array("one"))[()] == b"one"
    assert echo("DT_STRING", []).shape == (0,)


@pytest.mark.parametrize(
    ("name", "value", "code", "part"),
    [
        ("DT_INT32", 1.5, "INVALID_ARGUMENT", "must be int32"),
        ("DT_UINT8", [256], "INVALID_ARGUMENT", "do not fit"),
        ("DT_FLOAT", None, "INVALID_ARGUMENT", "must hold numbers"),
        ("DT_FLOAT", "1", "INVALID_ARGUMENT", "must be float32"),
        ("DT_FLOAT", [[1], []], "INVALID_ARGUMENT", "is no array"),
        ("DT_UINT64", [-1], "INVALID_ARGUMENT", "do not fit"),
        ("DT_STRING", [1], "INVALID_ARGUMENT", "must be string"),
        ("DT_STRING", ["a", 1], "INVALID_ARGUMENT", "bytes or str"),
        ("DT_FLOT", 1.0, "NOT_FOUND", "DT_FLOAT"),
        ("DT_FLOAT:x", 1.0, "NOT_FOUND", "DT_FLOAT:x"),
    ],
)
def test_bad_inputs_are_named(echo, name, value, code, part):
    with pytest.raises(runnel.Error, match=f"^{code}: .*{part}"):
        echo(name, value)


@pytest.mark.parametrize(
    ("path", "options", "part"),
    [
        ("nothing", {}, "nothing"),
        ("model", {"tags": ["train"]}, "train"),
        ("model", {"signature": "other"}, "serving_default"),
        ("images.npy", {}, "images.npy"),
        ("model", {"precision": "float7"}, "bfloat16"),
        ("training.meta", {}, "MetaGraph.*`checkpoint`"),
        (ROOT / "tests/frontends/cpp/counter", {"signature": "broken"}, "UNIMPLEMENTED: .*NoSuchOp"),
    ],
)
def test_bad_models_are_named(path, options, part):
    with pytest.raises(runnel.Error, match=part):
        runnel.Model(DIGITS / path, **options)


def test_bfloat16_goes_in_and_comes_out_rounded(echo):
    assert echo("DT_BFLOAT16", [1.0, 257, -0.3]).astype("f").tolist() == [1, 256, -0.30078125]
    assert echo("DT_BFLOAT16", 2).shape == ()


def test_a_meta_graph_runs_with_its_checkpoint(tmp_path):
    launch = [BUILD / "runnel", "launch", "--ps=1", "--workers=2", "--", BUILD / "runnel"]
    steps = ["--init=init", "--step=train", "--steps=1", "--output=loss", "--save=saved"]
    run(*launch, "train", DIGITS / "training.meta", *steps, cwd=tmp_path)
    model = runnel.Model(DIGITS / "training.meta", checkpoint=tmp_path / "saved")
    assert model.run({"images": IMAGES}, ["digit"])["digit"].shape == (8,)


def test_tables_run_as_a_model_does(tmp_path):
    run(
        BUILD / "runnel",
        "transfer",
        DIGITS / "model",
        "--input",
        f"images={DIGITS}/images.npy",
        "--output",
        "probabilities",
        "--save",
        tmp_path / "d.gti",
    )
    with runnel.Model(tmp_path / "d.gti") as model:
        (name,) = model.inputs
        (probabilities,) = model.run({name: IMAGES.tolist()}).values()
    assert probabilities.reshape(8, 10).argmax(1).tolist() == [3, 1, 4, 1, 5, 9, 2, 6]


def test_outputs_outlive_their_model():
    with runnel.Model(DIGITS / "model") as model:
        part = model.run({"images": IMAGES})["digit"][2:]
    with pytest.raises(runnel.Error, match="CANCELLED"):
        model.run({"images": IMAGES})
    with pytest.raises(TypeError):
        copy.copy(model)
    del model
    gc.collect()
    assert part.tolist() == [4, 1, 5, 9, 2, 6]


def test_a_url_keeps_its_meaning(digits):
    assert runnel.Model(f"file://{DIGITS}/model").inputs == digits.inputs
    with pytest.raises(runnel.Error, match="scheme 'nosuch'"):
        runnel.Model("nosuch://bucket/model")


def test_the_hosts_locale_changes_no_text(tmp_path, monkeypatch):
    run("localedef", "-i", "de_DE", "-f", "ISO-8859-1", tmp_path / "de_DE")
    (tmp_path / "text.pbtxt").write_text("""
        node { name: 'x' op: 'Placeholder' attr { key: 'dtype' value { type: DT_FLOAT } } }
        node { name: 'p' op: 'Placeholder' attr { key: 'dtype' value { type: DT_STRING } } }
        node { name: 'a' op: 'AsString' input: 'x' attr { key: 'T' value { type: DT_FLOAT } } }
        node { name: 'f' op: 'StringFormat' input: 'x' attr { key: 'T' value { list { type: DT_FLOAT } } } }
        node { name: 'm' op: 'MatchingFiles' input: 'p' }""")
    outputs = ["a", "f", "m"]
    flags = [f"--output={name}" for name in outputs]
    run(BUILD / "runnel", "optimize", tmp_path / "text.pbtxt", *flags, "--save", tmp_path / "é")
    model = runnel.Model(tmp_path / "é")
    monkeypatch.setenv("LOCPATH", str(tmp_path))
    usual = locale.setlocale(locale.LC_ALL)
    locale.setlocale(locale.LC_ALL, "de_DE")
    try:
        got = model.run({"x": 2.5, "p": f"{tmp_path}/?"}, outputs)
    finally:
        monkeypatch.undo()
        locale.setlocale(locale.LC_ALL, usual)
    assert [got[name].item().decode() for name in outputs] == ["2.500000", "2.5", f"{tmp_path}/é"]
