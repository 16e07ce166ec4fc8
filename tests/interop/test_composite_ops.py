"""Composite ops, XLA's ops, CSR matrices and old learners give stock TensorFlow's answers."""

import itertools

import numpy as np
import pytest
import tensorflow.compat.v1 as tf
from tensorflow.compiler.tf2xla.python import xla
from tensorflow.compiler.xla import xla_data_pb2
from tensorflow.python.framework import function
from tensorflow.python.ops.linalg.sparse import sparse_csr_matrix_ops as csr

from cluster import AS_WRITTEN
from op_cases import Case, bad, check, i32, i64, sample
from test_quantized_ops import codes

raw = tf.raw_ops
NUMBERS = itertools.count()


def defun(*dtypes, **options):
    return function.Defun(*dtypes, func_name=f"function_{next(NUMBERS)}", **options)


def run_on(cluster, build):
    """On stock if there is no cluster."""
    with tf.Graph().as_default():
        fetches = tf.nest.flatten(build())
        options = {"graph_options": AS_WRITTEN}
        with (
            cluster.through("worker").session(**options)
            if cluster
            else tf.Session(config=tf.ConfigProto(**options)) as session
        ):
            session.run(tf.global_variables_initializer())
            return session.run(fetches)


def assert_close(actual, expected, tolerance=1e-4):
    for index, (a, b) in enumerate(zip(actual, expected, strict=True)):
        a, b = (np.asarray(x).astype(complex) for x in (a, b))
        assert a.shape == b.shape, index
        np.testing.assert_allclose(a, b, tolerance, tolerance, err_msg=str(index))


def grid(prefix="", low=-128, high=127):
    return {f"{prefix}quantization_min_val": low, f"{prefix}quantization_max_val": high}


def uniform():
    x, q, wide = (
        sample((3, 4)),
        codes((3, 4), tf.qint8),
        i32(*range(-60, 60, 10)).reshape(3, 4).view(tf.qint32.as_numpy_dtype),
    )
    each = np.float32([0.11, 0.23, 0.031, 0.47]), i32(1, -2, 3, 0)
    int32 = {"low": -(2**31), "high": 2**31 - 1}
    for scales, axis in [((0.031, 3), -1), (each, 1)]:
        yield Case("UniformQuantize", x, *scales, Tout=tf.qint8, quantization_axis=axis, **grid())
        yield Case("UniformDequantize", q, *scales, Tout=tf.float32, quantization_axis=axis, **grid())
        yield Case(
            "UniformRequantize",
            q,
            *scales,
            0.37,
            -4,
            Tout=tf.qint8,
            input_quantization_axis=axis,
            **grid("input_"),
            **grid("output_"),
        )
        yield Case(
            "UniformQuantizedDotHybrid",
            x.T[:2],
            q,
            *scales,
            Tout=tf.float32,
            rhs_quantization_axis=axis,
            **grid("rhs_"),
        )
    yield Case(
        "UniformQuantizedClipByValue",
        wide,
        wide[0, 3:].reshape(()),
        wide[2, :1].reshape(()),
        0.5,
        0,
        **grid(**int32),
    )
    yield Case(
        "UniformQuantizedAdd",
        wide,
        wide[0],
        0.5,
        1,
        1.0,
        -2,
        0.25,
        3,
        **grid("lhs_", **int32),
        **grid("rhs_", **int32),
        **grid("output_", **int32),
    )
    product = {"Tout": tf.qint32, **grid("lhs_"), **grid("rhs_"), **grid("output_", **int32)}
    yield Case("UniformQuantizedDot", q, codes((4, 2), tf.qint8), 0.5, 1, 0.25, -2, 0.125, 3, **product)
    image, taps = codes((2, 3, 6, 5), tf.qint8), codes((4, 3, 2, 3), tf.qint8)
    for window in [
        {"padding": "SAME", "window_strides": [2, 1]},
        {"padding": "EXPLICIT", "explicit_padding": [1, 0, 2, 1], "rhs_dilation": [2, 1]},
    ]:
        yield Case(
            "UniformQuantizedConvolution", image, taps, 0.5, 1, 0.25, -2, 0.125, 3, **window, **product
        )
    yield Case(
        "UniformQuantizedConvolutionHybrid",
        sample(image.shape),
        taps,
        0.25,
        0,
        Tout=tf.float32,
        padding="VALID",
        **grid("rhs_"),
    )


def general():
    yield Case(
        "FusedResizeAndPadConv2D",
        sample((1, 4, 5, 2)),
        i32(6, 7),
        i32(0, 0, 1, 2, 1, 0, 0, 0).reshape(4, 2),
        sample((2, 2, 2, 3)),
        mode="REFLECT",
        strides=[1, 1, 2, 1],
        padding="SAME",
        tolerance=1e-4,
    )
    yield Case("NearestNeighbors", sample((5, 3)), sample((7, 3)), np.int64(2), tolerance=1e-4)
    yield Case("SobolSample", 40, 9, 5)
    yield bad("SobolSample", 0, 9, 5)
    yield Case("SdcaFprint", ["a", "", "longer than a word"])


@pytest.mark.parametrize("cases", [uniform, general])
def test_answers_are_stocks(cluster, cases):
    check(cluster, cases())


def csr_algebra():
    a, b = (np.where(x > 1, x, 0) for x in (sample((2, 4, 5)), sample((2, 4, 5), seed=1)))
    x, y = (csr.dense_to_csr_sparse_matrix(m, np.argwhere(m)) for m in (a, b))
    square = a @ a.transpose(0, 2, 1) + np.eye(4, dtype="f")
    s = csr.sparse_tensor_to_csr_sparse_matrix(np.argwhere(square), square[square != 0], square.shape)
    matrices = [
        csr.sparse_matrix_transpose(x, tf.float32),
        csr.sparse_matrix_sparse_mat_mul(x, y, tf.float32, transpose_b=True),
        csr.sparse_matrix_sparse_cholesky(s, np.tile(i32(2, 0, 3, 1), (2, 1)), tf.float32),
    ]
    return (
        [csr.csr_sparse_matrix_to_dense(m, tf.float32) for m in matrices],
        csr.csr_sparse_matrix_to_sparse_tensor(x, tf.float32),
        csr.csr_sparse_matrix_components(x, 1, tf.float32),
        csr.sparse_matrix_nnz(x),
        csr.sparse_matrix_mat_mul(x, b, transpose_a=True, transpose_output=True),
        tf.sort(csr.sparse_matrix_ordering_amd(s)),
    )


def mapped_rows():
    f = tf.function(lambda x, k: [x * k, tf.reduce_sum(x)]).get_concrete_function(
        tf.TensorSpec([3]), tf.TensorSpec([])
    )
    return [
        raw.MapDefun(
            arguments=[sample((rows, 3))],
            captured_inputs=[2.0],
            output_types=[tf.float32] * 2,
            output_shapes=[[3], []],
            f=f,
        )
        for rows in (4, 0)
    ]


def dual_ascent():
    inputs = {
        "sparse_example_indices": [i64(0)],
        "sparse_feature_indices": [i64(4)],
        "sparse_feature_values": [np.float32([0.5])],
        "dense_features": [sample((1, 3))],
        "example_weights": [2.0],
        "example_labels": [1.0],
        "sparse_indices": [i64(4)],
        "sparse_weights": [np.float32([0.1])],
        "dense_weights": [sample(3) / 10],
        "example_state_data": np.zeros((1, 4), "f"),
    }
    return [
        raw.SdcaOptimizerV2(
            **inputs, loss_type=f"{loss}_loss", l1=0.1, l2=1, num_loss_partitions=1, num_inner_iterations=1
        )
        for loss in ("logistic", "squared", "hinge", "smooth_hinge", "poisson")
    ]


def own_gradient():
    back = defun(tf.float32, tf.float32)(lambda x, dy: x * dy * 7)
    x = tf.constant(sample(3))
    return tf.gradients(defun(tf.float32, grad_func=back)(lambda v: v * v)(x), x)


@pytest.mark.parametrize("build", [csr_algebra, mapped_rows, dual_ascent, own_gradient])
def test_graphs_give_stocks_answers(cluster, build):
    assert_close(run_on(cluster, build), run_on(None, build))


def test_csr_matrices_add_up_although_stock_has_no_such_kernel_for_a_cpu(cluster):
    a = np.triu(sample((3, 3)))

    def build():
        total = csr.sparse_matrix_zeros(i64(3, 3), tf.float32)
        for term in (a, a.T):
            total = csr.sparse_matrix_add(
                total, csr.dense_to_csr_sparse_matrix(term, np.argwhere(term)), 2.0, -1.0
            )
        return csr.csr_sparse_matrix_to_dense(total, tf.float32)

    assert_close(run_on(cluster, build), [-2 * a - a.T])


def test_a_learned_sampler_comes_to_favour_the_true_classes(cluster):
    with tf.Graph().as_default():
        drawn = tf.nn.learned_unigram_candidate_sampler(np.full((90, 1), 3), 1, 200, False, 10)
        with cluster.session() as session:
            first, second = session.run(drawn), session.run(drawn)
    assert first.true_expected_count[0] == pytest.approx(20)
    assert second.true_expected_count[0] == pytest.approx(182)
    assert np.mean(second.sampled_candidates == 3) > 0.8


def image(x):
    return tf.reshape(tf.tile(x, [4, 4]), [2, 4, 6, 4])


DIFFERENTIATED = {
    "unary": lambda x, _: sum(
        f(x)
        for f in (
            tf.exp,
            tf.log,
            tf.sqrt,
            tf.rsqrt,
            tf.tanh,
            tf.sigmoid,
            tf.sin,
            tf.cos,
            tf.tan,
            tf.asin,
            tf.acos,
            tf.atan,
            tf.sinh,
            tf.cosh,
            tf.erf,
            tf.erfc,
            tf.lgamma,
            tf.log1p,
            tf.expm1,
            tf.reciprocal,
            tf.atanh,
            tf.asinh,
            tf.abs,
        )
    ),
    "activations": lambda x, _: sum(
        f(x - 0.5)
        for f in (
            tf.nn.relu,
            tf.nn.relu6,
            tf.nn.elu,
            tf.nn.selu,
            tf.nn.softplus,
            tf.nn.softsign,
            tf.nn.leaky_relu,
            tf.nn.softmax,
            tf.nn.log_softmax,
        )
    ),
    "binary": lambda x, y: sum(
        f(x, y[0])
        for f in (
            tf.subtract,
            tf.multiply,
            tf.divide,
            tf.pow,
            tf.maximum,
            tf.minimum,
            tf.squared_difference,
            tf.atan2,
            tf.div_no_nan,
            tf.floormod,
        )
    ),
    "reductions": lambda x, y: (
        sum(f(x, 0) for f in (tf.reduce_sum, tf.reduce_mean, tf.reduce_max, tf.reduce_prod))
        + tf.cumsum(y, 1, True)
    ),
    "products": lambda x, y: tf.matmul(tf.matmul(x, y, True), tf.stack([x, y]), transpose_b=True),
    "movement": lambda x, y: tf.pad(
        tf.concat([tf.transpose(x), y[::-1, 1:]], 0), [[1, 0], [0, 2]], "REFLECT"
    ),
    "parts": lambda x, y: (
        tf.gather(x, [2, 0, 2], axis=1)[:, :2] * tf.split(y, 2, 1)[1]
        + tf.gather_nd(x, [[1, 1]])
        + tf.unstack(y, 3)[0][0]
    ),
    "choice": lambda x, y: tf.where_v2(x > y, x * y, tf.stop_gradient(x) + tf.slice(y, [0, 0], [1, -1])),
    "layers": lambda x, y: tf.nn.max_pool(
        tf.nn.bias_add(tf.nn.conv2d(image(x), image(y)[:, :2, :4], 1, "SAME"), y[0]), 2, 2, "VALID"
    ),
    "depthwise": lambda x, y: tf.nn.avg_pool(
        tf.nn.depthwise_conv2d(image(x), image(y)[:, :2, :4], [1] * 4, "VALID"), 2, 1, "SAME"
    ),
    "normalised": lambda x, y: tf.nn.fused_batch_norm(image(x), y[0], y[1])[0],
    "losses": lambda x, y: (
        tf.nn.sparse_softmax_cross_entropy_with_logits(labels=[0, 3, 1], logits=x) + tf.nn.l2_loss(y)
    ),
}


@pytest.mark.parametrize("name", DIFFERENTIATED)
def test_symbolic_gradients_are_those_of_tensorflow(cluster, name):
    def build(wrap):
        inputs = [tf.constant(sample((3, 4), low=0.1, high=0.9, seed=seed)) for seed in (0, 1)]
        result = tf.reshape(wrap(lambda x, y: DIFFERENTIATED[name](x, y))(*inputs), [-1])
        weights = tf.sin(tf.range(tf.size(result), dtype=tf.float32))
        return tf.gradients(result, inputs, weights, unconnected_gradients="zero")

    symbolic = defun(tf.float32, tf.float32)
    assert_close(run_on(cluster, lambda: build(symbolic)), run_on(None, lambda: build(lambda f: f)), 1e-3)


def xla_ops():
    x, image, taps = (tf.constant(sample(shape)) for shape in ((4, 6), (1, 5, 5, 2), (2, 2, 2, 3)))
    add, at_least = (defun(tf.float32, tf.float32)(f) for f in (lambda a, b: a + b, lambda a, b: a >= b))
    dot = xla_data_pb2.DotDimensionNumbers(lhs_contracting_dimensions=[0], rhs_contracting_dimensions=[0])
    gather = xla_data_pb2.GatherDimensionNumbers(
        offset_dims=[1], collapsed_slice_dims=[0], start_index_map=[0, 1], index_vector_dim=1
    )
    scatter = xla_data_pb2.ScatterDimensionNumbers(
        update_window_dims=[1],
        inserted_window_dims=[0],
        scatter_dims_to_operand_dims=[0, 1],
        index_vector_dim=1,
    )
    layout = xla_data_pb2.ConvolutionDimensionNumbers(
        input_feature_dimension=3,
        input_spatial_dimensions=[1, 2],
        kernel_input_feature_dimension=2,
        kernel_output_feature_dimension=3,
        kernel_spatial_dimensions=[0, 1],
        output_feature_dimension=3,
        output_spatial_dimensions=[1, 2],
    )
    places = i32(1, 2, 3, 5).reshape(2, 2)
    return [
        xla.dot_general(x, x, dot, use_v2=True),
        xla.conv(image, taps, [2, 1], [[1, 0], [-1, 2]], [1, 2], [2, 1], layout, use_v2=True),
        xla.dynamic_slice(x, [3, 1], [2, 2]),
        xla.dynamic_update_slice(x, x[:2, :2], [-1, 5]),
        xla.gather(x, places, gather, [1, 3]),
        xla.scatter(x, places, x[:2, :3], add, scatter),
        xla.pad(x, 7.0, [1, -1], [0, 2], [1, 0]),
        xla.reduce(x, 0.0, [1], add),
        xla.reduce_window(x, 0.0, add, [2, 3], [1, 2], padding=[[1, 0], [0, 1]]),
        xla.select_and_scatter(x, [2, 2], [2, 2], [[0, 0], [0, 0]], x[:2, :3], 0.0, at_least, add),
        xla.key_value_sort(x, x * x),
        xla.reduce_precision(x, 3, 4),
        xla.einsum(x, x, "ab,cb->ca"),
    ]


def test_xla_ops_give_the_answers_of_xla(cluster):
    assert_close(run_on(cluster, xla_ops), run_on(None, tf.function(xla_ops, jit_compile=True)))
