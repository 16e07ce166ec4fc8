#include "cluster/collectives/group.h"

#include <absl/strings/numbers.h>
#include <absl/strings/strip.h>

#include <algorithm>
#include <numeric>

#include "cluster/transport/channel/negotiation.h"

namespace runnel {
namespace {

constexpr char kRankMark[] = ", rank ";
// A program may use a new instance key for each step.
constexpr size_t kMaxSources = 1 << 16;

}  // namespace

proto::CompleteGroupRequest RequestToJoin(const GroupRequest& request, uint64_t incarnation) {
  proto::CompleteGroupRequest message;
  message.set_group_key(request.key);
  message.set_group_size(request.size);
  message.set_device_type("CPU");
  proto::DeviceAttributes& device = *message.mutable_device_attributes();
  device.set_name(request.device);
  device.set_device_type("CPU");
  device.set_incarnation(incarnation);
  device.set_xla_global_id(-1);
  device.set_physical_device_desc(
      Cat(kRunnelDevice, request.chosen_rank ? Cat(kRankMark, *request.chosen_rank) : ""));
  return message;
}

Group::Group(const GroupRequest& request, const proto::CompleteGroupResponse& response,
             const Cluster& cluster, std::string_view leader)
    : seating{response.device_attributes_size(), -1} {
  const std::string own_task = cluster.task();
  for (const proto::DeviceAttributes& device : response.device_attributes()) {
    const std::string_view task = TaskOfDevice(device.name());
    if (members.empty() || TaskOfDevice(members.back().device) != task) seating.devices_of_tasks.push_back(0);
    ++seating.devices_of_tasks.back();
    int chosen = std::ssize(members);
    if (device.name() == request.device) seating.rank = chosen;
    absl::string_view mark = device.physical_device_desc();
    const bool is_runnel =
        absl::ConsumePrefix(&mark, ToAbsl(kRunnelDevice)) &&
        (mark.empty() || (absl::ConsumePrefix(&mark, kRankMark) && absl::SimpleAtoi(mark, &chosen)));
    has_stock_member |= !is_runnel;
    chosen_ranks.push_back(chosen);
    members.push_back({device.name(), device.incarnation(), task == own_task ? "" : cluster.AddressOf(task)});
  }
  if (seating.size != request.size || seating.rank < 0) {
    throw Internal("the leader's group ", request.key, " has ", seating.size, " devices, where ",
                   request.size, " with ", request.device, " were expected");
  }
  std::vector<int> in_order(seating.size);
  std::iota(in_order.begin(), in_order.end(), 0);
  if (has_stock_member) {
    // A stock member cannot learn what the others chose.
    chosen_ranks = in_order;
    return;
  }
  std::vector<int> sorted = chosen_ranks;
  std::sort(sorted.begin(), sorted.end());
  Require(sorted == in_order, "two devices of group ", request.key, " have the same rank; give each its own");
  // Runnel's members keep nothing between steps, so one may restart unnoticed. Only a new leader matters.
  for (Member& member : members) {
    if (TaskOfDevice(member.device) != leader) member.incarnation = 0;
  }
}

std::shared_ptr<const Group> GroupCache::Find(const GroupRequest& request) const {
  const std::lock_guard lock(mutex_);
  const auto found = entries_.find(std::pair(request.key, request.device));
  const bool fits = found != entries_.end() && found->second.group->seating.size == request.size;
  return fits ? found->second.group : nullptr;
}

void GroupCache::Add(const GroupRequest& request, std::shared_ptr<const Group> group) {
  const std::lock_guard lock(mutex_);
  entries_[std::pair(request.key, request.device)].group = std::move(group);
}

std::optional<int> GroupCache::FindSource(const GroupRequest& request, int32_t instance_key) const {
  const std::lock_guard lock(mutex_);
  const auto entry = entries_.find(std::pair(request.key, request.device));
  if (entry == entries_.end()) return std::nullopt;
  const auto found = entry->second.sources.find(instance_key);
  return found == entry->second.sources.end() ? std::nullopt : std::optional(found->second);
}

void GroupCache::AddSource(const GroupRequest& request, int32_t instance_key, int rank) {
  const std::lock_guard lock(mutex_);
  const auto entry = entries_.find(std::pair(request.key, request.device));
  if (entry == entries_.end()) return;
  if (entry->second.sources.size() >= kMaxSources) entry->second.sources.clear();
  entry->second.sources[instance_key] = rank;
}

void GroupCache::Forget(const GroupRequest& request) {
  const std::lock_guard lock(mutex_);
  entries_.erase(std::pair(request.key, request.device));
}

}  // namespace runnel
