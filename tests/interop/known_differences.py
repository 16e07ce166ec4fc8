"""Where a drawn call may end otherwise on Runnel than on stock, and why.

A fault's kind says what Runnel does: it `refuses` what stock takes, `accepts` what stock refuses, gives
another error `code`, `differs` in a value, or is `vague` about a shape that stock infers.
"""

import re

import numpy as np
import tensorflow as tf

EXHAUSTED, ABORTED, UNIMPLEMENTED, INTERNAL = 8, 10, 12, 13


def arrays(call):
    return tf.nest.flatten(list(call.inputs.values()))


def always(_):
    return True


def has_empty_tensor(call):
    outputs = call.answer if isinstance(call.answer, list) else []
    return any(np.size(x) == 0 for x in [*arrays(call), *outputs])


def has_special_value(call):
    return any(x.dtype.kind in "fVc" and not np.isfinite(x.astype(complex)).all() for x in arrays(call))


def is_not_positive_definite(call):
    return has_special_value(call) or (np.linalg.eigvalsh(arrays(call)[0]) <= 0).any()


def stock_fails_with(*codes):
    return lambda call: isinstance(call.answer, tuple) and call.answer[0] in codes


# The ops and the kinds, as patterns; when it applies; and the reason.
KNOWN = [
    (
        ".*",
        "refuses|accepts",
        has_empty_tensor,
        "Each side skips other checks when there is nothing to compute.",
    ),
    (
        ".*",
        "code|accepts",
        stock_fails_with(ABORTED, INTERNAL, UNIMPLEMENTED),
        "That is a limit of stock's kernel.",
    ),
    (".*", "accepts", stock_fails_with(EXHAUSTED), "Stock has less memory here."),
    (
        ".*(Pool|Conv).*",
        "code",
        always,
        "With several faults in a window's attributes, each side meets another first.",
    ),
    ("(Avg|Max)Pool", "refuses", always, "oneDNN's kernel ignores a stride along the batch."),
    (
        "AvgPool(3D)?Grad|.*Backprop.*|Resize.*Grad",
        "refuses",
        always,
        "Stock does not check the gradient's shape.",
    ),
    (
        "(Inv|Reciprocal|Rsqrt|Sigmoid|Sqrt|Tanh)Grad|Bincount",
        "refuses",
        always,
        "Stock compares only the sizes.",
    ),
    ("MaxPool(3D)?Grad(Grad)?", "differs", always, "A drawn orig_output is not the pooling of orig_input."),
    ("RFFT.*|StringNGrams", "differs", has_empty_tensor, "Stock leaves its output unwritten."),
    (
        "(Upper|Lower)Bound|CumulativeLogsumexp|AudioSpectrogram",
        "differs",
        has_special_value,
        "Neither is defined.",
    ),
    ("Bessel[JY]1", "differs", has_special_value, "At zero stock gives NaN, and Runnel the limit."),
    ("Svd|Eig|SelfAdjointEigV2", "differs", always, "Signs are free; test_matrix_ops.py checks the vectors."),
    ("Svd|Eig|SelfAdjointEigV2|MatrixLogarithm", "vague", always, "No rule gives these shapes."),
    ("Cholesky", "differs", is_not_positive_definite, "Stock leaves part of a failed factor unwritten."),
    (
        "CholeskyGrad|Conv",
        "differs",
        has_special_value,
        "Each side multiplies other zeros by the infinities.",
    ),
    ("DataFormatDimMap", "refuses", always, "Stock takes an axis that is out of range."),
    ("ApproxTopK", "vague", always, "The rule leaves the reduced size open."),
    ("FakeQuant.*Gradient|Spence", "differs", has_special_value, "Neither is defined at infinity."),
    ("IsotonicRegression", "refuses", lambda call: arrays(call)[0].ndim == 0, "Stock takes a scalar."),
    ("QuantizeAndDequantizeV3", "accepts", lambda call: arrays(call)[0].ndim == 0, "Stock refuses a scalar."),
    ("SparseReorder", "refuses", lambda call: arrays(call)[2].min() < 0, "Stock takes a negative size."),
    (
        "CTCBeamSearchDecoder|DepthwiseConv2dNative|LRNGrad|MatMul|MatrixInverse|NonMaxSuppressionWithOverlaps|RFFT",
        "differs|refuses",
        lambda call: has_special_value(call) and (call.op != "MatMul" or call.attrs["T"] == tf.bfloat16),
        "Which zeros meet an infinity depends on each side's method.",
    ),
    (
        "DepthwiseConv2dNative",
        "accepts",
        lambda call: len(set(call.attrs["strides"][1:3])) > 1,
        "Stock lacks that.",
    ),
    ("ConjugateTranspose", "differs", lambda call: arrays(call)[1].min() < 0, "Stock reads past its input."),
    (
        "BroadcastGradientArgs",
        "refuses",
        lambda call: min(x.min() for x in arrays(call)) < 0,
        "Stock takes a negative size.",
    ),
    ("ImageSummary", "differs", always, "A pixel may round either way; test_file_ops.py checks the images."),
    ("Mfcc", "refuses", always, "Stock takes a band above half the sample rate."),
    ("Stateless(Random|Truncated).*", "refuses", always, "Stock reads past a counter that is too short."),
    (
        "Where|ToBool|StatelessRandomUniformFullInt",
        "accepts",
        always,
        "Stock has no code for some of its own dtypes and ranks.",
    ),
    ("Stateless.*", "code", always, "ThreeFry is a real algorithm that neither side has."),
    ("Round", "differs", lambda call: arrays(call)[0].dtype.kind in "iu", "Stock turns integers into 0."),
    ("TopK(V2)?", "differs", lambda call: not call.attrs["sorted"], "The order is then open."),
    (
        "ApproxTopK",
        "refuses|code",
        lambda call: not call.attrs["aggregate_to_topk"],
        "Runnel lacks that mode.",
    ),
    ("RGBToHSV|HSVToRGB|AdjustHue", "differs", has_special_value, "Those are no colours."),
    ("Ragged(Gather|Bincount)", "refuses", always, "Stock checks only the splits and weights that it reads."),
    ("RandomIndexShuffle", "refuses", always, "Stock takes an odd number of rounds."),
    ("TensorSummary", "differs", always, "It holds its node's name."),
    ("TensorSummaryV2", "refuses", always, "Stock drops metadata that does not parse."),
    (
        "(Ragged)?Range|DecodePaddedRaw|Unique.*V2|.*CountSparseOutput|(Not)?Equal|RaggedTensorToSparse|RandomIndexShuffle",
        "vague",
        always,
        "The rule does not look at those values.",
    ),
]


def is_known(call, kind):
    return any(
        re.fullmatch(ops, call.op) and re.fullmatch(kinds, kind) and applies(call)
        for ops, kinds, applies, _ in KNOWN
    )
