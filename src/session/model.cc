#include "session/model.h"

#include <set>

#include "base/allocator.h"
#include "base/caller_cancellation.h"
#include "base/deadline.h"
#include "base/error.h"
#include "base/log.h"
#include "compiler/freeze.h"
#include "compiler/place/placement_log.h"
#include "ops/all_ops.h"
#include "session/needed_variables.h"

namespace runnel {
namespace {

void RefuseDataflowOnlyOps(const ModelFile& file, const Graph& graph) {
  std::set<std::string_view> needed;
  for (const Node* node : graph.nodes()) needed.insert(node->name);
  // Lowering adds Switch nodes of its own, so only the model's count.
  for (const NodeSpec& node : file.graph.nodes) {
    const bool is_ref_variable = node.op == "Variable" || node.op == "VariableV2";
    if (!needed.contains(node.name) || (!is_ref_variable && node.op != "Switch" && node.op != "RefSwitch"))
      continue;
    throw Error(is_ref_variable ? Code::kUnimplemented : Code::kFailedPrecondition,
                Cat("SINGLE_THREADED_EXECUTOR does not run node '", node.name, "' (op ", node.op,
                    "); use the default executor_type"));
  }
}

}  // namespace

Model::Model(const ModelFile& file, ModelInterface interface, const ModelOptions& options)
    : interface_(std::move(interface)), timeout_(options.timeout) {
  MissingOps missing;
  Graph graph = ImportComputation(file, interface_, missing);
  std::vector<SetupStep> setup = ImportSetup(file, options.checkpoint, missing);
  RefuseMissingOps(missing);
  RefuseUnfedInputs(graph, interface_);
  may_keep_inputs_ = MayChangeState(graph, AllOps());
  if (options.single_threaded) RefuseDataflowOnlyOps(file, graph);
  for (const ModelPort& input : interface_.inputs) {
    if (!input.is_superseded) continue;
    LogWarning(Cat("input '", input.name, "' is ignored, because a later one feeds the same tensor, '",
                   input.tensor, "'"));
  }

  const std::shared_ptr<Device>& device = local_.device;
  if (options.log_placement && options.destination == nullptr) {
    for (const Node* node : graph.nodes()) LogPlacement(node->name, node->op, device->name);
  }
  if (options.rewrites.Has(Pass::kConstantFolding) && !setup.empty()) {
    std::vector<const Graph*> users{&graph};
    for (size_t index = 1; index < setup.size(); ++index) users.push_back(&setup[index].graph);
    SkipUnusedVariables(setup[0].graph, users, *device);
  }
  RunSetup(std::move(setup), device);
  device->destination = options.destination;
  const bool freezes = options.rewrites.Has(Pass::kConstantFolding);
  program_ =
      std::make_unique<Program>(std::move(graph), device,
                                CompileOptions{.first = Stage::kFreeze,
                                               .rewrites = options.rewrites,
                                               .fuse = options.rewrites.Has(Pass::kRemap),
                                               .argument_shapes = FedShapes(interface_),
                                               .freezing = freezes ? Freezing::kTake : Freezing::kNothing});
  ReleaseCachedBlocks();
}

std::vector<Tensor> Model::Run(std::vector<Tensor> inputs, StepObserver* observer) const {
  Require(inputs.size() == interface_.inputs.size(), "the model takes ", interface_.inputs.size(),
          " inputs but is given ", inputs.size());
  for (size_t index = inputs.size(); index-- > 0;) {
    CheckInput(interface_.inputs[index], inputs[index]);
    if (may_keep_inputs_ && !inputs[index].IsExclusive()) inputs[index] = inputs[index].Clone();
    if (interface_.inputs[index].is_superseded) inputs.erase(inputs.begin() + index);
  }
  auto step = std::make_shared<Step>();
  step->observer = observer;
  const std::shared_ptr<Cancellation> cancellation(step, &step->cancellation);
  const FollowCancellation follow_caller(cancellation);
  const OperationDeadline deadline(timeout_, cancellation);
  return program_->Run(std::move(step), std::move(inputs));
}

}  // namespace runnel
