"""Each op's arguments, attributes and defaults are those of stock's OpDef."""

import ast
import re

import numpy as np
import tensorflow as tf
from tensorflow.python.framework import op_def_registry

from cluster import signatures

DTYPE_NAMES = {"float32": "float", "float64": "double", "float16": "half"}
WORDS = {"true": True, "false": False, "inf": np.inf, "-inf": -np.inf}


def dtype_name(number):
    name = tf.as_dtype(number).name if number else "invalid"
    return DTYPE_NAMES.get(name, name)


def stock_arguments(arguments):
    return ", ".join(
        f"{a.name}: {'ref ' * a.is_ref}{a.number_attr and a.number_attr + ' * '}"
        + (a.type_attr or a.type_list_attr or dtype_name(a.type))
        for a in arguments
    )


def stock_value(value):
    match value.WhichOneof("value"):
        case "type":
            return dtype_name(value.type)
        case "s":
            return value.s.decode()
        case "shape":
            return "unknown" if value.shape.unknown_rank else [d.size for d in value.shape.dim]
        case "tensor":
            return tf.make_ndarray(value.tensor).tolist()
        case "list":
            items = value.list
            return [*items.i, *items.f, *items.b, *map(bytes.decode, items.s), *map(dtype_name, items.type)]
        case kind:
            return kind and getattr(value, kind)


def parse_value(text, kind):
    if text is None or kind == "type" or text == "unknown":
        return text
    if kind == "string":
        return text[1:-1]
    if kind == "list(type)":
        return re.findall(r"\w+", text)
    value = WORDS[text] if text in WORDS else ast.literal_eval(text)
    return np.float32(value).tolist() if "float" in kind else value


def differences(text):
    head, _, attrs = text.partition(" => ")[0].partition(" where ")
    *traits, name = head.partition("(")[0].split()
    stock = op_def_registry.get(name)
    if stock is None:
        # Runnel's own fused ops begin so.
        return [] if name.startswith("_Runnel") else [f"{name}: stock has no such op"]
    expected = f"{name}({stock_arguments(stock.input_arg)}) -> ({stock_arguments(stock.output_arg)})"
    found = []
    # Runnel may call more ops stateful than stock does, which only keeps them from being folded.
    if name + head[head.index("(") :] != expected or (stock.is_stateful and "stateful" not in traits):
        found.append(f"{head}\n    should be {'stateful ' * stock.is_stateful}{expected}")
    pattern = r"(\w+): ([\w()]+)(?: = ('[^']*'|\[[^]]*]|[^,]+))?"
    ours = {m[1]: (m[2], parse_value(m[3], m[2])) for m in re.finditer(pattern, attrs)}
    theirs = {a.name: (a.type, stock_value(a.default_value)) for a in stock.attr}
    return found + [
        f"{name}.{attr} is {ours.get(attr)}, not {theirs.get(attr)}"
        for attr in ours.keys() | theirs.keys()
        if ours.get(attr) != theirs.get(attr)
    ]


def test_signatures_are_stocks():
    texts = signatures()
    assert len(texts) > 400
    found = [difference for text in texts for difference in differences(text)]
    assert not found, "\n".join(found)
