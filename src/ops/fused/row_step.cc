#include "ops/fused/row_step.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/parallel.h"
#include "kernels/broadcast.h"
#include "kernels/dnn/softmax.h"
#include "ops/all_ops.h"

namespace runnel {
namespace {

using Kind = RowStep::Kind;

RowStep ReductionStep(Kind kind, Reduction how) {
  return {.kind = kind, .element_ns = kVectorElementNs / 2, .reducer = FindReducer(how, DType::kFloat)};
}

// Any elementwise op from floats to floats that has vector code is a step.
std::optional<RowStep> ElementwiseStep(std::string_view op) {
  const VectorCode code = AllOps().VectorCodeOf(op);
  const UnaryLoop unary = FindVectorLoop(code.unary, DType::kFloat);
  const BinaryLoop binary = FindVectorLoop(code.binary, DType::kFloat);
  if (unary == nullptr && binary == nullptr) return std::nullopt;
  const Signature& signature = *AllOps().FindSignature(op);
  if (signature.outputs[0].type_attr != "T") return std::nullopt;
  if (unary != nullptr)
    return RowStep{Kind::kUnary, kVectorElementNs * (code.unary >= VectorUnary::kExp ? 3 : 0.5), unary};
  return RowStep{signature.traits.broadcasts ? Kind::kBinary : Kind::kGradient, kVectorElementNs / 2, nullptr,
                 binary};
}

void DivideBy(int64_t count, float* sums, int64_t rows) {
  for (int64_t row = 0; row < rows; ++row) sums[row] /= static_cast<float>(count);
}

}  // namespace

std::optional<RowStep> RowStep::For(std::string_view op) {
  const BinaryLoop add = FindVectorLoop(VectorBinary::kAdd, DType::kFloat);
  if (add == nullptr) return std::nullopt;
  if (op == "BiasAdd") return RowStep{Kind::kBiasAdd, kVectorElementNs / 2, nullptr, add};
  if (op == "Sum") return ReductionStep(Kind::kReduce, Reduction::kSum);
  if (op == "Max") return ReductionStep(Kind::kReduce, Reduction::kMax);
  if (op == "Min") return ReductionStep(Kind::kReduce, Reduction::kMin);
  if (op == "Mean") return ReductionStep(Kind::kMean, Reduction::kSum);
  if (op == "Softmax") return RowStep{Kind::kSoftmax, 3 * kVectorElementNs};
  if (op == "LogSoftmax") return RowStep{Kind::kLogSoftmax, 3 * kVectorElementNs};
  if (op == "Split") return RowStep{Kind::kSplit, kVectorElementNs / 2};
  return ElementwiseStep(op);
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
