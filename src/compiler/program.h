#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "compiler/watch.h"
#include "formats/rewrite_config.h"
#include "graph/spec.h"
#include "runtime/device.h"
#include "runtime/step.h"

namespace runnel {

class Executable;

struct ProgramOptions {
  // Calls are inlined and control flow is lowered whatever it says.
  RewriteConfig rewrites;
  // Into Runnel's own ops.
  bool fuse = false;
  // By index: shapes that the caller checks its arguments against.
  std::vector<PartialShape> argument_shapes;
  // No other graph will use the device, so variables that this one only reads may become constants.
  bool owns_variables = false;
  // As in PlanOptions.
  bool shows_free_nodes = false;
  // A last rewrite of the optimised graph, but not of its functions.
  std::function<void(Graph& graph)> before_fusion;
  // If it is set, it supplies the functions that kernels call from `device`, which may then span tasks.
  std::function<std::unique_ptr<Callable>(const FunctionAttr& function, const std::string& device,
                                          std::shared_ptr<const FunctionLibrary> library)>
      make_callable;
};

// A graph that has taken the whole road (lower, prune, rewrite, fuse, plan), with the functions that it
// may call. Immutable and thread-safe. It must live until each step's callback is called.
class Program {
 public:
  // A placed partition, as a worker receives it: every node runs. Throws an Error that names the bad
  // node; UNIMPLEMENTED lists every missing op.
  static std::unique_ptr<Program> FromPartition(const GraphSpec& partition,
                                                std::shared_ptr<const Device> device, bool fuse = true,
                                                const std::vector<TensorWatch>& watches = {},
                                                bool shows_free_nodes = false);

  // A graph whose feeds, fetches and targets are set, and that LowerGraph has been through.
  Program(Graph graph, std::shared_ptr<const Device> device, const ProgramOptions& options);
  ~Program();

  // As Executable::Start and Executable::Run.
  void Start(std::shared_ptr<Step> step, std::vector<Tensor> arguments, ResultsCallback done,
             int depth = 0) const;
  std::vector<Tensor> Run(std::shared_ptr<Step> step, std::vector<Tensor> arguments) const;

 private:
  std::shared_ptr<FunctionRuntime> functions_;
  std::unique_ptr<Executable> executable_;
};

}  // namespace runnel
