#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "compiler/partition/subgraph.h"
#include "graph/signature.h"

namespace runnel {

struct PartitionOptions {
  // For each device that the graph uses.
  std::map<std::string, uint64_t> incarnations;
  // Each device gets its own copy of a constant, in place of a transfer in every step.
  bool copies_constants = false;
  // Floats cross between tasks as bfloat16.
  bool truncates_floats = false;
  bool orders_collectives = false;
  // Each node gets `_output_shapes`.
  bool annotates_shapes = false;
  // Set for a session's step, which is cut by task and not by device, and whose nodes get unique names. A
  // stock worker keeps stateful kernels by name for a whole session, so the counter must last as long.
  int64_t* last_name_number = nullptr;
};

// Joins the devices of a placed and lowered graph with _Send and _Recv nodes, and cuts it apart. The keys are
// the names of tasks or devices. Only the graph's own _Arg and _Retval nodes are inputs and outputs.
std::map<std::string, Subgraph> PartitionGraph(Graph& graph, const SignatureSource& ops,
                                               const std::vector<PartialShape>& argument_shapes,
                                               const PartitionOptions& options);

}  // namespace runnel
