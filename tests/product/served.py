"""Model servers on loopback, and small SavedModels for them that need no TensorFlow."""

import contextlib
import http.client
import json
import re
import socket
import subprocess
import time

from product import BUILD

STAND_IN = BUILD / "tf-compat/tensorflow_model_server"


def node(name, op, *inputs, **attrs):
    listed = "".join(f"input: '{source}' " for source in inputs)
    listed += "".join(f"attr {{ key: '{key}' value {{ {value} }} }} " for key, value in attrs.items())
    return f"node {{ name: '{name}' op: '{op}' {listed}}}\n"


def fed(name, dtype="FLOAT", shape="dim { size: -1 }"):
    return node(name, "Placeholder", dtype=f"type: DT_{dtype}", shape=f"shape {{ {shape} }}")


def constant(name, value):
    return node(
        name, "Const", dtype="type: DT_FLOAT", value=f"tensor {{ dtype: DT_FLOAT float_val: {value} }}"
    )


FLOAT = {"T": "type: DT_FLOAT"}


def times(factor):
    return fed("x") + constant("factor", factor) + node("y", "Mul", "x", "factor", **FLOAT)


# Counts x down to zero. From 1e9 it never gets there, since a float cannot take such small steps.
COUNTDOWN = "".join(
    [
        fed("x", shape=""),
        node("enter", "Enter", "x", frame_name="s: 'loop'", **FLOAT),
        node("merge", "Merge", "enter", "next", N="i: 2", **FLOAT),
        constant("zero", 0).replace("attr", "input: '^merge' attr", 1),
        node("more", "Greater", "merge", "zero", **FLOAT),
        node("test", "LoopCond", "more"),
        node("switch", "Switch", "merge", "test", **FLOAT),
        node("sign", "Sign", "switch:1", **FLOAT),
        node("less", "Sub", "switch:1", "sign", **FLOAT),
        node("next", "NextIteration", "less", **FLOAT),
        node("y", "Exit", "switch", **FLOAT),
    ]
)
FOR_EVER = {"inputs": 1e9}


def saved_model(nodes, inputs=("x",), outputs=("y",), more=""):
    ports = [("inputs", name) for name in inputs] + [("outputs", name) for name in outputs]
    signature = "".join(f"{side} {{ key: '{name}' value {{ name: '{name}:0' }} }} " for side, name in ports)
    return (
        f"meta_graphs {{ meta_info_def {{ tags: 'serve' }}\n"
        f"graph_def {{ versions {{ producer: 2000 }}\n{nodes}}}\n"
        f"signature_def {{ key: 'serving_default' value {{ {signature}}} }} {more} }}\n"
    )


def publish(base, version, nodes=None, **ports):
    """By default a model that multiplies by its version. It appears at once."""
    (base / "draft").mkdir(parents=True)
    (base / "draft/saved_model.pbtxt").write_text(saved_model(nodes or times(version), **ports))
    (base / "draft").rename(base / str(version))
    return base


def config_text(**models):
    entries = "".join(f"config {{ name: '{name}' {fields} }}\n" for name, fields in models.items())
    return f"model_config_list {{\n{entries}}}\n"


def eventually(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def free_ports(count):
    with contextlib.ExitStack() as stack:
        held = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [one.getsockname()[1] for one in held]


class Server(contextlib.AbstractContextManager):
    def __init__(self, folder, *command, **options):
        self.log_file, self.tls = folder / f"{time.monotonic_ns()}.log", None
        with self.log_file.open("w") as log:
            self.process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log, text=True, **options)

    def __enter__(self):
        try:
            eventually(lambda: "is listening on" in self.log or self.process.poll() is not None)
            assert self.process.poll() is None, self.log
        except BaseException:
            self.__exit__()
            raise
        ports = {kind: int(port) for port, kind in re.findall(r":(\d+) for (\w+)", self.log)}
        self.port, self.target = ports.get("REST"), f"127.0.0.1:{ports.get('gRPC')}"
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.communicate()
        assert self.process.returncode in (0, 1, -9), self.log

    @property
    def log(self):
        return self.log_file.read_text(errors="replace")

    def connect(self, source="127.0.0.1"):
        where = {"host": "127.0.0.1", "port": self.port, "timeout": 30, "source_address": (source, 0)}
        if self.tls:
            return http.client.HTTPSConnection(**where, context=self.tls)
        return http.client.HTTPConnection(**where)

    def send(self, path, body=None, headers=None, source="127.0.0.1"):
        """A body of bytes goes as it is, and any other as JSON."""
        connection = self.connect(source)
        data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        connection.request("GET" if body is None else "POST", path, data, headers or {})
        return connection

    def rest(self, *request, **options):
        return answer_of(self.send(*request, **options))

    def predict(self, body, model="m", **options):
        return self.rest(f"/v1/models/{model}:predict", body, **options)

    def states(self, model="m"):
        listed = self.rest(f"/v1/models/{model}")[1].get("model_version_status", [])
        return {int(one["version"]): (one["state"], one["status"]["error_message"]) for one in listed}

    def metric(self, name, **labels):
        """The sum of the series that have these labels."""
        series = re.findall(rf"^{name}(?:\{{(.*)\}})? (\S+)$", self.rest("/metrics")[1], re.M)
        return sum(
            float(value) for has, value in series if all(f'{k}="{v}"' in has for k, v in labels.items())
        )


def answer_of(connection):
    with contextlib.closing(connection):
        reply = connection.getresponse()
        text = reply.read()
        return reply.status, json.loads(text) if reply.headers[
            "Content-Type"
        ] == "application/json" else text.decode("latin-1")


def serve(folder, *flags):
    ports = ["--http=127.0.0.1:0", "--listen=127.0.0.1:0", "--poll=0.02"]
    return Server(folder, BUILD / "runnel", "serve", *flags, *ports)


def stand_in(folder, *flags, **options):
    grpc, rest = free_ports(2)
    return Server(folder, STAND_IN, f"--port={grpc}", f"--rest_api_port={rest}", *flags, **options)
