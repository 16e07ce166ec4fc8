#include "cluster/collectives/group_leader.h"

#include <absl/strings/str_join.h>

#include <algorithm>
#include <set>

#include "formats/tensor_proto.h"
#include "graph/device_name.h"
#include "runtime/collectives.h"

namespace runnel {
namespace {

constexpr size_t kMaxInstances = 1 << 18;

// Tasks sort as text, and one task's devices by number.
void SortByRank(std::vector<proto::DeviceAttributes>& members) {
  const auto place = [](const proto::DeviceAttributes& device) {
    return std::pair(TaskOfDevice(device.name()), DeviceName::Parse(device.name()).index);
  };
  std::sort(members.begin(), members.end(),
            [&](const auto& a, const auto& b) { return place(a) < place(b); });
}

std::string Describe(const proto::CompleteInstanceRequest& request) {
  return Cat(request.device(), " has '", request.name(), "' of type ", request.type(), " on ",
             DTypeFromProto(request.data_type()), ShapeFromProto(request.shape()),
             request.subdiv_offset().empty() ? "" : " with offsets ",
             absl::StrJoin(request.subdiv_offset(), ","));
}

Status Compare(const proto::CompleteInstanceRequest& first, const proto::CompleteInstanceRequest& next) {
  const auto& offsets = first.subdiv_offset();
  const bool has_same_rings =
      offsets.empty() || next.subdiv_offset().empty() ||
      std::equal(offsets.begin(), offsets.end(), next.subdiv_offset().begin(), next.subdiv_offset().end());
  if (has_same_rings && first.type() == next.type() && first.data_type() == next.data_type() &&
      ShapeFromProto(first.shape()) == ShapeFromProto(next.shape())) {
    return {};
  }
  return InvalidArgument("Shape mismatch in the collective instance ", next.instance_key(), ": ",
                         Describe(next), ", but ", Describe(first),
                         "; give every member the same op, shape and dtype")
      .status();
}

}  // namespace

void GroupLeader::Admit(const proto::CompleteGroupRequest& request, Group& group) {
  const proto::DeviceAttributes& device = request.device_attributes();
  if (group.members.empty()) group = {request.group_size(), request.device_type()};
  if (group.size != request.group_size() || group.device_type != request.device_type()) {
    throw Internal(device.name(), " gives group ", request.group_key(), " the group_size ",
                   request.group_size(), " of ", request.device_type(), ", but that group has size ",
                   group.size, " of ", group.device_type, " for ", group.members[0].name(),
                   "; give each group its own key");
  }
  const auto same = std::find_if(group.members.begin(), group.members.end(),
                                 [&](const auto& member) { return member.name() == device.name(); });
  if (same != group.members.end()) {
    *same = device;
    return;
  }
  if (std::ssize(group.members) == group.size) {
    throw Internal(device.name(), " cannot join group ", request.group_key(), ", which already has its ",
                   group.size, " devices; give each group its own key");
  }
  group.members.push_back(device);
  if (std::ssize(group.members) == group.size) SortByRank(group.members);
}

void GroupLeader::CompleteGroup(const Call& call) {
  const auto request = TakeRequest<proto::CompleteGroupRequest>(*call);
  const std::string& device = request.device_attributes().name();
  if (device.empty()) throw Internal("the request's device_attributes is not set; name the member's device");
  Require(DeviceName::Parse(device).index.has_value(), "'", device, "' is not a whole device name");
  Require(request.group_size() > 0, "group_size must be positive but is ", request.group_size());
  std::unique_lock lock(mutex_);
  Group& group = groups_[request.group_key()];
  Admit(request, group);
  group.joined.insert(device);
  group.waiting.emplace(device, call);
  if (std::ssize(group.members) < group.size) {
    lock.unlock();
    const auto withdraw = [self = shared_from_this(), key = request.group_key(), device,
                           weak = std::weak_ptr(call)](const Status&) {
      self->Withdraw(key, device, weak.lock());
    };
    if (call->cancellation.Subscribe(withdraw) == Cancellation::kAlreadyCancelled) withdraw({});
    return;
  }
  proto::CompleteGroupResponse response;
  response.set_group_key(request.group_key());
  response.set_group_size(group.size);
  response.set_device_type(group.device_type);
  response.mutable_device_attributes()->Add(group.members.begin(), group.members.end());
  std::set<std::string_view> tasks;
  for (const auto& member : group.members) tasks.insert(TaskOfDevice(member.name()));
  response.set_num_tasks(static_cast<int32_t>(tasks.size()));
  const auto waiting = std::exchange(group.waiting, {});
  lock.unlock();
  const grpc::ByteBuffer reply = EncodeMessage(response);
  for (const auto& entry : waiting) entry.second->Reply(reply);
}

void GroupLeader::Withdraw(int32_t group_key, const std::string& device, const Call& call) {
  std::unique_lock lock(mutex_);
  const auto found = groups_.find(group_key);
  if (found == groups_.end()) return;
  Group& group = found->second;
  if (std::erase_if(group.waiting, [&](const auto& entry) { return entry.second == call; }) == 0) return;
  if (!group.waiting.contains(device))
    std::erase_if(group.members, [&](const auto& member) { return member.name() == device; });
  if (group.members.empty()) groups_.erase(found);
  lock.unlock();
  call->Fail(call->cancellation.reason());
}

std::vector<std::string> GroupLeader::Joined(int32_t group_key) const {
  const std::lock_guard lock(mutex_);
  const auto found = groups_.find(group_key);
  if (found == groups_.end()) return {};
  return {found->second.joined.begin(), found->second.joined.end()};
}

int GroupLeader::RankOf(const proto::CompleteInstanceRequest& request) const {
  const auto found = groups_.find(request.group_key());
  if (found == groups_.end() || std::ssize(found->second.members) < found->second.size) {
    throw FailedPrecondition("group ", request.group_key(),
                             " is not complete; the leader may have restarted, so create a new session");
  }
  const Group& group = found->second;
  Require(request.group_size() == group.size && request.device_type() == group.device_type, "group ",
          request.group_key(), " has ", group.size, " devices of type ", group.device_type, ", not ",
          request.group_size(), " of type ", request.device_type());
  for (int rank = 0; rank < group.size; ++rank) {
    if (group.members[rank].name() == request.device()) return rank;
  }
  throw InvalidArgument("'", request.device(), "' is not in group ", request.group_key());
}

void GroupLeader::CompleteInstance(const Call& call) {
  const auto request = TakeRequest<proto::CompleteInstanceRequest>(*call);
  const std::string own_part = Describe(request);
  std::unique_lock lock(mutex_);
  const int rank = RankOf(request);
  // Members keep their answers, so only a broadcast that is being agreed needs its record.
  if (instances_.size() >= kMaxInstances)
    std::erase_if(instances_, [](const auto& entry) { return entry.second.waiting.empty(); });
  const auto entry =
      instances_
          .try_emplace({request.group_key(), request.instance_key(), request.step_id()}, Instance{request})
          .first;
  Instance& instance = entry->second;
  Status status = Compare(instance.first, request);
  const bool is_broadcast = request.type() == CollectiveCall::kBroadcast;
  if (is_broadcast && instance.source_rank >= 0 && request.is_source() != (instance.source_rank == rank)) {
    status.Update(Internal("Instance ", request.instance_key(), " already has source ", instance.source_rank,
                           ", but ", own_part, request.is_source() ? " as its source" : " that it receives",
                           "; give each broadcast its own key")
                      .status());
  }
  if (is_broadcast && request.is_source()) instance.source_rank = rank;
  std::erase_if(instance.waiting, [](const Call& earlier) { return earlier->cancellation.cancelled(); });
  instance.waiting.push_back(call);
  if (status.ok() && is_broadcast && instance.source_rank < 0) return;
  proto::CompleteInstanceResponse response;
  response.set_instance_key(request.instance_key());
  response.set_source_rank(instance.source_rank);
  const std::vector<Call> waiting = std::exchange(instance.waiting, {});
  if (!status.ok()) instances_.erase(entry);
  lock.unlock();
  for (const Call& one : waiting) status.ok() ? one->Reply(EncodeMessage(response)) : one->Fail(status);
}

}  // namespace runnel
