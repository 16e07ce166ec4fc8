#include "cluster/collectives/step_collectives.h"

#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>

#include "base/hash.h"
#include "base/timer.h"
#include "cluster/collectives/member_links.h"
#include "cluster/collectives/roll_call.h"
#include "cluster/collectives/schedules/choice.h"
#include "cluster/rpc/idleness.h"
#include "formats/tensor_proto.h"

namespace runnel {
namespace {

using Kind = CollectiveCall::Kind;
using Setting = std::shared_ptr<const CollectiveSetting>;

constexpr int64_t kTermsBytes = 96;
constexpr std::string_view kFromMember = "a collective failed on ";

// What all the members must have in common, such as "a gather of float[3,4]".
std::string TermsOf(const CollectiveCall& call) {
  constexpr std::string_view kMerges[] = {"Add", "Mul", "Max", "Min"};
  constexpr std::string_view kKinds[] = {"an all-reduce", "a broadcast",     "a gather", "",
                                         "an all-to-all", "a reduce-scatter"};
  const bool reduces = call.kind == Kind::kAllReduce || call.kind == Kind::kReduceScatter;
  return Cat(kKinds[call.kind], reduces ? " by " : "", reduces ? kMerges[call.merge] : "",
             call.divides ? " and Div" : "", " of ", call.input.has_value() ? call.input : call.output);
}

// RecvBuf needs to know the size, so the terms travel as a hash and as much of their text as fits.
Tensor PackTerms(const std::string& terms, uint64_t hash) {
  Tensor packed = Tensor::Zeros(DType::kUInt8, {kTermsBytes});
  char* const bytes = static_cast<char*>(packed.mutable_raw());
  std::memcpy(bytes, &hash, sizeof hash);
  terms.copy(bytes + sizeof hash, kTermsBytes - sizeof hash);
  return packed;
}

std::string_view TextOfTerms(const Tensor& packed) {
  const std::string_view bytes = packed.dtype() == DType::kUInt8 ? PlainBytes(packed) : "";
  const std::string_view text = bytes.substr(std::min(bytes.size(), sizeof(uint64_t)));
  return text.substr(0, text.find('\0'));
}

// One device's part in one collective, from joining its group to its result.
class Participation : public CollectiveLedger::Entry, public std::enable_shared_from_this<Participation> {
 public:
  // With no output, the call only joins the group.
  Participation(Setting setting, CollectiveCall call)
      : setting_(std::move(setting)), call_(std::move(call)) {}

  void Start(Cancellation& cancellation, Rendezvous::Received done) {
    const auto self = shared_from_this();
    end_ = Cancellable(cancellation, [self, done = std::move(done)](const Status& status) {
      self->has_ended_ = true;
      if (!status.ok()) self->Abandon(status);
      done(status, status.ok() ? std::move(self->result_) : Tensor());
    });
    setting_->ledger->Add(self);
    if (call_.group.timeout_seconds > 0) {
      timer_.emplace(std::chrono::duration<double>(call_.group.timeout_seconds), [weak = weak_from_this()] {
        if (const auto late = weak.lock()) late->OnTimeout(late->call_.group.timeout_seconds, "");
      });
    }
    Guarded([&] { JoinGroup(); });
  }

  std::string DescribeWait() const override {
    if (has_ended_) return "";
    const std::string head = Cat("collective '", call_.group.node, "' waits");
    const std::lock_guard lock(mutex_);
    if (links_ != nullptr) return Cat(head, " for ", ListSome(links_->Awaited()));
    if (group_ != nullptr || setting_->leader != setting_->cluster->task())
      return Cat(head, " for the leader ", setting_->leader, " to hear from every member");
    const std::vector<std::string> joined = setting_->service->own_leader().Joined(call_.group.key);
    return Cat(head, ", since ", DescribeIncompleteGroup(call_.group, *setting_->cluster, joined));
  }

  void GiveUpAfter(std::chrono::duration<double> limit) override {
    if (call_.group.timeout_seconds > 0 || !age_.HasLasted(limit, false)) return;
    age_.Use();
    OnTimeout(limit.count(), ", or raise --start-timeout");
  }

 private:
  template <class Body>
  void Guarded(const Body& body) {
    if (const Status status = Capture(body); !status.ok()) Fail(status);
  }

  template <class Response>
  void Ask(std::string_view method, const google::protobuf::MessageLite& request,
           void (Participation::*next)(const Response&)) {
    const auto finish = [self = shared_from_this(), next](const Status& status, grpc::ByteBuffer& reply) {
      self->Guarded([&] {
        ThrowIfError(status);
        (self.get()->*next)(Decoded<Response>(reply));
      });
    };
    setting_->service->AskLeader(setting_->cluster, setting_->leader, Cat(kWorkerService, method),
                                 EncodeMessage(request), stop_, finish);
  }

  void JoinGroup() {
    // A new communicator may choose another rank.
    const auto known = call_.output.has_value() ? setting_->groups->Find(call_.group) : nullptr;
    if (known != nullptr) return Begin(known);
    proto::CompleteGroupRequest request = RequestToJoin(call_.group, setting_->incarnation);
    request.set_collective_type(call_.kind);
    Ask("CompleteGroup", request, &Participation::OnGroup);
  }

  void OnGroup(const proto::CompleteGroupResponse& response) {
    const auto group =
        std::make_shared<const Group>(call_.group, response, *setting_->cluster, setting_->leader);
    setting_->groups->Add(call_.group, group);
    call_.output.has_value() ? Begin(group) : end_({});
  }

  void Begin(const std::shared_ptr<const Group>& group) {
    const bool omits_count = call_.is_key_a_count && !group->has_stock_member;
    keys_ = absl::StrCat(call_.group.key, ":", omits_count ? "" : absl::StrCat(call_.instance_key), ":",
                         call_.position.frame_id, ":", call_.position.iteration);
    std::unique_lock lock(mutex_);
    instance_ = setting_->ledger->Begin(keys_, call_.group.device);
    group_ = group;
    lock.unlock();
    group->has_stock_member ? BeginWithStock() : BeginAmongRunnel();
  }

  void BeginWithStock() {
    const std::optional<int> source = setting_->groups->FindSource(call_.group, call_.instance_key);
    if (source) return RunStock(*source);
    proto::CompleteInstanceRequest request;
    request.set_name(call_.group.node);
    request.set_type(call_.kind);
    request.set_data_type(DTypeToProto(call_.output.dtype()));
    ShapeToProto(call_.output.shape(), *request.mutable_shape());
    request.set_group_key(call_.group.key);
    request.set_group_size(call_.group.size);
    request.set_instance_key(call_.instance_key);
    request.set_device_type("CPU");
    for (const int64_t offset : call_.subdivision_offsets)
      request.add_subdiv_offset(static_cast<int32_t>(offset));
    request.set_device(call_.group.device);
    request.set_is_source(IsSource());
    Ask("CompleteInstance", request, &Participation::OnInstance);
  }

  void OnInstance(const proto::CompleteInstanceResponse& response) {
    setting_->groups->AddSource(call_.group, call_.instance_key, response.source_rank());
    RunStock(response.source_rank());
  }

  void RunStock(int source) {
    const Seating& seating = group_->seating;
    if (call_.kind == Kind::kBroadcast &&
        (source < 0 || source >= seating.size || IsSource() != (source == seating.rank))) {
      throw Internal("the leader gives rank ", source, " as the source of instance ", call_.instance_key,
                     "; give each broadcast its own key");
    }
    Run(StockSchedule(call_, seating, {source, group_->chosen_ranks}), MakeLinks(keys_));
  }

  // The leader is not asked. Instead each member shows the next its terms, and the keys hold a hash of them,
  // so that no elements pass between members that disagree.
  void BeginAmongRunnel() {
    const std::string terms = TermsOf(call_);
    const uint64_t hash = WireHash(terms);
    open_parts_ += 2;
    CompareTerms(PackTerms(terms, hash));
    const std::string prefix = absl::StrCat(instance_, "/", absl::Hex(hash));
    if (call_.kind == Kind::kBroadcast) return FindSource(prefix);
    Run(OwnSchedule(call_, group_->seating, {0, group_->chosen_ranks}), MakeLinks(prefix));
  }

  void CompareTerms(const Tensor& own) {
    const Seating& seating = group_->seating;
    const int before = (seating.rank + seating.size - 1) % seating.size;
    const auto self = shared_from_this();
    const auto links = MakeLinks(instance_);
    links->Send((seating.rank + 1) % seating.size, "", own,
                [self](const Status& status) { self->EndPart(status); });
    links->Receive(
        before, "", Tensor(own.dtype(), own.shape()),
        [self, own, before](Status status, const Tensor& theirs) {
          if (status.ok() && (theirs.dtype() != own.dtype() || PlainBytes(theirs) != PlainBytes(own))) {
            status = InvalidArgument("Shape mismatch in the collective instance ", self->call_.instance_key,
                                     ": ", self->call_.group.device, " has ", TextOfTerms(own), ", but ",
                                     self->group_->members[before].device, " has ", TextOfTerms(theirs),
                                     "; give every member the same op, shape and dtype")
                         .status();
          }
          self->EndPart(status);
        });
  }

  // Its greatest rank and its negated least tell whether there is just one source.
  void FindSource(const std::string& prefix) {
    const int32_t rank = group_->seating.rank;
    CollectiveCall vote{.group = call_.group, .merge = CollectiveCall::kMax};
    vote.input = Tensor::Vector<int32_t>({IsSource() ? rank : -1, IsSource() ? -rank : INT32_MIN});
    vote.output = Tensor(DType::kInt32, {2});
    const auto count = [self = shared_from_this(), prefix](const Status& status, const Tensor& result) {
      self->Guarded([&] {
        ThrowIfError(status);
        self->Broadcast(result.data<int32_t>()[0], -int64_t{result.data<int32_t>()[1]}, prefix);
      });
    };
    RunSchedule(OwnSchedule(vote, group_->seating, {}), vote, MakeLinks(prefix + "?"), count);
  }

  void Broadcast(int64_t greatest, int64_t least, const std::string& prefix) {
    const std::vector<Group::Member>& members = group_->members;
    if (least < 0 || least > greatest || greatest >= std::ssize(members))
      throw Internal("Instance ", call_.instance_key, " found no source for broadcast; make one member send");
    if (least != greatest) {
      throw Internal("Instance ", call_.instance_key, " already has source ", members[least].device, ", but ",
                     members[greatest].device, " sends too; make one member send");
    }
    Run(OwnSchedule(call_, group_->seating, {static_cast<int>(least)}), MakeLinks(prefix));
  }

  bool IsSource() const { return call_.kind == Kind::kBroadcast && call_.input.has_value(); }

  std::shared_ptr<MemberLinks> MakeLinks(std::string prefix) {
    const std::lock_guard lock(mutex_);
    return links_ = std::make_shared<MemberLinks>(group_, setting_->ports, call_.group.node,
                                                  std::move(prefix), stop_);
  }

  void Run(Schedule schedule, std::shared_ptr<Links> links) {
    RunSchedule(std::move(schedule), call_, std::move(links),
                [self = shared_from_this()](const Status& status, Tensor result) {
                  self->result_ = std::move(result);
                  self->EndPart(status);
                });
  }

  void EndPart(const Status& status) {
    if (!status.ok()) return Fail(status);
    if (--open_parts_ == 0) end_({});
  }

  void OnTimeout(double seconds, const char* other_remedy) {
    if (has_ended_) return;
    const auto fail = [self = shared_from_this(), wait = DescribeWait(), seconds,
                       other_remedy](const std::string& clause) {
      self->Fail(DeadlineExceeded("Collective has timed out after ", seconds,
                                  " s: ", clause.empty() ? wait : clause, "; check that every member runs it",
                                  other_remedy)
                     .status());
    };
    std::unique_lock lock(mutex_);
    const std::shared_ptr<const Group> group = group_;
    lock.unlock();
    group == nullptr ? ExplainIncompleteGroup(*setting_, call_.group, fail)
                     : ExplainIncompleteInstance(*setting_, group, instance_, fail);
  }

  void Fail(const Status& status) {
    std::unique_lock lock(mutex_);
    const std::shared_ptr<const Group> group = group_;
    lock.unlock();
    const bool is_first = !has_ended_ && setting_->ledger->NoteFailure(status) &&
                          !setting_->ports.mailbox->closed().cancelled();
    if (is_first && group != nullptr && !absl::StrContains(status.message(), ToAbsl(kFromMember)))
      TellMembers(*setting_, *group, WithPrefix(status, Cat(kFromMember, call_.group.device)));
    end_(status);
  }

  // The next attempt asks the leader again, in case a member has been replaced.
  void Abandon(const Status& reason) {
    setting_->groups->Forget(call_.group);
    stop_->Cancel(reason);
  }

  const Setting setting_;
  const CollectiveCall call_;
  const std::shared_ptr<Cancellation> stop_ = std::make_shared<Cancellation>();
  std::optional<Timer> timer_;
  Idleness age_;
  // It lets go of this object when it is first called.
  StatusCallback end_;
  std::string keys_;
  Tensor result_;
  // The schedule, and among Runnel's members the two halves of comparing terms.
  std::atomic<int> open_parts_{1};
  std::atomic<bool> has_ended_{false};

  // These are written once or in turn, and need the lock only beside the timer and the ledger.
  mutable std::mutex mutex_;
  std::shared_ptr<const Group> group_;
  std::string instance_;
  std::shared_ptr<MemberLinks> links_;
};

class StepCollectives : public Collectives {
 public:
  explicit StepCollectives(Setting setting) : setting_(std::move(setting)) {}

  void Join(GroupRequest group, Cancellation& cancellation, Rendezvous::Received done) override {
    Run({.group = std::move(group)}, cancellation, std::move(done));
  }

  void Run(CollectiveCall call, Cancellation& cancellation, Rendezvous::Received done) override {
    std::make_shared<Participation>(setting_, std::move(call))->Start(cancellation, std::move(done));
  }

 private:
  const Setting setting_;
};

}  // namespace

std::shared_ptr<Collectives> MakeCollectives(CollectiveSetting setting) {
  return std::make_shared<StepCollectives>(std::make_shared<const CollectiveSetting>(std::move(setting)));
}

}  // namespace runnel
