"""Dense tables, priority queues, maps, staging areas, mutexes and the older TensorArrays, against stock."""

import numpy as np
import pytest
import tensorflow.compat.v1 as tf
from tensorflow.python.ops import data_flow_ops, list_ops, map_ops

from cluster import device
from op_cases import sample
from scenarios import Refused, Scenarios, hidden, make_graph_old

raw = tf.raw_ops
scenario = Scenarios()
KEYS = {
    "int32": np.arange(-9, 300, 8, dtype=np.int32),
    "string": np.array([b"k%d" % i for i in range(30)], object),
    "strided": np.arange(1, 60) << 32,
    "pairs": np.arange(-20, 40).reshape(30, 2),
}


def dense_table(keys):
    dtype = tf.as_dtype(keys.dtype)
    return tf.lookup.experimental.DenseHashTable(
        dtype, tf.float32, [0.0, -1.0], keys[0], keys[1], 4, name="t"
    )


@scenario(*KEYS)
def dense_tables(kind):
    keys = KEYS[kind][2:]
    table = dense_table(KEYS[kind])
    steps = [
        table.insert(keys[:3], sample((3, 2))),
        table.export(),
        table.insert(keys[2:20], sample((18, 2))),
    ]
    steps += [table.remove(keys[5:25]), table.size(), table.lookup(keys), table.export()]
    steps += [
        Refused(table.lookup(KEYS[kind][i : i + 1]), name)
        for i, name in enumerate(("empty_key", "deleted_key"))
    ]
    return [*steps, Refused(table.insert(keys[:2], hidden([1.0])), r"Expected shape \[2,2\] for value")]


@pytest.mark.parametrize("kind", KEYS)
@pytest.mark.parametrize("jobs", [("chief", "worker"), ("worker", "chief")])
def test_a_dense_table_is_restored_by_the_other(cluster, kind, jobs):
    keys, path = KEYS[kind][2:], str(cluster.folder / "dense")
    values = sample((len(keys), 2))
    for job in jobs:
        with tf.Graph().as_default(), tf.device(device(job)), cluster.session() as session:
            table = dense_table(KEYS[kind])
            if job == jobs[0]:
                session.run(table.insert(keys, values))
                tf.train.Saver().save(session, path, write_meta_graph=False)
            else:
                tf.train.Saver().restore(session, path)
                np.testing.assert_array_equal(session.run(table.lookup(keys)), values)


@scenario()
def priority_queue():
    q = tf.PriorityQueue(30, [tf.int32], [[]])
    steps = [q.enqueue_many((sample(20, np.int64), np.arange(20))), q.dequeue(), q.dequeue_many(7)]
    steps += [Refused(q.enqueue((hidden([1], tf.int64), 1)), r"component 0. Expected \[\], got \[1\]")]
    return [*steps, q.enqueue((-9, 5)), q.close(), q.dequeue_many(9), q.dequeue_many(9)]


@scenario()
def shared_queues_must_agree():
    def handle(capacity=9, dtype=tf.int32, seed=1, **more):
        return raw.RandomShuffleQueueV2(
            component_types=[dtype], capacity=capacity, seed=seed, shared_name="q", **more
        ).op

    others = {"capacity": handle(8), "component types": handle(dtype=tf.bool), "random seeds": handle(seed=2)}
    others |= {"component shapes": handle(shapes=[[]]), "min_after_dequeue": handle(min_after_dequeue=1)}
    return [handle(), handle(seed=0), *(Refused(op, phrase) for phrase, op in others.items())]


@scenario("", "V2")
def old_tensor_arrays(version):
    make_graph_old(14)
    f, x = {"dtype": tf.float32}, hidden(sample((3, 2)))

    def op(name, **arguments):
        return getattr(raw, f"TensorArray{name}{version}")(**arguments)

    array = op("", size=3, clear_after_read=False, **f)
    flow = op("Scatter", handle=array, indices=[2, 0], value=x[:2], flow_in=0.0)
    full = {"handle": array, "flow_in": op("Write", handle=array, index=1, value=x[2], flow_in=flow)}
    steps = [op("Read", index=2, **full, **f), op("Gather", indices=[1, 0], **full, **f), op("Size", **full)]
    gradient = op("Grad", source="g", **full)
    for term in (x[0], x[1]):
        flow = op("Write", handle=gradient, index=1, value=term, flow_in=flow)
    steps += [op("Read", handle=gradient, index=1, flow_in=flow, **f), op("Close", handle=array)]
    flow = op("Split", handle=array, value=x, lengths=[2, 0, 1], flow_in=0.0)
    steps += [
        op("Concat", handle=array, flow_in=flow, **f),
        Refused(op("Read", index=3, **full, **f), "size is: 3"),
    ]
    if not version:
        steps += [op("Pack", handle=array, flow_in=op("Unpack", handle=array, value=x, flow_in=0.0), **f)]
    return steps


@scenario()
def old_stack():
    stack = raw.Stack(elem_type=tf.int32)
    pushed = tf.while_loop(lambda i: i < 3, lambda i: raw.StackPush(handle=stack, elem=i) + 1, [0])
    with tf.control_dependencies([pushed]):
        top = raw.StackPop(handle=stack, elem_type=tf.int32)
    return [top, raw.StackPop(handle=stack, elem_type=tf.int32), raw.StackClose(handle=stack)]


@scenario()
def maps():
    x, one, two = hidden([2.0, 3.0]), hidden([1, 1]), hidden([1, 2])
    empty = map_ops.empty_tensor_map()
    full = map_ops.tensor_map_insert(map_ops.tensor_map_insert(empty, one, x), two, x * x)
    less = map_ops.tensor_map_erase(full, one, tf.float32)
    y = map_ops.tensor_map_lookup(full, one, tf.float32) * map_ops.tensor_map_lookup(less, two, tf.float32)
    with tf.device(device("chief")):
        sent = map_ops.tensor_map_lookup(full, two, tf.float32)
    steps = [
        y,
        tf.gradients(y, x),
        sent,
        map_ops.tensor_map_size(full),
        map_ops.tensor_map_has_key(less, one),
    ]
    steps += [tf.sort(map_ops.tensor_map_stack_keys(full, tf.int32), 0)]
    steps += [Refused(map_ops.tensor_map_lookup(less, one, tf.float32), "lookup non-existent key")]
    return [*steps, Refused(map_ops.tensor_map_stack_keys(empty, tf.int32), "on empty map")]


@scenario()
def staging():
    area = data_flow_ops.StagingArea([tf.int32, tf.float32], capacity=2, memory_limit=64)
    puts = [area.put([hidden(n), hidden(sample(n))]) for n in (1, 2, 3, 16)]
    steps = [*puts[:2], area.size(), area.peek(1), puts[3], [puts[2], area.get()], area.get(), area.clear()]
    return [*steps, area.size()]


@scenario(False, True)
def staging_maps(ordered):
    area = data_flow_ops.MapStagingArea([tf.int32, tf.float32], capacity=2, memory_limit=64, ordered=ordered)
    key = [hidden(n, tf.int64) for n in range(4)]
    sizes = [area.size(), area.incomplete_size()]
    steps = [
        area.put(key[2], [hidden(7)], [0]),
        sizes,
        Refused(area.put(key[2], [hidden(8)], [0]), "already"),
    ]
    steps += [
        area.put(key[2], [hidden(sample(2))], [1]),
        area.put(key[3], [hidden(9), hidden(sample(1))], [0, 1]),
    ]
    steps += [
        sizes,
        area.peek(key[2]),
        area.get(key[3], [1]),
        Refused(area.get(key[3], [1]), "already been removed"),
    ]
    steps += [
        area.get(key[3], [0]),
        area.get(),
        sizes,
        area.put(key[1], [hidden(1), hidden(sample(14))], [0, 1]),
    ]
    return [*steps, area.put(key[0], [hidden(7)], [0]), area.clear(), sizes]


@scenario(False, True)
def barriers(cancels):
    barrier = data_flow_ops.Barrier([tf.float32, tf.int32], shapes=[[2], []])
    sizes = [barrier.ready_size(), barrier.incomplete_size()]
    steps = [barrier.insert_many(0, [key], sample((1, 2))) for key in "cab"]
    steps += [barrier.insert_many(1, ["a", "c"], [1, 2]), sizes, barrier.take_many(1)]
    steps += [
        Refused(barrier.insert_many(0, ["b"], sample((1, 2))), "already has a value"),
        barrier.close(cancels),
    ]
    steps += [
        Refused(barrier.insert_many(1, ["d"], [4]), "is closed"),
        barrier.insert_many(1, ["b"], [3]),
        sizes,
    ]
    return [
        *steps,
        Refused(barrier.take_many(3), "insufficient"),
        barrier.take_many(3, allow_small_batch=True),
    ]


@scenario()
def corners_of_plain_ops():
    codes = [tf.bitcast(hidden(np.array(values, np.int8)), tf.qint8) for values in ([1, -2, 3], [1, 2, 3])]
    tiny = hidden(np.full(40_000, np.finfo("f").tiny, "f")) * hidden(0.125)
    wide_band = tf.linalg.diag(hidden(sample((3, 2))), k=(1, 3), num_rows=3, num_cols=3)
    return [
        tf.equal(*codes),
        tf.cast(codes[0], tf.float32),
        tf.cast(hidden([1.5]), tf.quint8),
        tiny > 0,
        wide_band,
    ]


@scenario()
def critical_sections():
    section, count = tf.CriticalSection(), tf.Variable(0, use_resource=True)

    def add_one():
        higher = count.read_value() + 1
        with tf.control_dependencies([count.assign(higher, read_value=False)]):
            return tf.identity(higher)

    def increment():
        return section.execute(add_one)

    def fail():
        with tf.control_dependencies([tf.Assert(hidden(False), ["inside"])]):
            return tf.identity(0)

    loop = tf.while_loop(lambda i: i < 50, lambda _: increment(), [0])
    together = tf.sort([increment() for _ in range(8)])
    return [count.initializer, together, Refused(section.execute(fail), "inside"), loop]


def test_waits_end_with_their_step(cluster):
    with tf.Graph().as_default(), tf.device(device("worker")), cluster.session() as session:
        area, mutex = data_flow_ops.StagingArea([tf.int32]), raw.MutexV2(shared_name="m")
        with tf.control_dependencies([first := raw.MutexLock(mutex=mutex)]):
            second = raw.MutexLock(mutex=mutex)
        with tf.control_dependencies([second]):
            deadlock = raw.ConsumeMutexLock(mutex_lock=first)
        for stuck in (area.get(), deadlock):
            with pytest.raises(tf.errors.DeadlineExceededError):
                session.run(stuck, options=tf.RunOptions(timeout_in_ms=200))
        session.run([area.put([hidden(7)]), raw.ConsumeMutexLock(mutex_lock=first)])
        assert session.run(area.get()) == [7]


@scenario()
def refusals_in_stocks_words():
    f, unknown = tf.float32, hidden(-1)
    unset, empty = list_ops.tensor_list_reserve(unknown, 3, f), list_ops.empty_tensor_list(unknown, f)
    mixed = list_ops.tensor_list_push_back(list_ops.tensor_list_push_back(empty, hidden(1.0)), hidden([1.0]))

    def split(lengths):
        return list_ops.tensor_list_split(hidden([1.0, 2.0]), unknown, hidden(lengths, tf.int64)).op

    def array(size=3):
        return tf.TensorArray(f, size, infer_shape=False, tensor_array_name="foo")

    refusals = {
        "uninitialized tensor but element_shape is not": list_ops.tensor_list_get_item(unset, 0, f),
        "non-fully-defined element_shape: <unknown>": list_ops.tensor_list_stack(unset, f),
        "stack elements of an empty list": list_ops.tensor_list_stack(empty, f),
        "gather uninitialized tensors": list_ops.tensor_list_gather(unset, [0], f),
        "Incompatible ranks during merge: 0 vs. 1": list_ops.tensor_list_stack(mixed, f),
        "scalar shape at index 0": list_ops.tensor_list_concat(mixed, f),
        "concating an empty tensor list": list_ops.tensor_list_concat(empty, f),
        "concat list with only uninitialized": list_ops.tensor_list_concat(unset, f),
        "modify element 3 in a list with 3": list_ops.tensor_list_set_item(unset, 3, 1.0).op,
        "gather element -1 in a list with 3": list_ops.tensor_list_gather(unset, [-1], f),
        "lists of tensors with different lengths": tf.add_n([unset, empty]).op,
        "Invalid value in lengths: -1": split([1, -1]),
        r"slice \[0, 3\] from tensor with length 2": split([3]),
        "Length of tensor: 2 Values used: 1": split([1]),
        "foo_.*: Could not write to TensorArray index 2": array().write(2, 1.0).write(2, 1.0).flow,
        "not resizeable and size is: 3": array().write(3, 1.0).flow,
        "sum of lengths is 1 and value's": array().split(hidden([1.0, 2.0]), hidden([1], tf.int64)).flow,
        "packing zero-size TensorArrays": array(0).stack(),
        "Attempting to use uninitialized value": tf.Variable(1, use_resource=False) + 1,
        "Could not find variable": tf.Variable(1, use_resource=True) + 1,
    }
    return [Refused(fetch, phrase) for phrase, fetch in refusals.items()]


@pytest.mark.parametrize("name", scenario.builders)
def test_steps_end_as_on_stock(cluster, monkeypatch, name):
    monkeypatch.chdir(cluster.folder)
    scenario.compare(cluster, name)
