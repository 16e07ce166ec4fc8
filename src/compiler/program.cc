#include "compiler/program.h"

#include <algorithm>
#include <cstdint>
#include <mutex>

#include "base/scheduler.h"
#include "compiler/plan_cache.h"
#include "graph/attr_key.h"
#include "graph/import.h"
#include "ops/all_ops.h"
#include "runtime/shared_functions.h"

namespace runnel {
namespace {

class Functions : public SharedFunctions {
 public:
  Functions(std::shared_ptr<const FunctionLibrary> library, std::shared_ptr<const Device> device,
            CompileOptions options)
      : library_(std::move(library)), device_(std::move(device)), options_(std::move(options)) {
    options_.first = Stage::kLower;
    options_.argument_shapes.clear();
    options_.freezing = Freezing::kNothing;
    options_.calibrate = nullptr;
    options_.is_function_body = true;
  }

  const Callable& Instantiate(const FunctionAttr& function) override {
    return *bodies_.Get(AttrKey(function), [&]() -> std::shared_ptr<const Callable> {
      const bool is_told = function.attrs != nullptr && function.attrs->Has(kCallersDevice);
      const std::string& callers_device = is_told ? function.attrs->String(kCallersDevice) : device_->name;
      if (options_.make_callable) return options_.make_callable(function, callers_device, library_);
      Graph graph = ImportFunction(function, library_, AllOps());
      for (Node* node : graph.nodes()) {
        if (is_told && node->device.empty()) node->device = callers_device;
      }
      return CompileBody(std::move(graph));
    });
  }

  const FunctionLibrary& library() const override {
    return library_ != nullptr ? *library_ : SharedFunctions::library();
  }

  std::shared_ptr<const Callable> Load(const GraphSpec& spec, const std::string& fetch) override {
    const auto functions = std::make_shared<Functions>(spec.library, device_, options_);
    return {functions->CompileBody(ImportGraph(spec, {.fetches = {fetch}}, AllOps())).release(),
            [functions](const Executable* executable) { delete executable; }};
  }

 private:
  std::unique_ptr<Executable> CompileBody(Graph graph) {
    return Compile(std::move(graph), options_, device_,
                   [this](auto library) { return RuntimeFor(std::move(library)); })
        .executable;
  }

  // Compiling a body may add functions, which its kernels must find.
  FunctionRuntime* RuntimeFor(std::shared_ptr<const FunctionLibrary> library) {
    if (library == library_) return this;
    const std::lock_guard lock(mutex_);
    return extended_.emplace_back(std::make_shared<Functions>(std::move(library), device_, options_)).get();
  }

  std::mutex mutex_;
  std::vector<std::shared_ptr<Functions>> extended_;
  std::shared_ptr<const FunctionLibrary> library_;
  std::shared_ptr<const Device> device_;
  CompileOptions options_;
  // Kernels point at the bodies, so none is evicted. The graph bounds their number, and they end with its
  // plan.
  PlanCache<Callable> bodies_{SIZE_MAX};
};

}  // namespace

std::unique_ptr<Program> Program::FromPartition(const GraphSpec& partition,
                                                std::shared_ptr<const Device> device,
                                                const RewriteConfig& rewrites,
                                                const std::vector<TensorWatch>& watches,
                                                bool shows_free_nodes) {
  Graph graph = ImportPartition(partition, AllOps());
  TopologicalOrder(graph);
  // Without a cycle, every node leads to one of these, and the rest are free to be fused.
  const std::vector<std::vector<Use>> uses = FindUses(graph);
  std::erase_if(graph.targets,
                [&](const Node* node) { return !uses[node->id].empty() && !IsOp(*node, "NextIteration"); });
  InsertWatches(graph, watches, AllOps());
  // No pass runs: the master has optimised the graph as its client asked.
  return std::make_unique<Program>(std::move(graph), std::move(device),
                                   CompileOptions{.rewrites = {.precision = rewrites.precision},
                                                  .fuse = rewrites.Has(Pass::kRemap),
                                                  .shows_free_nodes = shows_free_nodes});
}

Program::Program(Graph graph, std::shared_ptr<const Device> device, const CompileOptions& options) {
  const BackgroundScope compiling;
  Compiled compiled = Compile(std::move(graph), options, device, [&](auto library) {
    functions_ = std::make_shared<Functions>(std::move(library), device, options);
    return functions_.get();
  });
  executable_ = std::move(compiled.executable);
}

void Program::Start(std::shared_ptr<Step> step, std::vector<Tensor> arguments, ResultsCallback done,
                    int depth) const {
  executable_->Start(std::move(step), std::move(arguments), depth, std::move(done));
}

std::vector<Tensor> Program::Run(std::shared_ptr<Step> step, std::vector<Tensor> arguments) const {
  return executable_->Run(std::move(step), std::move(arguments));
}

}  // namespace runnel
