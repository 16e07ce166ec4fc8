#include "ops/xla/axes.h"

#include "base/error.h"
#include "kernels/copy.h"

namespace runnel::xla {

Axes OtherAxes(int64_t rank, const Axes& taken) {
  std::vector<bool> is_taken(rank);
  for (const int64_t axis : taken) {
    Require(axis >= 0 && axis < rank && !is_taken[axis], "the axes ", taken,
            " are not distinct axes of a tensor of rank ", rank);
    is_taken[axis] = true;
  }
  Axes others;
  for (int64_t axis = 0; axis < rank; ++axis) {
    if (!is_taken[axis]) others.push_back(axis);
  }
  return others;
}

Axes Joined(Axes head, const Axes& tail) {
  head.insert(head.end(), tail.begin(), tail.end());
  return head;
}

Axes Inverse(const Axes& order) {
  OtherAxes(std::ssize(order), order);
  Axes inverse(order.size());
  for (int64_t axis = 0; axis < std::ssize(order); ++axis) inverse[order[axis]] = axis;
  return inverse;
}

Tensor Permuted(const Tensor& x, const Axes& order) {
  Require(OtherAxes(x.rank(), order).empty(), "the axes ", order, " are not all those of ", x);
  return Transposed(x, order);
}

}  // namespace runnel::xla
