import os
import re
import shutil
import sys
from pathlib import Path

import pytest

from product import BUILD, DIGITS, ROOT, run, save_files


@pytest.fixture(scope="module")
def package(tmp_path_factory):
    folder = tmp_path_factory.mktemp("deb")
    run("cpack", "--config", BUILD / "CPackConfig.cmake", "-B", folder)
    (deb,) = folder.glob("*.deb")
    run("dpkg-deb", "--extract", deb, folder / "root")
    return deb


@pytest.fixture
def usr(package):
    return package.parent / "root/usr"


def test_the_package_names_its_dependencies(package):
    depends = run("dpkg-deb", "--field", package, "Depends")
    for name in ["libc6", "libhwy1", "libgrpc++", "libprotobuf"]:
        assert name in depends
    assert "-dev" not in depends


def test_the_package_runs_a_model_in_each_way(usr, tmp_path):
    assert f"{usr}/bin/../lib/librunnel" in run("ldd", usr / "bin/runnel")
    said = run(usr / "bin/runnel", "run", DIGITS / "model", "--input", f"images={DIGITS}/images.npy")
    assert "[3 1 4 1 5 9 2 6]" in said

    search = {"PKG_CONFIG_PATH": f"{usr}/lib/runnel/tf-compat/pkgconfig"}
    flags = run("pkg-config", "--cflags", "--libs", "tensorflow", env=os.environ | search).split()
    run("cc", "-Wall", "-Werror", ROOT / "examples/c/read_digits.c", *flags, "-o", tmp_path / "read")
    assert run(tmp_path / "read", DIGITS / "model", DIGITS / "images.npy") == "31415926\n"

    script = f"import runnel; print(*runnel.Model('{DIGITS}/model').outputs)"
    paths = {"PYTHONPATH": f"{usr}/lib/python3/dist-packages", "LD_LIBRARY_PATH": f"{usr}/lib"}
    assert run(sys.executable, "-Bc", script, env=paths) == "confidence digit probabilities\n"


def test_the_package_keeps_out_of_tensorflows_way(usr):
    for path in usr.rglob("*tensorflow*"):
        assert "runnel/tf-compat/" in str(path.relative_to(usr))


def test_the_installed_stand_in_starts(usr):
    assert "Runnel" in run(usr / "lib/runnel/tf-compat/tensorflow_model_server", "--version")


def test_the_package_is_small(usr):
    own = {path.resolve() for path in [usr / "bin/runnel", *usr.glob("lib/**/*.so")]}
    loaded = {Path(path).resolve() for path in re.findall(r"(/\S+) \(0x", run("ldd", usr / "bin/runnel"))}
    assert sum(path.stat().st_size for path in own) < 20e6
    assert sum(path.stat().st_size for path in own | loaded) < 80e6


@pytest.mark.parametrize(
    ("line", "offered"),
    [
        ("s", "serve status"),
        ("--v", "--version"),
        ("run --in", "--input --input-bytes"),
        ("serve --log-format j", "json"),
        ("run mod", ""),
        ("launch -- python --c", ""),
    ],
)
def test_completion(line, offered):
    script = f"""source {ROOT}/packaging/completion.bash
        COMP_WORDS=(runnel {line}); COMP_CWORD={len(line.split())}
        _runnel {BUILD}/runnel; echo "${{COMPREPLY[@]}}" """
    assert run("bash", "-c", script).strip() == offered


@pytest.mark.skipif("SLOW_TESTS" not in os.environ, reason="it builds all of Runnel again")
def test_fetch_content(tmp_path):
    save_files("docs/guides/installing.md", tmp_path)
    save_files("docs/guides/cpp-api.md", tmp_path)
    shutil.copy(tmp_path / "reader.cc", tmp_path / "fetch")
    commit = run("git", "rev-parse", "HEAD", cwd=ROOT).strip()
    where = [f"-DRUNNEL_REPOSITORY={ROOT.as_uri()}", f"-DRUNNEL_COMMIT={commit}"]
    run("cmake", "-S", tmp_path / "fetch", "-B", tmp_path / "out", "-G", "Ninja", *where)
    run("cmake", "--build", tmp_path / "out", "-j", "2", timeout=2000)
    assert "int64[1]" in run(tmp_path / "out/reader", cwd=ROOT)
