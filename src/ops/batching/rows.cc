#include "ops/batching/rows.h"

#include <algorithm>

#include "kernels/copy.h"
#include "ops/arguments.h"

namespace runnel {

Tensor JoinRows(std::span<const Tensor> parts, int64_t least_rows, bool pads) {
  const Tensor& head = WithRankAtLeast(parts[0], 1, "a part of a batch");
  Shape shape = head.shape();
  int64_t rows = 0;
  for (const Tensor& part : parts) {
    const bool fits = part.dtype() == head.dtype() && part.rank() == head.rank() &&
                      (pads || std::equal(shape.begin() + 1, shape.end(), part.shape().begin() + 1));
    Require(fits, "cannot join ", head, " and ", part, " into one batch");
    for (int axis = 1; pads && axis < shape.rank(); ++axis)
      shape.Set(axis, std::max(shape[axis], part.dim(axis)));
    rows += part.dim(0);
  }
  if (parts.size() == 1 && rows >= least_rows) return head;
  shape.Set(0, std::max(rows, least_rows));
  const int64_t row_size = shape.Product(1, shape.rank());
  Tensor joined = pads ? Tensor::Zeros(head.dtype(), shape) : Tensor(head.dtype(), shape);
  int64_t offset = 0;
  for (const Tensor& part : parts) {
    const int64_t size = part.dim(0) * row_size;
    if (part.elements() == size) {
      CopyElements(part, 0, joined, offset, size);
    } else if (part.elements() > 0) {
      const Layout place{offset, RowMajorStrides(shape.dims())};
      CopyStrided(JoinShapes({part.dim(0)}, shape, 1).dims(), part, {0, Dims(shape.rank(), 0)}, joined,
                  place);
      CopyStrided(part.shape().dims(), part, DenseLayout(part.shape().dims()), joined, place);
    }
    offset += size;
  }
  for (; offset < joined.elements(); offset += row_size) CopyElements(joined, 0, joined, offset, row_size);
  joined.CountText();
  return joined;
}

}  // namespace runnel
