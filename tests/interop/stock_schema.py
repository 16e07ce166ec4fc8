"""Stock TensorFlow's schemas. Its Python package lacks most of them, but its libraries embed them all."""

import importlib
import importlib.util
import mmap
from pathlib import Path

from google.protobuf import descriptor_pb2, descriptor_pool

ROOT_FILES = [
    "tensorflow/core/framework/dataset_options.proto",
    "tensorflow/core/data/service/dispatcher.proto",
    "tensorflow/core/data/service/worker.proto",
    "tensorflow/core/protobuf/debug_event.proto",
    "tsl/profiler/protobuf/profiler_service.proto",
    "tsl/profiler/protobuf/xplane.proto",
    *(
        f"tensorflow/core/protobuf/{name}.proto"
        for name in ["worker", "master", "eager_service", "transport_options", "saved_model", "tensor_bundle"]
    ),
    "tensorflow/core/util/saved_tensor_slice.proto",
    "tensorflow/core/util/event.proto",
    "tensorflow/core/framework/graph_transfer_info.proto",
    "tensorflow/core/example/example.proto",
    "xla/tsl/protobuf/coordination_service.proto",
    "xla/tsl/protobuf/distributed_runtime_payloads.proto",
]
SYNTAX_FIELD = 12


def read_varint(image, at):
    value = shift = 0
    while True:
        byte = image[at]
        value, shift, at = value | (byte & 0x7F) << shift, shift + 7, at + 1
        if byte < 0x80:
            return value, at


def find_embedded(image, name):
    """A file's descriptor opens with its name and package, and its field numbers never decrease."""
    start = end = image.rfind(b"\n" + bytes([len(name)]) + name.encode() + b"\x12")
    if start < 0:
        return None
    previous = 0
    while previous != SYNTAX_FIELD:
        number, wire_type = divmod(image[end], 8)
        if not previous <= number <= SYNTAX_FIELD or wire_type not in (0, 2):
            break
        value, end = read_varint(image, end + 1)
        end, previous = end + (value if wire_type == 2 else 0), number
    return image[start:end]


def load_pool():
    package = Path(importlib.util.find_spec("tensorflow").origin).parent
    images = []
    for part in ("framework", "cc"):
        with (package / f"libtensorflow_{part}.so.2").open("rb") as file:
            images.append(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    pool, added = descriptor_pool.DescriptorPool(), set()

    def add(name):
        if name in added:
            return
        added.add(name)
        if name.startswith("google/"):
            module = importlib.import_module(name.removesuffix(".proto").replace("/", ".") + "_pb2")
            serialized = module.DESCRIPTOR.serialized_pb
        else:
            serialized = next(filter(None, (find_embedded(image, name) for image in images)))
        file = descriptor_pb2.FileDescriptorProto.FromString(serialized)
        for dependency in file.dependency:
            add(dependency)
        pool.Add(file)

    for name in ROOT_FILES:
        add(name)
    return pool
