"""Special integrals, rankings and WAV files are stock TensorFlow's."""

import itertools

import numpy as np
import pytest

from op_cases import FLOATS, Case, bad, check, sample

BOTH = (False, True)


def integrals():
    x = np.concatenate([np.linspace(-8, 8, 161), np.geomspace(1e-9, 80, 60), [44.9, 45.1, 300, np.nan]])
    for op, dtype in itertools.product(["Dawsn", "Expint", "FresnelCos", "FresnelSin", "Spence"], FLOATS[:2]):
        yield Case(op, x.astype(dtype), tolerance=1e-4 if dtype is np.float32 else 0)


def rankings():
    for axis, largest in itertools.product([0, 1, -1], BOTH):
        yield Case("ApproxTopK", sample((4, 5, 60)), k=3, reduction_dimension=axis, is_max_k=largest)
    yield Case("ApproxTopK", sample((2, 3000)), k=10, aggregate_to_topk=False)
    for dtype, output in [(np.float32, np.float32), (np.float64, np.float64), (np.int32, np.float64)]:
        x = sample((3, 20), dtype) - np.arange(20, dtype=dtype)
        yield Case("IsotonicRegression", x, output_dtype=output)


def sounds():
    for shape in [(9, 1), (5, 3), (0, 2)]:
        yield Case("EncodeWav", sample(shape, low=-1.3, high=1.3), 44100)
    yield bad("EncodeWav", sample(4), 8000)
    yield bad("EncodeWav", sample((4, 1)), 0)


@pytest.mark.parametrize("cases", [integrals, rankings, sounds])
def test_answers_are_stocks(cluster, cases):
    check(cluster, cases())
