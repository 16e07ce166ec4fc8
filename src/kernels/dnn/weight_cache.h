#pragma once

#include <absl/functional/function_ref.h>

#include <array>
#include <mutex>
#include <vector>

#include "tensor/tensor.h"

namespace runnel {

// What a node knows beforehand of its float weights.
struct WeightTraits {
  bool is_constant = false;
  // A convolution may use Winograd's algorithm, which rounds differently.
  bool allows_any_algorithm = false;
  // They have been through PackInPlace.
  bool is_packed = false;
};

// The packed copies of one node's weights. Nodes and plans that pack equal weights into the same layout
// share one copy, through the constant pool. Thread-safe.
class WeightCache {
 public:
  // Whatever tells one packing of the same weights from another.
  using Layout = std::array<int64_t, 4>;

  explicit WeightCache(bool is_constant) : is_constant_(is_constant) {}

  // The kept copy, made by `pack` if need be. The result has no value when these weights are new and
  // not constant: training changes them in every step, and keeping a copy would then be wasted work.
  Tensor Find(const Tensor& weights, const Layout& layout, absl::FunctionRef<Tensor()> pack);
  // As Find, but weights that are not kept are packed for this one use.
  Tensor Get(const Tensor& weights, const Layout& layout, absl::FunctionRef<Tensor()> pack) {
    Tensor kept = Find(weights, layout, pack);
    return kept.has_value() ? kept : pack();
  }

 private:
  static constexpr size_t kMaxLayouts = 3;

  struct Copy {
    Layout layout;
    Tensor packed;
  };

  const bool is_constant_;
  std::mutex mutex_;
  uint64_t version_ = 0;
  const void* address_ = nullptr;
  Shape shape_;
  std::vector<Copy> copies_;
};

}  // namespace runnel
