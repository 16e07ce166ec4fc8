#pragma once

// The cache of compiled plans, for sessions, models, masters, eager calls and function bodies. It promises:
//
// - It holds at most `capacity` plans, and evicts the least recently used one first.
// - A plan lives as long as a step holds it, even once it has been evicted.
// - Compiling holds no lock that a lookup needs, and lookups do not exclude each other.
// - Callers that miss the same key at the same time compile it once. A failure is not cached.

#include <absl/container/flat_hash_map.h>
#include <absl/functional/function_ref.h>

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <shared_mutex>
#include <string>
#include <vector>

namespace runnel {

template <class Value>
class PlanCache {
 public:
  using Pointer = std::shared_ptr<const Value>;

  explicit PlanCache(size_t capacity = 1024) : capacity_(capacity) {}

  // Null unless the plan is ready.
  Pointer Find(const std::string& key) const {
    const std::shared_lock lock(mutex_);
    const auto found = entries_.find(key);
    if (found == entries_.end()) return nullptr;
    Entry& entry = *found->second;
    // A plan that runs again and again leaves the clock's cache line unwritten.
    if (entry.last_use != clock_) entry.last_use = ++clock_;
    return entry.plan;
  }

  // `compile` may use this cache for other keys.
  Pointer Get(const std::string& key, absl::FunctionRef<Pointer()> compile) {
    if (Pointer plan = Find(key)) return plan;
    std::unique_lock lock(mutex_);
    const auto entry = entries_.try_emplace(key, std::make_shared<Entry>()).first->second;
    lock.unlock();
    const std::lock_guard turn(entry->compiling);
    if (entry->plan != nullptr) return entry->plan;
    Pointer plan;
    try {
      plan = compile();
    } catch (...) {
      EraseIf([&](const std::string& other, const Value* ready) { return other == key && ready == nullptr; });
      throw;
    }
    Pointer freed_after_unlocking;
    const std::lock_guard storing(mutex_);
    entry->last_use = ++clock_;
    if (entries_.size() > capacity_) freed_after_unlocking = TakeOldest();
    return entry->plan = plan;
  }

  // `is_stale` gets null for a plan that is being compiled. If that one is erased, only the callers that
  // already wait for it get it.
  void EraseIf(absl::FunctionRef<bool(const std::string& key, const Value* plan)> is_stale) {
    std::vector<Pointer> freed_after_unlocking;
    const std::lock_guard lock(mutex_);
    for (auto next = entries_.begin(); next != entries_.end();) {
      const auto item = next++;
      if (!is_stale(item->first, item->second->plan.get())) continue;
      freed_after_unlocking.push_back(item->second->plan);
      entries_.erase(item);
    }
  }
  void Clear() {
    EraseIf([](const std::string& /*key*/, const Value* /*plan*/) { return true; });
  }

 private:
  struct Entry {
    std::mutex compiling;
    // Written with both `compiling` and `mutex_` held.
    Pointer plan;
    std::atomic<uint64_t> last_use = 0;
  };

  Pointer TakeOldest() {
    auto oldest = entries_.end();
    for (auto item = entries_.begin(); item != entries_.end(); ++item) {
      if (item->second->plan == nullptr) continue;
      if (oldest == entries_.end() || item->second->last_use < oldest->second->last_use) oldest = item;
    }
    return oldest != entries_.end() ? entries_.extract(oldest).mapped()->plan : nullptr;
  }

  const size_t capacity_;
  mutable std::shared_mutex mutex_;
  mutable std::atomic<uint64_t> clock_ = 0;
  absl::flat_hash_map<std::string, std::shared_ptr<Entry>> entries_;
};

// Keys are made of names and lists of names. Different ones give different keys, whatever bytes they hold.
inline void AppendToKey(std::string& key, const std::string& name) {
  key.append(std::to_string(name.size())).append(":").append(name);
}
inline void AppendToKey(std::string& key, const std::vector<std::string>& names) {
  for (const std::string& name : names) AppendToKey(key, name);
  key += ';';
}
template <class... Parts>
std::string PlanKey(const Parts&... parts) {
  std::string key;
  (AppendToKey(key, parts), ...);
  return key;
}

}  // namespace runnel
