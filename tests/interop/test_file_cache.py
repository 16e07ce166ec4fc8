"""A file cache is filled by one pass at a time, whether Runnel or stock TensorFlow makes it."""

import tempfile
from pathlib import Path

import pytest
import tensorflow.compat.v1 as tf

from cluster import device


@pytest.mark.parametrize("jobs", [("chief", "worker"), ("worker", "chief"), ("worker", "worker")])
def test_a_second_writer_is_refused_until_the_first_has_finished(cluster, jobs):
    folder = Path(tempfile.mkdtemp(dir=cluster.folder))
    with tf.Graph().as_default():
        steps = []
        for index, job in enumerate(jobs):
            with tf.device(device(job)):
                shard = tf.data.Dataset.range(6).shard(2, index).cache(str(folder / "cache")).repeat(2)
                steps.append(tf.data.make_one_shot_iterator(shard).get_next())
        with cluster.session() as session:
            assert session.run(steps[0]) == 0
            with pytest.raises(tf.errors.AlreadyExistsError, match="cache_0.lockfile"):
                session.run(steps[1])
            assert [session.run(steps[0]) for _ in range(5)] == [2, 4, 0, 2, 4]
            assert not list(folder.glob("*.lockfile"))


@pytest.mark.parametrize("prefetches", [False, True])
def test_an_unfinished_pass_gives_the_lock_up(cluster, prefetches):
    folder = Path(tempfile.mkdtemp(dir=cluster.folder))
    with tf.Graph().as_default(), tf.device(device("worker")):
        # Each element takes long enough that a dropped pass is still making one.
        slow = tf.data.Dataset.range(1000).map(lambda n: tf.reduce_min(tf.sort(tf.range(n, 100_000))))
        cached = slow.cache(str(folder / "cache"))
        iterator = tf.data.make_initializable_iterator(
            (cached.prefetch(2) if prefetches else cached).take(2).repeat()
        )
        step = iterator.get_next()
        with cluster.session() as session:
            for _ in range(5):
                session.run(iterator.initializer)
                assert [session.run(step) for _ in range(5)] == [0, 1, 0, 1, 0]
