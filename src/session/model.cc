#include "session/model.h"

#include <algorithm>
#include <set>
#include <utility>

#include "base/allocator.h"
#include "base/error.h"
#include "ops/all_ops.h"

namespace runnel {
namespace {

void RefuseDataflowOnlyOps(const ModelFile& file, const Graph& graph) {
  std::set<std::string_view> needed;
  for (const Node* node : graph.nodes()) needed.insert(node->name);
  // Lowering adds Switch nodes of its own, so only the model's count.
  for (const NodeSpec& node : file.graph.nodes) {
    if (!needed.contains(node.name)) continue;
    const bool is_ref_variable =
        AllOps().TraitsOf(node.op).variable && AllOps().FindSignature(node.op)->outputs[0].is_ref;
    if (!is_ref_variable && !node.op.ends_with("Switch")) continue;
    throw Error(is_ref_variable ? Code::kUnimplemented : Code::kFailedPrecondition,
                Cat("SINGLE_THREADED_EXECUTOR does not run node '", node.name, "' (op ", node.op,
                    "); use the default executor_type"));
  }
}

void CheckAndKeepFeeds(const ModelInterface& interface, std::vector<Tensor>& inputs) {
  for (size_t index = inputs.size(); index-- > 0;) {
    CheckInput(interface.inputs[index], inputs[index]);
    if (interface.inputs[index].is_superseded) inputs.erase(inputs.begin() + static_cast<ptrdiff_t>(index));
  }
}

std::string KeyOf(const ModelInterface& interface) {
  std::string key;
  for (const ModelPort& input : interface.inputs) {
    if (input.is_superseded) continue;
    AppendToKey(key, input.tensor);
    // A server drops the declared shape of an input that departs from it.
    if (!input.spec.shape.known_rank) key += '?';
  }
  key += ';';
  for (const ModelPort& output : interface.outputs) AppendToKey(key, output.tensor);
  return key;
}

}  // namespace

Model::Model(ModelFile file, const std::string& checkpoint, SessionConfig config,
             std::span<const ModelInterface> only_steps, Samples samples)
    : runner_(std::move(config)), file_(std::move(file)) {
  MissingOps missing;
  std::vector<SetupStep> setup = ImportSetup(file_, checkpoint, missing);
  if (only_steps.empty()) {
    RefuseMissingOps(missing);
    runner_.SetUp(std::move(setup));
    return;
  }
  std::vector<LocalPlan> plans;
  plans.push_back(Import(only_steps[0], std::move(missing)));
  // A later step that cannot be imported says why when it is run.
  for (const ModelInterface& step : only_steps.subspan(1))
    Capture([&] { plans.push_back(Import(step, {})); }).IgnoreError();
  std::vector<const Graph*> users;
  users.reserve(plans.size());
  for (const LocalPlan& plan : plans) users.push_back(&plan.graph);
  runner_.SetUp(std::move(setup), users, only_steps.size() == 1);
  plans.resize(1);
  SetSamples(only_steps[0], std::move(samples));
  auto first = runner_.Plan(
      KeyOf(only_steps[0]), [&] { return std::move(plans[0]); }, samples_);
  if (only_steps.size() == 1) {
    sole_plan_ = std::move(first);
    file_ = {};
    samples_.clear();
  }
  ReleaseCachedBlocks();
}

void Model::SetSamples(const ModelInterface& interface, Samples samples) {
  for (std::vector<Tensor>& sample : samples)
    InContext([&] { CheckAndKeepFeeds(interface, sample); }, "a calibration sample");
  samples_ = std::move(samples);
  sampled_inputs_ = interface.inputs;
}

LocalPlan Model::Import(const ModelInterface& interface, MissingOps missing) const {
  LocalPlan plan{.graph = ImportComputation(file_, interface, missing), .feed_shapes = FedShapes(interface)};
  RefuseMissingOps(missing);
  RefuseUnfedInputs(plan.graph, interface);
  if (runner_.config().single_threaded_executor) RefuseDataflowOnlyOps(file_, plan.graph);
  for (const ModelPort& input : interface.inputs) {
    if (!input.is_superseded) plan.feed_types.push_back(input.spec.dtype);
  }
  return plan;
}

std::shared_ptr<const PlannedStep> Model::Plan(const ModelInterface& interface) {
  if (sole_plan_ != nullptr) return sole_plan_;
  const std::string key = KeyOf(interface);
  const auto import = [&] { return Import(interface, {}); };
  const bool has_samples = !samples_.empty() && std::ranges::equal(interface.inputs, sampled_inputs_, {},
                                                                   &ModelPort::tensor, &ModelPort::tensor);
  return has_samples ? runner_.Plan(key, import, samples_) : runner_.Plan(key, import);
}

LocalCall Model::Prepare(const ModelInterface& interface, std::vector<Tensor> inputs) {
  CheckAndKeepFeeds(interface, inputs);
  return {Plan(interface), std::move(inputs)};
}

Error ModelClosed() { return Cancelled("the model has been closed; load it again"); }

}  // namespace runnel
