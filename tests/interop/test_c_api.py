"""Runnel's stand-in for libtensorflow and its headers, each beside stock's other half."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import tensorflow as tf

from cluster import RUNNEL

ROOT = Path(__file__).parents[2]
DIGITS = ROOT / "examples/digits"
STAND_IN = RUNNEL.parent / "tf-compat"
STOCK = Path(tf.sysconfig.get_lib())

# Stock's headers write and read strings with inline code.
STRINGS = r"""
#include <stdio.h>
#include "tensorflow/c/c_api.h"
int main(int argc, char** argv) {
  TF_Status* status = TF_NewStatus();
  TF_Graph* graph = TF_NewGraph();
  const char* tag = "serve";
  TF_SessionOptions* options = TF_NewSessionOptions();
  TF_Session* session = TF_LoadSessionFromSavedModel(options, 0, argv[1], &tag, 1, graph, 0, status);
  const int64_t count = argc - 2;
  TF_Tensor *words = TF_AllocateTensor(TF_STRING, &count, 1, count * sizeof(TF_TString)), *result;
  TF_TString* given = TF_TensorData(words);
  for (int index = 0; index < count; ++index) {
    TF_TString_Init(given + index);
    const char* word = argv[index + 2];
    (index % 2 ? TF_TString_Copy : TF_TString_AssignView)(given + index, word, strlen(word));
  }
  TF_Output input = {TF_GraphOperationByName(graph, "serving_default_words"), 0};
  TF_Output output = {TF_GraphOperationByName(graph, "StatefulPartitionedCall"), 0};
  TF_SessionRun(session, 0, &input, &words, 1, &output, &result, 1, 0, 0, 0, status);
  if (TF_GetCode(status) != TF_OK) return puts(TF_Message(status)), 1;
  TF_TString* found = TF_TensorData(result);
  for (int index = 0; index < count; ++index) {
    TF_TString_AppendN(found + index, "!", 1);
    printf("%.*s\n", (int)TF_TString_GetSize(found + index), TF_TString_GetDataPointer(found + index));
  }
  TF_DeleteTensor(result);
}
"""


def build_with_stocks_headers(source, program):
    link = [f"-L{STAND_IN}", f"-Wl,-rpath,{STAND_IN}", "-ltensorflow"]
    subprocess.run(["cc", source, "-isystem", tf.sysconfig.get_include(), *link, "-o", program], check=True)
    return program


def test_a_program_with_stocks_headers_runs_a_saved_model(tmp_path):
    program = build_with_stocks_headers(ROOT / "examples/c/read_digits.c", tmp_path / "read")
    assert subprocess.check_output([program, DIGITS / "model", DIGITS / "images.npy"]) == b"31415926\n"


def test_strings_pass_through_a_table_from_an_asset(tmp_path):
    long = "longer than the room inside a string"
    (tmp_path / "words.txt").write_text(f"a,{long}\n{long},b\n")
    module = tf.Module()
    rows = tf.lookup.TextFileInitializer(
        str(tmp_path / "words.txt"), tf.string, 0, tf.string, 1, delimiter=","
    )
    module.table = tf.lookup.StaticHashTable(rows, "?")
    look_up = tf.function(
        lambda words: module.table[words], input_signature=[tf.TensorSpec([None], tf.string)]
    )
    tf.saved_model.save(module, str(tmp_path / "model"), signatures=look_up)
    (tmp_path / "strings.c").write_text(STRINGS)
    program = build_with_stocks_headers(tmp_path / "strings.c", tmp_path / "strings")
    said = subprocess.check_output([program, tmp_path / "model", "a", long, long, "a", ""], text=True)
    assert said.splitlines() == [f"{long}!", "b!", "b!", f"{long}!", "?!"]


def test_stocks_library_passes_the_tests_of_the_c_api(tmp_path):
    objects = list((RUNNEL.parent / "tests/frontends/c").rglob("*.o"))
    libraries = [*STOCK.glob("libtensorflow_*.so.2"), "-lgmock", "-lgtest", "-lgtest_main"]
    subprocess.run(["c++", *objects, *libraries, "-fuse-ld=mold", "-o", tmp_path / "tests"], check=True)
    paths = {"LD_LIBRARY_PATH": f"{STOCK}:{sys.prefix}/lib"}
    subprocess.run(
        [tmp_path / "tests", "--gtest_brief=1", "--gtest_filter=-*Own*"], env=os.environ | paths, check=True
    )


def test_the_python_package_lives_beside_tensorflow(monkeypatch):
    monkeypatch.setenv("RUNNEL_LIBRARY", str(RUNNEL.parent / "librunnel.so"))
    monkeypatch.syspath_prepend(ROOT / "python")
    import runnel

    images = np.load(DIGITS / "images.npy")
    expected = tf.saved_model.load(str(DIGITS / "model")).signatures["serving_default"](
        images=tf.constant(images)
    )
    for name, value in runnel.Model(DIGITS / "model").run({"images": images}).items():
        np.testing.assert_allclose(value, expected[name], atol=1e-5)
