#include "cluster/eager/handle_table.h"

namespace runnel {
namespace {

// ClusterCoordinator looks for the first words.
Error Unknown(HandleId id) {
  return InvalidArgument("Unable to find the relevant tensor remote_handle: Op ID: ", id.operation,
                         ", Output num: ", id.output,
                         ". Its op failed, or its task has restarted; compute it again");
}

}  // namespace

// Each value is destroyed after the lock is released, since an iterator's end may take a while.

void HandleTable::Put(HandleId id, Argument value) {
  const std::lock_guard lock(mutex_);
  if (!is_closed_) values_[id].swap(value);
}

Argument HandleTable::Get(HandleId id) const {
  const std::lock_guard lock(mutex_);
  const auto found = values_.find(id);
  if (found == values_.end()) throw Unknown(id);
  return found->second;
}

void HandleTable::Release(HandleId id) {
  std::unique_lock lock(mutex_);
  const auto removed = values_.extract(id);
  const bool was_expected = expected_releases_.erase(id) > 0;
  lock.unlock();
  if (removed.empty() && !was_expected) throw Unknown(id);
}

void HandleTable::ExpectRelease(HandleId id) {
  const std::lock_guard lock(mutex_);
  expected_releases_.insert(id);
}

size_t HandleTable::size() const {
  const std::lock_guard lock(mutex_);
  return values_.size();
}

void HandleTable::Close() {
  std::map<HandleId, Argument> removed;
  const std::lock_guard lock(mutex_);
  is_closed_ = true;
  removed.swap(values_);
}

}  // namespace runnel
