#include "cluster/worker/worker_session.h"

#include <absl/strings/str_cat.h>

#include <algorithm>

namespace runnel {

std::string WorkerSession::Register(GraphSpec partition, GraphSettings settings,
                                    const std::shared_ptr<const Caller>& caller) {
  for (const NodeSpec& node : partition.nodes) {
    for (const char* end : {"send_device", "recv_device"}) {
      const auto* name = std::get_if<std::string>(node.attrs.Find(end));
      if (name == nullptr || cluster_devices_.empty()) continue;
      Require(cluster_devices_.contains(ToString(DeviceName::Parse(*name))), "node '", node.name,
              "' names the device '", *name,
              "', which the session's cluster lacks; list it in cluster_device_attributes");
    }
  }
  auto graph = std::make_shared<RegisteredGraph>(std::move(partition), device_, std::move(settings));
  const std::lock_guard lock(mutex_);
  std::string handle = absl::StrCat(absl::Hex(++graphs_registered_, absl::kZeroPad16));
  (graphs_[handle] = {std::move(graph)}).idleness.Use(caller);
  return handle;
}

std::shared_ptr<const RegisteredGraph> WorkerSession::Find(
    const std::string& handle, const std::shared_ptr<const Caller>& caller) const {
  const std::lock_guard lock(mutex_);
  if (const auto found = graphs_.find(handle); found != graphs_.end()) {
    found->second.idleness.Use(caller);
    return found->second.graph;
  }
  throw Aborted("graph handle '", handle, "' is not found on ", cluster_->task(),
                "; register the graph again");
}

void WorkerSession::Deregister(const std::string& handle) {
  const auto freed_after_unlocking = Find(handle, nullptr);
  const std::lock_guard lock(mutex_);
  graphs_.erase(handle);
}

size_t WorkerSession::ExpireIdleGraphs(std::chrono::duration<double> limit) {
  std::vector<std::shared_ptr<const RegisteredGraph>> freed_after_unlocking;
  const std::lock_guard lock(mutex_);
  return std::erase_if(graphs_, [&](const auto& item) {
    const Entry& entry = item.second;
    // Whatever runs a graph holds it.
    if (!entry.idleness.HasLasted(limit, entry.graph.use_count() > 1)) return false;
    freed_after_unlocking.push_back(entry.graph);
    return true;
  });
}

bool WorkerSession::HasConnectedUser() const {
  const std::lock_guard lock(mutex_);
  return std::ranges::any_of(graphs_,
                             [](const auto& item) { return item.second.idleness.users().AnyIsConnected(); });
}

size_t WorkerSession::CountGraphs() const {
  const std::lock_guard lock(mutex_);
  return graphs_.size();
}

}  // namespace runnel
