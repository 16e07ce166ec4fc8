"""Where a drawn call may end otherwise on Runnel than on stock, and why.

A fault's kind says what Runnel does: it `refuses` what stock takes, `accepts` what stock refuses, gives
another error `code`, `differs` in a value, or is `vague` about a shape that stock infers. A value may differ
only by rounding, or where stock is wrong or the op's definition gives none.
"""

import re

import numpy as np
import tensorflow as tf

from op_cases import difference

UNKNOWN, EXHAUSTED, ABORTED, UNIMPLEMENTED, INTERNAL = 2, 8, 10, 12, 13


def arrays(call):
    return tf.nest.flatten(list(call.inputs.values()))


def always(_):
    return True


def is_finite(x):
    return np.isfinite(np.asarray(x).astype(complex))


def has_empty_tensor(call):
    outputs = call.answer if isinstance(call.answer, list) else []
    return any(np.size(x) == 0 for x in [*arrays(call), *outputs])


def has_special_value(call):
    return any(x.dtype.kind in "fVc" and not is_finite(x).all() for x in arrays(call))


def stock_fails_with(*codes):
    return lambda call: isinstance(call.answer, tuple) and call.answer[0] in codes


def stock_says(pattern):
    return lambda call: re.search(pattern, call.answer[1])


def runnel_says(pattern):
    return lambda call: isinstance(call.runnels_answer, tuple) and re.search(pattern, call.runnels_answer[1])


def agrees_in(view):
    """Whether the answers agree once view(call, Runnel's output, stock's) has made a pair of each output."""

    def applies(call):
        pairs = [tuple(map(np.asarray, pair)) for pair in zip(call.runnels_answer, call.answer, strict=True)]
        return all(a.shape == b.shape and not difference(call, *view(call, a, b)) for a, b in pairs)

    return applies


def agrees_where(is_compared):
    def view(call, ours, stocks):
        chosen = np.broadcast_to(is_compared(call, ours, stocks), ours.shape)
        return ours[chosen], stocks[chosen]

    return agrees_in(view)


def agrees_in_finite_results(call):
    return has_special_value(call) and agrees_where(lambda _, a, b: is_finite(a) & is_finite(b))(call)


def is_not_positive_definite(call):
    return has_special_value(call) or (np.linalg.eigvalsh(arrays(call)[0]) <= 0).any()


def has_another_orig_output(call):
    x, given = arrays(call)[:2]
    window = {name: call.attrs[name] for name in ("ksize", "strides", "padding", "data_format")}
    if window.pop("data_format").startswith("NC"):
        x, given = np.moveaxis(x, 1, -1), np.moveaxis(given, 1, -1)
        window |= {name: [1, *window[name][2:], 1] for name in ("ksize", "strides")}
    return not np.array_equal(tf.nn.max_pool(x.astype("f"), **window), given.astype("f"))


def summaries(call):
    return [tf.compat.v1.Summary.FromString(answer[0]).value for answer in (call.runnels_answer, call.answer)]


def has_pixels_within_one(call):
    def pixels(value):
        return tf.io.decode_png(value.image.encoded_image_string).numpy().astype(int)

    pairs = zip(*summaries(call), strict=True)
    return all(a.tag == b.tag and np.abs(pixels(a) - pixels(b)).max() <= 1 for a, b in pairs)


def summarises_the_same_tensor(call):
    (ours,), (stocks,) = summaries(call)
    return ours.tensor.SerializeToString() == stocks.tensor.SerializeToString()


def agrees_without_vectors(call):
    has_vectors = call.attrs.get("compute_v", call.attrs.get("compute_uv"))
    return not has_vectors and agrees_where(lambda _, ours, stocks: ours.ndim > 0)(call)


def rebuilds_its_input(call):
    x, (values, *vectors) = arrays(call)[0].astype(complex), (y.astype(complex) for y in call.runnels_answer)
    if call.op == "XlaSelfAdjointEig":
        half = np.tril(x, -1) if call.attrs["lower"] else np.triu(x, 1)
        x = half + half.mT.conj() + x.real * np.eye(x.shape[-1])
    left, right = (y[..., : values.shape[-1]] for y in (vectors[0], vectors[-1]))
    return has_special_value(call) or np.allclose(left * values[..., None, :] @ right.mT.conj(), x, atol=0.05)


def sizes(call, ours, stocks):
    """An eigenvalue or a vector's element, apart from its place and its sign. A scalar is neither."""
    return [np.sort(np.abs(x), axis=None)[: x.size if x.ndim else 0] for x in (ours, stocks)]


# Each row has the ops and the kinds, as patterns; when it applies; and the reason.
ERRORS = [
    (
        "Xla(Dot|DotV2|Svd|RngBitGenerator)",
        "code|accepts",
        stock_fails_with(UNKNOWN),
        "XLA's compiler gave up.",
    ),
    ("XlaSvd", "accepts", stock_says("precision config"), "Runnel has one precision, and reads no more."),
    ("XlaBroadcastHelper", "accepts", stock_says("must be rank 1"), "A scalar stands for one dimension."),
    (
        "XlaDynamicSlice|XlaKeyValueSort",
        "refuses",
        runnel_says("must be a vector|range \\[0, 0"),
        "The op's definition allows no such rank.",
    ),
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
    (
        "(Avg|Max)Pool",
        "refuses",
        runnel_says("for the batch and the channels"),
        "oneDNN's kernel ignores a stride along the batch.",
    ),
    (
        "AvgPool(3D)?Grad|.*Backprop.*|Resize.*Grad",
        "refuses",
        runnel_says("grad.* must"),
        "Stock does not check the gradient's shape.",
    ),
    ("ResizeNearestNeighborGrad", "refuses", runnel_says("align_corners"), "Stock takes two grids at once."),
    (
        "(Inv|Reciprocal|Rsqrt|Sigmoid|Sqrt|Tanh)Grad|Bincount",
        "refuses",
        runnel_says("same (size and )?shape"),
        "Stock compares only the sizes.",
    ),
    ("DataFormatDimMap", "refuses", runnel_says("out of range"), "Stock takes an axis that is out of range."),
    ("IsotonicRegression", "refuses", lambda call: arrays(call)[0].ndim == 0, "Stock takes a scalar."),
    ("QuantizeAndDequantizeV3", "accepts", lambda call: arrays(call)[0].ndim == 0, "Stock refuses a scalar."),
    ("SparseReorder", "refuses", lambda call: arrays(call)[2].min() < 0, "Stock takes a negative size."),
    (
        "CTCBeamSearchDecoder|MatrixInverse",
        "refuses",
        has_special_value,
        "Runnel finds no path or no pivot where stock goes on with NaN.",
    ),
    (
        "DepthwiseConv2dNative",
        "accepts",
        lambda call: len(set(call.attrs["strides"][1:3])) > 1,
        "Stock lacks that.",
    ),
    (
        "BroadcastGradientArgs",
        "refuses",
        lambda call: min(x.min() for x in arrays(call)) < 0,
        "Stock takes a negative size.",
    ),
    (
        "Mfcc",
        "refuses",
        runnel_says("half the sample rate"),
        "Stock takes a band above half the sample rate.",
    ),
    (
        "Stateless(Random|Truncated|Shuffle).*",
        "refuses",
        runnel_says("counter be a vector"),
        "Stock reads past a counter that is too short.",
    ),
    (
        "Where|ToBool|StatelessRandomUniformFullInt",
        "accepts",
        stock_says("Unhandled input dimensions|cannot be converted|Invalid seed type"),
        "Stock has no code for some of its own dtypes and ranks.",
    ),
    ("Stateless.*", "code", runnel_says("ThreeFry"), "ThreeFry is a real algorithm that neither side has."),
    (
        "Ragged(Gather|Bincount)",
        "refuses",
        runnel_says("splits|weights"),
        "Stock checks only the splits and weights that it reads.",
    ),
    (
        "RandomIndexShuffle",
        "refuses",
        runnel_says("rounds must be an even"),
        "Stock takes an odd number of rounds.",
    ),
    (
        "TensorSummaryV2",
        "refuses",
        runnel_says("SummaryMetadata"),
        "Stock drops metadata that does not parse.",
    ),
]
ROUNDINGS = [
    ("ImageSummary", "differs", has_pixels_within_one, "A pixel may round either way."),
    (
        "Eig|SelfAdjointEigV2",
        "differs",
        agrees_in(sizes),
        "Rounding ends the iteration, which picks signs and order.",
    ),
]
STOCK_IS_WRONG = [
    (
        "Svd|Eig|SelfAdjointEigV2",
        "differs",
        agrees_without_vectors,
        "Stock leaves a scalar in their place unwritten.",
    ),
    ("RFFT.*|StringNGrams", "differs", has_empty_tensor, "Stock leaves its output unwritten."),
    (
        "Cholesky",
        "differs",
        is_not_positive_definite,
        "Stock leaves part of a failed factor unwritten, and gives a complex one zeros.",
    ),
    (
        "BesselY1|Spence",
        "differs",
        agrees_where(lambda _, ours, stocks: ~(np.isinf(ours) & np.isnan(stocks))),
        "Stock gives NaN where the limit is infinite.",
    ),
    (
        "CumulativeLogsumexp",
        "differs",
        agrees_where(lambda _, ours, stocks: is_finite(ours)),
        "Stock loses a NaN or an infinity from a sum.",
    ),
    ("ConjugateTranspose", "differs", lambda call: arrays(call)[1].min() < 0, "Stock reads past its input."),
    ("Round", "differs", lambda call: arrays(call)[0].dtype.kind in "iu", "Stock turns integers into 0."),
]
UNDEFINED = [
    (
        "XlaSvd|XlaSelfAdjointEig",
        "differs",
        rebuilds_its_input,
        "Stock stops at a drawn max_iter or epsilon, and signs are open.",
    ),
    (
        "MaxPool3DGrad|MaxPool(3D)?GradGrad",
        "differs",
        has_another_orig_output,
        "A drawn orig_output is not the pooling of orig_input.",
    ),
    (
        "AudioSpectrogram|CholeskyGrad|Conv|CTCBeamSearchDecoder|DepthwiseConv2dNative|LRNGrad|MatrixInverse|RFFT"
        "|ResizeBicubicGrad|TridiagonalSolve",
        "differs",
        agrees_in_finite_results,
        "Which zeros meet an infinity depends on each side's method.",
    ),
    (
        "MatMul",
        "differs",
        lambda call: call.attrs["T"] == tf.bfloat16 and agrees_in_finite_results(call),
        "Stock skips the zeros of a bfloat16 product.",
    ),
    (
        "FakeQuant.*Gradient",
        "differs",
        lambda call: not all(is_finite(x).all() for x in arrays(call)[2:]),
        "A range with an infinite end has no steps.",
    ),
    (
        "RGBToHSV|HSVToRGB|AdjustHue",
        "differs",
        agrees_where(lambda call, *_: is_finite(arrays(call)[0]).all(-1, keepdims=True)),
        "A pixel with a NaN or an infinity has no colour.",
    ),
    (
        "TensorSummary",
        "differs",
        summarises_the_same_tensor,
        "It holds its node's name, and stock's call is eager.",
    ),
]
SHAPES = [
    ("Svd|Eig|SelfAdjointEigV2|MatrixLogarithm", "vague", always, "No rule gives these shapes."),
    ("ApproxTopK", "vague", always, "The rule leaves the reduced size open."),
    (
        "(Ragged)?Range|DecodePaddedRaw|Unique.*V2|.*CountSparseOutput|(Not)?Equal|RaggedTensorToSparse|RandomIndexShuffle",
        "vague",
        always,
        "The rule does not look at those values.",
    ),
]
KNOWN = [*ERRORS, *ROUNDINGS, *STOCK_IS_WRONG, *UNDEFINED, *SHAPES]


def is_known(call, kind):
    return any(
        re.fullmatch(ops, call.op) and re.fullmatch(kinds, kind) and applies(call)
        for ops, kinds, applies, _ in KNOWN
    )
