"""Ops of a training job beside its model and its data: messages, warm starts, printing and debugging."""

import json

import numpy as np
import pytest
import tensorflow as tf
from google.protobuf import descriptor_pb2
from tensorflow.python.training import checkpoint_ops

from cluster import device
from scenarios import Refused, Scenarios

v1, raw = tf.compat.v1, tf.raw_ops
scenario = Scenarios()
FIELD = descriptor_pb2.FieldDescriptorProto
KINDS = {
    "DOUBLE": [1.5, -0.0],
    "FLOAT": np.float32([2.5, np.inf]),
    **dict.fromkeys(["INT64", "SINT64", "SFIXED64"], np.int64([-(2**63), 2**63 - 1])),
    **dict.fromkeys(["INT32", "SINT32", "SFIXED32"], np.int32([-(2**31), 7])),
    **dict.fromkeys(["UINT64", "FIXED64"], np.uint64([2**64 - 1, 1])),
    **dict.fromkeys(["UINT32", "FIXED32"], np.uint32([2**32 - 1, 1])),
    "BOOL": [True, False],
    "BYTES": [b"", b"\xff\0"],
}


def schema(label, packed=False):
    files = descriptor_pb2.FileDescriptorSet()
    message = files.file.add(name="all.proto").message_type.add(name="All")
    for number, kind in enumerate(reversed(KINDS), 1):
        field = message.field.add(
            name=kind, number=number * 9, type=FIELD.Type.Value(f"TYPE_{kind}"), label=label
        )
        if packed and kind != "BYTES":
            field.options.packed = True
    return {
        "message_type": "All",
        "field_names": list(KINDS),
        "descriptor_source": b"bytes://" + files.SerializeToString(),
    }


@scenario(False, True)
def messages(packed):
    values = [
        tf.constant(np.array([pair] * 3, object if kind == "BYTES" else None)) for kind, pair in KINDS.items()
    ]
    sizes = [[count] * len(KINDS) for count in (2, 0, 1)]
    encoded = raw.EncodeProto(sizes=sizes, values=values, **schema(FIELD.LABEL_REPEATED, packed))
    types = {"output_types": [value.dtype for value in values]}
    return [
        encoded,
        raw.DecodeProtoV2(bytes=encoded, **types, **schema(FIELD.LABEL_REPEATED)),
        raw.DecodeProtoV2(bytes=encoded, **types, **schema(FIELD.LABEL_REPEATED), sanitize=True),
        raw.DecodeProtoV2(
            bytes="INT32: 4 BYTES: 'a'", message_format="text", **types, **schema(FIELD.LABEL_OPTIONAL)
        ),
        Refused(
            raw.DecodeProtoV2(bytes=b"\xff", **types, **schema(FIELD.LABEL_REPEATED)).sizes,
            "parse|tag|consume",
        ),
    ]


@scenario()
def json_examples():
    features = {"a": {"bytesList": {"value": ["eA=="]}}, "b": {"float_list": {"value": [1]}}}
    text = json.dumps({"features": {"feature": features}})
    spec = {"a": tf.io.FixedLenFeature([], tf.string, ""), "b": tf.io.FixedLenFeature([], tf.float32, 0)}
    return [
        tf.io.parse_example(tf.io.decode_json_example([text, "{}"]), spec),
        Refused(tf.io.decode_json_example('{"features": 1}'), "Error while parsing JSON"),
    ]


@scenario()
def numeric_summaries():
    x = tf.constant([[1, -2, 0], [np.nan, np.inf, -np.inf]], tf.float32)
    summaries = [
        *(
            raw.DebugNumericSummaryV2(input=x, tensor_debug_mode=mode, tensor_id=7)
            for mode in (2, 3, 4, 5, 8)
        ),
        raw.DebugNumericSummary(input=x, tensor_name="x:0"),
        raw.DebugNanCount(input=x, tensor_name="x:0"),
        *(
            op(input=x, tensor_name="x:0")
            for op in (raw.DebugIdentity, raw.DebugIdentityV3, raw.Copy, raw.CopyHost)
        ),
        raw.DebugIdentityV2(input=x),
    ]
    return [tf.as_string(summary) for summary in summaries]


@pytest.mark.parametrize("name", scenario.builders)
def test_a_scenario_ends_as_on_stock(cluster, name):
    scenario.compare(cluster, name)


@pytest.mark.parametrize("rows_in_memory", [-1, 2])
def test_a_warm_start_follows_the_vocabulary(cluster, rows_in_memory):
    old, new, prefix = (str(cluster.folder / name) for name in ("old.txt", "new.txt", "warm"))
    (cluster.folder / "old.txt").write_bytes(b"a\r\nb\r\nc\r\nd\r\ne\r\n")
    (cluster.folder / "new.txt").write_text("e\nz\na\nc\n")
    results = []
    for job in ("chief", "worker"):
        with tf.Graph().as_default(), tf.device(device(job)):
            matrix = np.arange(25, dtype="f").reshape(5, 5)
            save = raw.SaveV2(prefix=prefix, tensor_names=["m"], shape_and_slices=[""], tensors=[matrix])
            files = {
                f"{age}_{axis}_vocab_file": path
                for age, path in (("old", old), ("new", new))
                for axis in ("row", "col")
            }
            warm = checkpoint_ops._load_and_remap_matrix(
                prefix,
                "m",
                1,
                3,
                4,
                lambda shape: -tf.ones(shape),
                num_row_oov_buckets=1,
                max_rows_in_memory=rows_in_memory,
                **files,
            )
            with cluster.session() as session:
                session.run(save)
                results.append(session.run(warm))
    np.testing.assert_equal(*results)
    assert results[1][2].tolist() == [14, -1, 10, 12]


def test_printing_appends_to_an_allowed_file(cluster):
    path = cluster.folder / "printed.txt"
    with tf.Graph().as_default(), tf.device(device("worker")):
        inside, outside = (
            tf.print([1, 2], output_stream=f"file://{p}") for p in (path, cluster.folder.parent / "x")
        )
        with cluster.session() as session:
            session.run(inside)
            session.run(inside)
            with pytest.raises(tf.errors.PermissionDeniedError):
                session.run(outside)
    assert path.read_text() == "[1, 2]\n" * 2


def test_a_pipelines_statistics_are_summarised(cluster):
    typed = {"output_types": [tf.int64], "output_shapes": [[]]}
    with tf.Graph().as_default(), tf.device(device("worker")):
        aggregator = raw.StatsAggregatorHandle()
        handle = raw.BytesProducedStatsDataset(
            input_dataset=tf.data.Dataset.range(5)._variant_tensor, tag="b", **typed
        )
        handle = raw.LatencyStatsDataset(input_dataset=handle, tag="t", **typed)
        handle = raw.SetStatsAggregatorDataset(
            input_dataset=handle, stats_aggregator=aggregator, tag="", counter_prefix="", **typed
        )
        total = tf.data.experimental.from_variant(handle, tf.TensorSpec([], tf.int64)).reduce(
            np.int64(0), tf.add
        )
        with tf.control_dependencies([total]):
            summary = raw.StatsAggregatorSummary(iterator=aggregator)
        with cluster.session() as session:
            sizes, waits = v1.Summary.FromString(session.run(summary)).value
    assert (sizes.tag, sizes.histo.sum, waits.tag, waits.histo.num) == ("b", 40, "t", 5)
