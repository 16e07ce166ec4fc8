#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "cluster/eager/callee.h"

namespace runnel {

// The functions that a client has registered, and the ops and functions that it has called. Thread-safe.
class FunctionTable {
 public:
  explicit FunctionTable(std::shared_ptr<const EagerHost> host) : host_(std::move(host)) {}

  // Nothing is checked until a call. A repeat is counted, and another body under the same name is
  // INVALID_ARGUMENT.
  void Register(FunctionSpec function, FunctionLibrary callees);
  // Undoes one registration.
  void Remove(const std::string& name);

  // With `is_function`, an unknown name is NOT_FOUND.
  std::shared_ptr<const Callee> Find(FunctionAttr function, const std::string& device, bool is_function);

  size_t size() const;
  void Clear();

 private:
  struct Registration {
    int count = 0;
    // The callees that came with it, which others may share.
    std::vector<std::string> brought;
    // By the key of its Callee. Seeded ops start again when a function is removed, but not when it is
    // evicted.
    std::map<std::string, std::shared_ptr<Resources>> node_states;
  };

  // These need the lock.
  void Add(FunctionSpec&& function);
  void Release(const std::string& name);

  const std::shared_ptr<const EagerHost> host_;
  mutable std::mutex mutex_;
  FunctionLibrary library_;
  std::map<std::string, Registration> registrations_;
  // By name, device and attributes.
  PlanCache<Callee> callees_{4096};
};

}  // namespace runnel
