"""Runs the manual's commands; docs/internals/checks.md says how a block is marked."""

import importlib.util
import os
import re
import shutil
import subprocess
import sys
import threading

import pytest

from product import BUILD, PAGES, ROOT, blocks_of, run, save_files

HAS_TENSORFLOW = importlib.util.find_spec("tensorflow") is not None
STAND_INS = {
    "make": f'exec {shutil.which("make")} --dry-run --directory "{ROOT}" MAKE=true "$@"',
    "sudo": "true",
    "python": f'exec "{sys.executable}" "$@"',
    "python3": f'exec "{sys.executable}" "$@"',
    "scontrol": "seq -f node%g 7",
    "srun": """shift 4
python -c 'import json, os; it = json.loads(os.environ["TF_CONFIG"]); task = it["task"]
os.write(1, (task["type"] + " " + it["cluster"][task["type"]][task["index"]] + "\\n").encode())'
[ "$1" != runnel ] || "$@" --help > /dev/null""",
}


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    prefix = tmp_path_factory.mktemp("prefix")
    run("cmake", "--install", BUILD, "--prefix", prefix)
    for name, script in STAND_INS.items():
        (prefix / "bin" / name).write_text(f"#!/bin/sh -e\n{script}\n")
        (prefix / "bin" / name).chmod(0o755)
    return os.environ | {
        "PATH": f"{prefix}/bin:{os.environ['PATH']}",
        "HOME": str(tmp_path_factory.mktemp("home")),
        "CMAKE_PREFIX_PATH": str(prefix),
        "PKG_CONFIG_PATH": f"{prefix}/lib/pkgconfig",
        "LD_LIBRARY_PATH": f"{prefix}/lib",
        "SLURM_JOB_NODELIST": "node[1-7]",
    }


def start_server(script, **options):
    *before, last = script.splitlines()
    command = ["bash", "-ec", "\n".join([*before, f"exec {last}"])]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, **options) as server:
        limit = threading.Timer(60, server.kill)
        limit.start()
        said = ""
        while "is listening on" not in said and (line := server.stderr.readline()):
            said += line
        server.terminate()
        assert server.wait() == 0, said
        limit.cancel()


@pytest.mark.parametrize("page", [page for page in PAGES if any(b.language == "sh" for b in blocks_of(page))])
def test_commands(page, environment, tmp_path):
    for name in ["include", "python", "tools"]:
        (tmp_path / name).symlink_to(ROOT / name)
    (tmp_path / "build").symlink_to(BUILD)
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    save_files(page, tmp_path)
    for block in blocks_of(page):
        if block.language != "sh" or ("tensorflow" in block.words and not HAS_TENSORFLOW):
            continue
        if "serves" in block.words:
            start_server(block.text, cwd=tmp_path, env=environment)
        else:
            assert block.prints in run("bash", "-ec", block.text, cwd=tmp_path, env=environment)


def anchors(path):
    titles = re.findall(r"^#+ (.*)", path.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    assert page == "README.md" or f"({page})" in (ROOT / "README.md").read_text()
    for name, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", (ROOT / page).read_text()):
        target = (ROOT / page).parent / name if name else ROOT / page
        assert target.exists(), name
        assert not anchor or anchor in anchors(target), anchor


@pytest.mark.parametrize(
    ("page", "command"),
    [
        ("packaging/runnel.1", ["tools/manual_page.py", BUILD / "runnel"]),
        ("docs/reference/speed.svg", ["benchmarks/chart.py"]),
    ],
)
def test_generated_pages_are_current(page, command):
    assert run(sys.executable, *command, cwd=ROOT) == (ROOT / page).read_text(), "run `make pages`"


def test_every_function_that_is_left_out_is_listed():
    source = (ROOT / "src/frontends/c/run/left_out.cc").read_text()
    refused = re.findall(r"(TFE?_\w+)\([^)]*\) \{\s*(?:return )?LeftOut", source)
    assert refused
    assert [name for name in refused if f"`{name}`" not in (ROOT / "docs/guides/c-api.md").read_text()] == []
