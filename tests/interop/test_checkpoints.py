"""Each of Runnel and stock TensorFlow restores what the other saved."""

import contextlib
import os
import re
import resource
import shutil
import subprocess

import numpy as np
import pytest
import tensorflow.compat.v1 as tf

from cluster import RUNNEL, Cluster, device

CHIEF, PS, WORKER = map(device, ["chief", "ps", "worker"])
V1_DTYPES = "half float32 float64 int8 int16 int32 int64 uint8 bool complex64 string"
DTYPES = V1_DTYPES + " bfloat16 uint16 uint32 uint64 complex128"
DIRECTIONS = pytest.mark.parametrize(
    "saver, restorer", [(PS, CHIEF), (CHIEF, PS)], ids=["to_stock", "from_stock"]
)


@pytest.fixture
def session(cluster):
    with tf.Graph().as_default(), cluster.session() as session:
        yield session


@pytest.fixture
def prefix(cluster, request):
    return str(cluster.folder / re.sub(r"\W", "_", request.node.name))


def sample(name):
    if name == "string":
        return np.array([[b"", b"a\0b", b"\xff" * 300]], object)
    return np.arange(6).reshape(2, 3).astype(tf.as_dtype(name).as_numpy_dtype)


@DIRECTIONS
def test_every_dtype(session, prefix, saver, restorer):
    values = {name: sample(name) for name in DTYPES.split()}
    values |= {"empty": np.zeros((0, 2), "f"), "scalar": np.int32(7), "large": np.arange(3e6)}
    # Enough names for an index of several blocks.
    values |= {f"layer_{i}/{'w' * 50}": np.int64(i) for i in range(200)}
    names = {"prefix": prefix, "tensor_names": list(values), "shape_and_slices": [""] * len(values)}
    feeds = {tf.placeholder(value.dtype): value for value in values.values()}
    with tf.device(saver):
        session.run(tf.raw_ops.SaveV2(**names, tensors=list(feeds)), feeds)
    with tf.device(restorer):
        restored = session.run(tf.raw_ops.RestoreV2(**names, dtypes=[x.dtype for x in feeds]))
    for actual, expected in zip(restored, values.values(), strict=True):
        np.testing.assert_array_equal(actual, expected, strict=True)


@DIRECTIONS
def test_a_tensor_list(session, prefix, saver, restorer):
    names = {"prefix": prefix, "tensor_names": ["list"], "shape_and_slices": [""]}
    with tf.device(saver):
        rows = tf.raw_ops.TensorListFromTensor(tensor=sample("float32"), element_shape=[3])
        session.run(tf.raw_ops.SaveV2(**names, tensors=[rows]))
    with tf.device(restorer):
        (rows,) = tf.raw_ops.RestoreV2(**names, dtypes=[tf.variant])
        stacked = tf.raw_ops.TensorListStack(input_handle=rows, element_shape=[3], element_dtype=tf.float32)
    np.testing.assert_array_equal(session.run(stacked), sample("float32"))


@pytest.mark.parametrize("merger", [CHIEF, WORKER])
@DIRECTIONS
def test_slices_in_several_shards(session, prefix, saver, restorer, merger):
    whole = np.arange(20_000 * 3, dtype="f").reshape(-1, 3)
    # These offsets take one, two and three bytes in a slice's key.
    cuts = [0, 63, 64, 8192, 20_000]
    shards = [f"{prefix}_temp/{start}" for start in cuts[:-1]]
    with tf.device(saver):
        for shard, start, end in zip(shards, cuts, cuts[1:], strict=False):
            spec = f"20000 3 {start},{end - start}:-"
            session.run(
                tf.raw_ops.SaveV2(
                    prefix=shard, tensor_names=["w"], shape_and_slices=[spec], tensors=[whole[start:end]]
                )
            )
    with tf.device(merger):
        session.run(tf.raw_ops.MergeV2Checkpoints(checkpoint_prefixes=shards, destination_prefix=prefix))
    with tf.device(restorer):
        restored = tf.raw_ops.RestoreV2(
            prefix=prefix,
            tensor_names=["w", "w"],
            shape_and_slices=["", "20000 3 60,9000:1,2"],
            dtypes=["float32"] * 2,
        )
    for actual, expected in zip(session.run(restored), [whole, whole[60:9060, 1:]], strict=True):
        np.testing.assert_array_equal(actual, expected)


def test_v1_files_by_pattern(session, cluster):
    values = {name: sample(name) for name in V1_DTYPES.split()}
    with tf.device(CHIEF):
        for shard in range(2):
            columns = slice(0, 1) if shard == 0 else slice(1, 3)
            specs = [f"{len(v)} 3 -:{columns.start},{columns.stop - columns.start}" for v in values.values()]
            save = tf.raw_ops.SaveSlices(
                filename=f"{cluster.folder}/v1-{shard}",
                tensor_names=list(values),
                shapes_and_slices=specs,
                data=[v[:, columns] for v in values.values()],
            )
            session.run(save)
    with tf.device(PS):
        for name, expected in values.items():
            restored = tf.raw_ops.Restore(file_pattern="v1-?", tensor_name=name, dt=name)
            np.testing.assert_array_equal(session.run(restored), expected, strict=True)


def test_a_pattern_cannot_list_other_folders(session, cluster):
    (cluster.folder.parent / "secret").touch()
    with tf.device(PS):
        restored = tf.raw_ops.Restore(file_pattern=".?/sec*", tensor_name="w", dt="float32")
    with pytest.raises(tf.errors.NotFoundError, match="no checkpoint"):
        session.run(restored)


@contextlib.contextmanager
def limit_on_file_size(task, _):
    usual, most = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.prlimit(task.pid, resource.RLIMIT_FSIZE, (1 << 19, most))
    yield tf.errors.OutOfRangeError, "File too large"
    resource.prlimit(task.pid, resource.RLIMIT_FSIZE, (usual, most))


@contextlib.contextmanager
def full_disk(_, disk):
    (disk / "filler").write_bytes(bytes(shutil.disk_usage(disk).free - (1 << 19)))
    yield tf.errors.ResourceExhaustedError, "No space left"
    (disk / "filler").unlink()


@pytest.fixture
def disk(tmp_path, shortage):
    folder = tmp_path / "disk"
    folder.mkdir()
    with contextlib.ExitStack() as stack:
        if shortage is full_disk:
            if subprocess.call(["mount", "-t", "tmpfs", "-o", "size=4m", "none", folder]) != 0:
                pytest.skip("a file system cannot be mounted here")
            stack.callback(subprocess.run, ["umount", "--lazy", folder], check=True)
        yield folder


@pytest.mark.parametrize("master", ["chief", "worker"])
@pytest.mark.parametrize("sharded", [False, True])
@pytest.mark.parametrize("shortage", [limit_on_file_size, full_disk])
def test_a_save_that_finds_no_room_fails_the_client_and_keeps_the_last(disk, master, sharded, shortage):
    prefix = str(disk / "model")
    with (
        tf.Graph().as_default(),
        Cluster(disk.parent) as cluster,
        cluster.through(master).session() as session,
    ):
        with tf.device(PS):
            weights = tf.Variable(tf.ones([1 << 18]), name="weights")
            saver, double = tf.train.Saver(sharded=sharded), weights.assign(weights * 2)

        def saved():
            return set(tf.train.load_variable(prefix, "weights"))

        session.run(weights.initializer)
        saver.save(session, prefix)
        session.run(double)
        with (
            shortage(cluster.processes["ps", 0], disk) as (error, cause),
            pytest.raises(error, match=f"cannot write '{prefix}.*{cause}"),
        ):
            saver.save(session, prefix)
        assert saved() == {1}
        saver.save(session, prefix)
        assert saved() == {2}


def test_stock_reads_what_an_interrupted_save_leaves(tmp_path):
    """Each folder is what a kill or a full disk left, and its name ends with the version that Runnel read."""
    command = [RUNNEL.with_name("durability_test"), "--gtest_filter=*AtAnyPoint*"]
    subprocess.run(command, env=os.environ | {"KEEP_CHECKPOINTS_IN": str(tmp_path)}, check=True)
    folders = list(tmp_path.iterdir())
    assert len(folders) > 100
    for folder in folders:
        reader = tf.train.load_checkpoint(str(folder / "model"))
        version = int(folder.name[-1])
        for name in "ab":
            assert list(reader.get_tensor(name)) == [version] * (40 + version), folder.name
