"""CSV files, saved datasets and the tf.data service, read and written by stock and Runnel tasks alike."""

import gzip
import os
import random
import sqlite3
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.data.experimental.ops import distributed_save_op

from cluster import Cluster, device, wait_until
from data_pipelines import count, slices
from data_reading import assert_reads_alike, assert_resumes, read

v1, raw, Dataset, extra = tf.compat.v1, tf.raw_ops, tf.data.Dataset, tf.data.experimental
PAIRS = [("chief", "worker"), ("worker", "chief")]


@pytest.fixture
def folder(cluster):
    return Path(tempfile.mkdtemp(dir=cluster.folder))


def run(cluster, job, build):
    with tf.Graph().as_default(), tf.device(device(job)):
        fetches = build()
        with cluster.session() as session:
            return session.run(fetches)


@pytest.mark.parametrize(
    "options",
    [{}, {"use_quote_delim": False}, {"select_cols": [0, 2]}, {"exclude_cols": [1], "na_value": "a"}],
)
def test_drawn_csv_files_give_stocks_rows_and_errors(cluster, folder, options):
    dice = random.Random(0)
    fields = ["", "1", "a", " 2 ", '"3"', '"a,b"', '"a""b"', '"a\r\nb"', '""', 'a"b', '"a"b"', "x" * 5000]
    paths = [folder / f"{index}.csv" for index in range(4)]
    for path in paths:
        rows = [",".join(dice.choices(fields, k=dice.choice([3, 3, 3, 3, 2, 4]))) for _ in range(14)]
        path.write_bytes("".join(row + dice.choice(["\n", "\r\n", "\r"]) for row in rows)[:-1].encode())
    defaults = ["?", "-"] if "select_cols" in options or "exclude_cols" in options else ["?", "-", "!"]
    rows = assert_reads_alike(cluster, lambda: extra.CsvDataset(list(map(str, paths)), defaults, **options))
    assert 5 < sum(isinstance(row, tuple) for row in rows) < len(rows)


def test_a_malformed_row_names_its_file_and_line(cluster, folder):
    path = folder / "prices.csv.gz"
    path.write_bytes(gzip.compress(b'\xef\xbb\xbf"id",note\r\n1,"two\r\nlines"\r\nx,bad\r\n4,good\r\n'))

    def rows():
        return extra.CsvDataset(str(path), [0, ""], "GZIP", header=True)

    with pytest.raises(tf.errors.InvalidArgumentError, match=f"line 4 of '{path}': Field 0 .* valid int32"):
        run(cluster, "worker", lambda: rows().batch(9).get_single_element())
    assert read(cluster, "worker", lambda: rows().ignore_errors())[1] == [(1, b"two\r\nlines"), (4, b"good")]
    assert_resumes(cluster, rows, [1])


@pytest.fixture
def database(folder):
    path = str(folder / "shop.db")
    with sqlite3.connect(path) as connection:
        connection.execute("CREATE TABLE goods (name, count, price)")
        rows = [("a\0b", 2**40 + 1, 0.1), (None, None, None), ("", -300, "2.5x"), (7, "12", 1e300)]
        connection.executemany("INSERT INTO goods VALUES (?, ?, ?)", rows)
    return path


@pytest.mark.parametrize(
    ("query", "types"),
    [
        ("SELECT * FROM goods", (tf.string, tf.int64, tf.float64)),
        ("SELECT count, count, price, price FROM goods", (tf.uint8, tf.bool, tf.float64, tf.string)),
        ("SELECT name FROM goods WHERE 0", (tf.string,)),
    ],
)
def test_a_query_gives_stocks_rows(cluster, database, query, types):
    def rows():
        return extra.SqlDataset("sqlite", database, query, types).repeat(2)

    assert_reads_alike(cluster, rows)
    assert_resumes(cluster, rows, [0] if "WHERE" in query else [1, 4, 6])


@pytest.mark.parametrize(
    ("query", "error"),
    [
        ("SELECT name, count FROM goods", tf.errors.InvalidArgumentError),
        ("SELECT name FROM nothing", tf.errors.UnknownError),
        ("DELETE FROM goods RETURNING name", tf.errors.PermissionDeniedError),
        ("ATTACH 'other.db' AS other", tf.errors.PermissionDeniedError),
        ("PRAGMA soft_heap_limit = 1", tf.errors.PermissionDeniedError),
    ],
)
def test_a_query_may_only_read_its_file(cluster, database, query, error):
    before = Path(database).read_bytes()
    assert read(cluster, "worker", lambda: extra.SqlDataset("sqlite", database, query, (tf.string,)))[1] == [
        error
    ]
    assert Path(database).read_bytes() == before


def test_a_database_must_be_in_an_allowed_folder(cluster, database, tmp_path):
    outside = str(tmp_path / "outside.db")
    Path(outside).write_bytes(Path(database).read_bytes())
    rows = read(cluster, "worker", lambda: extra.SqlDataset("sqlite", outside, "SELECT 1", (tf.int32,)))
    assert rows[1] == [tf.errors.PermissionDeniedError]


def test_an_endless_query_ends_with_its_step(cluster, database):
    query = "WITH RECURSIVE up(n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM up) SELECT max(n) FROM up"
    with tf.Graph().as_default(), tf.device(device("worker")), cluster.session() as session:
        row = extra.SqlDataset("sqlite", database, query, (tf.int64,)).get_single_element()
        with pytest.raises(tf.errors.DeadlineExceededError):
            session.run(row, options=v1.RunOptions(timeout_in_ms=200))


def test_statistics_go_to_a_summary_writer(cluster, folder):
    with tf.Graph().as_default(), tf.device(device("worker")), cluster.session() as session:
        writer, statistics = raw.SummaryWriter(shared_name="log"), raw.StatsAggregatorHandleV2()
        session.run(
            raw.CreateSummaryFileWriter(
                writer=writer, logdir=str(folder), max_queue=0, flush_millis=0, filename_suffix=""
            )
        )
        session.run(raw.StatsAggregatorSetSummaryWriter(stats_aggregator=statistics, summary=writer))
        source = count(3)
        measured = raw.BytesProducedStatsDataset(
            input_dataset=source._variant_tensor, tag="bytes", **source._flat_structure
        )
        recorded = raw.SetStatsAggregatorDataset(
            input_dataset=measured,
            stats_aggregator=statistics,
            tag="",
            counter_prefix="",
            **source._flat_structure,
        )
        session.run(extra.from_variant(recorded, source.element_spec).batch(3).get_single_element())
    events = list(v1.train.summary_iterator(str(next(folder.iterdir()))))[1:]
    assert [(event.summary.value[0].tag, event.summary.value[0].histo.sum) for event in events] == [
        ("bytes", 8),
        ("bytes", 16),
        ("bytes", 24),
    ]


@pytest.mark.parametrize("jobs", PAIRS)
@pytest.mark.parametrize("compression", ["", "GZIP", "SNAPPY"])
def test_a_saved_dataset_is_loaded_by_the_other(cluster, folder, jobs, compression):
    def source():
        return slices().repeat(3).enumerate().map(lambda n, e: (n, e, tf.fill([9000], n)))

    def save():
        dataset = source()
        shard = tf.data.Dataset.map(dataset, lambda n, *_: n % 3)._map_func.function
        arguments = {"shard_func": shard, "shard_func_other_args": [], "compression": compression}
        return raw.SaveDataset(input_dataset=dataset._variant_tensor, path=str(folder), **arguments)

    def load():
        return Dataset.load(
            str(folder), source().element_spec, compression, lambda d: d.interleave(lambda s: s, 3)
        )

    run(cluster, jobs[0], save)
    np.testing.assert_equal(read(cluster, jobs[1], load), read(cluster, "chief", source))
    assert_resumes(cluster, load, [4])


@pytest.mark.parametrize("compression", ["", "ZLIB", "GZIP"])
def test_records_are_written(cluster, folder, compression):
    path = str(folder / "out.tfrecord")
    run(cluster, "worker", lambda: extra.TFRecordWriter(path, compression).write(count(5).map(tf.as_string)))
    assert (
        read(cluster, "chief", lambda: tf.data.TFRecordDataset(path, compression))[1] == b"0 1 2 3 4".split()
    )


def test_a_snapshot_is_written_once_for_each_pipeline(cluster, folder):
    source, snapshots = folder / "lines.txt", folder / "snapshots"

    def lines(suffix, limit=-1):
        def pipeline():
            return (
                tf.data.TextLineDataset(str(source))
                .map(lambda s: s + suffix)
                .snapshot(str(snapshots))
                .take(limit)
            )

        return read(cluster, "worker", pipeline)[1]

    source.write_text("x\ny\nz\n")
    assert lines("!", 1) == [b"x!"]
    source.write_text("a\nb\nc\n")
    assert lines("!") == [b"a!", b"b!", b"c!"]
    source.write_text("d\n")
    assert lines("!") == [b"a!", b"b!", b"c!"]
    assert lines("?") == [b"d?"]
    assert len(list(snapshots.iterdir())) == 2


def test_a_snapshot_that_is_resumed_holds_each_element_once(cluster, folder):
    def pipeline():
        return count(20).snapshot(str(folder))

    assert_resumes(cluster, lambda: pipeline().take(15), [7])
    assert_resumes(cluster, pipeline, [7, 3])
    assert read(cluster, "worker", pipeline)[1] == list(range(20))


def test_matching_files_are_listed(cluster, folder):
    for name in ("b/2.txt", "a/1.txt", "a/3.csv"):
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).touch()

    def names():
        handle = raw.MatchingFilesDataset(patterns=[f"{folder}/*/*.txt", f"{folder}/a/*.csv"])
        return extra.from_variant(handle, tf.TensorSpec([], tf.string))

    assert len(assert_reads_alike(cluster, names)) == 3


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    """The address of a stock tf.data service with two workers."""
    folder = str(tmp_path_factory.mktemp("service"))
    config = extra.service.DispatcherConfig(work_dir=folder, fault_tolerant_mode=True)
    dispatcher = extra.service.DispatchServer(config)
    address = dispatcher.target.removeprefix("grpc://")
    worker = extra.service.WorkerConfig(address, heartbeat_interval_ms=50)
    workers = [extra.service.WorkerServer(worker) for _ in range(2)]
    yield dispatcher.target
    del workers


@pytest.mark.parametrize("compression", [None, "AUTO"])
@pytest.mark.parametrize(("mode", "copies"), [("parallel_epochs", 2), ("distributed_epoch", 1)])
def test_the_data_service_is_read(cluster, service, mode, copies, compression):
    def pipeline():
        words = count(9).map(lambda n: (n, tf.as_string(n)))
        return words.apply(extra.service.distribute(mode, service, compression=compression)).repeat(2)

    assert sorted(read(cluster, "worker", pipeline)[1]) == sorted(
        [(n, b"%d" % n) for n in range(9)] * copies * 2
    )


def test_coordinated_consumers_read_in_step(cluster, service):
    def pipeline():
        source = Dataset.counter()
        identity = extra.service.register_dataset(service, source)
        shares = [
            extra.service.from_dataset_id(
                "parallel_epochs", service, identity, source.element_spec, "both", index, 2
            )
            for index in range(2)
        ]
        return Dataset.zip(*(share.prefetch(2) for share in shares)).take(8)

    assert read(cluster, "worker", pipeline)[1] == [(n, n + 1) for n in (0, 0, 2, 2, 4, 4, 6, 6)]


def test_the_service_saves_a_dataset_that_runnel_reads(cluster, service, folder):
    path = str(folder / "saved")
    address = service.removeprefix("grpc://")
    run(cluster, "worker", lambda: distributed_save_op.distributed_save(count(30), path, address))
    wait_until(Path(path, "snapshot.metadata").exists)
    assert sorted(read(cluster, "worker", lambda: Dataset.load(path))[1]) == list(range(30))


MORE_CORES = """
#define _GNU_SOURCE
#include <sched.h>
int sched_getaffinity(pid_t process, size_t size, cpu_set_t* set) {
  CPU_ZERO_S(size, set);
  for (int core = 0; core < 8; ++core) CPU_SET_S(core, size, set);
  return 0;
}
"""


def test_a_tuned_interleave_has_stocks_order_on_eight_cores(tmp_path, monkeypatch):
    pipeline = "D.range(9).interleave(lambda n: D.from_tensors(n).repeat(2), num_parallel_calls=-1)"
    library = tmp_path / "cores.so"
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-xc", "-", "-o", library], input=MORE_CORES, text=True, check=True
    )
    monkeypatch.setitem(os.environ, "LD_PRELOAD", str(library))
    script = f"import tensorflow as tf; D = tf.data.Dataset; print(*{pipeline}.as_numpy_iterator())"
    expected = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    with Cluster(tmp_path, worker=1) as eight:
        assert list(map(str, read(eight, "worker", lambda: eval(pipeline, {"D": Dataset}))[1])) == expected
