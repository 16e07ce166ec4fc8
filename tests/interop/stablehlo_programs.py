"""Runs StableHLO's own test programs, from a copy of its repository. It needs JAX, which serialises them.

    RUNNEL_LIBRARY=build/librunnel.so PYTHONPATH=python stablehlo_programs.py STABLEHLO/stablehlo/testdata

Each program's checks become its results, which are compared here. One with no check is only loaded.
"""

import argparse
import collections
import re
import tempfile
from pathlib import Path

import numpy as np
from jax._src.lib import _jax
from jaxlib.mlir.dialects import stablehlo

import runnel

DTYPES = {"i1": "BOOL", "f16": "HALF", "bf16": "BFLOAT16", "f32": "FLOAT", "f64": "DOUBLE"}
DTYPES |= {"complex<f32>": "COMPLEX64", "complex<f64>": "COMPLEX128"}
DTYPES |= {f"{u}i{bits}": f"{u.upper()}INT{bits}" for u in ("", "u") for bits in (4, 8, 16, 32, 64)}
# Relative to the largest finite element that is expected.
TOLERANCES = {
    "f16": 2e-3,
    "bf16": 2e-2,
    "f32": 1e-5,
    "complex<f32>": 1e-5,
    "f64": 1e-12,
    "complex<f64>": 1e-12,
}


# JAX's bindings cannot parse quantised types, though its serialiser can, so programs are edited as text.
CHECK = re.compile(r"^.*@check\.\w+\((%[\w#]+), (%[\w#]+)\).*: \((tensor<.*>), (tensor<.*>)\) ->.*\n", re.M)
MAIN = re.compile(
    r"(func\.func (?:public )?@main\(([^\n]*?)\)) -> ([^\n]*) \{\n(.*?)^    (?:func\.)?return [^\n]*",
    re.M | re.S,
)


def elements_in(types):
    return re.findall(r"tensor<(?:[\d?]+x)*(complex<f\d+>|\w+)>", types)


def return_what_is_checked(text):
    """Makes each check's two operands the results. Gives the program, and its inputs' and results' dtypes."""
    main = MAIN.search(text)
    checks = CHECK.findall(main[4])
    if not checks:
        return text, elements_in(main[2]), elements_in(main[3])
    values, types = (", ".join(item for check in checks for item in check[at : at + 2]) for at in (0, 2))
    changed = f"{main[1]} -> ({types}) {{\n{CHECK.sub('', main[4])}    return {values} : {types}"
    return text.replace(main[0], changed), [], elements_in(types)


def graph_text(module, inputs, outputs):
    def types(names):
        return "list { " + " ".join(f"type: DT_{DTYPES[name]}" for name in names) + " }"

    escaped = "".join(f"\\{byte:03o}" for byte in module)
    nodes = [
        f'node {{ name: "x{n}" op: "Placeholder" '
        f'attr {{ key: "dtype" value {{ type: DT_{DTYPES[name]} }} }} }}'
        for n, name in enumerate(inputs)
    ]
    attrs = {
        "version": "i: 9",
        "module": f's: "{escaped}"',
        "Sout": "list {}",
        "Tin": types(inputs),
        "Tout": types(outputs),
    }
    parts = [f'input: "x{n}"' for n in range(len(inputs))]
    parts += [f'attr {{ key: "{key}" value {{ {value} }} }}' for key, value in attrs.items()]
    return "\n".join([*nodes, f'node {{ name: "y" op: "XlaCallModule" {" ".join(parts)} }}'])


def try_program(text, version, scratch):
    has_checks = "@check." in text
    text, inputs, outputs = return_what_is_checked(text)
    scratch.write_text(graph_text(_jax.mlir.serialize_portable_artifact(text, version), inputs, outputs))
    with runnel.Model(scratch) as model:
        try:
            results = list(model.run({}, [f"y:{n}" for n in range(len(outputs))]).values())
        except runnel.Error as error:
            if inputs and "feed a value for each" in error.message:
                return "loaded"
            raise
    for element, a, b in zip(outputs[::2], results[::2], results[1::2], strict=True) if has_checks else ():
        if element in TOLERANCES:
            a, b = (x.astype(np.complex128 if "complex" in element else np.float64) for x in (a, b))
            scale = np.abs(b[np.isfinite(b)]).max(initial=0)
            np.testing.assert_allclose(a, b, TOLERANCES[element], TOLERANCES[element] * scale, strict=True)
        else:
            np.testing.assert_array_equal(a, b, strict=True)
    return "passed" if has_checks else "loaded"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", default="", help="a pattern for the programs' paths")
    parser.add_argument("--version", default=stablehlo.get_current_version(), help="of StableHLO, to write")
    options = parser.parse_args()
    counts = collections.Counter()
    with tempfile.TemporaryDirectory() as folder:
        for path in sorted(
            path for path in options.folder.rglob("*.mlir") if re.search(options.only, str(path))
        ):
            try:
                outcome = try_program(path.read_text(), options.version, Path(folder) / "graph.pbtxt")
            except (AssertionError, runnel.Error, _jax.JaxRuntimeError) as error:
                outcome = (
                    "failed" if isinstance(error, AssertionError | runnel.Error) else "not written by JAX"
                )
                print(
                    path.relative_to(options.folder), outcome, " ".join(str(error).split())[:300], flush=True
                )
            counts[outcome] += 1
    print(dict(counts))


if __name__ == "__main__":
    main()
