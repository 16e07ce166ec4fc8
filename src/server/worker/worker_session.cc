#include "server/worker/worker_session.h"

#include <absl/strings/str_cat.h>

namespace runnel {

std::string WorkerSession::Register(GraphSpec partition, bool fuses, std::vector<TensorWatch> watches) {
  auto graph = std::make_shared<RegisteredGraph>(std::move(partition), device_, fuses, std::move(watches));
  const std::lock_guard lock(mutex_);
  std::string handle = absl::StrCat(absl::Hex(++graphs_registered_, absl::kZeroPad16));
  graphs_[handle] = std::move(graph);
  return handle;
}

std::shared_ptr<const RegisteredGraph> WorkerSession::Find(const std::string& handle) const {
  const std::lock_guard lock(mutex_);
  if (const auto found = graphs_.find(handle); found != graphs_.end()) return found->second;
  throw Aborted("graph handle '", handle, "' is not found on ", cluster_->task(),
                "; register the graph again");
}

void WorkerSession::Deregister(const std::string& handle) {
  const auto freed_after_unlocking = Find(handle);
  const std::lock_guard lock(mutex_);
  graphs_.erase(handle);
}

size_t WorkerSession::CountGraphs() const {
  const std::lock_guard lock(mutex_);
  return graphs_.size();
}

}  // namespace runnel
