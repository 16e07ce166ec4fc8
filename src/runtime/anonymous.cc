#include "runtime/anonymous.h"

#include <absl/container/flat_hash_map.h>

#include <mutex>

#include "base/hash.h"

namespace runnel {
namespace {

struct Directory {
  const uint64_t process = RandomId();
  std::mutex mutex;
  uint64_t made = 0;
  absl::flat_hash_map<std::string, std::weak_ptr<ResourceSlot>> slots;
};

Directory& TheDirectory() {
  static auto* const directory = new Directory;
  return *directory;
}

struct ListedSlot : ResourceSlot {
  ~ListedSlot() {
    const std::lock_guard lock(TheDirectory().mutex);
    TheDirectory().slots.erase(name);
  }

  std::string name;
};

}  // namespace

std::shared_ptr<ResourceSlot> NewAnonymousSlot(std::string& name) {
  Directory& directory = TheDirectory();
  const auto slot = std::make_shared<ListedSlot>();
  const std::lock_guard lock(directory.mutex);
  name = slot->name = Cat("Resource-", ++directory.made, "-of-", directory.process);
  directory.slots[name] = slot;
  return slot;
}

std::shared_ptr<ResourceSlot> FindAnonymousSlot(const std::string& name) {
  Directory& directory = TheDirectory();
  const std::lock_guard lock(directory.mutex);
  const auto found = directory.slots.find(name);
  std::shared_ptr<ResourceSlot> slot = found != directory.slots.end() ? found->second.lock() : nullptr;
  return slot != nullptr ? slot : std::make_shared<ResourceSlot>();
}

}  // namespace runnel
