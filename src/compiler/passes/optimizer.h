#pragma once

#include <span>
#include <string>
#include <vector>

#include "formats/rewrite_config.h"
#include "graph/graph.h"
#include "runtime/registry.h"

namespace runnel {

class Editor;

struct OptimizeOptions {
  RewriteConfig config;
  // This process will run the graph, and fuse it in its own way. Otherwise stock TensorFlow might run it.
  bool runs_here = false;
  // Even so, another device will take much of it, before any of it is fused.
  bool offloads = false;
  // It is the body of a function that is being called, so its library cannot grow.
  bool is_function_body = false;
  // What the feeds declare, by index. Unless something checks that, only an aggressive pass believes it.
  std::vector<PartialShape> fed_shapes;
  bool feeds_are_checked = false;
  bool is_partial_run = false;
};

struct PassReport {
  std::string pass;
  int round = 0;
  int64_t patches = 0;
  int64_t nodes_before = 0;
  int64_t nodes_after = 0;
  double seconds = 0;
};

struct OptimizeReport {
  std::vector<PassReport> passes;
  // Set if a pass failed or time ran out under fail_on_optimizer_errors. The graph is then as it came.
  Status failure;
};

// Runs the passes that the configuration asks for, and prunes. The result has only TensorFlow's own ops. A
// pass that fails is left off with a warning. Unknown and malformed nodes stay as they are.
OptimizeReport Optimize(Graph& graph, const OpRegistry& ops, const OptimizeOptions& options);

// A pass that no configuration names, such as a fusion.
struct FixedPass {
  std::string_view name;
  void (*run)(Editor& editor);
};
// Runs each once, in the same way, and prunes.
void RunFixedPasses(Graph& graph, const OpRegistry& ops, const OptimizeOptions& options,
                    std::span<const FixedPass> passes);

}  // namespace runnel
