"""Every field in proto/ has stock TensorFlow's name, number and type, and none of stock's is forgotten."""

import subprocess
from pathlib import Path

import pytest
from google.protobuf import descriptor_pb2, descriptor_pool

import stock_schema

ROOT = Path(__file__).parents[2]
# What older releases wrote, and stock has since reserved.
RETIRED = {
    "coordination_service",
    "fetch_remote_devices_in_multi_client",
    "MLIR_BRIDGE_ROLLOUT_SAFE_MODE_ENABLED",
    "MLIR_BRIDGE_ROLLOUT_SAFE_MODE_FALLBACK_ENABLED",
}
# Messages that stock names otherwise. Nested ones are reached through their fields.
STOCK_NAMES = {
    "AttrEntry": "NodeDef.AttrEntry",
    "Empty": "GetStatusRequest",
    "GrpcPayloadContainer": "distributed_runtime.GrpcPayloadContainer",
}
# Bytes where stock has a string: the same on the wire, but not checked for UTF-8.
UNCHECKED_STRINGS = {"runnel.proto.Features.Entry.key", "runnel.proto.FeatureLists.Entry.key"}


@pytest.fixture(scope="module")
def stock():
    return stock_schema.load_pool()


@pytest.fixture(scope="module")
def ours(tmp_path_factory):
    path = tmp_path_factory.mktemp("schemas") / "all.pb"
    sources = sorted(ROOT.glob("proto/*.proto"))
    subprocess.run(
        ["protoc", f"-Irunnel/proto={ROOT}/proto", "--include_imports", "-o", path, *sources], check=True
    )
    pool, files = (
        descriptor_pool.DescriptorPool(),
        descriptor_pb2.FileDescriptorSet.FromString(path.read_bytes()).file,
    )
    for file in files:
        pool.Add(file)
    return [pool.FindFileByName(file.name) for file in files if file.package.startswith("runnel.proto")]


def enum_values(enum):
    values = {value.name: value.number for value in enum.values if value.name not in RETIRED}
    return {name: number for name, number in values.items() if not name.startswith("DO_NOT_USE")}


def describe(field):
    kind = field.TYPE_STRING if field.full_name in UNCHECKED_STRINGS else field.type
    oneof = field.containing_oneof and field.containing_oneof.name
    return field.number, kind, field.is_repeated, oneof, field.enum_type and enum_values(field.enum_type)


def compare(our_message, stock_message, seen):
    if (pair := (our_message.full_name, stock_message.full_name)) in seen:
        return
    seen.add(pair)
    declaration = descriptor_pb2.DescriptorProto()
    our_message.CopyToProto(declaration)
    reserved = {number for span in declaration.reserved_range for number in range(span.start, span.end)}
    skipped = {f.name: f.number for f in stock_message.fields if f.name not in our_message.fields_by_name}
    assert (set(skipped), set(skipped.values())) == (set(declaration.reserved_name), reserved), pair
    for field in our_message.fields:
        if field.name in RETIRED:
            assert field.number not in stock_message.fields_by_number
            continue
        theirs = stock_message.fields_by_name[field.name]
        assert describe(field) == describe(theirs), field.full_name
        if field.message_type:
            compare(field.message_type, theirs.message_type, seen)


def test_every_field_matches_stock(ours, stock):
    seen = set()
    for file in ours:
        for name, message in file.message_types_by_name.items():
            package = file.package.replace("runnel.proto", "tensorflow")
            compare(message, stock.FindMessageTypeByName(f"{package}.{STOCK_NAMES.get(name, name)}"), seen)
    assert ("runnel.proto.TensorShapeProto.Dim", "tensorflow.TensorShapeProto.Dim") in seen
