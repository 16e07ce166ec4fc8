// The three generations of collective ops differ in how they name their group: by attributes, by inputs, or
// by a communicator.
#include "runtime/collectives.h"

#include <algorithm>
#include <atomic>

#include "ops/state/handles.h"
#include "runtime/registry.h"

namespace runnel {
namespace {

using Kind = CollectiveCall::Kind;

constexpr int64_t kMaxGroupSize = 1 << 20;

struct Communicator : Resource {
  static constexpr std::string_view kKind = "communicator";
  static constexpr std::string_view kTypeName = "N10tensorflow12_GLOBAL__N_123CollectiveGroupResourceE";

  GroupRequest group;
  std::atomic<int32_t> calls{0};
};

int32_t ScalarInput(const KernelContext& c, int index, std::string_view name) {
  const Tensor& input = c.input(index);
  Require(input.rank() == 0, "Unexpected dimensions on input ", name, ", got ", input.shape(),
          "; give a scalar");
  return input.scalar<int32_t>();
}

int32_t CheckedSize(int64_t size) {
  Require(size > 0 && size <= kMaxGroupSize, "group_size must be positive integer, and at most ",
          kMaxGroupSize, ", but got ", size);
  return static_cast<int32_t>(size);
}

Collectives& CollectivesOf(const KernelContext& c, const GroupRequest& group) {
  if (c.step().collectives != nullptr) return *c.step().collectives;
  throw FailedPrecondition("its group has ", group.size,
                           " devices, and this run has one; run it in a cluster");
}

Shape ShapeOfResult(Kind kind, const Tensor& input, int64_t members) {
  Shape shape = input.shape();
  if (kind == Kind::kAllReduce || kind == Kind::kBroadcast) return shape;
  Require(shape.rank() > 0, "input should have rank > 0, received 0");
  if (kind == Kind::kGather) {
    Require(shape[0] <= INT64_MAX / members, "the result would have too many rows");
    shape.Set(0, shape[0] * members);
    return shape;
  }
  Require(shape[0] % members == 0, "the first dimension of ", input,
          " must be a multiple of the group's size, ", members);
  if (kind == Kind::kReduceScatter) shape.Set(0, shape[0] / members);
  return shape;
}

class Collective : public AsyncKernel {
 public:
  Collective(const KernelSetup& setup, Kind kind)
      : generation_(setup.op.ends_with("V3")   ? 3
                    : setup.op.ends_with("V2") ? 2
                                               : 1),
        receives_(setup.op.starts_with("CollectiveBcastRecv")) {
    const Attrs& attrs = setup.attrs;
    call_.kind = kind;
    call_.group = {setup.node_name, setup.device.name};
    call_.group.timeout_seconds = attrs.Float("timeout_seconds");
    if (generation_ == 1) {
      call_.group.size = CheckedSize(attrs.Int("group_size"));
      call_.group.key = static_cast<int32_t>(attrs.Int("group_key"));
      call_.instance_key = static_cast<int32_t>(attrs.Int("instance_key"));
      if (receives_) shape_ = attrs.ShapeValue("shape").ToShape();
    }
    const DType dtype = setup.output_types[0].dtype;
    const bool is_number = dtype == DType::kFloat || dtype == DType::kDouble || dtype == DType::kHalf ||
                           dtype == DType::kBFloat16 || dtype == DType::kInt32 || dtype == DType::kInt64;
    Require(is_number || (dtype == DType::kBool && kind == Kind::kBroadcast), "it cannot take ", dtype);
    if (kind != Kind::kAllReduce && kind != Kind::kReduceScatter) return;
    call_.merge = static_cast<CollectiveCall::Merge>(
        attrs.Choice(generation_ == 3 ? "reduction" : "merge_op", {"Add", "Mul", "Max", "Min"}));
    call_.divides = generation_ < 3 && attrs.Choice("final_op", {"Id", "Div"}) == 1;
    if (generation_ == 1) call_.subdivision_offsets = attrs.Ints("subdiv_offsets");
    if (generation_ == 2) call_.most_subdivisions = attrs.Int("max_subdivs_per_device");
  }

  void Start(KernelContext& c, Done done) const override {
    CollectiveCall call = call_;
    call.position = c.position();
    if (generation_ == 2) NameByInputs(c, call);
    if (generation_ == 3) NameByCommunicator(c, call);
    if (receives_) {
      Require(call.group.size > 1, "a broadcast in a group of one has no source");
      call.output = Tensor(c.output_dtype(0), generation_ == 1 ? shape_ : c.input(3).ToShape());
    } else {
      call.input = Stable(c.TakeInput(0));
      const Shape shape = ShapeOfResult(call.kind, call.input, call.group.size);
      const bool keeps_input = call.kind == Kind::kBroadcast || call.group.size == 1;
      call.output = keeps_input ? call.input : Tensor(call.input.dtype(), shape);
    }
    auto finish = [&c, done = std::move(done)](Status status, Tensor result) {
      if (status.ok()) c.SetOutput(0, std::move(result));
      done(std::move(status));
    };
    if (call.group.size == 1) return finish({}, std::move(call.output));
    Collectives& collectives = CollectivesOf(c, call.group);
    collectives.Run(std::move(call), c.step().cancellation, std::move(finish));
  }

 private:
  void NameByInputs(const KernelContext& c, CollectiveCall& call) const {
    const int first = receives_ ? 0 : 1;
    call.group.size = CheckedSize(ScalarInput(c, first, "group_size"));
    call.group.key = ScalarInput(c, first + 1, "group_key");
    call.instance_key = ScalarInput(c, first + 2, "instance_key");
  }

  static void NameByCommunicator(const KernelContext& c, CollectiveCall& call) {
    if (c.input(2).elements() > 0) throw Unimplemented("Group assignment is not implemented; leave it empty");
    const auto communicator = c.Lookup<Communicator>(1);
    const GroupRequest& group = communicator->group;
    call.group.key = group.key;
    call.group.size = group.size;
    call.group.chosen_rank = group.chosen_rank;
    if (call.group.timeout_seconds <= 0) call.group.timeout_seconds = group.timeout_seconds;
    call.instance_key = communicator->calls++;
    call.is_key_a_count = true;
  }

  const int generation_;
  const bool receives_;
  CollectiveCall call_;
  Shape shape_;
};

template <Kind kKind>
std::unique_ptr<Kernel> MakeCollective(const KernelSetup& setup) {
  return std::make_unique<Collective>(setup, kKind);
}

class InitializeCommunicator : public AsyncKernel {
 public:
  explicit InitializeCommunicator(const KernelSetup& setup)
      : group_{.node = setup.node_name,
               .device = setup.device.name,
               .timeout_seconds = setup.attrs.Float("timeout_seconds")} {}

  void Start(KernelContext& c, Done done) const override {
    auto fresh = std::make_shared<Communicator>();
    GroupRequest& group = fresh->group = group_;
    group.key = ScalarInput(c, 0, "group_key");
    group.size = CheckedSize(ScalarInput(c, 2, "group_size"));
    const int32_t rank = ScalarInput(c, 1, "rank");
    Require(rank >= 0, "rank must be non-negative integer but got ", rank);
    Require(rank < group.size, "rank must be less than group size but got ", rank, " >= ", group.size);
    group.chosen_rank = rank;
    const ResourceName name{c.device().default_container,
                            Cat("group ", group.key, " of ", group.size, ", rank ", rank)};
    const Tensor& handle = c.SetOutput(0, SharedHandle(c.device(), name, Communicator::kTypeName, {}));
    LookupOrCreate<Communicator>(c, handle.scalar<ResourceHandle>(), [&] { return fresh; });
    if (group.size == 1) return done({});
    CollectivesOf(c, group).Join(
        group, c.step().cancellation,
        [done = std::move(done)](Status status, const Tensor&) { done(std::move(status)); });
  }

 private:
  const GroupRequest group_;
};

void AssignGroup(KernelContext& c) {
  const Tensor& assignment = c.input(0);
  Require(assignment.rank() == 2,
          "group_assignment must be a 2-d Tensor, but received tensor of shape: ", assignment.shape());
  const int32_t device = ScalarInput(c, 1, "device_index");
  const int32_t base_key = ScalarInput(c, 2, "base_key");
  const auto members = assignment.span<int32_t>();
  const auto found = std::find(members.begin(), members.end(), device);
  Require(found != members.end(), "device_index ", device, " is not found in group_assignment ",
          FormatElements(assignment, 32));
  const int64_t key = base_key + (found - members.begin()) / assignment.dim(1);
  Require(key != 0, "Using the reserved group_key = 0 is not allowed; choose another base_key");
  c.SetOutput(0, Tensor::Scalar(static_cast<int32_t>(assignment.dim(1))));
  c.SetOutput(1, Tensor::Scalar(static_cast<int32_t>(key)));
}

}  // namespace

void AddCollectiveOps(OpRegistry& ops) {
  constexpr std::string_view kHints = "communication_hint: string = 'auto', timeout_seconds: float = 0";
  constexpr std::string_view kKeys = "group_size: int32, group_key: int32, instance_key: int32";
  const auto add_first = [&](std::string_view head, std::string_view attrs, std::string_view shape,
                             OpRegistry::Factory make) {
    ops.Add(Cat("stateful collective Collective", head,
                " -> (data: T) where T: type, group_size: int, group_key: int, ", "instance_key: int, ",
                attrs, ", ", kHints, " => ", shape),
            make);
  };
  add_first("Reduce(input: T)",
            "merge_op: string, final_op: string, subdiv_offsets: list(int), wait_for: list(int) = []", "{a}",
            MakeCollective<Kind::kAllReduce>);
  add_first("Gather(input: T)", "shape: shape", "{? a[1:]}", MakeCollective<Kind::kGather>);
  add_first("BcastSend(input: T)", "shape: shape", "{a}", MakeCollective<Kind::kBroadcast>);
  add_first("BcastRecv()", "shape: shape", "{@shape}", MakeCollective<Kind::kBroadcast>);

  const auto add_second = [&](std::string_view name, bool reduces, std::string_view shape,
                              OpRegistry::Factory make) {
    ops.Add(Cat("stateful collective Collective", name, "V2(input: T, ", kKeys,
                ", ordering_token: Nordering_token * resource) -> (data: T) where T: type, ",
                reduces ? "merge_op: string, final_op: string, " : "", kHints,
                ", is_stateless: bool = false, Nordering_token: int = 0",
                reduces ? ", max_subdivs_per_device: int = -1" : "", " => ", shape),
            make);
  };
  add_second("Reduce", true, "{a}", MakeCollective<Kind::kAllReduce>);
  add_second("ReduceScatter", true, "{? a[1:]}", MakeCollective<Kind::kReduceScatter>);
  add_second("Gather", false, "{? a[1:]}", MakeCollective<Kind::kGather>);
  add_second("AllToAll", false, "{a}", MakeCollective<Kind::kAllToAll>);
  ops.Add(Cat("stateful collective CollectiveBcastSendV2(input: T, ", kKeys, ") -> (data: T) where T: type, ",
              kHints, " => {a}"),
          MakeCollective<Kind::kBroadcast>);
  ops.Add(Cat("stateful collective CollectiveBcastRecvV2(", kKeys,
              ", shape: Tshape) -> (data: T) where T: type, Tshape: type = int32, ", kHints, " => {*d}"),
          MakeCollective<Kind::kBroadcast>);
  ops.Add(
      "stateful CollectiveAssignGroupV2(group_assignment: int32, device_index: int32, base_key: int32) "
      "-> (group_size: int32, group_key: int32) => {}",
      AssignGroup);

  constexpr std::string_view kThird =
      "V3(input: T, communicator: resource, group_assignment: int32) -> (data: T) where T: type, ";
  ops.Add<InitializeCommunicator>(
      Cat("stateful collective CollectiveInitializeCommunicator(group_key: int32, rank: int32, group_size: "
          "int32) -> "
          "(communicator: resource) where ",
          kHints, " => {}"));
  ops.Add(Cat("stateful collective CollectiveReduce", kThird,
              "reduction: string, timeout_seconds: float = 0 => {a}"),
          MakeCollective<Kind::kAllReduce>);
  ops.Add(Cat("stateful collective CollectiveAllToAll", kThird, "timeout_seconds: float = 0 => {a}"),
          MakeCollective<Kind::kAllToAll>);
}

}  // namespace runnel
