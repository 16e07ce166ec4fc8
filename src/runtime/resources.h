#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <tuple>

#include "base/error.h"
#include "tensor/handles.h"

namespace runnel {

// State that outlives a kernel call: a variable, queue, table or TensorArray. Each guards itself.
// A subclass has `static constexpr std::string_view kKind`, the word that messages use for it.
class Resource {
 public:
  virtual ~Resource() = default;
  // Its container was cleared: nothing can reach it again, so whatever waits on it must be let go.
  virtual void OnCleared() {}
};

// The place that a name refers to. Handles point at it, so a warm step looks nothing up, and it stays
// while its resource is created, cleared and created again.
class ResourceSlot {
 public:
  std::shared_ptr<Resource> Get() const;
  // Returns the resource that is in the slot afterwards: `fresh` only if it was empty.
  std::shared_ptr<Resource> SetIfEmpty(std::shared_ptr<Resource> fresh);
  // Empties the slot and returns what it held.
  std::shared_ptr<Resource> Take();

 private:
  mutable std::mutex mutex_;
  std::shared_ptr<Resource> resource_;
};

// Resources by container, name and the hash of their type: as in TensorFlow, a queue and a variable may
// have one name. Thread-safe.
class Resources {
 public:
  Resources() = default;
  Resources(const Resources&) = delete;
  Resources& operator=(const Resources&) = delete;
  // Empties the slots, since a resource may hold a handle to itself.
  ~Resources();

  std::shared_ptr<ResourceSlot> Slot(std::string_view container, std::string_view name,
                                     uint64_t type_hash = 0);
  // Null if the name was never used.
  std::shared_ptr<ResourceSlot> FindSlot(std::string_view container, std::string_view name,
                                         uint64_t type_hash) const;
  void ClearContainer(std::string_view container);
  // For a name that will never be used again. Whoever holds its resource keeps it.
  void Forget(std::string_view container, std::string_view name);

 private:
  mutable std::mutex mutex_;
  std::map<std::tuple<std::string, std::string, uint64_t>, std::shared_ptr<ResourceSlot>> slots_;
};

[[noreturn]] void ThrowMissingResource(const ResourceHandle& handle, std::string_view kind, bool wrong_kind);

// `resource` as a T. Throws FAILED_PRECONDITION if it is null and INVALID_ARGUMENT if it is no T.
template <class T>
std::shared_ptr<T> ResourceAs(std::shared_ptr<Resource> resource, const ResourceHandle& handle) {
  T* typed = dynamic_cast<T*>(resource.get());
  if (typed == nullptr) ThrowMissingResource(handle, T::kKind, resource != nullptr);
  return std::shared_ptr<T>(std::move(resource), typed);
}

}  // namespace runnel
