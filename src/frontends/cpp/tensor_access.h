#pragma once

#include "runnel/tensor.h"
#include "tensor/tensor.h"

namespace runnel::v1 {

struct Tensor::Contents {
  runnel::Tensor value;
  // The elements are the caller's.
  bool is_view = false;
  Status failure = {};
};

struct TensorAccess {
  static Tensor Wrap(runnel::Tensor value, bool is_view = false);
  // Holds what `make` throws.
  template <class Make>
  static Tensor Attempt(bool is_view, Make&& make) noexcept;
  // Throws for a tensor that is null or holds an error.
  static const runnel::Tensor& Unwrap(const Tensor& tensor);
  static bool IsView(const Tensor& tensor) { return tensor.contents_->is_view; }
};

}  // namespace runnel::v1
