#include "compiler/patch/patch_limit.h"

#include <atomic>

#include "base/error.h"

namespace runnel {
namespace {

std::atomic<PatchLimit*> current_limit{nullptr};

}  // namespace

PatchLimit::PatchLimit(int64_t patches) : most_(patches) { current_limit = this; }
PatchLimit::~PatchLimit() { current_limit = nullptr; }

std::string PatchLimit::Report() const {
  const std::lock_guard lock(mutex_);
  return last_.empty() ? "" : Cat("Stopped after patch ", most_, ": ", last_, "\n");
}

bool PatchLimit::Allows(absl::FunctionRef<std::string()> describe) {
  PatchLimit* const limit = current_limit;
  if (limit == nullptr) return true;
  const std::lock_guard lock(limit->mutex_);
  if (limit->accepted_ == limit->most_) return false;
  if (++limit->accepted_ == limit->most_) limit->last_ = describe();
  return true;
}

}  // namespace runnel
