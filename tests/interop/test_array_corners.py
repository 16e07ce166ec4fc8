"""Row updates, the ops that a master rewrites, quantised dtypes, and the words of errors, against stock."""

import itertools

import numpy as np
import pytest
import tensorflow.compat.v1 as tf
from tensorflow.python.framework import function
from tensorflow.python.ops import functional_ops, gen_functional_ops

from cluster import device
from op_cases import MOVED, NUMBERS, Case, bad, check, i32, sample
from scenarios import Refused, Scenarios, hidden

raw = tf.raw_ops
scenario = Scenarios()


def row_updates():
    for dtype in [*NUMBERS, np.bool_]:
        x, rows = sample((4, 3), dtype), sample((2, 3), dtype, seed=1)
        yield Case("InplaceUpdate", x, [-1, 5], rows)
        if dtype is not np.bool_:
            yield from (Case(f"Inplace{kind}", x, [1, 5], rows) for kind in ("Add", "Sub"))
        yield Case("ScatterNdNonAliasingAdd", x, [[2], [2]], rows)
    yield Case("InplaceAdd", sample((0, 3)), [1], sample((1, 3)))
    yield Case("ScatterNd", [[1], [1], [0]], ["a", "b", "c"], [3])
    yield from (bad("InplaceAdd", sample((4, 3)), [0], sample(shape)) for shape in [(2, 3), (1, 2), 3])
    yield bad("ScatterNdNonAliasingAdd", [1.0], [[1]], [1.0])


def test_row_updates_match_stock(cluster):
    check(cluster, row_updates())


@scenario(*itertools.product(["Add", "Sub", "Update"], ["ref", "resource", "plain"]))
def inplace_ops_change_their_input(kind, holder):
    def update(x, row):
        return getattr(raw, f"Inplace{kind}")(x=x, i=[row], v=np.float32([row + 5]))

    if holder == "plain":
        # Stock would fold a constant and its update apart.
        x = tf.random.uniform([3], seed=1)
        first = update(x, 0)
        with tf.control_dependencies([first]):
            second = update(x, 1)
        with tf.control_dependencies([second]):
            return [x * 2, (x * 2, first * 2, second)]
    variable = tf.Variable(hidden(sample(3)) + 1, use_resource=holder == "resource", validate_shape=False)
    twice, copied = update(update(variable, 0), 1), update(raw.DeepCopy(x=variable), 2)
    return [variable.initializer, twice, variable, twice.op, copied, variable]


@scenario(*itertools.product(["reshape", "squeeze", "expand_dims", "stop_gradient"], ["ref", "resource"]))
def inplace_ops_reach_a_variable_through_a_view(view, holder):
    variable = tf.Variable(sample((4, 1)), use_resource=holder == "resource")
    x = getattr(tf, view)(variable, *{"reshape": [[2, 2]], "expand_dims": [1]}.get(view, []))
    update = raw.InplaceAdd(x=x, i=[1], v=np.ones([1, *x.shape[1:]], np.float32))
    return [variable.initializer, update, variable]


@scenario()
def parallel_stack():
    return [
        tf.parallel_stack([tf.ensure_shape(hidden(sample(size, dtype, seed=i)), [size]) for i in range(3)])
        for dtype in MOVED
        for size in (1, 40)
    ]


@scenario("qint8", "quint8", "qint32")
def quantised_elements_move(name):
    dtype = tf.as_dtype(name)
    plain = tf.as_dtype(name.removeprefix("q"))
    x = tf.bitcast(hidden(sample((2, 3), plain.as_numpy_dtype, 0, 99)), dtype)
    moved = [
        tf.concat([x, x], 1),
        tf.stack([x, x]),
        tf.gather(x, [1, 1]),
        tf.transpose(x, [1, 0]),
        x[:, ::-1],
    ]
    moved += [tf.fill([2], x[0, 0]), tf.pad(x, [[1, 0], [0, 1]]), tf.gather_nd(x, [[1, 2]])]
    return [tf.bitcast(y, plain) for y in moved]


def loop(*bounds):
    @function.Defun(tf.int32, tf.int32)
    def body(counter, total):
        return total + counter

    return functional_ops.For(*map(hidden, bounds), [1], body)[0]


@scenario()
def counted_loops():
    return [loop(0, 5, 1), loop(9, -3, -4), loop(2, 2, 0), Refused(loop(0, 5, -1), "Invalid start")]


def test_a_long_counted_loop_keeps_its_stack(cluster):
    with tf.Graph().as_default(), tf.device(device("worker")), cluster.session() as session:
        assert session.run(loop(0, 60_000, 1)) == 1 + sum(range(60_000))


@scenario()
def device_index_and_debug_identity():
    v = tf.Variable(2, use_resource=False)
    steps = [gen_functional_ops.device_index(names) for names in (["GPU", "CPU"], ["GPU", "TPU"])]
    return [*steps, v.initializer, tf.assign_add(raw.DebugGradientRefIdentity(input=v), 3), v]


@scenario()
def refusals_in_stocks_words():
    x, row = hidden(sample((2, 3))), hidden([1, 2])
    refusals = {
        r"placeholder tensor 'p' with dtype float and shape \[\?,2\]": tf.placeholder(
            "float32", [None, 2], "p"
        )
        + 1,
        r"indices\[0\] = \[7\] does not index into param shape \[2,3\]": tf.gather_nd(x, [[7]]),
        "params is empty": tf.gather_nd(hidden(sample((0, 3))), [[0]]),
        "at least rank 3 but is rank 2": tf.gather(x, 0, axis=hidden(2)),
        "specified for empty output": tf.scatter_nd(hidden([[0]]), hidden([1]), hidden([0])),
        "Concat dim is out of range: 4 vs. 2": raw.ConcatOffset(concat_dim=hidden(4), shape=[row, row]),
        "should contain 2 elem": raw.ConcatOffset(concat_dim=0, shape=[row, hidden([1])]),
        "Split size at index 1 must be >= ": tf.split(x, hidden([4, -2]), num=2),
        "Determined shape must either match input": tf.split(x, hidden([4, 2]), num=2),
        "shift and axis must have the same size": tf.roll(x, row, hidden([0])),
        "axis must be a scalar or a 1-D vector": tf.roll(x, row, hidden([[0]])),
        "input must be 1-D or higher": tf.roll(hidden(1), 1, 0),
        "batch_dim == seq_dim == 0": tf.reverse_sequence(x, row, 0, 0),
        "diagonal must be at least 1-dim": tf.linalg.set_diag(x, hidden(1.0)),
        "x and v shape doesn't match": raw.InplaceAdd(x=x, i=i32(0), v=hidden([1.0])),
    }
    return [Refused(fetch, phrase) for phrase, fetch in refusals.items()]


@pytest.mark.parametrize("name", scenario.builders)
def test_steps_end_as_on_stock(cluster, name):
    scenario.compare(cluster, name)
