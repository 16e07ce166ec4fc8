#include "cluster/rpc/idleness.h"

#include <algorithm>

#include "cluster/rpc/gate/callers.h"

namespace runnel {

void Users::Add(const std::shared_ptr<const Caller>& caller) {
  const auto is_same = [&](const auto& known) {
    return !known.owner_before(caller) && !caller.owner_before(known);
  };
  if (caller == nullptr || std::ranges::any_of(callers_, is_same)) return;
  std::erase_if(callers_, [](const auto& known) { return known.expired(); });
  callers_.push_back(caller);
}

bool Users::AnyIsConnected() const {
  return std::ranges::any_of(callers_, [](const auto& known) {
    const std::shared_ptr<const Caller> caller = known.lock();
    return caller != nullptr && caller->IsConnected();
  });
}

void Idleness::Use(const std::shared_ptr<const Caller>& caller) {
  since_.reset();
  users_.Add(caller);
}

bool Idleness::HasLasted(std::chrono::duration<double> limit, bool is_in_use) {
  if (is_in_use || users_.AnyIsConnected()) {
    Use();
    return false;
  }
  const auto now = std::chrono::steady_clock::now();
  if (!since_) since_ = now;
  return now - *since_ >= limit;
}

}  // namespace runnel
