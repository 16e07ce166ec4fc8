"""Writes programs.npz: small JAX programs as StableHLO, each with inputs and with JAX's own answers.

    python write_programs.py        with JAX 0.9

Its arrays are NAME/module, NAME/platforms, NAME/in/N and NAME/out/N. The first axis of `b` is open.
"""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jax import export, lax
from jax._src.lib import _jax

jax.config.update("jax_enable_x64", True)
random = np.random.default_rng(0)
arrays = {}


def floats(*shape):
    return random.normal(size=shape).astype("f")


def add(name, function, *inputs, open_batch=False, platforms=("cpu",), version=None):
    (b,) = export.symbolic_shape("b")
    specs = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in inputs]
    if open_batch:
        specs[0] = jax.ShapeDtypeStruct((b, *inputs[0].shape[1:]), inputs[0].dtype)
    exported = export.export(jax.jit(function, keep_unused=True), platforms=platforms)(*specs)
    text = exported.mlir_module()
    module = (
        _jax.mlir.serialize_portable_artifact(text, version) if version else exported.mlir_module_serialized
    )
    arrays[f"{name}/module"] = np.frombuffer(module, np.uint8)
    arrays[f"{name}/platforms"] = np.array(platforms, "S")
    for side, values in (("in", inputs), ("out", jax.tree.leaves(jax.jit(function)(*inputs)))):
        arrays.update({f"{name}/{side}/{index}": np.asarray(value) for index, value in enumerate(values)})


def convolve(x, w, strides, padding, layout=("NHWC", "HWIO", "NHWC"), **options):
    return lax.conv_general_dilated(x, w, strides, padding, dimension_numbers=layout, **options)


def layers(x, w, scale):
    x = jax.nn.relu(convolve(x, w, (1, 1), "SAME") * scale + 1)
    x = lax.reduce_window(x, np.float32(-np.inf), lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "SAME")
    x = convolve(x, w[:, :, :1], (2, 1), "SAME", feature_group_count=4)
    x = lax.conv_transpose(x, w.transpose(0, 1, 3, 2), (2, 2), "SAME")
    return jax.nn.softmax(jax.nn.gelu(jax.nn.sigmoid(x), approximate=False))


def other_convolutions(x, w):
    return (
        convolve(x, w, (2, 1), ((-1, 2), (0, 1)), lhs_dilation=(2, 3), rhs_dilation=(1, 2)),
        convolve(x, w, (1, 1), "VALID", batch_group_count=2),
        convolve(x[:, 0], w[0], (2,), "SAME", ("NHC", "HIO", "NCH")),
        convolve(x[:, None], w[None], (1, 1, 2), "SAME", ("NDHWC", "DHWIO", "NDHWC")),
        convolve(
            (x * 9).astype("i"), (w * 9).astype("i")[:, :, :1, :3], (1, 2), "SAME", feature_group_count=3
        ),
    )


def windows(x):
    def pooled(x):
        return lax.reduce_window(x, np.float32(-np.inf), lax.max, (1, 3, 2), (1, 2, 2), "SAME").sum()

    zero = np.float32(0)
    average = lax.reduce_window(x, zero, lax.add, (1, 3, 1), (1, 2, 1), "SAME")
    spread = lax.reduce_window(
        x, zero, lax.add, (1, 2, 2), (1, 1, 1), ((0, 0), (1, 0), (0, 1)), (1, 2, 1), (1, 1, 2)
    )
    return (
        average,
        spread,
        jax.grad(pooled)(x),
        jnp.cumsum(x, 0),
        lax.cummax(x, 1, reverse=True),
        jnp.cumprod(x, 1),
    )


def cell(x, w):
    def step(h, item):
        forget, fresh = jnp.split(h @ w + jnp.tile(item, 2), 2, -1)
        h = jax.nn.sigmoid(forget) * h + jnp.tanh(fresh)
        return h, h

    return lax.scan(step, jnp.zeros_like(x[:, 0]), x.swapaxes(0, 1))


def branches(x, n):
    chosen = lax.switch(n, [jnp.negative, lambda v: v * n, jnp.exp], x)
    nested = lax.fori_loop(0, n + 2, lambda i, v: lax.cond(i % 2 == 0, lambda: v + x, lambda: v * 2), x)
    return chosen, nested, lax.while_loop(lambda v: v.sum() > 1e9, jnp.sin, x)


def indexing(x, at):
    batched = jax.vmap(lambda row, i: row.at[i].mul(3)[i + 1])(x, at[: x.shape[0]])
    applied = x.at[at % 4].apply(jnp.sin, unique_indices=False)
    box = lax.dynamic_update_slice(x, lax.dynamic_slice(x, (at[0], at[3]), (2, 3)), (at[2], at[1]))
    return (
        x.at[at].get(mode="fill", fill_value=7),
        x.at[:, at].add(1),
        x.at[at].max(0.5),
        batched,
        applied,
        box,
    )


def ranking(x):
    rounded = x.round()
    pairs = lax.sort((rounded, x[::-1], x), 0, num_keys=2)
    least = lax.approx_min_k(jnp.nan_to_num(x, nan=9.0), 2, recall_target=0.99)
    return (
        jnp.argsort(rounded, 1),
        jnp.sort(x, 0, descending=True),
        pairs,
        lax.top_k(x, 3),
        least,
        jnp.argmax(rounded, 1),
    )


def integers(a, b, x):
    shifts = lax.shift_left(a, b), lax.shift_right_logical(a, b), lax.shift_right_arithmetic(a, b)
    casts = [x.astype(dtype) for dtype in ("i1", "u1", "i4", "u4", "i8")]
    return lax.div(a, b), lax.rem(a, b), shifts, lax.clz(a), casts, lax.round(x)


def narrow(x):
    kinds = (
        jnp.float8_e4m3fn,
        jnp.float8_e5m2,
        jnp.float8_e4m3fnuz,
        jnp.float8_e5m2fnuz,
        jnp.float8_e4m3b11fnuz,
    )
    small = x.clip(-7, 7).astype(jnp.int4)
    return (
        [x.astype(kind).astype("f") for kind in kinds],
        (small + small).astype("i"),
        lax.reduce_precision(x, 5, 3),
    )


def bits(key):
    algorithms = (
        lax.RandomAlgorithm.RNG_THREE_FRY,
        lax.RandomAlgorithm.RNG_PHILOX,
        lax.RandomAlgorithm.RNG_DEFAULT,
    )
    draws = [((3, 5), "u4"), ((3, 4, 2), "u4"), ((3,), "u8"), ((7,), "u1"), ((), "u4")]
    return [lax.rng_bit_generator(key, *draw, algorithm) for algorithm in algorithms for draw in draws]


def factors(a):
    square = a[:, :4] @ a[:, :4].conj().mT + np.eye(4, dtype=a.dtype)
    u, s, vt = jnp.linalg.svd(a, full_matrices=False)
    values, vectors = jnp.linalg.eigh(square, UPLO="U", symmetrize_input=False)
    solved = jax.scipy.linalg.solve_triangular(square, square, trans="C", unit_diagonal=True)
    spectrum = jnp.sort(abs(jnp.linalg.eigvals(a[:, :4])))
    rebuilt = (u * s[:, None]) @ vt, (vectors * values[:, None]) @ vectors.conj().mT
    cholesky = jnp.linalg.cholesky(square), jnp.isnan(jnp.linalg.cholesky(-square))
    return (
        cholesky,
        jnp.linalg.inv(square),
        lax.linalg.lu(a),
        jnp.linalg.qr(a, "complete"),
        rebuilt,
        solved,
        spectrum,
    )


def by_platform(x):
    return lax.platform_dependent(x, cpu=jnp.tanh, cuda=jnp.exp) + jnp.linalg.cholesky(
        x @ x.T + np.eye(3, dtype="f")
    )


def early(x, w):
    return jnp.tanh(x @ w).at[1].add(2)[::-1], lax.fori_loop(0, 3, lambda i, v: v * 2 + (v > 0), x), x > 0


add("layers", layers, floats(2, 7, 6, 3), floats(3, 3, 3, 4), floats(4), open_batch=True)
add("other_convolutions", other_convolutions, floats(2, 5, 4, 3), floats(2, 3, 3, 4))
add("windows", windows, floats(9, 11, 3), open_batch=True)
add("cell", cell, floats(3, 5, 4), floats(4, 8), open_batch=True)
add("branches", branches, floats(3, 2), np.int32(1), open_batch=True)
add("indexing", indexing, floats(4, 5), np.int32([1, 9, 1, -2, 3]))
add("ranking", ranking, np.where(floats(7, 11) > 1.5, np.float32("nan"), floats(7, 11)))
edges = np.float32([np.nan, np.inf, -np.inf, 300.5, -2.5, 2**31, -0.4, 1e19])
add("integers", integers, np.int32([7, -7, -(2**31), 5, 0, 1]), np.int32([0, 2, -1, 32, 31, -3]), edges)
add("narrow", narrow, np.concatenate([floats(40) * 10 ** floats(40), np.float32([0, -0.0, 1e6, -460, 470])]))
add("bits", bits, np.uint32([1, 2, 2**32 - 1, 2**32 - 1]))
add("random", lambda x: x + jax.random.normal(jax.random.key(3), x.shape, "f"), floats(3, 5), open_batch=True)
add("factors", factors, floats(2, 5, 4).astype("d"), open_batch=True)
add("complex_factors", factors, (floats(2, 5, 4) + 1j * floats(2, 5, 4)).astype("D"))
add(
    "spectra",
    lambda x: (jnp.fft.irfft2(jnp.fft.rfft2(x) * 2, x.shape[1:]), jnp.fft.fft(x)),
    floats(2, 4, 6),
    open_batch=True,
)
add("platforms", by_platform, floats(3, 3), platforms=("cuda", "cpu"))
add("unknown_call", lambda x: lax.linalg.hessenberg(x), floats(3, 3))
for release in ("0.9.0", "0.12.0", "0.14.0", "0.15.0", "1.0.0"):
    add(f"version_{release}", early, floats(3, 4), floats(4, 2), version=release)
np.savez_compressed(Path(__file__).with_name("programs.npz"), **arrays)
