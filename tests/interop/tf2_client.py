"""TensorFlow 2 programs for test_tf2.py. Each is the chief of TF_CONFIG, which has two of ps and of worker.

A line "KILL job task" or "RESTART job task" asks the test for that, which answers with an empty line.
"""

import contextlib
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import keras
import numpy as np
import pytest
import tensorflow as tf
from google.protobuf import message_factory
from tensorflow.core.profiler.protobuf import xplane_pb2
from tensorflow.python.debug.lib import debug_events_reader
from tensorflow.python.framework import ops
from tensorflow.python.ops import collective_ops

from stock_schema import load_pool

PS, WORKERS = (
    [f"/job:{job}/replica:0/task:{task}/device:CPU:0" for task in (0, 1)] for job in ("ps", "worker")
)
CHIEF = "/job:chief/replica:0/task:0/device:CPU:0"
RESOLVER = tf.distribute.cluster_resolver.TFConfigClusterResolver()
dice = np.random.default_rng(0)


def noise(*shape):
    return dice.normal(size=shape).astype("f")


def close(actual, expected):
    for got, wanted in zip(tf.nest.flatten(actual), tf.nest.flatten(expected), strict=True):
        np.testing.assert_allclose(got, wanted, rtol=1e-3, atol=1e-4)


def ask(*words):
    print(*words, flush=True)
    input()


def strategy_and_coordinator():
    strategy = tf.distribute.ParameterServerStrategy(RESOLVER)
    return strategy, tf.distribute.coordinator.ClusterCoordinator(strategy)


def agrees_everywhere(body, *values):
    """`body` gets a device and variables. Those go to the ps tasks, and each task in turn drives it."""
    expected = tf.function(body)(CHIEF, *map(tf.Variable, values))
    for caller, helper in [(CHIEF, WORKERS[1]), (WORKERS[0], WORKERS[1]), (WORKERS[0], WORKERS[0])]:
        variables = []
        for index, value in enumerate(values):
            with tf.device(PS[index % 2]):
                variables.append(tf.Variable(value))
        # On a stock task, a function could overtake the first assignment.
        close(variables, list(values))
        with tf.device(caller):
            close(tf.function(body)(helper, *variables), expected)


def functions():
    tf.config.experimental_connect_to_cluster(RESOLVER.cluster_spec(), job_name="chief")
    image = noise(2, 8, 8, 3)

    def convolutions(device, first, bias, second):
        with tf.device(device), tf.GradientTape() as tape:
            x = tf.nn.conv2d(tf.pad(image * bias[0], [[0, 0], [1, 1], [1, 1], [0, 0]]), first, 1, "VALID")
            x = tf.nn.max_pool2d(tf.nn.relu(tf.nn.bias_add(x, bias)), 2, 2, "SAME")
            x = tf.compat.v1.nn.fused_batch_norm(tf.nn.avg_pool2d(x, 2, 1, "SAME"), bias, bias)[0]
            x = tf.nn.bias_add(tf.nn.conv2d(x, first[:, :, :1, :] + tf.zeros([4, 1]), 1, "SAME"), bias)
            x = tf.nn.softmax(tf.einsum("bhwc,cd->bwhd", x, second))
            loss = tf.reduce_sum(tf.square(x @ tf.transpose(x, [0, 1, 3, 2])))
        with tf.device(device):
            return loss, tape.gradient(loss, [first, bias, second])

    agrees_everywhere(convolutions, noise(3, 3, 3, 4) / 5, noise(4), noise(4, 5) / 5)

    def recurrence(device, weights, count):
        with tf.GradientTape() as tape:
            state, history = tf.ones([1, 3]), tf.TensorArray(tf.float32, 0, dynamic_size=True)
            for turn in tf.range(4):
                for _ in tf.range(turn):
                    count.assign_add(1.0)
                with tf.device(device):
                    state = tf.tanh(state @ weights) if turn % 2 == 0 else state * 2
                history = history.write(turn, state)
            loss = tf.reduce_sum(history.stack())
        return loss, tape.gradient(loss, weights), count.read_value()

    agrees_everywhere(recurrence, noise(3, 3), 0.0)

    def with_python(device, scale):
        with tf.device(device):
            x = scale * 2
        doubled, text = tf.py_function(lambda x: (x.numpy() * 2, "ab"), [x], [tf.float32, tf.string])
        return doubled + scale, tf.strings.length(text)

    agrees_everywhere(with_python, noise(3))

    def with_a_pipeline(_, scale, total):
        mapped = tf.data.Dataset.range(5).map(lambda i: tf.cast(i, tf.float32) * scale, num_parallel_calls=2)
        for x in mapped.prefetch(1):
            total.assign_add(x)
        return total.read_value()

    agrees_everywhere(with_a_pipeline, 3.0, 0.0)

    with tf.device(PS[0]):
        near = tf.Variable(1.0)
    with tf.device(PS[1]):
        far = tf.Variable(2.0)
    packed = ops.pack_eager_tensors([near.handle, far.handle])

    @tf.function
    def read_members():
        values = []
        for device in PS:
            with tf.device(device):
                values.append(tf.raw_ops.ReadVariableOp(resource=packed, dtype=tf.float32))
        return values[0] + 10 * values[1]

    with tf.device(WORKERS[0]):
        close(read_members(), 21)
        tf.random.set_seed(1)
        remote = [tf.random.uniform([2], seed=2) for _ in range(2)]
    close(remote, [tf.random.uniform([2], seed=2) for _ in range(2)])


def seeded_ops():
    tf.config.experimental_connect_to_cluster(RESOLVER.cluster_spec(), job_name="chief")

    def draw(seed=1):
        return tf.raw_ops.RandomUniform(shape=[2], dtype=tf.float32, seed=seed)

    def streams(device):
        inner = tf.function(draw)
        outer = tf.function(lambda: inner() + 2 * inner())
        with tf.device(device):
            noisy = tf.data.Dataset.range(2).map(lambda _: draw()).repeat(2)
            shuffled = tf.data.Dataset.range(9).shuffle(9, seed=3).batch(9)
            results = [[draw(), inner(), outer(), list(noisy), list(shuffled)] for _ in range(2)]
            # More kinds of op than a task keeps plans for.
            for seed in range(2, 4200):
                draw(seed)
            return results, draw(), outer()

    close(streams(WORKERS[0]), streams(CHIEF))


def unsupported_ops():
    tf.config.experimental_connect_to_cluster(RESOLVER.cluster_spec(), job_name="chief")

    def window(number):
        variant = tf.raw_ops.WindowOp(inputs=[number], output_types=[tf.int32], output_shapes=[[]])
        return tf.data.experimental.from_variant(variant, tf.TensorSpec([], tf.int32))

    @tf.function
    def with_stocks_help(number):
        with tf.device(CHIEF):
            answer, fact = window(number).reduce(0, tf.add), tf.raw_ops.Fact()
        return answer + 1, tf.strings.length(fact) > 0

    with tf.device(WORKERS[0]):
        kept = tf.constant(2) + 1
        for call in (window, tf.function(window)):
            with pytest.raises(tf.errors.UnimplementedError, match="WindowOp.* stock task"):
                call(kept).cardinality().numpy()
        close(with_stocks_help(kept), (4, True))
        close(tf.function(lambda x: x * 2, jit_compile=True)(kept), 6)
    assert "has the op WindowOp" in Path("worker0.log").read_text()


def strategy_features():
    strategy, coordinator = strategy_and_coordinator()
    with strategy.scope():
        table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["a", "b"], [3, 4]), -1)
        mean, layer = keras.metrics.Mean(), keras.layers.BatchNormalization()
        layer.build((None, 1))
        generator = tf.random.Generator.from_seed(1)

    def step(words):
        numbers = tf.cast(table.lookup(words), tf.float32)
        mean.update_state(numbers)
        layer(numbers[:, None], training=True)
        return tf.reduce_sum(numbers) + 0 * generator.normal([])

    @tf.function
    def scheduled(batches):
        return strategy.reduce("SUM", strategy.run(step, (next(batches),)), None)

    def dataset(_):
        return tf.data.Dataset.from_tensor_slices(["a", "b", "c"]).repeat().batch(3)

    per_worker = tf.function(lambda: strategy.distribute_datasets_from_function(dataset))
    batches = iter(coordinator.create_per_worker_dataset(per_worker))
    # One at a time, since a Keras metric's update is not atomic.
    close([coordinator.schedule(scheduled, (batches,)).fetch() for _ in range(10)], [6] * 10)
    close(mean.result(), 2)
    assert layer.moving_mean.numpy() > 0

    shared = iter(coordinator.create_per_worker_dataset(tf.data.Dataset.from_tensors(["b"]).repeat()))
    close(coordinator.schedule(scheduled, (shared,)).fetch(), 4)

    records = f"{sys.argv[2]}/damaged.tfrecord"
    with tf.io.TFRecordWriter(records) as writer:
        writer.write(b"first")
        writer.write(b"second")
    with open(records, "r+b") as file:
        file.seek(35)
        file.write(b"!")
    coordinator.schedule(tf.function(lambda: tf.data.TFRecordDataset(records).reduce(0, lambda n, _: n + 1)))
    with pytest.raises(
        tf.errors.DataLossError, match=r"(?s)(?=.*damaged\.tfrecord).*\b21\b|corrupted record"
    ):
        coordinator.join()


def datasets():
    strategy, coordinator = strategy_and_coordinator()

    def source():
        return tf.data.Dataset.range(10).shuffle(10, seed=1, reshuffle_each_iteration=False).batch(4)

    expected = [batch.numpy().tolist() for batch in source()]
    with tf.device(WORKERS[0]):
        remote = source().cache().map(lambda batch: batch + 0, tf.data.AUTOTUNE).prefetch(1)
        assert [[batch.numpy().tolist() for batch in remote] for _ in range(2)] == [expected] * 2
        assert len(remote) == 3

    # This one travels to each worker as a graph, and is sharded there.
    distributed = strategy.experimental_distribute_dataset(source().repeat())
    batches = iter(coordinator.create_per_worker_dataset(distributed))
    step = tf.function(lambda batches: next(batches))
    for _ in range(7):
        assert coordinator.schedule(step, (batches,)).fetch().tolist() in expected


def job_features():
    tf.config.experimental_connect_to_cluster(RESOLVER.cluster_spec(), job_name="chief")
    agrees_everywhere(lambda _, x, y: x * y + tf.constant(1.0, name="a.b"), noise(3), noise(3))

    @tf.function
    def mean(value, members, key):
        return tf.raw_ops.CollectiveReduceV2(
            input=value,
            group_size=members,
            group_key=key,
            instance_key=key,
            ordering_token=[],
            merge_op="Add",
            final_op="Div",
            timeout_seconds=30,
        )

    @tf.function
    def everywhere(x):
        results = []
        for index, device in enumerate([*WORKERS, PS[0]]):
            with tf.device(device):
                # tf.function would put the newer op's three members one after another.
                results.append(collective_ops.all_reduce(x * index, 3, 3, 3, "Add", "Div", timeout=30))
        return results

    for caller in (CHIEF, WORKERS[0], WORKERS[0]):
        with tf.device(caller):
            close(everywhere(tf.range(9.0)), [np.arange(9)] * 3)

    def member(index, members, key):
        with tf.device(WORKERS[index]):
            return mean(tf.constant([2.0 * index]), tf.constant(members), tf.constant(key))

    # A first call registers its function on every task, and so would queue behind a member that waits.
    close([member(index, 1, 10 + index) for index in range(2)], [np.zeros(1), np.full(1, 2)])
    for _ in range(2):
        with ThreadPoolExecutor() as pool:
            close(list(pool.map(member, range(2), [2, 2], [2, 2])), [np.ones(1)] * 2)

    folder = Path(sys.argv[2])
    busy = tf.function(lambda x: tf.tanh(x @ x, name="squashed"))
    # Conda's build of TensorFlow lacks the profiler's client, so this makes its call.
    request, response = (
        message_factory.GetMessageClass(load_pool().FindMessageTypeByName(f"tensorflow.Profile{name}"))
        for name in ("Request", "Response")
    )
    profile = grpc.insecure_channel(RESOLVER.cluster_spec().task_address("worker", 0)).unary_unary(
        "/tensorflow.ProfilerService/Profile", request.SerializeToString, response.FromString
    )
    with tf.device(WORKERS[0]):
        busy(square := tf.ones([64, 64])).numpy()
    for is_allowed, root in ((True, folder / "logs"), (False, folder.with_name(folder.name + "-elsewhere"))):
        capture = profile.future(
            request(duration_ms=1000, repository_root=str(root), session_id="run", host_name="w:1")
        )
        while not capture.done():
            with tf.device(WORKERS[0]):
                busy(square).numpy()
        assert root.exists() == is_allowed
        space = (
            (root / "run/w_1.xplane.pb").read_bytes() if is_allowed else capture.result().tool_data[0].data
        )
        plane = xplane_pb2.XSpace.FromString(space).planes[0]
        assert plane.name == "/host:CPU"
        assert any("squashed" in event.name for event in plane.event_metadata.values())

    dump = tf.debugging.experimental.enable_dump_debug_info(str(folder / "dump"), "CURT_HEALTH")
    with tf.device(WORKERS[0]):
        tf.function(lambda x: tf.math.log(x))(tf.constant([0.0])).numpy()
    dump.FlushNonExecutionFiles()
    deadline = time.monotonic() + 30
    while not any(WORKERS[0].encode() in path.read_bytes() for path in folder.glob("dump/*_traces")):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    with debug_events_reader.DebugDataReader(str(folder / "dump")) as reader:
        reader.update()
        assert ("Log", 1) in [(t.op_type, t.debug_tensor_value[1]) for t in reader.graph_execution_traces()]


def faults():
    strategy, coordinator = strategy_and_coordinator()
    with strategy.scope():
        counts = [tf.Variable(0), tf.Variable(0)]

    @tf.function
    def step():
        for _ in tf.range(10):
            for count in counts:
                count.assign_add(1)
        return tf.constant(1)

    def used_devices(steps):
        results = [coordinator.schedule(step) for _ in range(steps)]
        coordinator.join()
        devices = set()
        for result in results:
            with contextlib.suppress(tf.errors.OpError):
                devices.add(result._get_values().backing_device)
        return devices

    used_devices(10)
    for _ in range(200):
        coordinator.schedule(step)
    ask("KILL worker 1")
    coordinator.join()
    assert counts[0].numpy() >= 2100 and used_devices(10) == {WORKERS[0]}
    ask("RESTART worker 1")
    deadline = time.monotonic() + 60
    while WORKERS[1] not in used_devices(10):
        assert time.monotonic() < deadline

    ask("KILL ps 1")
    with pytest.raises(tf.errors.UnavailableError, match="/job:ps/replica:0/task:1"):
        used_devices(10)


if __name__ == "__main__":
    globals()[sys.argv[1]]()
    print("DONE", flush=True)
