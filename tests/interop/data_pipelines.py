"""Input pipelines that use every dataset op, by name, and their parts."""

import functools

import numpy as np
import tensorflow as tf
from tensorflow.python.data.experimental.ops import compression_ops, distribute

from scenarios import hidden

v1, raw, Dataset, AUTOTUNE = tf.compat.v1, tf.raw_ops, tf.data.Dataset, tf.data.AUTOTUNE
count = Dataset.range
ROWS = np.arange(84, dtype=np.float32).reshape(7, 4, 3)
WORDS = [b"a", b"", b"ccc", b"dd", b"e", b"ff", b"g"]
INT64_SCALARS = {"output_types": [tf.int64], "output_shapes": [[]]}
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
