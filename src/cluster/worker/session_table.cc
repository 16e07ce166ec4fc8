#include "cluster/worker/session_table.h"

namespace runnel {

SessionTable::SessionTable(Cluster cluster, FileAccess files, std::vector<int> numa_nodes,
                           std::shared_ptr<const Destination> destination)
    : files_(std::move(files)), numa_nodes_(std::move(numa_nodes)), destination_(std::move(destination)) {
  std::shared_ptr<const Device> device = NewDevices(cluster, nullptr);
  standing_ =
      std::make_shared<WorkerSession>(std::make_shared<Cluster>(std::move(cluster)), std::move(device));
}

std::shared_ptr<const Device> SessionTable::NewDevices(const Cluster& cluster, const Device* shared) const {
  const auto first = std::make_shared<Device>();
  first->destination = destination_;
  first->siblings.resize(numa_nodes_.size() - 1);
  for (size_t index = 0; index < numa_nodes_.size(); ++index) {
    Device& device = index == 0 ? *first : first->siblings[index - 1];
    device.name = Cat(cluster.task(), "/device:CPU:", index);
    device.default_container = shared != nullptr ? shared->default_container : cluster.job;
    device.files = files_;
    device.numa_node = numa_nodes_[index];
    if (shared != nullptr)
      device.shared_resources = (index == 0 ? *shared : shared->siblings[index - 1]).shared_resources;
  }
  return first;
}

std::map<std::string, SessionTable::Entry> SessionTable::List() const {
  const std::lock_guard lock(mutex_);
  return sessions_;
}

std::shared_ptr<WorkerSession> SessionTable::Find(const std::string& handle,
                                                  const std::shared_ptr<const Caller>& caller) const {
  const std::lock_guard lock(mutex_);
  const auto found = sessions_.find(handle);
  if (found == sessions_.end()) return nullptr;
  found->second.idleness.Use(caller);
  return found->second.session;
}

SessionTable::Sessions SessionTable::Create(SessionRequest request) {
  Require(!request.handle.empty(), "a session's handle must not be empty");
  const std::shared_ptr<const Cluster> cluster =
      request.cluster ? std::make_shared<const Cluster>(std::move(*request.cluster)) : standing_->cluster();
  const auto device = NewDevices(*cluster, request.isolated ? nullptr : &standing_->device());

  Sessions ended;
  const std::lock_guard lock(mutex_);
  std::erase_if(sessions_, [&](const auto& item) {
    const Entry& entry = item.second;
    const bool is_orphan = !entry.master_task.empty() && entry.master_task == request.master_task &&
                           entry.master_incarnation != request.master_incarnation;
    if (is_orphan) ended.push_back(entry.session);
    return is_orphan;
  });
  Entry entry{std::make_shared<WorkerSession>(cluster, device, std::move(request.devices)),
              request.master_task, request.master_incarnation, request.caller == nullptr};
  sessions_.try_emplace(request.handle, std::move(entry)).first->second.idleness.Use(request.caller);
  return ended;
}

SessionTable::Sessions SessionTable::ExpireIdle(std::chrono::duration<double> limit,
                                                const std::set<const void*>& busy) {
  Sessions ended;
  const std::lock_guard lock(mutex_);
  std::erase_if(sessions_, [&](const auto& item) {
    const Entry& entry = item.second;
    if (!entry.idleness.HasLasted(limit, entry.is_own || busy.contains(entry.session.get()))) return false;
    ended.push_back(entry.session);
    return true;
  });
  return ended;
}

SessionTable::Sessions SessionTable::Delete(const std::string& handle) {
  const std::lock_guard lock(mutex_);
  auto removed = sessions_.extract(handle);
  return removed.empty() ? Sessions() : Sessions{std::move(removed.mapped().session)};
}

}  // namespace runnel
