#include "tensor/constant_pool.h"

#include <cstdint>
#include <cstring>
#include <map>
#include <memory>
#include <mutex>
#include <utility>

#include "base/per_process.h"

namespace runnel {
namespace {

constexpr size_t kSmallestPooledBytes = 4096;

// Ordering needs no hash: different constants mostly differ in their first bytes, so only a match is read in
// full. Packed weights count on their alignment, so they never match a constant that lacks it.
struct ByteOrder {
  static std::pair<size_t, bool> Kind(const Tensor& value) {
    return {value.byte_size(), reinterpret_cast<uintptr_t>(value.raw()) % 64 == 0};
  }
  bool operator()(const Tensor* a, const Tensor* b) const {
    if (Kind(*a) != Kind(*b)) return Kind(*a) < Kind(*b);
    return a->raw() != b->raw() && std::memcmp(a->raw(), b->raw(), a->byte_size()) < 0;
  }
};

struct PooledConstant;

struct ConstantPool {
  std::mutex mutex;
  std::map<const Tensor*, std::weak_ptr<PooledConstant>, ByteOrder> constants;
};

struct PooledConstant {
  ~PooledConstant() {
    // A forked child has a pool of its own, and may find its parent's locked.
    if (pool != &PerProcess<ConstantPool>()) return;
    const std::lock_guard lock(pool->mutex);
    const auto found = pool->constants.find(&value);
    if (found != pool->constants.end() && found->first == &value) pool->constants.erase(found);
  }

  Tensor value;
  // Null unless it was listed.
  ConstantPool* pool = nullptr;
};

}  // namespace

Tensor ShareConstant(Tensor value) {
  if (!IsPlain(value.dtype()) || value.byte_size() < kSmallestPooledBytes || value.is_volatile())
    return value;
  const auto fresh = std::make_shared<PooledConstant>();
  fresh->value = std::move(value);
  auto& pool = PerProcess<ConstantPool>();
  std::shared_ptr<PooledConstant> held;
  const std::lock_guard lock(pool.mutex);
  if (const auto found = pool.constants.find(&fresh->value); found != pool.constants.end()) {
    held = found->second.lock();
    // An expired constant is waiting for the lock, to take itself out.
    if (held == nullptr) pool.constants.erase(found);
  }
  if (held == nullptr) {
    pool.constants.emplace(&fresh->value, held = fresh);
    fresh->pool = &pool;
  }
  return Tensor::Borrow(fresh->value.dtype(), fresh->value.shape(), held->value.raw(), held);
}

}  // namespace runnel
