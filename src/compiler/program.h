#pragma once

#include <memory>
#include <vector>

#include "compiler/pipeline.h"
#include "compiler/watch.h"
#include "graph/spec.h"
#include "runtime/device.h"
#include "runtime/step.h"

namespace runnel {

// A graph that has taken the whole pipeline, with the functions that it may call. Immutable and thread-safe.
// It must live until each step's callback is called.
class Program {
 public:
  // A placed partition, as a worker receives it: every node runs. Throws an Error that names the bad
  // node; UNIMPLEMENTED lists every missing op.
  static std::unique_ptr<Program> FromPartition(const GraphSpec& partition,
                                                std::shared_ptr<const Device> device,
                                                const RewriteConfig& rewrites = RewriteConfig::Default(),
                                                const std::vector<TensorWatch>& watches = {},
                                                bool shows_free_nodes = false);

  // Takes an imported graph from `options.first` to a plan.
  Program(Graph graph, std::shared_ptr<const Device> device, const CompileOptions& options);

  // As Executable::Start and Executable::Run.
  void Start(std::shared_ptr<Step> step, std::vector<Tensor> arguments, ResultsCallback done,
             int depth = 0) const;
  std::vector<Tensor> Run(std::shared_ptr<Step> step, std::vector<Tensor> arguments) const;

 private:
  std::shared_ptr<FunctionRuntime> functions_;
  std::unique_ptr<Executable> executable_;
};

}  // namespace runnel
