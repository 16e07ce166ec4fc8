"""Decompositions and solvers give stock TensorFlow's answers, or where signs are free, valid ones."""

import itertools

import numpy as np
import pytest

from op_cases import COMPLEX, FLOATS, INTEGERS, Case, bad, check, runnel_answers, sample, stock_answers

DTYPES = [np.float32, np.float64, *COMPLEX]
BOTH = (False, True)
SINGULAR = np.array([[1, 0, -1], [-1, 1, 0], [0, -1, 1]], np.float32)


def adjoint(a):
    return np.conj(np.swapaxes(a, -1, -2))


def dominant(shape, dtype):
    """Well conditioned, so that stock's single precision stays near the true answer."""
    return (sample(shape, dtype, -1, 1) + (shape[-1] + 2) * np.eye(*shape[-2:])).astype(dtype)


def square_systems():
    for dtype, shape in itertools.product(DTYPES, [(1, 1), (2, 3, 4, 4), (40, 40), (0, 2, 2), (2, 0, 0)]):
        a, rhs = dominant(shape, dtype), sample((*shape[:-1], 3), dtype)
        yield Case("Cholesky", np.tril(a @ adjoint(a)))
        yield Case("CholeskyGrad", a, sample(shape, dtype, seed=1))
        yield Case("MatrixDeterminant", a[..., ::-1, :] / dtype(shape[-1] + 2), tolerance=1e-4)
        yield Case("LogMatrixDeterminant", a[..., ::-1, :])
        yield Case("Lu", np.roll(a, 1, -2), output_idx_type=np.int64 if dtype in COMPLEX else np.int32)
        yield Case("MatrixSquareRoot", a, tolerance=1e-4 if dtype in (np.float32, np.complex64) else 0)
        yield Case("MatrixLogarithm", a, tolerance=1e-4 if dtype is np.complex64 else 0)
        for flip, lower in itertools.product(BOTH, BOTH):
            yield Case("MatrixTriangularSolve", a, rhs, lower=lower, adjoint=flip)
        for flip in BOTH:
            yield Case("MatrixInverse", a, adjoint=flip)
            yield Case("MatrixSolve", a[..., ::-1, :], rhs, adjoint=flip)
    yield Case("MatrixInverse", dominant((3, 3), np.float16))
    yield Case("MatrixTriangularSolve", dominant((2, 1, 3, 3), np.float32), sample((4, 3, 2)))
    yield Case("Cholesky", np.array([[[1, 2], [2, 1]], [[4, 0], [2, 2]]], np.float32))
    yield Case("MatrixSquareRoot", np.array([[-1.0]], np.float32))
    yield Case("MatrixDeterminant", SINGULAR)
    yield Case("LogMatrixDeterminant", SINGULAR)
    for op in [
        "Cholesky",
        "MatrixDeterminant",
        "Lu",
        "MatrixInverse",
        "MatrixSquareRoot",
        "SelfAdjointEigV2",
    ]:
        yield bad(op, sample((2, 3)))
        yield bad(op, sample(3))
    yield bad("Lu", SINGULAR)
    yield bad("MatrixInverse", SINGULAR)
    yield bad("MatrixSolve", SINGULAR, SINGULAR)
    yield bad("MatrixSolve", sample((1, 2, 2)), sample((2, 2)))
    yield bad("CholeskyGrad", sample((2, 2)), sample((2, 3)))
    yield bad("SelfAdjointEigV2", np.full((3, 3), np.nan, np.float32))
    for op in ["MatrixSolve", "MatrixTriangularSolve", "BandedTriangularSolve", "TridiagonalSolve"]:
        yield bad(op, sample((3, 3)), sample((2, 3)))
        yield bad(op, sample((2, 3, 3)), sample((3, 3, 3)))


def oblong_systems():
    for dtype, shape in itertools.product(DTYPES, [(2, 5, 3), (3, 5), (4, 4), (60, 50), (0, 3, 2)]):
        a, rhs = dominant(shape, dtype), sample((*shape[:-1], 2), dtype)
        for flag in BOTH:
            yield Case("MatrixSolveLs", a, rhs, np.float64(0.5), fast=flag)
            yield Case(
                "Qr", a, full_matrices=flag, tolerance=1e-4 if dtype in (np.float32, np.complex64) else 0
            )
    yield Case("MatrixSolveLs", SINGULAR, sample((3, 1)), np.float64(0), fast=False)
    yield Case("Qr", dominant((3, 2), np.float16))
    yield Case("Svd", np.full((2, 2), np.nan, np.float32))
    yield bad("MatrixSolveLs", np.zeros((3, 2), np.float32), sample((3, 1)), np.float64(0))
    yield bad("MatrixSolveLs", sample((3, 2)), sample((3, 1)), np.float64(-1))
    yield bad("MatrixSolveLs", sample((3, 2)), sample((2, 1)), np.float64(0))


def banded_systems():
    for dtype, n in itertools.product(DTYPES, [1, 2, 7]):
        rhs, bands = sample((2, n, 3), dtype), sample((2, 3, n), dtype, -1, 1)
        for flip, lower in itertools.product(BOTH, BOTH):
            strong = bands[0, :n].copy()
            strong[0 if lower else -1] += 4
            yield Case("BandedTriangularSolve", strong, rhs, lower=lower, adjoint=flip)
        yield Case("TridiagonalMatMul", *np.split(bands, 3, axis=1), rhs)
        yield Case("TridiagonalSolve", bands + np.array([[0], [4], [0]], dtype), rhs, partial_pivoting=False)
        if dtype in (np.float64, np.complex128):
            for perturb in BOTH:
                yield Case("TridiagonalSolve", bands, rhs, perturb_singular=perturb)
    for pivoting in BOTH:
        yield Case("TridiagonalSolve", np.ones((3, 2)), np.ones((2, 1)), partial_pivoting=pivoting)
    for dtype, n in itertools.product([np.float32, np.float64], [1, 2, 3, 6]):
        # Powers of two, so that a pivot of zero is one in either precision.
        singular = np.random.default_rng(n).choice(dtype([0, 0, 1, -1, 2]), (20, 3, n))
        yield Case(
            "TridiagonalSolve", singular, np.ones((20, n, 1), dtype), perturb_singular=True, tolerance=1e-5
        )
    yield bad("TridiagonalSolve", sample((2, 3)), sample((3, 1)))
    yield bad(
        "TridiagonalSolve", sample((3, 3)), sample((3, 1)), partial_pivoting=False, perturb_singular=True
    )
    yield bad("TridiagonalMatMul", sample((1, 3)), sample((1, 2)), sample((1, 3)), sample((3, 1)))
    yield bad("BandedTriangularSolve", sample((0, 2)), sample((2, 1)))
    yield bad("BandedTriangularSolve", np.float32([[1, 0]]), sample((2, 1)))
    for dtype in FLOATS + INTEGERS:
        yield Case("Cross", sample((2, 2, 3), dtype), sample((2, 2, 3), dtype, seed=1))
    yield bad("Cross", sample(2), sample(2))
    yield bad("Cross", sample(3), sample((1, 3)))


@pytest.mark.parametrize("cases", [square_systems, oblong_systems, banded_systems])
def test_answers_are_stocks(cluster, cases):
    check(cluster, cases())


def spectra():
    for dtype in DTYPES:
        for shape, vectors in itertools.product([(2, 5, 3), (3, 5), (20, 20), (1, 1)], BOTH):
            for full in BOTH:
                yield Case("Svd", sample(shape, dtype), compute_uv=vectors, full_matrices=full)
        for shape, vectors in itertools.product([(2, 4, 4), (20, 20), (1, 1)], BOTH):
            a = sample(shape, dtype)
            yield Case("SelfAdjointEigV2", a + adjoint(a), compute_v=vectors)
            yield Case("Eig", a, Tout=np.result_type(dtype, np.complex64), compute_v=vectors)


def test_spectra_are_stocks_and_their_vectors_valid(cluster):
    cases = list(spectra())
    for (case, expected), actual in zip(stock_answers(cases), runnel_answers(cluster, cases), strict=True):
        a, values = case.inputs[0], actual[0]
        tolerance = 2e-4 if a.dtype in (np.float32, np.complex64) else 1e-11

        def near(x, y, case=case, tolerance=tolerance):
            np.testing.assert_allclose(x, y, tolerance, tolerance, err_msg=str(case))

        assert [(x.dtype, x.shape) for x in actual] == [(x.dtype, x.shape) for x in expected], str(case)
        # Rounding may decide the order of a general matrix's eigenvalues.
        if case.op != "Eig":
            near(values, expected[0])
        near(np.sort(abs(values)), np.sort(abs(expected[0])))
        near(abs(values[..., None] - expected[0][..., None, :]).min(-1), 0)
        if actual[1].ndim < 2:
            continue
        count = values.shape[-1]
        near(a @ actual[-1][..., :count], actual[1][..., :count] * values[..., None, :])
        for vectors in actual[1:]:
            near(np.linalg.norm(vectors, axis=-2), 1)
            if case.op != "Eig":
                near(adjoint(vectors) @ vectors - np.eye(vectors.shape[-1]), 0)
