"""The math ops give stock TensorFlow's answers, on every dtype for which stock has a kernel."""

from itertools import product

import numpy as np
import pytest

from op_cases import COMPLEX, FLOATS, INTEGERS, NUMBERS, Case, bad, check, i32, i64, sample

EDGES = [0, -0.0, 0.5, -0.5, 1, -1, 1.5, 2.5, -2.5, 6, 7, 30, -30, 200, -200, 1e-4, np.inf, -np.inf, np.nan]
EXTREMES = [709.5, 711, -700, 1e-30, -1e-30, 88.5, -87, 9999, 1e6, -1e10, 1e30]
UNARY = """Abs Neg Sign Square Sqrt Rsqrt Reciprocal Inv Floor Ceil Round Rint Exp Expm1 Log Log1p Sin Cos Tan
    Asin Acos Atan Sinh Cosh Asinh Acosh Atanh Erf Erfc IsNan IsInf IsFinite Invert PopulationCount Relu Relu6
    Elu Selu Softplus Softsign Sigmoid Tanh LeakyRelu"""
BINARY = """Add AddV2 Sub Mul Maximum Minimum SquaredDifference Atan2 NextAfter DivNoNan MulNoNan Xdivy Xlogy
    Xlog1py BitwiseAnd BitwiseOr BitwiseXor LeftShift RightShift Less LessEqual Greater GreaterEqual Equal
    NotEqual ApproximateEqual"""
DIVISIONS = "Div RealDiv TruncateDiv FloorDiv Mod TruncateMod FloorMod"
GRADIENTS = """ReluGrad Relu6Grad LeakyReluGrad EluGrad SeluGrad SoftplusGrad SoftsignGrad TanhGrad
    SigmoidGrad SqrtGrad RsqrtGrad ReciprocalGrad InvGrad"""
BESSEL_KINDS = "I0 I1 J0 J1 K0 K0e K1 K1e Y0 Y1"
BROADCASTS = [
    ((), ()),
    ((), (37,)),
    ((1, 1), ()),
    ((5, 1), (1, 19)),
    ((2, 1, 3, 1), (4, 1, 5)),
    ((300, 3), (3,)),
    ((4, 700, 5), (4, 700, 1)),
    ((0, 3), (1, 3)),
    ((600, 401), (600, 401)),
    ((600, 401), (401,)),
]


def unary():
    for op in UNARY.split():
        # Stock's Round turns every integer into 0.
        yield from (Case(op, sample(37, dtype)) for dtype in (FLOATS if op == "Round" else NUMBERS))
        yield from (Case(op, np.array(EDGES + EXTREMES, dtype)) for dtype in (np.float32, np.float64))
    yield from (Case("Tanh", sample(shape)) for shape in [(), (0, 2), (300, 301)])
    yield Case("LogicalNot", sample(37, np.bool_))
    yield Case("LeakyRelu", sample(37), alpha=1.5)
    for dtype, part in zip(COMPLEX, FLOATS, strict=False):
        yield from (Case(op, sample(9, dtype), Tout=part) for op in ("Real", "Imag", "Angle", "ComplexAbs"))
        yield Case("Conj", sample(9, dtype))
        yield Case("Complex", sample((2, 1), part), sample(3, part), Tout=dtype)


def special_functions():
    for dtype in FLOATS:
        x, positive = sample(37, dtype, -0.99, 0.99), sample(37, dtype, 1.1, 9, seed=1)
        yield from (Case(op, x, tolerance=1e-4) for op in ("Erfinv", "Ndtri", "Lgamma", "Digamma"))
        yield from (Case(op, sample(37, dtype, -20, 20)) for op in ("BesselI0e", "BesselI1e"))
        yield from (Case(op, positive, positive[::-1]) for op in ("Igamma", "Igammac", "Zeta"))
        yield from (Case(f"Bessel{kind}", positive) for kind in BESSEL_KINDS.split())
        yield from (Case(op, positive, positive[::-1]) for op in ("IgammaGradA", "RandomGammaGrad"))
        yield from (
            Case("Betainc", positive, b, abs(x), tolerance=1e-4) for b in (positive[::-1], positive[0])
        )
        yield Case("Polygamma", np.floor(positive / 3).astype(dtype), positive)
    yield from (Case("Polygamma", [1.0, 3.0], np.inf), Case("Zeta", np.inf, [3.0, 200.0]))
    yield from (Case(op, np.float64(EDGES)) for op in ("Erfinv", "Ndtri", "Lgamma", "Digamma"))


def binary():
    for op, dtype in product(BINARY.split() + GRADIENTS.split(), NUMBERS):
        yield Case(op, sample(37, dtype), sample(37, dtype, seed=1))
    for op, dtype in product(DIVISIONS.split(), NUMBERS):
        divisors = sample(37, dtype)
        yield Case(op, sample(37, dtype, -40, 40), np.where(divisors == 0, dtype(3), divisors))
    yield from (Case("Pow", sample(37, dtype), sample(37, dtype, 0, 4, seed=1)) for dtype in NUMBERS)
    yield from (Case("Pow", sample(37), exponent) for exponent in (2.0, 3.0, 0.5, -1.0))
    yield from (Case(op, [[True], [False]], [True, False]) for op in ("LogicalAnd", "LogicalOr", "Equal"))
    yield from (Case(op, sample(99) > 0, sample(99, seed=1) > 0) for op in ("LogicalAnd", "LogicalOr"))
    yield from (Case(op, [["a"], ["b"]], ["a", "", "c"]) for op in ("Add", "Equal", "NotEqual"))
    yield from (Case(op, [1, 2], [1, 2, 3], incompatible_shape_error=False) for op in ("Equal", "NotEqual"))
    yield from (bad(op, [1, 2], [1, 2, 3]) for op in ("Add", "Equal", "ReluGrad"))
    yield from (bad(op, [1, 2], [1, 0]) for op in ("Div", "FloorDiv", "FloorMod", "Mod"))
    yield bad("Pow", 2, -1)


def binary_edges():
    ops = (
        "Add Mul Maximum Minimum Pow Atan2 DivNoNan MulNoNan Xdivy Xlogy Less GreaterEqual Equal NotEqual "
        + f"SqrtGrad RsqrtGrad ReciprocalGrad InvGrad {DIVISIONS}"
    )
    for op, dtype in product(ops.split(), (np.float32, np.float64)):
        yield Case(op, *(np.array(side, dtype) for side in np.meshgrid(EDGES, EDGES)))


def broadcasting():
    for (a, b), dtype in product(BROADCASTS, (np.float32, np.int64, np.float16)):
        x, y = sample(a, dtype), sample(b, dtype, seed=1)
        yield from (Case("Sub", x, y), Case("Sub", y, x), Case("Less", x, y))
        yield from (Case("SelectV2", x > 0, x, y), Case("SelectV2", y > 0, x, y))
        yield from (Case(op, i32(*a), i32(*b)) for op in ("BroadcastArgs", "BroadcastGradientArgs"))


def selections():
    for dtype in [*NUMBERS, np.object_]:
        x, y = sample((3, 20), dtype), sample((3, 20), dtype, seed=1)
        yield from (Case("Select", sample(shape, np.bool_), x, y) for shape in [(), 3, (3, 20)])
        yield from (Case("AddN", (x, y, x, y)[:count]) for count in (1, 2, 4))
    for dtype in FLOATS + INTEGERS:
        x = sample(37, dtype)
        yield from (Case("ClipByValue", x, low, dtype(2)) for low in (dtype(1), np.ones_like(x)))
    yield Case("CheckNumerics", sample(5), message="x")
    yield from (bad(op, [1.0, np.inf], message="x") for op in ("CheckNumerics", "CheckNumericsV2"))
    yield from (bad("Select", [True, False], [1], [2]), bad("AddN", ([1], [1, 2])))


def casts():
    for source, target in product([*NUMBERS, np.bool_], repeat=2):
        low = 0 if np.dtype(target).kind == "u" and source not in INTEGERS else -100
        yield Case("Cast", sample(37, source, low, 100), DstT=target)
    for source, target in product(FLOATS, [*FLOATS, np.bool_]):
        yield Case("Cast", np.array(EDGES * 2, source), DstT=target)


def reductions():
    ops = ["Sum", "Prod", "Max", "Min", "Mean", "EuclideanNorm"]
    yield from (Case(op, sample((3, 4, 2), dtype), i32(1)) for op, dtype in product(ops, NUMBERS))
    for op, axes in product(ops, [[], [0], [-1], [0, 2], [1, 3], [2, 1], [0, 1, 2, 3]]):
        yield Case(op, sample((3, 1, 4, 5), low=0.5, high=1.5), i64(*axes), keep_dims=len(axes) == 2)
    for op, dtype, axis in product(ops, (np.float32, np.int32), (0, 1)):
        yield Case(op, sample((0, 3), dtype), axis)
    for op, shape, axis in product(("Sum", "Max"), [(5000, 70), (70, 5000)], (0, 1, [0, 1])):
        yield Case(op, sample(shape, np.float64, low=0), axis)
    for op, shape, dtype in product(
        ("Sum", "Min"), [(2, 1500, 3), (3, 65, 32), (9, 1, 2)], (np.float64, np.int32)
    ):
        yield from (Case(op, sample(shape, dtype), axis) for axis in (1, [1, 2]))
    yield from (Case(op, [[1, np.nan, 3], [np.inf, 5, 6]], 1) for op in ops)
    yield from (Case(op, sample((9, 2), np.bool_), axes) for op in ("All", "Any") for axes in (0, 1))
    yield from (bad("Sum", [[1]], axes) for axes in (2, -3, [0, 0]))


def scans():
    ops = ["Cumsum", "Cumprod", "CumulativeLogsumexp"]
    yield from (Case(op, sample((3, 4), dtype), 1) for op, dtype in product(ops, NUMBERS))
    for op, axis, exclusive, reverse in product(ops, (0, 1, -1), (False, True), (False, True)):
        yield Case(op, sample((2, 3, 4)), axis, exclusive=exclusive, reverse=reverse)
    yield from (Case("Cumsum", sample((2, 0)), 1), bad("Cumsum", [1], 1))


def rankings():
    for dtype in [*FLOATS, *INTEGERS, np.bool_]:
        x = sample((3, 5, 70), dtype)
        yield from (Case(op, x, axis) for op in ("ArgMax", "ArgMin") for axis in (0, 1, -1))
        yield from (Case("TopKV2", x, k) for k in (0, 1, 3, 70))
        yield from (Case("TopKV2", x, k, sorted=False) for k in (0, 1, 2, 9, 69, 70))
        yield from (Case("NthElement", x, 2, reverse=reverse) for reverse in (False, True))
        yield from (
            Case(op, np.sort(x[0]), x[1]) for op in ("UpperBound", "LowerBound") if dtype is not np.bool_
        )
    yield from (
        Case(op, [[np.nan, 1, 2], [1, np.nan, 0]], 1, output_type="int32") for op in ("ArgMax", "ArgMin")
    )
    yield from (Case(op, [[1.0, 2.0]], [[np.nan, np.inf]]) for op in ("UpperBound", "LowerBound"))
    yield from (Case("InTopKV2", sample((6, 5)).round(), [0, 1, 2, 3, 4, 9], k) for k in (0, 1, 3))
    yield from (bad("ArgMax", sample((2, 0)), 1), bad("TopKV2", [1], 2), bad("NthElement", [1], 1))


def segments():
    kinds = ["Sum", "Prod", "Max", "Min"]
    for dtype in NUMBERS:
        x = sample((5, 3), dtype)
        yield from (Case(f"Segment{kind}", x, [1, 1, 3, 3, 4]) for kind in [*kinds, "Mean"])
        yield from (Case(f"UnsortedSegment{kind}", x, i64(3, 0, -1, 3, 0), 5) for kind in kinds)
        for kind in ("Sum", "Mean", "SqrtN"):
            yield Case(f"SparseSegment{kind}", x, [4, 0, 0, 2], [0, 0, 0, 2])
            yield Case(f"SparseSegment{kind}WithNumSegments", x, i64(4, 0), i64(1, 1), 4)
            for grad in ("Grad", "GradV2"):
                yield Case(f"SparseSegment{kind}{grad}", x, [4, 0, 0, 2], [0, 0, 1, 4], 6)
    yield from (Case("UnsortedSegmentSum", sample((2, 2, 3)), ids, 2) for ids in (1, [[0, 1], [1, 1]]))
    yield from (
        Case("SegmentSum", sample((0, 3)), i32()),
        Case("SparseSegmentMean", sample((2, 3)), i32(), i32()),
    )
    yield from (bad("SegmentSum", [1, 2], ids) for ids in ([1, 0], [-1, 0], [0]))
    yield from (bad("UnsortedSegmentSum", [1], [2], 2), bad("SparseSegmentSum", [1.0], [1], [0]))


def sequences_and_bins():
    for dtype in (np.int32, np.int64, np.float32, np.float64):
        for ends in [(0, 10, 3), (5, -5, -2), (2, 2, 1), (0.5, 9.7, 1.1)]:
            yield Case("Range", *np.array(ends).astype(dtype))
        x = sample((3, 9), np.int32, 0, 7)
        for weights in (sample(0, dtype), sample((3, 9), dtype)):
            yield from (Case("Bincount", x, 5, weights), Case("DenseBincount", x, 5, weights))
        yield Case("DenseBincount", x[0], 9, sample(0, dtype), binary_output=True)
        yield Case("Bucketize", sample(20, dtype), boundaries=[-2, 0, 0.5, 3])
        yield Case("HistogramFixedWidth", sample(40, dtype), np.array([-2, 3], dtype), 4)
    yield from (Case("LinSpace", -1.0, 2.0, count) for count in (1, 2, 7))
    yield from (bad("Range", *ends) for ends in [(0, 1, 0), (1, 0, 1), (0, 1, -1)])
    yield from (bad("Bincount", [-1], 2, i32()), bad("LinSpace", 0.0, 1.0, 0))


GROUPS = [unary, special_functions, binary, binary_edges, broadcasting, selections, casts]
GROUPS += [reductions, scans, rankings, segments, sequences_and_bins]


@pytest.mark.parametrize("group", GROUPS, ids=lambda group: group.__name__)
def test_matches_stock(cluster, group):
    check(cluster, group())
