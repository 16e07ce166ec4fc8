#include "kernels/dnn/weight_cache.h"

#include "tensor/constant_pool.h"

namespace runnel {

Tensor WeightCache::Find(const Tensor& weights, const Layout& layout, absl::FunctionRef<Tensor()> pack) {
  // Read before packing, so that a write that races with the packing shows as a new version next time.
  const uint64_t version = weights.version();
  if (version == 0 && !is_constant_) return {};

  const std::lock_guard lock(mutex_);
  if (!is_constant_ && (version != version_ || weights.raw() != address_ || weights.shape() != shape_)) {
    version_ = version;
    address_ = weights.raw();
    shape_ = weights.shape();
    copies_.clear();
    return {};
  }
  for (const Copy& copy : copies_) {
    if (copy.layout == layout) return copy.packed;
  }
  if (copies_.size() == kMaxLayouts) copies_.erase(copies_.begin());
  copies_.push_back({layout, ShareConstant(pack())});
  return copies_.back().packed;
}

}  // namespace runnel
