#pragma once

#include <string_view>

#include "tensor/tensor.h"

namespace runnel {

// How sparse and ragged tensors travel through queues and datasets, as strings or variants.

// Element `at` of a tensor of strings or variants holds a tensor.
void Box(const Tensor& tensor, Tensor& boxes, int64_t at);
Tensor Unbox(const Tensor& boxes, int64_t at);

// A vector of three boxes.
Tensor BoxSparse(const Tensor& indices, const Tensor& values, const Tensor& shape,
                 DType dtype = DType::kVariant);

// The variant's tensors are the row splits, and then the values.
inline constexpr std::string_view kRaggedVariant = "RaggedTensorVariant";

}  // namespace runnel
