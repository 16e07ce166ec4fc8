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

}  // namespace

std::vector<SetupCall> ListSetupCalls(const ModelFile& file, const std::string& checkpoint) {
  Require(checkpoint.empty() || file.saver.has_value(), "the model does not say how to restore '", checkpoint,
          "'; name the .meta file that was saved with the checkpoint");
  if (checkpoint.empty() && !file.missing_checkpoint.empty()) {
    throw NotFound("the model has variables, but their folder '", file.missing_checkpoint,
                   "' is missing or empty; copy the whole of the SavedModel's folder");
  }
  std::vector<SetupCall> calls;
  const auto add = [&](const std::map<std::string, std::string>& paths, std::vector<std::string> targets) {
    SetupCall& call = calls.emplace_back(SetupCall{.targets = std::move(targets)});
    for (const auto& [tensor, path] : paths) {
      call.feeds.push_back(tensor);
      // A task has a working directory of its own, and a host may change this one.
      call.paths.push_back(Tensor::Scalar(AbsolutePath(path)));
    }
  };
  const std::string& prefix = checkpoint.empty() ? file.checkpoint : checkpoint;
  if (!prefix.empty() && file.saver.has_value()) {
    std::map<std::string, std::string> paths = file.assets;
    paths[file.saver->filename_tensor] = prefix;
    add(paths, {file.saver->restore_op});
  }
  if (!file.init_ops.empty()) add(file.assets, file.init_ops);
  return calls;
}

std::vector<SetupStep> ImportSetup(const ModelFile& file, const std::string& checkpoint,
                                   MissingOps& missing) {
  std::vector<SetupStep> steps;
  for (const SetupCall& call : ListSetupCalls(file, checkpoint)) {
    GraphInterface names{.targets = call.targets};
    for (const std::string& tensor : call.feeds) names.feeds.push_back({tensor, DType::kString});
    steps.push_back({Import(file, names, missing), call.paths});
  }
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
