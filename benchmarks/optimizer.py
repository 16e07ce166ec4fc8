"""How long optimising takes beside Grappler, and the peak memory of a model and of a training step."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import tensorflow.compat.v1 as tf
from tensorflow.python.grappler import tf_optimizer

from compare import RUNNEL, prepare

# A child's peak counts its parent's memory at the fork, so a small process starts it.
REPORT_PEAK = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""
RUN_ON_STOCK = """
import sys, numpy, tensorflow.compat.v1 as tf
with tf.Session(graph=tf.Graph()) as session:
    model = tf.saved_model.load(session, ["serve"], sys.argv[1] + "/model")
    signature, x = model.signature_def["serving_default"], numpy.load(sys.argv[1] + "/x.npy")
    for _ in range(5):
        session.run(signature.outputs["y"].name, {signature.inputs["x"].name: x})
"""


def chain(nodes: int) -> tf.GraphDef:
    """Each link is a MatMul, a BiasAdd and their two constants."""
    graph = tf.GraphDef(versions={"producer": tf.GRAPH_DEF_VERSION})
    floats = {"T": tf.AttrValue(type=tf.float32.as_datatype_enum)}
    batch = tf.AttrValue(shape=tf.TensorShape([None, 4]).as_proto())
    graph.node.add(name="x", op="Placeholder", attr={"dtype": floats["T"], "shape": batch})
    random, last = np.random.default_rng(0), "x"
    for link in range(nodes // 4):
        for op, shape in (("MatMul", (4, 4)), ("BiasAdd", (4,))):
            value = tf.AttrValue(tensor=tf.make_tensor_proto(random.normal(size=shape).astype(np.float32)))
            name = f"{op}_{link}"
            graph.node.add(name=f"{name}/weights", op="Const", attr={"dtype": floats["T"], "value": value})
            graph.node.add(name=name, op=op, input=[last, f"{name}/weights"], attr=floats)
            last = name
    graph.node.add(name="y", op="Identity", input=[last], attr=floats)
    return graph


def grappler_seconds(graph: tf.GraphDef) -> float:
    meta_graph = tf.MetaGraphDef(graph_def=graph)
    meta_graph.collection_def["train_op"].node_list.value.append("y")
    start = time.perf_counter()
    tf_optimizer.OptimizeGraph(tf.ConfigProto(), meta_graph)
    return time.perf_counter() - start


def runnel_seconds(graph: tf.GraphDef, folder: Path) -> float:
    """The whole command, with reading and saving the graph. The median of three."""
    (folder / "chain.pb").write_bytes(graph.SerializeToString())
    command = [f"{RUNNEL}", "optimize", f"{folder}/chain.pb", "--output=y", f"--save={folder}/saved.pb"]
    times = []
    for _ in range(3):
        start = time.perf_counter()
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        times.append(time.perf_counter() - start)
    return float(np.median(times))


def peak_mb(*command: str) -> float:
    return int(subprocess.check_output([sys.executable, "-c", REPORT_PEAK, *command])) / 1024


def runnel_peak_mb(workload: str, *options: str) -> float:
    folder = prepare(workload)
    return peak_mb(
        f"{RUNNEL}", "bench", f"{folder}/model", f"--input=x={folder}/x.npy", "--seconds=1", *options
    )


def show(what: str, baseline: str, before: float, after: float) -> None:
    print(f"| {what} | {baseline} | {before:.3g} | {after:.3g} | {after / before:.3f} |", flush=True)


def main() -> None:
    tf.logging.set_verbosity(tf.logging.ERROR)
    print("| Measure | Baseline | Its figure | Runnel | Ratio |\n|---|---|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as name:
        folder, short_chain = Path(name), chain(20_000)
        short = runnel_seconds(short_chain, folder)
        show("optimising 20,000 nodes, s", "Grappler", grappler_seconds(short_chain), short)
        show("optimising 200,000 nodes, s", "Runnel on 20,000", short, runnel_seconds(chain(200_000), folder))

        for workload in ("resnet50_archive", "resnet50"):
            stock = peak_mb(sys.executable, "-c", RUN_ON_STOCK, str(prepare(workload)))
            show(f"peak of {workload}, MB", "stock", stock, runnel_peak_mb(workload))

        config = folder / "config.pbtxt"
        config.write_text(
            "graph_options { rewrite_options { memory_optimization: RECOMPUTATION_HEURISTICS } }"
        )
        plain = runnel_peak_mb("deep_training", f"--output=y={folder}/plain.npy")
        saving = runnel_peak_mb("deep_training", f"--output=y={folder}/saving.npy", f"--config={config}")
        expected = np.load(folder / "plain.npy")
        np.testing.assert_allclose(
            np.load(folder / "saving.npy"), expected, atol=1e-4 * np.abs(expected).max()
        )
        show("peak of deep_training with recomputation, MB", "Runnel without", plain, saving)


if __name__ == "__main__":
    main()
