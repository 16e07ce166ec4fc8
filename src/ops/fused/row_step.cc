#include "ops/fused/row_step.h"

#include <absl/container/flat_hash_map.h>

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/parallel.h"
#include "kernels/broadcast.h"
#include "kernels/dnn/softmax.h"

namespace runnel {
namespace {

using Kind = RowStep::Kind;
using Steps = absl::flat_hash_map<std::string, RowStep>;
using enum VectorUnary;
using Binary = VectorBinary;

constexpr std::pair<std::string_view, VectorUnary> kUnaryOps[] = {
    {"Abs", kAbs},         {"Neg", kNeg},          {"Square", kSquare},
    {"Sqrt", kSqrt},       {"Rsqrt", kRsqrt},      {"Reciprocal", kReciprocal},
    {"Floor", kFloor},     {"Ceil", kCeil},        {"Round", kRound},
    {"Relu", kRelu},       {"Relu6", kRelu6},      {"Softsign", kSoftsign},
    {"Sign", kSign},       {"Exp", kExp},          {"Expm1", kExpm1},
    {"Atan", kAtan},       {"Log", kLog},          {"Log1p", kLog1p},
    {"Sin", kSin},         {"Cos", kCos},          {"Tanh", kTanh},
    {"Sigmoid", kSigmoid}, {"Erf", kErf},          {"Erfc", kErfc},
    {"Elu", kElu},         {"Softplus", kSoftplus}};

constexpr std::pair<std::string_view, VectorBinary> kBinaryOps[] = {
    {"Add", Binary::kAdd},
    {"AddV2", Binary::kAdd},
    {"BiasAdd", Binary::kAdd},
    {"Sub", Binary::kSub},
    {"Mul", Binary::kMul},
    {"Div", Binary::kDiv},
    {"RealDiv", Binary::kDiv},
    {"Maximum", Binary::kMaximum},
    {"Minimum", Binary::kMinimum},
    {"SquaredDifference", Binary::kSquaredDifference},
    {"Pow", Binary::kPow},
    {"DivNoNan", Binary::kDivNoNan},
    {"MulNoNan", Binary::kMulNoNan},
    {"ReluGrad", Binary::kReluGrad},
    {"Relu6Grad", Binary::kRelu6Grad},
    {"TanhGrad", Binary::kTanhGrad},
    {"SigmoidGrad", Binary::kSigmoidGrad},
    {"EluGrad", Binary::kEluGrad},
    {"SqrtGrad", Binary::kSqrtGrad},
    {"RsqrtGrad", Binary::kRsqrtGrad}};

Steps MakeSteps() {
  Steps steps;
  if (FindVectorLoop(Binary::kAdd, DType::kFloat) == nullptr) return steps;
  for (const auto& [op, function] : kUnaryOps) {
    steps[std::string(op)] = {Kind::kUnary, kVectorElementNs * (function >= kExp ? 3 : 0.5),
                              FindVectorLoop(function, DType::kFloat)};
  }
  for (const auto& [op, function] : kBinaryOps) {
    const Kind kind = op == "BiasAdd"        ? Kind::kBiasAdd
                      : op.ends_with("Grad") ? Kind::kGradient
                                             : Kind::kBinary;
    steps[std::string(op)] = {kind, kVectorElementNs / 2, nullptr, FindVectorLoop(function, DType::kFloat)};
  }
  const auto reduction = [](Kind kind, Reduction how) {
    return RowStep{
        .kind = kind, .element_ns = kVectorElementNs / 2, .reducer = FindReducer(how, DType::kFloat)};
  };
  steps["Sum"] = reduction(Kind::kReduce, Reduction::kSum);
  steps["Max"] = reduction(Kind::kReduce, Reduction::kMax);
  steps["Min"] = reduction(Kind::kReduce, Reduction::kMin);
  steps["Mean"] = reduction(Kind::kMean, Reduction::kSum);
  steps["Softmax"] = {Kind::kSoftmax, 3 * kVectorElementNs};
  steps["LogSoftmax"] = {Kind::kLogSoftmax, 3 * kVectorElementNs};
  steps["Split"] = {Kind::kSplit, kVectorElementNs / 2};
  return steps;
}

void DivideBy(int64_t count, float* sums, int64_t rows) {
  for (int64_t row = 0; row < rows; ++row) sums[row] /= static_cast<float>(count);
}

}  // namespace

std::optional<RowStep> RowStep::For(std::string_view op) {
  static const Steps& steps = *new Steps(MakeSteps());
  const auto found = steps.find(std::string(op));
  return found != steps.end() ? std::optional(found->second) : std::nullopt;
}

Shape RowStep::ResultShape(const Shape& a, const Shape& b) const {
  Require(kind != Kind::kGradient || a == b, "both inputs must have the same size and shape, but they are ",
          a, " and ", b);
  Require(kind != Kind::kBiasAdd || (a.rank() >= 2 && b == Shape{a.back()}), "an input of shape ", a,
          " needs at least 2 axes and a vector of biases for the last, but they have the shape ", b);
  if (is_elementwise()) return BroadcastShapes(a, b);
  Require(a.rank() > 0, "the input must have an axis to work along, but it is a scalar");
  Require(a.back() % parts == 0, "the number of ways to split should evenly divide the last axis of ", a,
          ", but is ", parts);
  Shape result = a;
  result.Set(a.rank() - 1, kind == Kind::kReduce || kind == Kind::kMean ? 1 : a.back() / parts);
  return result;
}

void RowStep::Apply(const Tensor& a, const Tensor& b, Tensor& result) const {
  if (result.elements() == 0) return;
  if (kind == Kind::kUnary) return ApplyUnary(unary, element_ns, a, result);
  if (is_binary()) return ApplyBinary(binary, kVectorElementNs, a, b, result);
  const int64_t width = a.shape().back();
  const int64_t result_width = result.shape().back();
  const int64_t rows = result.elements() / result_width;
  if (kind == Kind::kReduce || kind == Kind::kMean) {
    Reduce(reducer, a.Reshaped({rows, width}), std::array{false, true}, result);
    if (kind == Kind::kMean) DivideBy(width, result.mutable_data<float>(), rows);
    return;
  }
  ParallelFor(rows, element_ns * static_cast<double>(width), [&](int64_t begin, int64_t end) {
    ApplyToRows(a.data<float>() + begin * width, end - begin, width,
                result.mutable_data<float>() + begin * result_width);
  });
}

void RowStep::ApplyToRows(const float* from, int64_t rows, int64_t width, float* to) const {
  if (kind == Kind::kUnary) {
    unary(from, to, rows * width);
  } else if (kind == Kind::kSplit) {
    const int64_t length = width / parts;
    for (int64_t row = 0; row < rows; ++row)
      std::copy_n(from + row * width + part * length, length, to + row * length);
  } else if (kind == Kind::kSoftmax || kind == Kind::kLogSoftmax) {
    SoftmaxRows(kind == Kind::kSoftmax ? SoftmaxKind::kPlain : SoftmaxKind::kLog, from, rows, width, to);
  } else {
    reducer.fold(from, rows, width, to);
    if (kind == Kind::kMean) DivideBy(width, to, rows);
  }
}

}  // namespace runnel
