#include "compiler/program.h"

#include <algorithm>
#include <map>
#include <mutex>

#include "base/scheduler.h"
#include "compiler/expand_fused.h"
#include "compiler/freeze.h"
#include "compiler/fuse/fuse.h"
#include "compiler/passes/optimizer.h"
#include "graph/attr_key.h"
#include "graph/check.h"
#include "graph/import.h"
#include "graph/lower.h"
#include "ops/all_ops.h"
#include "runtime/executable.h"
#include "runtime/shared_functions.h"

namespace runnel {
namespace {

constexpr char kCallersDevice[] = "_callers_device";

// A body's unplaced nodes run on their caller's device, so a call from any but the task's first says which.
void TellCalleesTheirDevice(Graph& graph, const Device& first) {
  for (Node* node : graph.nodes()) {
    if (&first.Named(node->device) == &first) continue;
    const auto tell = [&](FunctionAttr& function) {
      Attrs attrs = function.attrs != nullptr ? *function.attrs : Attrs();
      attrs.Set(kCallersDevice, node->device);
      function.attrs = std::make_shared<const Attrs>(std::move(attrs));
    };
    const auto holds_functions = [](const Attrs::Entry& entry) {
      const auto* list = std::get_if<AttrList>(&entry.second);
      return std::holds_alternative<FunctionAttr>(entry.second) ||
             (list != nullptr && !list->functions.empty());
    };
    for (size_t index = 0; index < node->attrs.entries().size(); ++index) {
      if (!holds_functions(node->attrs.entries()[index])) continue;
      Attrs::Entry entry = node->attrs.entries()[index];
      if (auto* list = std::get_if<AttrList>(&entry.second)) {
        std::for_each(list->functions.begin(), list->functions.end(), tell);
      } else {
        tell(std::get<FunctionAttr>(entry.second));
      }
      node->attrs.Set(entry.first, std::move(entry.second));
    }
  }
}

void Rewrite(Graph& graph, const Device& device, const ProgramOptions& options, bool is_function_body) {
  // The rewrites count on a graph that is well formed.
  CheckGraph(graph, AllOps());
  ExpandFusedOps(graph);
  if (options.owns_variables && options.rewrites.Has(Pass::kConstantFolding)) {
    FreezeVariables(graph, CheckGraph(graph, AllOps()), device);
  }
  Optimize(graph, AllOps(),
           {.config = options.rewrites,
            .runs_here = true,
            .offloads = device.destination != nullptr && !is_function_body,
            .is_function_body = is_function_body,
            .fed_shapes = options.argument_shapes,
            .feeds_are_checked = true});
  if (options.before_fusion) options.before_fusion(graph);
  if (options.fuse) FuseKernels(graph, options.argument_shapes);
  TellCalleesTheirDevice(graph, device);
}

std::unique_ptr<Executable> Compile(Graph graph, std::shared_ptr<const Device> device,
                                    FunctionRuntime* functions, const ProgramOptions& options) {
  return std::make_unique<Executable>(std::move(graph), AllOps(), std::move(device), functions,
                                      PlanOptions{.shows_free_nodes = options.shows_free_nodes});
}

class Functions : public SharedFunctions {
 public:
  Functions(std::shared_ptr<const FunctionLibrary> library, std::shared_ptr<const Device> device,
            ProgramOptions options)
      : library_(std::move(library)), device_(std::move(device)), options_(std::move(options)) {
    options_.owns_variables = false;
    options_.argument_shapes.clear();
    options_.before_fusion = nullptr;
  }

  const Callable& Instantiate(const FunctionAttr& function) override {
    const std::lock_guard lock(mutex_);
    std::unique_ptr<Callable>& executable = executables_[AttrKey(function)];
    if (executable == nullptr && options_.make_callable) {
      const bool is_told = function.attrs != nullptr && function.attrs->Has(kCallersDevice);
      executable = options_.make_callable(
          function, is_told ? function.attrs->String(kCallersDevice) : device_->name, library_);
    }
    if (executable == nullptr) {
      Graph graph = ImportFunction(function, library_, AllOps());
      LowerGraph(graph, AllOps());
      if (function.attrs != nullptr && function.attrs->Has(kCallersDevice)) {
        for (Node* node : graph.nodes()) {
          if (node->device.empty()) node->device = function.attrs->String(kCallersDevice);
        }
      }
      Rewrite(graph, *device_, options_, true);
      executable = Compile(std::move(graph), device_, this, options_);
    }
    return *executable;
  }

  const FunctionLibrary& library() const override {
    return library_ != nullptr ? *library_ : SharedFunctions::library();
  }

  std::shared_ptr<const Callable> Load(const GraphSpec& spec, const std::string& fetch) override {
    Graph graph = ImportGraph(spec, {.fetches = {fetch}}, AllOps());
    LowerGraph(graph, AllOps());
    Rewrite(graph, *device_, options_, true);
    const auto functions = std::make_shared<Functions>(spec.library, device_, options_);
    return {Compile(std::move(graph), device_, functions.get(), options_).release(),
            [functions](const Executable* executable) { delete executable; }};
  }

 private:
  std::shared_ptr<const FunctionLibrary> library_;
  std::shared_ptr<const Device> device_;
  ProgramOptions options_;
  std::mutex mutex_;
  std::map<std::string, std::unique_ptr<Callable>> executables_;
};

}  // namespace

std::unique_ptr<Program> Program::FromPartition(const GraphSpec& partition,
                                                std::shared_ptr<const Device> device, bool fuse,
                                                const std::vector<TensorWatch>& watches,
                                                bool shows_free_nodes) {
  Graph graph = ImportPartition(partition, AllOps());
  TopologicalOrder(graph);
  // Without a cycle, every node leads to one of these, and the rest are free to be fused.
  const std::vector<std::vector<Use>> uses = FindUses(graph);
  std::erase_if(graph.targets,
                [&](const Node* node) { return !uses[node->id].empty() && !IsOp(*node, "NextIteration"); });
  InsertWatches(graph, watches, AllOps());
  LowerGraph(graph, AllOps());
  // The master has already optimised it, as its client asked.
  return std::make_unique<Program>(std::move(graph), std::move(device),
                                   ProgramOptions{.fuse = fuse, .shows_free_nodes = shows_free_nodes});
}

Program::Program(Graph graph, std::shared_ptr<const Device> device, const ProgramOptions& options) {
  const BackgroundScope compiling;
  Rewrite(graph, *device, options, false);
  functions_ = std::make_shared<Functions>(graph.library, device, options);
  executable_ = Compile(std::move(graph), std::move(device), functions_.get(), options);
}

Program::~Program() = default;

void Program::Start(std::shared_ptr<Step> step, std::vector<Tensor> arguments, ResultsCallback done,
                    int depth) const {
  executable_->Start(std::move(step), std::move(arguments), depth, std::move(done));
}

std::vector<Tensor> Program::Run(std::shared_ptr<Step> step, std::vector<Tensor> arguments) const {
  return executable_->Run(std::move(step), std::move(arguments));
}

}  // namespace runnel
