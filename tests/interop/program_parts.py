"""What a random program's graph is made of. Each `add_` function extends the graph by one part."""

import dataclasses
from collections.abc import Callable

import numpy as np
import tensorflow.compat.v1 as tf

from program_values import PLAIN_KINDS, convolve, draw_values, tolerance_of_sums

raw = tf.raw_ops
TABLE_KEYS = 12


@dataclasses.dataclass
class Value:
    """A tensor that a step may fetch."""

    label: str
    tensor: tf.Tensor
    # The variables and iterators that must be initialised first.
    needs: set = dataclasses.field(default_factory=set)
    # By placeholder, a function that draws its next value.
    feeds: dict = dataclasses.field(default_factory=dict)
    # Fetched from stock alone, for `tolerance`, which takes their values and stock's answer.
    operands: list = dataclasses.field(default_factory=list)
    tolerance: Callable = lambda operands, stocks: 0


@dataclasses.dataclass
class Change:
    """An op that writes to `state`."""

    label: str
    op: tf.Operation
    state: object
    feeds: dict = dataclasses.field(default_factory=dict)


class Parts:
    """All that a program has built so far."""

    def __init__(self, dice):
        self.dice, self.values, self.variables, self.tables, self.iterators = dice, [], [], [], []

    def seeds(self):
        # So few that nodes often share them, and must still count apart.
        return {"seed": self.dice.randint(1, 2), "seed2": self.dice.randint(0, 1)}

    def fed(self, shape, kinds=PLAIN_KINDS):
        declared = self.dice.choice([shape, [None, *shape[1:]]])
        tensor = tf.placeholder(tf.float32, declared)
        return Value("fed", tensor, feeds={tensor: lambda: draw_values(self.dice, shape, kinds)})

    def seeded_integers(self, shape):
        return raw.Cast(
            x=raw.RandomUniformInt(shape=shape, minval=-3, maxval=4, **self.seeds()), DstT=tf.float32
        )


class Variable:
    """Its updates round alike on both sides, so that its value stays the same to the bit."""

    def __init__(self, parts, shape):
        self.parts, self.shape, self.is_ref = parts, shape, parts.dice.random() < 0.5
        self.label = f"{'ref' if self.is_ref else 'resource'} variable"
        make = raw.VariableV2 if self.is_ref else raw.VarHandleOp
        self.handle = make(shape=shape, dtype=tf.float32, shared_name=f"v{len(parts.variables)}")
        start = parts.seeded_integers(shape) if parts.dice.random() < 0.3 else draw_values(parts.dice, shape)
        self.initializer, self.changes = self.assign(start), {}
        parts.variables.append(self)
        parts.values.append(Value(self.label, self.read(), {self}))

    def read(self):
        return (
            raw.Identity(input=self.handle)
            if self.is_ref
            else raw.ReadVariableOp(resource=self.handle, dtype=tf.float32)
        )

    def assign(self, value):
        if self.is_ref:
            return raw.Assign(ref=self.handle, value=value).op
        return raw.AssignVariableOp(resource=self.handle, value=value)

    def draw_change(self):
        kinds = ["assign", "assign", "add", "descend", "ScatterUpdate", "ScatterAdd"]
        # On a resource variable, whether stock's Inplace ops change it depends on what has read it before.
        kind = self.parts.dice.choice(
            [*kinds, "InplaceAdd", "InplaceSub", "InplaceUpdate"] if self.is_ref else kinds
        )
        if kind not in self.changes:
            self.changes[kind] = self.build_change(kind)
        return self.changes[kind]

    def build_change(self, kind):
        is_row = kind[0].isupper()
        fed = self.parts.fed([1, *self.shape[1:]] if is_row else self.shape)
        value, rows, handle = fed.tensor, [self.parts.dice.randrange(self.shape[0])], self.handle
        if kind == "assign":
            op = self.assign(value)
        elif kind == "add":
            op = (
                raw.AssignAdd(ref=handle, value=value)
                if self.is_ref
                else raw.AssignAddVariableOp(resource=handle, value=value)
            )
        elif kind == "descend":
            descend = raw.ApplyGradientDescent if self.is_ref else raw.ResourceApplyGradientDescent
            op = descend(var=handle, alpha=2.0, delta=value)
        elif kind.startswith("Inplace"):
            op = getattr(raw, kind)(x=handle, i=rows, v=value)
        elif self.is_ref:
            op = getattr(raw, kind)(ref=handle, indices=rows, updates=value)
        else:
            op = getattr(raw, f"Resource{kind}")(resource=handle, indices=rows, updates=value)
        return Change(f"{kind} of a {self.label}", getattr(op, "op", op), self, fed.feeds)


class Table:
    """From small integers to rows."""

    def __init__(self, parts, width):
        self.parts, self.width, self.changes = parts, width, {}
        self.handle = raw.MutableHashTableOfTensorsV2(
            key_dtype=tf.int64, value_dtype=tf.float32, value_shape=[width]
        )
        parts.tables.append(self)
        parts.values.append(Value("table's size", raw.LookupTableSizeV2(table_handle=self.handle), {self}))

    def keys(self, count):
        tensor = tf.placeholder(tf.int64, [count])
        return tensor, {tensor: lambda: self.parts.dice.sample(range(TABLE_KEYS), count)}

    def find(self, count):
        keys, feeds = self.keys(count)
        rows = raw.LookupTableFindV2(
            table_handle=self.handle, keys=keys, default_value=np.ones(self.width, "f")
        )
        return Value("table", rows, {self}, feeds)

    def draw_change(self):
        kind = self.parts.dice.choice(["Insert", "Insert", "Remove", "Import"])
        if kind not in self.changes:
            keys, feeds = self.keys(4)
            arguments = {"table_handle": self.handle, "keys": keys}
            if kind != "Remove":
                rows = self.parts.fed([4, self.width])
                arguments["values"], feeds = rows.tensor, feeds | rows.feeds
            op = getattr(raw, f"LookupTable{kind}V2")(**arguments)
            self.changes[kind] = Change(f"{kind} of a table", op, self, feeds)
        return self.changes[kind]


class Iterator:
    """Batches without end, since stock leaves open what else has run in a step that fails."""

    def __init__(self, parts, shape):
        dice = parts.dice
        data = tf.data.Dataset.from_tensor_slices(draw_values(dice, [5, *shape[1:]]))
        choices = {
            "shuffle": lambda: data.shuffle(dice.randint(2, 6), dice.randint(1, 9), dice.random() < 0.7),
            "map": lambda: data.map(lambda row: row + parts.seeded_integers(shape[1:])),
            "prefetch": lambda: data.prefetch(2),
            "repeat": lambda: data.repeat(),
        }
        stages = ["repeat", *(stage for stage in ("shuffle", "map", "prefetch") if dice.random() < 0.6)]
        dice.shuffle(stages)
        for stage in stages:
            data = choices[stage]()
        iterator = tf.data.make_initializable_iterator(data.batch(shape[0], drop_remainder=True))
        self.label, self.initializer = f"iterator ({', '.join(stages)})", iterator.initializer
        self.batch = Value(self.label, iterator.get_next(), {self})
        parts.iterators.append(self)


def draw_input(parts, shape, kinds):
    sources = (
        ["fed"] * 4
        + (["seeded", "iterator"] if np.prod(shape) < 5000 else [])
        + ["table"] * (len(shape) == 2)
    )
    source = parts.dice.choice(sources)
    if source == "fed":
        return parts.fed(shape, kinds)
    if source == "seeded":
        return Value("seeded", parts.seeded_integers(shape))
    return Table(parts, shape[1]).find(shape[0]) if source == "table" else Iterator(parts, shape).batch


def draw_weights(parts, shape):
    """A variable, which other products may read too, or a constant."""
    if parts.dice.random() < 0.25:
        return Value("constant", tf.constant(draw_values(parts.dice, shape)))
    fitting = [variable for variable in parts.variables if variable.shape == shape]
    variable = parts.dice.choice([*fitting, None]) or Variable(parts, shape)
    return Value(variable.label, variable.read(), {variable})


def draw_product(dice):
    """Its name, the shapes of its input and weights, and how TensorFlow and NumPy compute it."""
    kind = dice.choice(
        ["matmul", "matmul", "transposed matmul", "einsum", "convolution", "large convolution", "depthwise"]
    )
    rows, inner, columns = dice.choice([1, 3, 8]), dice.choice([5, 64]), dice.choice([3, 64])
    if kind == "matmul":
        return kind, [rows, inner], [inner, columns], tf.matmul, np.matmul
    if kind == "transposed matmul":
        return (
            kind,
            [rows, inner],
            [columns, inner],
            lambda x, w: tf.matmul(x, w, transpose_b=True),
            lambda x, w: x @ w.T,
        )
    if kind == "einsum":
        return (
            kind,
            [2, rows, inner],
            [inner, columns],
            lambda x, w: raw.Einsum(inputs=[x, w], equation="abi,ij->abj"),
            np.matmul,
        )
    window = {"strides": [1] * 4, "padding": "SAME"}
    if kind == "depthwise":
        return (
            kind,
            [1, 6, 7, 16],
            [3, 3, 16, 1],
            lambda x, w: raw.DepthwiseConv2dNative(input=x, filter=w, **window),
            lambda x, w: convolve(x, w[..., 0]),
        )
    # Only with so many pixels and channels is Winograd's algorithm the faster.
    size, side, channels = (
        (3, dice.choice([28, 37]), 32) if kind.startswith("large") else (dice.choice([1, 3]), 7, 8)
    )
    return (
        kind,
        [1, side, side, channels],
        [size, size, channels, channels],
        lambda x, w: raw.Conv2D(input=x, filter=w, **window),
        convolve,
    )


def add_product(parts):
    """With or without the bias and the activation that Runnel fuses into it."""
    dice = parts.dice
    kind, input_shape, weights_shape, build, formula = draw_product(dice)
    has_relu = dice.random() < 0.4
    # Stock's fused Relu turns NaN into 0.
    kinds = [*PLAIN_KINDS, "no data", "no data" if has_relu else "NaN"]
    operands = [draw_input(parts, input_shape, kinds), draw_weights(parts, weights_shape)]
    result = build(operands[0].tensor, operands[1].tensor)
    if dice.random() < 0.5:
        operands.append(draw_weights(parts, [result.shape[-1]]))
        result = raw.BiasAdd(value=result, bias=operands[2].tensor)

    def tolerance(values, stocks):
        activation = (lambda y: np.maximum(y, 0)) if has_relu else None
        return tolerance_of_sums(lambda x, w, bias=0: formula(x, w) + bias, values, stocks, activation)

    result = raw.Relu(features=result) if has_relu else result
    parts.values.append(combine(kind, result, operands, tolerance))


def add_long_sum(parts):
    length = parts.dice.choice([3000, 70_001, 600_000])
    x = parts.fed([length], ["fractions", "fractions", "mask", "no data"])
    forms = {
        "dot product": (lambda x: raw.Einsum(inputs=[x, x], equation="i,i->"), lambda x: x @ x),
        "row times column": (lambda x: tf.matmul(x[None], x[:, None]), lambda x: x[None] @ x[:, None]),
        "sum": (lambda x: raw.Sum(input=x, axis=0), np.sum),
        "sum of a column": (
            lambda x: raw.Sum(input=tf.stack([x, x], 1), axis=0),
            lambda x: np.full(2, x.sum()),
        ),
    }
    kind = parts.dice.choice(list(forms))
    build, formula = forms[kind]
    value = combine(f"long {kind}", build(x.tensor), [x], lambda *both: tolerance_of_sums(formula, *both))
    parts.values.append(value)


def combine(kind, result, operands, tolerance):
    return Value(
        f"{kind} of {', '.join(x.label for x in operands)}",
        result,
        set().union(*(x.needs for x in operands)),
        {placeholder: draw for x in operands for placeholder, draw in x.feeds.items()},
        [x.tensor for x in operands],
        tolerance,
    )


SEEDED_OPS = {
    "RandomUniform": {"shape": [3], "dtype": tf.float32},
    "RandomUniformInt": {"shape": [2], "minval": 0, "maxval": 1000},
    "RandomStandardNormal": {"shape": [3], "dtype": tf.float32},
    "TruncatedNormal": {"shape": [3], "dtype": tf.float64},
    "RandomShuffle": {"value": list(range(9))},
    "Multinomial": {"logits": [[0.0, 1.0, 0.5]], "num_samples": 8},
    "RandomGamma": {"shape": [3], "alpha": 2.0},
    "RandomPoissonV2": {"shape": [3], "rate": 20.0},
    "UniformCandidateSampler": {
        "true_classes": [[1]],
        "num_true": 1,
        "num_sampled": 4,
        "unique": True,
        "range_max": 99,
    },
    "SampleDistortedBoundingBoxV2": {
        "image_size": [40, 50, 3],
        "bounding_boxes": [[[0.1, 0.1, 0.9, 0.9]]],
        "min_object_covered": 0.1,
    },
    "FractionalMaxPool": {
        "value": np.arange(81, dtype="f").reshape(1, 9, 9, 1),
        "pooling_ratio": [1, 1.5, 1.5, 1],
        "deterministic": True,
    },
}


def add_seeded_op(parts):
    """In the graph itself, or in a function, a branch or a loop."""
    op, seeds, feeds = parts.dice.choice(list(SEEDED_OPS)), parts.seeds(), {}

    def draw():
        result = tf.nest.flatten(getattr(raw, op)(**SEEDED_OPS[op], **seeds))[0]
        return raw.Cast(x=result, DstT=tf.float64)

    place = parts.dice.choice(["graph"] * 9 + ["function", "branch", "loop"])
    if place == "graph":
        result = draw()
    elif place == "function":
        function = tf.function(draw, autograph=False)
        result = function() + 2 * function()
    elif place == "branch":
        choice = tf.placeholder(tf.bool, [])
        result, feeds = tf.cond(choice, draw, lambda: -draw()), {choice: lambda: parts.dice.random() < 0.5}
    else:
        result = tf.while_loop(
            lambda i, _: i < 2, lambda i, x: (i + 1, x / 2 + draw()), (0, draw()), parallel_iterations=1
        )[1]
    parts.values.append(Value(f"seeded {op} in a {place}", result, feeds=feeds, tolerance=lambda *_: 1e-4))


def add_iterator(parts):
    parts.values.append(Iterator(parts, [2, 3]).batch)
