#pragma once

#include <span>
#include <string_view>

#include "kernels/loop_nest.h"
#include "runtime/kernel.h"

namespace runnel {

// Reading and writing the tensors that hold sizes, axes and indices, whatever their integer dtype.

Dims ReadIndices(const Tensor& tensor);
// Throws INVALID_ARGUMENT for a value that the output's dtype cannot hold.
void SetIndexOutput(KernelContext& c, int output, const Shape& shape, std::span<const int64_t> values);
inline void SetIndexVector(KernelContext& c, int output, std::span<const int64_t> values) {
  SetIndexOutput(c, output, {static_cast<int64_t>(values.size())}, values);
}

[[noreturn]] void ThrowWrongRank(const Tensor& tensor, int rank, std::string_view name, bool is_least);

// These return their argument, or throw INVALID_ARGUMENT with its name.
inline const Tensor& WithRank(const Tensor& tensor, int rank, std::string_view name) {
  if (tensor.rank() != rank) ThrowWrongRank(tensor, rank, name, false);
  return tensor;
}
inline const Tensor& WithRankAtLeast(const Tensor& tensor, int rank, std::string_view name) {
  if (tensor.rank() < rank) ThrowWrongRank(tensor, rank, name, true);
  return tensor;
}

inline int64_t ReadScalarIndex(const Tensor& tensor, std::string_view name) {
  return WithRank(tensor, 0, name).ToInt();
}
inline Dims ReadIndexVector(const Tensor& tensor, std::string_view name) {
  return ReadIndices(WithRank(tensor, 1, name));
}

// Throws INVALID_ARGUMENT, in TensorFlow's words, unless every index lies in [0, limit).
void CheckIndices(std::span<const int64_t> indices, const Shape& shape, int64_t limit, std::string_view name);

// The coordinates of an element, for a message: "[1,2]", or nothing for a scalar.
std::string PositionIn(const Shape& shape, int64_t element);

bool StartsWith(const Shape& shape, const Shape& prefix);

// `head` and then the axes of `tail` from `first` on.
Shape JoinShapes(Shape head, const Shape& tail, int first);

}  // namespace runnel
