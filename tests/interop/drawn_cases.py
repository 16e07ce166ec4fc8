"""Draws calls of an op from its signature alone, and has stock TensorFlow answer them.

Most random calls are invalid, so stock sifts them: it keeps some that it accepts, and some that it refuses
although they differ from an accepted one in a single argument. Stock may crash or hang on such a call, so
this runs as a program of its own, which forks and carries on past the call:

    drawn_cases.py OUTPUT SEED OP...
"""

import contextlib
import dataclasses
import mmap
import os
import pickle
import random
import resource
import signal
import sys

import numpy as np
import tensorflow as tf
from tensorflow.python.eager import context, execute
from tensorflow.python.framework import op_def_library, op_def_registry

from op_cases import NO_KERNEL, NUMBERS

TRIES, ACCEPTED, REFUSED = 250, 16, 8
DTYPES = [tf.as_dtype(dtype) for dtype in [*NUMBERS, np.bool_, np.object_]]
# They need files, or other nodes around them.
NOT_ALONE = {
    "ReadFile",
    "MatchingFiles",
    "Enter",
    "Exit",
    "NextIteration",
    "Switch",
    "Batch",
    "Unbatch",
    "UnbatchGrad",
}
WORDS = [b"", b"a", b"12", b"-3.5", b"a b  c", b"Ab,c", "é€".encode()]
SPECIAL = [np.nan, np.inf, -np.inf, -0.0, 0.0, 1.0]
# Inputs and attributes whose name tells their form.
SCALARS = (
    "axis",
    "reduction_indices",
    "dim",
    "num_",
    "depth",
    "_value",
    "min",
    "max",
    "threshold",
    "limit",
    "delta",
    "start",
    "lower",
    "upper",
)
PER_AXIS = ("shape", "dims", "multiples", "perm", "begin", "end", "size", "strides")
WINDOWS = ("strides", "ksize", "dilations", "rates", "ksizes")


@dataclasses.dataclass
class Drawn:
    op: str
    attrs: dict
    # By name: an array, or a list of them.
    inputs: dict
    # Stock's outputs, or the code and message of its error.
    answer: object = None
    # The shapes that stock infers for the outputs.
    shapes: list = None
    # As `answer`, once the test has asked.
    runnels_answer: object = None

    def __str__(self):
        arrays = [
            f"{x.dtype}{list(x.shape)}={x.ravel()[:6]}" for x in tf.nest.flatten(list(self.inputs.values()))
        ]
        return f"{self.op}({', '.join(arrays)}) {self.attrs}"


def can_draw(op):
    """Whether it is a plain function of plain tensors."""
    plain = {0, *(dtype.as_datatype_enum for dtype in DTYPES)}
    kinds = {"type", "list(type)", "int", "list(int)", "float", "bool", "string"}
    arguments = [*op.input_arg, *op.output_arg]
    return (
        op.name not in NOT_ALONE
        and not op.name.startswith("_")
        and op.input_arg
        and op.output_arg
        and not op.is_stateful
        and all(argument.type in plain and not argument.is_ref for argument in arguments)
        and all(attr.type in kinds or attr.HasField("default_value") for attr in op.attr)
    )


def draw_attr(dice, attr, rank):
    allowed, has_default = attr.allowed_values.list, attr.HasField("default_value")
    if attr.type in ("type", "list(type)"):
        dtypes = [d for d in DTYPES if not allowed.type or d.as_datatype_enum in allowed.type] or DTYPES
        dtype = dice.choice(dtypes[: dice.choice([2, len(dtypes), len(dtypes)])])
        return dtype if attr.type == "type" else [dtype] * dice.randint(1, 2)
    if attr.type == "bool":
        return dice.random() < 0.5
    if allowed.s:
        return dice.choice(allowed.s).decode()
    if has_default and (attr.type not in ("int", "float", "list(int)") or dice.random() < 0.6):
        return None
    if attr.type == "int":
        return max(dice.randint(-1, 3), attr.minimum if attr.has_minimum else -1)
    if attr.type == "float":
        return dice.choice([0.25, 1.0, 2.0])
    if attr.name in WINDOWS:
        return [1, *(dice.randint(1, 2) for _ in range(max(rank, 4) - 2)), 1]
    return dice.choice(WORDS).decode() if attr.type == "string" else [dice.randint(0, 2)] * dice.randint(0, 2)


def draw_shape(dice, name, base):
    if dice.random() < 0.7 and any(word in name for word in SCALARS):
        return ()
    if dice.random() < 0.7 and any(word in name for word in PER_AXIS):
        return (len(base),)
    if dice.random() < 0.7 and name in ("paddings", "crops"):
        return (len(base), 2)
    stretched = tuple(dice.choice([size, 1]) for size in base)
    return dice.choice(
        [base, base, base, base, (), (), base[:1], base[-1:], base[1:], stretched, (dice.randint(0, 4),)]
    )


def draw_array(dice, dtype, shape):
    count, style = int(np.prod(shape)), dice.random()
    if dtype == tf.string:
        values = [dice.choice(WORDS) for _ in range(count)]
    elif dtype.is_integer or dtype.is_bool:
        low = -2 if style < 0.25 and not dtype.is_unsigned else 0 if style < 0.8 else 1
        values = [dice.randint(low, 1 if dtype.is_bool else 3) for _ in range(count)]
        values = sorted(values) if style > 0.6 else values
        if style < 0.02 and count and not dtype.is_bool:
            values[0] = dtype.max if dtype.size != 4 else dtype.min
    else:
        values = [dice.uniform(-3, 3) if style < 0.6 else dice.uniform(0.1, 0.9) for _ in range(count)]
        if dtype.is_complex:
            values = [complex(value, dice.uniform(-1, 1)) for value in values]
        elif style < 0.12:
            values = [dice.choice([value, *SPECIAL]) for value in values]
    return np.array(values, dtype.as_numpy_dtype).reshape(shape)


def draw_call(dice, op):
    rank = dice.choice(
        [4, 4, 5] if any(attr.name in WINDOWS for attr in op.attr) else [0, 1, 1, 2, 2, 2, 3, 4]
    )
    side = dice.choice([None, None, 2, 3])
    base = tuple(side or dice.choice([0, *[1, 2, 3, 4] * 4]) for _ in range(rank))
    attrs = {attr.name: draw_attr(dice, attr, rank) for attr in op.attr}
    for name in WINDOWS if str(attrs.get("data_format")).startswith("NC") else []:
        if attrs.get(name):
            attrs[name] = [1, 1, *attrs[name][1:-1]]
    inputs = {}
    for argument in op.input_arg:
        if argument.type_list_attr:
            dtypes = attrs[argument.type_list_attr]
        else:
            dtypes = [attrs[argument.type_attr] if argument.type_attr else tf.as_dtype(argument.type)]
        if argument.number_attr:
            attrs[argument.number_attr] = max(attrs[argument.number_attr] or 0, 1)
            dtypes *= attrs[argument.number_attr]
        arrays = [draw_array(dice, dtype, draw_shape(dice, argument.name, base)) for dtype in dtypes]
        inputs[argument.name] = arrays if argument.type_list_attr or argument.number_attr else arrays[0]
    return Drawn(op.name, {name: value for name, value in attrs.items() if value is not None}, inputs)


def vary(dice, op, call):
    """The same call with one input or one plain attribute drawn again."""
    call = Drawn(call.op, dict(call.attrs), dict(call.inputs))
    lengths = {argument.number_attr for argument in op.input_arg}
    plain = [
        attr for attr in op.attr if "type" not in attr.type and attr.name not in {*lengths, "data_format"}
    ]
    first = tf.nest.flatten(call.inputs[op.input_arg[0].name])[0]
    if plain and dice.random() < 0.3:
        attr = dice.choice(plain)
        if (value := draw_attr(dice, attr, first.ndim)) is not None:
            call.attrs[attr.name] = value
        return call
    name = dice.choice(list(call.inputs))

    def again(array):
        shape = dice.choice(
            [array.shape, array.shape, draw_shape(dice, name, first.shape), (*array.shape, 1)]
        )
        return draw_array(dice, tf.as_dtype(array.dtype), shape)

    call.inputs[name] = tf.nest.map_structure(again, call.inputs[name])
    return call


def graph_of(call, inputs_are_fed):
    """Kernels may take a shortcut on constants, so inputs come both ways."""
    graph, feeds = tf.compat.v1.GraphDef(), {}
    op = op_def_registry.get(call.op)
    node = graph.node.add(name="op", op=call.op)
    for attr in op.attr:
        if attr.name in call.attrs:
            node.attr[attr.name].CopyFrom(
                op_def_library.value_to_attr_value(call.attrs[attr.name], attr.type, attr.name)
            )
    for array in (x for value in call.inputs.values() for x in tf.nest.flatten(value)):
        source = graph.node.add(
            name=f"input{len(node.input)}", op="Placeholder" if inputs_are_fed else "Const"
        )
        tensor = tf.make_tensor_proto(array, tf.as_dtype(array.dtype))
        source.attr["dtype"].type = tensor.dtype
        if inputs_are_fed:
            feeds[source.name] = tensor
        else:
            source.attr["value"].tensor.CopyFrom(tensor)
        node.input.append(source.name)
    return graph, feeds


def ask_stock(call):
    """Sets the answer, unless the call never reaches a kernel."""
    op = op_def_registry.get(call.op)
    attrs = {attr.name: attr.default_value.i for attr in op.attr} | call.attrs
    count = sum(
        len(attrs[out.type_list_attr]) if out.type_list_attr else attrs.get(out.number_attr, 1)
        for out in op.output_arg
    )
    inputs = [tf.constant(x) for value in call.inputs.values() for x in tf.nest.flatten(value)]
    plain = tf.nest.map_structure(lambda x: getattr(x, "as_datatype_enum", x), call.attrs)
    try:
        outputs = execute.quick_execute(call.op, count, inputs, sum(plain.items(), ()), context.context())
        call.answer = [output.numpy() for output in outputs]
    except tf.errors.OpError as error:
        if not any(phrase in error.message for phrase in NO_KERNEL):
            call.answer = (error.error_code, error.message)


def is_well_formed(call):
    """Many of stock's kernels take what its own shape functions refuse, and answer with nonsense."""
    if sum(np.size(output) for output in call.answer) > 1 << 16:
        return False
    with tf.Graph().as_default(), contextlib.suppress(ValueError):
        (node,) = tf.import_graph_def(graph_of(call, inputs_are_fed=False)[0], return_elements=["op"])
        call.shapes = [output.shape for output in node.outputs]
        return True
    return False


def sift(op, seed, fatal, note_try):
    accepted, refused = [], []
    for number in range(TRIES):
        dice = random.Random(f"{seed} {op.name} {number}")
        is_variant = accepted and dice.random() < 0.5
        if (op.name, number) in fatal:
            continue
        note_try(number)
        with contextlib.suppress(TypeError, ValueError):
            call = vary(dice, op, dice.choice(accepted)) if is_variant else draw_call(dice, op)
            ask_stock(call)
            if isinstance(call.answer, list) and len(accepted) < ACCEPTED:
                accepted += [call] if is_well_formed(call) else []
            elif isinstance(call.answer, tuple) and is_variant and len(refused) < REFUSED:
                refused.append(call)
        if (len(accepted), len(refused)) == (ACCEPTED, REFUSED):
            break
    return accepted + refused


def work(output, seed, names, first, fatal, progress):
    resource.setrlimit(resource.RLIMIT_DATA, (3 << 30, 3 << 30))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    for index in range(first, len(names)):

        def note_try(number, index=index):
            progress[:] = b"%8d %8d" % (index, number)
            signal.setitimer(signal.ITIMER_PROF, 3)

        calls = sift(op_def_registry.get(names[index]), seed, fatal, note_try)
        with open(output, "ab") as file:
            pickle.dump((names[index], [dataclasses.astuple(call) for call in calls]), file)
    os._exit(0)


def main(output, seed, *names):
    first, fatal, progress = 0, set(), mmap.mmap(-1, 17)
    while True:
        if (child := os.fork()) == 0:
            work(output, seed, names, first, fatal, progress)
        status = os.waitpid(child, 0)[1]
        if not os.WIFSIGNALED(status):
            return os.WEXITSTATUS(status)
        first, number = map(int, progress[:].split())
        fatal.add((names[first], number))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
