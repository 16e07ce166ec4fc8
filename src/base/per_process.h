#pragma once

#include <pthread.h>

#include <atomic>
#include <memory>

namespace runnel {

// The process's one T, which is never destroyed. A forked child has none of its parent's threads and may find
// its locks held, so it gets a new T. Threads that race to be first may each construct one, and one is kept.
template <class T>
T& PerProcess() {
  static constinit std::atomic<T*> instance{nullptr};
  T* found = instance.load(std::memory_order_acquire);
  if (found != nullptr) [[likely]]
    return *found;
  static constinit std::atomic<bool> is_registered{false};
  if (!is_registered.exchange(true)) pthread_atfork(nullptr, nullptr, [] { instance = nullptr; });
  auto made = std::make_unique<T>();
  return instance.compare_exchange_strong(found, made.get()) ? *made.release() : *found;
}

}  // namespace runnel
