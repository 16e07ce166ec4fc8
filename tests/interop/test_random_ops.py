"""A seed gives the numbers that it gives in stock TensorFlow."""

from itertools import product

import numpy as np
import pytest
import tensorflow.compat.v1 as tf

from cluster import device
from op_cases import FLOATS, Case, bad, check, i32, i64, sample

SHAPES = [i32(), i32(0), i64(3, 5), i32(40_001)]
SEEDS = {"seed": 7, "seed2": -11}
STREAM = np.uint64([2**63 + 5]), np.uint64([2**64 - 2, 3]), 1
LOGITS = np.float32([[0, 1, -np.inf, 2], [5, 5, 5, 0], [-1, 0, 1, 0]])


def stateful():
    for op, dtype, shape in product(
        ["RandomUniform", "RandomStandardNormal", "TruncatedNormal"], FLOATS, SHAPES
    ):
        yield Case(op, shape, dtype=dtype, **SEEDS)
    yield from (
        Case("RandomUniformInt", [301], dtype(-5), dtype(1000), **SEEDS) for dtype in (np.int32, np.int64)
    )
    yield from (Case("RandomShuffle", sample(shape), **SEEDS) for shape in [(), 1, 50, (9, 2)])
    yield Case("Multinomial", LOGITS, 20, **SEEDS)
    yield from (bad("RandomUniform", [-1], dtype="float32"), bad("RandomUniformInt", [1], 3, 3))


def stateless():
    for kind, dtype in product(["RandomUniform", "RandomNormal", "TruncatedNormal"], FLOATS):
        yield Case(f"Stateless{kind}", [301], [1, -2], dtype=dtype)
        yield Case(f"Stateless{kind}V2", [301], *STREAM, dtype=dtype)
    for dtype in (np.int32, np.int64):
        yield Case("StatelessRandomUniformInt", [9], i64(1, 2), dtype(-5), dtype(1000))
        yield Case("StatelessRandomUniformIntV2", [9], *STREAM, dtype(-5), dtype(1000))
        yield Case("StatelessRandomUniformFullIntV2", [9], *STREAM, dtype=dtype)
    yield from (Case(f"StatelessRandomGetKeyCounter{alg}", [3, -4]) for alg in ("", "Alg"))
    yield from (
        Case("StatelessShuffle", sample(20), *STREAM),
        Case("StatelessMultinomial", LOGITS, 20, [1, 2]),
    )
    yield bad("StatelessRandomUniform", [1], [1, 2, 3])


def with_parameters():
    for dtype in (np.float32, np.float64, np.float16):
        alphas, rates = dtype([[0.1, 1], [2.5, 300]]), dtype([0, 0.5, 9.5, 10, 700, 9000])
        yield Case("RandomGamma", [50], alphas, **SEEDS)
        yield Case("StatelessRandomGammaV2", [50, 2, 2], [1, 2], alphas)
        yield Case("StatelessRandomGammaV3", [50, 2, 2], *STREAM, alphas)
        counts, chances = dtype([[0], [7], [1000]]), dtype([0, 0.01, 0.4, 0.9, 1])
        for result in ("float32", "int32", "float64"):
            yield Case("RandomPoissonV2", [50], rates, dtype=result, **SEEDS)
            yield Case("StatelessRandomPoisson", [50, 6], [1, 2], rates, dtype=result)
            yield Case("StatelessRandomBinomial", [30, 3, 5], [1, 2], counts, chances, dtype=result)
    yield from (
        Case("RandomGamma", [0], [1.0]),
        Case("RandomPoissonV2", [2], np.inf, dtype="float32"),
        Case("RandomPoissonV2", [9], i64(3, 40), **SEEDS),
    )
    # Few values, since stock's depend on how it shares out more among its threads.
    bounds = [(-2, 2), (0.9, 1.2), (4, np.inf), (-np.inf, -3), (5, 5.1)]
    for dtype, (low, high) in product((np.float32, np.float64, np.float16), bounds):
        for means in (dtype(1), dtype([1, 0.5])):
            parameters = means, dtype(2), dtype(low), dtype(high)
            yield Case("ParameterizedTruncatedNormal", [2, 5], *parameters, **SEEDS)
            yield Case("StatelessParameterizedTruncatedNormal", [5, 2], [1, 2], *parameters)
    yield bad("ParameterizedTruncatedNormal", [2], 0.0, -1.0, 0.0, 1.0)
    yield bad("ParameterizedTruncatedNormal", [2], [0.0] * 3, 1.0, 0.0, 1.0)
    yield bad("StatelessRandomGammaV2", [3], [1, 2], [1.0, 2.0])
    yield bad("StatelessRandomBinomial", [3], [1, 2], [1.0, 2.0], [0.5] * 3)


def indices_and_classes():
    for dtype, limit, rounds in product((np.int32, np.uint64), (9, 2**16, 2**31 - 1), (4, 14)):
        yield Case("RandomIndexShuffle", np.arange(9, dtype=dtype), [1, -2, 3], dtype(limit), rounds=rounds)
    yield Case("RandomIndexShuffle", np.int64(5), sample((4, 3), np.int64), np.int64(2**62 + 2**40))
    yield from (Case("RandomIndexShuffle", 1, [1, 2, 3], 1), bad("RandomIndexShuffle", 2, [1, 2, 3], 1))
    truths = np.int64([[0, 3], [5, 3]])
    for unique in (False, True):
        shared = {"num_true": 2, "num_sampled": 6, "unique": unique, **SEEDS}
        yield Case("AllCandidateSampler", truths, **shared)
        for kind, size in product(("Uniform", "LogUniform"), (8, 11, 10**6)):
            yield Case(f"{kind}CandidateSampler", truths, range_max=size, **shared)
        for more in ({"range_max": 14}, {"range_max": 9, "num_reserved_ids": 3, "num_shards": 2}):
            counts = np.abs(sample(14)).tolist()
            yield Case(
                "FixedUnigramCandidateSampler", truths, unigrams=counts, distortion=0.7, **shared, **more
            )
        yield bad("UniformCandidateSampler", truths, range_max=5, **shared)
    yield Case("ComputeAccidentalHits", truths, i64(3, 9, 0), num_true=2)
    yield bad("ComputeAccidentalHits", truths, i64(3), num_true=1)


@pytest.mark.parametrize(
    "group", [stateful, stateless, with_parameters, indices_and_classes], ids=lambda group: group.__name__
)
def test_matches_stock(cluster, group):
    check(cluster, group())


def test_streams_move_on_as_in_stock(cluster):
    results = []
    for job in ("worker", "chief"):
        with tf.Graph().as_default(), tf.device(device(job)), cluster.session() as session:
            draws = [
                tf.random.uniform([5], seed=1),
                tf.random.truncated_normal([5], seed=2),
                tf.random.shuffle(tf.range(9), seed=3),
                tf.random.gamma([5], 2.0, seed=6),
                tf.random.poisson(20.0, [5], seed=7),
                tf.raw_ops.ParameterizedTruncatedNormal(
                    shape=[5], means=0.0, stdevs=1.0, minvals=0.0, maxvals=1.0, seed=8
                ),
                tf.random.log_uniform_candidate_sampler([[1]], 1, 5, True, 100, seed=9)[0],
                tf.random.categorical(sample((3, 500)), 5, seed=4)[0],
                tf.random.categorical(sample((3, 500), np.float64), 5, seed=5)[0],
            ]
            results.append([np.concatenate(session.run(draws)) for _ in range(3)])
    np.testing.assert_allclose(*results, atol=1e-5)


def test_a_generator_moves_on_as_in_stock(cluster):
    raw, results = tf.raw_ops, []
    for job in ("worker", "chief"):
        with tf.Graph().as_default(), tf.device(device(job)), cluster.session() as session:
            state = tf.Variable(i64(-300, 5, -7), use_resource=True)
            source = {"resource": state.handle, "algorithm": 1}
            draws = [
                raw.StatefulUniform(shape=[5], **source),
                raw.StatefulStandardNormalV2(shape=[5], dtype=tf.float64, **source),
                raw.StatefulTruncatedNormal(shape=[5], **source),
                raw.StatefulUniformInt(shape=[5], minval=-3, maxval=90, **source),
                raw.StatefulUniformFullInt(shape=[5], dtype=tf.uint32, **source),
                raw.StatefulRandomBinomial(shape=[5, 2], counts=[9.0, 90.0], probs=0.3, **source),
                raw.RngReadAndSkip(resource=state.handle, alg=1, delta=3),
                tf.tuple([tf.constant(0)], control_inputs=[raw.RngSkip(delta=9, **source)]),
            ]
            session.run(state.initializer)
            results.append([(session.run(draw), session.run(state)) for draw in draws])
    for (actual, actual_state), (expected, expected_state) in zip(*results, strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-5)
        np.testing.assert_array_equal(actual_state, expected_state)
