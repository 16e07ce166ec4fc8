"""Input pipelines yield on a Runnel task what they yield on a stock one, errors included."""

import os
import re
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.data.experimental.ops import distribute, random_access
from tensorflow.python.data.ops import multi_device_iterator_ops
from tensorflow.python.eager import context

from cluster import RUNNEL, device, wait_until
from data_pipelines import (
    AUTOTUNE,
    INT64_SCALARS,
    PIPELINES,
    ROWS,
    Dataset,
    count,
    extra,
    fails_at_3,
    noisy,
    op,
    raw,
    runs,
    slices,
    traced,
    v1,
    vectors,
)
from data_reading import assert_reads_alike, assert_resumes, drain, read
from scenarios import Refused, Scenarios, hidden


@pytest.mark.parametrize("name", PIPELINES)
def test_a_pipeline_yields_what_stock_does(cluster, name):
    assert_reads_alike(cluster, PIPELINES[name])


@pytest.mark.parametrize("name", [name for name in PIPELINES if re.match("shuffle|cache|random", name)])
def test_the_newer_ops_yield_the_same(cluster, name):
    assert_reads_alike(cluster, PIPELINES[name], in_function=True)


# Their functions draw numbers, and no checkpoint holds where those streams stand.
WITH_EXTERNAL_STATE = {"random map", "random map used twice", "random inner map", "cache used twice"}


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
