#include "session/model.h"

#include <cstdio>
#include <set>

#include "base/allocator.h"
#include "base/error.h"
#include "base/log.h"
#include "base/timer.h"
#include "session/model_parts.h"
#include "session/needed_variables.h"

namespace runnel {
namespace {

// A placeholder with a control input may lie on a branch that is never taken.
void RefuseUnfedInputs(const Graph& graph, const ModelInterface& interface) {
  std::string unfed;
  for (const Node* node : graph.nodes()) {
    if ((node->op != "Placeholder" && node->op != "PlaceholderV2") || !node->controls.empty()) continue;
    const auto key = interface.input_keys.find(node->name);
    unfed +=
        Cat(unfed.empty() ? "'" : ", '", key != interface.input_keys.end() ? key->second : node->name, "'");
  }
  Require(unfed.empty(), "the outputs need ", unfed, " as input; feed a value for each");
}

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

void LogPlacement(const Graph& graph, const Device& device) {
  for (const Node* node : graph.nodes()) {
    std::fputs(Cat(node->name, ": (", node->op, "): ", device.name, "\n").c_str(), stderr);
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
  if (options.single_threaded) RefuseDataflowOnlyOps(file, graph);
  for (const ModelPort& input : interface_.inputs) {
    if (!input.is_superseded) continue;
    LogWarning(Cat("input '", input.name, "' is ignored, because a later one feeds the same tensor, '",
                   input.tensor, "'"));
  }

  const auto device = std::make_shared<Device>();
  if (options.log_placement) LogPlacement(graph, *device);
  if (options.rewrites.Has(Pass::kConstantFolding) && !setup.empty()) {
    std::vector<const Graph*> users{&graph};
    for (size_t index = 1; index < setup.size(); ++index) users.push_back(&setup[index].graph);
    SkipUnusedVariables(setup[0].graph, users, *device);
  }
  RunSetup(std::move(setup), device);
  program_ = std::make_unique<Program>(std::move(graph), device,
                                       ProgramOptions{.rewrites = options.rewrites,
                                                      .fuse = options.rewrites.Has(Pass::kRemap),
                                                      .argument_shapes = FedShapes(interface_),
                                                      .owns_variables = true});
  ReleaseCachedBlocks();
}

std::vector<Tensor> Model::Run(std::vector<Tensor> inputs, StepObserver* observer) const {
  Require(inputs.size() == interface_.inputs.size(), "the model takes ", interface_.inputs.size(),
          " inputs but is given ", inputs.size());
  for (size_t index = inputs.size(); index-- > 0;) {
    CheckInput(interface_.inputs[index], inputs[index]);
    if (interface_.inputs[index].is_superseded) inputs.erase(inputs.begin() + index);
  }
  auto step = std::make_shared<Step>();
  step->observer = observer;
  if (timeout_.count() <= 0) return program_->Run(std::move(step), std::move(inputs));

  const Timer limit(timeout_, [step, timeout = timeout_] {
    step->cancellation.Cancel(
        DeadlineExceeded("the step took over ", timeout.count(), " ms; raise operation_timeout_in_ms")
            .status());
  });
  return program_->Run(std::move(step), std::move(inputs));
}

}  // namespace runnel
