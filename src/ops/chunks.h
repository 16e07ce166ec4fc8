#pragma once

#include <algorithm>
#include <span>

#include "kernels/cast.h"

namespace runnel {

// Calls visit(values, first) for each run of a tensor's elements, in order and cast to T. An op with a small
// result then needs no second copy of a large input.
template <class T, class Visit>
void ForEachChunkAs(const Tensor& x, const Visit& visit) {
  constexpr int64_t kChunkElements = 1 << 16;
  if (x.dtype() == kDTypeOf<T>) return visit(x.span<T>(), int64_t{0});
  // An empty tensor gets one turn, so that its dtype is checked.
  for (int64_t first = 0; first == 0 || first < x.elements(); first += kChunkElements) {
    const Tensor chunk = CastTo(kDTypeOf<T>, x.View(first, {std::min(kChunkElements, x.elements() - first)}));
    visit(chunk.span<T>(), first);
  }
}

}  // namespace runnel
