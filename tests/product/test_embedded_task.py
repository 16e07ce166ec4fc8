"""A program that holds two tasks, and protobuf files of its own, finds its process as it left it."""

import socket

from product import BUILD, ROOT, run

HOST = r"""
#include <runnel/runnel.h>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <unistd.h>

std::string Traces() {
  std::string text;
  for (char** variable = environ; *variable != nullptr; ++variable) text += *variable;
  for (int signal = 1; signal < 32; ++signal) {
    struct sigaction action {};
    sigaction(signal, nullptr, &action);
    text += std::to_string(reinterpret_cast<uintptr_t>(action.sa_handler));
  }
  return text;
}

int main(int, char** argv) {
  const std::string before = Traces();
  const auto first = runnel::Server::Start({.cluster = {argv[1]}, .metrics = "127.0.0.1:0"});
  const auto second = runnel::Server::Start({.cluster = {argv[1]}, .task = 1});
  const auto session = runnel::Session::Open("graph.pbtxt", {.target = first->target()});
  if (!session->Run({}, {"far"})) return 1;
  std::puts(Traces() == before ? "untouched" : "changed");
  return std::system((std::string(argv[2]) + " status " + first->target()).c_str());
}
"""
GRAPH = """node { name: "shape" op: "Const" attr { key: "dtype" value { type: DT_INT32 } }
  attr { key: "value" value { tensor { dtype: DT_INT32 tensor_shape { dim { size: 1 } } int_val: 9 } } } }
node { name: "far" op: "RandomUniform" input: "shape" device: "/job:w/task:1"
  attr { key: "T" value { type: DT_INT32 } } attr { key: "dtype" value { type: DT_FLOAT } } }"""
SCHEMAS = {"proto/config": "ConfigProto", "tensorflow/core/framework/graph": "GraphDef"}


def test_tasks_leave_the_hosts_variables_signals_and_schemas_alone(tmp_path):
    (tmp_path / "graph.pbtxt").write_text(GRAPH)
    (tmp_path / "host.cc").write_text(HOST)
    for name, message in SCHEMAS.items():
        (schema := tmp_path / f"{name}.proto").parent.mkdir(parents=True)
        schema.write_text(f'syntax = "proto3"; package tensorflow; message {message} {{ string own = 1; }}')
        run("protoc", "--cpp_out=.", f"{name}.proto", cwd=tmp_path)
    sources = ["host.cc", *(f"{name}.pb.cc" for name in SCHEMAS)]
    links = [f"-L{BUILD}", f"-Wl,-rpath,{BUILD}", "-lrunnel", "-lprotobuf"]
    run("c++", "-std=c++20", "-I.", f"-I{ROOT}/include", *sources, *links, "-o", "host", cwd=tmp_path)
    with socket.create_server(("127.0.0.1", 0)) as first, socket.create_server(("127.0.0.1", 0)) as second:
        cluster = "w=" + ",".join(f"127.0.0.1:{held.getsockname()[1]}" for held in (first, second))
    said = run("./host", cluster, BUILD / "runnel", cwd=tmp_path)
    assert "untouched" in said and "by shared memory" in said, said
