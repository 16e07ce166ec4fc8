#include "cuda/net/view.h"

#include <algorithm>
#include <functional>
#include <numeric>

namespace runnel::cuda {

int64_t ProductOf(const Dims& sizes) {
  return std::accumulate(sizes.begin(), sizes.end(), int64_t{1}, std::multiplies());
}

View View::Dense(int buffer, const Dims& sizes, int64_t offset) {
  View view{buffer, offset, sizes, Dims(sizes.size(), 1)};
  for (int axis = view.rank() - 1; axis > 0; --axis)
    view.strides[axis - 1] = view.strides[axis] * sizes[axis];
  return view;
}

bool View::IsDense() const { return Matches(Dense(buffer, sizes, offset)); }

bool View::Matches(const View& other) const { return Coalesced() == other.Coalesced(); }

View View::Permuted(const Dims& order) const {
  View view{buffer, offset};
  for (const int64_t axis : order) {
    view.sizes.push_back(sizes[axis]);
    view.strides.push_back(strides[axis]);
  }
  return view;
}

View View::Broadcast(const Dims& to) const {
  View view{buffer, offset, to, Dims(to.size())};
  for (int axis = 0; axis < rank(); ++axis)
    view.strides[to.size() - rank() + axis] = sizes[axis] == 1 ? 0 : strides[axis];
  return view;
}

View View::Sliced(int axis, int64_t first, int64_t count, int64_t step) const {
  View view = *this;
  view.offset += first * strides[axis];
  view.sizes[axis] = count;
  if (count > 1) view.strides[axis] *= step;
  return view;
}

std::optional<View> View::Reshaped(const Dims& to) const {
  View left = Coalesced();
  View view{buffer, offset, to, Dims(to.size())};
  for (int axis = view.rank() - 1; axis >= 0; --axis) {
    if (to[axis] == 1) continue;
    if (left.sizes.empty() || left.sizes.back() % to[axis] != 0) return std::nullopt;
    view.strides[axis] = left.strides.back();
    left.strides.back() *= to[axis];
    left.sizes.back() /= to[axis];
    if (left.sizes.back() > 1) continue;
    left.sizes.pop_back();
    left.strides.pop_back();
  }
  return left.sizes.empty() ? std::optional(view) : std::nullopt;
}

View View::Coalesced() const {
  View view{buffer, offset};
  for (int axis = 0; axis < rank(); ++axis) {
    if (sizes[axis] == 1) continue;
    if (!view.sizes.empty() && view.strides.back() == strides[axis] * sizes[axis]) {
      view.sizes.back() *= sizes[axis];
      view.strides.back() = strides[axis];
    } else {
      view.sizes.push_back(sizes[axis]);
      view.strides.push_back(strides[axis]);
    }
  }
  return view;
}

Dims View::MemoryOrder() const {
  Dims order(sizes.size());
  std::iota(order.begin(), order.end(), 0);
  // An axis that does not move through memory keeps its place.
  Dims moving;
  std::ranges::copy_if(order, std::back_inserter(moving),
                       [&](int64_t axis) { return sizes[axis] > 1 && strides[axis] != 0; });
  Dims sorted = moving;
  std::stable_sort(sorted.begin(), sorted.end(),
                   [&](int64_t a, int64_t b) { return std::abs(strides[a]) > std::abs(strides[b]); });
  for (size_t index = 0; index < moving.size(); ++index) order[moving[index]] = sorted[index];
  return order;
}

Dims Inverse(const Dims& order) {
  Dims inverse(order.size());
  for (int64_t axis = 0; axis < std::ssize(order); ++axis) inverse[order[axis]] = axis;
  return inverse;
}

}  // namespace runnel::cuda
