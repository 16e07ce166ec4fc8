#pragma once

#include <optional>
#include <string_view>

#include "kernels/reduce.h"

namespace runnel {

// A float op whose every row of output, along the last axis, needs only the same row of its operands.
struct RowStep {
  enum class Kind : uint8_t {
    kUnary,
    kBinary,
    kGradient,  // Binary, with no broadcasting.
    kBiasAdd,
    kReduce,  // It keeps the axis.
    kMean,
    kSoftmax,
    kLogSoftmax,
    kSplit,  // One of its outputs.
  };

  // Empty unless `op` can be a step on this machine. An elementwise op can if it has vector code for floats.
  static std::optional<RowStep> For(std::string_view op);

  bool is_binary() const {
    return kind == Kind::kBinary || kind == Kind::kGradient || kind == Kind::kBiasAdd;
  }
  bool is_elementwise() const { return kind == Kind::kUnary || is_binary(); }

  // Throws as the op would. With one operand, `b` is `a`.
  Shape ResultShape(const Shape& a, const Shape& b) const;
  // On whole tensors of any fitting shapes.
  void Apply(const Tensor& a, const Tensor& b, Tensor& result) const;
  // For a step with one operand, on `rows` > 0 rows of `width` > 0.
  void ApplyToRows(const float* from, int64_t rows, int64_t width, float* to) const;

  Kind kind;
  double element_ns = 0;
  UnaryLoop unary = nullptr;
  BinaryLoop binary = nullptr;
  Reducer reducer;
  int64_t part = 0;
  int64_t parts = 1;
};

}  // namespace runnel
