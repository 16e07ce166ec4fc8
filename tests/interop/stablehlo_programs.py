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
from jax._src.interpreters import mlir
from jax._src.lib import _jax
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import func, stablehlo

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


def element_of(value):
    return str(ir.RankedTensorType(value.type).element_type)


def return_what_is_checked(main):
    """Makes each check's two operands results, as types that NumPy has. Returns each pair's tolerance."""
    block = main.regions[0].blocks[0]
    *body, end = block.operations
    checks = [op for op in body if "@check." in op.get_asm(large_elements_limit=0, use_local_scope=True)]
    if not checks:
        return []
    tolerances = [TOLERANCES.get(element_of(check.operands[0]), 0) for check in checks]
    results = [value for check in checks for value in check.operands]
    with ir.InsertionPoint(end):
        for index, value in enumerate(results):
            if element_of(value) == "bf16":
                wide = ir.RankedTensorType.get(ir.RankedTensorType(value.type).shape, ir.F32Type.get())
                results[index] = stablehlo.convert(wide, value)
        func.ReturnOp(results)
    for op in [end, *checks]:
        op.erase()
    main.attributes["function_type"] = ir.TypeAttr.get(ir.FunctionType.get([], [x.type for x in results]))
    if "res_attrs" in main.attributes:
        del main.attributes["res_attrs"]
    return tolerances


def graph_text(module, inputs, outputs):
    def types(names):
        return "list { " + " ".join(f"type: DT_{DTYPES[name]}" for name in names) + " }"

    escaped = "".join(f"\\{byte:03o}" for byte in module)
    nodes = [
        f'node {{ name: "x{n}" op: "Placeholder" attr {{ key: "dtype" value {{ type: DT_{DTYPES[name]} }} }} }}'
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
    module = ir.Module.parse(text)
    main = ir.SymbolTable(module.operation)["main"]
    tolerances = return_what_is_checked(main)
    block = main.regions[0].blocks[0]
    inputs, outputs = (
        [element_of(x) for x in values] for values in (block.arguments, list(block.operations)[-1].operands)
    )
    scratch.write_text(
        graph_text(
            _jax.mlir.serialize_portable_artifact(module.operation.get_asm(), version), inputs, outputs
        )
    )
    with runnel.Model(scratch) as model:
        try:
            results = list(model.run({}, [f"y:{n}" for n in range(len(outputs))]).values())
        except runnel.Error as error:
            if inputs and "feed a value for each" in error.message:
                return "loaded"
            raise
    for tolerance, a, b in zip(tolerances, results[::2], results[1::2], strict=False):
        if tolerance == 0:
            np.testing.assert_array_equal(a, b, strict=True)
        else:
            scale = np.abs(b[np.isfinite(b)]).max(initial=0)
            np.testing.assert_allclose(a, b, tolerance, tolerance * float(scale), strict=True)
    return "passed" if tolerances else "loaded"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", default="", help="a pattern for the programs' paths")
    parser.add_argument("--version", default=stablehlo.get_current_version(), help="of StableHLO, to write")
    options = parser.parse_args()
    counts = collections.Counter()
    with mlir.make_ir_context(), ir.Location.unknown(), tempfile.TemporaryDirectory() as folder:
        for path in sorted(
            path for path in options.folder.rglob("*.mlir") if re.search(options.only, str(path))
        ):
            try:
                outcome = try_program(path.read_text(), options.version, Path(folder) / "graph.pbtxt")
            except (AssertionError, runnel.Error, ir.MLIRError, _jax.JaxRuntimeError) as error:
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
