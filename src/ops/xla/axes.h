#pragma once

// Lists of axes, as XLA's ops take them.

#include <span>
#include <vector>

#include "tensor/tensor.h"

namespace runnel::xla {

using Axes = std::vector<int64_t>;

// Those of a tensor's axes that are not among `taken`, in order. Throws INVALID_ARGUMENT if one of `taken`
// is repeated or does not exist.
Axes OtherAxes(int64_t rank, const Axes& taken);
Axes Joined(Axes head, const Axes& tail);
// The permutation that undoes `order`, which it checks.
Axes Inverse(const Axes& order);
// Of an order that it checks.
Tensor Permuted(const Tensor& x, const Axes& order);

// The items at some positions.
template <class List>
Axes Picked(const List& items, const Axes& positions) {
  const Axes all(items.begin(), items.end());
  Axes picked;
  for (const int64_t position : positions) picked.push_back(all.at(position));
  return picked;
}

}  // namespace runnel::xla
