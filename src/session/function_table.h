#pragma once

// The functions of an eager context, in this process or for a remote client, and the state of their seeded
// ops. That state ends when a function is removed, but outlives the eviction of its plans. Thread-safe.

#include <absl/functional/function_ref.h>

#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "graph/spec.h"
#include "runtime/resources.h"

namespace runnel {

class FunctionTable {
 public:
  // Nothing is checked until a call. A repeat is counted, and another body under the same name is
  // INVALID_ARGUMENT.
  void Register(FunctionSpec function, FunctionLibrary callees = {});
  // Undoes one registration, and returns the names of the functions that are gone.
  std::vector<std::string> Remove(const std::string& name);
  void Clear();

  // Returns whether there is such a function.
  bool Visit(std::string_view name, absl::FunctionRef<void(const FunctionSpec&)> visit) const;
  // Only the functions that an op or a function may call, or each plan would hold a copy of them all.
  std::shared_ptr<const FunctionLibrary> ReachedBy(const FunctionAttr& callee) const;
  size_t size() const;

  // A function has a state for each `instance`. Null if `name` is no function.
  std::shared_ptr<Resources> NodeStates(const std::string& name, const std::string& instance);
  void ResetNodeStates();

 private:
  struct Registration {
    int count = 0;
    // The callees that came with it, which others may share.
    std::vector<std::string> brought;
    std::map<std::string, std::shared_ptr<Resources>> node_states;
  };

  // This needs the lock.
  void Add(FunctionSpec&& function);

  mutable std::mutex mutex_;
  FunctionLibrary library_;
  std::map<std::string, Registration> registrations_;
};

}  // namespace runnel
