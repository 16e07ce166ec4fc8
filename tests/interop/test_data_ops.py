"""Input pipelines yield on a Runnel task what they yield on a stock one, errors included."""

import contextlib
import functools
import os
import re
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.data.experimental.ops import compression_ops, distribute, random_access
from tensorflow.python.data.ops import multi_device_iterator_ops
from tensorflow.python.eager import context

from cluster import RUNNEL, TRIED_OPS, device, wait_until
from scenarios import Refused, Scenarios, hidden

v1, raw, Dataset, AUTOTUNE = tf.compat.v1, tf.raw_ops, tf.data.Dataset, tf.data.AUTOTUNE
count = Dataset.range
ROWS = np.arange(84, dtype=np.float32).reshape(7, 4, 3)
WORDS = [b"a", b"", b"ccc", b"dd", b"e", b"ff", b"g"]
INT64_SCALARS = {"output_types": [tf.int64], "output_shapes": [[]]}
MOST_STEPS = 90
extra = tf.data.experimental
VECTOR = tf.TensorSpec([None], tf.int64)
MEAN = extra.Reducer(lambda _: (np.int64(0),) * 2, lambda s, n: (s[0] + n, s[1] + 1), lambda a, b: a / b)
FEATURES = {
    "words": tf.io.VarLenFeature(tf.string),
    "n": tf.io.FixedLenFeature([], tf.int64, -1),
    "ragged": tf.io.RaggedFeature(tf.float32, "x"),
    "padded": tf.io.FixedLenSequenceFeature([], tf.int64, True),
}
EXAMPLES = [
    tf.train.Example(
        features={
            "feature": {
                "words": {"bytes_list": {"value": WORDS[:n]}},
                "x": {"float_list": {"value": [0.5] * (n % 3)}},
                "padded": {"int64_list": {"value": range(-n, 0)}},
            }
            | ({"n": {"int64_list": {"value": [n]}}} if n % 2 else {})
        }
    ).SerializeToString()
    for n in range(7)
]


def slices():
    return Dataset.from_tensor_slices({"rows": ROWS, "words": WORDS, "empty": np.zeros((7, 0), np.int8)})


def index_flat_map(numbers, spread, locate, cardinality=-2):
    """TensorFlow's package has the op, but not its Python function."""
    spread, locate = (
        tf.function(f).get_concrete_function(tf.TensorSpec([], tf.int64)) for f in (spread, locate)
    )
    variant = raw.IndexFlatMapDataset(
        input_dataset=extra.to_variant(numbers),
        map_func_other_args=[],
        index_map_func_other_args=[],
        output_cardinality=cardinality,
        map_func=spread,
        index_map_func=locate,
        **INT64_SCALARS,
    )
    return extra.from_variant(variant, numbers.element_spec)


def vectors():
    return count(9).map(lambda n: tf.range(n % 4))


def runs(n):
    return count(10 * n, 10 * n + n % 4)


def fails_at_3(n):
    return n + tf.gather(tf.zeros(3, tf.int64), tf.where(tf.equal(n % 5, 3), 9, 0))


def noisy(n):
    return n * 100 + tf.random.uniform([], 0, 99, tf.int64, seed=1)


def twice(dataset):
    return Dataset.zip(dataset, dataset.map(tf.negative)).repeat(3)


def optimized(dataset, **settings):
    options = tf.data.Options()
    for name, value in settings.items():
        setattr(options.experimental_optimization, name, value)
    return dataset.with_options(options)


def spoilt_batches(between=lambda dataset: dataset, **arguments):
    return between(count(17).map(fails_at_3)).batch(3, **arguments)


def op(make, source, *arguments, spec=None, **attrs):
    """A dataset from an op that Python no longer emits, or only its optimiser."""
    spec = spec or source.element_spec
    if "output_shapes" not in attrs:
        attrs |= {"output_types": [spec.dtype], "output_shapes": [spec.shape]}
    names = tf.compat.v1.flags.tf_decorator.unwrap(make)[1].__code__.co_varnames if arguments else ()
    handle = make(
        input_dataset=source._variant_tensor, **dict(zip(names[1:], arguments, strict=False)), **attrs
    )
    return tf.data.experimental.from_variant(handle, spec)


def traced(function):
    return tf.function(function).get_concrete_function(tf.TensorSpec([], tf.int64))


def runs_function():
    return traced(lambda n: runs(n)._variant_tensor)


PIPELINES = {
    "tensors": lambda: Dataset.from_tensors((ROWS, WORDS)),
    "slices": slices,
    "costly map": lambda: count(30).map(
        lambda n: tf.sort(tf.range(30_000, dtype="int64") * n % 1009)[20_000]
    ),
    "no slices": lambda: Dataset.from_tensor_slices(np.zeros((0, 3))),
    "list": lambda: tf.data.experimental.from_list([(1, "a"), (2, "b")]),
    "range down": lambda: count(7, -8, -3),
    "range of floats": lambda: count(4, output_type=tf.float32),
    "empty range": lambda: count(3, 3),
    "counter": lambda: Dataset.counter(5, 2).take(4),
    "enumerate": lambda: slices().enumerate(3),
    "random": lambda: Dataset.random(seed=4).take(70),
    "random again": lambda: Dataset.random(seed=4, rerandomize_each_iteration=True).take(3).repeat(3),
    "take and skip": lambda: count(20).skip(3).take(5).concatenate(count(4).take(-1)).take(99),
    "index flat map": lambda: index_flat_map(
        count(4), lambda n: tf.range(3, dtype="int64") * n, lambda n: (n // 3, n % 3)
    ),
    "index flat map of a tuple": lambda: index_flat_map(
        count(3), lambda n: [n, -n], lambda n: (n // 2, n % 2), 6
    ),
    "take none": lambda: count(5).take(0),
    "skip all": lambda: count(5).skip(-1).concatenate(count(2).skip(9)),
    "shard": lambda: count(20).shard(3, 1),
    "repeat": lambda: count(3).repeat(2).concatenate(count(3).repeat(0)),
    "repeat for ever": lambda: count(3).repeat().take(10),
    "repeat nothing": lambda: count(3).filter(lambda n: n < 0).repeat(),
    "zip": lambda: Dataset.zip(slices(), count(5), count(2).repeat()),
    "zip with errors": lambda: Dataset.zip(count(9).map(fails_at_3), count(9)),
    "shuffle": lambda: count(40).shuffle(7, seed=3),
    "shuffle all": lambda: count(40).shuffle(tf.data.UNKNOWN_CARDINALITY, seed=3),
    "shuffle and repeat": lambda: count(11).shuffle(4, seed=5).repeat(3),
    "shuffle alike": lambda: count(11).shuffle(99, seed=5, reshuffle_each_iteration=False).repeat(3),
    "shuffle, batch, repeat": lambda: slices().shuffle(5, seed=1).batch(3).repeat(3),
    "shuffle used twice": lambda: twice(count(9).shuffle(5, seed=2)),
    "random used twice": lambda: twice(Dataset.random(4, rerandomize_each_iteration=True).take(3)),
    "random map": lambda: count(5).map(noisy).prefetch(2).repeat(3),
    "random map used twice": lambda: twice(count(5).map(noisy)),
    "random inner map": lambda: count(3).flat_map(lambda _: twice(count(2).map(noisy))),
    "cache used twice": lambda: (lambda d: d.concatenate(d))(count(4).map(noisy).cache()),
    "fused shuffle": lambda: op(raw.ShuffleAndRepeatDataset, count(9), 4, 1, 2, 3),
    "fused shuffle 2": lambda: op(
        raw.ShuffleAndRepeatDatasetV2, count(9), 4, 1, 2, 3, raw.DummySeedGenerator()
    ),
    "cache": lambda: count(9).shuffle(9, seed=2).cache().repeat(3),
    "cache a part": lambda: count(9).shuffle(9, seed=2).cache().take(4).repeat(3),
    "batch": lambda: slices().batch(3),
    "batch and drop": lambda: slices().batch(3, drop_remainder=True),
    "huge batch": lambda: count(5).batch(2**20),
    "batch with errors": lambda: count(12).map(fails_at_3).prefetch(1).batch(2),
    "spoilt batches": spoilt_batches,
    "spoilt batches past no-ops": lambda: spoilt_batches(lambda d: d.take(-1).skip(0).repeat(1).shard(1, 0)),
    "spoilt batches past a kept no-op": lambda: optimized(
        spoilt_batches(lambda d: d.skip(0)), noop_elimination=False
    ),
    "spoilt filtered batches": lambda: spoilt_batches(lambda d: d.filter(lambda n: n > 0)),
    "spoilt batches with the filter fused": lambda: optimized(
        spoilt_batches(lambda d: d.filter(lambda n: n > 0)), map_and_filter_fusion=True
    ),
    "spoilt parallel batches": lambda: spoilt_batches(num_parallel_calls=2),
    "spoilt inner batches": lambda: count(2).flat_map(lambda _: spoilt_batches().ignore_errors()),
    "spoilt unfused batches": lambda: optimized(spoilt_batches(), map_and_batch_fusion=False),
    "spoilt plain batches": lambda: optimized(spoilt_batches(), apply_default_optimizations=False),
    "spoilt map and batch": lambda: count(17).apply(tf.data.experimental.map_and_batch(fails_at_3, 3)),
    "uneven batch": lambda: vectors().batch(2),
    "parallel batch": lambda: slices().repeat(9).batch(4, num_parallel_calls=3),
    "sparse batch": lambda: vectors().map(tf.sparse.from_dense).batch(4).map(tf.sparse.to_dense),
    "ragged batch": lambda: vectors().ragged_batch(4).map(lambda batch: batch.to_tensor()),
    "padded batch": lambda: Dataset.zip(vectors(), slices()).padded_batch(3),
    "padded to a size": lambda: vectors().map(tf.as_string).padded_batch(2, [5], "?", drop_remainder=True),
    "padded too little": lambda: vectors().padded_batch(2, [2]),
    "unbatch": lambda: slices().batch(3).unbatch(),
    "unbatch known": lambda: count(7).batch(3, drop_remainder=True).unbatch(),
    "unbatch empties": lambda: vectors().unbatch(),
    "map": lambda: slices().map(lambda e: (tf.reduce_sum(e["rows"], 0), e["words"] + "!")),
    "map with a capture": lambda: count(5).map(functools.partial(tf.multiply, hidden(3, tf.int64))),
    "map with errors": lambda: count(12).map(fails_at_3),
    "parallel map": lambda: count(80).map(fails_at_3, num_parallel_calls=4),
    "tuned map": lambda: count(3000).map(lambda n: n * n, num_parallel_calls=AUTOTUNE).batch(100),
    "old parallel map": lambda: op(raw.ParallelMapDataset, count(9), [], 2, traced(lambda n: n + 1)),
    "map and batch": lambda: count(11).apply(tf.data.experimental.map_and_batch(lambda n: n + 1, 4)),
    "ignore errors": lambda: count(12).map(fails_at_3).ignore_errors(),
    "filter": lambda: count(20).filter(lambda n: n % 3 == 1),
    "take while": lambda: count(20).take_while(lambda n: n % 7 < 5),
    "scan": lambda: count(6).scan((np.int64(0), ""), lambda s, n: ((s[0] + n, s[1] + "x"), (s[1], s[0]))),
    "flat map": lambda: count(9).flat_map(runs),
    "flat map with errors": lambda: count(9).map(fails_at_3).flat_map(lambda n: runs(n).map(fails_at_3)),
    "nested reduce": lambda: count(6).map(lambda n: count(n).reduce(n, tf.add)),
    "window": lambda: count(11).window(3, 2, 2).flat_map(lambda w: w.batch(9)),
    "window and drop": lambda: (
        slices().window(2, 3, drop_remainder=True).flat_map(lambda w: w["rows"].batch(9))
    ),
    "window count": lambda: count(11).window(3, 2, 2, True).map(lambda w: w.cardinality()),
    "window with errors": lambda: count(11).map(fails_at_3).window(2, 1).map(lambda w: w.cardinality()),
    "groups": lambda: count(20).group_by_window(
        lambda n: -n % 3, lambda _, w: w.batch(9), None, lambda k: k + 2
    ),
    "buckets": lambda: vectors().bucket_by_sequence_length(tf.size, [2], [2, 3]),
    "sample": lambda: Dataset.sample_from_datasets([count(5), count(20, 29)], [0.3, 0.7], seed=3),
    "choose": lambda: Dataset.choose_from_datasets([count(2), count(20, 29)], count(2).repeat()),
    "choose for ever": lambda: Dataset.choose_from_datasets([count(2).repeat()] * 2, count(2).repeat()).take(
        5
    ),
    "choose badly": lambda: Dataset.choose_from_datasets(
        [count(2), count(20, 29)], count(3).repeat(3), False
    ),
    "rebatch": lambda: slices().batch(4).rebatch(3),
    "rebatch and drop": lambda: slices().batch(2).rebatch([3, 2], drop_remainder=True),
    "rebatch with empties": lambda: slices().batch(2).rebatch([2, 0, 1]),
    "split batches": lambda: distribute._LegacyRebatchDataset(slices().batch(5), 4),
    "prefetch": lambda: count(30).map(fails_at_3).prefetch(3).prefetch(AUTOTUNE).prefetch(0),
    "right cardinality": lambda: runs(3).apply(tf.data.experimental.assert_cardinality(3)),
    "hints": lambda: functools.reduce(
        lambda source, step: op(step[0], source, *step[1:]),
        [
            (raw.ModelDataset,),
            (raw.FinalizeDataset,),
            (raw.NonSerializableDataset,),
            (raw.PrivateThreadPoolDataset, 2),
            (raw.MaxIntraOpParallelismDataset, 1),
        ],
        count(4),
    ),
    "old parallel interleave": lambda: op(
        raw.ParallelInterleaveDatasetV2, count(9), [], 3, 2, 2, runs_function()
    ),
    "parallel interleave 3": lambda: op(
        raw.ParallelInterleaveDatasetV3, count(9), [], 3, 2, 2, runs_function()
    ),
    "unique": lambda: count(12).map(lambda n: n * n % 7).unique(),
    "unique words": lambda: slices().map(lambda e: e["words"]).repeat(2).unique(),
    "unique vectors": lambda: vectors().unique(),
    "reducers": lambda: count(20).apply(extra.group_by_reducer(lambda n: -n % 3, MEAN)),
    "dense to sparse": lambda: vectors().sparse_batch(4, [None]).map(tf.sparse.to_dense),
    "dense to sparse matrices": lambda: (
        vectors().map(lambda v: v[:, None] + v).sparse_batch(2, [2, 5]).map(lambda s: (s.indices, s.values))
    ),
    "sparse slices": lambda: v1.data.Dataset.from_sparse_tensor_slices(
        tf.sparse.from_dense(ROWS * (ROWS % 17 == 3))
    ),
    "parsed examples": lambda: (
        Dataset.from_tensor_slices(EXAMPLES)
        .batch(3)
        .apply(extra.parse_example_dataset(FEATURES, 2))
        .map(lambda e: (e["n"], e["padded"], tf.sparse.to_dense(e["words"]), e["ragged"].to_tensor()))
    ),
    "sliding window": lambda: op(raw.SlidingWindowDataset, count(11), 3, 2, 2, spec=VECTOR),
    "sampling": lambda: op(raw.SamplingDataset, count(40), 0.4, 5, 6),
    "sleep": lambda: op(raw.SleepDataset, count(3), 2000),
    "oldest parallel interleave": lambda: op(
        raw.ParallelInterleaveDataset, count(9), [], 3, 2, False, 2, 1, runs_function()
    ),
    "1.14's names": lambda: op(
        raw.ExperimentalUniqueDataset,
        op(raw.ExperimentalIgnoreErrorsDataset, count(12).map(fails_at_3).map(lambda n: n % 6)),
    ),
    "global shuffle": lambda: op(
        raw.GlobalShuffleDataset,
        count(5).concatenate(count(9, 40).shard(2, 1)).map(tf.square).skip(2),
        *(3, 4, raw.DummySeedGenerator()),
    ).repeat(2),
    "shuffled windows": lambda: count(12).window(3).shuffle(3, seed=1).flat_map(lambda w: w.batch(2)),
    "datasets of datasets": lambda: (
        count(7).map(lambda n: runs(n).map(tf.negative)).interleave(lambda d: d, 3)
    ),
    "compressed": lambda: slices().map(
        lambda e: compression_ops.uncompress(compression_ops.compress(e), slices().element_spec)
    ),
}
PIPELINES |= {
    f"interleave {cycle} {block} {calls}": lambda a=(cycle, block, calls): count(14).interleave(runs, *a)
    for cycle, block in [(1, 1), (2, 1), (3, 2), (5, 9), (40, 1), (None, 1)]
    for calls in (None, 1, AUTOTUNE)
}


def drain(session, fetches):
    """What each step gives until the end, with the class of an error in its place."""
    outcomes = []
    for _ in range(MOST_STEPS):
        try:
            outcomes.append(session.run(fetches))
        except tf.errors.OutOfRangeError as error:
            assert "End of sequence" in error.message
            return outcomes
        except tf.errors.OpError as error:
            outcomes.append(type(error))
    raise AssertionError(f"there is no end after {outcomes}")


def read(cluster, job, pipeline, in_function=False):
    """The cardinality and the elements. Inside a function, Python emits the newer ops."""
    with tf.Graph().as_default() as graph, tf.device(device(job)):
        dataset = tf.function(pipeline, autograph=False)() if in_function else pipeline()
        iterator = v1.data.make_initializable_iterator(dataset)
        fetches, cardinality = iterator.get_next(), dataset.cardinality()
        TRIED_OPS.update(node.op for f in graph.as_graph_def().library.function for node in f.node_def)
        with cluster.session() as session:
            session.run(iterator.initializer)
            return session.run(cardinality), drain(session, fetches)


def assert_reads_alike(cluster, pipeline, in_function=False):
    expected = read(cluster, "chief", pipeline, in_function)
    np.testing.assert_equal(read(cluster, "worker", pipeline, in_function), expected)
    return expected[1]


@pytest.mark.parametrize("name", PIPELINES)
def test_a_pipeline_yields_what_stock_does(cluster, name):
    assert_reads_alike(cluster, PIPELINES[name])


@pytest.mark.parametrize("name", [name for name in PIPELINES if re.match("shuffle|cache|random", name)])
def test_the_newer_ops_yield_the_same(cluster, name):
    assert_reads_alike(cluster, PIPELINES[name], in_function=True)


# Their functions draw numbers, and no checkpoint holds where those streams stand.
WITH_EXTERNAL_STATE = {"random map", "random map used twice", "random inner map", "cache used twice"}


def assert_resumes(cluster, pipeline, cuts, carrier="worker"):
    """From each cut, a restored iterator goes on as the saved one did. The state passes through `carrier`."""
    with tf.Graph().as_default(), tf.device(device("worker")), cluster.through("worker").session() as session:
        iterator = v1.data.make_initializable_iterator(pipeline())
        fetches, handle = iterator.get_next(), iterator._iterator_resource
        prefix = tempfile.mkdtemp(dir=cluster.folder) + "/state"
        state = raw.SerializeIterator(resource_handle=handle)
        with tf.device(device(carrier)):
            save = raw.SaveV2(prefix=prefix, tensor_names=["s"], shape_and_slices=[""], tensors=[state])
            (stored,) = raw.RestoreV2(
                prefix=prefix, tensor_names=["s"], shape_and_slices=[""], dtypes=[tf.variant]
            )
        restore = raw.DeserializeIterator(resource_handle=handle, serialized=stored)
        TRIED_OPS.update(["SerializeIterator", "DeserializeIterator"])
        for cut in cuts:
            session.run(iterator.initializer)
            for _ in range(cut):
                with contextlib.suppress(tf.errors.OpError):
                    session.run(fetches)
            session.run(save)
            rest = drain(session, fetches)
            session.run(iterator.initializer)
            # Saved again before it has been pulled.
            for step in (restore, save, restore):
                session.run(step)
            np.testing.assert_equal(drain(session, fetches), rest, f"after {cut}")


@pytest.mark.parametrize("name", [name for name in PIPELINES if name not in WITH_EXTERNAL_STATE])
def test_a_restored_iterator_goes_on_where_it_was_saved(cluster, name):
    assert_resumes(cluster, PIPELINES[name], (0, 3, 13))


def test_a_stock_task_can_store_an_iterator(cluster):
    assert_resumes(cluster, lambda: slices().shuffle(4).repeat(3).prefetch(2), [5], carrier="chief")


@pytest.mark.parametrize("compression", ["", "GZIP"])
def test_a_restored_iterator_finds_its_place_in_a_file(cluster, compression):
    paths = write_records(cluster.folder, compression)
    assert_resumes(cluster, lambda: tf.data.TFRecordDataset(paths, compression, None, 2), (2, 7))


def test_a_checkpoint_of_another_pipeline_is_refused(cluster):
    with tf.Graph().as_default(), tf.device(device("worker")), cluster.session() as session:
        iterators = [v1.data.make_initializable_iterator(d) for d in (count(9).skip(1), count(9).map(noisy))]
        session.run([iterator.initializer for iterator in iterators])
        plain, drawing = (iterator._iterator_resource for iterator in iterators)
        with pytest.raises(tf.errors.FailedPreconditionError, match="of another pipeline"):
            state = raw.SerializeIterator(resource_handle=plain)
            session.run(raw.DeserializeIterator(resource_handle=drawing, serialized=state))
        with pytest.raises(tf.errors.FailedPreconditionError, match="RandomUniformInt is stateful"):
            session.run(raw.SerializeIterator(resource_handle=drawing, external_state_policy=2).op)


def test_a_dataset_that_is_sent_as_a_graph_has_a_copy_of_its_variable(cluster):
    with tf.Graph().as_default(), tf.device(device("worker")), cluster.session() as session:
        counter = v1.Variable(5, use_resource=True)
        graph = count(3).map(lambda _: counter.assign_add(1))._as_serialized_graph()
        copy = tf.data.experimental.from_variant(
            raw.DatasetFromGraph(graph_def=graph), tf.TensorSpec([], "int32")
        )
        total = copy.reduce(0, tf.add)
        session.run(counter.initializer)
        assert [session.run(fetch) for fetch in (total, total, counter)] == [21, 21, 5]


def test_a_parallel_filter_keeps_its_order(cluster):
    def pipeline():
        return op(raw.ParallelFilterDataset, count(30), [], 3, traced(lambda n: tf.equal(n % 3, 1)))

    # Stock runs this op only where its own optimiser has put it.
    assert read(cluster, "worker", pipeline)[1] == list(range(1, 30, 3))
    assert_resumes(cluster, pipeline, [2])


def write_records(folder, compression):
    paths = [str(folder / f"{compression}{part}.tfrecord") for part in range(3)]
    for part, path in enumerate(paths):
        with tf.io.TFRecordWriter(path, compression) as writer:
            for index in range(4 * part):
                writer.write(b"%d" % part * index)
    return paths


@pytest.mark.parametrize("compression", ["", "ZLIB", "GZIP"])
@pytest.mark.parametrize("readers", [None, 2, AUTOTUNE])
def test_records_are_read(cluster, compression, readers):
    paths = write_records(cluster.folder, compression)
    records = assert_reads_alike(cluster, lambda: tf.data.TFRecordDataset(paths, compression, None, readers))
    assert len(records) == 12


def test_files_are_listed_and_read_as_lines_and_fixed_records(cluster):
    for name, text in {"a.txt": b"one\r\n\ntwo\n", "b.txt": b"", "c.txt": b"three\nfour!"}.items():
        (cluster.folder / name).write_bytes(text)
    pattern = str(cluster.folder / "?.txt")
    lines = assert_reads_alike(
        cluster, lambda: Dataset.list_files(pattern, seed=1).flat_map(tf.data.TextLineDataset)
    )
    assert len(lines) == 5
    path = str(cluster.folder / "c.txt")
    assert assert_reads_alike(cluster, lambda: tf.data.FixedLengthRecordDataset(path, 4, 1, 2)) == [
        b"hree",
        b"\nfou",
    ]
    misfit = read(cluster, "worker", lambda: tf.data.FixedLengthRecordDataset(path, 3, 1, 2))
    assert misfit[1] == [tf.errors.InvalidArgumentError]


@pytest.mark.parametrize("damage", ["corrupted", "truncated"])
def test_a_damaged_record_names_its_file_and_offset(cluster, damage):
    path = cluster.folder / "damaged.tfrecord"
    with tf.io.TFRecordWriter(str(path)) as writer:
        writer.write(b"good")
        writer.write(b"bad")
    whole = path.read_bytes()
    path.write_bytes(whole.replace(b"bad", b"mad") if damage == "corrupted" else whole[:-1])
    assert (
        assert_reads_alike(cluster, lambda: tf.data.TFRecordDataset([str(path)] * 2).ignore_errors())
        == [b"good"] * 2
    )
    with tf.Graph().as_default(), tf.device(device("worker")), cluster.session() as session:
        last = tf.data.TFRecordDataset(str(path)).reduce("", lambda _, record: record)
        with pytest.raises(tf.errors.DataLossError, match=f"{damage} record at 20 of '{path}'"):
            session.run(last)


@pytest.mark.parametrize("jobs", [("chief", "worker"), ("worker", "chief"), ("worker", "worker")])
@pytest.mark.parametrize("source", [slices, lambda: count(0), lambda: count(2).map(lambda n: (n,) * 11)])
def test_a_file_cache_is_read_by_the_other(cluster, jobs, source):
    prefix = tempfile.mkdtemp(dir=cluster.folder) + "/cache"
    _, written = read(cluster, jobs[0], lambda: source().cache(prefix))
    _, cached = read(cluster, jobs[1], lambda: source().take(0).cache(prefix))
    np.testing.assert_equal(written, read(cluster, "chief", source)[1])
    np.testing.assert_equal(cached, written)


def test_a_large_file_cache_is_written_in_shards_or_not_at_all(cluster):
    folder = Path(tempfile.mkdtemp(dir=cluster.folder))

    def maxima(size, limit):
        def pipeline():
            large = count(size).map(lambda n: tf.fill([5 << 20], n))
            return large.cache(str(folder / "cache")).take(limit).map(tf.reduce_max)

        return read(cluster, "worker", pipeline)[1]

    assert maxima(4, 2) == [0, 1]
    wait_until(lambda: not list(folder.iterdir()))
    assert maxima(3, -1) == maxima(0, -1) == [0, 1, 2]
    assert len(list(folder.glob("cache.data-*"))) == 2


def with_policy(dataset, policy):
    options = tf.data.Options()
    options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy[policy]
    return dataset.with_options(options)


def listed(paths):
    return Dataset.from_tensor_slices(paths).shuffle(9, seed=4).interleave(tf.data.TFRecordDataset, 2)


SHARED = {
    "files": lambda paths: tf.data.TFRecordDataset(paths).batch(3),
    "shuffled files": lambda paths: listed(paths * 3).map(tf.strings.length).batch(5).rebatch([2, 3]),
    "zipped files": lambda paths: Dataset.zip(listed(paths), tf.data.TFRecordDataset(paths)),
    "one file": lambda paths: tf.data.TFRecordDataset(paths[2]),
    "files and numbers": lambda paths: listed(paths).enumerate(),
    "files behind a scan": lambda paths: listed(paths).scan(0, lambda s, r: (s, r)),
    "counted files": lambda paths: listed(paths).apply(tf.data.experimental.assert_cardinality(12)),
    "expanded records": lambda paths: (
        tf.data.TFRecordDataset(paths).shuffle(5, seed=2).flat_map(Dataset.from_tensors).batch(5)
    ),
    "datasets of files": lambda paths: (
        Dataset.from_tensor_slices([Dataset.from_tensor_slices(paths).map(tf.data.TFRecordDataset)] * 2)
        .flat_map(lambda files: files)
        .repeat(2)
        .interleave(lambda file: file, 2)
        .batch(5)
    ),
    "numbers": lambda _: count(22).batch(5).rebatch([2, 3]).prefetch(1),
}


def read_or_fail(cluster, job, pipeline):
    """The elements, or the class of the first error."""
    with tf.Graph().as_default(), tf.device(device(job)), cluster.session() as session:
        texts = pipeline().map(lambda *element: tf.strings.format("{}" * len(element), element, summarize=-1))
        try:
            return session.run(texts.reduce("", lambda joined, text: joined + text + ";"))
        except tf.errors.OpError as error:
            return type(error)


@pytest.mark.parametrize("policy", ["AUTO", "FILE", "DATA", "OFF"])
@pytest.mark.parametrize("name", SHARED)
def test_a_worker_takes_the_share_that_a_stock_one_does(cluster, name, policy):
    paths = write_records(cluster.folder, "")
    for index in range(2):

        def share(index=index):
            return distribute._AutoShardDataset(with_policy(SHARED[name](paths), policy), 2, index, 2)

        assert read_or_fail(cluster, "worker", share) == read_or_fail(cluster, "chief", share)


def test_a_shard_hint_is_filled_in(cluster):
    def share():
        hinted = count(9).shard(tf.data.experimental.SHARD_HINT, tf.data.experimental.SHARD_HINT).batch(9)
        return distribute._AutoShardDataset(with_policy(hinted, "HINT"), 3, 1)

    np.testing.assert_equal(assert_reads_alike(cluster, share), [[1, 4, 7]])


@pytest.mark.parametrize("jobs", [("chief", "worker"), ("worker", "chief"), ("worker", "ps")])
def test_a_dataset_travels_as_a_graph(cluster, jobs):
    @tf.function(autograph=False)
    def source():
        offset = tf.constant([5, 6], tf.int64)
        numbers = count(9).cache().flat_map(lambda n: runs(n).map(lambda m: m + offset))
        return Dataset.zip(numbers, numbers.skip(1), slices().shuffle(4, seed=1)).batch(2)

    def travel(sender, receiver):
        def copy():
            with tf.device(device(sender)):
                original = source()
                graph = original._as_serialized_graph(strip_device_assignment=True)
            return distribute._RemoteDataset(graph, device(receiver), original.element_spec)

        return read(cluster, receiver, copy)[1]

    elements = travel(*jobs)
    assert len(elements) == 4
    np.testing.assert_equal(elements, travel("chief", "chief"))


scenario = Scenarios()


def first(dataset):
    return dataset.take(1).get_single_element()


@scenario()
def folds():
    total = v1.Variable(0, dtype=tf.int64, use_resource=True)
    return [
        total.initializer,
        slices().reduce((0.0, ""), lambda s, e: (s[0] + tf.reduce_sum(e["rows"]), s[1] + e["words"])),
        count(0).reduce(7, lambda s, _: s + 1),
        count(5).reduce(np.int64(0), lambda _, n: total.assign_add(n)),
        count(500).prefetch(2).batch(500).get_single_element(),
        Refused(count(0).get_single_element(), "Dataset was empty"),
        Refused(count(2).get_single_element(), "more than one element"),
        Refused(count(5).map(fails_at_3).reduce(np.int64(0), tf.add), "9 is not in"),
    ]


@scenario()
def elements_by_index():
    mixed = Dataset.zip(slices(), count(3).repeat(9)).map(lambda e, n: (e["words"], n)).take(6).batch(4)
    return [
        *(random_access.at(mixed, index) for index in range(2)),
        *(random_access.at(count(9).shuffle(3, seed=1), index) for index in range(9)),
        Refused(random_access.at(mixed, 2), "out of range|Out of range"),
    ]


@scenario()
def table_from_a_dataset():
    pairs = Dataset.zip(count(4).map(tf.as_string), count(5, 9))
    table = extra.table_from_dataset(pairs, default_value=-1)
    return [table.initializer, table.lookup(tf.constant(["2", "x"])), table.size()]


@scenario()
def batch_sizes():
    batches = count(9).batch(4)
    datasets = [count(9), batches, batches.prefetch(1).repeat().take(3), batches.map(tf.abs)]
    datasets += [
        Dataset.zip(batches, batches),
        batches.concatenate(count(9).batch(2)),
        vectors().padded_batch(3),
    ]
    datasets += [count(9).batch(4, num_parallel_calls=2), batches.shuffle(2).cache().filter(lambda _: True)]
    return [raw.ComputeBatchSize(input_dataset=dataset._variant_tensor) for dataset in datasets]


@scenario()
def bad_arguments():
    zero, wrong = hidden(0, tf.int64), tf.data.experimental.assert_cardinality
    return [
        Refused(first(count(0, 5, zero)), "step must be a non-zero integer"),
        Refused(first(count(5).batch(zero)), "must be greater than zero"),
        Refused(first(count(5).shuffle(zero)), "buffer_size must be greater than zero"),
        Refused(first(count(5).shard(2, zero + 2)), "Index must be between 0 and 1"),
        Refused(first(count(5).prefetch(zero - 5)), "buffer_size must be >= 0"),
        Refused(first(count(5).map(tf.abs, num_parallel_calls=zero)), "must be greater than zero"),
        Refused(
            first(count(5).interleave(runs, 2, num_parallel_calls=3)), "less than or equal to .?cycle_length"
        ),
        Refused(first(count(5).take(hidden([1, 2], tf.int64))), "count"),
        Refused(first(tf.data.TextLineDataset("a", "LZ4")), "Unsupported compression_type"),
        Refused(first(tf.data.TextLineDataset("no such file")), "no such file"),
        Refused(first(count(5).apply(wrong(4)).batch(9)), "expected to contain 4 elements"),
        Refused(first(count(5).apply(wrong(6)).batch(9)), "expected to contain 6 elements"),
    ]


@scenario()
def iterators():
    iterator = v1.data.Iterator.from_structure(tf.int64, [])
    element, optional = iterator.get_next(), iterator.get_next_as_optional()
    fed = v1.data.Iterator.from_string_handle(iterator.string_handle(), tf.int64).get_next()
    mistyped = v1.data.Iterator.from_string_handle(iterator.string_handle(), tf.int32).get_next()
    once = v1.data.make_one_shot_iterator(count(4, 6).map(tf.square)).get_next()
    handle = iterator._iterator_resource
    return [
        Refused(element, "has not been initialized"),
        iterator.make_initializer(count(4)),
        *(element, fed, optional.get_value(), raw.IteratorGetNextSync(iterator=handle, **INT64_SCALARS)),
        *(optional.has_value(), Refused(element, "End of sequence"), Refused(mistyped, "Data type mismatch")),
        iterator.make_initializer(count(8, 9)),
        *(element, once, once, Refused(once, "End of sequence")),
        Refused(raw.MakeIterator(dataset=slices()._variant_tensor, iterator=handle), "Number of components"),
        Refused(raw.IteratorFromStringHandleV2(string_handle="nonsense").op, "Could not parse"),
    ]


@scenario()
def iterators_in_functions():
    @tf.function
    def two():
        iterator = iter(count(9).shuffle(9, seed=1))
        return next(iterator), next(iterator)

    @tf.function
    def loop():
        total = np.int64(0)
        for n in count(9).map(tf.square):
            total += n
        return total

    tf.compat.v1.enable_control_flow_v2()
    return [two(), two(), loop()]


@pytest.mark.parametrize("name", scenario.builders)
def test_a_scenario_ends_as_on_stock(either_master, name):
    scenario.compare(either_master, name)


def test_options_are_merged(cluster):
    with tf.Graph().as_default(), tf.device(device("worker")), cluster.session() as session:
        early, late = tf.data.Options(), tf.data.Options()
        early.deterministic, early.threading.private_threadpool_size, late.deterministic = True, 3, False
        dataset = count(3).with_options(early).batch(2).with_options(late).take(1)
        merged = type(early._to_proto()).FromString(
            session.run(raw.GetOptions(input_dataset=dataset._variant_tensor))
        )
    assert merged.HasField("deterministic") and not merged.deterministic
    assert merged.threading_options.private_threadpool_size == 3


def test_a_multi_device_iterator_deals_in_turn(either_master):
    with tf.Graph().as_default(), tf.device(device("worker")):
        iterator = multi_device_iterator_ops.MultiDeviceIterator(
            count(7), [device("worker")] * 2, source_device=device("worker")
        )
        shards = iterator.get_next()
        with either_master.session() as session:
            for _ in range(2):
                session.run(iterator.initializer)
                assert [drain(session, shard) for shard in reversed(shards)] == [[1, 3, 5], [0, 2, 4, 6]]


def test_a_saved_model_reduces_a_pipeline(tmp_path):
    @tf.function(input_signature=[tf.TensorSpec([None, 4, 3])])
    def total(rows):
        squares = Dataset.from_tensor_slices(rows).map(lambda row: row * row * model.scale, AUTOTUNE)
        return {"sum": squares.batch(2).prefetch(1).reduce(0.0, lambda s, batch: s + tf.reduce_sum(batch))}

    with context.eager_mode():
        model = tf.Module()
        model.scale = tf.Variable(2.0)
        tf.saved_model.save(model, str(tmp_path / "model"), total)
    np.save(tmp_path / "rows.npy", ROWS)
    command = [RUNNEL, "run", "model", "--input", "rows=rows.npy", "--output", "sum=sum.npy"]
    subprocess.run(command, cwd=tmp_path, check=True, timeout=60)
    assert np.load(tmp_path / "sum.npy") == 2 * np.sum(ROWS**2)


def test_an_endless_parallel_interleave_is_infinite(cluster):
    def pipeline():
        endless = count(3).repeat().interleave(Dataset.from_tensors, 2, num_parallel_calls=2)
        return Dataset.from_tensors(endless.cardinality())

    assert assert_reads_alike(cluster, pipeline) == [tf.data.INFINITE_CARDINALITY]


def test_a_pipeline_is_copied_to_its_own_device(cluster):
    here = device("worker")
    copy = tf.data.experimental.copy_to_device(here, here)
    assert read(cluster, "worker", lambda: count(3).apply(copy).repeat(2))[1] == [0, 1, 2] * 2


@pytest.mark.parametrize("is_copied", [False, True])
def test_a_closed_session_drops_its_iterators(cluster, is_copied):
    path = cluster.folder / "held.txt"
    path.write_text("one\ntwo\n")
    descriptors = Path(f"/proc/{cluster.processes['worker', 0].pid}/fd")

    def is_open():
        return any(os.path.realpath(link) == os.path.realpath(path) for link in descriptors.iterdir())

    with tf.Graph().as_default(), tf.device(device("worker")), cluster.through("worker").session() as session:
        dataset, here = tf.data.TextLineDataset(str(path)), device("worker")
        if is_copied:
            dataset = dataset.apply(tf.data.experimental.copy_to_device(here, here))
        lines = v1.data.make_one_shot_iterator(dataset)
        assert session.run(lines.get_next()) == b"one"
        assert is_open()
    wait_until(lambda: not is_open())


class Gates:
    """A function that lets element n through once gate n is opened."""

    def __init__(self, size):
        self.entered = v1.FIFOQueue(99, tf.int64, [()])
        self.gates = [v1.FIFOQueue(1, tf.int64, [()]) for _ in range(size)]
        self.openers = [gate.enqueue(n) for n, gate in enumerate(self.gates)]
        self.waiting = self.entered.size()

    def wait(self, n):
        with tf.control_dependencies([self.entered.enqueue(n)]):
            return tf.switch_case(tf.cast(n, tf.int32), [gate.dequeue for gate in self.gates])


PARALLEL = {
    "map": lambda wait, **how: count(3).map(wait, **how),
    "interleave": lambda wait, **how: count(3).interleave(
        lambda n: Dataset.from_tensors(n).map(wait), 3, **how
    ),
}


@pytest.mark.parametrize("kind", PARALLEL)
@pytest.mark.parametrize("deterministic", [True, False])
def test_parallel_calls_overlap_and_may_overtake(cluster, kind, deterministic):
    with tf.Graph().as_default(), tf.device(device("worker")), cluster.session() as session:
        gates = Gates(3)
        dataset = PARALLEL[kind](gates.wait, num_parallel_calls=3, deterministic=deterministic)
        iterator = v1.data.make_initializable_iterator(dataset)
        element = iterator.get_next()
        session.run(iterator.initializer)
        with ThreadPoolExecutor() as pool:
            head = pool.submit(session.run, element)
            wait_until(lambda: session.run(gates.waiting) == 3)
            session.run(gates.openers[2])
            if not deterministic:
                assert head.result() == 2
            session.run(gates.openers[:2])
            order = [head.result(), *drain(session, element)]
        assert (order if deterministic else sorted(order)) == [0, 1, 2]


WAITS = {
    "in its own call": lambda wait: count(2).map(wait),
    "in a batch": lambda wait: count(2).map(wait).batch(2).unbatch(),
    "behind a prefetch": lambda wait: count(2).map(wait).prefetch(1),
}


@pytest.mark.parametrize("kind", WAITS)
def test_a_step_that_times_out_loses_no_element(cluster, kind):
    with tf.Graph().as_default(), tf.device(device("worker")), cluster.through("worker").session() as session:
        gates = Gates(2)
        iterator = v1.data.make_initializable_iterator(WAITS[kind](gates.wait))
        element = iterator.get_next()
        session.run(iterator.initializer)
        with pytest.raises(tf.errors.DeadlineExceededError):
            session.run(element, options=v1.RunOptions(timeout_in_ms=100))
        session.run(gates.openers)
        assert drain(session, element) == [0, 1]
