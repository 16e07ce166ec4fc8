#include "cluster/collectives/roll_call.h"

#include <absl/strings/str_join.h>

#include <algorithm>
#include <set>

#include "base/timer.h"
#include "proto/collective_control.pb.h"

namespace runnel {
namespace {

constexpr std::chrono::seconds kPatience(1);
constexpr size_t kMostNames = 8;

// Asks several tasks, and reports when the last of its calls has let go of it.
class RollCall {
 public:
  struct Answers {
    std::vector<std::string> devices;
    // Stock tasks, which cannot tell.
    std::set<std::string> silent_addresses;
  };

  static void Take(RpcClient& rpc, const std::set<std::string>& addresses,
                   const collective::RollCallRequest& request, std::function<void(Answers answers)> done) {
    const auto self = std::make_shared<RollCall>(std::move(done));
    for (const std::string& address : addresses) {
      rpc.Call(address, Cat(kCollectivesService, "RollCall"), EncodeMessage(request), self->limit_.get(),
               [self, address](const Status& status, grpc::ByteBuffer& reply) {
                 self->Note(address, status, reply);
               });
    }
  }

  explicit RollCall(std::function<void(Answers answers)> done) : done_(std::move(done)) {}
  ~RollCall() { done_(std::move(answers_)); }

 private:
  void Note(const std::string& address, const Status& status, grpc::ByteBuffer& reply) {
    const std::lock_guard lock(mutex_);
    if (status.code() == Code::kUnimplemented) answers_.silent_addresses.insert(address);
    collective::RollCallResponse response;
    if (!status.ok() || !Capture([&] { DecodeMessage(reply, response); }).ok()) return;
    answers_.devices.insert(answers_.devices.end(), response.devices().begin(), response.devices().end());
  }

  const std::function<void(Answers answers)> done_;
  const std::shared_ptr<Cancellation> limit_ = std::make_shared<Cancellation>();
  const Timer timer_{kPatience,
                     [limit = limit_] { limit->Cancel(absl::DeadlineExceededError("no answer")); }};
  std::mutex mutex_;
  Answers answers_;
};

std::set<std::string> OtherAddresses(const Group& group) {
  std::set<std::string> addresses;
  for (const Group::Member& member : group.members) addresses.insert(member.address);
  addresses.erase("");
  return addresses;
}

}  // namespace

std::string ListSome(const std::vector<std::string>& names) {
  const size_t shown = std::min(names.size(), kMostNames);
  return absl::StrJoin(absl::MakeSpan(names.data(), shown), ", ") +
         (shown < names.size() ? Cat(" and ", names.size() - shown, " more") : "");
}

std::string DescribeIncompleteGroup(const GroupRequest& request, const Cluster& cluster,
                                    const std::vector<std::string>& joined) {
  std::set<std::string_view> present;
  for (const std::string& device : joined) present.insert(TaskOfDevice(device));
  std::vector<std::string> absent;
  for (const auto& entry : cluster.addresses) {
    if (!present.contains(entry.first)) absent.push_back(entry.first);
  }
  return Cat(
      "group ", request.key, " has ", joined.size(), " of its ", request.size, " devices",
      absent.empty() ? Cat(", which are ", ListSome(joined)) : Cat(", and none from ", ListSome(absent)));
}

void ExplainIncompleteGroup(const CollectiveSetting& setting, const GroupRequest& request,
                            const Explanation& done) {
  const auto describe = [cluster = setting.cluster, leader = setting.leader, request,
                         done](const auto& joined) {
    done(joined.empty() ? Cat("the leader ", leader, " has not completed group ", request.key)
                        : DescribeIncompleteGroup(request, *cluster, joined));
  };
  if (setting.leader == setting.cluster->task())
    return describe(setting.service->own_leader().Joined(request.key));
  collective::RollCallRequest question;
  question.set_group_key(request.key);
  std::set<std::string> addresses;
  if (const auto found = setting.cluster->addresses.find(setting.leader);
      found != setting.cluster->addresses.end())
    addresses.insert(found->second);
  RollCall::Take(setting.service->rpc(), addresses, question,
                 [describe](const RollCall::Answers& answers) { describe(answers.devices); });
}

void ExplainIncompleteInstance(const CollectiveSetting& setting, const std::shared_ptr<const Group>& group,
                               const std::string& instance, const Explanation& done) {
  collective::RollCallRequest question;
  question.set_step_id(setting.step_id);
  question.set_instance(instance);
  const auto describe = [group, own = setting.ledger->DevicesThatBegan(instance),
                         done](RollCall::Answers answers) {
    std::set<std::string> present(answers.devices.begin(), answers.devices.end());
    present.insert(own.begin(), own.end());
    std::vector<std::string> absent;
    for (const Group::Member& member : group->members) {
      if (!present.contains(member.device) && !answers.silent_addresses.contains(member.address))
        absent.push_back(member.device);
    }
    done(absent.empty() ? "" : Cat("it has not begun on ", ListSome(absent)));
  };
  RollCall::Take(setting.service->rpc(), OtherAddresses(*group), question, describe);
}

void TellMembers(const CollectiveSetting& setting, const Group& group, const Status& failure) {
  collective::FailStepRequest request;
  request.set_step_id(setting.step_id);
  request.set_code(static_cast<int32_t>(failure.code()));
  request.set_message(WireMessage(failure));
  for (const std::string& address : OtherAddresses(group)) {
    setting.service->rpc().Call(address, Cat(kCollectivesService, "FailStep"), EncodeMessage(request));
  }
}

}  // namespace runnel
