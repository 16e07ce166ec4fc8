"""Runs single ops on stock TensorFlow and on a Runnel worker, and compares the answers and the errors."""

import collections
import contextlib

import numpy as np
import tensorflow.compat.v1 as tf
from tensorflow.core.protobuf.rewriter_config_pb2 import RewriterConfig

from cluster import AS_WRITTEN, device

BFLOAT16 = tf.bfloat16.as_numpy_dtype
FLOATS = [np.float32, np.float64, np.float16, BFLOAT16]
INTEGERS = [np.int32, np.int64, np.int8, np.int16, np.uint8, np.uint16, np.uint32, np.uint64]
COMPLEX = [np.complex64, np.complex128]
NUMBERS = FLOATS + INTEGERS + COMPLEX
# One dtype of each element size, for ops that only move elements.
MOVED = [np.float32, np.bool_, np.float16, np.int64, np.complex128, np.object_]
TOLERANCES = {"float32": 1e-5, "complex64": 2e-5, "float16": 1e-2, "bfloat16": 5e-2}
NO_KERNEL = ("Could not find device for node", "is not in the list of allowed values")
# Stock cannot build these nodes unless it knows the lengths of their vectors.
NEED_SHAPES = {"SpaceToBatchND", "BatchToSpaceND"}
NEED_ALL_SHAPES = {"ApproxTopK", "Dequantize", "QuantizeV2"}


def sample(shape, dtype=np.float32, low=-4, high=4, seed=0):
    """Seeded values in [low, high), as far as the dtype allows."""
    random = np.random.default_rng([seed, *np.atleast_1d(shape).astype(int)])
    values = random.uniform(max(low, 0) if np.dtype(dtype).kind == "u" else low, high, shape)
    if dtype in COMPLEX:
        values = values + 1j * random.uniform(low, high, shape)
    elif dtype is np.bool_:
        values = values > 0
    elif dtype is np.object_:
        values = np.char.mod(b"%.1f", values)
    return np.asarray(values).astype(dtype)


def i32(*values):
    return np.array(values, np.int32)


def i64(*values):
    return np.array(values, np.int64)


class Case:
    """An op with its inputs in order. Python's numbers stand for int32 and float32, a tuple for a list."""

    def __init__(self, op, *inputs, fails=False, tolerance=0, **attrs):
        self.op, self.fails, self.tolerance, self.attrs = op, fails, tolerance, attrs
        self.inputs = [tuple(map(as_array, x)) if isinstance(x, tuple) else as_array(x) for x in inputs]

    def call(self, convert):
        function = getattr(tf.raw_ops, self.op)
        names = [name for name in function.__wrapped__.__code__.co_varnames if name not in self.attrs]
        inputs = [list(map(convert, x)) if isinstance(x, tuple) else convert(x) for x in self.inputs]
        return tf.nest.flatten(function(**dict(zip(names, inputs, strict=False)), **self.attrs))

    def __str__(self):
        inputs = [f"{x.dtype}{list(x.shape)} {x.ravel()[:8]}" for x in tf.nest.flatten(self.inputs)]
        return f"{self.op}({', '.join(inputs)}, {self.attrs})"


def bad(op, *inputs, **attrs):
    """A case that both must refuse, with the same code."""
    return Case(op, *inputs, fails=True, **attrs)


def as_array(value):
    if isinstance(value, np.ndarray | np.generic | BFLOAT16):
        return np.asarray(value)
    array = np.array(value)
    return array.astype({"i": np.int32, "f": np.float32, "b": np.bool_}.get(array.dtype.kind, np.object_))


def difference(case, actual, expected):
    """A description of how two outputs differ, or None."""
    actual, expected = (np.asarray(x, object if isinstance(x, bytes) else None) for x in (actual, expected))
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        return f"got {actual.dtype}{actual.shape}, expected {expected.dtype}{expected.shape}"
    if actual.dtype in FLOATS + COMPLEX:
        tolerance = max(TOLERANCES.get(actual.dtype.name, 1e-11), case.tolerance)
        actual, expected = (x.astype(np.result_type(x.dtype, np.float64)) for x in (actual, expected))
        same = np.isclose(actual, expected, tolerance, tolerance / 2, equal_nan=True)
    else:
        same = np.asarray(actual == expected)
    wrong = np.flatnonzero(~same)[:6]
    return None if same.all() else f"at {wrong} got {actual.flat[wrong]}, expected {expected.flat[wrong]}"


def stock_answers(cases):
    """Pairs of a case and its outputs or error. Dtypes for which stock has no kernel are left out."""
    answers = []
    for case in cases:
        tf.set_random_seed(None)  # Restarts the streams of the stateful random ops.
        try:
            answers.append((case, [output.numpy() for output in case.call(tf.constant)]))
        except tf.errors.OpError as error:
            if not any(phrase in error.message for phrase in NO_KERNEL):
                answers.append((case, error))
    assert {case.op for case, _ in answers} == {case.op for case in cases}
    return answers


def attempt(session, fetches, feeds):
    try:
        return session.run(fetches, feeds)
    except tf.errors.OpError as error:
        return error


def runnel_answers(cluster, cases):
    """Inputs are fed, with no static shape, so that the master neither folds nor checks anything."""
    options = tf.GraphOptions(
        optimizer_options=tf.OptimizerOptions(opt_level=tf.OptimizerOptions.L0),
        rewrite_options=RewriterConfig(disable_meta_optimizer=True),
    )
    feeds = [{} for _ in cases]
    with tf.Graph().as_default(), tf.device(device("worker")):

        def fed(case, array, own):
            if case.op.endswith("PadConv2D") and array.ndim <= 2:  # Stock must know the sizes.
                return tf.constant(array)
            shape = array.shape if case.op in NEED_SHAPES and array.ndim == 1 else None
            if case.op in NEED_ALL_SHAPES or case.op.startswith("Uniform"):
                shape = array.shape
            own[placeholder := tf.placeholder(array.dtype, shape)] = array
            return placeholder

        fetches = [
            c.call(lambda x, c=c, own=own: fed(c, x, own)) for c, own in zip(cases, feeds, strict=True)
        ]
        with cluster.session(graph_options=options) as session:
            good = [i for i, case in enumerate(cases) if not case.fails]
            together = attempt(
                session, {i: fetches[i] for i in good}, dict(collections.ChainMap(*(feeds[i] for i in good)))
            )
            known = together if isinstance(together, dict) else {}
            return [known.get(i) or attempt(session, fetches[i], feeds[i]) for i in range(len(cases))]


def faults(case, actual, expected):
    if isinstance(expected, Exception) != case.fails:
        yield f"the case is wrong: stock gives {str(expected)[:300]}"
    elif type(actual) is not type(expected):
        yield f"got {str(actual)[-300:]!r}, expected {type(expected).__name__} {str(expected)[:300]!r}"
    elif not case.fails:
        yield from filter(None, (difference(case, *pair) for pair in zip(actual, expected, strict=True)))


def shape_faults(cluster, answers):
    """The shapes that Runnel's master infers for each op's last few cases must admit the real ones."""
    by_op = collections.defaultdict(list)
    for case, expected in answers:
        by_op[case.op] += [] if isinstance(expected, Exception) else [(case, expected)]
    checks, metadata = [], tf.RunMetadata()
    with tf.Graph().as_default():
        for case, expected in (pair for pairs in by_op.values() for pair in pairs[-4:]):
            with contextlib.suppress(ValueError):
                checks += [(case, *pair) for pair in zip(case.call(tf.constant), expected, strict=True)]
        with cluster.through("worker").session(graph_options={**AS_WRITTEN, "infer_shapes": True}) as session:
            session.run(
                [output.op for _, output, _ in checks],
                None,
                tf.RunOptions(output_partition_graphs=True),
                metadata,
            )
    nodes = {node.name: node for graph in metadata.partition_graphs for node in graph.node}
    # A composite op has been lowered to others.
    for case, output, expected in (check for check in checks if check[1].op.name in nodes):
        shape = tf.TensorShape(nodes[output.op.name].attr["_output_shapes"].list.shape[output.value_index])
        if not shape.is_compatible_with(np.shape(expected)):
            yield f"{case}\n    {output.name} is {np.shape(expected)}, not the inferred {shape}"


def check(cluster, cases, batch=50):
    answers, found = stock_answers(list(cases)), []
    for first in range(0, len(answers), batch):
        some = answers[first : first + batch]
        for (case, expected), actual in zip(some, runnel_answers(cluster, [c for c, _ in some]), strict=True):
            found += [f"{case}\n    {fault}" for fault in faults(case, actual, expected)]
    found = found or list(shape_faults(cluster, answers))
    assert not found, "\n".join(found)
