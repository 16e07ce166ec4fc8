#pragma once

#include <span>

#include "graph/attrs.h"
#include "kernels/copy.h"

namespace runnel {

// Some elements of a dense tensor, seen as an array of their own.
struct Region {
  Shape shape;
  Layout layout;
};

// The box of `sizes` whose first corner is `begin`. The caller checks that it lies within `whole`.
Region BoxIn(const Shape& whole, std::span<const int64_t> begin, std::span<const int64_t> sizes);

// Shares the elements of `x` where the region is one run of them.
Tensor ReadRegion(const Tensor& x, const Region& region);
// `x` repeated to fill `shape`, which the caller has checked that it broadcasts to.
Tensor Broadcasted(const Tensor& x, const Shape& shape);
// `value` is broadcast to the region's shape; if it cannot be, that is INVALID_ARGUMENT.
void WriteRegion(const Tensor& value, const Region& region, Tensor& to);

// The five masks of StridedSlice and its relatives.
class StridedSliceMasks {
 public:
  explicit StridedSliceMasks(const Attrs& attrs);

  Region Resolve(const Shape& whole, const Tensor& begin, const Tensor& end, const Tensor& strides) const;

 private:
  int64_t begin_;
  int64_t end_;
  int64_t ellipsis_;
  int64_t new_axis_;
  int64_t shrink_axis_;
};

}  // namespace runnel
