"""Quantising, and arithmetic on quantised tensors, give stock TensorFlow's answers."""

import itertools

import numpy as np
import pytest
import tensorflow as tf

from op_cases import Case, bad, check, i32, runnel_answers, sample, stock_answers

BOTH = (False, True)
LOWS, HIGHS = np.float32([-3, -0.7, 0]), np.float32([2.5, 3.1, 1])


def codes(shape, dtype=tf.quint8, seed=0):
    storage = np.dtype(dtype.as_numpy_dtype)[0]
    limits = np.iinfo(storage)
    return sample(shape, storage.type, limits.min, limits.max, seed).view(dtype.as_numpy_dtype)


def simulated():
    x, gradient = sample((4, 3, 3)), sample((4, 3, 3), seed=1)
    for bits, narrow in itertools.product([2, 8, 16], BOTH):
        attrs = {"num_bits": bits, "narrow_range": narrow}
        for low, high in [(-3.0, 2.2), (0.5, 3.0), (-3.0, -1.0)]:
            yield Case("FakeQuantWithMinMaxArgs", x, min=low, max=high, **attrs)
            yield Case("FakeQuantWithMinMaxArgsGradient", gradient, x, min=low, max=high, **attrs)
        for kind, ends in [("", (-3.0, 2.2)), ("", (0.0, 0.0)), ("PerChannel", (LOWS, HIGHS))]:
            yield Case(f"FakeQuantWithMinMaxVars{kind}", x, *ends, **attrs)
            yield Case(f"FakeQuantWithMinMaxVars{kind}Gradient", gradient, x, *ends, **attrs)
    for dtype, axis in itertools.product([np.float32, np.float64], [-1, 1]):
        inputs = [a.astype(dtype) for a in ((x, LOWS, HIGHS) if axis == 1 else (x, LOWS[0], HIGHS[0]))]
        yield Case("QuantizeAndDequantizeV4Grad", gradient.astype(dtype), *inputs, axis=axis)
        for signed, given, narrow in itertools.product(BOTH, BOTH, BOTH):
            attrs = {"signed_input": signed, "range_given": given, "narrow_range": narrow, "axis": axis}
            if axis < 0 or not given:  # Stock's V2 refuses a range for each channel.
                yield Case("QuantizeAndDequantizeV2", *inputs, **attrs)
            yield Case("QuantizeAndDequantizeV3", *inputs, 4, **attrs)
    for mode in ["HALF_UP", "HALF_TO_EVEN"]:
        yield Case(
            "QuantizeAndDequantizeV4", [-1.5, 0.5, 2.5], -128.0, 127.0, range_given=True, round_mode=mode
        )
    yield bad("FakeQuantWithMinMaxArgs", x, min=1, max=1)
    yield bad("FakeQuantWithMinMaxVars", x, LOWS, HIGHS)
    yield bad("FakeQuantWithMinMaxVarsPerChannel", x, LOWS[:2], HIGHS[:2])
    yield bad("FakeQuantWithMinMaxVarsGradient", gradient[0], x, -1.0, 1.0)
    yield bad("QuantizeAndDequantizeV2", x, 1.0, -1.0, range_given=True)
    yield bad("QuantizeAndDequantizeV3", x, -1.0, 1.0, 64)


def conversions():
    x = sample((4, 3, 5))
    for dtype, mode in itertools.product(
        [tf.quint8, tf.qint8, tf.quint16, tf.qint16], ["MIN_COMBINED", "MIN_FIRST", "SCALED"]
    ):
        for ends, axis in [((-3.0, 2.2), -1), ((1.0, 3.0), -1), ((LOWS, HIGHS), 1)]:
            for narrow in BOTH if axis < 0 or mode != "MIN_FIRST" else ():
                attrs = {"mode": mode, "axis": axis, "narrow_range": narrow}
                # Left out: where stock's oneDNN kernels round otherwise than its others, or are wrong.
                if (dtype, mode) != (tf.quint8, "MIN_FIRST"):
                    yield Case("QuantizeV2", x, *ends, T=dtype, **attrs)
                if (dtype, mode, narrow) != (tf.quint8, "SCALED", True):
                    yield Case("Dequantize", codes(x.shape, dtype), *ends, **attrs)
    for mode in ["MIN_COMBINED", "MIN_FIRST"]:
        yield Case("Dequantize", codes(x.shape, tf.qint32), -3.0, 2.2, mode=mode)
    yield Case(
        "QuantizeV2",
        [0.5, 1.5, -2.5],
        -32768.0,
        32767.0,
        T=tf.qint16,
        mode="SCALED",
        round_mode="HALF_TO_EVEN",
    )
    yield Case("Dequantize", codes(5), -3.0, 2.2, dtype=tf.bfloat16)
    wide = codes((5, 9), tf.qint32)
    yield Case("Requantize", wide, -9.0, 9.0, -2.0, 7.0, out_type=tf.quint8)
    yield Case("RequantizationRange", wide, -9.0, 5.0)
    yield Case("QuantizeDownAndShrinkRange", wide, -9.0, 9.0, out_type=tf.quint8)
    yield Case("QuantizedReshape", wide, i32(3, -1), -1.0, 2.0)
    yield bad("QuantizedReshape", wide, i32(2, -1), -1.0, 2.0)
    yield bad("QuantizeV2", x, 1.0, -1.0, T=tf.quint8)
    yield bad("Requantize", wide, -9.0, 9.0, 1.0, 7.0, out_type=tf.quint8)


RANGES = (-1.0, 3.0, -2.5, 0.7)


def layers():
    x = codes((2, 5, 6, 3))
    for padding, stride in itertools.product(["SAME", "VALID"], [1, 2]):
        attrs = {"strides": [1, stride, stride, 1], "padding": padding}
        yield Case("QuantizedConv2D", x, codes((3, 2, 3, 4)), *RANGES, **attrs)
        for op in ["QuantizedMaxPool", "QuantizedAvgPool"]:
            yield Case(op, x, -1.0, 3.0, ksize=[1, 3, 2, 1], **attrs)
    for a, b in itertools.product(BOTH, BOTH):
        yield Case(
            "QuantizedMatMul", codes((13, 13)), codes((13, 13), seed=1), *RANGES, transpose_a=a, transpose_b=b
        )
    for shape in [(), 3, x.shape]:
        for op, pair in itertools.product(
            ["QuantizedMul", "QuantizedAdd"], itertools.permutations([x, codes(shape, seed=1)])
        ):
            yield Case(op, *pair, *RANGES)
    yield Case("QuantizedAdd", codes(1), codes(1, seed=1), *RANGES)
    for images, grid in itertools.product(
        [x, sample(x.shape)], [None, "align_corners", "half_pixel_centers"]
    ):
        yield Case("QuantizedResizeBilinear", images, i32(7, 4), -1.0, 3.0, **({grid: True} if grid else {}))
    for op, dtype in itertools.product(["QuantizedRelu", "QuantizedRelu6"], [tf.quint8, tf.qint32]):
        yield Case(op, codes(40, dtype), -4.0, 9.0, out_type=dtype)
    yield bad("QuantizedMatMul", codes((2, 3)), codes((2, 3)), *RANGES)
    yield bad("QuantizedAdd", codes(2), codes(3), *RANGES)
    yield bad("QuantizedBiasAdd", x, codes(2), *RANGES, out_type=tf.qint32)
    yield bad("QuantizedRelu", x, LOWS, HIGHS)


def large():
    """Long enough for whole vectors, their remainders and threads, with channels on each kind of axis."""
    shape = (3, 37, 41, 35)
    x, image, wide = sample(shape), codes(shape), codes(shape, tf.qint32)
    for axis in [-1, 0, 2, 3]:
        ends = (-3.0, 2.2)
        if axis >= 0:
            ends = (sample(shape[axis], low=-4, high=0), sample(shape[axis], low=1, high=4, seed=1))
        for dtype, mode in [(tf.qint16, "SCALED"), (tf.qint8, "MIN_COMBINED")]:
            yield Case("QuantizeV2", x, *ends, T=dtype, mode=mode, axis=axis)
            yield Case("Dequantize", codes(shape, dtype), *ends, mode=mode, axis=axis)
        for given in BOTH:
            yield Case("QuantizeAndDequantizeV3", x, *ends, 6, range_given=given, axis=axis)
    yield Case("FakeQuantWithMinMaxVarsPerChannel", x, *ends)
    yield Case("FakeQuantWithMinMaxVars", x, -3.0, 2.2)
    yield Case("FakeQuantWithMinMaxArgs", x, min=-3.0, max=2.2)
    yield Case("QuantizeDownAndShrinkRange", wide, -9.0, 9.0, out_type=tf.quint8)
    yield Case("QuantizedRelu6", image, -4.0, 9.0)
    for op in ["QuantizedMul", "QuantizedAdd"]:
        yield Case(op, image, codes(shape, seed=1), *RANGES)
    for op, size in itertools.product(["QuantizedMaxPool", "QuantizedAvgPool"], [(2, 2), (2, 3), (37, 40)]):
        yield Case(op, image, -1.0, 3.0, ksize=[1, *size, 1], strides=[1, 2, 2, 1], padding="VALID")


@pytest.mark.parametrize("cases", [simulated, conversions, layers, large])
def test_answers_are_stocks(cluster, cases):
    check(cluster, cases())


def test_answers_that_pass_through_floats_are_within_their_rounding(cluster):
    """The tolerance counts codes, of which each operand may cost one."""
    x = codes((2, 5, 6, 3))
    cases = [
        Case("QuantizedBiasAdd", x, codes(3), *RANGES, out_type=tf.qint32, tolerance=2),
        Case("QuantizedConcat", 1, (x, x[:, :2]), (-1.0, 0.5), (3.0, 4.0), tolerance=1),
        # Float holds 24 of these codes' 32 bits.
        Case("QuantizedResizeBilinear", codes(x.shape, tf.qint32), i32(7, 4), -1.0, 3.0, tolerance=2**9),
        Case("QuantizeV2", sample(2000), -3.0, 2.2, T=tf.quint8, mode="MIN_FIRST", tolerance=1),
    ]
    for (case, expected), actual in zip(stock_answers(cases), runnel_answers(cluster, cases), strict=True):
        np.testing.assert_allclose(
            actual[0].astype(float), expected[0].astype(float), 0, case.tolerance, err_msg=str(case)
        )
        assert actual[1:] == expected[1:], str(case)
