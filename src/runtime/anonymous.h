#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "runtime/resources.h"

namespace runnel {

// An anonymous resource lives as long as the handles that point at its slot. Until then, a copy that has been
// over the wire finds it by its name.

inline constexpr std::string_view kAnonymousContainer = "Anonymous";

// Sets `name` to one that no other process will use, a restarted task included.
std::shared_ptr<ResourceSlot> NewAnonymousSlot(std::string& name);
// An empty slot, if it is gone.
std::shared_ptr<ResourceSlot> FindAnonymousSlot(const std::string& name);

}  // namespace runnel
