"""Readers, file patterns, V1 checkpoints and summaries, against stock."""

import gzip
import zlib
from pathlib import Path

import numpy as np
import pytest
import tensorflow.compat.v1 as tf
from tensorflow.python.ops import gen_summary_ops

from cluster import device
from op_cases import sample
from scenarios import Scenarios, hidden, make_graph_old

raw = tf.raw_ops
scenario = Scenarios()
COMPRESSORS = {"": bytes, "ZLIB": zlib.compress, "GZIP": gzip.compress}


def reading(kind, version, contents, **attrs):
    make_graph_old(25)
    names = [f"input{i}" for i in range(len(contents))]
    for name, content in zip(names, contents, strict=True):
        Path(name).write_bytes(content)

    def op(name, **arguments):
        return getattr(raw, name + version)(**arguments)

    queue = op("FIFOQueue", component_types=[tf.string])
    reader = {"reader_handle": op(f"{kind}Reader", **attrs)}
    # Stock's WholeFileReader never gets past a missing file.
    missing = [] if kind == "WholeFile" else ["missing"]
    fill = op("QueueEnqueueMany", handle=queue, components=[[*names, *missing, *names]])
    one = op("ReaderRead", queue_handle=queue, **reader)
    some = op("ReaderReadUpTo", queue_handle=queue, num_records=3, **reader)
    counts = [op("ReaderNumRecordsProduced", **reader), op("ReaderNumWorkUnitsCompleted", **reader)]
    steps = [
        fill,
        op("QueueClose", handle=queue),
        *[one, counts, some, counts] * 3,
        op("ReaderReset", **reader),
    ]
    state = op("ReaderSerializeState", **reader)
    restore = op("ReaderRestoreState", state=b"\x08\x05\x10\x05\x18\x07\x22\x01a", **reader)
    return [
        *steps,
        state,
        counts,
        *[some] * 12,
        counts,
        *([state] if kind == "WholeFile" else []),
        restore,
        state,
        counts,
    ]


@scenario(*[(kind, version) for kind in ("Identity", "WholeFile", "TextLine") for version in ("", "V2")])
def text_readers(kind, version):
    attrs = {"skip_header_lines": 1} if kind == "TextLine" else {}
    return reading(kind, version, [b"h\na\r\n\nb\nc\nd", b"", b"h\n" + b"e" * 70_000 + b"\n"], **attrs)


AS_SAVED = {
    "empty": b"",
    "clean": "7,1\nné,2\n".encode(),
    "crlf": "7,1\r\nné,2\r\n".encode(),
    "stray_cr": b"7\r7,1\r\r\n8,2\r",
    "bare_cr": b"7,1\r8,2\r",
    "mark": "7,1\r\nné,2\r\n".encode("utf-8-sig"),
    "comment": b"# Why, 0\n7,1\n",
    "blank": b"7,1\r\n\r\n8,2\n",
    "latin1": "7,1\nné,2\n".encode("latin-1"),
    "utf16": "7,1\r\n8,2\r\n".encode("utf-16"),
}


@scenario()
def lines_as_saved():
    return reading("TextLine", "V2", list(AS_SAVED.values()))


@scenario(*AS_SAVED)
def as_saved(spelling):
    name = f"né {spelling}.txt"
    Path(name).write_bytes(AS_SAVED[spelling])
    with_last = tf.data.TextLineDataset(name).concatenate(tf.data.Dataset.from_tensors("9,9"))
    lines = tf.data.experimental.get_single_element(with_last.batch(9))
    steps = [lines]
    # Stock's client cannot decode its own message about these bytes.
    if spelling != "utf16":
        steps += [tf.io.decode_csv(lines, [[""], [0]]), tf.io.decode_csv(lines[:1], [[0], [0]])]
    for key_index in (-2, 0):
        table = raw.HashTableV2(key_dtype=tf.string, value_dtype=tf.int64, shared_name=f"{name}{key_index}")
        fill = raw.InitializeTableFromTextFileV2(
            table_handle=table, filename=name, key_index=key_index, value_index=-1, delimiter=","
        )
        words = tf.concat([lines, ["7", "77", "7\r7", "7\r7,1\r", "8", "né", "\ufeff7", "7,1"]], 0)
        with tf.control_dependencies([fill]):
            steps.append(raw.LookupTableFindV2(table_handle=table, keys=words, default_value=np.int64(-1)))
    # These do not hold two counts.
    if spelling not in ("empty", "utf16", "bare_cr"):
        steps.append(tf.random.fixed_unigram_candidate_sampler([[1]], 1, 1, False, 2, name)[1])
    return steps


@scenario(("", ""), *[("V2", compression) for compression in COMPRESSORS])
def tfrecord_reader(version, compression):
    with tf.io.TFRecordWriter("records") as writer:
        for size in (3, 0, 70_000, 5, 1):
            writer.write(sample(size, np.uint8, 1, 255).tobytes())
    whole = COMPRESSORS[compression](Path("records").read_bytes())
    return reading("TFRecord", version, [whole, whole], compression_type=compression)


@scenario(*[(compression, hop) for compression in COMPRESSORS for hop in (0, 2, 5)])
def fixed_length_reader(compression, hop):
    contents = [COMPRESSORS[compression](bytes(range(65, 65 + size))) for size in (19, 6)]
    sizes = {"header_bytes": 1, "record_bytes": 3, "footer_bytes": 2, "hop_bytes": hop}
    return reading("FixedLengthRecord", "V2", contents, encoding=compression, **sizes)


def test_the_old_fixed_length_reader_which_stock_cannot_run(cluster, monkeypatch):
    monkeypatch.chdir(cluster.folder)
    with tf.Graph().as_default(), tf.device(device("worker")), cluster.session() as session:
        fill, _, read, *_ = reading("FixedLengthRecord", "", [b"abcd"], record_bytes=2)
        session.run(fill)
        assert [tuple(session.run(read)) for _ in range(2)] == [(b"input0:0", b"ab"), (b"input0:1", b"cd")]


@scenario()
def matching_files():
    for name in ("m/a/1.txt", "m/a/2.csv", "m/b/1.txt", "m/.c"):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).touch()
    patterns = ["m/*", "m/*/1.*", "m/a/[2-3].cs?", "m/a/1.txt", "m/none", "none/*", ["m/b/*", "m/?/1.txt"]]
    return [raw.MatchingFiles(pattern=hidden(p)) for p in [*patterns, f"{Path.cwd()}/m/*/*", [["m"]]]]


@scenario()
def summaries():
    values = [
        sample(500) ** 5,
        sample(9, np.int8),
        sample(0),
        np.float32([np.nan]),
        sample((2, 3), np.float16),
    ]
    steps = [raw.HistogramSummary(tag="h", values=hidden(x)) for x in values]
    metadata = tf.SummaryMetadata(display_name="d", plugin_data={"plugin_name": "p"}).SerializeToString()
    for x in (hidden(sample((2, 3))), hidden(["a", ""])):
        steps += [
            raw.TensorSummary(tensor=x),
            raw.TensorSummaryV2(tag="t", tensor=x, serialized_summary_metadata=metadata),
        ]
    for shape, limit in [((4, 9), 3), ((2, 9, 2), 1), ((9,), 1)]:
        steps += [
            raw.AudioSummaryV2(tag="a", tensor=hidden(sample(shape) / 3), sample_rate=8e3, max_outputs=limit)
        ]
    return steps


@pytest.mark.parametrize("name", scenario.builders)
def test_steps_end_as_on_stock(cluster, monkeypatch, name):
    monkeypatch.chdir(cluster.folder)
    scenario.compare(cluster, name)


def with_pixels(summary):
    """Two PNG encoders may differ in their bytes."""
    for value in summary.value:
        if value.HasField("image"):
            value.image.encoded_image_string = (
                tf.io.decode_png(value.image.encoded_image_string).numpy().tobytes()
            )
    return summary


def test_event_files_hold_what_stocks_do(cluster):
    holed = sample((4, 3, 5, 3))
    holed[0, 1, 2, 0] = np.nan
    images = [holed, np.abs(sample((1, 2, 2, 1))), sample((1, 2, 2, 4), np.uint8, 0, 255)]
    logs = []
    for job in ("worker", "chief"):
        folder = cluster.folder / "logs" / job
        with tf.Graph().as_default(), tf.device(device(job)), cluster.session() as session:
            w = gen_summary_ops.summary_writer(shared_name="w")
            scalar = gen_summary_ops.write_scalar_summary(w, 1, "s", 2)
            for step in [
                gen_summary_ops.create_summary_file_writer(w, str(folder), 10, 1000, ".v2"),
                scalar,
                gen_summary_ops.write_summary(w, 2, ["text"], "t", b""),
                gen_summary_ops.write_histogram_summary(w, 3, "h", sample(9)),
                gen_summary_ops.write_image_summary(w, 4, "i", holed, np.uint8([1, 2, 3]), max_images=1),
                gen_summary_ops.write_audio_summary(w, 5, "a", sample((1, 4)), 8e3),
                gen_summary_ops.write_raw_proto_summary(
                    w, 6, [raw.ImageSummary(tag="r", tensor=hidden(x)) for x in images]
                ),
                gen_summary_ops.write_graph_summary(
                    w, 7, tf.GraphDef(node=[{"name": "n"}]).SerializeToString()
                ),
                gen_summary_ops.import_event(
                    w, tf.Event(step=8, session_log={"msg": "m"}).SerializeToString()
                ),
                gen_summary_ops.flush_summary_writer(w),
                gen_summary_ops.close_summary_writer(w),
            ]:
                session.run(step)
            with pytest.raises(tf.errors.NotFoundError):
                session.run(scalar)
        (path,) = folder.glob("events.out.tfevents.*.v2")
        events = tf.train.summary_iterator(str(path))
        logs.append(
            [(e.step, e.file_version, e.graph_def, e.session_log, with_pixels(e.summary)) for e in events]
        )
    assert len(logs[0]) == 9
    assert logs[0] == logs[1]


def test_stock_restores_a_v1_checkpoint(cluster):
    kinds = "half float32 float64 int8 int16 int32 int64 uint8 uint16 bool complex64 complex128"
    values = {name: sample((2, 3), tf.as_dtype(name).as_numpy_dtype) for name in kinds.split()}
    values["string"] = sample(3, np.object_)
    whole, sliced, parts = str(cluster.folder / "whole"), str(cluster.folder / "sliced"), sample((2, 2, 3))
    with tf.Graph().as_default(), cluster.session() as session:
        with tf.device(device("worker")):
            session.run(raw.Save(filename=whole, tensor_names=list(values), data=list(values.values())))
            slices = ["4 3 0,2:-", "4 3 2,2:-"]
            session.run(
                raw.SaveSlices(
                    filename=sliced, tensor_names=["p"] * 2, shapes_and_slices=slices, data=list(parts)
                )
            )
        with tf.device(device("chief")):
            for path, name, value in [
                (sliced, "p", np.vstack(parts)),
                *((whole, *pair) for pair in values.items()),
            ]:
                restored = session.run(raw.Restore(file_pattern=path, tensor_name=name, dt=value.dtype))
                np.testing.assert_array_equal(restored, value, strict=True)
