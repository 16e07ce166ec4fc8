#pragma once

#include <map>
#include <string>
#include <vector>

#include "compiler/place/function_placer.h"
#include "formats/rewrite_config.h"
#include "graph/graph.h"

namespace runnel {

struct FunctionPlanOptions {
  // Where a node runs unless it asks for another device or uses its state.
  std::string device;
  // The incarnation of each device that may be used.
  std::map<std::string, uint64_t> devices;
  // As in PlacerOptions.
  std::vector<std::vector<ArgumentPlace>> arguments;
  bool is_soft = true;
  RewriteConfig rewrites;
};

// What one device runs of a function. Its _Arg and _Retval nodes are numbered afresh.
struct Component {
  struct Argument {
    int index;
    int member;
  };

  std::string device;
  Graph graph;
  // Which of the whole function's arguments and results its own are.
  std::vector<Argument> arguments;
  std::vector<int> results;
};

// Takes an imported function as far as the partition stage. Each result stays on the device that makes it.
std::vector<Component> PlanFunction(Graph graph, const FunctionPlanOptions& options);

}  // namespace runnel
