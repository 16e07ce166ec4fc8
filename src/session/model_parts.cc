#include "session/model_parts.h"

#include <set>

#include "base/caller_cancellation.h"
#include "base/error.h"
#include "base/files.h"
#include "compiler/program.h"
#include "graph/import.h"
#include "ops/all_ops.h"

namespace runnel {
namespace {

void FindMissingOpsThroughCalls(const Graph& root, MissingOps& missing) {
  std::set<std::string> seen;
  std::vector<FunctionAttr> unvisited;
  const auto visit = [&](const Graph& graph) {
    FindMissingOps(graph, AllOps(), missing);
    for (const Node* node : graph.nodes()) {
      if (!node->op.ends_with("PartitionedCall")) continue;
      const FunctionAttr& function = node->attrs.Function("f");
      if (seen.insert(function.name).second) unvisited.push_back(function);
    }
  };
  visit(root);
  while (!unvisited.empty()) {
    Graph body = ImportFunction(unvisited.back(), root.library, AllOps());
    unvisited.pop_back();
    visit(Compile(std::move(body), {.last = Stage::kLower}).graph);
  }
}

Graph Import(const ModelFile& file, const GraphInterface& interface, MissingOps& missing) {
  Graph graph = Compile(ImportGraph(file.graph, interface, AllOps()), {.last = Stage::kLower}).graph;
  for (Node* node : graph.nodes()) node->device.clear();
  FindMissingOpsThroughCalls(graph, missing);
  return graph;
}

SetupStep ImportStep(const ModelFile& file, const std::map<std::string, std::string>& paths,
                     const std::vector<std::string>& targets, MissingOps& missing) {
  GraphInterface interface { .targets = targets };
  std::vector<Tensor> arguments;
  for (const auto& [tensor, path] : paths) {
    interface.feeds.push_back({tensor, DType::kString});
    arguments.push_back(Tensor::Scalar(path));
  }
  return {Import(file, interface, missing), std::move(arguments)};
}

}  // namespace

std::vector<SetupCall> ListSetupCalls(const ModelFile& file, const std::string& checkpoint) {
  Require(checkpoint.empty() || file.saver.has_value(), "the model does not say how to restore '", checkpoint,
          "'; name the .meta file that was saved with the checkpoint");
  std::vector<SetupCall> calls;
  const std::string& prefix = checkpoint.empty() ? file.checkpoint : checkpoint;
  if (!prefix.empty() && file.saver.has_value()) {
    std::map<std::string, std::string> paths = file.assets;
    paths[file.saver->filename_tensor] = prefix;
    calls.push_back({paths, {file.saver->restore_op}});
  }
  if (!file.init_ops.empty()) calls.push_back({file.assets, file.init_ops});
  // A task has a working directory of its own, and a host may change this one.
  for (SetupCall& call : calls) {
    for (auto& path : call.paths) path.second = AbsolutePath(path.second);
  }
  return calls;
}

std::vector<SetupStep> ImportSetup(const ModelFile& file, const std::string& checkpoint,
                                   MissingOps& missing) {
  std::vector<SetupStep> steps;
  for (const SetupCall& call : ListSetupCalls(file, checkpoint))
    steps.push_back(ImportStep(file, call.paths, call.targets, missing));
  return steps;
}

void RunSetup(std::vector<SetupStep> steps, const std::shared_ptr<const Device>& device) {
  for (SetupStep& step : steps) {
    const auto running = std::make_shared<Step>();
    const FollowCancellation follow_caller({running, &running->cancellation});
    Program(std::move(step.graph), device, {.first = Stage::kFreeze}).Run(running, std::move(step.arguments));
  }
}

std::vector<PartialShape> FedShapes(const ModelInterface& interface) {
  std::vector<PartialShape> shapes;
  for (const ModelPort& input : interface.inputs) {
    if (!input.is_superseded) shapes.push_back(input.spec.shape);
  }
  return shapes;
}

GraphInterface TensorsOf(const ModelInterface& interface) {
  GraphInterface names;
  for (const ModelPort& input : interface.inputs) {
    if (!input.is_superseded) names.feeds.push_back({input.tensor, input.spec.dtype});
  }
  for (const ModelPort& output : interface.outputs) names.fetches.push_back(output.tensor);
  return names;
}

// A placeholder with a control input may lie on a branch that is never taken.
void RefuseUnfedInputs(const Graph& graph, const ModelInterface& interface) {
  std::string unfed;
  for (const Node* node : graph.nodes()) {
    if (MustBeFed(*node) && node->controls.empty())
      unfed += Cat(unfed.empty() ? "'" : ", '", interface.NameOfInput(node->name), "'");
  }
  Require(unfed.empty(), "the outputs need ", unfed, " as input; feed a value for each");
}

Graph ImportComputation(const ModelFile& file, const ModelInterface& interface, MissingOps& missing) {
  return Import(file, TensorsOf(interface), missing);
}

}  // namespace runnel
