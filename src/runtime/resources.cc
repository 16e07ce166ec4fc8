#include "runtime/resources.h"

#include <vector>

#include "runtime/variable.h"

namespace runnel {

std::shared_ptr<Resource> ResourceSlot::Get() const {
  const std::lock_guard lock(mutex_);
  return resource_;
}

std::shared_ptr<Resource> ResourceSlot::SetIfEmpty(std::shared_ptr<Resource> fresh) {
  const std::lock_guard lock(mutex_);
  if (!resource_) resource_ = std::move(fresh);
  return resource_;
}

std::shared_ptr<Resource> ResourceSlot::Take() {
  const std::lock_guard lock(mutex_);
  return std::move(resource_);
}

Resources::~Resources() {
  for (const auto& entry : slots_) entry.second->Take();
}

std::shared_ptr<ResourceSlot> Resources::Slot(std::string_view container, std::string_view name,
                                              uint64_t type_hash) {
  const std::lock_guard lock(mutex_);
  std::shared_ptr<ResourceSlot>& slot = slots_[{std::string(container), std::string(name), type_hash}];
  if (!slot) slot = std::make_shared<ResourceSlot>();
  return slot;
}

std::shared_ptr<ResourceSlot> Resources::FindSlot(std::string_view container, std::string_view name,
                                                  uint64_t type_hash) const {
  const std::lock_guard lock(mutex_);
  const auto found = slots_.find({std::string(container), std::string(name), type_hash});
  return found != slots_.end() ? found->second : nullptr;
}

void Resources::ClearContainer(std::string_view container) {
  std::vector<std::shared_ptr<Resource>> cleared;
  {
    const std::lock_guard lock(mutex_);
    for (const auto& [key, slot] : slots_) {
      if (std::get<0>(key) == container) cleared.push_back(slot->Take());
    }
  }
  for (const auto& resource : cleared) {
    if (resource) resource->OnCleared();
  }
}

void Resources::Forget(std::string_view container, std::string_view name) {
  const std::lock_guard lock(mutex_);
  slots_.erase({std::string(container), std::string(name), 0});
}

void ThrowMissingResource(const ResourceHandle& handle, std::string_view kind, bool wrong_kind) {
  if (wrong_kind) {
    throw InvalidArgument("resource '", handle.name, "' in container '", handle.container, "' is no ", kind,
                          "; give each resource its own shared_name");
  }
  // Clients look for TensorFlow's words.
  const std::string summary = kind != Variable::kKind ? ""
                              : handle.type_name == Variable::kRefType
                                  ? Cat("Attempting to use uninitialized value ", handle.name, ": ")
                                  : Cat("Could not find variable ", handle.name, ": ");
  throw FailedPrecondition(summary, kind, " '", handle.name, "' in container '", handle.container,
                           "' is uninitialized or was deleted; run its initializer or restore a checkpoint");
}

}  // namespace runnel
