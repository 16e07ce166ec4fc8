#pragma once

#include <map>
#include <mutex>
#include <set>

#include "cluster/eager/value.h"

namespace runnel {

// The tensors that this task holds for a client. Thread-safe.
class HandleTable {
 public:
  void Put(HandleId id, Argument value);
  // Both are INVALID_ARGUMENT for an unknown handle.
  Argument Get(HandleId id) const;
  void Release(HandleId id);

  // The client will release another task's variable here too, since stock keeps its shape.
  void ExpectRelease(HandleId id);

  size_t size() const;
  // Drops everything, and keeps nothing from then on.
  void Close();

 private:
  mutable std::mutex mutex_;
  std::map<HandleId, Argument> values_;
  std::set<HandleId> expected_releases_;
  bool is_closed_ = false;
};

}  // namespace runnel
