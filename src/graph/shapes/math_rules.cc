#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>

#include <algorithm>

#include "graph/shapes/rule.h"

namespace runnel {
namespace {

bool Flag(const ShapeContext& c, std::string_view name) {
  return c.attrs().Has(name) && c.attrs().Bool(name);
}

void Cast(ShapeContext& c) {
  c.outputs[0].shape = c.input(0).shape;
  const DType to = c.attrs().Type("DstT");
  if (!c.input(0).elements || (to != DType::kInt64 && to != DType::kInt32)) return;
  for (std::optional<int64_t>& element : c.outputs[0].elements.emplace(*c.input(0).elements)) {
    if (element && !IsSymbol(*element) && to == DType::kInt32) element = static_cast<int32_t>(*element);
  }
}

void Reduce(ShapeContext& c) {
  const bool keeps = Flag(c, "keep_dims");
  if (keeps) ApplyFormula("?a", c);
  const Sizes input = c.Dims(0);
  Sizes axes = c.Ints(1);
  for (int64_t& axis : axes) axis = NormalizeAxis(axis, std::ssize(input));
  Sizes output;
  for (int64_t axis = 0; axis < std::ssize(input); ++axis) {
    const bool is_reduced = std::find(axes.begin(), axes.end(), axis) != axes.end();
    if (!is_reduced || keeps) output.push_back(is_reduced ? 1 : input[axis]);
  }
  c.Set(0, output);
}

bool SurelyBroadcast(const Sizes& a, const Sizes& b) {
  for (auto x = a.rbegin(), y = b.rbegin(); x != a.rend() && y != b.rend(); ++x, ++y) {
    if (*x != 1 && *y != 1 && (*x != *y || *x == kUnknown)) return false;
  }
  return true;
}

void Compare(ShapeContext& c) {
  // Without the error, shapes that do not broadcast give a scalar.
  if (Flag(c, "incompatible_shape_error") || SurelyBroadcast(c.Dims(0), c.Dims(1))) ApplyFormula("a|b", c);
}

void MatMul(ShapeContext& c) {
  const bool flips_a = Flag(c, "transpose_a") || Flag(c, "adj_x");
  const bool flips_b = Flag(c, "transpose_b") || Flag(c, "adj_y");
  const bool is_batched = c.attrs().Has("adj_x");
  ApplyFormula(
      Cat(is_batched ? "a[:-2]|b[:-2] " : "", flips_a ? "a[-1] " : "a[-2] ", flips_b ? "b[-2];" : "b[-1];"),
      c);
}

void Einsum(ShapeContext& c) {
  const std::string equation =
      absl::StrReplaceAll(c.attrs().String("equation"), {{"...", "."}, {"->", ","}, {" ", ""}});
  const std::vector<std::string> subscripts = absl::StrSplit(equation, ',');
  std::map<char, Sizes> sizes;
  for (int index = 0; index < std::ssize(c.inputs); ++index) {
    Sizes left = c.Dims(index);
    const int64_t dotted = std::ssize(left) + 1 - std::ssize(subscripts.at(index));
    for (const char label : subscripts[index]) {
      const int64_t count = label == '.' ? dotted : 1;
      sizes[label] = Broadcast(sizes[label], Part(left, 0, count));
      left = Part(left, count);
    }
  }
  Sizes output;
  for (const char label : subscripts.back()) output = output + sizes[label];
  c.Set(0, output);
}

void Range(ShapeContext& c) {
  c.Set(0, {kUnknown});
  const int64_t span = (c.Int(1) - c.Int(0)) * (c.Int(2) > 0 ? 1 : -1);
  if (c.Int(2) != INT64_MIN) c.Set(0, {span == 0 ? 0 : Plus(Over(span - 1, std::abs(c.Int(2))), 1)});
}

void UnsortedSegments(ShapeContext& c) { c.Set(0, c.Spelled(2) + Part(c.Dims(0), std::ssize(c.Dims(1)))); }

void RealFourier(ShapeContext& c) {
  const Sizes input = c.Dims(0);
  Sizes lengths = c.Spelled(1);
  if (c.node.op.starts_with('R') && lengths.at(lengths.size() - 1) != 0)
    lengths.back() = Plus(Over(lengths.back(), 2), 1);
  c.Set(0, Part(input, 0, -std::ssize(lengths)) + lengths);
}

// Both Qr and Svd. A factor that is not computed is left unknown.
void Factors(ShapeContext& c) {
  const Sizes batch = Part(c.Dims(0), 0, -2);
  const int64_t rows = Part(c.Dims(0), -2).at(0);
  const int64_t columns = Part(c.Dims(0), -2).at(1);
  const int64_t least = Shorter(rows, columns);
  const bool is_full = Flag(c, "full_matrices");
  if (c.node.op == "Qr") {
    c.Set(0, batch + Sizes{rows, is_full ? rows : least});
    return c.Set(1, batch + Sizes{is_full ? rows : least, columns});
  }
  c.Set(0, batch + Sizes{least});
  if (!Flag(c, "compute_uv")) return;
  c.Set(1, batch + Sizes{rows, is_full ? rows : least});
  c.Set(2, batch + Sizes{columns, is_full ? columns : least});
}

}  // namespace

void AddMathRules(ShapeRules& rules) {
  rules.Add(
      "Abs Acos Acosh Angle Asin Asinh Atan Atanh BesselI0 BesselI0e BesselI1 BesselI1e BesselJ0 BesselJ1 "
      "BesselK0 BesselK0e BesselK1 BesselK1e BesselY0 BesselY1 Bucketize Ceil ComplexAbs Conj Cos Cosh Dawsn "
      "Digamma Erf Erfc Erfinv Exp Expint Expm1 Floor FresnelCos FresnelSin Imag Inv Invert IsFinite IsInf "
      "IsNan Lgamma Log Log1p LogicalNot Ndtri Neg PopulationCount Real Reciprocal Rint Round Rsqrt Sigmoid "
      "Sign Sin Sinh Spence Sqrt Square Tan Tanh _UnaryOpsComposition InvGrad ReciprocalGrad RsqrtGrad "
      "SigmoidGrad SqrtGrad TanhGrad AddN AccumulateNV2 ApproximateEqual ClipByValue CheckNumerics "
      "CheckNumericsV2 Cumsum Cumprod CumulativeLogsumexp Cross IsotonicRegression FFT FFT2D FFT3D IFFT "
      "IFFT2D IFFT3D Cholesky CholeskyGrad MatrixInverse MatrixSquareRoot BatchCholesky BatchCholeskyGrad "
      "BatchMatrixInverse",
      "a");
  rules.Add(
      "Add AddV2 Atan2 BitwiseAnd BitwiseOr BitwiseXor Complex Div DivNoNan FloorDiv FloorMod Greater "
      "GreaterEqual Igamma IgammaGradA Igammac LeftShift Less LessEqual LogicalAnd LogicalOr Maximum Minimum "
      "Mod Mul MulNoNan NextAfter Polygamma Pow RandomGammaGrad RealDiv RightShift SquaredDifference Sub "
      "TruncateDiv TruncateMod Xdivy Xlog1py Xlogy Zeta QuantizedAdd QuantizedMul",
      "a|b;");
  rules.Add("Betainc SelectV2", "a|b|c");
  rules.Add("Select", "b");
  rules.Add("Equal NotEqual", Compare);
  rules.Add("Cast _HostCast", Cast);
  rules.Add("All Any EuclideanNorm Max Mean Min Prod Sum ArgMax ArgMin ReduceJoin", Reduce);
  rules.Add("Range", Range);
  rules.Add("LinSpace HistogramFixedWidth", "*c");
  rules.Add("Bincount", "*b");
  rules.Add("DenseBincount", "a[:-1] *b");
  rules.Add("SparseBincount", "*c[:-1] *d");
  rules.Add("RaggedBincount", "? *c");
  rules.Add("TopK", "a[:-1] @k");
  rules.Add("TopKV2", "a[:-1] *b");
  rules.Add("ApproxTopK", "?a");
  rules.Add("NthElement", "a[:-1]");
  rules.Add("InTopK InTopKV2", "a[0]");

  rules.Add(
      "SegmentMax SegmentMean SegmentMin SegmentProd SegmentSum SparseSegmentMean SparseSegmentSqrtN "
      "SparseSegmentSum",
      "? a[1:]");
  rules.Add(
      "UnsortedSegmentMax UnsortedSegmentMin UnsortedSegmentProd UnsortedSegmentSum UnsortedSegmentJoin",
      UnsortedSegments);
  rules.Add(
      "SparseSegmentMeanGrad SparseSegmentSqrtNGrad SparseSegmentSumGrad SparseSegmentMeanWithNumSegments "
      "SparseSegmentSqrtNWithNumSegments SparseSegmentSumWithNumSegments",
      "*d a[1:]");
  rules.Add("SparseSegmentMeanGradV2 SparseSegmentSqrtNGradV2 SparseSegmentSumGradV2", "? a[1:]; ?");

  rules.Add(
      "MatMul SparseMatMul BatchMatMul BatchMatMulV2 BatchMatMulV3 QuantizedMatMul _FusedMatMul "
      "_MklFusedBatchMatMulV2",
      MatMul);
  rules.Add("Einsum", Einsum);
  rules.Add("RFFT RFFT2D RFFT3D IRFFT IRFFT2D IRFFT3D", RealFourier);
  rules.Add("MatrixDeterminant LogMatrixDeterminant BatchMatrixDeterminant", "a[:-2]");
  rules.Add(
      "MatrixSolve MatrixTriangularSolve BandedTriangularSolve TridiagonalSolve BatchMatrixSolve "
      "BatchMatrixTriangularSolve",
      "a[:-2]|b[:-2] b[-2:]");
  rules.Add("MatrixSolveLs BatchMatrixSolveLs", "a[:-2] a[-1] b[-1]");
  rules.Add("TridiagonalMatMul", "d");
  rules.Add("MatrixLogarithm", "a");
  rules.Add("Lu", "a; a[:-1]");
  rules.Add("Qr Svd BatchSvd", Factors);
  rules.Add("SelfAdjointEigV2 Eig BatchSelfAdjointEigV2",
            [](ShapeContext& c) { ApplyFormula(Flag(c, "compute_v") ? "a[:-1]; a" : "a[:-1]; ...", c); });
}

}  // namespace runnel
