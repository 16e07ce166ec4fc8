#pragma once

#include <memory>
#include <mutex>
#include <shared_mutex>
#include <utility>

#include "base/error.h"

namespace runnel {

// What a model or a session owns until it is closed. A call that is under way keeps it alive. Thread-safe.
template <class T>
class Closable {
 public:
  Closable(std::shared_ptr<T> value, Error (*closed)()) : value_(std::move(value)), closed_(closed) {}

  // Throws `closed()` once it is closed.
  std::shared_ptr<T> Borrow() const {
    const std::shared_lock lock(mutex_);
    if (value_ == nullptr) throw closed_();
    return value_;
  }

  // Returns null if it was closed already.
  std::shared_ptr<T> Close() {
    const std::lock_guard lock(mutex_);
    return std::exchange(value_, nullptr);
  }

 private:
  mutable std::shared_mutex mutex_;
  std::shared_ptr<T> value_;
  Error (*const closed_)();
};

}  // namespace runnel
