#pragma once

#include "graph/attrs.h"
#include "kernels/loop_nest.h"
#include "tensor/tensor.h"

namespace runnel {

enum class BadIndices : uint8_t { kThrow, kIgnore };
BadIndices ReadBadIndicesPolicy(const Attrs& attrs);

// As the ops GatherV2 and GatherNd. The results never share elements with `params`.
Tensor Gather(const Tensor& params, const Tensor& indices, int64_t axis, int64_t batch_dims);
Tensor GatherNd(const Tensor& params, const Tensor& indices, BadIndices policy = BadIndices::kThrow);

// The last axis of `indices` holds positions in the first axes of `shape`. This numbers them in row-major
// order, with -1 for one that is out of range and ignored.
Dims RowsAt(const Tensor& indices, const Shape& shape, std::string_view shape_name, BadIndices policy);

}  // namespace runnel
